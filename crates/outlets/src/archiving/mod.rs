//! Copying the log to its archives. Each has a task that reads the log behind the calls, so no call waits for one, and
//! one that is down holds nothing in memory.

mod follow;
mod place;
mod round;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use sshledger_events::{Archive, LogError, OutletId, Reader, Seq, Time};
use sshledger_ledger::{SecretError, blocking};
use sshledger_replay::{
    Epoch,
    archive::{Fault, LogName},
};

use self::{place::Place, round::Goal};
use super::Outlets;
use crate::{
    archive::{BucketCredentials, Store, StoreError, Stored},
    cursor::Cursor,
};

/// How often one round may find that someone else has stored a segment of this very log.
const MOST_SEARCHES: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    // A person must act.
    #[error("`{0}` is no name for a gateway: it needs {rule}", rule = LogName::RULE)]
    Name(String),
    #[error("{0} holds the log of another gateway. Add the archive with another --name")]
    NameTaken(String),
    #[error(
        "{0} has events that this home does not have, so the home was rolled back, or a copy of it is running. \
         If this is the one to keep, stop it and run `sshledger recover --restored`"
    )]
    Diverged(String),
    #[error("{0}, so the log cannot go on from it. Put it back, or add the archive again with another --name")]
    Damaged(#[from] Fault),
    #[error("{0} replaced an object that it was told not to. An archive needs a server that honours If-None-Match")]
    Overwrites(String),
    #[error("its credentials cannot be read, and `sshledger archive credentials` replaces them: {0}")]
    Credentials(#[from] SecretError),
    #[error("the directory must be outside the gateway's home, since no erasure reaches it")]
    InsideHome,
    #[error("cannot use the directory {0}: {1}")]
    Directory(String, std::io::Error),
    #[error("there are {0} archives, which is the limit. Remove one, or let the bucket replicate")]
    TooMany(usize),
    #[error("there is no archive. Add one with `sshledger archive add`")]
    NoArchive,
    #[error("there are several archives. Give the id that `sshledger archive list` shows")]
    Several,

    // It may pass.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0} has not answered in time")]
    Slow(String),
    #[error("the archive keeps changing while this gateway writes to it. Is a copy of this home running?")]
    Unsteady,
    #[error("{0} is taken by other bytes, or is still being written")]
    Blocked(String),
    #[error("a segment cannot be made: {0}")]
    Unwritable(std::io::Error),
    #[error("the log cannot be read: {0}")]
    Log(#[from] LogError),
}

impl ArchiveError {
    fn needs_a_person(&self) -> bool {
        matches!(self, Self::NameTaken(_) | Self::Diverged(_) | Self::Damaged(_) | Self::Credentials(_))
    }
}

/// What tells this log from another, and from an earlier life of itself. Only a stopped home's can change.
#[derive(Clone)]
struct Lineage {
    origin: String,
    recovered_at: Option<Time>,
}

/// What one round leaves for the next. A round holds it throughout.
#[derive(Default)]
struct Turn {
    /// With the settings that it was opened for.
    store: Option<(Archive, Store)>,
    /// Only after a round that went well.
    place: Option<Place>,
}

pub(crate) struct Archiving {
    lineage: Lineage,
    turns: Mutex<HashMap<OutletId, Arc<tokio::sync::Mutex<Turn>>>>,
}

impl Archiving {
    pub fn new(epochs: &[Epoch], log: &Reader) -> Result<Self, LogError> {
        let recovery = epochs.iter().rfind(|epoch| epoch.follows_a_loss());
        let recovered_at = recovery.map(|epoch| log.header(epoch.first)).transpose()?.map(|header| header.time);
        let origin = epochs.first().map(|epoch| epoch.origin.clone()).unwrap_or_default();
        Ok(Self { lineage: Lineage { origin, recovered_at }, turns: Mutex::default() })
    }

    pub fn forget(&self, id: OutletId) {
        self.turns.lock().remove(&id);
    }

    /// The random part of the log's first origin.
    pub fn default_name(&self) -> &str {
        self.lineage.origin.rsplit('/').next().unwrap_or_default()
    }
}

impl Outlets {
    /// Copies all that is recorded by now, and tells the cursor how that went. It may be dropped at any point.
    pub async fn archive_now(self: &Arc<Self>, archive: &Archive) -> Result<(), ArchiveError> {
        let turn = Arc::clone(self.archiving.turns.lock().entry(archive.id).or_default());
        let mut turn = turn.lock().await;
        let mut cursor = Cursor::open(Arc::clone(self), archive.into()).await?;
        let copied = self.copy(archive, &mut turn, &mut cursor).await;
        if let Err(error) = &copied {
            cursor.failed(error.to_string(), error.needs_a_person());
        }
        cursor.save().await;
        copied
    }

    async fn copy(
        self: &Arc<Self>,
        archive: &Archive,
        turn: &mut Turn,
        cursor: &mut Cursor,
    ) -> Result<(), ArchiveError> {
        let store = match &turn.store {
            Some((before, store)) if before == archive => store.clone(),
            _ => {
                let store =
                    open(archive, archive.credentials.map(|id| self.ledger.secrets.read(id)).transpose()?).await?;
                *turn = Turn { store: Some((archive.clone(), store.clone())), place: None };
                store
            }
        };
        'search: for _ in 0..MOST_SEARCHES {
            let mut place = match turn.place.take() {
                Some(place) => place,
                None => self.find_place(archive, store.clone(), cursor.next()).await?.0,
            };
            let mut goal = Goal::latest(self).await?;
            // The archive may have less than the cursor says, and expiry must then wait for it.
            if place.next < cursor.next() {
                cursor.rewind(place.next);
                cursor.save().await;
            }
            while place.next < goal.end {
                if place.step(self, &mut goal).await?.is_none() {
                    continue 'search;
                }
                if place.next < goal.end {
                    cursor.advance(place.next);
                    cursor.save().await;
                }
            }
            cursor.advance(place.next);
            goal.checkpoint().inspect(|checkpoint| cursor.anchored(checkpoint));
            turn.place = Some(place);
            return Ok(());
        }
        Err(ArchiveError::Unsteady)
    }

    /// Shows that the archive can be listed, read and written, that the name is this log's, and that nothing there
    /// gets overwritten. At most the log's first event is stored for that.
    pub async fn try_archive(
        self: &Arc<Self>,
        archive: &Archive,
        credentials: Option<BucketCredentials>,
    ) -> Result<(), ArchiveError> {
        let (mut place, mut newest) = self.find_place(archive, open(archive, credentials).await?, 0).await?;
        if newest.is_none() {
            newest = place.step(self, &mut Goal::claim()).await?;
        }
        let (name, bytes) = newest.ok_or(ArchiveError::Unsteady)?;
        match place.store.create(&name, bytes).await? {
            Stored::Taken => Ok(place.store.read(&name).await.map(drop)?),
            Stored::Created => Err(ArchiveError::Overwrites(archive.location.to_string())),
        }
    }

    async fn find_place(
        &self,
        archive: &Archive,
        store: Store,
        cursor: Seq,
    ) -> Result<(Place, Option<(String, Bytes)>), ArchiveError> {
        Place::find(store, &archive.name, &self.archiving.lineage, self.ledger.reader(), cursor).await
    }
}

/// It reads the system's certificates.
async fn open(archive: &Archive, credentials: Option<BucketCredentials>) -> Result<Store, StoreError> {
    let location = archive.location.clone();
    blocking(move || Store::open(&location, credentials.as_ref())).await
}
