//! The log as its files have it, while it is being written. The log's own reader answers from memory, and so would not
//! notice that a file was changed or deleted.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use parking_lot::MutexGuard;
use tempfile::TempDir;

use super::{
    Anchors, Log, LogError, Reader,
    manifest::{self, Manifest},
    private_copy,
};
use crate::Checkpoint;

/// fjall's worker goes on flushing and compacting while commits wait, so a copy may have to be made again.
const ATTEMPTS: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

pub struct Snapshot<'a> {
    pub reader: Reader,
    pub anchors: Anchors,
    copy: TempDir,
    home: &'a Path,
    /// The copy's links would keep erased bytes on the disk.
    _no_purge: MutexGuard<'a, ()>,
}

impl Snapshot<'_> {
    /// A message about the copy, as one about the files that it was made from.
    pub fn about_the_home(&self, message: &str) -> String {
        message.replace(&*self.copy.path().to_string_lossy(), &self.home.to_string_lossy())
    }
}

impl Log {
    /// It blocks, and commits wait while the journal is copied.
    pub fn snapshot(&self) -> Result<Snapshot<'_>, LogError> {
        let (_no_purge, home) = (self.purging.lock(), self.shared.home.as_path());
        let scratch = home.join("scratch");
        fs::create_dir_all(&scratch).map_err(LogError::io(&scratch))?;
        for _ in 0..ATTEMPTS {
            let copy = private_copy::directory(&scratch).map_err(LogError::io(&scratch))?;
            let writing = self.shared.writing.lock();
            let origin = self.shared.signed.lock().checkpoint.origin.clone();
            let running = Some(Checkpoint { origin, tree: self.shared.progress.borrow().tree });
            let (anchors, manifest) = (Anchors { running, ..Anchors::read(home)? }, Manifest::read(home)?);
            let before = file_names(&manifest::directory(home));
            let copied = manifest.volumes.iter().try_for_each(|entry| {
                let (from, to) = (entry.path(home), entry.path(copy.path()));
                let mirrored = fs::create_dir_all(&to).and_then(|()| private_copy::mirror(&from, &to, link));
                mirrored.map_err(LogError::io(&from))
            });
            if before == file_names(&manifest::directory(home)) {
                let reader = Reader::new(copy.path(), None, manifest);
                return copied.map(|()| Snapshot { reader, anchors, copy, home, _no_purge });
            }
            drop(writing);
            thread::sleep(PAUSE);
        }
        Err(LogError::io(home)(io::Error::from_raw_os_error(EBUSY)))
    }
}

const EBUSY: i32 = 16;

/// A hard link outlasts a compaction. Some file systems have none.
fn link(source: &Path, target: &Path) -> io::Result<()> {
    fs::hard_link(source, target).or_else(|_| fs::copy(source, target).map(drop))
}

fn file_names(directory: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| file_names(&path).into_iter().chain([path])).collect()
}
