//! The tools. One table gives both the schemas that clients see and the checks that arguments go through.

use std::sync::Arc;

use rmcp::{model, model::ToolAnnotations};
use serde_json::{Map, Value, json};
use sshledger_engine::{CallError, USUAL_WAIT};
use sshledger_events::{Action, Exec, Stream, Tool};

use super::{arguments::Arguments, files, fleet, jobs};

pub(super) const INSTRUCTIONS: &str = "Runs commands on SSH hosts. A rule or a person approves each call, and all of \
    it is recorded. Start with list_connections; its allowRules run without asking. A call answers within 45 s. On \
    awaiting_approval or running, never send it again: tell the user, and use await_call. Page truncated output with \
    exec_output. Pass secrets by name in secrets, never in a command. Secrets in output are masked. An idempotencyKey \
    that is repeated within 24 h gives the first result, and runs nothing. sessionLabel names your overall task. A \
    receipt pins the log, so that an auditor can check it later.";

pub(super) const COMMAND_BYTES: usize = 120 * 1024;
pub(super) const PATH_BYTES: usize = 4096;
const SMALLEST_MAX_OUTPUT: u64 = 1024;

pub(super) struct ToolSpec {
    pub tool: Tool,
    pub description: &'static str,
    pub effect: Effect,
    /// In groups, since many tools share some.
    pub parameters: &'static [&'static [Parameter]],
    pub action: fn(&Arguments) -> Result<Action, CallError>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// It reads the gateway's records and no host.
    ReadsRecords,
    ChangesRecords,
    ReadsHost,
    Destructive,
}

pub(super) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    description: &'static str,
    /// In the schema. The others are taken all the same.
    listed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Up to so many characters.
    Prose(usize),
    /// Goes to the host, so it holds no NUL. Up to so many bytes.
    ForHost(usize),
    /// Any text, also none.
    Verbatim,
    Integer {
        least: u64,
        most: u64,
    },
    Flag,
    /// Ids or names, which may also come as one text with commas.
    Names {
        most: usize,
    },
    /// A program's arguments.
    Words {
        most: usize,
    },
    Choice(&'static [&'static str]),
    Env {
        value_bytes: usize,
    },
    /// Variables, each with the name of a secret.
    Secrets,
    /// Of a plan.
    Steps,
}

pub(super) const fn required(name: &'static str, kind: Kind, description: &'static str) -> Parameter {
    Parameter { name, kind, required: true, description, listed: true }
}

pub(super) const fn optional(name: &'static str, kind: Kind, description: &'static str) -> Parameter {
    Parameter { name, kind, required: false, description, listed: true }
}

pub(super) const fn unlisted(name: &'static str, kind: Kind) -> Parameter {
    Parameter { name, kind, required: false, description: "", listed: false }
}

pub(super) const ID: Kind = Kind::Prose(200);
pub(super) const BYTES: Kind = Kind::Integer { least: 1, most: u64::MAX };
pub(super) const OFFSET: Kind = Kind::Integer { least: 0, most: u64::MAX };

pub(super) const REASON: Kind = Kind::Prose(2000);
const SECONDS_TO_WAIT: Kind = Kind::Integer { least: 0, most: 3600 };

/// Taken by every tool, also where its schema has none of them.
const OF_EVERY_TOOL: &[Parameter] = &[unlisted("reason", REASON), unlisted("waitSec", SECONDS_TO_WAIT)];

pub(super) const ON_A_CONNECTION: &[Parameter] = &[
    required("connection", ID, ""),
    required("reason", REASON, "Why; a person reads it"),
    optional("sessionLabel", Kind::Prose(200), ""),
    optional("idempotencyKey", Kind::Prose(500), ""),
    optional("workSessionId", ID, ""),
];

pub(super) const COMMAND: &[Parameter] = &[
    required("command", Kind::ForHost(COMMAND_BYTES), "No secrets in it"),
    optional("cwd", Kind::ForHost(PATH_BYTES), "Absolute or ~/…"),
    optional("env", Kind::Env { value_bytes: COMMAND_BYTES }, "Values are never recorded"),
    optional("secrets", Kind::Secrets, "Variable: secret's name, from list_connections"),
    optional("allowDestructive", Kind::Flag, "Tells the approver that you mean it"),
    optional("sudo", Kind::Flag, "Run it all as root"),
];

pub(super) const ACCOUNT: &[Parameter] =
    &[optional("username", ID, "Run as, through sudo"), optional("groupname", ID, "")];
pub(super) const DATA: Parameter = optional("data", Kind::Verbatim, "Standard input; recorded");
pub(super) const TIMEOUT_SEC: Parameter =
    optional("timeoutSec", Kind::Integer { least: 1, most: 365 * 24 * 3600 }, "Ends it; no default");
pub(super) const WAIT_SEC: Parameter = optional("waitSec", SECONDS_TO_WAIT, "Answer by then (45); ends nothing");
pub(super) const LIST_OFFSET: Parameter = optional("offset", OFFSET, "A list's nextOffset");

pub(super) const UNMASKED: Parameter = optional("unmasked", Kind::Flag, "Show secrets; always asks");

const CALL_ID: Parameter = required("callId", ID, "From an earlier result");

pub(super) const TOOLS: &[ToolSpec] = &[
    ToolSpec {
        tool: Tool::ListConnections,
        description: "Lists the hosts that you may use, with the commands that run on each without approval.",
        effect: Effect::ReadsRecords,
        parameters: &[&[optional("name", ID, "Only names with this in them"), optional("tag", ID, ""), LIST_OFFSET]],
        action: |given| Ok(Action::ListConnections { name: given.text("name"), tag: given.text("tag") }),
    },
    ToolSpec {
        tool: Tool::Exec,
        description: "Runs a command on a host and returns its output and exit code. Each call gets a fresh shell with \
            no terminal: bash where that is the login shell, else sh. sudo may be written anywhere in the line. For \
            work that takes minutes, use start_job. Plain commands joined by && or | are approved most easily. If the \
            status is awaiting_approval or running, do not send it again: use await_call.",
        effect: Effect::Destructive,
        parameters: &[
            ON_A_CONNECTION,
            COMMAND,
            ACCOUNT,
            &[DATA, TIMEOUT_SEC, WAIT_SEC, optional("maxOutput", BYTES, "Bytes to return"), UNMASKED],
        ],
        action: exec,
    },
    ToolSpec {
        tool: Tool::ExecOutput,
        description: "Reads a page of a call's recorded output, and runs nothing. Follow nextOffset until it is null.",
        effect: Effect::ReadsRecords,
        parameters: &[
            ON_A_CONNECTION,
            &[
                required("outputId", ID, "Or the callId"),
                optional("stream", Kind::Choice(&["stdout", "stderr"]), "Default stdout"),
                optional("offset", OFFSET, "Bytes"),
                optional("limit", BYTES, "Bytes"),
            ],
        ],
        action: |given| {
            Ok(Action::ExecOutput {
                output_id: given.call_id("outputId")?,
                stream: given.text("stream").and_then(|stream| stream.parse().ok()).unwrap_or(Stream::Stdout),
                offset: given.integer("offset").unwrap_or(0),
                limit: given.integer("limit"),
            })
        },
    },
    files::READ_FILE,
    files::WRITE_FILE,
    files::EDIT_FILE,
    files::REVERT_FILE,
    files::LIST_DIR,
    files::UPLOAD,
    files::DOWNLOAD,
    super::plans::RUN_PLAN,
    jobs::START_JOB,
    jobs::JOB_STATUS,
    jobs::JOB_LOGS,
    jobs::CANCEL_JOB,
    super::terminals::OPEN,
    super::terminals::SEND,
    super::terminals::READ,
    ToolSpec {
        tool: Tool::AwaitCall,
        description: "Waits for a call, group or plan that is awaiting_approval, scheduled or running, and returns its result or open status.",
        effect: Effect::ReadsRecords,
        parameters: &[&[CALL_ID, WAIT_SEC, LIST_OFFSET]],
        action: |given| {
            let wait_sec = given.integer("waitSec").unwrap_or(USUAL_WAIT.as_secs());
            Ok(Action::AwaitCall { call_id: given.call_id("callId")?, wait_sec })
        },
    },
    ToolSpec {
        tool: Tool::CancelCall,
        description: "Withdraws your waiting or scheduled call or stops your running one, and returns how it ended.",
        effect: Effect::Destructive,
        parameters: &[&[CALL_ID]],
        action: |given| Ok(Action::CancelCall { call_id: given.call_id("callId")? }),
    },
    fleet::EXECUTE_COMMAND,
    fleet::EXECUTE_COMMAND_MULTI_SERVER,
    fleet::EXECUTE_FILE,
    fleet::STATE_COMMAND_PURPOSE,
    fleet::LIST_COMMANDS,
    super::work_sessions::CREATE,
    super::work_sessions::CLOSE,
];

pub(super) fn exec(given: &Arguments) -> Result<Action, CallError> {
    let (command, run_as) = fleet::as_account(given, given.command()?)?;
    let (data, timeout_sec) = (fleet::data(given)?, given.integer("timeoutSec"));
    let max_output = given.integer("maxOutput").map(|bytes| bytes.max(SMALLEST_MAX_OUTPUT));
    Ok(Action::Exec(Exec { command, timeout_sec, max_output, run_as, data, ..Exec::default() }))
}

impl ToolSpec {
    pub fn parameters(&self) -> impl Iterator<Item = &'static Parameter> + use<> {
        let own = self.parameters.iter().copied().flatten();
        let lacking = own.clone();
        own.chain(OF_EVERY_TOOL.iter().filter(move |shared| lacking.clone().all(|own| own.name != shared.name)))
    }

    pub fn listed(&self) -> impl Iterator<Item = &'static Parameter> + use<> {
        self.parameters().filter(|parameter| parameter.listed)
    }

    pub fn takes(&self, name: &str) -> bool {
        self.parameters().any(|parameter| parameter.name == name)
    }

    pub fn describe(&self) -> model::Tool {
        let properties: Map<_, _> =
            self.listed().map(|parameter| (parameter.name.into(), parameter.schema())).collect();
        let required: Vec<_> =
            self.parameters().filter(|parameter| parameter.required).map(|parameter| parameter.name).collect();
        let schema = [
            ("type", "object".into()),
            ("properties", properties.into()),
            ("required", required.into()),
            ("additionalProperties", false.into()),
        ];
        let schema: Map<String, Value> = schema.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let destructive = self.effect == Effect::Destructive;
        let annotations = ToolAnnotations::new()
            .read_only(!destructive && self.effect != Effect::ChangesRecords)
            .destructive(destructive)
            .open_world(!matches!(self.effect, Effect::ReadsRecords | Effect::ChangesRecords));
        model::Tool::new(self.tool.name(), self.description, Arc::new(schema)).with_annotations(annotations)
    }
}

impl Parameter {
    fn schema(&self) -> Value {
        let mut schema = match self.kind {
            Kind::Prose(_) | Kind::ForHost(_) | Kind::Verbatim => json!({"type": "string"}),
            Kind::Names { .. } | Kind::Words { .. } => json!({"type": "array", "items": {"type": "string"}}),
            Kind::Steps => json!({"type": "array", "items": super::plans::step_schema()}),
            Kind::Integer { .. } => json!({"type": "integer"}),
            Kind::Flag => json!({"type": "boolean"}),
            Kind::Choice(choices) => json!({"type": "string", "enum": choices}),
            Kind::Env { .. } | Kind::Secrets => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        };
        if !self.description.is_empty() {
            schema["description"] = self.description.into();
        }
        schema
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_has_a_schema() {
        let lacking = Tool::ALL.iter().filter(|tool| TOOLS.iter().all(|spec| spec.tool != **tool));
        assert_eq!(Vec::from_iter(lacking), [&Tool::Unknown, &Tool::Stat, &Tool::ChangeFile]);
    }
}
