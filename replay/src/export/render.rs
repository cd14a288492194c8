//! Writing a record as one line, and shortening one that its receiver would not take.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::Value;
use sshledger_events::ExportFormat;

use super::{cef, ocsf, record::Record};
use crate::visible::escape_hidden_in_json;

pub(super) const MARK: &str = "…[cut]";
/// No id or name is longer, so they stay whole.
const NEVER_CUT_BYTES: usize = 64;

impl Record<'_> {
    /// Appends one line, without its end. Texts and lists are cut, the longest first, until it has at most `limit`
    /// bytes, which must be a few thousand.
    pub fn write(&self, format: ExportFormat, limit: usize, out: &mut Vec<u8>) {
        match format {
            ExportFormat::Jsonl => write_json(self, limit, out, |record| record["truncated"] = true.into()),
            ExportFormat::Ocsf => {
                write_json(&ocsf::Event::of(self), limit, out, |event| event["metadata"]["is_truncated"] = true.into());
            }
            ExportFormat::Cef => {
                let start = out.len();
                cef::write(self, usize::MAX, out);
                fit(out, start, limit, |longest, out| cef::write(self, longest, out));
            }
        }
    }
}

fn write_json(record: &impl Serialize, limit: usize, out: &mut Vec<u8>, mark: fn(&mut Value)) {
    let start = out.len();
    append_json(record, out);
    if out.len() - start > limit {
        let mut record = serde_json::to_value(record).unwrap_or_default();
        mark(&mut record);
        fit(out, start, limit, |longest, out| {
            shorten(&mut record, longest);
            append_json(&record, out);
        });
    }
}

fn append_json(record: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    // Plain data into a vector: neither side can fail.
    let _ = serde_json::to_writer(&mut *out, record);
    // Without an early exit, this is checked many bytes at a time.
    if out[start..].iter().fold(0, |highest, byte| highest.max(*byte)) > b'~' {
        let json = out.split_off(start);
        out.extend_from_slice(escape_hidden_in_json(&String::from_utf8_lossy(&json)).as_bytes());
    }
}

/// Writes what follows `start` again, with ever shorter values, until it fits.
fn fit(out: &mut Vec<u8>, start: usize, limit: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) {
    let mut longest = limit;
    while out.len() - start > limit && longest > NEVER_CUT_BYTES {
        longest = (longest / 4 * 3).max(NEVER_CUT_BYTES);
        out.truncate(start);
        write(longest, out);
    }
}

fn shorten(value: &mut Value, longest: usize) {
    match value {
        Value::String(text) if text.len() > longest => *text = cut(text, longest).into_owned(),
        Value::Array(items) => {
            items.truncate(longest / NEVER_CUT_BYTES);
            items.iter_mut().for_each(|item| shorten(item, longest));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, longest)),
        _ => {}
    }
}

/// At most `longest` bytes, with a mark at the end if that is not all.
pub(super) fn cut(text: &str, longest: usize) -> Cow<'_, str> {
    if text.len() <= longest {
        return text.into();
    }
    [&text[..text.floor_char_boundary(longest.saturating_sub(MARK.len()))], MARK].concat().into()
}
