//! A file of the projections' pages, which only grows.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use sshledger_events::{Digest, LogError, Reader, Seq};
use sshledger_projections::{PageStore, Place, State};
use sshledger_replay::{Damage, Position};
use tokio::sync::SetOnce;

use super::{EVENTS_BETWEEN, ROOT};

/// What the page files of one state share.
#[derive(Default)]
pub(super) struct Origin {
    pub directory: PathBuf,
    /// Absent until the log is open.
    pub reader: OnceLock<Reader>,
    /// The state is not, or may not be, that of the log.
    pub damage: SetOnce<Damage>,
}

pub(super) struct PageFile {
    pub id: u64,
    origin: Arc<Origin>,
    file: File,
    length: AtomicU64,
    /// Every page of it that is in use is one of the state before this event.
    end: AtomicU64,
    /// Made from the log once a page is found damaged.
    spare: OnceLock<Option<Spare>>,
}

struct Spare {
    file: Arc<PageFile>,
    places: HashMap<Digest, Place>,
}

impl PageFile {
    pub fn create(origin: &Arc<Origin>) -> io::Result<Arc<Self>> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&origin.directory)?;
        Self::open(origin, rand::random(), 0, true)
    }

    pub fn open(origin: &Arc<Origin>, id: u64, end: Seq, is_new: bool) -> io::Result<Arc<Self>> {
        let mut options = File::options();
        let file = options.read(true).write(true).create_new(is_new).mode(0o600).open(path(&origin.directory, id))?;
        let (origin, length) = (Arc::clone(origin), file.metadata()?.len().into());
        Ok(Arc::new(Self { id, origin, file, length, end: end.into(), spare: OnceLock::new() }))
    }

    pub fn path(&self) -> PathBuf {
        path(&self.origin.directory, self.id)
    }

    pub fn length(&self) -> u64 {
        self.length.load(Relaxed)
    }

    pub fn is_intact(&self) -> bool {
        self.spare.get().is_none() && self.path().metadata().is_ok_and(|found| found.len() >= self.length())
    }

    /// Moves the pages of a state here. All of its events are on disk.
    pub fn take(self: &Arc<Self>, state: &State) -> io::Result<Vec<Place>> {
        self.end.store(state.end, Relaxed);
        state.store(&(Arc::clone(self) as _))
    }

    /// For a replay, which calls it after each event. What cannot be moved stays in memory.
    pub fn take_if_due(self: &Arc<Self>, state: &State) {
        if state.end.is_multiple_of(8 * EVENTS_BETWEEN) {
            let _ = self.take(state);
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn read_checked(&self, place: &Place) -> Option<Vec<u8>> {
        let mut page = vec![0; place.length];
        self.file.read_exact_at(&mut page, place.offset).ok()?;
        (place.digest == blake3::hash(&page).into()).then_some(page)
    }

    /// The same events always give the same pages, so a replay has every one that is in use.
    fn make_spare(&self) -> Option<Spare> {
        let reader = self.origin.reader.get()?;
        tracing::warn!("{} is damaged, and its content is made again from the log", self.path().display());
        let _ = fs::remove_file(self.origin.directory.join(ROOT));
        let origin = Origin { directory: self.origin.directory.clone(), ..Origin::default() };
        let (file, mut state) = (Self::create(&Arc::new(origin)).ok()?, State::default());
        // No later start has a use for it.
        let _ = fs::remove_file(file.path());
        let replayed = Position::default().advance(reader, self.end.load(Relaxed), None, |header, body| {
            state.apply(header, body);
            file.take_if_due(&state);
            Ok::<_, Damage>(())
        });
        replayed.map_err(|damage| self.origin.damage.set(damage)).ok()?;
        let places = file.take(&state).ok()?.into_iter().map(|place| (place.digest, place)).collect();
        Some(Spare { file, places })
    }
}

impl PageStore for PageFile {
    fn read(&self, place: &Place) -> Option<Vec<u8>> {
        let page = self.read_checked(place).or_else(|| {
            let Spare { file, places } = self.spare.get_or_init(|| self.make_spare()).as_ref()?;
            file.read_checked(places.get(&place.digest)?)
        });
        if page.is_none() {
            let _ = self.origin.damage.set(LogError::Malformed(self.path()).into());
        }
        page
    }

    fn write(&self, page: &[u8]) -> io::Result<Place> {
        let offset = self.length();
        self.file.write_all_at(page, offset)?;
        self.length.fetch_add(page.len() as u64, Relaxed);
        Ok(Place { offset, length: page.len(), digest: blake3::hash(page).into() })
    }
}

fn path(directory: &Path, id: u64) -> PathBuf {
    directory.join(format!("pages-{id:016x}"))
}
