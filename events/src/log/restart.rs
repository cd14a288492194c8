//! Keeping the undamaged events of a damaged log, in a new epoch.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{
    LogError, Ranges, Reader, Tail,
    anchors::{self, HeadFile, Signed},
    manifest::{self, Manifest},
    rewrite::rewrite,
    volume::Volume,
    writer::stamp,
};
use crate::{Body, FORMAT, Header, Labels, SealKey, Sealed, Seq, Signer, StoredEvent, Time, Tree};

const SET_ASIDE: &str = "set-aside";

/// The first events of the new epoch. They reach the disk together or not at all.
pub struct Restart {
    seal_key: Option<SealKey>,
    kept: Seq,
    time: Time,
    events: Vec<StoredEvent>,
}

impl Restart {
    /// `kept` is where the intact part ends.
    pub fn new(kept: &Tail, now: Time, seal_key: Option<SealKey>) -> Self {
        Self { seal_key, kept: kept.next, time: kept.time.max(now), events: Vec::new() }
    }

    pub fn end(&self) -> Seq {
        self.kept + self.events.len() as u64
    }

    /// The first must start the epoch.
    pub fn append(&mut self, labels: Labels, body: &Body) -> Header {
        let (header, event) = stamp(self.end(), self.time, labels, Sealed::new(body), self.seal_key.as_ref());
        self.events.push(event);
        header
    }

    /// Leaves out the `erased` bodies, and gives the directory that has the replaced files as they were. The caller
    /// holds the home's lock, and `damaged` reads through private copies.
    pub fn commit(
        mut self,
        home: &Path,
        damaged: &Reader,
        erased: &Ranges,
        signer: Signer,
    ) -> Result<PathBuf, LogError> {
        let old = damaged.manifest();
        let mut new = Manifest { format: FORMAT, purged: old.purged.min(self.kept), ..Manifest::default() };
        let log = manifest::directory(home);
        fs::create_dir_all(&log).map_err(LogError::io(&log))?;
        let found = manifest::entries_on_disk(home)?;
        new.next_id = found.iter().chain(&old.volumes).map(|entry| entry.id + 1).max().unwrap_or(0);

        // A crash in here leaves unlisted volumes beside a log that is as damaged as before.
        for (entry, span) in old.spans().filter(|(entry, span)| entry.first < self.kept && !span.is_empty()) {
            if span.end <= self.kept && !erased.touches(&span) {
                new.volumes.push(entry);
            } else {
                let copy = new.unused_entry(entry.first);
                rewrite(damaged, span.start..span.end.min(self.kept), erased, &copy.path(home), &|| true)?;
                new.volumes.push(copy);
            }
        }
        let mut tree = Tree::default();
        for event in &mut self.events {
            tree.push(&event.header);
            event.salted.take_if(|_| erased.contains(event.seq));
        }
        let entry = new.unused_entry(self.kept);
        Volume::open_to_write(&entry.path(home))?.commit(&self.events)?;
        new.volumes.push(entry);

        let leaving = found.iter().filter(|entry| new.volumes.iter().all(|listed| listed.id != entry.id));
        let aside = set_aside(home, self.time, leaving.map(|entry| entry.path(home))).map_err(LogError::io(home))?;
        // The commit point. A crash before the anchors follow leaves a log that they may contradict: it is refused,
        // and a second recovery keeps all of it.
        new.write(home)?;
        HeadFile::create(home, &signer, tree.receipt())?;
        Signed::create(home, signer, tree.receipt())?;
        new.remove_unlisted(home)?;
        Ok(aside)
    }

    /// Makes a log of the volumes that were imported into `home`, and of these events. The caller holds its lock.
    pub fn found(self, home: &Path, imported: Reader, signer: Signer) -> Result<(), LogError> {
        let (mut manifest, mut tree) = (Manifest { purged: self.kept, ..imported.manifest() }, Tree::default());
        drop(imported);
        let head = HeadFile::create(home, &signer, tree.receipt())?;
        self.events.iter().for_each(|event| tree.push(&event.header));
        let entry = manifest.unused_entry(self.kept);
        Volume::open_to_write(&entry.path(home))?.commit(&self.events)?;
        manifest.volumes.push(entry);
        // The commit point. A crash before it leaves a home without a log, and never one that goes on in the old epoch.
        manifest.write(home)?;
        head.write(tree.receipt())?;
        Signed::create(home, signer, tree.receipt()).map(drop)
    }
}

/// What earlier recoveries left in `home`, oldest first. No erasure reaches into them.
pub fn set_aside_directories(home: &Path) -> Vec<PathBuf> {
    let found = fs::read_dir(home.join(SET_ASIDE)).into_iter().flatten().flatten();
    let mut directories: Vec<PathBuf> = found.map(|entry| entry.path()).collect();
    directories.sort();
    directories
}

/// Laid out as in a home, and synced before anything is replaced.
pub(super) fn set_aside(home: &Path, now: Time, volumes: impl Iterator<Item = PathBuf>) -> io::Result<PathBuf> {
    let aside = home.join(SET_ASIDE).join(now.timestamp().strftime("%Y%m%dT%H%M%S%.6fZ").to_string());
    let log = manifest::directory(&aside);
    fs::create_dir_all(&log)?;
    for volume in volumes {
        link_tree(&volume, &log.join(volume.file_name().unwrap_or_default()))?;
    }
    // Copied, since the trail goes on growing in place.
    let anchors = anchors::FILES.map(|name| (home.join(name), aside.join(name)));
    for (from, to) in anchors.into_iter().chain([(Manifest::path(home), Manifest::path(&aside))]) {
        if from.exists() {
            copy(&from, &to)?;
        }
    }
    for directory in log.ancestors().take(4) {
        File::open(directory)?.sync_all()?;
    }
    Ok(aside)
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        // Some file systems have no hard links.
        return fs::hard_link(from, to).or_else(|_| copy(from, to));
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        link_tree(&from.join(&name), &to.join(&name))?;
    }
    File::open(to)?.sync_all()
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to)?;
    File::open(to)?.sync_all()
}
