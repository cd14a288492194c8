//! The way in to all hosts.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Once, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use sshledger_events::{AccountHome, ConnectionId, HostKey};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Check, Command, Exit, Progress, SshError, Target, Witness, call::Call, dial::Dialer, pool::Pool, run};
use crate::gateway::Permit;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

type Pools = Mutex<HashMap<ConnectionId, Route>>;

pub struct Hosts {
    dialer: Arc<Dialer>,
    pools: Arc<Pools>,
    sweeper: Once,
}

/// The pools of one connection, by account.
struct Route {
    digest: blake3::Hash,
    accounts: HashMap<blake3::Hash, Arc<Pool>>,
}

impl Hosts {
    pub fn new(witness: Arc<dyn Witness>) -> Self {
        Self::with_agent(witness, std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from))
    }

    pub(super) fn with_agent(witness: Arc<dyn Witness>, agent_socket: Option<PathBuf>) -> Self {
        Self { dialer: Arc::new(Dialer::new(witness, agent_socket)), pools: Arc::default(), sweeper: Once::new() }
    }

    /// An error means that the command did not run. Dropping the future leaves it running: `stop` ends it.
    pub async fn run(
        &self,
        permit: Permit,
        target: &Target,
        command: Command,
        progress: mpsc::Sender<Progress>,
        stop: CancellationToken,
    ) -> Result<Exit, SshError> {
        let call = Call::new(Some(permit), command.timeout, progress, stop);
        // Boxed to keep the callers' futures small.
        Box::pin(run::run(&self.pool(target), target, &command, call)).await
    }

    /// Runs nothing. None if the host names no home, or its connection has no shell to ask.
    pub async fn home(&self, target: &Target) -> Result<Option<AccountHome>, SshError> {
        if target.connection.plain_exec {
            return Ok(None);
        }
        Ok(Box::pin(self.pool(target).shell(target)).await?.0.home)
    }

    /// The key that the host shows. It is sent no credential, though its jump hosts are.
    pub async fn offered_key(&self, target: &Target) -> Result<HostKey, SshError> {
        self.dialer.offered_key(target).await
    }

    pub async fn check(&self, target: &Target) -> Check {
        Box::pin(Check::of(target, self.dialer.clone())).await
    }

    /// The next call logs in anew. The present links close as their running calls end.
    pub fn disconnect(&self, connection: ConnectionId) {
        self.pools.lock().remove(&connection);
    }

    pub(super) fn pool(&self, target: &Target) -> Arc<Pool> {
        self.sweeper.call_once(|| drop(tokio::spawn(keep_sweeping(Arc::downgrade(&self.pools)))));
        let (digest, account) = (target.route_digest(), target.account_digest());
        let new_route = || Route { digest, accounts: HashMap::new() };
        let mut pools = self.pools.lock();
        let route = pools.entry(target.connection.id).or_insert_with(new_route);
        if route.digest != digest {
            *route = new_route();
        }
        route.accounts.entry(account).or_insert_with(|| Pool::new(self.dialer.clone())).clone()
    }

    /// Its links close with their last channel: for bulk transfers, behind which calls would queue.
    pub(super) fn dedicated_pool(&self) -> Arc<Pool> {
        Pool::new(Arc::new(self.dialer.for_bulk()))
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.accounts.values().for_each(|pool| pool.retire());
    }
}

async fn keep_sweeping(pools: Weak<Pools>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(pools) = pools.upgrade() else { return };
        pools.lock().retain(|_, route| {
            route.accounts.retain(|_, pool| pool.sweep(Instant::now()) || Arc::strong_count(pool) > 1);
            !route.accounts.is_empty()
        });
    }
}
