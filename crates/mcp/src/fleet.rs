//! The tools for schedules, many hosts and reviewed scripts.

use std::time::Duration;

use sshledger_engine::{CallError, LONGEST_STANDING_DAYS, MOST_LISTED};
use sshledger_events::{Action, FleetCommand, Group, ReviewedScript, RunAs, Schedule, ShellCommand, Time, Tool};
use sshledger_policy as policy;

use super::{
    arguments::Arguments,
    catalog::{
        ACCOUNT, COMMAND_BYTES, DATA, Effect, ID, Kind, LIST_OFFSET, PATH_BYTES, Parameter, REASON, ToolSpec, UNMASKED,
        WAIT_SEC, optional, required, unlisted,
    },
};

const DEFAULT_LISTED: u64 = 20;
const DATA_BYTES: usize = 1024 * 1024;
const SCRIPT_BYTES: usize = 64 * 1024;
/// Leaves room for the check that is sent with them.
const ARGUMENTS_BYTES: usize = 64 * 1024;
const FURTHEST_SCHEDULE: Duration = Duration::from_secs(366 * 24 * 3600);

const SERVER: Parameter = required("connection", ID, "");
const WAITING: &[Parameter] = &[WAIT_SEC, unlisted("timeout", Kind::Integer { least: 1, most: 24 * 3600 }), UNMASKED];

const RUNNING: &[Parameter] = &[
    optional("reason", REASON, "Why; a person reads it"),
    optional("secrets", Kind::Secrets, ""),
    optional("workSessionId", ID, ""),
    optional("idempotencyKey", Kind::Prose(500), ""),
    optional("allowDestructive", Kind::Flag, ""),
    unlisted("sessionLabel", Kind::Prose(200)),
];

const COMMAND: &[Parameter] = &[
    required("command", Kind::ForHost(COMMAND_BYTES), "As for exec"),
    optional("env", Kind::Env { value_bytes: COMMAND_BYTES }, ""),
];

pub(super) const EXECUTE_COMMAND: ToolSpec = ToolSpec {
    tool: Tool::ExecuteCommand,
    description: "Like exec, for a command that needs a start time, or other commands \
        to succeed first. One that is not yet due returns scheduled: collect it with await_call.",
    effect: Effect::Destructive,
    parameters: &[
        &[SERVER],
        COMMAND,
        &[
            DATA,
            optional("scheduled_at", ID, "RFC 3339"),
            optional("run_after", Kind::Names { most: 100 }, "Your command_ids; all must exit 0"),
        ],
        WAITING,
        ACCOUNT,
        RUNNING,
    ],
    action: |given| {
        let (command, run_as) = as_account(given, given.command()?)?;
        let (data, schedule) = (data(given)?, schedule(given)?);
        Ok(Action::ExecuteCommand(FleetCommand { command, run_as, data, schedule, ..FleetCommand::default() }))
    },
};

pub(super) const EXECUTE_COMMAND_MULTI_SERVER: ToolSpec = ToolSpec {
    tool: Tool::ExecuteCommandMultiServer,
    description: "Submits one command to many hosts, for one approval, and returns at once. await_call on the callId \
        gives every host's outcome, with identical ones merged.",
    effect: Effect::Destructive,
    parameters: &[
        &[optional("server_ids", Kind::Names { most: 1000 }, ""), optional("tag", ID, "Instead of server_ids")],
        COMMAND,
        &[
            optional("parallel", Kind::Flag, "false: one by one, in order"),
            optional("batch_size", Kind::Integer { least: 1, most: u64::MAX }, "Hosts at a time"),
            optional("max_failures", Kind::Integer { least: 0, most: u64::MAX }, "Stop once more have failed"),
        ],
        ACCOUNT,
        RUNNING,
    ],
    action: |given| {
        let (command, run_as) = as_account(given, given.command()?)?;
        let (servers, tag) = (given.list("server_ids"), given.text("tag").map(|tag| tag.trim().to_owned()));
        if servers.is_empty() == tag.is_none() {
            return Err(invalid("Give either `server_ids` or `tag`."));
        }
        let max_failures = given.integer("max_failures");
        let one_by_one = given.flag_if_given("parallel") == Some(false) || max_failures.is_some();
        let batch_size = given.integer("batch_size").or(one_by_one.then_some(1));
        Ok(Action::ExecuteCommandMultiServer(Group { command, run_as, servers, tag, batch_size, max_failures }))
    },
};

pub(super) const EXECUTE_FILE: ToolSpec = ToolSpec {
    tool: Tool::ExecuteFile,
    description: "Runs a script that is already on the host, only if it has exactly the bytes of content. The approver \
        reads it, and can let the same script and args run again without approval. It writes no file.",
    effect: Effect::Destructive,
    parameters: &[
        &[
            SERVER,
            required("path", Kind::ForHost(PATH_BYTES), "Absolute"),
            required("content", Kind::ForHost(SCRIPT_BYTES), "The whole file, up to 64 KiB"),
            optional("interpreter", Kind::ForHost(PATH_BYTES), "Default /bin/bash"),
            optional("args", Kind::Words { most: 1000 }, ""),
            optional(
                "reuse_days",
                Kind::Integer { least: 0, most: LONGEST_STANDING_DAYS },
                "Standing approval to ask for",
            ),
        ],
        WAITING,
        ACCOUNT,
        RUNNING,
    ],
    action: |given| script(given).map(Action::ExecuteFile),
};

pub(super) const STATE_COMMAND_PURPOSE: ToolSpec = ToolSpec {
    tool: Tool::StateCommandPurpose,
    description: "Answers purpose_required, once and within 60 s, and returns that call's outcome.",
    effect: Effect::Destructive,
    parameters: &[&[required("command_id", ID, ""), required("purpose", REASON, "")]],
    action: |given| Ok(Action::StateCommandPurpose { command_id: given.call_id("command_id")? }),
};

pub(super) const LIST_COMMANDS: ToolSpec = ToolSpec {
    tool: Tool::ListCommands,
    description: "Lists recent and scheduled commands, newest first, with the start of their output.",
    effect: Effect::ReadsRecords,
    parameters: &[&[
        optional("connection", ID, ""),
        LIST_OFFSET,
        optional("limit", Kind::Integer { least: 1, most: MOST_LISTED }, "Default 20, at most 100"),
    ]],
    action: |given| Ok(Action::ListCommands { limit: given.integer("limit").unwrap_or(DEFAULT_LISTED) }),
};

pub(super) fn data(given: &Arguments) -> Result<Option<String>, CallError> {
    match given.text("data").filter(|data| !data.is_empty()) {
        Some(data) if data.len() > DATA_BYTES => {
            Err(CallError::OverLimit("`data` is over the limit of 1 MiB. Use upload for a large file.".into()))
        }
        data => Ok(data),
    }
}

pub(super) fn as_account(given: &Arguments, command: ShellCommand) -> Result<(ShellCommand, RunAs), CallError> {
    let name = |parameter: &str| {
        let is_name = |name: &str| {
            !name.starts_with('-') && name.chars().all(|letter| letter.is_alphanumeric() || "._-@$\\".contains(letter))
        };
        match given.text(parameter).map(|name| name.trim().to_owned()) {
            Some(name) if !is_name(&name) => {
                Err(invalid(&format!("`{parameter}` must be a name on the host, such as www-data.")))
            }
            name => Ok(name),
        }
    };
    let run_as = RunAs { username: name("username")?, groupname: name("groupname")? };
    Ok((ShellCommand { sudo: command.sudo || run_as.is_set(), ..command }, run_as))
}

fn schedule(given: &Arguments) -> Result<Schedule, CallError> {
    let time = |text: String| match text.trim().parse::<jiff::Timestamp>().map(Time::from) {
        Ok(time) if time.since(Time::now()) <= FURTHEST_SCHEDULE => Ok(time),
        Ok(_) => Err(CallError::OverLimit("`scheduled_at` is over the limit of one year from now.".into())),
        Err(_) => {
            Err(invalid("`scheduled_at` must be an RFC 3339 time with its offset, such as 2026-03-01T14:00:00Z."))
        }
    };
    let id = |text: &String| text.parse().map_err(|_| CallError::MalformedDependency);
    let mut run_after = given.list("run_after").iter().map(id).collect::<Result<Vec<_>, _>>()?;
    run_after.sort_unstable();
    run_after.dedup();
    Ok(Schedule { scheduled_at: given.text("scheduled_at").map(time).transpose()?, run_after, in_turn: false })
}

fn script(given: &Arguments) -> Result<ReviewedScript, CallError> {
    let (path, args) = (given.text("path").unwrap_or_default(), given.list("args"));
    let interpreter = given.text("interpreter").unwrap_or_else(|| "/bin/bash".into());
    if let Some((name, _)) =
        [("path", &path), ("interpreter", &interpreter)].iter().find(|(_, path)| !path.starts_with('/'))
    {
        return Err(invalid(&format!("`{name}` must be an absolute path.")));
    }
    let words: Vec<String> = [&interpreter, &path].into_iter().chain(&args).map(|word| policy::quote(word)).collect();
    let text = words.join(" ");
    if text.len() > ARGUMENTS_BYTES {
        return Err(CallError::OverLimit(format!(
            "`args` is over the limit of {} KiB. Send less.",
            ARGUMENTS_BYTES / 1024
        )));
    }
    let (command, run_as) = as_account(given, ShellCommand { text, ..given.command()? })?;
    let (content, reuse_days) =
        (given.text("content").unwrap_or_default(), given.integer("reuse_days").filter(|days| *days > 0));
    Ok(ReviewedScript { command, run_as, interpreter, path, args, content, reuse_days, wait_sec: None })
}

fn invalid(message: &str) -> CallError {
    CallError::InvalidParameters(message.into())
}
