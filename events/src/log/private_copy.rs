//! Opening a fjall database changes it, and can cut its journal short. Whatever must leave no trace opens a copy.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::fs::{FileExt, symlink},
    path::Path,
};

use tempfile::TempDir;

const BLOCK_BYTES: usize = 64 << 10;

pub(super) fn make(volume: &Path, scratch: &Path) -> io::Result<TempDir> {
    let copy = directory(scratch)?;
    mirror(&volume.canonicalize()?, copy.path(), |source, target| symlink(source, target))?;
    Ok(copy)
}

pub(super) fn directory(scratch: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("sshledger-").permissions(owner_only()).tempdir_in(scratch)
}

/// Tables and blob files are never written again, and are nearly all of a volume, so they are linked.
pub(super) fn mirror(from: &Path, to: &Path, link: fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
    let immutable = from.ends_with("tables") || from.ends_with("blobs");
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
            mirror(&source, &target, link)?;
        } else if immutable {
            link(&source, &target)?;
        } else {
            copy_sparsely(&source, &target)?;
        }
    }
    Ok(())
}

/// A new journal is a hole of 64 MiB. Filled in, it would keep a gateway on a nearly full disk from starting.
fn copy_sparsely(source: &Path, target: &Path) -> io::Result<()> {
    static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
    let (mut source, target) = (BufReader::with_capacity(BLOCK_BYTES, File::open(source)?), File::create(target)?);
    let mut offset = 0;
    loop {
        let block = source.fill_buf()?;
        let length = block.len();
        if length == 0 {
            return target.set_len(offset);
        } else if *block != ZEROS[..length] {
            target.write_all_at(block, offset)?;
        }
        source.consume(length);
        offset += length as u64;
    }
}

fn owner_only() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
