//! Reading events across volumes. A reader has a volume only for a moment, so a purge can replace it meanwhile.

use std::{
    collections::{HashMap, VecDeque},
    iter,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        mpsc::{self, SyncSender, TrySendError},
    },
    thread,
    time::Duration,
};

use fjall::Slice;
use parking_lot::Mutex;

use super::{
    LogError,
    manifest::{self, Entry, Manifest},
    tolerate_damage,
    volume::Volume,
};
use crate::{Body, EventError, Header, Seq, StoredEvent};

/// Volumes that stay open while no one reads them.
const KEPT_OPEN: usize = 4;
/// How much a scan reads before it lets go of the volume and visits.
const STRIDE_BYTES: usize = 1 << 20;
/// A scan that is no longer than this is not worth a thread.
const STRIDES_ALONE: usize = 2;

#[derive(Clone)]
pub struct Reader(Arc<ArchiveSource>);

struct ArchiveSource {
    home: PathBuf,
    /// Where private copies go. Without it, volumes are opened in place.
    scratch: Option<PathBuf>,
    /// A damaged journal of the last volume is read as far as it is intact.
    salvages: bool,
    state: Mutex<State>,
}

struct State {
    manifest: Manifest,
    /// fjall allows one handle for each database, so one that is still in use must be found again.
    open: HashMap<u32, Weak<Volume>>,
    recent: VecDeque<Arc<Volume>>,
    /// Where the log ended when a volume was last replaced. The erasure that accounts for that comes before it.
    replaced_at: Seq,
}

/// Events in order. Nothing follows an error.
type Stride = Vec<Result<StoredEvent, LogError>>;

/// A volume and its span.
type Found = (Arc<Volume>, Range<Seq>);

/// Volumes that have left the log, and that no new read finds.
pub(super) struct Retired(Vec<Arc<Volume>>);

impl Reader {
    /// Reads a home that no one is writing, through private copies under `scratch`, and changes nothing in it.
    pub fn of_stopped(home: &Path, scratch: &Path) -> Result<Self, LogError> {
        Ok(Self::new(home, Some(scratch), Manifest::read(home)?))
    }

    /// The same, but where the manifest is lost or malformed, the volumes are put in order by their first events.
    pub fn of_damaged(home: &Path, scratch: &Path) -> Result<Self, LogError> {
        let mut manifest = tolerate_damage(Manifest::read(home))?.unwrap_or_default();
        if manifest.volumes.is_empty() {
            for entry in tolerate_damage(manifest::entries_on_disk(home))?.unwrap_or_default() {
                let volume = Volume::open_to_read(&entry.path(home), Some(scratch));
                let first = volume.and_then(|volume| volume.events(0..Seq::MAX, false).next().transpose());
                manifest
                    .volumes
                    .extend(tolerate_damage(first)?.flatten().map(|event| Entry { first: event.seq, ..entry }));
            }
            // Of two that begin alike, the newer may be what a crash left of a purge.
            manifest.volumes.sort_by_key(|entry| entry.first);
            manifest.volumes.dedup_by_key(|entry| entry.first);
        }
        Ok(Self(Arc::new(ArchiveSource { salvages: true, ..ArchiveSource::new(home, Some(scratch), manifest) })))
    }

    pub(super) fn new(home: &Path, scratch: Option<&Path>, manifest: Manifest) -> Self {
        Self(Arc::new(ArchiveSource::new(home, scratch, manifest)))
    }

    pub(super) fn manifest(&self) -> Manifest {
        self.0.state.lock().manifest.clone()
    }

    /// Shares the volume that is being written, which `manifest` lists as `entry`.
    pub(super) fn adopt(&self, manifest: Manifest, entry: Entry, volume: &Arc<Volume>) {
        let mut state = self.0.state.lock();
        state.manifest = manifest;
        state.keep(entry, volume);
    }

    /// Goes over to a manifest in which volumes were replaced while the log ended at `end`.
    pub(super) fn retire(&self, manifest: Manifest, end: Seq) -> Retired {
        let mut state = self.0.state.lock();
        let unlisted = state.open.extract_if(|id, _| manifest.volumes.iter().all(|entry| entry.id != *id));
        let retired: Vec<_> = unlisted.filter_map(|(_, volume)| volume.upgrade()).collect();
        state.recent.retain(|volume| !retired.iter().any(|retired| Arc::ptr_eq(retired, volume)));
        (state.manifest, state.replaced_at) = (manifest, end);
        Retired(retired)
    }

    /// An event whose body matches its header.
    pub fn event(&self, seq: Seq) -> Result<(Header, Body), LogError> {
        let stored = self.stored(seq)?;
        let event = stored.header().and_then(|header| Ok((header, stored.body(&header)?)));
        event.map_err(LogError::event(seq))
    }

    pub fn header(&self, seq: Seq) -> Result<Header, LogError> {
        self.fetch(seq, false)?.header().map_err(LogError::event(seq))
    }

    pub fn stored(&self, seq: Seq) -> Result<StoredEvent, LogError> {
        self.fetch(seq, true)
    }

    pub(super) fn body(&self, seq: Seq) -> Result<Option<Slice>, LogError> {
        self.volume_of(seq)?.map_or(Ok(None), |(volume, _)| volume.body(seq))
    }

    fn fetch(&self, seq: Seq, with_body: bool) -> Result<StoredEvent, LogError> {
        let missing = || LogError::Event { seq, cause: EventError::Missing };
        let (volume, _) = self.volume_of(seq)?.ok_or_else(missing)?;
        let header = volume.header(seq)?.ok_or_else(missing)?;
        Ok(StoredEvent::of_slices(seq, header, if with_body { volume.body(seq)? } else { None }))
    }

    pub(super) fn last_volume(&self) -> Result<Option<Arc<Volume>>, LogError> {
        Ok(self.volume_of(Seq::MAX)?.map(|(volume, _)| volume))
    }

    pub(super) fn is_backlogged(&self) -> Result<bool, LogError> {
        Ok(self.last_volume()?.is_some_and(|volume| volume.is_backlogged()))
    }

    /// One past the last event.
    pub fn end(&self) -> Result<Seq, LogError> {
        let Some((volume, span)) = self.volume_of(Seq::MAX)? else { return Ok(0) };
        Ok(volume.end()?.unwrap_or(span.start))
    }

    /// Visits the events in `range` that are there, in order, without their bodies. Gaps are the visitor's to notice.
    pub fn scan_headers<E: From<LogError>>(
        &self,
        range: Range<Seq>,
        visit: impl FnMut(StoredEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_in_strides(range, false, visit)
    }

    /// As `scan_headers`, with the bodies that are there.
    pub fn scan<E: From<LogError>>(
        &self,
        range: Range<Seq>,
        visit: impl FnMut(StoredEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        self.scan_in_strides(range, true, visit)
    }

    fn scan_in_strides<E: From<LogError>>(
        &self,
        range: Range<Seq>,
        with_bodies: bool,
        mut visit: impl FnMut(StoredEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        // A log that is being written is read as far as it went at the start, or when it was last purged.
        let present = if self.0.scratch.is_none() { self.end()? } else { Seq::MAX };
        let mut left = Some(range);
        let mut strides = iter::from_fn(move || self.stride(&mut left, present, with_bodies).transpose());
        let mut visit = |stride: Result<Stride, LogError>| stride?.into_iter().try_for_each(|found| visit(found?));
        strides.by_ref().take(STRIDES_ALONE).try_for_each(&mut visit)?;
        let Some(stride) = strides.next() else { return Ok(()) };
        // Reading costs about as much as checking what was read, so a long scan does both at once.
        thread::scope(|scope| {
            let (ahead, read) = mpsc::sync_channel(2);
            let reading = move || strides.try_for_each(|stride| pass_on(stride, &ahead));
            thread::Builder::new().spawn_scoped(scope, reading).map_err(LogError::io(&self.0.home))?;
            iter::once(stride).chain(read).try_for_each(visit)
        })
    }

    /// Takes the next events off `left`, which an error ends.
    fn stride(
        &self,
        left: &mut Option<Range<Seq>>,
        present: Seq,
        with_bodies: bool,
    ) -> Result<Option<Stride>, LogError> {
        let Some(range) = left.take() else { return Ok(None) };
        let end = range.end.min(present.max(self.0.state.lock().replaced_at));
        if range.start >= end {
            return Ok(None);
        }
        let Some((volume, span)) = self.volume_of(range.start)? else { return Ok(None) };
        let (wanted, mut bytes) = (range.start.max(span.start).min(end)..end.min(span.end), 0);
        let (mut next, mut stride) = (Some(wanted.end), Vec::new());
        for found in volume.events(wanted, with_bodies) {
            let after = found.as_ref().ok().map(|event| {
                bytes += event.header.len() + event.salted.as_ref().map_or(0, |salted| salted.len());
                event.seq.saturating_add(1)
            });
            stride.push(found);
            if after.is_none() || bytes >= STRIDE_BYTES {
                next = after;
                break;
            }
        }
        *left = next.map(|next| next..range.end);
        Ok(Some(stride))
    }

    /// The volume that would hold `seq`. None if there is no volume at all.
    fn volume_of(&self, seq: Seq) -> Result<Option<Found>, LogError> {
        let mut state = self.0.state.lock();
        let volumes = &state.manifest.volumes;
        let place = volumes.partition_point(|entry| entry.first <= seq).saturating_sub(1);
        let Some(entry) = volumes.get(place).copied() else { return Ok(None) };
        let span = entry.first..volumes.get(place + 1).map_or(Seq::MAX, |next| next.first);
        if let Some(volume) = state.open.get(&entry.id).and_then(Weak::upgrade) {
            return Ok(Some((volume, span)));
        }
        let path = entry.path(&self.0.home);
        let volume = Arc::new(match self.0.scratch.as_deref() {
            // Only the last, which a recovery always writes anew.
            Some(scratch) if self.0.salvages && span.end == Seq::MAX => Volume::open_what_is_intact(&path, scratch)?,
            scratch => Volume::open_to_read(&path, scratch)?,
        });
        state.keep(entry, &volume);
        Ok(Some((volume, span)))
    }
}

impl ArchiveSource {
    fn new(home: &Path, scratch: Option<&Path>, manifest: Manifest) -> Self {
        let state = Mutex::new(State { manifest, open: HashMap::new(), recent: VecDeque::new(), replaced_at: 0 });
        Self { home: home.to_owned(), scratch: scratch.map(Path::to_owned), salvages: false, state }
    }
}

impl State {
    fn keep(&mut self, entry: Entry, volume: &Arc<Volume>) {
        self.open.insert(entry.id, Arc::downgrade(volume));
        self.recent.push_front(Arc::clone(volume));
        self.recent.truncate(KEPT_OPEN);
    }
}

impl Retired {
    /// Waits for the reads that have begun. Then nothing has the files open.
    pub fn close(self) {
        for mut volume in self.0 {
            while let Err(shared) = Arc::try_unwrap(volume) {
                volume = shared;
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

/// While the visitor is behind, this takes some of the hashing off it. None if the visitor has left.
fn pass_on(mut stride: Result<Stride, LogError>, ahead: &SyncSender<Result<Stride, LogError>>) -> Option<()> {
    for place in 0..stride.as_ref().map_or(0, Vec::len) {
        stride = match ahead.try_send(stride) {
            Err(TrySendError::Full(stride)) => stride,
            sent => return sent.ok(),
        };
        if let Some(Ok(event)) = stride.as_mut().ok().and_then(|events| events.get_mut(place)) {
            event.hash_ahead();
        }
    }
    ahead.send(stride).ok()
}
