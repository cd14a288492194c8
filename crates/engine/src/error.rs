//! Every way in which a call ends short of `done`. Each has a stable code, and tells the agent what to do next.

use sshledger_events::{CallId, Failure, Finished, LogError, Status, StopRequested, Time};
use sshledger_ledger::{
    PermitError, SecretError,
    hosts::{FileError, SshError, TargetError},
};
use sshledger_policy::Objection;

use crate::tools::{
    files::{ChangeError, TransferError},
    terminals::TerminalError,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    // The agent must change its request.
    #[error("{0}")]
    InvalidParameters(String),
    #[error("{0}")]
    OverLimit(String),
    #[error(
        "This agent has made too many calls, or sent too much, in the last minute. Nothing was run. Try again in {seconds} s. Calls that were denied use up the budget fastest, so do not repeat those."
    )]
    Throttled { seconds: u64 },
    #[error("Unknown tool. The tools are: {0}.")]
    UnknownTool(String),
    #[error("Unknown call. Use the callId of an earlier result; output is read on the connection that it came from.")]
    UnknownCall,
    #[error("Unknown job. Use the jobId from start_job, on the connection where the job was started.")]
    UnknownJob,
    #[error("Unknown connection. `host` must be the name or address of one of these: {0}.")]
    UnknownHost(String),
    #[error("More than one connection has this address. Give one of their names as `host`: {0}.")]
    AmbiguousHost(String),
    #[error("This idempotencyKey was used within 24 hours with other arguments. Use a new key for a new request.")]
    IdempotencyConflict,
    #[error(
        "This request holds a password that the gateway has stored, and would leave it in the record, so nothing ran. The gateway gives sudo its password by itself; send any other secret in `env`. If the password is an ordinary word, ask the user to change it."
    )]
    StoredPassword,
    #[error(
        "Nothing was written: the content has [REDACTED], which stands for a stored password in what you read, so a password could be lost. Change only the lines that you mean to, with edit_file, or use download and upload, which keep every byte. Upload also writes a file that is meant to have that word."
    )]
    RedactedContent,
    #[error(
        "Nothing was written: the content has a [MASKED:…] that stands for no secret in this file as it is now, or that was moved to where the secret would show. Read the file again, and leave each mask with its name. Download and upload keep every byte."
    )]
    UnknownMask,
    #[error(
        "Nothing was run: the request has a [MASKED:…], and the host would get that text and not the secret. Name the secret in `secrets`, let the command read it on the host, or use write_file, which keeps the secrets of a file."
    )]
    MaskInRequest,
    #[error(
        "The file has secrets or is over 16 MiB, and as base64 it could not be masked, so it was withheld. Copy it with scp or rsync."
    )]
    SecretInEncodedFile,
    #[error(
        "Nothing was run: the input or script holds a secret with spaces, quotes or shell operators, and a mask for it could hide a command from the approver. Pass the secret in `secrets` or `env`, or use write_file."
    )]
    SecretInInput,
    #[error("Nothing was run: the secret {name} could not be read, because {cause}. Tell the user.")]
    SecretUnavailable { name: String, cause: crate::SourceError },
    #[error("No connection has this tag. Call list_connections for the tags.")]
    UnknownTag,
    #[error("Unknown dependency {0}. `run_after` takes the command_id of your own earlier calls.")]
    UnknownDependency(CallId),
    #[error("Unknown dependency. Each entry of `run_after` must be the whole command_id of one of your own calls.")]
    MalformedDependency,
    #[error(
        "The dependency {call} {how}, so this command did not run. Look at that call before you send this one again."
    )]
    DependencyFailed { call: CallId, how: String },
    #[error("This host was skipped, because {0}. Look at those hosts before you send the command to the rest.")]
    RolloutStopped(String),
    #[error("{account}")]
    PlanStopped { status: Status, account: String },
    #[error("This step did not run, because {0}. The plan's result tells of the other steps.")]
    StepSkipped(&'static str),
    #[error("The file on the host {0}, so nothing ran. Read or write the file, and send its exact content.")]
    FileMismatch(&'static str),
    #[error("The host could not keep a private copy of the script, so nothing ran. Check its temporary directory.")]
    ScriptNotStaged,
    #[error("This call takes no purpose now: it has one, or the time for that is over. Use await_call for its result.")]
    PurposeNotWanted,
    #[error("The output was erased at {:.0}, and cannot be read again. This request ran nothing.", .0.timestamp())]
    Erased(Time),
    #[error(transparent)]
    Terminal(#[from] TerminalError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error(transparent)]
    Change(#[from] ChangeError),

    // A rule or a person said no, or nothing.
    #[error(transparent)]
    Objection(#[from] Objection),
    #[error("Denied by a person{}", .0.as_ref().map_or(". Ask the user before you try again.".into(), |message| format!(", who wrote: {message}")))]
    DeniedByPerson(Option<String>),
    #[error(
        "No one decided on this call in time, and it did not run. Tell the user, and send it again when they can approve it."
    )]
    Expired,
    #[error(
        "This call could not start in time after it was due, and did not run. Send it again if it is still needed."
    )]
    Overdue,
    #[error("A person revoked this agent, or its access to this connection, and that stopped the call. Tell the user.")]
    AccessEnded,
    #[error(
        "What allowed this call had ended before it could start, so nothing ran. Send it again, with a new idempotencyKey if it had one, and it waits for a person."
    )]
    ApprovalRequired,
    #[error(
        "This connection runs a call only once a witness has cosigned its record, and none did in time, so nothing ran. Tell a person, who can see why with `sshledger witness list`."
    )]
    NotWitnessed,
    #[error(
        "The connection was removed, or now leads to another host or account, so the call did not run. Send it again for a new decision."
    )]
    TargetChanged,

    // The call was cut short.
    #[error("Timed out after {0} seconds. Raise timeoutSec, or use start_job for long work.")]
    TimedOut(u64),
    #[error("Cancelled. Check what the command had done before you run it again.")]
    Cancelled,
    #[error(
        "The command was stopped when input came for it, since the rule that allowed it allows none. Use `ssh -n`, send the input from a file, or ask the user for a rule with --input."
    )]
    InputNotAllowed,
    #[error("A person stopped this command. Ask them before you run it again.")]
    StoppedByPerson,
    #[error("Cancelled before it started. Nothing ran.")]
    Withdrawn,
    #[error("Cancelled. The file on the host is as it was.")]
    FileUntouched,
    #[error(
        "Connection dropped, no exit status. The command may have run, or may still run: check the host before you send it again."
    )]
    LinkLost,
    #[error(
        "The host did not confirm the start, and the job may be running. Do not start it again: ask job_status about this jobId."
    )]
    JobUnconfirmed,
    #[error("The host did not confirm that all of the job's processes have ended. Check the job and the host.")]
    JobMayStillRun,
    #[error(
        "Interrupted: the gateway stopped during this call, and will not send it again. Check the host before you do."
    )]
    Interrupted,

    // An operator must act.
    #[error(transparent)]
    Ssh(#[from] SshError),
    #[error("The gateway cannot read or store a secret that this call needs, so it did not run. Tell the user.")]
    Secret,
    #[error(
        "The gateway cannot use its log, so it starts nothing and has stopped what was running. Tell the user, who must mend that and restart it. A call that was already taken may have run, or may still: look it up then, before you send it again. Cause: {0}"
    )]
    Log(#[from] LogError),
    #[error("The gateway's disk is down to its reserve of free space, so it takes no new calls. Tell the user.")]
    DiskReserve,
    #[error("The gateway is stopping, and did not take this call. Send it again in a moment.")]
    Closing,
}

impl From<SecretError> for CallError {
    fn from(error: SecretError) -> Self {
        // The cause names files and flags, which are for the operator.
        tracing::error!("{error}");
        Self::Secret
    }
}

impl From<TargetError> for CallError {
    fn from(error: TargetError) -> Self {
        match error {
            TargetError::Gone => Objection::UnknownConnection.into(),
            TargetError::Secret(error) => error.into(),
        }
    }
}

impl From<PermitError> for CallError {
    fn from(error: PermitError) -> Self {
        match error {
            PermitError::Unproven => Self::Withdrawn,
            PermitError::NotWitnessed => Self::NotWitnessed,
            PermitError::Target(error) => error.into(),
            PermitError::Log(error) => error.into(),
        }
    }
}

impl CallError {
    pub(crate) fn is_a_decision(&self) -> bool {
        matches!(self, Self::Objection(objection) if objection.is_a_decision())
    }

    /// A call that a halt or a revocation stops after it has started was cancelled, and not denied.
    pub(crate) fn into_stopped(self) -> Finished {
        match self {
            Self::Objection(Objection::Halted) | Self::AccessEnded => {
                Finished { status: Status::Cancelled, ..self.into() }
            }
            _ => self.into(),
        }
    }

    /// The end of a call that was stopped before it started.
    pub(crate) fn withdrawn_by(cause: &StopRequested) -> Self {
        if matches!(cause, StopRequested::Revoked { .. }) { Self::AccessEnded } else { Self::Withdrawn }
    }

    fn classify(&self) -> (Status, &'static str) {
        match self {
            Self::InvalidParameters(_) => (Status::Failed, "invalid_parameters"),
            Self::OverLimit(_) => (Status::Failed, "limit_exceeded"),
            Self::Throttled { .. } => (Status::Failed, "rate_limited"),
            Self::UnknownTool(_) => (Status::Failed, "unknown_tool"),
            Self::UnknownCall => (Status::Failed, "unknown_call"),
            Self::UnknownJob => (Status::Failed, "unknown_job"),
            Self::JobUnconfirmed => (Status::Failed, "job_start_unconfirmed"),
            Self::JobMayStillRun => (Status::Failed, "job_may_still_run"),
            Self::UnknownHost(_) => (Status::Failed, "unknown_connection"),
            Self::AmbiguousHost(_) => (Status::Failed, "ambiguous_host"),
            Self::IdempotencyConflict => (Status::Failed, "idempotency_conflict"),
            Self::UnknownTag => (Status::Failed, "unknown_tag"),
            Self::UnknownDependency(_) | Self::MalformedDependency => (Status::Failed, "unknown_dependency"),
            Self::DependencyFailed { .. } => (Status::Failed, "dependency_failed"),
            Self::RolloutStopped(_) => (Status::Failed, "rollout_stopped"),
            Self::PlanStopped { status, .. } => (*status, "plan_stopped"),
            Self::StepSkipped(_) => (Status::Cancelled, "step_skipped"),
            Self::FileMismatch(_) => (Status::Failed, "file_hash_mismatch"),
            Self::ScriptNotStaged => (Status::Failed, "script_not_staged"),
            Self::PurposeNotWanted => (Status::Failed, "purpose_not_wanted"),
            Self::Overdue => (Status::Expired, "schedule_overdue"),
            Self::RedactedContent | Self::UnknownMask | Self::MaskInRequest | Self::SecretInEncodedFile => {
                (Status::Failed, "redacted_content")
            }
            Self::SecretUnavailable { .. } => (Status::Failed, "secret_unavailable"),
            Self::NotWitnessed => (Status::Failed, "not_witnessed"),
            Self::ApprovalRequired => (Status::Denied, "approval_required"),
            Self::StoredPassword | Self::SecretInInput => (Status::Denied, "command_inline_credential"),
            Self::Erased(_) => (Status::Failed, "output_erased"),
            Self::Objection(objection) => objection.classify(),
            Self::File(error) => (Status::Failed, error.code()),
            Self::Change(error) => (Status::Failed, error.code()),
            Self::Transfer(error) => error.classify(),
            Self::DeniedByPerson(_) => (Status::Denied, "denied_by_person"),
            Self::Expired => (Status::Expired, "approval_expired"),
            Self::AccessEnded => (Status::Denied, "agent_revoked"),
            Self::TargetChanged => (Status::Denied, "target_changed"),
            Self::TimedOut(_) => (Status::TimedOut, "timed_out"),
            Self::Cancelled | Self::StoppedByPerson | Self::Withdrawn | Self::FileUntouched => {
                (Status::Cancelled, "cancelled")
            }
            Self::InputNotAllowed => (Status::Cancelled, "input_not_allowed"),
            Self::Terminal(error) => error.classify(),
            Self::LinkLost => (Status::Failed, "connection_dropped"),
            Self::Interrupted => (Status::Interrupted, "interrupted"),
            Self::Ssh(error) => (Status::Failed, error.code()),
            Self::Secret => (Status::Failed, "secret_unavailable"),
            Self::Log(_) => (Status::Failed, "log_unavailable"),
            Self::DiskReserve => (Status::Failed, "disk_reserve"),
            Self::Closing => (Status::Failed, "gateway_stopping"),
        }
    }
}

impl From<CallError> for Finished {
    fn from(error: CallError) -> Self {
        let (status, code) = error.classify();
        Self {
            status,
            error: Some(Failure { code: code.into(), message: error.to_string() }),
            hint: None,
            result: None,
        }
    }
}
