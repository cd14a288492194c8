//! What a write would change, for the person who approves it.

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

pub(crate) fn describe(present: &Present, content: &[u8], masker: &Masker) -> String {
    let old = if let Present::Content(old) = present { &old[..] } else { &[] };
    let comparable = matches!(present, Present::Content(_)) && as_text(old).is_some();
    let replaces = format!("This puts {} in the place of {}.", name(content), name_present(present));
    if matches!(present, Present::Content(_)) && old == content {
        return "The content stays the same.".into();
    } else if [old, content].iter().any(|side| memchr::memchr2_iter(b'\n', b'\r', side).nth(MOST_LINES).is_some()) {
        return format!("{replaces} There are too many lines to compare, so the content is NOT SHOWN.");
    }
    let (old, new) = (masker.whole(if comparable { old } else { &[] }), masker.input(content));
    if comparable && old == new {
        return "No line changes, apart from what masks stand for.".into();
    }
    // One stray byte must not hide a whole file from the approver.
    let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(&new));
    let changes = TextDiff::configure().timeout(TIMEOUT).diff_lines(&old, &new).unified_diff().to_string();
    let changes = changes.strip_suffix('\n').unwrap_or(&changes);
    let is_text = as_text(content).is_some();
    let (shown, rest) = changes.split_at(changes.floor_char_boundary(if is_text { SHOWN } else { SHOWN_OF_BINARY }));
    let lines = [
        (!(comparable && is_text)).then_some(replaces),
        (!shown.is_empty()).then(|| shown.into()),
        (!rest.is_empty()).then(|| format!("The last {} bytes of this diff are NOT SHOWN.", rest.len())),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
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
