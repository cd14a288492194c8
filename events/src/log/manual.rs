//! For simulations: a log without threads, whose commits are made one at a time by the caller, or made to fail.

use std::{
    cell::{Cell, RefCell},
    io,
    sync::Arc,
};

use super::{LogError, committer::Committer, writer::Shared};
use crate::{Seq, StoredEvent};

thread_local! {
    static WANTED: Cell<bool> = const { Cell::new(false) };
    static ON_PURGE: Cell<Option<fn()>> = const { Cell::new(None) };
    static TAKEN: RefCell<Option<ManualCommitter>> = const { RefCell::new(None) };
}

/// It starts no epochs.
pub struct ManualCommitter {
    shared: Arc<Shared>,
    committer: Committer,
    gathered: Vec<StoredEvent>,
}

/// Gives the committer back, unless this thread has asked for it.
pub(super) fn offer(shared: &Arc<Shared>, committer: Committer) -> Option<Committer> {
    if !WANTED.get() {
        return Some(committer);
    }
    TAKEN.set(Some(ManualCommitter { shared: Arc::clone(shared), committer, gathered: Vec::new() }));
    None
}

pub(super) fn purge_waits() {
    ON_PURGE.get().inspect(|hook| hook());
}

impl ManualCommitter {
    /// A purge on this thread cannot wait for another. It calls `hook`, which must `close_volume` or `fail`.
    pub fn when_a_purge_waits(hook: fn()) {
        ON_PURGE.set(Some(hook));
    }

    /// Commits all that waits, and starts the next volume.
    pub fn close_volume(&mut self) -> Result<(), LogError> {
        self.gathered.extend(self.shared.gather().events);
        if !self.gathered.is_empty() {
            self.commit(self.gathered.len())?;
        }
        self.committer.start_volume(&self.shared)?.close()
    }

    pub fn of_log_opened_by<T>(open: impl FnOnce() -> T) -> (T, Option<Self>) {
        WANTED.set(true);
        let opened = open();
        WANTED.set(false);
        (opened, TAKEN.take())
    }

    /// Every event before this one is on disk, and the log has said so.
    pub fn synced(&self) -> Seq {
        self.shared.progress.borrow().end
    }

    /// How many events are appended and not yet written.
    pub fn waiting(&mut self) -> usize {
        if self.shared.hurry() > self.committer.end + self.gathered.len() as u64 {
            self.gathered.extend(self.shared.gather().events);
        }
        self.gathered.len()
    }

    /// Commits the first `count` of them. The real thread, too, can take its batch between any two events.
    pub fn commit(&mut self, count: usize) -> Result<(), LogError> {
        let events: Vec<_> = self.gathered.drain(..count).collect();
        self.committer.commit(&self.shared, &events, None)
    }

    /// The first half of a commit: the events are on disk, and neither the head nor anyone who waits knows it.
    pub fn write_unannounced(&self, count: usize) -> Result<(), LogError> {
        self.committer.volume.commit(&self.gathered[..count])
    }

    /// What either of the log's threads does on an error.
    pub fn fail(&self) {
        self.shared.fail(LogError::io(&self.shared.home)(io::Error::other("a simulated fault")));
    }
}
