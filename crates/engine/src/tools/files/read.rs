//! `read_file` and `list_dir`.

use sshledger_events::{FileEnd, Finished, Setting};
use sshledger_ledger::{
    Authorization,
    hosts::{Entry, Lane},
};

use super::{FileCall, done};
use crate::{CallError, excerpt::whole_characters};

/// No file is this long, and a host takes a larger offset for a negative one.
const FARTHEST_OFFSET: u64 = 1 << 62;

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
        let (from, end) = (start.saturating_sub(margin), start + limit.unwrap_or(most).min(most));
        let around = reading.part(from..end + margin + 1).await?;
        let place = |offset: u64| around.len().min((offset - from) as usize);
        let (mut page, more) = (place(start)..place(end), place(end) < around.len());
        if more && whole {
            return Err(too_large());
        } else if more {
            page.end = page.start + whole_characters(around.get(page.clone()).unwrap_or_default());
        }
        let (bytes, seen) = (page.len() as u64, from + around.len() as u64);
        // The reported size is a mere figure in `/proc` and `/sys`, so an end that was met counts for more.
        let size = match (more, around.is_empty() && from > 0) {
            (true, _) => reported.max(seen),
            (false, true) => reported,
            (false, false) => seen,
        };
        let shown = masker.part(&around, page, self.call.seen.as_ref().map(|seen| seen.lock()).as_deref_mut());
        self.record(shown).await?;
        let end = FileEnd { bytes, size: Some(size), next_offset: more.then_some(start + bytes), ..FileEnd::default() };
        Ok(done(end, None))
    }

    /// Recorded as one line of JSON for each entry.
    pub(crate) async fn list(&self, authorization: Authorization) -> Result<Finished, CallError> {
        let (most, masker) = (self.result_limit(), &self.call.masker);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        let mut take = |mut entry: Entry| {
            // Before JSON escapes it, or a password with a quote in it would be missed.
            entry.name = masker.text(&entry.name);
            let line = serde_json::to_string(&entry).unwrap_or_default() + "\n";
            bytes += line.len() as u64;
            lines.push((entry.name, line));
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

    fn result_limit(&self) -> u64 {
        self.call.configuration.settings.number(Setting::ExecOutputLimitBytes)
    }
}
