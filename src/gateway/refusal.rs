//! Every way in which a call ends short of `done`. Each has a stable code, and tells the agent what to do next.

use sshledger_events::{CallId, Failure, Finished, LogError, Status, StopRequested, Time};

use super::{files::TransferError, secrets::SecretError};
use crate::ssh::{SshError, sftp::FileError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    // The agent must change its request.
    #[error("{0}")]
    InvalidParameters(String),
    #[error("{0}")]
    OverLimit(String),
    #[error("Unknown tool. The tools are: {0}.")]
    UnknownTool(String),
    #[error("Unknown connection. Call list_connections for the names that you may use.")]
    UnknownConnection,
    #[error("Unknown call. Use the callId of an earlier result; output is read on the connection that it came from.")]
    UnknownCall,
    #[error("Unknown job. Use the jobId from start_job, on the connection where the job was started.")]
    UnknownJob,
    #[error("A job never runs with sudo. Start it without, or use exec with \"sudo\": true.")]
    JobWithSudo,
    #[error("Unknown work session. Give the id of one that was opened for you, or ask the user for one.")]
    UnknownWorkSession,
    #[error("Unknown connection. `host` must be the name or address of one of these: {0}.")]
    UnknownHost(String),
    #[error("More than one connection has this address. Give one of their names as `host`: {0}.")]
    AmbiguousHost(String),
    #[error("This agent does not have the tool {0}. Do without it, or tell the user.")]
    ToolNotGiven(sshledger_events::Tool),
    #[error("{0} Ask for one that covers it with work_session_create, or ask the user, and give its id in the call.")]
    OutsideWorkSession(String),
    #[error("{0} is locked, so a work session gets no sudo patterns there. Ask for it without them.")]
    LockedAgainstPatterns(String),
    #[error("{0} Ask the user to add one.")]
    NoSudoPattern(String),
    #[error("{0} Set it only if the user wants this done; a person may still have to approve it.")]
    UndeclaredDestructive(String),
    #[error("This idempotencyKey was used within 24 hours with other arguments. Use a new key for a new request.")]
    IdempotencyConflict,
    #[error("{0}")]
    InlineCredential(String),
    #[error(
        "This request holds a password that the gateway has stored, and would leave it in the record, so nothing ran. The gateway gives sudo its password by itself; send any other secret in `env`. If the password is an ordinary word, ask the user to change it."
    )]
    StoredPassword,
    #[error(
        "Nothing was written: the content has [REDACTED], which stands for a stored password in what you read, so a password could be lost. Change only the lines that you mean to, with exec and sed, or use download and upload, which keep every byte. Upload also writes a file that is meant to have that word."
    )]
    RedactedContent,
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
    #[error("The file on the host {0}, so nothing ran. Read or write the file, and send its exact content.")]
    FileMismatch(&'static str),
    #[error("The host could not keep a private copy of the script, so nothing ran. Check its temporary directory.")]
    ScriptNotStaged,
    #[error("This call takes no purpose now: it has one, or the time for that is over. Use await_call for its result.")]
    PurposeNotWanted,
    #[error("The output was erased at {:.0}, and cannot be read again. This request ran nothing.", .0.timestamp())]
    Erased(Time),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Transfer(#[from] TransferError),

    // A rule or a person said no, or nothing.
    #[error("{0} Do not try to get the same effect another way; tell the user.")]
    DeniedByPolicy(String),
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
    #[error("This agent was revoked or has expired, so the call did not run.")]
    AgentRevoked,
    #[error("A person revoked this agent, or its access to this connection, and that stopped the call. Tell the user.")]
    AccessEnded,
    #[error(
        "What allowed this call had ended before it could start, so nothing ran. Send it again, with a new idempotencyKey if it had one, and it waits for a person."
    )]
    ApprovalRequired,
    #[error(
        "The connection was removed, or now leads to another host or account, so the call did not run. Send it again for a new decision."
    )]
    TargetChanged,
    #[error("A person has halted this work. Nothing runs until they resume it; tell the user.")]
    Halted,

    // The call was cut short.
    #[error("Timed out after {0} seconds. Raise timeoutSec, or use start_job for long work.")]
    TimedOut(u64),
    #[error("Cancelled. Check what the command had done before you run it again.")]
    Cancelled,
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
    #[error(
        "Interrupted: the gateway lost the end of this call's record, so it may have run, and will not be sent again. Check the host before you do."
    )]
    RecordLost,

    // An operator must act.
    #[error(
        "PERSONAL_CREDENTIALS_REQUIRED: each person logs in to `{0}` as themselves, and this agent's owner has stored no credentials for it. Ask the user to store theirs."
    )]
    PersonalCredentials(String),
    #[error("This connection has no stored sudo password. Ask the user to store one, or do without sudo.")]
    NoSudoPassword,
    #[error("Unknown host key, confirm it in the UI. Ask the user to trust this host's key, then call again.")]
    UnknownHostKey,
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

impl From<SecretError> for Refusal {
    fn from(error: SecretError) -> Self {
        // The cause names files and flags, which are for the operator.
        tracing::error!("{error}");
        Self::Secret
    }
}

impl Refusal {
    /// The end of a call that was stopped before it started.
    pub(super) fn withdrawn_by(cause: &StopRequested) -> Self {
        if matches!(cause, StopRequested::Revoked { .. }) { Self::AccessEnded } else { Self::Withdrawn }
    }

    /// Whether it is how the policy decided, and not something that stood in the way.
    pub(super) fn is_a_decision(&self) -> bool {
        use Refusal::{DeniedByPolicy, InlineCredential, NoSudoPattern, OutsideWorkSession, UndeclaredDestructive};

        matches!(
            self,
            DeniedByPolicy(_)
                | InlineCredential(_)
                | OutsideWorkSession(_)
                | NoSudoPattern(_)
                | UndeclaredDestructive(_)
        )
    }

    fn classify(&self) -> (Status, &'static str) {
        match self {
            Self::InvalidParameters(_) => (Status::Failed, "invalid_parameters"),
            Self::OverLimit(_) => (Status::Failed, "limit_exceeded"),
            Self::UnknownTool(_) => (Status::Failed, "unknown_tool"),
            Self::UnknownConnection => (Status::Failed, "unknown_connection"),
            Self::UnknownCall => (Status::Failed, "unknown_call"),
            Self::UnknownJob => (Status::Failed, "unknown_job"),
            Self::JobWithSudo => (Status::Failed, "job_with_sudo"),
            Self::JobUnconfirmed => (Status::Failed, "job_start_unconfirmed"),
            Self::JobMayStillRun => (Status::Failed, "job_may_still_run"),
            Self::UnknownWorkSession => (Status::Failed, "unknown_work_session"),
            Self::UnknownHost(_) => (Status::Failed, "unknown_connection"),
            Self::AmbiguousHost(_) => (Status::Failed, "ambiguous_host"),
            Self::ToolNotGiven(_) => (Status::Denied, "tool_not_allowed"),
            Self::OutsideWorkSession(_) => (Status::Denied, "work_session_required"),
            Self::LockedAgainstPatterns(_) => (Status::Denied, "denied_by_policy"),
            Self::NoSudoPattern(_) => (Status::Denied, "no_sudo_pattern"),
            Self::UndeclaredDestructive(_) => (Status::Denied, "destructive_not_allowed"),
            Self::IdempotencyConflict => (Status::Failed, "idempotency_conflict"),
            Self::UnknownTag => (Status::Failed, "unknown_tag"),
            Self::UnknownDependency(_) | Self::MalformedDependency => (Status::Failed, "unknown_dependency"),
            Self::DependencyFailed { .. } => (Status::Failed, "dependency_failed"),
            Self::RolloutStopped(_) => (Status::Failed, "rollout_stopped"),
            Self::FileMismatch(_) => (Status::Failed, "file_hash_mismatch"),
            Self::ScriptNotStaged => (Status::Failed, "script_not_staged"),
            Self::PurposeNotWanted => (Status::Failed, "purpose_not_wanted"),
            Self::Overdue => (Status::Expired, "schedule_overdue"),
            Self::RedactedContent => (Status::Failed, "redacted_content"),
            Self::ApprovalRequired => (Status::Denied, "approval_required"),
            Self::InlineCredential(_) | Self::StoredPassword => (Status::Denied, "command_inline_credential"),
            Self::Erased(_) => (Status::Failed, "output_erased"),
            Self::File(error) => (Status::Failed, error.code()),
            Self::Transfer(error) => error.classify(),
            Self::DeniedByPolicy(_) => (Status::Denied, "denied_by_policy"),
            Self::DeniedByPerson(_) => (Status::Denied, "denied_by_person"),
            Self::Expired => (Status::Expired, "approval_expired"),
            Self::AgentRevoked | Self::AccessEnded => (Status::Denied, "agent_revoked"),
            Self::TargetChanged => (Status::Denied, "target_changed"),
            Self::Halted => (Status::Denied, "halted"),
            Self::TimedOut(_) => (Status::TimedOut, "timed_out"),
            Self::Cancelled | Self::StoppedByPerson | Self::Withdrawn | Self::FileUntouched => {
                (Status::Cancelled, "cancelled")
            }
            Self::LinkLost => (Status::Failed, "connection_dropped"),
            Self::Interrupted | Self::RecordLost => (Status::Interrupted, "interrupted"),
            Self::PersonalCredentials(_) => (Status::Failed, "PERSONAL_CREDENTIALS_REQUIRED"),
            Self::NoSudoPassword => (Status::Failed, "no_sudo_password"),
            Self::UnknownHostKey => (Status::Failed, "unknown_host_key"),
            Self::Ssh(error) => (Status::Failed, error.code()),
            Self::Secret => (Status::Failed, "secret_unavailable"),
            Self::Log(_) => (Status::Failed, "log_unavailable"),
            Self::DiskReserve => (Status::Failed, "disk_reserve"),
            Self::Closing => (Status::Failed, "gateway_stopping"),
        }
    }
}

impl From<Refusal> for Finished {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = refusal.classify();
        Self {
            status,
            error: Some(Failure { code: code.into(), message: refusal.to_string() }),
            hint: None,
            result: None,
        }
    }
}
