//! The head and the checkpoint. They stand outside fjall, which can lose synced events without saying so.

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{LogError, read_if_present, replace_file, trail};
use crate::{Checkpoint, Cosigned, Receipt, Signer};

const HEAD: &str = "head";
const CHECKPOINT: &str = "checkpoint";
const COSIGNED: &str = "cosigned";
pub(super) const FILES: [&str; 4] = [HEAD, CHECKPOINT, COSIGNED, trail::FILE];

/// What a home says its log must extend.
#[derive(Clone, Debug, Default)]
pub struct Anchors {
    /// The tree at the last sync.
    pub head: Option<Checkpoint>,
    /// The latest signed note, with any cosignatures.
    pub checkpoint: Option<String>,
    pub cosigned: Cosigned,
    /// Some earlier notes, oldest first. They only help to say where a log differs.
    pub trail: Vec<String>,
    /// The tree that a running gateway has told of.
    pub running: Option<Checkpoint>,
    /// From the secret store of a protected home, for whoever has opened it.
    pub sealing: Option<crate::Sealing>,
}

impl Anchors {
    pub fn read(home: &Path) -> Result<Self, LogError> {
        let cosigned = Cosigned::read(home);
        Ok(Self {
            head: read_head(home)?,
            checkpoint: read_if_present(&home.join(CHECKPOINT))?.map(|note| cosigned.added_to(&note)),
            cosigned,
            running: None,
            sealing: None,
            trail: trail::read(home),
        })
    }

    /// Those of a bundle or an archive, which end with their checkpoint.
    pub fn of_copy(note: Option<&str>, cosigned: Cosigned) -> Self {
        let checkpoint = note.map(|note| cosigned.added_to(&crate::without_cosignatures(note)));
        Self { head: note.and_then(|note| note.parse().ok()), checkpoint, cosigned, ..Self::default() }
    }

    /// Leaves out what cannot be read.
    pub fn of_damaged(home: &Path) -> Self {
        Self {
            head: read_head(home).ok().flatten(),
            checkpoint: read_if_present(&home.join(CHECKPOINT)).ok().flatten(),
            cosigned: Cosigned::default(),
            running: None,
            sealing: None,
            trail: trail::read(home),
        }
    }
}

impl Cosigned {
    /// A file that cannot be read counts as empty, since the witnesses cosign again.
    pub fn read(home: &Path) -> Self {
        let notes =
            std::fs::read(home.join(COSIGNED)).ok().and_then(|json| serde_json::from_slice::<Vec<String>>(&json).ok());
        notes.iter().flatten().map(String::as_str).collect()
    }

    /// It is not synced, for the same reason.
    pub fn write(&self, home: &Path) -> std::io::Result<()> {
        let draft = home.join(COSIGNED).with_added_extension("new");
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all_at(&serde_json::to_vec(self.notes())?, 0)?;
        std::fs::rename(draft, home.join(COSIGNED))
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
