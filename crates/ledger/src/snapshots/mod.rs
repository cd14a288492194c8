//! The snapshot of the projections, from which a start goes on, and in which old history stays out of memory.
//!
//! It is a cache. Its root has the small projections, the tree, and the digest of every page, under a MAC. It is used
//! only if the log, from there on, leads to the signed checkpoint.

mod keeping;
mod page_file;
#[cfg(test)]
mod tests;

use std::{fs, io, path::Path, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sshledger_events::{Anchors, Digest, LogError, Reader, Seq, replace_file};
use sshledger_projections::{SOURCE_HASH, State};
use sshledger_replay::{Damage, Position, Rebuilt};

use self::page_file::{Origin, PageFile};
use crate::SecretStore;

const DIRECTORY: &str = "snapshot";
const ROOT: &str = "root";
/// So many are replayed in a few hundredths of a second.
const EVENTS_BETWEEN: Seq = if cfg!(test) { 8 } else { 1 << 14 };
/// Replaced pages may take this much more room than those in use.
const SPARE_BYTES: u64 = if cfg!(test) { 0 } else { 16 << 20 };

pub(crate) struct Snapshots {
    origin: Arc<Origin>,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    /// It may be ahead of the root on disk.
    position: Position,
    file: Option<Arc<PageFile>>,
    bytes_in_use: Option<u64>,
    /// Where the start went on from, until the events before it are checked.
    unchecked: Option<Position>,
    /// The first event of which no root knows.
    saved: Seq,
}

#[derive(Serialize, Deserialize)]
struct Root {
    file: u64,
    bytes_in_use: u64,
    open_steps: Digest,
    rebuilt: Rebuilt,
}

impl Snapshots {
    /// Folds the log, from the snapshot on if that is of any use.
    pub fn replay(
        home: &Path,
        secrets: &SecretStore,
        reader: &Reader,
        anchors: &Anchors,
    ) -> Result<(Self, Rebuilt), Damage> {
        let new = || Self {
            origin: Arc::new(Origin { directory: home.join(DIRECTORY), ..Origin::default() }),
            latest: Mutex::default(),
        };
        let snapshots = new();
        if let Some(loaded) = snapshots.load(secrets, reader)
            && let Ok(rebuilt) = snapshots.catch_up(loaded, reader, anchors)
            && reader.end().is_ok_and(|end| end == rebuilt.state.end)
        {
            return Ok((snapshots, rebuilt));
        }
        let snapshots = new();
        if snapshots.origin.directory.join(ROOT).exists() {
            tracing::info!("the snapshot does not fit this release or this log, so the whole log is replayed");
        }
        snapshots.remove();
        let rebuilt = snapshots.catch_up(Rebuilt::default(), reader, anchors).inspect_err(|_| snapshots.remove())?;
        Ok((snapshots, rebuilt))
    }

    fn load(&self, secrets: &SecretStore, reader: &Reader) -> Option<Rebuilt> {
        let root = fs::read(self.origin.directory.join(ROOT)).ok()?;
        let (content, _) = root.split_last_chunk().filter(|(content, tag)| mac(secrets, content) == **tag)?;
        let Root { file: id, bytes_in_use, open_steps, rebuilt: loaded } = ciborium::from_reader(content).ok()?;
        let file = PageFile::open(&self.origin, id, loaded.state.end, false).ok()?;
        loaded.state.attach(&(Arc::clone(&file) as _));
        digest_of_open_steps(&loaded.state, reader).ok().filter(|found| *found == open_steps)?;
        let (unchecked, saved) = (Some(loaded.position.clone()), loaded.state.end);
        *self.latest.lock() =
            Latest { file: Some(file), bytes_in_use: Some(bytes_in_use), unchecked, saved, ..Latest::default() };
        Some(loaded)
    }

    fn catch_up(&self, from: Rebuilt, reader: &Reader, anchors: &Anchors) -> Result<Rebuilt, Damage> {
        let mut latest = self.latest.lock();
        let rebuilt = from.catch_up(reader, anchors, |state| {
            if state.end == EVENTS_BETWEEN {
                latest.file = PageFile::create(&self.origin).ok();
            }
            latest.file.iter().for_each(|file| file.take_if_due(state));
        })?;
        latest.position = rebuilt.position.clone();
        self.damage().map_or(Ok(rebuilt), Err)
    }

    /// From now on, a damaged page is made again from this log.
    pub fn follow(&self, reader: &Reader) {
        self.origin.reader.get_or_init(|| reader.clone());
    }

    pub fn subtrees(&self) -> Vec<(Seq, Digest)> {
        self.latest.lock().position.subtrees.clone()
    }

    pub fn damage(&self) -> Option<Damage> {
        self.origin.damage.get().cloned()
    }

    /// All of the state's events are on disk and signed.
    fn save(&self, state: State, reader: &Reader, secrets: &SecretStore) -> io::Result<()> {
        let mut latest = self.latest.lock();
        let position = latest.position.clone().advance(reader, state.end, None, |_, _| Ok::<_, Damage>(()));
        latest.position = position.map_err(io::Error::other)?;

        let most = latest.bytes_in_use.map_or(u64::MAX, |bytes| 2 * bytes + SPARE_BYTES);
        let file = latest.file.clone().filter(|file| file.is_intact() && file.length() <= most);
        let file = file.map_or_else(|| PageFile::create(&self.origin), Ok)?;
        latest.file = Some(Arc::clone(&file));
        let bytes_in_use = file.take(&state)?.iter().map(|place| place.length as u64).sum();
        latest.bytes_in_use = Some(bytes_in_use);
        file.sync()?;
        self.damage().map_or(Ok(()), |damage| Err(io::Error::other(damage)))?;

        let (mut root, path) = (Vec::new(), self.origin.directory.join(ROOT));
        let (end, open_steps) = (state.end, digest_of_open_steps(&state, reader).map_err(io::Error::other)?);
        let rebuilt = Rebuilt { state, position: latest.position.clone() };
        ciborium::into_writer(&Root { file: file.id, bytes_in_use, open_steps, rebuilt }, &mut root)
            .map_err(io::Error::other)?;
        root.extend(mac(secrets, &root).as_bytes());
        replace_file(&path, &root)?;
        latest.saved = end;
        let files = fs::read_dir(&self.origin.directory)?.flatten().map(|found| found.path());
        files.filter(|found| *found != path && *found != file.path()).try_for_each(fs::remove_file)
    }

    fn remove(&self) {
        let _ = fs::remove_dir_all(&self.origin.directory);
    }
}

/// A start acts on the events of open calls and jobs at once, so their check cannot wait for that of the others.
fn digest_of_open_steps(state: &State, reader: &Reader) -> Result<Digest, LogError> {
    let starters = state.jobs.open().filter_map(|job| state.history.get(job.call));
    let of_calls = state.open_calls().chain(starters).flat_map(|call| state.history.steps(&call));
    let mut hasher = blake3::Hasher::new();
    for seq in of_calls.chain(state.jobs.open().flat_map(|job| state.jobs.steps(&job))) {
        hasher.update(&reader.header(seq)?.encode());
    }
    Ok(hasher.finalize().into())
}

/// It fits no other build, and no other stretch of a home's protection.
fn mac(secrets: &SecretStore, content: &[u8]) -> blake3::Hash {
    let sealed = secrets.sealing().map(|sealing| (sealing.first, sealing.before.root));
    blake3::keyed_hash(&secrets.keyed_hash(&("snapshot", env!("CARGO_PKG_VERSION"), SOURCE_HASH, sealed)).0, content)
}
