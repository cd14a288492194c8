//! `run_plan`, whose steps are read as the calls of `exec` and `edit_file` are.

use serde_json::{Map, Value, json};
use sshledger_engine::{CallError, MOST_STEPS, Submission};
use sshledger_events::{Action, Plan, Tool};

use super::{
    arguments::{Arguments, checked, typed},
    catalog::{
        ACCOUNT, COMMAND, DATA, Effect, ID, Kind, Parameter, REASON, TIMEOUT_SEC, ToolSpec, WAIT_SEC, exec, optional,
        required, unlisted,
    },
    files::EDIT_FILE,
    names::{is_blank, use_schema_names},
};

const LISTS: [&str; 2] = ["steps", "rollback"];
const CONNECTION: &[Parameter] = &[required("connection", ID, "")];

pub(super) const RUN_PLAN: ToolSpec = ToolSpec {
    tool: Tool::RunPlan,
    description: "Runs commands and file edits in order, under one approval, and stops at the first failure. Use it \
        for a change of several steps. A step has the parameters of exec, or those of edit_file.",
    effect: Effect::Destructive,
    parameters: &[&[
        required("reason", REASON, "Why; a person reads it"),
        required("steps", Kind::Steps, ""),
        optional("rollback", Kind::Steps, "Runs only after a failure"),
        optional("connection", ID, "For steps that name none"),
        optional("idempotencyKey", Kind::Prose(500), ""),
        optional("workSessionId", ID, ""),
        WAIT_SEC,
        unlisted("sessionLabel", Kind::Prose(200)),
        unlisted("allowDestructive", Kind::Flag),
    ]],
    action: |given| match LISTS.map(|list| given.steps(list).len()) {
        [0, _] => Err(CallError::InvalidParameters("`steps` must have a step.".into())),
        [steps, rollback] if steps + rollback > MOST_STEPS => Err(CallError::OverLimit(format!(
            "`steps` and `rollback` together are over the limit of {MOST_STEPS} steps. Send two plans."
        ))),
        [steps, rollback] => Ok(Action::RunPlan(Plan { steps, rollback, digest: None })),
    },
};

const COMMAND_STEP: ToolSpec = ToolSpec {
    tool: Tool::Exec,
    description: "",
    effect: Effect::Destructive,
    parameters: &[CONNECTION, COMMAND, ACCOUNT, &[DATA, TIMEOUT_SEC]],
    action: exec,
};

const EDIT_STEP: ToolSpec = ToolSpec { parameters: &[CONNECTION, EDIT_FILE.parameters[1]], ..EDIT_FILE };

/// It comes twice in the list of tools, so it names only what most steps need.
pub(super) fn step_schema() -> Value {
    let texts = ["connection", "command", "cwd", "path", "oldText", "newText"].map(|name| (name, "string"));
    let typed = texts.into_iter().chain([("sudo", "boolean"), ("timeoutSec", "integer")]);
    let properties: Map<_, _> = typed.map(|(name, kind)| (name.into(), json!({"type": kind}))).collect();
    json!({"type": "object", "properties": properties})
}

/// Those of the rollback come last. Empty for any other tool.
pub(super) fn steps(given: &Arguments) -> Result<Vec<Submission>, CallError> {
    let numbered = LISTS.into_iter().flat_map(|list| given.steps(list).iter().zip(1..).map(move |step| (list, step)));
    let read = |(list, (fields, number)): (&str, (&Map<String, Value>, usize))| {
        let placed = |message| format!("In entry {number} of `{list}`: {message}");
        step(fields.clone(), given.text("connection")).map_err(|error| match error {
            CallError::OverLimit(message) => CallError::OverLimit(placed(message)),
            other => CallError::InvalidParameters(placed(other.to_string())),
        })
    };
    numbered.map(read).collect()
}

fn step(mut fields: Map<String, Value>, connection: Option<String>) -> Result<Submission, CallError> {
    let has = |name| fields.get(name).is_some_and(|value| !is_blank(value));
    let (spec, other) = match (has("command"), has("path")) {
        (true, false) => (&COMMAND_STEP, &EDIT_STEP),
        (false, true) => (&EDIT_STEP, &COMMAND_STEP),
        _ => {
            return Err(CallError::InvalidParameters(
                "Give either `command`, or `path`, `oldText` and `newText`.".into(),
            ));
        }
    };
    // Models fill in every field of the schema, also those of the other kind of step.
    fields.retain(|name, value| spec.takes(name) || !other.takes(name) || !is_blank(value));
    use_schema_names(spec, &mut fields)?;
    if let Some(connection) = connection.filter(|_| fields.get("connection").is_none_or(is_blank)) {
        fields.insert("connection".into(), connection.into());
    }
    typed(spec, checked(spec, &fields)?)
}
