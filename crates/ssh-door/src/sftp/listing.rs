//! From what `list_dir` has recorded to the names that a client is sent.

use russh_sftp::protocol::File;
use serde::Deserialize;
use sshledger_events::Attributes;

use super::to_wire;

#[derive(Deserialize)]
struct Line {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    size: u64,
    mode: String,
    mtime: Option<jiff::Timestamp>,
}

pub(super) fn files(lines: &[u8]) -> Vec<File> {
    let file = |Line { name, kind, size, mode, mtime }: Line| {
        let (letter, type_bits) = match kind.as_str() {
            "file" => ('-', 0o100_000),
            "directory" => ('d', 0o040_000),
            "symlink" => ('l', 0o120_000),
            _ => ('?', 0o010_000),
        };
        let times = mtime.and_then(|time| u32::try_from(time.as_second()).ok()).map(|seconds| (seconds, seconds));
        let mode = u32::from_str_radix(&mode, 8).ok().map(|mode| mode | type_bits);
        let attrs = to_wire(Attributes { mode, owner: None, times, size: Some(size) });
        // The record has no owners.
        let longname = format!("{letter}{} {size:>12} {:.0} {name}", attrs.permissions(), mtime.unwrap_or_default());
        File { filename: name, longname, attrs }
    };
    serde_json::Deserializer::from_slice(lines).into_iter().map_while(Result::ok).map(file).collect()
}
