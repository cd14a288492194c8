//! The results of the file tools.

use std::ops::Not;

use serde::Serialize;
use serde_json::{Value, json};
use sshledger_events::{CallId, Digest, FileOperation, FileRequest, LogError, Reader, Stream, Time, Tool};
use sshledger_projections::Outline;
use sshledger_replay::{Timeline, read_output};

use super::Ticket;
use crate::{
    Answer,
    answer::{Budget, Detail},
    excerpt::{Encoding, Excerpt},
    unmasking::OutputText,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_path: Option<String>,
    /// Where it is not the path as given.
    #[serde(skip_serializing_if = "Option::is_none")]
    resolved_path: Option<String>,
    #[serde(flatten)]
    outcome: FileOutcome,
    #[serde(flatten)]
    rest: Option<Rest>,
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum FileOutcome {
    Read {
        content: String,
        encoding: Encoding,
        size: Option<u64>,
        #[serde(flatten)]
        page: Option<Page>,
    },
    Listed {
        entries: Vec<Value>,
    },
    Written {
        bytes_written: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        replacements: Option<u64>,
        #[serde(skip_serializing_if = "Not::not")]
        removed: bool,
        revertible: bool,
        #[serde(skip_serializing_if = "Not::not")]
        in_place: bool,
    },
    Offered {
        url: String,
        method: &'static str,
        headers: Value,
        expires_at: Time,
        max_bytes: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        bytes: Option<u64>,
        curl: String,
    },
    Transferred {
        bytes: u64,
        sha256: Option<Digest>,
        #[serde(skip_serializing_if = "Not::not")]
        in_place: bool,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    offset: u64,
    next_offset: Option<u64>,
}

/// What was read is more than one result may hold.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rest {
    truncated: bool,
    output_id: CallId,
    stdout_next_offset: u64,
}

impl FileResult {
    pub fn output_text(&mut self) -> Option<OutputText<'_>> {
        if let FileOutcome::Read { content, encoding, .. } = &mut self.outcome {
            Some((content, *encoding))
        } else {
            None
        }
    }

    /// None unless the call is done.
    pub fn read(
        reader: &Reader,
        outline: &Outline,
        timeline: &Timeline,
        request: &FileRequest,
        budget: Budget,
    ) -> Result<Option<Self>, LogError> {
        let Some(end) = timeline.finished().and_then(|finished| finished.file_end()) else { return Ok(None) };
        let (recorded, in_place) = (outline.output_bytes(Stream::Stdout), end.in_place);
        let output = || read_output(reader, &outline.stdout, 0..recorded.min(budget.bytes));
        let room = budget.json_bytes;
        let (outcome, shown) = match request.operation {
            FileOperation::Read { offset, limit } => {
                let output = output()?;
                let Excerpt { content, encoding, bytes } = Excerpt::head(&output, budget.bytes < recorded, room);
                let start = offset.unwrap_or(0);
                // Where masks have changed the length, only the record has an offset for the cut.
                let is_cut_in_the_file = (bytes as u64) < recorded && recorded == end.bytes;
                let next_offset =
                    if is_cut_in_the_file { Some(start.saturating_add(bytes as u64)) } else { end.next_offset };
                let page = offset.or(limit).map(|_| Page { offset: start, next_offset });
                (FileOutcome::Read { content, encoding, size: end.size, page }, bytes as u64)
            }
            FileOperation::List => {
                let output = output()?;
                let mut lines = serde_json::Deserializer::from_slice(output.get(..room).unwrap_or(&output)).into_iter();
                let entries: Vec<_> = lines.by_ref().map_while(Result::ok).collect();
                let shown = output.split_inclusive(|byte| *byte == b'\n').take(entries.len()).map(<[u8]>::len);
                let shown = shown.sum::<usize>() as u64;
                (FileOutcome::Listed { entries }, shown)
            }
            FileOperation::Write { .. } | FileOperation::Edit { .. } | FileOperation::Revert { .. } => {
                let (replacements, removed, revertible) = (end.replacements, end.removed, outline.replaced.is_some());
                (
                    FileOutcome::Written { bytes_written: end.bytes, replacements, removed, revertible, in_place },
                    recorded,
                )
            }
            FileOperation::Upload { .. } | FileOperation::Download => {
                (FileOutcome::Transferred { bytes: end.bytes, sha256: end.sha256, in_place }, recorded)
            }
            _ => return Ok(None),
        };
        let rest = Rest { truncated: true, output_id: outline.call.id, stdout_next_offset: shown };
        Ok(Some(Self { rest: (shown < recorded).then_some(rest), ..Self::new(timeline, request, outcome) }))
    }

    pub fn offer(timeline: &Timeline, request: &FileRequest, url: &str, Ticket { secret, terms }: &Ticket) -> Self {
        let (method, flag) = if request.tool() == Tool::Upload { ("PUT", "-T") } else { ("GET", "-o") };
        let bearer = format!("Bearer {}", secret.expose());
        let quoted_url = url.replace('\'', r"'\''");
        let offered = FileOutcome::Offered {
            curl: format!("curl --fail {flag} <LOCAL_FILE> -H 'Authorization: {bearer}' '{quoted_url}'"),
            url: url.into(),
            method,
            headers: json!({"Authorization": bearer}),
            expires_at: terms.expires_at,
            max_bytes: terms.max_bytes,
            bytes: terms.bytes,
        };
        Self::new(timeline, request, offered)
    }

    fn new(timeline: &Timeline, request: &FileRequest, outcome: FileOutcome) -> Self {
        let transfers = matches!(request.tool(), Tool::Upload | Tool::Download);
        let resolved = timeline.file_facts().map(|facts| facts.resolved.clone());
        Self {
            path: (!transfers).then(|| request.path.clone()),
            remote_path: transfers.then(|| request.path.clone()),
            resolved_path: resolved.filter(|resolved| *resolved != request.path),
            outcome,
            rest: None,
        }
    }

    pub fn add_to(self, answer: &mut Answer) {
        answer.hint = self.hint().or(answer.hint.take());
        answer.detail = Some(Detail::File(Box::new(self)));
    }

    fn hint(&self) -> Option<String> {
        let hint = match self.outcome {
            FileOutcome::Offered { .. } => {
                "Put your file's path in the curl line, run it once, and check its exit status. If it fails, \
                 await_call with this callId tells why. Keep the header secret."
            }
            _ if self.rest.is_some() => {
                "This is only the start: the whole is too large for one result. Get the rest from exec_output, with \
                 outputId, and stdoutNextOffset as its offset."
            }
            _ => return None,
        };
        Some(hint.into())
    }
}
