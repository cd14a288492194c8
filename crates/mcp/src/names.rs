//! The other names that a parameter goes by, and the parameters that clients add by themselves.

use serde_json::{Map, Value};
use sshledger_engine::CallError;

use super::catalog::ToolSpec;

/// A parameter, and what stands for it in a tool that has it.
const OTHER_NAMES: &[(&str, &[&str])] = &[
    ("connection", &["server_id"]),
    ("server_ids", &["connection", "server_id"]),
    ("description", &["reason", "purpose"]),
    ("purpose", &["reason"]),
    ("reason", &["purpose"]),
    ("workSessionId", &["work_session_id"]),
    ("work_session_id", &["workSessionId"]),
    ("callId", &["command_id", "terminalId"]),
    ("command_id", &["callId"]),
    ("data", &["input"]),
];
/// Two of these may differ, since neither changes what runs.
const PROSE: [&str; 3] = ["description", "purpose", "reason"];

const FROM_GEMINI_CLI: &str = "wait_for_previous";
const FROM_N8N: &str = "toolCallId";
/// These are too ordinary to drop from anyone else's call.
const WITH_IT_FROM_N8N: [&str; 4] = ["tool", "sessionId", "action", "chatInput"];

pub(super) fn drop_what_clients_add(given: &mut Map<String, Value>) {
    given.shift_remove(FROM_GEMINI_CLI);
    if given.shift_remove(FROM_N8N).is_some() {
        given.retain(|name, _| !WITH_IT_FROM_N8N.contains(&name.as_str()));
    }
}

/// Gives each argument the name that the tool's schema has for it.
pub(super) fn use_schema_names(spec: &ToolSpec, given: &mut Map<String, Value>) -> Result<(), CallError> {
    for (name, others) in OTHER_NAMES.iter().filter(|(name, _)| spec.takes(name)) {
        for other in others.iter().filter(|other| **other == "reason" || !spec.takes(other)) {
            let Some(value) = given.shift_remove(*other).filter(|value| !is_blank(value)) else { continue };
            match given.get(*name).filter(|own| !is_blank(own)) {
                None => drop(given.insert((*name).into(), value)),
                Some(own) if *own == value || PROSE.contains(name) => {}
                Some(_) => {
                    let message = format!("`{name}` and `{other}` mean the same, and differ here. Give one.");
                    return Err(CallError::InvalidParameters(message));
                }
            }
        }
    }
    // A tool without one names its subject by an id, or has none.
    if !spec.takes("connection") {
        given.retain(|name, _| name != "connection" && name != "server_id");
    }
    Ok(())
}

pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}
