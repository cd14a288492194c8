//! Protecting a home from other processes of its OS user: its key is locked, and its events are sealed.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use sshledger_events::{Sealing, Seq, Tail};
use sshledger_projections::Configuration;

use crate::{
    Ledger, OpenError, SecretError, SecretStore,
    secrets::io_error,
    store_key::{remove_lock, write_lock},
};

impl Ledger {
    /// Nothing else may append meanwhile. It also finishes a protection that a crash cut short.
    pub async fn protect(&self) -> Result<(), OpenError> {
        let before = self.sync().await?;
        self.lock_key(&self.configuration())?;
        if !self.secrets.is_protected() {
            let (key, first) = (self.secrets.seal_key(), self.reader().end()?);
            self.secrets.set_sealing(Some(Sealing { key: key.clone(), first, before, end: first }))?;
            self.log.seal_with(key);
        }
        Ok(())
    }

    /// Writes the key to a new file, with which the home is opened from then on.
    pub fn end_protection(&self, file: &Path) -> Result<(), SecretError> {
        let write = || {
            let mut out = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(file)?;
            out.write_all(&self.secrets.material).and_then(|()| out.sync_all())
        };
        write().map_err(io_error(file))?;
        self.secrets.set_sealing(None)?;
        remove_lock(self.home.path())
    }

    /// After a change that is on disk, so that it cannot be cut off the log, and an old password opens nothing.
    pub(crate) fn keep_protection(&self, before: &Configuration, after: &Configuration) {
        let Some(sealing) = self.secrets.sealing() else { return };
        let keep = || {
            self.secrets.set_sealing(Some(Sealing { end: self.reader().end()?, ..sealing }))?;
            let passwords =
                |within: &Configuration| -> Vec<_> { within.people.admins().map(|it| it.password).collect() };
            if passwords(before) != passwords(after) {
                self.lock_key(after)?;
            }
            Ok::<_, OpenError>(())
        };
        if let Err(error) = keep() {
            tracing::warn!("the home's lock is not up to date until the next start: {error}");
        }
    }

    /// While no admin has a password, the last lock stays.
    fn lock_key(&self, configuration: &Configuration) -> Result<(), SecretError> {
        let admins = configuration.people.admins().filter_map(|admin| Some((admin.name.clone(), admin.password?)));
        let admins = admins.map(|(name, id)| Ok((name, self.secrets.read(id)?))).collect::<Result<Vec<_>, _>>()?;
        if admins.is_empty() { Ok(()) } else { write_lock(self.home.path(), &self.secrets.material, &admins) }
    }
}

impl SecretStore {
    /// For a log that goes on from `kept` in a new epoch, and now reaches `end`. Unless the kept part has been checked
    /// for its seals, sealing starts anew.
    pub fn continue_sealing(&self, kept: &Tail, is_checked: bool, end: Seq) -> Result<(), SecretError> {
        let Some(sealing) = self.sealing() else { return Ok(()) };
        let goes_on = is_checked && kept.next >= sealing.first;
        let (first, before) = if goes_on { (sealing.first, sealing.before) } else { (kept.next, kept.tree.receipt()) };
        self.set_sealing(Some(Sealing { first, before, end, ..sealing }))
    }
}
