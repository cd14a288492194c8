//! Making a home from an archived log. The gateway may have gone on after the archive's end, so this starts a new
//! epoch in which nothing that was open goes on.

use std::path::{Path, PathBuf};

use serde::Serialize;
use sshledger_events::{
    Actor, Body, CallId, Changed, Checkpoint, EpochStarted, Labels, Log, LogError, PreviousEpoch, Time, discard_import,
    import,
};
use sshledger_ledger::{Home, Opening, SecretError, SecretStore, StoreKey, new_origin};
use sshledger_replay::{
    Damage, Progress, Trust,
    archive::{ReadError, Reading, Survey},
};

use crate::archive::ShelvedLog;

pub struct RestoreRequest {
    pub by: Actor,
    pub trust: Trust,
    pub accept_loss: bool,
    /// The new home is to write to none of the old one's archives and sinks.
    pub detach: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub gateway: Option<String>,
    pub damage: Option<String>,
    pub kept_events: u64,
    /// The time of the last of them.
    pub ends_at: Time,
    pub lost_events: u64,
    pub lost_bodies: u64,
    /// Calls that were open at the archive's end.
    pub interrupted: Vec<CallId>,
    /// Jobs that cannot be followed any further.
    pub lost_jobs: Vec<CallId>,
    /// Idempotency keys that could not be carried over.
    pub forgotten_keys: u64,
    /// For each, the command that replaces it.
    pub missing_secrets: Vec<String>,
    pub origin: String,
    pub key: String,
    /// It is the key of the archive's last epoch.
    pub key_kept: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("{} has a log already, and nothing was changed. Restore into a new directory with --home", .0.display())]
    Occupied(PathBuf),
    #[error("nothing was restored: {0}. --accept-loss restores the undamaged events, and records the loss")]
    Damaged(Damage),
    #[error("nothing was restored: {0}")]
    Untrusted(Damage),
    #[error(
        "nothing was restored: the signing key in the home's secrets does not vouch for this log, which is signed \
         with {0}. They are another gateway's, or the archive is forged. If you trust that key, give it with --key"
    )]
    ForeignSecrets(String),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Secret(#[from] SecretError),
}

/// The caller holds the home's lock. Its `secrets` are used, if it has been given some.
pub fn restore(
    home: &Home,
    store_key: &StoreKey,
    log: &ShelvedLog,
    request: RestoreRequest,
    progress: Progress<'_>,
) -> Result<Restored, RestoreError> {
    let home = home.path();
    if Log::exists(home) {
        return Err(RestoreError::Occupied(home.into()));
    }
    let secrets = SecretStore::exists(home).then(|| SecretStore::open(home, store_key, false)).transpose()?;
    let reading = Reading { name: log.name.as_ref(), trust: &request.trust, ignore_erasures: false };
    let survey = Survey::take(log, reading, progress)?;
    let lost_events = request.judge(&survey, secrets.as_ref())?;
    let restored = Restoration { home, store_key, request, secrets, lost_events }.run(survey, log, progress);
    if restored.is_err() {
        // If this fails too, the next restore removes it.
        let _ = discard_import(home);
    }
    restored
}

impl RestoreRequest {
    /// Whether to go on from this, and then how many events are known to be lost.
    fn judge(&self, survey: &Survey, secrets: Option<&SecretStore>) -> Result<u64, RestoreError> {
        let (Some(last), damage) = (survey.epochs().last(), survey.damage.clone()) else {
            return Err(RestoreError::Untrusted(survey.damage.clone().unwrap_or(LogError::Closed.into())));
        };
        let is_trusted = |key| survey.is_vouched_for_by(key);
        if !self.trust.keys.is_empty() && !self.trust.keys.iter().any(is_trusted) {
            return Err(RestoreError::Untrusted(Damage::UntrustedKey(last.key.clone())));
        }
        // Whoever can write to the bucket can add an epoch with rules and hosts of their own.
        let own_key = secrets.map(|secrets| secrets.signer(&last.origin).verifier().clone());
        if self.trust.keys.is_empty() && own_key.as_ref().is_some_and(|key| !is_trusted(key)) {
            return Err(RestoreError::ForeignSecrets(last.key.clone()));
        }
        if let Some(damage) = damage.filter(|_| !self.accept_loss) {
            return Err(RestoreError::Damaged(damage));
        }
        survey.outside.iter().try_fold(survey.beyond, |lost, judged| match judged {
            Ok(()) => Ok(lost),
            Err(Damage::Short { last, .. }) if self.accept_loss => {
                Ok(lost.max(last.saturating_add(1).saturating_sub(survey.tail().next)))
            }
            Err(damage @ Damage::Short { .. }) => Err(RestoreError::Damaged(damage.clone())),
            Err(damage) => Err(RestoreError::Untrusted(damage.clone())),
        })
    }
}

struct Restoration<'a> {
    home: &'a Path,
    store_key: &'a StoreKey,
    request: RestoreRequest,
    secrets: Option<SecretStore>,
    lost_events: u64,
}

impl Restoration<'_> {
    fn run(self, mut survey: Survey, log: &ShelvedLog, progress: Progress<'_>) -> Result<Restored, RestoreError> {
        let Self { home, store_key, request: RestoreRequest { by, accept_loss, detach, .. }, secrets, lost_events } =
            self;
        // Erased bodies are left out as they come, so none of them is ever written.
        let mut events = survey.events(log, &|_| true, progress);
        let reader = import(home, &mut events)?;
        let (fault, broken) = events.into_losses();
        let damage = match fault.map(Damage::from) {
            Some(damage) if !accept_loss => return Err(RestoreError::Damaged(damage)),
            fault => survey.damage.take().or(fault),
        };

        let by = survey.state.configuration.people.at_the_home(by);
        let secrets = secrets.map_or_else(|| SecretStore::open(home, store_key, true), Ok)?;
        let last = survey.epochs().last().cloned();
        let key_kept = last.as_ref().map(|epoch| secrets.signer_of(epoch)).transpose()?.flatten().is_some();
        // A key that the log has left behind may have been replaced for a reason.
        let seed = (!key_kept).then(rand::random::<[u8; 32]>);
        seed.map(|seed| secrets.settle_signing_key(seed)).transpose()?;
        let (signer, tail) = (secrets.signer(&new_origin()), survey.tail().clone());
        let tree = tail.tree.receipt();
        let previous = PreviousEpoch {
            cause: "restore".into(),
            by: by.clone(),
            kept: Checkpoint { origin: last.map(|epoch| epoch.origin).unwrap_or_default(), tree }.to_string(),
            checkpoint: survey.checkpoint,
            lost: lost_events.saturating_add(broken.len() as u64),
            handover: None,
        };

        let mut opening = Opening::new(&tail, survey.state, &secrets);
        opening.start_epoch(EpochStarted::new(&signer, Some(previous)));
        let interrupted = opening.interrupt_open_calls();
        let lost_jobs = opening.abandon_jobs(&reader, &secrets);
        let forgotten_keys = opening.rehash_keys(&reader, &secrets, key_kept, &by);
        opening.erase(&broken, &by, "lost from the archive");
        if detach {
            opening.remove_outlets(&by);
        }
        let missing_secrets = opening.drop_missing_secrets(&secrets, &by);
        // An agent may have been revoked since, and one that asks again may have been answered.
        opening.record(Labels::default(), &Body::Halted(Changed { by }));

        let key = signer.verifier().clone();
        secrets.continue_sealing(&tail, false, opening.restart.end())?;
        opening.restart.found(home, reader, signer)?;
        Ok(Restored {
            gateway: survey.name.map(|name| name.to_string()),
            damage: damage.map(|damage| damage.to_string()),
            kept_events: tail.next,
            ends_at: tail.time,
            lost_events,
            lost_bodies: broken.len() as u64,
            interrupted,
            lost_jobs,
            forgotten_keys,
            missing_secrets,
            origin: key.name().to_owned(),
            key: key.to_string(),
            key_kept,
        })
    }
}
