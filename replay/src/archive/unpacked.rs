//! An archived log that the forensic commands can examine.

use std::{fs::Permissions, os::unix::fs::PermissionsExt};

use sshledger_events::{Anchors, Body, Digest, Header, Kind, Labels, LogError, Reader, import};
use sshledger_projections::State;
use tempfile::TempDir;

use super::{Fault, LogName, Objects, ReadError, Survey, content::Wanted};
use crate::{Damage, Evidence, Progress, Trust, Verification, salvage::erasure_of_holes};

/// Its headers have verified, and so has each body that its reader gives.
pub struct ArchivedLog {
    pub name: Option<LogName>,
    /// What is wrong with the content that was asked for. The calls that lack some count as erased.
    pub fault: Option<Fault>,
    verification: Verification,
    reader: Reader,
    state: State,
    anchors: Anchors,
    /// Last, so that it goes after the volumes that live in it.
    _directory: TempDir,
}

impl Survey {
    /// Unpacks it in the temporary directory.
    pub fn unpack(
        self,
        objects: &dyn Objects,
        trust: &Trust,
        wanted: Wanted<'_>,
        progress: Progress<'_>,
    ) -> Result<ArchivedLog, ReadError> {
        let directory =
            tempfile::Builder::new().prefix("sshledger-").permissions(Permissions::from_mode(0o700)).tempdir();
        let directory = directory.map_err(ReadError::scratch)?;
        let mut events = self.events(objects, wanted, progress);
        let reader = import(directory.path(), &mut events)?;
        let verification = self.report(trust, &events.found);
        let (fault, absent) = events.into_losses();

        // This erasure is in no log. It only makes the calls that cannot be told show as stubs.
        let (seq, time, kind, labels) = (self.tail().next, self.tail().time, Kind::Erased, Labels::default());
        let header = Header { seq, time, kind, labels, digest: Digest([0; 32]) };
        let Self { name, mut state, checkpoint, cosigned, .. } = self;
        for output_only in [false, true] {
            if let Some(erased) = erasure_of_holes(&state, &absent, output_only, None, "not in the archive") {
                state.apply(&header, Some(&Body::Erased(erased)));
            }
        }
        Ok(ArchivedLog {
            name,
            fault,
            verification,
            reader,
            state,
            anchors: Anchors::of_copy(checkpoint.as_deref(), cosigned),
            _directory: directory,
        })
    }
}

impl Evidence for ArchivedLog {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    fn anchors(&self) -> Result<Anchors, LogError> {
        Ok(self.anchors.clone())
    }

    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage> {
        Ok(at(&self.state))
    }

    fn verified(&self) -> Option<&Verification> {
        Some(&self.verification)
    }

    fn gateway(&self) -> Option<String> {
        self.verification.gateway.clone()
    }
}
