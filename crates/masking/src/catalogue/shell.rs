//! What a shell makes of the word that may be a secret.

use std::ops::Range;

use super::values;
use crate::{LOOK_AROUND, REDACTED, mask::OPENING};

const SEARCHES: [&[u8]; 12] =
    [b"grep", b"egrep", b"zgrep", b"zegrep", b"pgrep", b"rg", b"ag", b"ack", b"sed", b"awk", b"perl", b"journalctl"];
/// How far back the program that a word is given to is looked for.
const LONGEST_SEARCH: usize = 1024;

fn is_quote(byte: &u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// The shell word after a marker, unless it is empty or does not start like a literal. It ends early at a quote that
/// opened before it.
pub(super) fn word_after(text: &[u8], marker: Range<usize>) -> Option<Range<usize>> {
    let rest = &text[marker.end..text.len().min(marker.end + LOOK_AROUND)];
    let ends_word = |byte: &u8| byte.is_ascii_whitespace() || b";&|<>()`\0".contains(byte);
    let closes_at = |at: usize| rest.get(at + 1).is_none_or(ends_word);
    if !starts_like_literal(rest) || (rest.first().is_some_and(is_quote) && closes_at(0)) {
        return None;
    }
    // In `"PASSWORD=two words"` the value reaches to the closing quote.
    let lead = &text[marker.clone()];
    let is_open = |quote: &u8| lead.iter().filter(|byte| *byte == quote).count() % 2 == 1;
    let enclosing = lead.iter().copied().rfind(is_quote).filter(is_open);
    let (mut open, mut at) = (enclosing, 0);
    while let Some(byte) = rest.get(at) {
        let is_end = match open {
            Some(quote) => *byte == quote && open == enclosing && (closes_at(at) || at == 0),
            None => ends_word(byte) || (is_quote(byte) && closes_at(at)),
        };
        if is_end {
            break;
        }
        match open {
            _ if *byte == b'\\' && open != Some(b'\'') => at += 1,
            Some(quote) if *byte == quote => open = None,
            None if is_quote(byte) => open = Some(*byte),
            _ => {}
        }
        at += 1;
    }
    (at > 0).then(|| marker.end..marker.end + at.min(rest.len()))
}

pub(super) fn is_literal(value: &[u8]) -> bool {
    let bare = values::trim(value, b"\"'\\");
    !bare.trim_ascii().is_empty() && starts_like_literal(value) && !values::is_switch(bare)
}

/// False for a reference and a placeholder.
fn starts_like_literal(value: &[u8]) -> bool {
    let bare = &value[value.iter().take_while(|byte| b"\"'\\".contains(byte)).count()..];
    let is_reference = match bare.strip_prefix(b"$") {
        // Between single quotes `$` is text, unless another shell is meant to expand it.
        Some(name) if value.starts_with(b"'$") => {
            let letters = name.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'_').count();
            matches!(name, [b'{' | b'(', ..]) || (letters > 0 && name.get(letters).is_some_and(is_quote))
        }
        Some(name) => !name.starts_with(b"'"),
        None => false,
    };
    let placeholders = ["`", "<", "{{", "%s", "***", "...", ".*", ".+", "[^", "(.", "([", "=", REDACTED, OPENING];
    !is_reference && !placeholders.iter().any(|start| bare.starts_with(start.as_bytes())) && !value.starts_with(b"\\K")
}

/// Whether `value` is part of a regular expression that a searching program is given.
pub(super) fn is_search_pattern(text: &[u8], value: &Range<usize>) -> bool {
    let before = &text[value.start.saturating_sub(LONGEST_SEARCH)..value.start];
    let line = before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let mut words = line.split(|byte| byte.is_ascii_whitespace() || b"/;&|(`".contains(byte));
    // In `s/a=.*/a=b/`, what follows the slash is no pattern.
    let own = text[value.clone()].split(|byte| *byte == b'/').next().unwrap_or_default();
    let has = |part: &[u8]| memchr::memmem::find(own, part).is_some();
    let operators: [&[u8]; 15] =
        [b".*", b".+", b".?", b".{", b"[^", b"[[:", b"]*", b"]+", b"]{", b"\\w", b"\\S", b"\\d", b"\\b", b"\\|", b"|"];
    let has_range = own.windows(5).any(|five| matches!(five, [b'[', _, b'-', _, _]));
    words.any(|word| SEARCHES.contains(&word)) && (has_range || operators.into_iter().any(has))
}
