//! The way in to all hosts.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Once, Weak},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use sshledger_events::{AccountHome, CallId, ConnectionId, HostKey};
use sshledger_ledger::{
    Permit,
    hosts::{
        CancelJob, Check, Command, Exit, FileAccess, FileError, Hosts, JobReport, JobStart, LinkRecorder, PathLookup,
        Progress, RemoteFile, SshError, StartJob, Target,
    },
};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    call::Call,
    collect::{collect, in_sh},
    dial::Dialer,
    digests::Digests,
    job,
    pool::Pool,
    run,
    run::Shells,
    script::{Script, without_comments},
    sudo,
};
use crate::check::Checker;

const PROFILE_TIMEOUT: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

type Pools = Mutex<HashMap<ConnectionId, Route>>;

pub struct SshHosts {
    dialer: Arc<Dialer>,
    pools: Arc<Pools>,
    sweeper: Once,
}

/// The pools of one connection, by account.
struct Route {
    digest: blake3::Hash,
    accounts: HashMap<blake3::Hash, Arc<Pool>>,
}

impl SshHosts {
    pub fn new(recorder: Arc<dyn LinkRecorder>) -> Self {
        Self::with_agent(recorder, std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from))
    }

    pub(super) fn with_agent(recorder: Arc<dyn LinkRecorder>, agent_socket: Option<PathBuf>) -> Self {
        Self { dialer: Arc::new(Dialer::new(recorder, agent_socket)), pools: Arc::default(), sweeper: Once::new() }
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

#[async_trait]
impl Hosts for SshHosts {
    async fn run(
        &self,
        permit: Permit<Command>,
        progress: mpsc::Sender<Progress>,
        stop: CancellationToken,
    ) -> Result<Exit, SshError> {
        let (target, command, check) = permit.spend();
        let call = Call::new(Some(check), command.timeout, progress, stop);
        // Boxed to keep the callers' futures small.
        Box::pin(run::run(&self.pool(&target), &target, &command, call)).await
    }

    async fn start_job(&self, permit: Permit<StartJob>, stop: CancellationToken) -> Result<Option<JobStart>, SshError> {
        self.send_job(permit, stop).await
    }

    async fn cancel_job(&self, permit: Permit<CancelJob>) -> Result<bool, SshError> {
        let (target, job, _) = permit.spend();
        job::cancel::cancel(self.pool(&target), target, job).await
    }

    async fn open_file(&self, permit: Permit<FileAccess>) -> Result<Box<dyn RemoteFile>, FileError> {
        Ok(Box::new(self.reach(permit).await?))
    }

    async fn look_up(
        &self,
        target: &Target,
        path: &str,
        sudo: bool,
        follow: bool,
    ) -> Result<Box<dyn PathLookup>, FileError> {
        Ok(Box::new(self.resolve(target, path, sudo, follow).await?))
    }

    async fn home(&self, target: &Target) -> Result<Option<AccountHome>, SshError> {
        if target.connection.plain_exec {
            return Ok(None);
        }
        Ok(self.pool(target).shell(target).await?.0.home)
    }

    async fn check_sudo(&self, target: &Target, command: &Command) -> Result<(), SshError> {
        if target.connection.plain_exec {
            return Ok(());
        }
        let pool = self.pool(target);
        let mut source = Shells::new(&pool, target, None);
        loop {
            match Box::pin(sudo::written::check(&mut source, command)).await {
                Err(error) if source.may_try_again(&error) => {}
                checked => return checked,
            }
        }
    }

    async fn find_by_profile(&self, target: &Target, program: &str) -> Option<String> {
        let script =
            Script::default().set("_sl_wanted", program).code(&without_comments(include_str!("sh/profile.sh")));
        let script = in_sh(target, script, PROFILE_TIMEOUT).ok()?;
        let seen = Box::pin(collect(&self.pool(target), target, &script, 4096)).await.ok()?;
        let found = String::from_utf8_lossy(&seen.stdout).trim().to_owned();
        (seen.succeeded() && found.starts_with('/') && !found.contains(char::is_control)).then_some(found)
    }

    async fn look_at_job(&self, target: &Target, job: CallId, offset: u64, length: u64) -> Result<JobReport, SshError> {
        self.read_job(target, job, offset, length).await
    }

    async fn clear_job(&self, target: &Target, job: CallId) -> Result<(), SshError> {
        self.remove_job_directory(target, job).await
    }

    async fn remove_temporary(
        &self,
        target: &Target,
        call: CallId,
        resolved: &str,
        sudo: bool,
    ) -> Result<(), FileError> {
        self.remove_beside(target, call, resolved, sudo).await
    }

    async fn offered_key(&self, target: &Target) -> Result<HostKey, SshError> {
        self.dialer.offered_key(target).await
    }

    async fn check(&self, target: &Target) -> Check {
        Checker::check(target, self.dialer.clone()).await
    }

    fn disconnect(&self, connection: ConnectionId) {
        self.pools.lock().remove(&connection);
        self.dialer.end_pauses(connection);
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
