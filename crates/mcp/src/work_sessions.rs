//! The tools that ask for and end a work session.

use sshledger_engine::CallError;
use sshledger_events::{Action, Tool, WorkScope, WorkSessionRequest};
use sshledger_policy as policy;

use super::{
    arguments::Arguments,
    catalog::{Effect, ID, Kind, ToolSpec, optional, required},
};

const DEFAULT_MINUTES: u64 = 60;

pub(super) const CREATE: ToolSpec = ToolSpec {
    tool: Tool::WorkSessionCreate,
    description: "Asks a person for a time-boxed work session. Once approved, pass its workSessionId in your calls. \
        Rules still apply; only its sudo_patterns run without approval.",
    effect: Effect::ChangesRecords,
    parameters: &[&[
        required("description", Kind::Prose(2000), "The task or ticket"),
        required("server_ids", Kind::Names { most: 1000 }, "Connections"),
        optional("scopes", Kind::Names { most: 3 }, "Of command, files, sudo"),
        optional("sudo_patterns", Kind::Words { most: 50 }, "Such as: systemctl restart *"),
        optional("duration_minutes", Kind::Integer { least: 1, most: 24 * 60 }, "Default 60"),
    ]],
    action: |given| request(given).map(Action::WorkSessionCreate),
};

pub(super) const CLOSE: ToolSpec = ToolSpec {
    tool: Tool::WorkSessionClose,
    description: "Ends your work session.",
    effect: Effect::ChangesRecords,
    parameters: &[&[required("work_session_id", ID, "")]],
    action: |_| Ok(Action::WorkSessionClose),
};

fn request(given: &Arguments) -> Result<WorkSessionRequest, CallError> {
    let connections = given.list("server_ids");
    if connections.is_empty() {
        return Err(CallError::InvalidParameters("`server_ids` must name a connection.".into()));
    }
    let scopes = given.list("scopes").iter().map(|scope| scope.parse()).collect::<Result<_, _>>();
    let scopes = scopes.map_err(|error| CallError::InvalidParameters(format!("In `scopes`, {error}.")))?;
    let sudo = given.list("sudo_patterns").iter().map(|text| policy::sudo_pattern(text)).collect::<Result<Vec<_>, _>>();
    let sudo = sudo.map_err(|error| CallError::InvalidParameters(format!("In `sudo_patterns`, {error}.")))?;
    let minutes = given.integer("duration_minutes").unwrap_or(DEFAULT_MINUTES);
    Ok(WorkSessionRequest { connections, scopes: WorkScope::completed(scopes, &sudo), sudo, minutes })
}
