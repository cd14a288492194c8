//! Where a document goes: to standard output, or to a file that only appears once it is whole.

use std::{
    io,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use tempfile::NamedTempFile;

use crate::control::Door;

pub enum Destination {
    Stdout(io::Stdout),
    File { draft: BufWriter<NamedTempFile>, path: PathBuf },
}

impl Destination {
    /// A file is for its owner alone, since it holds what was recorded.
    pub fn open(path: Option<&Path>, door: &Door) -> anyhow::Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(Self::Stdout(io::stdout())) };
        // The rename would replace a device or a link, and not write to it.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            bail!("{} is not a plain file. Name one, or `-` for standard output", path.display());
        }
        let real = |path: &Path| path.canonicalize().ok();
        if real(path).is_some_and(|path| Some(path) == door.bundle.as_deref().and_then(real)) {
            bail!("{} is the bundle that is being read. Name another file", path.display());
        }
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".sshledger-").tempfile_in(directory);
        let draft = draft.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self::File { draft: BufWriter::new(draft), path: path.into() })
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout(out) => out.write_all(bytes),
            Self::File { draft, .. } => draft.write_all(bytes),
        }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        match self {
            Self::Stdout(mut out) => Ok(out.flush()?),
            Self::File { draft, path } => {
                let keep = || {
                    let draft = draft.into_inner().map_err(io::IntoInnerError::into_error)?;
                    draft.as_file().sync_all()?;
                    draft.persist(&path).map(drop).map_err(io::Error::from)
                };
                keep().with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}
