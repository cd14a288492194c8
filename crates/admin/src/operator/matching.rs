//! Finding every call that has a certain text, in order to erase them together.

use std::collections::HashMap;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sshledger_events::{Body, CallId, LogError, Time, Tool};
use sshledger_ledger::{Ledger, Secret, blocking};
use sshledger_projections::Selection;

use super::{
    Operator, OperatorError,
    retention::{RetentionError, check_erasable},
};

/// It quotes nothing of the call, which has the text.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MatchingCall {
    pub call_id: CallId,
    pub requested_at: Time,
    pub tool: Tool,
    pub agent: String,
    pub connection: Option<String>,
    pub in_output: bool,
    /// In its request, or in anything else that is not output.
    pub in_request: bool,
    /// Why it cannot be erased now.
    pub kept: Option<String>,
}

impl Operator {
    /// Oldest first.
    pub async fn calls_matching(&self, text: Secret) -> Result<Vec<MatchingCall>, OperatorError> {
        if text.expose().is_empty() {
            return Err(RetentionError::NoText.into());
        }
        let ledger = self.gateway.ledger.clone();
        let calls = ledger.state().history.calls().len();
        ledger.sync().await?;
        let matching =
            move || (0..calls).filter_map(|index| matching(&ledger, index, text.expose()).transpose()).collect();
        Ok(blocking::<Result<_, LogError>>(matching).await?)
    }
}

fn matching(ledger: &Ledger, index: usize, text: &str) -> Result<Option<MatchingCall>, LogError> {
    let mut selection = Selection::default();
    let (call, kept) = {
        let state = ledger.state();
        let Some(call) = state.history.calls().get(index) else { return Ok(None) };
        state.select(&call, false, &mut selection);
        (call, check_erasable(&state, &call).err().map(|why| why.to_string()))
    };
    let (in_output, in_request) = search(ledger, call.id, &selection, text)?;
    let configuration = ledger.configuration();
    Ok((in_output || in_request).then(|| MatchingCall {
        call_id: call.id,
        requested_at: call.requested_at,
        tool: call.tool,
        agent: configuration.agent_name(call.agent),
        connection: call.connection.map(|id| configuration.connection_name(id)),
        in_output,
        in_request,
        kept,
    }))
}

/// Whether the text is in output, also across two chunks or in what the call replaced in a file, and whether it is in any other body.
fn search(ledger: &Ledger, call: CallId, selection: &Selection, text: &str) -> Result<(bool, bool), LogError> {
    let reader = ledger.reader();
    let (mut in_output, mut elsewhere, mut ends) = (false, false, HashMap::<_, Vec<u8>>::new());
    let end = reader.end()?;
    for seq in selection.events().take_while(|seq| *seq < end) {
        let (header, body) = reader.event(seq)?;
        if let Body::Replaced(replaced) = &body {
            let has_it = |bytes: &[u8]| memmem::find(bytes, text.as_bytes()).is_some();
            let kept = ledger.open_replacement(call, replaced);
            in_output |=
                kept.is_some_and(|kept| kept.before.as_deref().is_some_and(has_it) || kept.diff.contains(text));
            continue;
        }
        match body.output() {
            Some(chunk) => {
                let stream = ends.entry(header.kind.code()).or_default();
                stream.extend_from_slice(chunk);
                in_output |= memmem::find(stream, text.as_bytes()).is_some();
                stream.drain(..stream.len().saturating_sub(text.len()));
            }
            None => elsewhere |= serde_json::to_value(&body).is_ok_and(|body| holds(&body, text)),
        }
    }
    Ok((in_output, elsewhere))
}

fn holds(value: &Value, text: &str) -> bool {
    match value {
        Value::String(own) => own.contains(text),
        Value::Array(items) => items.iter().any(|item| holds(item, text)),
        Value::Object(fields) => fields.values().any(|field| holds(field, text)),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}
