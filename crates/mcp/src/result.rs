//! An answer as a tool result that the official SDKs take with their default settings.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;
use sshledger_engine::{Answer, fit};

const KIB: usize = 1 << 10;
/// Past this, the text block has a shortened copy.
const WHOLE_TEXT_BYTES: usize = 256 * KIB;
/// What a shortened copy keeps of each field.
const SHORTENED_FIELD_BYTES: usize = 32 * KIB;
/// Left in a message for the shortened copy, which is escaped twice, and for the tails and the other fields.
const OVERHEAD_BYTES: usize = 256 * KIB;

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

pub(super) fn render(answer: &Answer) -> CallToolResult {
    let structured = serde_json::to_value(answer).unwrap_or_default();
    let mut text = structured.to_string();
    if text.len() > WHOLE_TEXT_BYTES
        && let Value::Object(fields) = &structured
    {
        let note = "This text copy is shortened. structuredContent has the whole result, or read it in smaller pages.";
        let shortened = fields.iter().map(|(name, value)| (name.clone(), shorten(value)));
        text =
            Value::Object([("textShortened".into(), note.into())].into_iter().chain(shortened).collect()).to_string();
    }
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    (result.structured_content, result.is_error) = (Some(structured), Some(answer.is_error));
    result
}

fn shorten(value: &Value) -> Value {
    match value {
        Value::String(text) => fit(text, SHORTENED_FIELD_BYTES).into(),
        Value::Array(items) => {
            let mut used = 0;
            let fits = |item: &&Value| {
                used += item.to_string().len();
                used <= SHORTENED_FIELD_BYTES
            };
            items.iter().take_while(fits).cloned().collect()
        }
        other => other.clone(),
    }
}
