//! Private keys in PEM: whole or cut off, escaped in JSON, indented, or with a file's name before each line.

use std::ops::Range;

use memchr::memmem;

use super::{Found, Reading, Sort};
use crate::LOOK_AROUND;

pub(super) const HINTS: &[&str] = &["private key-----", "private key block-----"];
const SORT: Sort = Sort { kind: "private-key", words: "a private key" };
const BEGIN: &[u8] = b"-----BEGIN ";
const END: &[u8] = b"-----END ";
const LONGEST_MARKER: usize = 64;
/// A line of a key has at least this much base64 in a row, unless it is the last.
const KEY_LINE: usize = 40;

/// Looks at the marker that ends with `hint`, and gives the end of what it has dealt with. All before `done` is.
pub(super) fn find(text: &[u8], hint: Range<usize>, done: usize, reading: Reading, found: &mut Found) -> usize {
    let from = hint.start.saturating_sub(LONGEST_MARKER);
    let marker = |start: &[u8]| memmem::rfind(&text[from..hint.start], start).map(|at| from + at);
    let key = match (marker(BEGIN), marker(END)) {
        (Some(start), end) if end < Some(start) => key_end(text, hint.end, reading).map(|end| start..end),
        (_, Some(end)) => rest_before(&text[..end], done).map(|start| start..hint.end),
        _ => None,
    };
    found.extend(key.clone().map(|key| (key, SORT)));
    key.map_or(hint.end, |key| key.end)
}

fn key_end(text: &[u8], body: usize, reading: Reading) -> Option<usize> {
    let rest = &text[body..text.len().min(body + LOOK_AROUND)];
    let (lines, is_key) = key_lines(rest);
    // An end marker that comes after another's start is not this key's.
    let near = &rest[..rest.len().min(lines + 256)];
    let end = memmem::find(near, END).filter(|at| memmem::find(&near[..*at], BEGIN).is_none()).and_then(|at| {
        let label = at + END.len();
        Some(label + memmem::find(&rest[label..rest.len().min(label + LONGEST_MARKER)], b"-----")? + 5)
    });
    if is_key {
        return Some(body + end.unwrap_or(lines));
    }
    let first = rest.trim_ascii_start();
    let first = first.strip_prefix(b"\\n").unwrap_or(first);
    let starts_as_one =
        first.len() < rest.len() && first.first_chunk::<4>().is_some_and(|four| four.iter().all(is_base64));
    (reading == Reading::Command && starts_as_one).then(|| end.map_or(text.len(), |end| body + end))
}

/// The length of the lines that can belong to a key, and whether any is sure to.
fn key_lines(text: &[u8]) -> (usize, bool) {
    let (mut length, mut at, mut others) = (0, 0, 0);
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if memmem::find(line, BEGIN).is_some_and(|next| memmem::find(line, END).is_none_or(|end| next < end)) {
            break;
        }
        let end = memmem::find(line, END);
        let own = line[..end.unwrap_or(line.len())].trim_ascii_end();
        let is_last = length > 0 && others == 0 && !own.is_empty() && own.trim_ascii_start().iter().all(is_base64);
        if has_key_line(own) || is_last {
            (length, others) = (at + own.len(), usize::from(!has_key_line(own)));
        } else {
            others += 1;
        }
        // Before the base64 there can be headers, and after it a short line and a checksum.
        if end.is_some() || others > if length == 0 { 5 } else { 2 } {
            break;
        }
        at += line.len();
    }
    (length, length > 0)
}

/// Where the lines before an end marker begin, as `tail` shows them.
fn rest_before(text: &[u8], done: usize) -> Option<usize> {
    let text_start = done.max(text.len().saturating_sub(LOOK_AROUND)).min(text.len());
    let (mut start, mut at) = (None, text.len());
    for (index, line) in text[text_start..].split_inclusive(|byte| *byte == b'\n').rev().enumerate() {
        at -= line.len();
        if has_key_line(line) {
            start = Some(at);
        } else if index > 1 {
            break;
        }
    }
    start
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(byte)
}

fn has_key_line(line: &[u8]) -> bool {
    line.split(|byte| !is_base64(byte)).any(|run| run.len() >= KEY_LINE)
}

/// Where a key begins whose end may be still to come.
pub(super) fn unfinished(text: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(LOOK_AROUND);
    let last_line = memchr::memrchr(b'\n', text).map_or(0, |end| end + 1);
    let open = memmem::find_iter(&text[from..], BEGIN).last().map(|at| from + at).filter(|start| {
        let (rest, marker) = (&text[*start..], &text[*start..text.len().min(start + LONGEST_MARKER)]);
        let has_ended = || memmem::find(rest, END).is_some_and(|end| start + end < last_line);
        let lines_after = || memchr::memchr_iter(b'\n', &rest[key_lines(rest).0..]).nth(6).is_none();
        *start >= last_line || (memmem::find(marker, b"PRIVATE KEY").is_some() && !has_ended() && lines_after())
    });
    let begun = (1..BEGIN.len()).rev().find(|length| text.ends_with(&BEGIN[..*length]));
    open.or(begun.map(|length| text.len() - length))
}

/// Whether every line is a marker, a header, or base64 that is too long or too late to be the name of a program.
pub(crate) fn is_only_a_key(text: &[u8]) -> bool {
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).collect();
    lines.iter().enumerate().all(|(index, line)| {
        let is_label = [BEGIN, END, b"Proc-Type: ", b"DEK-Info: "].iter().any(|start| line.starts_with(start));
        if is_label {
            return line.iter().all(|byte| byte.is_ascii_alphanumeric() || b" -:,".contains(byte));
        }
        let is_last = index + 3 >= lines.len()
            && line.len().is_multiple_of(4)
            && line.iter().any(|byte| !byte.is_ascii_lowercase() && *byte != b'/');
        line.iter().all(is_base64) && (line.is_empty() || line.len() >= KEY_LINE || is_last)
    })
}
