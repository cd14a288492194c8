//! One fjall database, with headers and bodies apart so that replay reads no output.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use fjall::{
    AbstractTree, CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, OwnedWriteBatch,
    PersistMode, Slice, config::FilterPolicy,
};
use tempfile::TempDir;

use super::{LogError, journals, private_copy, tolerate_damage};
use crate::{Seq, StoredEvent};

const MIB: u64 = 1 << 20;
const HEADERS_IN_MEMORY: u64 = 4 * MIB;
const BODIES_IN_MEMORY: u64 = 8 * MIB;
/// Full memtables that wait for the disk. At one more, fjall stalls the commit, and for ever if the flush fails.
const MOST_UNFLUSHED: usize = 3;

pub(super) struct Volume {
    path: PathBuf,
    headers: Keyspace,
    bodies: Keyspace,
    database: Database,
    /// Last, so that it goes after the database that lives in it.
    _copy: Option<TempDir>,
}

impl Volume {
    pub fn open_to_write(path: &Path) -> Result<Self, LogError> {
        Self::open(path, None, 1)
    }

    /// With no worker thread, so nothing is compacted.
    pub fn open_to_read(path: &Path, copy_into: Option<&Path>) -> Result<Self, LogError> {
        // fjall would make an empty database where there is none.
        fs::metadata(path.join("version")).map_err(LogError::io(path))?;
        Self::open_or_retry(path, copy_into, None)
    }

    /// A copy of as much as opens. fjall refuses a whole volume for one changed byte in its journal.
    pub fn open_what_is_intact(path: &Path, scratch: &Path) -> Result<Self, LogError> {
        let refusal = match Self::open_to_read(path, Some(scratch)) {
            Err(refusal @ LogError::Volume { .. }) => refusal,
            other => return other,
        };
        let cut_to = |bytes| tolerate_damage(Self::open_or_retry(path, Some(scratch), Some(bytes)));
        let mut volume = cut_to(0)?.ok_or(refusal)?;
        let (mut intact, mut refused) = (0, journals::bytes(path).map_err(LogError::io(path))?);
        while refused - intact > 1 {
            let middle = intact.midpoint(refused);
            match cut_to(middle)? {
                Some(longer) => (volume, intact) = (longer, middle),
                None => refused = middle,
            }
        }
        Ok(volume)
    }

    fn open_or_retry(path: &Path, copy_into: Option<&Path>, journal_bytes: Option<u64>) -> Result<Self, LogError> {
        let copy = |scratch| {
            let copy = private_copy::make(path, scratch)?;
            journal_bytes.map_or(Ok(()), |bytes| journals::cut(copy.path(), bytes)).map(|()| copy)
        };
        let attempt = || Self::open(path, copy_into.map(copy).transpose().map_err(LogError::io(path))?, 0);
        // Opening also writes. One failed sync of a copy must not make `recover` give up an intact volume.
        attempt().or_else(|error| if matches!(error, LogError::Io { .. }) { attempt() } else { Err(error) })
    }

    fn open(path: &Path, copy: Option<TempDir>, workers: usize) -> Result<Self, LogError> {
        // Keys only grow and every look-up hits, so filters would be dead weight.
        // `seal_full_memtables` has the limits on memory.
        let options =
            || KeyspaceCreateOptions::default().filter_policy(FilterPolicy::disabled()).max_memtable_size(u64::MAX);
        let open = || {
            let database = Database::builder(copy.as_ref().map_or(path, TempDir::path))
                .worker_threads_unchecked(workers)
                .cache_size(4 * MIB)
                .max_cached_files(Some(32))
                .max_journaling_size(64 * MIB)
                .journal_compression(CompressionType::None)
                .open()?;
            let headers = database.keyspace("headers", options)?;
            let bodies = database.keyspace("bodies", || {
                let blobs = KvSeparationOptions::default().separation_threshold(4096);
                options().with_kv_separation(Some(blobs))
            })?;
            Ok((database, headers, bodies))
        };
        let (database, headers, bodies) = open().map_err(|error| failure(path, error))?;
        Ok(Self { path: path.to_owned(), headers, bodies, database, _copy: copy })
    }

    /// Makes a closed volume of the events that `source` gives in order. They go straight into synced tables.
    pub fn fill(
        path: &Path,
        source: impl FnOnce(&mut dyn FnMut(StoredEvent) -> Result<(), LogError>) -> Result<(), LogError>,
    ) -> Result<(), LogError> {
        let (volume, failed) = (Self::open(path, None, 0)?, |error| failure(path, error));
        let mut headers = volume.headers.start_ingestion().map_err(failed)?;
        let mut bodies = volume.bodies.start_ingestion().map_err(failed)?;
        source(&mut |StoredEvent { seq, header, salted, .. }| {
            headers.write(seq.to_be_bytes(), header).map_err(failed)?;
            salted.map_or(Ok(()), |salted| bodies.write(seq.to_be_bytes(), salted)).map_err(failed)
        })?;
        headers.finish().and_then(|()| bodies.finish()).map_err(failed)?;
        drop(volume);
        journals::empty(path).map_err(LogError::io(path))
    }

    /// After an error, the events may or may not be on disk.
    pub fn commit(&self, events: &[StoredEvent]) -> Result<(), LogError> {
        self.seal_full_memtables()?;
        let mut batch = OwnedWriteBatch::with_capacity(self.database.clone(), 2 * events.len())
            .durability(Some(PersistMode::SyncData));
        for event in events {
            batch.insert(&self.headers, event.seq.to_be_bytes(), event.header.clone());
            if let Some(salted) = &event.salted {
                batch.insert(&self.bodies, event.seq.to_be_bytes(), salted.clone());
            }
        }
        batch.commit().map_err(|error| failure(&self.path, error))
    }

    /// fjall would leave this to its worker. While that is busy, a memtable grows without bound, and each commit adds
    /// a request to a queue which, once full, blocks the worker for good.
    fn seal_full_memtables(&self) -> Result<(), LogError> {
        for (keyspace, most) in [(&self.headers, HEADERS_IN_MEMORY), (&self.bodies, BODIES_IN_MEMORY)] {
            if keyspace.tree.active_memtable().size() >= most {
                self.await_flushes(keyspace, MOST_UNFLUSHED - 1)?;
                keyspace.rotate_memtable().map_err(|error| failure(&self.path, error))?;
            }
        }
        Ok(())
    }

    fn await_flushes(&self, keyspace: &Keyspace, most_left: usize) -> Result<(), LogError> {
        while keyspace.sealed_memtable_count() > most_left {
            // This fails once a flush has.
            self.database.persist(PersistMode::Buffer).map_err(|error| failure(&self.path, error))?;
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Bodies come faster than they move from memory to their files.
    pub fn is_backlogged(&self) -> bool {
        self.bodies.sealed_memtable_count() >= MOST_UNFLUSHED - 1
    }

    pub fn header(&self, seq: Seq) -> Result<Option<Slice>, LogError> {
        self.headers.get(seq.to_be_bytes()).map_err(|error| failure(&self.path, error))
    }

    pub fn body(&self, seq: Seq) -> Result<Option<Slice>, LogError> {
        self.bodies.get(seq.to_be_bytes()).map_err(|error| failure(&self.path, error))
    }

    /// One past the last event, if there is any.
    pub fn end(&self) -> Result<Option<Seq>, LogError> {
        let last = self.headers.last_key_value().map(|last| self.entry(last)).transpose()?;
        Ok(last.map(|(seq, _)| seq.saturating_add(1)))
    }

    /// The events that are there, in order. Nothing after an error can be relied on.
    pub fn events(&self, range: Range<Seq>, with_bodies: bool) -> impl Iterator<Item = Result<StoredEvent, LogError>> {
        // Headers first: each view is of its own moment, and a header must not be seen without its body.
        let headers = self.headers.range(keys(range.clone()));
        let bodies = with_bodies.then(|| self.bodies.range(keys(range)));
        let mut bodies = bodies.into_iter().flatten().map(|found| self.entry(found)).peekable();
        headers.map(move |found| {
            let (seq, header) = self.entry(found)?;
            let mut salted = None;
            while salted.is_none()
                && let Some(body) = bodies.next_if(|body| !matches!(body, Ok((key, _)) if *key > seq))
            {
                salted = Some(body?).filter(|(key, _)| *key == seq).map(|(_, bytes)| bytes);
            }
            Ok(StoredEvent::of_slices(seq, header, salted))
        })
    }

    fn entry(&self, found: fjall::Guard) -> Result<(Seq, Slice), LogError> {
        let (key, value) = found.into_inner().map_err(|error| failure(&self.path, error))?;
        let key = key[..].try_into().map_err(|_| LogError::Malformed(self.path.clone()))?;
        Ok((Seq::from_be_bytes(key), value))
    }

    /// Leaves out the journal, which is of bounded size.
    pub fn stored_bytes(&self) -> u64 {
        self.headers.disk_space() + self.bodies.disk_space()
    }

    /// Moves everything into tables and empties the journal, which every later open would read again.
    /// A crash at any point leaves each event in a table, in the journal, or in both. Nothing may be written after.
    pub fn close(&self) -> Result<(), LogError> {
        for keyspace in [&self.headers, &self.bodies] {
            keyspace.rotate_memtable().map_err(|error| failure(&self.path, error))?;
            self.await_flushes(keyspace, 0)?;
        }
        journals::empty(&self.path).map_err(LogError::io(&self.path))
    }
}

fn keys(range: Range<Seq>) -> Range<[u8; 8]> {
    range.start.to_be_bytes()..range.end.to_be_bytes()
}

fn failure(path: &Path, error: fjall::Error) -> LogError {
    use fjall::{Error, LsmError};

    // fjall's own messages are the names of its variants.
    let cause = match error {
        Error::Io(cause) | Error::Storage(LsmError::Io(cause)) => return LogError::io(path)(cause),
        Error::JournalRecovery(_) | Error::InvalidTrailer | Error::InvalidTag(_) => "its journal is damaged".into(),
        Error::Storage(LsmError::ChecksumMismatch { .. }) => "a file of it does not match its checksum".into(),
        Error::Unrecoverable | Error::Storage(LsmError::Unrecoverable) => "a file of it is missing or damaged".into(),
        Error::Poisoned => "an earlier write to it failed".into(),
        other => format!("{other:?}"),
    };
    LogError::Volume { path: path.to_owned(), cause }
}
