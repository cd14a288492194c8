//! The head and the checkpoint. They stand outside fjall, which can lose synced events without saying so.

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::{LogError, read_if_present, replace_file, trail};
use crate::{Checkpoint, Receipt, Signer};

const HEAD: &str = "head";
const CHECKPOINT: &str = "checkpoint";
pub(super) const FILES: [&str; 3] = [HEAD, CHECKPOINT, trail::FILE];

/// What a home says its log must extend.
#[derive(Clone, Debug, Default)]
pub struct Anchors {
    /// The tree at the last sync.
    pub head: Option<Checkpoint>,
    /// The latest signed note.
    pub checkpoint: Option<String>,
    /// Some earlier notes, oldest first. They only help to say where a log differs.
    pub trail: Vec<String>,
    /// The tree that a running gateway has told of.
    pub running: Option<Checkpoint>,
    /// From the secret store of a protected home, for whoever has opened it.
    pub sealing: Option<crate::Sealing>,
}

impl Anchors {
    pub fn read(home: &Path) -> Result<Self, LogError> {
        Ok(Self {
            head: read_head(home)?,
            checkpoint: read_if_present(&home.join(CHECKPOINT))?,
            running: None,
            sealing: None,
            trail: trail::read(home),
        })
    }

    /// Leaves out what cannot be read.
    pub fn of_damaged(home: &Path) -> Self {
        Self {
            head: read_head(home).ok().flatten(),
            checkpoint: read_if_present(&home.join(CHECKPOINT)).ok().flatten(),
            running: None,
            sealing: None,
            trail: trail::read(home),
        }
    }
}

fn read_head(home: &Path) -> Result<Option<Checkpoint>, LogError> {
    let path = home.join(HEAD);
    read_if_present(&path)?.map(|text| text.parse()).transpose().map_err(|_| LogError::Malformed(path))
}

/// The head of one epoch.
pub(super) struct HeadFile {
    path: PathBuf,
    file: File,
    origin: String,
}

impl HeadFile {
    pub fn create(home: &Path, signer: &Signer, tree: Receipt) -> Result<Self, LogError> {
        let (path, head) = (home.join(HEAD), checkpoint(signer, tree));
        let created = replace_file(&path, head.to_string().as_bytes());
        let file = created.and_then(|()| OpenOptions::new().write(true).open(&path)).map_err(LogError::io(&path))?;
        Ok(Self { path, file, origin: head.origin })
    }

    /// Overwrites in place: the text never shrinks, and fits one sector. It is not synced, so a power cut leaves an
    /// older head, which the log still extends.
    pub fn write(&self, tree: Receipt) -> Result<(), LogError> {
        let text = Checkpoint { origin: self.origin.clone(), tree }.to_string();
        self.file.write_all_at(text.as_bytes(), 0).map_err(LogError::io(&self.path))
    }
}

/// The latest checkpoint of one epoch.
pub(super) struct Signed {
    pub signer: Signer,
    pub checkpoint: Checkpoint,
    pub note: String,
}

impl Signed {
    pub fn create(home: &Path, signer: Signer, tree: Receipt) -> Result<Self, LogError> {
        let checkpoint = checkpoint(&signer, tree);
        let (path, note) = (home.join(CHECKPOINT), signer.sign(&checkpoint.to_string()));
        replace_file(&path, note.as_bytes()).map_err(LogError::io(&path))?;
        Ok(Self { signer, checkpoint, note })
    }

    pub fn advance(&mut self, home: &Path, tree: Receipt) -> Result<(), LogError> {
        let size_before = self.checkpoint.tree.size;
        if size_before != tree.size {
            *self = Self::create(home, self.signer.clone(), tree)?;
        }
        if trail::is_due(size_before, tree.size) {
            trail::append(home, &self.note).map_err(LogError::io(&home.join(trail::FILE)))?;
        }
        Ok(())
    }
}

fn checkpoint(signer: &Signer, tree: Receipt) -> Checkpoint {
    Checkpoint { origin: signer.verifier().name().to_owned(), tree }
}
