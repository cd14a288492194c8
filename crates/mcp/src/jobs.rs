//! The rows of the job tools in the catalog.

use sshledger_engine::CallError;
use sshledger_events::{Action, Tool};

use super::catalog::{COMMAND, Effect, ID, OFFSET, ON_A_CONNECTION, Parameter, ToolSpec, optional, required};

const JOB: Parameter = required("job", ID, "A jobId");

pub(super) const START_JOB: ToolSpec = ToolSpec {
    tool: Tool::StartJob,
    description: "Starts a long command in the background, with the shell and sudo of exec, and returns its jobId. \
        It survives disconnects. Do not add & or nohup.",
    effect: Effect::Destructive,
    parameters: &[ON_A_CONNECTION, COMMAND],
    action: |given| Ok(Action::StartJob(given.command()?)),
};

pub(super) const JOB_STATUS: ToolSpec = ToolSpec {
    tool: Tool::JobStatus,
    description: "Gives a job's state (starting, running, exited, cancelled, lost) and exit code.",
    effect: Effect::ReadsHost,
    parameters: &[ON_A_CONNECTION, &[JOB]],
    action: |given| Ok(Action::JobStatus { job: given.job_id()? }),
};

pub(super) const JOB_LOGS: ToolSpec = ToolSpec {
    tool: Tool::JobLogs,
    description: "Reads a job's output, both streams in one. To follow it, pass nextOffset as offset.",
    effect: Effect::ReadsHost,
    parameters: &[
        ON_A_CONNECTION,
        &[JOB, optional("offset", OFFSET, "Bytes"), optional("tail", OFFSET, "Last lines; not with offset")],
    ],
    action: |given| match (given.integer("offset"), given.integer("tail")) {
        (Some(_), Some(_)) => Err(CallError::InvalidParameters("Give `offset` or `tail`, not both.".into())),
        (offset, tail) => Ok(Action::JobLogs { job: given.job_id()?, offset, tail }),
    },
};

pub(super) const CANCEL_JOB: ToolSpec = ToolSpec {
    tool: Tool::CancelJob,
    description: "Ends a job and its children: TERM, then KILL after 5 s. Approved like the job's command.",
    effect: Effect::Destructive,
    parameters: &[ON_A_CONNECTION, &[JOB]],
    action: |given| Ok(Action::CancelJob { job: given.job_id()?, command: None }),
};
