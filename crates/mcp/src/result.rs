//! An answer as a tool result that the official SDKs take with their default settings.

use rmcp::model::{CallToolResult, ContentBlock};
use sshledger_engine::{Answer, Portion};

const KIB: usize = 1 << 10;
/// Past this, the text block has a shorter answer of its own.
const WHOLE_TEXT_BYTES: usize = 256 * KIB;
const SHORTENED_TEXT_BYTES: usize = 64 * KIB;
/// Left in a message for the shorter answer, which is escaped twice, and for the tails and the other fields.
const OVERHEAD_BYTES: usize = 256 * KIB;
const SHORTENED: &str = "This text holds less than structuredContent. Its own offsets say where to read on.";

#[derive(Clone, Copy)]
pub(super) enum Carrier {
    Http,
    /// The TypeScript SDK takes 10 MiB in one message.
    Stdio,
    /// The Python SDK takes 1 MiB in one event.
    EventStream,
}

impl Carrier {
    /// The most encoded output that one result may hold.
    pub fn room(self) -> usize {
        match self {
            Self::Http => 32 * KIB * KIB,
            Self::Stdio => 10 * KIB * KIB - OVERHEAD_BYTES,
            Self::EventStream => KIB * KIB - OVERHEAD_BYTES,
        }
    }
}

/// Some clients show their model the text block alone, so that is always a whole answer with offsets that fit it.
pub(super) async fn render<Read: Future<Output = Answer>>(
    read: impl Fn(Portion) -> Read,
    portion: Portion,
) -> CallToolResult {
    let answer = read(portion).await;
    let structured = answer.to_json();
    let mut text = structured.to_string();
    if text.len() > WHOLE_TEXT_BYTES {
        let mut shorter = read(Portion { whole_bytes: Some(SHORTENED_TEXT_BYTES), ..portion }).await.to_json();
        if let Some(fields) = shorter.as_object_mut() {
            fields.shift_insert(0, "textShortened".into(), SHORTENED.into());
        }
        text = shorter.to_string();
    }
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    (result.structured_content, result.is_error) = (Some(structured), Some(answer.is_error));
    result
}
