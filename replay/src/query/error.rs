//! Why a question about the log has no answer.

use std::io;

use sshledger_events::{LogError, NoteError, Seq};
use sshledger_projections::Lookup;

use crate::Damage;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("the log is damaged: {0}. `sshledger verify` says how much of it holds")]
    Damage(Damage),
    #[error(transparent)]
    Note(#[from] NoteError),
    #[error("this call's output is gone ({0})")]
    Erased(crate::ErasureNote),
    #[error("the home has no checkpoint")]
    NoCheckpoint,
    #[error("no bundle that verifies can be made of this: {0}")]
    Unbundlable(Damage),
    #[error("the pattern cannot be used: {0}. With --fixed-strings it is taken as plain text")]
    Pattern(#[from] regex::Error),
    #[error("the log ends with event {0}. `sshledger events` lists them")]
    PastTheEnd(Seq),
    #[error("{0} has signed off a review since that list, so nothing was recorded. Look at what is left")]
    ReviewedSince(String),
    #[error("a bundle of single calls does not have all of a connection's logins. Ask for one of the connection")]
    LoginsNotInBundle,
    #[error("several connections have had the name `{0}`. Give the id of one: {1}")]
    SeveralConnections(String, String),
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// Not as its source, which would be printed a second time.
impl From<Damage> for QueryError {
    fn from(damage: Damage) -> Self {
        Self::Damage(damage)
    }
}

impl From<LogError> for QueryError {
    fn from(error: LogError) -> Self {
        Self::Damage(error.into())
    }
}

/// A name or the start of an id stands for nothing, or for too much.
#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("no {kind} has the name or id `{wanted}`. `sshledger {}` lists them", listing(kind))]
    NotFound { kind: &'static str, wanted: String },
    #[error("more than one {kind} has an id that starts with `{wanted}`. Give more of it")]
    Ambiguous { kind: &'static str, wanted: String },
}

fn listing(kind: &str) -> String {
    match kind {
        "call" | "call or session" => "history".into(),
        "waiting call" => "pending".into(),
        _ => format!("{kind} list"),
    }
}

pub fn the_one<T>(kind: &'static str, wanted: &str, found: Lookup<T>) -> Result<T, LookupError> {
    match found {
        Lookup::One(one) => Ok(one),
        Lookup::None => Err(LookupError::NotFound { kind, wanted: wanted.into() }),
        Lookup::Several => Err(LookupError::Ambiguous { kind, wanted: wanted.into() }),
    }
}
