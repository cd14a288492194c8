//! Reading a file that a person names.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, bail};

const FILE_BYTES: u64 = 4 << 20;

/// A text file as editors save it, with Unix line ends and no byte order mark.
pub fn text_file(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text));
    if read.with_context(|| format!("cannot read {}", path.display()))? as u64 > FILE_BYTES {
        bail!("{} is over the limit of 4 MiB", path.display());
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
