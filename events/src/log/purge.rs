//! Writing volumes again, to carry out erasures or to replace damaged files, while the log goes on being written and read.

use std::{
    fs, io,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use super::{
    Log, LogError, Ranges,
    committer::VolumeEnd,
    manifest::{Entry, Manifest},
    restart::set_aside,
    rewrite::rewrite,
    volume::Volume,
};
use crate::{Seq, Time};

/// Neighbours are merged while together they are no larger than this.
const MERGED_BYTES: u64 = 64 << 20;

/// Closed volumes that become one.
struct Group {
    entries: Vec<Entry>,
    span: Range<Seq>,
    bytes: u64,
}

impl Log {
    /// Every erasure before this event has been carried out.
    pub fn purged(&self) -> Seq {
        self.shared.manifest.lock().purged
    }

    /// Takes the `erased` bodies off the disk, for synced erasures that come before `through`. It blocks, and gives
    /// up soon after `may_go_on` says no. Whatever ends it early, calling it again finishes it.
    pub fn purge(&self, erased: &Ranges, through: Seq, may_go_on: &dyn Fn() -> bool) -> Result<(), LogError> {
        let _alone = self.purging.lock();
        let home = &self.shared.home;
        self.change_manifest(|manifest| manifest.remove_unlisted(home))?;
        self.close_volume_holding(erased, through)?;
        let manifest = self.shared.manifest.lock().clone();
        for group in groups(home, &manifest)? {
            if group.entries.len() > 1 || erased.touches(&group.span) {
                self.replace(&group, erased, may_go_on, None)?;
            }
        }
        // A crash before this leaves the bytes gone and the purge due. Doing it again changes no event.
        self.change_manifest(|manifest| {
            manifest.purged = manifest.purged.max(through);
            self.write_manifest(manifest)
        })
    }

    /// Writes the current volume, the manifest, the head and the checkpoint again from what is open and in memory.
    /// Gives the directory that has the replaced files as they were. It blocks.
    pub fn write_again(&self, now: Time) -> Result<PathBuf, LogError> {
        let _alone = self.purging.lock();
        let (home, writing) = (&self.shared.home, self.shared.writing.lock());
        let damaged = self.change_manifest(|manifest| Ok(manifest.volumes.last().copied()))?.ok_or(LogError::Closed)?;
        let volumes = [damaged.path(home)].into_iter().filter(|path| path.exists());
        let aside = set_aside(home, now, volumes).map_err(LogError::io(home))?;
        let kept_open = self.reader().last_volume()?;
        self.shared.end_volume(VolumeEnd::Abandon);
        drop(writing);
        let ended = |manifest: &mut Manifest| {
            Ok(manifest.spans().find(|(entry, span)| *entry == damaged && span.end != Seq::MAX).map(|(_, span)| span))
        };
        let span = loop {
            match self.change_manifest(ended)? {
                Some(span) => break span,
                None => thread::sleep(Duration::from_millis(1)),
            }
        };
        let group = Group { entries: vec![damaged], span, bytes: 0 };
        self.replace(&group, &Ranges::from_iter([]), &|| true, kept_open).map(|()| aside)
    }

    fn close_volume_holding(&self, erased: &Ranges, through: Seq) -> Result<(), LogError> {
        let holds = |manifest: &mut Manifest| {
            Ok(manifest.volumes.last().is_some_and(|written| erased.touches(&(written.first..through))))
        };
        if self.change_manifest(holds)? {
            self.shared.end_volume(VolumeEnd::Close);
            #[cfg(feature = "simulation")]
            super::manual::purge_waits();
            while self.change_manifest(holds)? {
                thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    /// `kept_open` is one of the group that could not be opened again.
    fn replace(
        &self,
        group: &Group,
        erased: &Ranges,
        may_go_on: &dyn Fn() -> bool,
        kept_open: Option<Arc<Volume>>,
    ) -> Result<(), LogError> {
        let (home, reader) = (&self.shared.home, self.reader());
        let entry = self.shared.manifest.lock().unused_entry(group.span.start);
        // A crash in here leaves an unlisted volume, which the next open removes.
        if let Err(error) = rewrite(reader, group.span.clone(), erased, &entry.path(home), may_go_on) {
            // If this fails too, the next purge or open removes it.
            let _ = fs::remove_dir_all(entry.path(home));
            return Err(error);
        }
        let retired = self.change_manifest(|manifest| {
            let place = manifest.volumes.iter().take_while(|listed| !group.entries.contains(listed)).count();
            manifest.volumes.retain(|listed| !group.entries.contains(listed));
            manifest.volumes.insert(place, entry);
            // The commit point. A crash before it leaves the old volumes listed, and after it the new one. The next
            // open removes the others, journals and all.
            self.write_manifest(manifest)?;
            Ok(reader.retire(manifest.clone(), self.shared.progress.borrow().end))
        })?;
        drop(kept_open);
        retired.close();
        self.change_manifest(|manifest| manifest.remove_unlisted(home))
    }

    fn change_manifest<T>(&self, change: impl FnOnce(&mut Manifest) -> Result<T, LogError>) -> Result<T, LogError> {
        self.shared.check_open()?;
        change(&mut self.shared.manifest.lock())
    }

    /// After a failure no one knows which volumes the disk lists, so none may be deleted before the next open.
    fn write_manifest(&self, manifest: &Manifest) -> Result<(), LogError> {
        manifest.write(&self.shared.home).inspect_err(|error| self.shared.fail(error.clone()))
    }
}

fn groups(home: &Path, manifest: &Manifest) -> Result<Vec<Group>, LogError> {
    let mut groups: Vec<Group> = Vec::new();
    for (entry, span) in manifest.spans().filter(|(_, span)| span.end != Seq::MAX) {
        let bytes = disk_bytes(&entry.path(home)).map_err(LogError::io(&entry.path(home)))?;
        match groups.last_mut().filter(|group| group.bytes + bytes <= MERGED_BYTES) {
            Some(group) => {
                group.entries.push(entry);
                (group.span.end, group.bytes) = (span.end, group.bytes + bytes);
            }
            None => groups.push(Group { entries: vec![entry], span, bytes }),
        }
    }
    Ok(groups)
}

/// In blocks, since a journal is mostly a hole. A file that fjall deletes meanwhile counts as nothing.
fn disk_bytes(directory: &Path) -> io::Result<u64> {
    let bytes = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        match entry.metadata() {
            Ok(found) if found.is_dir() => disk_bytes(&entry.path()),
            found => Ok(found.map_or(0, |file| file.blocks() * 512)),
        }
    };
    fs::read_dir(directory)?.map(bytes).sum()
}
