//! Cutting a volume's journals. fjall takes a cut one, and drops the batch that the cut goes through.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// Of all of them.
pub(super) fn bytes(volume: &Path) -> io::Result<u64> {
    oldest_first(volume)?.iter().map(|journal| Ok(journal.metadata()?.len())).sum()
}

/// Keeps that many bytes of them, from the start of the oldest.
pub(super) fn cut(volume: &Path, mut kept: u64) -> io::Result<()> {
    for journal in oldest_first(volume)? {
        let length = journal.metadata()?.len().min(kept);
        fs::OpenOptions::new().write(true).open(journal)?.set_len(length)?;
        kept -= length;
    }
    Ok(())
}

pub(super) fn empty(volume: &Path) -> io::Result<()> {
    for journal in oldest_first(volume)? {
        // fjall may be deleting a sealed journal at this moment, which serves as well.
        let _ = fs::OpenOptions::new().write(true).truncate(true).open(journal);
    }
    Ok(())
}

fn oldest_first(volume: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(volume)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jnl"));
    paths.sort_by_key(|path| path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok()));
    Ok(paths)
}
