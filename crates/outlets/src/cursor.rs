//! The durable place of one sink or archive in the log.

use std::{fs, fs::DirBuilder, io, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use sshledger_events::{Checkpoint, Digest, LogError, OutletId, Seq, Time, replace_file};
use sshledger_ledger::blocking;
use sshledger_projections::Outlet;

use crate::{Anchor, Outlets, Rejections, Trouble, locality::is_outside};

const DIRECTORY: &str = "cursors";
const REJECTED_IDS_KEPT: usize = 100;

/// Its changes reach the disk, and so those who ask, with `save`.
pub struct Cursor {
    outlets: Arc<Outlets>,
    outlet: Outlet,
    progress: Progress,
    saved: Option<Progress>,
    is_outside: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Progress {
    /// Every event before this one has arrived.
    pub next: Seq,
    /// Events from `next` up to this one were sent to a receiver that acknowledges nothing.
    pub sent: Seq,
    pub anchor: Option<Anchor>,
    pub trouble: Option<Trouble>,
    pub rejected: Option<Rejections>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    progress: Progress,
    /// Of the event before `next`.
    after: Option<Mark>,
}

/// Tells an event from one that took its sequence number after a loss. Digests are salted, so no two are alike.
#[derive(Serialize, Deserialize)]
struct Mark {
    event: Digest,
    /// That of the first event of its epoch.
    epoch: Digest,
}

impl Cursor {
    /// For the one task that delivers to `outlet`.
    pub async fn open(outlets: Arc<Outlets>, outlet: Outlet) -> Result<Self, LogError> {
        blocking(move || {
            let progress = outlets.progress_of(&outlet)?;
            Ok(Self { is_outside: is_outside(&outlet), outlets, outlet, progress, saved: None })
        })
        .await
    }

    /// The first event that is not known to have arrived.
    pub fn next(&self) -> Seq {
        self.progress.next
    }

    /// Every event before `next` has arrived.
    pub fn advance(&mut self, next: Seq) {
        self.progress.next = next;
        self.sent(next.max(self.progress.sent));
    }

    /// The receiver turns out to have nothing from `next` on.
    pub fn rewind(&mut self, next: Seq) {
        (self.progress.next, self.progress.sent, self.progress.anchor) = (next, next, None);
    }

    /// Every event before `end` is on its way. That ends the lag, but after a break they are all sent again.
    pub fn sent(&mut self, end: Seq) {
        self.progress.sent = end;
        if self.progress.trouble.take().is_some() {
            tracing::info!("the {} {} takes events again", self.outlet.kind, self.outlet.name);
        }
    }

    /// The receiver has this checkpoint.
    pub fn anchored(&mut self, checkpoint: &Checkpoint) {
        self.progress.anchor = Some(Anchor {
            origin: checkpoint.origin.clone(),
            size: checkpoint.tree.size,
            at: Time::now(),
            outside: self.is_outside,
        });
    }

    /// Stands until the next success. `paused` says that a person must act.
    pub fn failed(&mut self, error: String, paused: bool) {
        let before = self.progress.trouble.take();
        if before.as_ref().is_none_or(|before| before.error != error) {
            tracing::warn!("the {} {} takes no events: {error}", self.outlet.kind, self.outlet.name);
        }
        let since = before.map_or_else(Time::now, |before| before.since);
        (self.progress.trouble, self.progress.sent) = (Some(Trouble { error, since, paused }), self.progress.next);
    }

    /// The receiver refuses these records for good, and they are passed over.
    pub fn rejected(&mut self, count: u64, id: String, error: String) {
        tracing::warn!("the {} {} rejected {count} of its records, {id}: {error}", self.outlet.kind, self.outlet.name);
        let (before, mut ids) =
            self.progress.rejected.take().map(|before| (before.count, before.ids)).unwrap_or_default();
        ids.push(id.clone());
        ids.drain(..ids.len().saturating_sub(REJECTED_IDS_KEPT));
        self.progress.rejected =
            Some(Rejections { count: before.saturating_add(count), last_id: id, last_error: error, ids });
    }

    pub fn is_saved(&self) -> bool {
        self.saved.as_ref() == Some(&self.progress)
    }

    /// A crash before it, or a failure of it, only means that events are delivered again.
    pub async fn save(&mut self) {
        if self.is_saved() {
            return;
        }
        let (outlets, id, progress) = (Arc::clone(&self.outlets), self.outlet.id, self.progress.clone());
        if let Err(error) = blocking(move || outlets.store_progress(id, progress)).await {
            tracing::warn!("the cursor of the {} {} cannot be saved: {error}", self.outlet.kind, self.outlet.name);
        }
        self.saved = Some(self.progress.clone());
    }
}

impl Outlets {
    /// One whose file is missing or unreadable starts from its first event.
    pub(crate) fn progress_of(&self, outlet: &Outlet) -> Result<Progress, LogError> {
        let file = fs::read(self.cursor_path(outlet.id)).unwrap_or_default();
        let stored = serde_json::from_slice(&file).unwrap_or(Stored { progress: Progress::default(), after: None });
        let Stored { mut progress, after } = stored;
        let next = after.map_or(Ok(0), |mark| self.resume_after(&mark, progress.next))?;
        if next != progress.next {
            (progress.sent, progress.anchor) = (next, None);
        }
        progress.next = next.max(outlet.first);
        progress.sent = progress.sent.min(self.ledger.synced()).max(progress.next);
        Ok(progress)
    }

    /// If the marked event was lost since, the receiver has all that is kept of its epoch, and nothing later.
    fn resume_after(&self, mark: &Mark, next: Seq) -> Result<Seq, LogError> {
        let (reader, end) = (self.ledger.reader(), self.ledger.synced());
        if (1..=end).contains(&next) && reader.header(next - 1)?.digest == mark.event {
            return Ok(next);
        }
        let mut starts = self.ledger.epoch_starts().into_iter().filter(|start| *start < end);
        while let Some(start) = starts.next() {
            if reader.header(start)?.digest == mark.epoch {
                return Ok(starts.next().filter(|following| *following <= next).unwrap_or(start));
            }
        }
        Ok(0)
    }

    fn store_progress(&self, id: OutletId, progress: Progress) -> io::Result<()> {
        let digest = |seq| self.ledger.reader().header(seq).map(|header| header.digest).map_err(io::Error::other);
        let mark = |last: Seq| {
            let epoch = self.ledger.epoch_starts().into_iter().rfind(|start| *start <= last).unwrap_or(0);
            io::Result::Ok(Mark { event: digest(last)?, epoch: digest(epoch)? })
        };
        let after = progress.next.checked_sub(1).map(mark).transpose()?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.ledger.home.path().join(DIRECTORY))?;
        replace_file(&self.cursor_path(id), &serde_json::to_vec(&Stored { progress, after })?)
    }

    /// Removes those of outlets that are gone. One that stays does no harm.
    pub(crate) fn sweep_cursors(&self) {
        let configuration = self.ledger.configuration();
        let outlets = configuration.outlets().into_iter().map(|outlet| outlet.id);
        let kept: Vec<_> = outlets.chain(configuration.removed_sinks.keys().copied()).collect();
        for entry in fs::read_dir(self.ledger.home.path().join(DIRECTORY)).into_iter().flatten().flatten() {
            if kept.iter().all(|id| self.cursor_path(*id) != entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn cursor_path(&self, id: OutletId) -> PathBuf {
        self.ledger.home.path().join(DIRECTORY).join(id.to_string())
    }
}
