//! Opening a home, taking up what the last run left, and stopping.

use std::{
    io,
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use sshledger_events::{
    Anchors, Body, GatewayStarted, GatewayStopped, Labels, Log, LogError, Reader, Status, StopRequested, Time, Tool,
};
use sshledger_replay::{Damage, Rebuilt, rebuild};

use super::{
    Gateway, Hosts, Ledger,
    archiving::Archiving,
    files,
    scratch::Scratch,
    secrets::{SecretError, SecretStore},
};
use crate::home::Home;

/// Time for running commands to be stopped on their hosts.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the log is damaged, and nothing was changed: {0}. `sshledger verify` examines it; `sshledger recover` sets the damaged files aside and goes on from what is sound"
    )]
    Damaged(Damage),
    #[error(
        "cannot tell what is sound, so nothing was changed: {0}. A checkpoint from after a later `key rotate` cannot be checked here; give an earlier one, or none"
    )]
    UnverifiableCheckpoint(Damage),
    #[error("cannot tell what is sound, so nothing was changed: {0}")]
    Unrecoverable(Damage),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(
        "the signing key in the secret store is not the one that this log names. Put back the `secrets` directory that belongs to it"
    )]
    ForeignSigningKey,
    #[error(
        "this home has stored secrets but no log, and a new log would discard them. Bring the log back with `sshledger restore`, or move the `secrets` directory away"
    )]
    SecretsWithoutLog,
    #[error("nothing was changed. `sshledger restore` brings a log back from an archive")]
    LossDeclined,
    #[error("cannot make room for a private copy of the log: {0}")]
    Scratch(io::Error),
}

impl From<Damage> for OpenError {
    fn from(damage: Damage) -> Self {
        match damage {
            Damage::Log(error) if !error.is_damage() => error.into(),
            damage => Self::Damaged(damage),
        }
    }
}

impl Gateway {
    /// Replays the log, or creates one. The caller holds the home's lock. Nothing is appended and nothing runs.
    pub fn open(home: Home, key_file: Option<&Path>) -> Result<Arc<Self>, OpenError> {
        let new = !Log::exists(home.path());
        if new && SecretStore::holds_any(home.path()) {
            return Err(OpenError::SecretsWithoutLog);
        }
        let secrets = SecretStore::open(home.path(), key_file, new)?;
        if new {
            Log::create(home.path(), secrets.signer(&new_origin()), Time::now())?;
        }
        let Rebuilt { state, tail, epochs } = replay(home.path())?;
        let signer = epochs.last().map(|epoch| secrets.signer_of(epoch)).transpose()?;
        let signer = signer.flatten().ok_or(OpenError::ForeignSigningKey)?;
        let ledger = Arc::new(Ledger::new(Log::open(home.path(), tail, signer)?, state));
        Ok(Arc::new(Self {
            archiving: Archiving::new(&epochs, ledger.log.reader())?,
            hosts: Hosts::new(ledger.clone()),
            ledger,
            secrets,
            listening: OnceLock::new(),
            tls_url: OnceLock::new(),
            reconnected: Default::default(),
            readings: Default::default(),
            strangers: Default::default(),
            job_turns: Default::default(),
            attempts: Default::default(),
            changing: Default::default(),
            purging: Default::default(),
            closing: Default::default(),
            tasks: Default::default(),
            home,
        }))
    }

    /// Marks what was running as interrupted, and lets waiting calls wait on. A crash in here changes nothing: a
    /// call that is marked has ended, and one that is not is found again.
    pub async fn start(self: &Arc<Self>, address: SocketAddr) -> Result<(), OpenError> {
        let listen = self.listening.get_or_init(|| address).to_string();
        let started = GatewayStarted { version: env!("CARGO_PKG_VERSION").into(), listen, pid: std::process::id() };
        self.ledger.lock().record(Labels::default(), &Body::GatewayStarted(started))?;

        let mut secrets_in_use = self.ledger.configuration().secrets();
        secrets_in_use.extend(self.job_secrets().await?);
        let (open, mut waiting) = (self.ledger.lock().state().queue.open(), Vec::new());
        for id in open {
            let Some(call) = self.ledger.lock().open_call(id) else { continue };
            if call.tool == Tool::ExecuteCommandMultiServer {
                self.resume_group(id).await?;
                continue;
            }
            let waits = call.status != Status::Running;
            let story = if waits { self.ledger.story(id).await? } else { None };
            match story.as_ref().and_then(|story| Some((&story.request, story.queued()?.env))) {
                Some((request, env)) => {
                    secrets_in_use.extend(env);
                    waiting.push((id, request.clone(), env));
                }
                None => {
                    self.ledger.lock().finish(id, files::cut_short(call.tool).into())?;
                    self.sweep_up_after_crash(call);
                }
            }
        }
        self.ledger.sync().await?;
        self.secrets.sweep(&secrets_in_use)?;
        self.sweep_cursors();
        self.follow_open_jobs();
        // After the sweep, since an approved call may start at once and store a secret.
        for (id, request, env) in waiting {
            self.enqueue(&mut self.ledger.lock(), id, &request, env);
        }
        self.tasks.spawn(Arc::clone(self).expire_daily());
        self.tasks.spawn(Arc::clone(self).follow_archives());
        self.tasks.spawn(Arc::clone(self).summarise_strangers());
        self.tasks.spawn(Arc::clone(self).stop_everything_if_the_log_fails());
        Ok(())
    }

    async fn stop_everything_if_the_log_fails(self: Arc<Self>) {
        if self.closing.run_until_cancelled(self.ledger.log.failed()).await.is_some() {
            self.stop_running(|_| true, &StopRequested::Shutdown);
        }
    }

    /// Ends running commands, since nothing would record them. Waiting calls stay in the queue.
    pub async fn stop(self: &Arc<Self>, signal: &str) -> Result<(), LogError> {
        self.closing.cancel();
        self.stop_running(|_| true, &StopRequested::Shutdown);
        self.tasks.close();
        if tokio::time::timeout(STOP_PATIENCE, self.tasks.wait()).await.is_err() {
            tracing::warn!("some commands could not be stopped; the next start marks them as interrupted");
        }
        let stopped = Body::GatewayStopped(GatewayStopped { signal: signal.into() });
        self.ledger.lock().record(Labels::default(), &stopped)?;
        self.close()?;
        self.archive_the_rest().await;
        Ok(())
    }

    /// Syncs and signs what is left.
    pub fn close(&self) -> Result<(), LogError> {
        self.ledger.log.close()
    }
}

pub(super) fn new_origin() -> String {
    format!("sshledger/{:016x}", rand::random::<u64>())
}

fn replay(home: &Path) -> Result<Rebuilt, OpenError> {
    let scratch = Scratch::new(home)?;
    let reader = Reader::of_stopped(home, scratch.path()).map_err(Damage::from)?;
    Ok(rebuild(&reader, &Anchors::read(home).map_err(Damage::from)?)?)
}
