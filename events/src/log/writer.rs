//! Appending, with group commit: one thread syncs whatever has gathered, and another signs checkpoints.

use std::{
    fs, mem,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{SetOnce, watch};

use super::{
    Anchors, CommitTimes, LogError, Reader,
    anchors::{HeadFile, Signed},
    committer::{Batch, Committer, VolumeEnd},
    manifest::{self, Manifest},
    trail,
    volume::Volume,
};
use crate::{
    Actor, Body, EpochStarted, EventError, FORMAT, Header, Labels, PreviousEpoch, Receipt, SealKey, Sealed, Seq,
    Signer, StoredEvent, Time, Tree,
};

const VOLUME_BYTES: u64 = 1 << 30;
/// How long an event that no one waits for may sit unsynced. It lets a quick command's output share the sync of its end.
const LINGER: Duration = Duration::from_millis(50);
/// A queue this large is committed without lingering.
const BATCH_BYTES: usize = 1 << 20;
/// Past this, `room` holds back those who append in bulk.
const QUEUE_BYTES: usize = 2 << 20;
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(2);
const BACKLOG_POLLS: usize = 100;
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);

/// Where a replayed log ends.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Tail {
    /// The tree of the last epoch.
    pub tree: Tree,
    pub next: Seq,
    pub time: Time,
}

pub struct Log {
    pub(super) shared: Arc<Shared>,
    pub(super) purging: Mutex<()>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

pub(super) struct Shared {
    pub home: PathBuf,
    pub reader: Reader,
    /// Held while it is written and while volumes are added or deleted.
    pub manifest: Mutex<Manifest>,
    /// Held by the commit thread while it writes, so that whoever else holds it sees files that agree.
    pub writing: Mutex<()>,
    queue: Mutex<Queue>,
    queue_changed: Condvar,
    pub progress: watch::Sender<Progress>,
    /// Apart from `progress`, or every commit would wake every open call.
    failure: SetOnce<LogError>,
    pub signed: Mutex<Signed>,
    /// The note of `signed`, for those who wait for the next.
    notes: watch::Sender<String>,
    pub commit_times: Mutex<CommitTimes>,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    bytes: usize,
    next: Seq,
    time: Time,
    awaited: bool,
    closed: bool,
    seal_key: Option<SealKey>,
}

#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// Every event before this one is on disk.
    pub end: Seq,
    pub tree: Receipt,
}

impl Log {
    /// Whether `home` ever held an event.
    pub fn exists(home: &Path) -> bool {
        let unanchored =
            |anchors: Anchors| anchors.checkpoint.is_none() && anchors.head.is_none_or(|head| head.tree.size == 0);
        Manifest::path(home).exists() || !Anchors::read(home).is_ok_and(unanchored)
    }

    /// Writes a log of one event. Until the manifest is there, a crash leaves a home where none `exists`.
    pub fn create(home: &Path, signer: Signer, now: Time) -> Result<(), LogError> {
        let mut tree = Tree::default();
        let head = HeadFile::create(home, &signer, tree.receipt())?;
        let mut manifest = Manifest { format: FORMAT, ..Manifest::default() };
        fs::create_dir_all(manifest::directory(home)).map_err(LogError::io(home))?;
        manifest.remove_unlisted(home)?;

        let epoch = EpochStarted::new(&signer, None);
        let (_, event) = stamp(0, now, Labels::default(), Sealed::new(&Body::EpochStarted(epoch)), None);
        tree.push(&event.header);
        let entry = manifest.unused_entry(0);
        Volume::open_to_write(&entry.path(home))?.commit(&[event])?;
        manifest.volumes.push(entry);
        manifest.write(home)?;
        head.write(tree.receipt())?;
        Signed::create(home, signer, tree.receipt()).map(drop)
    }

    /// Goes on from `tail`, which the caller has replayed and checked against the anchors.
    pub fn open(home: &Path, tail: Tail, signer: Signer) -> Result<Self, LogError> {
        Self::open_with_volumes_of(VOLUME_BYTES, home, tail, signer)
    }

    /// For every event from now on.
    pub fn seal_with(&self, key: SealKey) {
        self.shared.queue.lock().seal_key = Some(key);
    }

    pub(super) fn open_with_volumes_of(bytes: u64, home: &Path, tail: Tail, signer: Signer) -> Result<Self, LogError> {
        let mut manifest = Manifest::read(home)?;
        let entry = *manifest.volumes.last().ok_or_else(|| LogError::Malformed(Manifest::path(home)))?;
        manifest.remove_unlisted(home)?;
        let volume = Arc::new(Volume::open_to_write(&entry.path(home))?);
        let end = volume.end()?.unwrap_or(entry.first);
        if end != tail.next {
            return Err(LogError::Event { seq: end.min(tail.next), cause: EventError::Missing });
        }
        // Before anything is appended that an earlier release would take for damage.
        if mem::replace(&mut manifest.format, FORMAT) < FORMAT {
            manifest.write(home)?;
        }
        let reader = Reader::new(home, None, manifest.clone());
        reader.adopt(manifest.clone(), entry, &volume);

        let tree = tail.tree.receipt();
        let head = HeadFile::create(home, &signer, tree)?;
        let signed = Signed::create(home, signer, tree)?;
        let shared = Arc::new(Shared {
            home: home.to_owned(),
            reader,
            manifest: Mutex::new(manifest),
            writing: Mutex::default(),
            queue: Mutex::new(Queue { next: tail.next, time: tail.time, ..Queue::default() }),
            queue_changed: Condvar::new(),
            commit_times: Mutex::default(),
            progress: watch::Sender::new(Progress { end, tree }),
            failure: SetOnce::new(),
            notes: watch::Sender::new(signed.note.clone()),
            signed: Mutex::new(signed),
        });
        let committer = Committer { volume, volume_bytes: bytes, head, tree: tail.tree, end };
        let log = Self { shared, purging: Mutex::default(), threads: Mutex::default() };
        #[cfg(feature = "simulation")]
        let Some(committer) = super::manual::offer(&log.shared, committer) else { return Ok(log) };
        log.spawn("log-commit", move |shared| committer.run(shared)).map_err(LogError::io(home))?;
        log.spawn("log-sign", Shared::sign_until_closed).map_err(LogError::io(home))?;
        Ok(log)
    }

    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Shared) -> Result<(), LogError> + Send + 'static,
    ) -> std::io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            if let Err(error) = work(&shared) {
                shared.fail(error);
            }
        })?;
        self.threads.lock().push(thread);
        Ok(())
    }

    /// Sees an event once it is synced.
    pub fn reader(&self) -> &Reader {
        &self.shared.reader
    }

    /// Gives an event its place. It is on disk once `sync` has returned, and soon in any case.
    pub fn append(&self, labels: Labels, body: Sealed, now: Time) -> Result<Header, LogError> {
        let mut queue = self.shared.queue.lock();
        if queue.closed {
            return Err(self.failure().unwrap_or(LogError::Closed));
        }
        Ok(self.shared.enqueue(&mut queue, labels, body, now))
    }

    /// Waits until all that was appended so far is on disk, and gives a tree that holds it.
    pub async fn sync(&self) -> Result<Receipt, LogError> {
        Ok(self.synced_up_to(self.shared.hurry()).await?.tree)
    }

    /// Every event before this one is on disk.
    pub fn synced(&self) -> Seq {
        self.shared.progress.borrow().end
    }

    /// Waits until the event `seq` is on disk, without hurrying it, and gives `synced`.
    pub async fn synced_past(&self, seq: Seq) -> Result<Seq, LogError> {
        Ok(self.synced_up_to(seq.saturating_add(1)).await?.end)
    }

    /// The latest signed note, as it is. It blocks while the next is being written.
    pub fn checkpoint(&self) -> String {
        self.shared.signed.lock().note.clone()
    }

    /// Each signed note, as it is made.
    pub fn checkpoints(&self) -> watch::Receiver<String> {
        self.shared.notes.subscribe()
    }

    pub fn commit_times(&self) -> CommitTimes {
        self.shared.commit_times.lock().clone()
    }

    /// Waits while the disk is behind. Whoever appends in bulk calls this first, which bounds the queue and keeps
    /// commits quick for everyone else.
    pub async fn room(&self) -> Result<(), LogError> {
        // Not for ever: if flushing has failed, only a commit finds that out.
        for _ in 0..BACKLOG_POLLS {
            if !self.shared.reader.is_backlogged()? {
                break;
            }
            tokio::time::sleep(BACKLOG_POLL_INTERVAL).await;
        }
        if self.shared.queue.lock().bytes >= QUEUE_BYTES { self.sync().await.map(drop) } else { Ok(()) }
    }

    /// Why nothing more can be written, if that is so.
    pub fn failure(&self) -> Option<LogError> {
        self.shared.failure.get().cloned()
    }

    /// For a log whose files are damaged beyond repair. Nothing more is written to it.
    pub fn give_up(&self, error: LogError) {
        self.shared.fail(error);
    }

    /// Resolves when nothing more can be written.
    pub async fn failed(&self) -> LogError {
        self.shared.failure.wait().await.clone()
    }

    async fn synced_up_to(&self, end: Seq) -> Result<Progress, LogError> {
        let mut updates = self.shared.progress.subscribe();
        // `self` holds the sender, so the channel stays open.
        let _ = updates.wait_for(|progress| progress.end >= end || self.shared.failure.initialized()).await;
        let progress = *updates.borrow();
        if progress.end >= end { Ok(progress) } else { Err(self.failure().unwrap_or(LogError::Closed)) }
    }

    /// Signs what is synced by now, unless that is done, and gives the head and checkpoint.
    pub fn anchors(&self) -> Result<Anchors, LogError> {
        let (head, note) = self.shared.sign().map(|signed| (signed.checkpoint.clone(), signed.note.clone()))?;
        Ok(Anchors {
            head: Some(head),
            checkpoint: Some(note),
            cosigned: Default::default(),
            sealing: None,
            trail: trail::read(&self.shared.home),
            running: None,
        })
    }

    /// Appends the first event of an epoch that `next` signs, and in it the present key's word for that one. It
    /// blocks until all earlier events are synced, and the caller keeps later ones away meanwhile.
    pub fn hand_over(&self, next: Signer, by: Actor, now: Time) -> Result<Header, LogError> {
        self.start_epoch(PreviousEpoch::ROTATE, |_| next.clone(), by, now)
    }

    /// Lets events have the time `now`, which is before that of the latest. Within an epoch time never runs backwards,
    /// so this starts one under the same key, and blocks as `hand_over` does. None if the log has no commit thread.
    pub fn set_clock_back(&self, origin: &str, now: Time) -> Result<Option<Header>, LogError> {
        if self.threads.lock().is_empty() {
            return Ok(None);
        }
        self.start_epoch(PreviousEpoch::CLOCK, |signer| signer.renamed(origin), Actor::gateway(), now).map(Some)
    }

    fn start_epoch(
        &self,
        cause: &str,
        next: impl Fn(&Signer) -> Signer,
        by: Actor,
        now: Time,
    ) -> Result<Header, LogError> {
        loop {
            self.shared.check_open()?;
            let end = self.shared.hurry();
            if self.shared.progress.borrow().end < end {
                thread::sleep(Duration::from_millis(1));
                continue;
            }
            let signed = self.shared.sign()?;
            let next = next(&signed.signer);
            let handover = PreviousEpoch::handover_text(&signed.checkpoint, &next.verifier().to_string());
            let previous = PreviousEpoch {
                cause: cause.into(),
                by: by.clone(),
                kept: signed.checkpoint.to_string(),
                checkpoint: Some(signed.note.clone()),
                lost: 0,
                handover: Some(signed.signer.sign(&handover)),
            };
            let body = Sealed::new(&Body::EpochStarted(EpochStarted::new(&next, Some(previous))));
            let mut queue = self.shared.queue.lock();
            if queue.next == end && !queue.closed {
                queue.batch.new_epoch = Some(next);
                if cause == PreviousEpoch::CLOCK {
                    queue.time = now;
                }
                return Ok(self.shared.enqueue(&mut queue, Labels::default(), body, now));
            }
        }
    }

    /// Commits and signs what is left.
    pub fn close(&self) -> Result<(), LogError> {
        self.shared.queue.lock().closed = true;
        self.shared.queue_changed.notify_one();
        for thread in mem::take(&mut *self.threads.lock()) {
            thread.thread().unpark();
            let _ = thread.join();
        }
        let signed = self.shared.sign().map(drop);
        self.failure().map_or(signed, Err)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // Whoever cares about the result has called `close`.
        let _ = self.close();
    }
}

impl Shared {
    fn enqueue(&self, queue: &mut Queue, labels: Labels, body: Sealed, now: Time) -> Header {
        queue.time = queue.time.max(now);
        queue.bytes += body.salted.len();
        let (header, event) = stamp(queue.next, queue.time, labels, body, queue.seal_key.as_ref());
        queue.next += 1;
        queue.batch.events.push(event);
        if queue.batch.events.len() == 1 || queue.bytes >= BATCH_BYTES {
            self.queue_changed.notify_one();
        }
        header
    }

    /// Ends the lingering, and gives the end of what is appended.
    pub fn hurry(&self) -> Seq {
        let mut queue = self.queue.lock();
        if !queue.batch.is_empty() && !queue.awaited {
            queue.awaited = true;
            self.queue_changed.notify_one();
        }
        queue.next
    }

    pub fn end_volume(&self, how: VolumeEnd) {
        self.queue.lock().batch.ends_volume = Some(how);
        self.hurry();
    }

    pub fn check_open(&self) -> Result<(), LogError> {
        let closed = self.queue.lock().closed;
        if closed { Err(self.failure.get().cloned().unwrap_or(LogError::Closed)) } else { Ok(()) }
    }

    /// What to do next, which is nothing once the log is closed.
    pub fn gather(&self) -> Batch {
        let mut queue = self.queue.lock();
        self.queue_changed.wait_while(&mut queue, |queue| queue.batch.is_empty() && !queue.closed);
        let can_linger = |queue: &mut Queue| !queue.awaited && !queue.closed && queue.bytes < BATCH_BYTES;
        self.queue_changed.wait_while_for(&mut queue, can_linger, LINGER);
        (queue.awaited, queue.bytes) = (false, 0);
        mem::take(&mut queue.batch)
    }

    fn sign_until_closed(&self) -> Result<(), LogError> {
        while !self.queue.lock().closed {
            thread::park_timeout(CHECKPOINT_INTERVAL);
            drop(self.sign()?);
        }
        Ok(())
    }

    fn sign(&self) -> Result<MutexGuard<'_, Signed>, LogError> {
        let mut signed = self.signed.lock();
        let tree = self.progress.borrow().tree;
        signed.advance(&self.home, tree)?;
        self.notes.send_if_modified(|note| mem::replace(note, signed.note.clone()) != signed.note);
        Ok(signed)
    }

    /// There is no retry: after a failed sync, no one knows what the disk holds.
    pub fn fail(&self, error: LogError) {
        tracing::error!(
            "the log cannot be written, so nothing runs until you mend that and restart the gateway: {error}"
        );
        // Held, so that nothing is appended after the failure is known.
        let mut queue = self.queue.lock();
        // The first failure is the one that counts.
        let _ = self.failure.set(error);
        self.progress.send_modify(|_| ());
        queue.closed = true;
        self.queue_changed.notify_one();
    }
}

pub(super) fn stamp(
    seq: Seq,
    time: Time,
    labels: Labels,
    body: Sealed,
    key: Option<&SealKey>,
) -> (Header, StoredEvent) {
    let mut header = Header { seq, time, kind: body.kind, labels, digest: body.digest };
    header.labels.seal = key.map(|key| key.seal(&header));
    (header, StoredEvent::of_slices(seq, header.encode().into(), Some(body.salted)))
}
