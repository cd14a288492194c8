//! The one way from an agent's request to a host: record, decide, wait for a person, record, act.
//!
//! `call` is the entry for every tool. `admit` records and decides, `wait` holds a call that cannot start yet, `drive`
//! takes it to its end whether or not anyone listens, and `answer` reads the result back from the log.

mod admit;
mod answer;
mod approvers;
mod archiving;
mod attempts;
mod call;
mod drive;
mod excerpt;
mod exec;
mod files;
mod fleet_call;
mod group;
mod jobs;
mod json_action;
mod judge;
mod ledger;
mod lifecycle;
mod obstacles;
mod opening;
pub mod operator;
pub mod outlets;
mod passwords;
mod permit;
mod purpose;
mod recorder;
mod recover;
mod redact;
mod refusal;
mod restore;
mod retention;
mod revocation;
pub mod ruling;
mod schedule;
mod scratch;
mod script;
mod secrets;
#[cfg(test)]
mod simulation;
mod status;
mod stored_passwords;
mod strangers;
mod targets;
mod tokens;
mod wait;
mod work_session;

use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

pub use answer::{Answer, MOST_LISTED};
pub use call::{Caller, Submission};
pub use excerpt::fit;
pub use files::{Attempt, Outflow, TRANSFER_PATH, carry_content};
pub use ledger::Ledger;
pub use lifecycle::OpenError;
use parking_lot::Mutex;
pub use passwords::SHORTEST_PASSWORD;
pub use permit::Permit;
pub use recover::{Recovery, RecoveryRequest, recover};
pub use refusal::Refusal;
pub use restore::{RestoreRequest, Restored, restore};
pub use script::LONGEST_STANDING_DAYS;
pub use secrets::{Env, Secret};
use sshledger_events::AgentId;
use tokio_util::sync::CancellationToken;
#[cfg(not(test))]
use {crate::ssh::Hosts, tokio_util::task::TaskTracker};

#[cfg(test)]
use self::simulation::{Hosts, TaskTracker};
use self::{secrets::SecretStore, strangers::Strangers};
use crate::home::Home;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:3717";

pub struct Gateway {
    ledger: Arc<Ledger>,
    secrets: SecretStore,
    hosts: Hosts,
    /// Unset while a CLI command has the home for itself.
    listening: OnceLock<SocketAddr>,
    /// Set where it serves TLS itself.
    tls_url: OnceLock<String>,
    /// Agents whose next call begins a new session.
    reconnected: Mutex<HashSet<AgentId>>,
    strangers: Strangers,
    archiving: archiving::Archiving,
    readings: operator::Readings,
    job_turns: jobs::Turns,
    attempts: attempts::Attempts,
    /// Taken for a change of configuration, so that what it checked still holds when it is recorded.
    changing: tokio::sync::Mutex<()>,
    /// Taken for a purge, so that each erasure is carried out once.
    purging: tokio::sync::Mutex<()>,
    closing: CancellationToken,
    tasks: TaskTracker,
    /// Last, so that the lock outlasts the log.
    home: Home,
}

/// Runs what reads the disk or computes for long off the threads that serve calls.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(test)]
    if simulation::is_running() {
        return simulation::blocking(work).await;
    }
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
