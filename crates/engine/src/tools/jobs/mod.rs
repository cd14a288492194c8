//! Background jobs. `start` and `cancel` are host actions. `fetch` brings the record up to date with the host, and
//! `follow` says when.

mod admission;
mod cancel;
mod fetch;
mod follow;
pub(crate) mod left;
pub(crate) mod result;
mod start;
mod tools;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sshledger_events::{CallId, ConnectionId, JobEnded, LogError};
use sshledger_ledger::JobStep;
use sshledger_ledger::{Ledger, Tasks, hosts::Hosts};
use sshledger_replay::JobTimeline;
use tokio::sync::{OwnedMutexGuard, Semaphore};

pub(crate) use self::tools::{JobTool, StartJobTool};
use crate::masking::Masking;

/// How many of the gateway's own fetches use one connection at a time, to follow jobs and after cancelling them.
const FETCHES_PER_CONNECTION: usize = 2;
const LAST_FETCHES_PER_CONNECTION: usize = 6;
/// On all connections together. The others read less at a time, so that none waits for another host.
const LARGE_FETCHES: usize = 8;

/// Keeps the record of every open job up to date with its host.
pub struct Jobs {
    ledger: Arc<Ledger>,
    hosts: Arc<dyn Hosts>,
    masking: Arc<Masking>,
    tasks: Tasks,
    turns: Turns,
    large_fetches: Semaphore,
}

/// Who may talk to a host about a job right now. None of it matters after a restart.
#[derive(Default)]
struct Turns {
    jobs: Mutex<HashMap<CallId, Arc<tokio::sync::Mutex<()>>>>,
    connections: Mutex<HashMap<ConnectionId, Arc<Places>>>,
}

struct Places {
    following: Semaphore,
    cancelled: Semaphore,
}

impl Turns {
    /// With one at a time, no two fetches record the same bytes.
    async fn take(&self, job: CallId) -> OwnedMutexGuard<()> {
        let turn = {
            let mut jobs = self.jobs.lock();
            jobs.retain(|_, turn| Arc::strong_count(turn) > 1);
            Arc::clone(jobs.entry(job).or_default())
        };
        turn.lock_owned().await
    }

    fn of_connection(&self, connection: ConnectionId) -> Arc<Places> {
        let mut connections = self.connections.lock();
        Arc::clone(connections.entry(connection).or_insert_with(|| {
            Arc::new(Places {
                following: Semaphore::new(FETCHES_PER_CONNECTION),
                cancelled: Semaphore::new(LAST_FETCHES_PER_CONNECTION),
            })
        }))
    }
}

impl Jobs {
    pub(crate) fn new(ledger: Arc<Ledger>, hosts: Arc<dyn Hosts>, masking: Arc<Masking>, tasks: Tasks) -> Self {
        Self { ledger, hosts, masking, tasks, turns: Turns::default(), large_fetches: Semaphore::new(LARGE_FETCHES) }
    }

    /// A crash before the sync leaves a job whose end is found again. After it, a secret that the next start sweeps.
    async fn end_job(&self, timeline: &JobTimeline, ended: JobEnded) -> Result<(), LogError> {
        self.ledger.lock().job_step(timeline.outline.job.id, JobStep::JobEnded(ended))?;
        self.ledger.sync().await?;
        timeline.env().inspect(|env| self.ledger.secrets.remove(*env));
        Ok(())
    }
}
