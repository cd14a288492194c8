//! The thread that writes: it syncs whatever has gathered, and starts new volumes and epochs between batches.

use std::{mem, sync::Arc, time::Instant};

use super::{
    LogError,
    anchors::{HeadFile, Signed},
    volume::Volume,
    writer::{Progress, Shared},
};
use crate::{Seq, Signer, StoredEvent, Tree};

pub(super) struct Committer {
    pub volume: Arc<Volume>,
    pub volume_bytes: u64,
    pub head: HeadFile,
    pub tree: Tree,
    pub end: Seq,
}

#[derive(Default)]
pub(super) struct Batch {
    pub events: Vec<StoredEvent>,
    /// The first event starts an epoch, which this signs.
    pub new_epoch: Option<Signer>,
    pub ends_volume: Option<VolumeEnd>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum VolumeEnd {
    /// It is full, or a purge needs it closed.
    Close,
    /// Its files are damaged, and are left as they are. The head and the checkpoint are written again.
    Abandon,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.ends_volume.is_none()
    }
}

impl Committer {
    pub fn run(mut self, shared: &Shared) -> Result<(), LogError> {
        loop {
            let batch = shared.gather();
            if batch.is_empty() {
                return Ok(());
            }
            let _writing = shared.writing.lock();
            if !batch.events.is_empty() {
                self.commit(shared, &batch.events, batch.new_epoch)?;
            }
            let is_full = self.volume.stored_bytes() >= self.volume_bytes;
            match batch.ends_volume.or(is_full.then_some(VolumeEnd::Close)) {
                Some(VolumeEnd::Close) => self.start_volume(shared)?.close()?,
                Some(VolumeEnd::Abandon) => {
                    let mut signed = shared.signed.lock();
                    self.head = HeadFile::create(&shared.home, &signed.signer, self.tree.receipt())?;
                    *signed = Signed::create(&shared.home, signed.signer.clone(), self.tree.receipt())?;
                    self.start_volume(shared)?;
                }
                None => {}
            }
        }
    }

    pub fn commit(
        &mut self,
        shared: &Shared,
        events: &[StoredEvent],
        new_epoch: Option<Signer>,
    ) -> Result<(), LogError> {
        let started = Instant::now();
        // A crash in here leaves the whole batch or none of it. No one has been told of it.
        self.volume.commit(events)?;
        shared.commit_times.lock().add(started.elapsed());
        if new_epoch.is_some() {
            self.tree = Tree::default();
        }
        events.iter().for_each(|event| self.tree.push(&event.header));
        self.end += events.len() as u64;
        let tree = self.tree.receipt();
        let announce = |progress: &mut Progress| (progress.end, progress.tree) = (self.end, tree);
        // A crash before these leaves a log that is ahead of its anchors, by events or by an epoch. It opens.
        if let Some(signer) = new_epoch {
            // Held, so that neither key is given the other's tree to sign.
            let mut signed = shared.signed.lock();
            self.head = HeadFile::create(&shared.home, &signer, tree)?;
            *signed = Signed::create(&shared.home, signer, tree)?;
            shared.progress.send_modify(announce);
        } else {
            self.head.write(tree)?;
            shared.progress.send_modify(announce);
        }
        Ok(())
    }

    /// Gives the volume that was being written.
    pub fn start_volume(&mut self, shared: &Shared) -> Result<Arc<Volume>, LogError> {
        let mut manifest = shared.manifest.lock();
        let entry = manifest.unused_entry(self.end);
        let volume = Arc::new(Volume::open_to_write(&entry.path(&shared.home))?);
        manifest.volumes.push(entry);
        // A crash before this leaves an empty, unlisted volume, which the next open removes.
        manifest.write(&shared.home)?;
        shared.reader.adopt(manifest.clone(), entry, &volume);
        drop(manifest);
        Ok(mem::replace(&mut self.volume, volume))
    }
}
