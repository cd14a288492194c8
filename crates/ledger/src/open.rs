//! Opening a home.

use std::{io, path::Path};

use sshledger_events::{Anchors, Log, LogError, Reader, Time};
use sshledger_replay::{Damage, Epoch, Position, Rebuilt};

use crate::{Ledger, SecretError, StoreKey, home::Home, scratch::Scratch, secrets::SecretStore, snapshots::Snapshots};

const AFTER_DAMAGE: &str = "`sshledger verify` examines it. `sshledger recover` sets the damaged files aside and keeps the undamaged events; a backup or an archive may have more";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the log is damaged, and nothing was changed: {0}. {AFTER_DAMAGE}")]
    Damaged(Damage),
    #[error("the gateway has stopped, since its log is damaged: {0}. {AFTER_DAMAGE}")]
    FoundDamaged(Damage),
    #[error(
        "cannot tell which events are undamaged, so nothing was changed: {0}. A checkpoint from after a later `key rotate` cannot be checked here; give an earlier one, or none"
    )]
    UnverifiableCheckpoint(Damage),
    #[error("cannot tell which events are undamaged, so nothing was changed: {0}")]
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

impl Ledger {
    /// Replays the log, or creates one, and also gives its epochs. The caller holds the home's lock.
    pub fn open(home: Home, key: &StoreKey) -> Result<(Self, Vec<Epoch>), OpenError> {
        let new = !Log::exists(home.path());
        if new && SecretStore::holds_any(home.path()) {
            return Err(OpenError::SecretsWithoutLog);
        }
        let secrets = SecretStore::open(home.path(), key, new)?;
        if new {
            Log::create(home.path(), secrets.signer(&new_origin()), Time::now())?;
        }
        let replay = |reader: &_, anchors: &_| Snapshots::replay(home.path(), &secrets, reader, anchors);
        let (snapshots, Rebuilt { state, position: Position { tail, epochs, .. } }) =
            read(home.path(), &secrets, replay)?;
        let signer = epochs.last().map(|epoch| secrets.signer_of(epoch)).transpose()?;
        let signer = signer.flatten().ok_or(OpenError::ForeignSigningKey)?;
        let log = Log::open(home.path(), tail, signer)?;
        secrets.sealing().into_iter().for_each(|sealing| log.seal_with(sealing.key));
        Ok((Self::new(log, state, snapshots, secrets, home), epochs))
    }
}

pub fn new_origin() -> String {
    format!("sshledger/{:016x}", rand::random::<u64>())
}

/// Through private copies, so that nothing in the log is changed.
pub(crate) fn read<T>(
    home: &Path,
    secrets: &SecretStore,
    replay: impl FnOnce(&Reader, &Anchors) -> Result<T, Damage>,
) -> Result<T, OpenError> {
    let scratch = Scratch::new(home)?;
    let reader = Reader::of_stopped(home, scratch.path()).map_err(Damage::from)?;
    Ok(replay(&reader, &Anchors { sealing: secrets.sealing(), ..Anchors::read(home).map_err(Damage::from)? })?)
}
