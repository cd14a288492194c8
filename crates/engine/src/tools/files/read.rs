//! `read_file` and `list_dir`.

use serde::Serialize;
use sshledger_events::{FileEnd, Finished, Setting};
use sshledger_ledger::{
    Authorization,
    hosts::{Entry, Lane},
};

use super::{FileCall, done};
use crate::{
    CallError,
    excerpt::{Excerpt, whole_characters},
};

/// No file is this long, and a host takes a larger offset for a negative one.
const FARTHEST_OFFSET: u64 = 1 << 62;
/// Of a result, with its hints about masks.
const OTHER_FIELDS_BYTES: u64 = 900;
/// Half of it still holds any character.
const SMALLEST_SHORTENED: usize = 8;

/// One entry of a listing.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    name_escaped: bool,
    #[serde(flatten)]
    entry: Entry,
}

impl FileCall<'_> {
    pub(crate) async fn read(
        &self,
        authorization: Authorization,
        offset: Option<u64>,
        limit: Option<u64>,
    ) -> Result<Finished, CallError> {
        let (most, whole) = (self.result_limit(), offset.is_none() && limit.is_none());
        let too_large = || {
            CallError::OverLimit(format!(
                "The file is over the result limit of {most} bytes. Read it in parts with offset and limit, or use \
                 download."
            ))
        };
        let mut reading = self.open(authorization, Lane::Shared).await?.read().await?;
        let (reported, masker) = (reading.size(), &self.call.masker);
        if whole && reported > most {
            return Err(too_large());
        }
        // With a margin on each side, a secret is also found where the page holds only a part of it.
        let (start, margin) = (offset.unwrap_or(0).min(FARTHEST_OFFSET), masker.margin() as u64);
        // A part is no more than one result holds, so that the next one starts where this one ends.
        let json_room = self.room_for_content().filter(|_| !whole);
        let room = json_room.map_or(most, |own| own.min(most));
        let (from, end) = (start.saturating_sub(margin), start + limit.unwrap_or(room).min(room));
        let around = reading.part(from..end + margin + 1).await?;
        let place = |offset: u64| around.len().min((offset - from) as usize);
        let (mut page, mut more) = (place(start)..place(end), place(end) < around.len());
        if more && whole {
            return Err(too_large());
        } else if more {
            page.end = page.start + whole_characters(around.get(page.clone()).unwrap_or_default());
        }
        let seen = from + around.len() as u64;
        // The reported size is a mere figure in `/proc` and `/sys`, so an end that was met counts for more.
        let size = match (more, around.is_empty() && from > 0) {
            (true, _) => reported.max(seen),
            (false, true) => reported,
            (false, false) => seen,
        };
        let mask = |page| masker.part(&around, page, self.call.seen.as_ref().map(|seen| seen.lock()).as_deref_mut());
        let mut shown = mask(page.clone());
        // Masks can be longer than their secrets, and JSON has escapes.
        let fitting = |shown: &[u8]| {
            let in_json = json_room.map(|json_room| Excerpt::head(shown, false, json_room as usize).bytes);
            in_json.unwrap_or(shown.len()).min(room as usize)
        };
        while !whole && fitting(&shown) < shown.len() && page.len() >= SMALLEST_SHORTENED {
            let length =
                (page.len() * fitting(&shown) / shown.len()).clamp(page.len() / 2, page.len() - page.len() / 16 - 1);
            let shorter = around.get(page.start..page.start + length).unwrap_or_default();
            (page.end, more) = (page.start + whole_characters(shorter), true);
            shown = mask(page.clone());
        }
        let bytes = page.len() as u64;
        self.record(shown).await?;
        let end = FileEnd { bytes, size: Some(size), next_offset: more.then_some(start + bytes), ..FileEnd::default() };
        Ok(done(end, None))
    }

    /// Recorded as one line of JSON for each entry.
    pub(crate) async fn list(&self, authorization: Authorization) -> Result<Finished, CallError> {
        let (most, masker) = (self.result_limit(), &self.call.masker);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        let mut take = |entry: Entry| {
            // Before JSON escapes it, or a password with a quote in it would be missed.
            let (name, name_escaped) = match String::from_utf8(masker.whole(&entry.name)) {
                Ok(name) => (name, false),
                Err(other) => (escaped(other.as_bytes()), true),
            };
            let line = serde_json::to_string(&Line { name: &name, name_escaped, entry }).unwrap_or_default() + "\n";
            bytes += line.len() as u64;
            lines.push((name, line));
            bytes <= most
        };
        if !self.open(authorization, Lane::Shared).await?.list(&mut take).await? {
            return Err(CallError::OverLimit(format!(
                "The listing is over the result limit of {most} bytes. Use exec with ls or find to list a part."
            )));
        }
        lines.sort_unstable();
        self.record(lines.into_iter().map(|(_, line)| line).collect::<String>().into()).await?;
        Ok(done(FileEnd { bytes, ..FileEnd::default() }, None))
    }

    /// What the agent's limit leaves of a result, if it has one.
    fn room_for_content(&self) -> Option<u64> {
        let agent = self.engine.ledger.state().history.get(self.call.id)?.agent;
        let limit = self.call.configuration.agents.get(&agent)?.agent.output_limit?;
        let others = OTHER_FIELDS_BYTES + (self.request.path.len() + self.facts.resolved.len()) as u64;
        Some(limit.saturating_sub(others).max(limit / 4))
    }

    fn result_limit(&self) -> u64 {
        self.call.configuration.settings.number(Setting::ExecOutputLimitBytes)
    }
}

/// With `\xNN` for each byte that is not UTF-8, and `\\` for a backslash.
fn escaped(name: &[u8]) -> String {
    name.utf8_chunks()
        .map(|part| format!("{}{}", part.valid().replace('\\', r"\\"), part.invalid().escape_ascii()))
        .collect()
}
