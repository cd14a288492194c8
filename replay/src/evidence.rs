//! What the forensic commands examine. They are written once, against this.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use sshledger_events::{Anchors, LogError, Reader, Seq, Snapshot, StoredEvent};
use sshledger_projections::State;

use crate::{Bundle, Damage, Verification, rebuild};

/// Is told how much of some long work is done, and how much there is.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

pub trait Evidence: Sync {
    fn reader(&self) -> &Reader;

    fn anchors(&self) -> Result<Anchors, LogError>;

    /// Looks at the projections. On return, the reader has every event that they were folded from.
    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage>;

    /// What its files hold, where `reader` answers from the memory of a running gateway.
    fn snapshot(&self) -> Result<Option<Snapshot<'_>>, LogError> {
        Ok(None)
    }

    /// What was found when it was opened, if it was checked then.
    fn verified(&self) -> Option<&Verification> {
        None
    }

    /// Its name in the archive that it comes from.
    fn gateway(&self) -> Option<String> {
        None
    }

    /// It is a bundle of some calls or connections, which lacks most of the configuration.
    fn is_partial(&self) -> bool {
        let contents = self.bundle().and_then(|bundle| bundle.verification.bundle.as_ref());
        contents.is_some_and(|contents| !contents.selection.is_whole_gateway())
    }

    /// A bundle's reader has only a part of the log.
    fn bundle(&self) -> Option<&Bundle> {
        None
    }
}

/// `Reader::scan_headers`, for a visitor whose errors come from `Damage`.
pub(crate) fn scan_headers<E: From<Damage>>(
    reader: &Reader,
    range: Range<Seq>,
    mut visit: impl FnMut(StoredEvent) -> Result<(), E>,
) -> Result<(), E> {
    struct Stopped<E>(E);
    impl<E: From<Damage>> From<LogError> for Stopped<E> {
        fn from(error: LogError) -> Self {
            Self(Damage::from(error).into())
        }
    }
    reader.scan_headers(range, |event| visit(event).map_err(Stopped)).map_err(|Stopped(error)| error)
}

/// A home that no gateway is writing. Nothing in it is changed.
pub struct StoppedHome {
    home: PathBuf,
    reader: Reader,
    /// Built on first use, so that a damaged log can still be listed and verified.
    state: OnceLock<Result<State, Damage>>,
}

impl StoppedHome {
    pub fn open(home: &Path) -> Result<Self, LogError> {
        let reader = Reader::of_stopped(home, &std::env::temp_dir())?;
        Ok(Self { home: home.to_owned(), reader, state: OnceLock::new() })
    }
}

impl Evidence for StoppedHome {
    fn reader(&self) -> &Reader {
        &self.reader
    }

    fn anchors(&self) -> Result<Anchors, LogError> {
        Anchors::read(&self.home)
    }

    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage> {
        let state = self.state.get_or_init(|| Ok(rebuild(&self.reader, &self.anchors()?)?.state));
        state.as_ref().map(at).map_err(Damage::clone)
    }
}
