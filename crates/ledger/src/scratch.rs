//! A place for private copies of volumes, since opening a damaged journal would cut off the evidence in it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::open::OpenError;

pub(crate) struct Scratch(PathBuf);

impl Scratch {
    /// Removes what a crash left there, which may have been erased since.
    pub fn new(home: &Path) -> Result<Self, OpenError> {
        let path = home.join("scratch");
        let emptied = fs::create_dir_all(&path).and_then(|()| fs::remove_dir_all(&path));
        emptied.and_then(|()| fs::create_dir(&path)).map(|()| Self(path)).map_err(OpenError::Scratch)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            tracing::warn!("{} stays until the next start: {error}", self.0.display());
        }
    }
}
