//! What a call changes in a file, for a person to read.

use std::time::Duration;

use similar::TextDiff;
use sshledger_ledger::hosts::Present;
use sshledger_masking::Masker;

use crate::excerpt::as_text;

const SHOWN: usize = 256 * 1024;
const SHOWN_OF_BINARY: usize = 4096;
/// Comparing takes memory for each line, however short.
const MOST_LINES: usize = 200_000;
/// After this the diff is still right, and no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(1);
const CUT: &str = "NOT SHOWN.";
const SAME_LINES: &str = "No line changes, apart from what masks stand for.";

pub(crate) fn describe(present: &Present, content: &[u8], masker: &Masker) -> String {
    let old = if let Present::Content(old) = present { &old[..] } else { &[] };
    let comparable = matches!(present, Present::Content(_)) && as_text(old).is_some();
    let replaces = format!("This puts {} in the place of {}.", name(content), name_present(present));
    if matches!(present, Present::Content(_)) && old == content {
        return "The content stays the same.".into();
    } else if has_too_many_lines(old) || has_too_many_lines(content) {
        return format!("{replaces} There are too many lines to compare, so the content is {CUT}");
    }
    let (old, new) = (masker.whole(if comparable { old } else { &[] }), masker.input(content));
    if comparable && old == new {
        return SAME_LINES.into();
    }
    let is_text = as_text(content).is_some();
    let changes = unified(&old, &new, if is_text { SHOWN } else { SHOWN_OF_BINARY });
    if comparable && is_text { changes } else { format!("{replaces}\n{changes}").trim_end_matches('\n').into() }
}

/// Of two contents that are masked already.
pub(super) fn between(old: &[u8], new: &[u8]) -> String {
    if old == new {
        SAME_LINES.into()
    } else if has_too_many_lines(old) || has_too_many_lines(new) {
        format!("There are too many lines to compare, so the content is {CUT}")
    } else {
        unified(old, new, if old.contains(&0) || new.contains(&0) { SHOWN_OF_BINARY } else { SHOWN })
    }
}

/// Where the diff is cut, the two texts come first, since they are all that changes.
pub(super) fn of_edit(before: &[u8], after: &[u8], (old, new): (&[u8], &[u8]), replacements: u64) -> String {
    let changes = between(before, after);
    if !changes.ends_with(CUT) {
        return changes;
    }
    let texts = cut(&String::from_utf8_lossy(&of_texts(old, new)), SHOWN);
    let places = if replacements == 1 { "one place".into() } else { format!("{replacements} places") };
    format!("In {places}:\n{texts}\n{changes}")
}

/// Each text is cut by itself, so that a long old one cannot hide the new one.
pub(super) fn of_unseen_edit(old: &[u8], new: &[u8], replace_all: bool) -> String {
    let place = if replace_all { "EVERY place that has" } else { "the one place that has" };
    let sides = [of_texts(old, &[]), of_texts(&[], new)].map(|side| cut(&String::from_utf8_lossy(&side), SHOWN));
    // Lines alone would not show that two of the file's are joined, or that one is split.
    let line_end = match (old.ends_with(b"\n"), new.ends_with(b"\n")) {
        (true, false) if !new.is_empty() => "\n\\ The new text lacks the final line end of the old",
        (false, true) => "\n\\ The new text adds a final line end",
        _ => "",
    };
    format!("@@ In {place} the old text @@\n{}{line_end}", sides.join("\n").trim_end_matches('\n'))
}

/// All lines of the one with `-`, then those of the other with `+`.
pub(super) fn of_texts(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut lines = Vec::new();
    for (sign, text) in [(b'-', old), (b'+', new)] {
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            lines.push(sign);
            lines.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
            lines.push(b'\n');
        }
    }
    lines
}

/// Whether a part of the change is left out. A line of the file cannot pass for that note, since it has a sign before it.
pub fn is_cut(diff: &str) -> bool {
    diff.split('\n').any(|line| line.ends_with(CUT) && !line.starts_with([' ', '+', '-']))
}

fn has_too_many_lines(content: &[u8]) -> bool {
    memchr::memchr2_iter(b'\n', b'\r', content).nth(MOST_LINES).is_some()
}

fn unified(old: &[u8], new: &[u8], most: usize) -> String {
    // One stray byte must not hide a whole file from the approver.
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    cut(&TextDiff::configure().timeout(TIMEOUT).diff_lines(&old, &new).unified_diff().to_string(), most)
}

fn cut(changes: &str, most: usize) -> String {
    let changes = changes.strip_suffix('\n').unwrap_or(changes);
    match changes.split_at(changes.floor_char_boundary(most)) {
        (shown, "") => shown.into(),
        (shown, rest) => {
            let [added, removed] =
                ['+', '-'].map(|sign| changes.split('\n').filter(|line| line.starts_with(sign)).count());
            let rest = rest.len();
            format!(
                "{shown}\nLines in all: {added} added, {removed} removed. The last {rest} bytes of this diff are {CUT}"
            )
        }
    }
}

fn name(content: &[u8]) -> String {
    format!("{} bytes of {}", content.len(), if as_text(content).is_some() { "text" } else { "binary data" })
}

fn name_present(present: &Present) -> String {
    match present {
        Present::Nothing => "nothing: the file is new".into(),
        Present::Content(old) => name(old),
        Present::Opaque { size: Some(size), .. } => format!("{size} bytes that are too many, or cannot be read"),
        Present::Opaque { size: None, .. } => "something that cannot be read".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_says_what_it_cannot_show() {
        let masker = Masker::new(sshledger_masking::Rules::default()).unwrap();
        let shown = |present: Present, content: &[u8]| describe(&present, content, &masker);
        let file = |content: &'static str| Present::Content(content.into());
        assert_eq!(shown(file("a\nb\n"), b"a\nc\n"), "@@ -1,2 +1,2 @@\n a\n-b\n+c");
        assert_eq!(shown(file("a\n"), b"a\n"), "The content stays the same.");
        assert!(shown(Present::Nothing, b"a\n").ends_with("the file is new.\n@@ -0,0 +1 @@\n+a"));
        assert!(shown(file("a\n"), b"b\xff\n").ends_with("of 2 bytes of text.\n@@ -1 +1 @@\n-a\n+b\u{fffd}"));
        assert!(shown(file("\0\0"), b"a\n").contains("in the place of 2 bytes of binary data"));
        for long in ["é".repeat(SHOWN), "\0".repeat(SHOWN_OF_BINARY), "\n".repeat(MOST_LINES + 1)] {
            assert!(shown(file(""), long.as_bytes()).ends_with("NOT SHOWN."));
        }
    }
}
