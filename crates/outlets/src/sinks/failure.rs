//! Why records did not arrive, by what is to be done about it.

use std::{error::Error, time::Duration};

use sshledger_events::LogError;
use sshledger_replay::Damage;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The receiver may have lost what it was sent last, so that is sent again.
    #[error("{0}")]
    Broken(String),
    /// The receiver is up, and wants the same records later.
    #[error("{why}")]
    Busy { why: String, retry_after: Option<Duration> },
    /// The receiver will not take these records, and may take others.
    #[error("{0}")]
    Refused(String),
    /// The receiver failed, and that may or may not be because of these records.
    #[error("{0}")]
    Faulted(String),
    /// As `Paused`, unless it is only these records. A firewall on the way may take a command for an attack.
    #[error("{0}")]
    Barred(String),
    /// A person must act.
    #[error("{0}")]
    Paused(String),
    #[error("the log cannot be read: {0}. `sshledger verify` examines it")]
    Log(#[from] Damage),
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        Self::Log(error.into())
    }
}

impl Failure {
    /// The innermost cause is the one that tells a person something.
    pub(super) fn broken(what: &str, error: &dyn Error) -> Self {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        Self::Broken(format!("{what}: {cause}"))
    }
}
