//! Why a command did not run. Each message is read by an agent, so it names the cause and the next step.

use super::KeyError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SshError {
    // An operator has to act.
    #[error("Unknown host key, confirm it in the UI. Ask an operator to trust the key {fingerprint}, then call again.")]
    UnknownHostKey { fingerprint: String },
    #[error(
        "Host key mismatch: the host offered {fingerprint}, which is not its trusted key. No credential was sent. \
         Tell an operator, who must check the host before it is used again."
    )]
    HostKeyMismatch { fingerprint: String },
    #[error("Host key mismatch: the host's certificate {flaw}. No credential was sent. Tell an operator.")]
    HostCertificate { flaw: &'static str },
    #[error(
        "The host offers no acceptable {kind} algorithm, only: {offered}. Ask an operator to update the host, or to \
         allow old algorithms for this connection."
    )]
    NoCommonAlgorithm { kind: &'static str, offered: String },
    #[error("This connection has nothing to log in with. Ask an operator to store a key or a password for it.")]
    NoCredentials,
    #[error("The connection's stored key cannot be used: {0}. Tell an operator.")]
    Key(#[from] KeyError),
    #[error("The gateway's SSH agent cannot be used: {cause}. Tell an operator.")]
    Agent { cause: String },
    #[error("The host refused the login as {user}: {cause}. Ask an operator to check the connection's credentials.")]
    LoginRefused { user: String, cause: String },
    #[error("The connection's proxy command did not reach the host ({cause}). Try again later, or tell an operator.")]
    Proxy { cause: String },
    #[error(
        "The host printed text and did not start SFTP, which the file tools need ({said}). Use exec, or ask an operator \
         to check the account's login scripts and forced command."
    )]
    TextInPlaceOfSftp { said: String },
    #[error("The login could not be recorded, so the host was not used. Tell an operator that the log is failing.")]
    NotRecorded,
    #[error(
        "The host did not start a POSIX shell ({said}). Ask an operator to check the account and the connection's \
         shell; a host with a forced command needs the connection set to plain exec."
    )]
    NoShell { said: String },
    #[error("sudo authentication failed. Ask an operator to update the connection's sudo password; do not retry.")]
    SudoAuthentication,
    #[error("This connection has no stored sudo password, and the host asks for one. Ask an operator to store it.")]
    NoSudoPassword,
    #[error("sudo did not run the command ({said}). Run it without sudo, or ask an operator for the right to.")]
    SudoRefused { said: String },

    // Calling again later may help.
    #[error("The host name {host} could not be resolved ({cause}). Try again later, or ask an operator to check it.")]
    Unresolved { host: String, cause: String },
    #[error("Could not connect to {address} ({cause}). Try again later, or ask an operator whether the host is up.")]
    Unreachable { address: String, cause: String },
    #[error("The SSH handshake with {address} failed ({cause}). Try again later, or tell an operator.")]
    Handshake { address: String, cause: String },
    #[error(
        "Other logins to {address} are failing or slow, and more could make it shut the gateway out. Nothing ran; try \
         again later, or ask an operator to test the connections to it."
    )]
    LoginsHeldBack { address: String },
    #[error("The host has no free session for this call. Nothing ran; try again when other calls have ended.")]
    NoSession,
    #[error("The connection dropped before the command started. Nothing ran; it is safe to call again.")]
    Dropped,
    #[error("The host could not store the command's input ({said}). Nothing ran; check its temporary directory.")]
    InputNotStored { said: String },
    #[error(
        "The job's directory cannot be made in ~/.ssh-gateway/jobs ({said}). Nothing ran; check the home directory."
    )]
    JobDirectory { said: String },
    #[error("The host did not report on the job ({cause}). Try again later.")]
    JobUnanswered { cause: String },

    // The call has to change.
    #[error(
        "The shell ended before the command started ({said}). Nothing ran; check that `env` sets no read-only name."
    )]
    NotStarted { said: String },
    #[error("The directory {cwd} cannot be entered ({said}), so the command did not run. Check `cwd`.")]
    Cwd { cwd: String, said: String },
    #[error("{what} cannot be used {because}. Call again without it.")]
    Unsupported { what: &'static str, because: &'static str },
    #[error("The command was not sent: {flaw}. Correct that and call again.")]
    Malformed { flaw: &'static str },

    #[error("At the jump host {name}: {cause}")]
    Jump { name: String, cause: Box<SshError> },
}

impl SshError {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownHostKey { .. } => "unknown_host_key",
            Self::HostKeyMismatch { .. } | Self::HostCertificate { .. } => "host_key_mismatch",
            Self::NoCommonAlgorithm { .. } => "no_common_algorithm",
            Self::NoCredentials => "no_credentials",
            Self::Key(_) => "unusable_key",
            Self::Agent { .. } => "ssh_agent_unavailable",
            Self::LoginRefused { .. } => "login_refused",
            Self::Proxy { .. } => "proxy_command_failed",
            Self::TextInPlaceOfSftp { .. } => "no_sftp",
            Self::LoginsHeldBack { .. } => "logins_held_back",
            Self::NotRecorded => "login_not_recorded",
            Self::NoShell { .. } => "no_shell",
            Self::SudoAuthentication => "sudo_authentication_failed",
            Self::NoSudoPassword => "no_sudo_password",
            Self::SudoRefused { .. } => "sudo_refused",
            Self::Unresolved { .. } => "host_unresolved",
            Self::Unreachable { .. } => "host_unreachable",
            Self::Handshake { .. } => "handshake_failed",
            Self::NoSession => "no_free_session",
            Self::Dropped => "dropped_before_start",
            Self::InputNotStored { .. } => "input_not_stored",
            Self::JobDirectory { .. } => "job_directory_not_made",
            Self::JobUnanswered { .. } => "job_not_reported",
            Self::NotStarted { .. } => "not_started",
            Self::Cwd { .. } => "cwd_not_entered",
            Self::Unsupported { .. } => "unsupported_on_connection",
            Self::Malformed { .. } => "malformed_command",
            Self::Jump { cause, .. } => cause.code(),
        }
    }
}

/// The end of what a host said, as one short line fit for a message.
pub fn excerpt(said: &[u8]) -> String {
    const LONGEST: usize = 400;
    let text = String::from_utf8_lossy(said).replace(char::is_control, " ");
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth_back(LONGEST).and_then(|(start, _)| line.get(start..)) {
        Some(end) => format!("…{end}"),
        None if line.is_empty() => "it said nothing".into(),
        None => line,
    }
}
