//! A file of lines. It is opened for each batch, so it can be renamed, truncated or deleted between two.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

use super::Failure;

/// Its group may read it, for a log shipper.
const MODE: u32 = 0o640;

pub(super) fn append(path: &str, lines: &[u8]) -> Result<(), Failure> {
    let append = || {
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(MODE).open(path)?;
        let (found, mut last) = (file.metadata()?, *b"\n");
        if !found.is_file() {
            return Err(io::Error::other("it is no regular file"));
        }
        // A crash or a full disk may have left half a line, which must not spoil the next.
        file.read_at(&mut last, found.len().saturating_sub(1))?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
        file.write_all(lines)?;
        file.sync_data()
    };
    append().map_err(|error| Failure::broken("cannot write the file", &error))
}
