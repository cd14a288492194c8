//! Where the log goes: sinks for SIEMs, archives, and witnesses.
//!
//! How far each has come is kept outside the log, in one small file each, and read from there by all who ask. So a
//! stopped home tells the same as a running gateway.

pub mod archive;
mod archiving;
mod cursor;
mod locality;
mod restore;
pub mod sinks;
mod status;
mod witnessing;

use std::sync::Arc;

use sshledger_events::{LogError, OutletId, SecretId, Sink};
use sshledger_ledger::{Ledger, Secret, SecretError, Tasks};
use sshledger_replay::Epoch;

pub use self::{
    archiving::ArchiveError,
    restore::{RestoreRequest, Restored, restore},
    status::{Anchor, OutletStatus, Rejections, Trouble},
};

pub struct Outlets {
    ledger: Arc<Ledger>,
    tasks: Tasks,
    archiving: archiving::Archiving,
    witnessing: witnessing::Witnessing,
}

impl Outlets {
    pub fn new(ledger: Arc<Ledger>, epochs: &[Epoch], tasks: Tasks) -> Result<Self, LogError> {
        Ok(Self {
            archiving: archiving::Archiving::new(epochs, ledger.reader())?,
            witnessing: Default::default(),
            ledger,
            tasks,
        })
    }

    /// Keeps the archives and witnesses up to date until the gateway stops.
    pub fn start(self: &Arc<Self>) {
        self.sweep_cursors();
        self.tasks.spawn(Arc::clone(self).follow_witnesses());
        self.tasks.spawn(Arc::clone(self).follow_archives());
    }

    /// The name that this gateway has in an archive, unless it is given another.
    pub fn default_archive_name(&self) -> &str {
        self.archiving.default_name()
    }

    pub fn forget_archive(&self, id: OutletId) {
        self.archiving.forget(id);
    }

    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// A sink's token and its private key.
    fn secrets_of(&self, sink: &Sink) -> Result<(Option<Secret>, Option<Secret>), SecretError> {
        let get = |id: Option<SecretId>| id.map(|id| self.ledger.secrets.get(id)).transpose();
        Ok((get(sink.token)?, get(sink.key)?))
    }
}
