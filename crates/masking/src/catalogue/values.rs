//! What a value says about itself.

use std::ops::Range;

use crate::{REDACTED, mask::OPENING};

const SWITCHES: &[&str] = &["true", "false", "yes", "no", "on", "off", "null", "none", "0", "1"];
/// What settings, types and messages have where a secret could stand.
#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "nil", "undefined", "empty", "unset", "required", "optional", "enabled", "disabled", "default", "auto", "always",
    "never", "prompt", "ask", "string", "str", "bytes", "bool", "boolean", "int", "text", "any", "all", "files", "compat",
    "systemd", "hidden", "redacted", "masked", "filtered", "sensitive", "invalid", "incorrect", "expired", "missing",
    "changed", "failed", "ok", "password", "passwd", "pass", "pwd", "passphrase", "token", "key", "value", "n/a", "read",
    "write", "bearer", "basic",
];
/// What follows the name of an option in a sentence about it.
#[rustfmt::skip]
const SMALL_WORDS: &[&str] = &[
    "a", "an", "the", "and", "or", "is", "was", "are", "to", "for", "in", "of", "if", "as", "with", "when", "option",
    "options", "flag", "argument", "parameter", "switch", "can", "will", "now", "has", "from", "that", "instead", "set", "use",
];

fn is_among(words: &[&str], value: &[u8]) -> bool {
    words.iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

pub(super) fn trim<'a>(value: &'a [u8], ends: &[u8]) -> &'a [u8] {
    let start = value.iter().take_while(|byte| ends.contains(byte)).count();
    &value[start..value.len() - value[start..].iter().rev().take_while(|byte| ends.contains(byte)).count()]
}

pub(super) fn unquoted(text: &[u8], place: Range<usize>) -> Range<usize> {
    match text[place.clone()] {
        [open @ (b'"' | b'\''), .., close] if open == close => place.start + 1..place.end - 1,
        _ => place,
    }
}

pub(super) fn is_switch(value: &[u8]) -> bool {
    is_among(SWITCHES, value)
}

/// As in `ghp_xxxxxxxx…` and `********`.
pub(super) fn is_blanked_out(value: &[u8]) -> bool {
    let end = &value[value.len().saturating_sub(12)..];
    end.iter().all(|byte| b"xX*.#?_-".contains(byte))
}

/// A reference, a placeholder or a keyword.
pub(super) fn stands_in(value: &[u8]) -> bool {
    let is_name = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    let is_reference = match value {
        [b'$', b'{' | b'(', ..] | [b'\\', b'$', ..] | [b'#' | b'%', b'{' | b'(', ..] | [b'{', b'{' | b'%', ..] => true,
        // `$ecret-1!` is a password, and `$DB_PASSWORD` is not.
        [b'$', name @ ..] => is_name(trim(name, b"@*\"')}")) && !is_mixed(name),
        [b'%' | b'@', name @ .., b'%' | b'@'] | [b'{', name @ .., b'}'] | [b'_', b'_', name @ .., b'_', b'_'] => {
            is_name(name)
        }
        [b'%', b's' | b'v' | b'q' | b'r', rest @ ..] => !rest.first().is_some_and(u8::is_ascii_alphanumeric),
        [b'<', .., b'>'] | [b'[', .., b']'] | [b'(', .., b')'] | [b'<' | b'`', ..] => {
            !is_mixed(value) || value.contains(&b' ')
        }
        _ => false,
    };
    let lower = value.to_ascii_lowercase();
    let starts = [REDACTED, OPENING, "***", "...", "ENC[", "ENC(", "$ANSIBLE_VAULT", "!vault", "!secret", "os.environ"];
    let is_example = ["your_", "your-", "your "].iter().any(|start| lower.starts_with(start.as_bytes()));
    let is_a_version =
        matches!(value, [b'^' | b'~', rest @ ..] if rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.'));
    let is_a_rule = ["required|", "nullable|", "sometimes|"].iter().any(|start| value.starts_with(start.as_bytes()));
    is_reference
        || is_example
        || is_a_version
        || is_a_rule
        || is_switch(value)
        || is_among(KEYWORDS, value)
        || is_blanked_out(value)
        || !value.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
        || starts.iter().any(|start| value.starts_with(start.as_bytes()))
}

/// It has capitals, small letters and digits.
fn is_mixed(value: &[u8]) -> bool {
    [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit].iter().all(|class| value.iter().any(class))
}

/// A path or an address, which tells where a secret is.
pub(super) fn is_location(value: &[u8]) -> bool {
    let starts = ["~/", "./", "../", "file:", "http://", "https://", "arn:", "env:", "vault:"];
    let endings = [".pem", ".key", ".crt", ".txt", ".json", ".gpg", ".p12", ".jks", ".conf", ".yml", ".yaml"];
    let mut parts = value.split(|byte| *byte == b'/');
    let is_path = value.starts_with(b"/") && parts.all(|part| !is_mixed(part) || part.len() < 8);
    is_path
        || starts.iter().any(|start| value.starts_with(start.as_bytes()))
        || endings.iter().any(|end| value.ends_with(end.as_bytes()))
}

pub(super) fn is_prose(word: &[u8]) -> bool {
    let bare = trim(word, b".,:\"'[]");
    is_among(SMALL_WORDS, bare)
        || is_among(KEYWORDS, bare)
        || bare.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_')
}

/// Letters and what joins words: as a word, a name in code or a constant has them.
pub(super) fn is_wordlike(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_alphabetic() || b"_.-:/ ,'".contains(byte)) && !is_jumbled(value)
}

/// Its letter case changes too often for words.
fn is_jumbled(value: &[u8]) -> bool {
    let changes = value.windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).count();
    value.len() >= 12 && changes * 6 > value.len()
}

/// An expression, as source code has on the right of an assignment.
pub(super) fn is_code(value: &[u8]) -> bool {
    let name = value.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.:$&*@->".contains(byte)).count();
    let (name, rest) = value.split_at(name);
    let has_a_digit = name.iter().any(u8::is_ascii_digit);
    let is_member = (name.contains(&b'.') || name.windows(2).any(|two| matches!(two, b"::" | b"->"))) && !has_a_digit;
    match rest {
        [b'(' | b'[' | b'<' | b'{', ..] => !is_mixed(name) && (!is_mixed(value) || is_member || value.ends_with(b")")),
        [] => is_member && !is_jumbled(name),
        _ => false,
    }
}

pub(super) fn looks_random(value: &[u8]) -> bool {
    let longest = value.split(|byte| b"_-. /:".contains(byte)).max_by_key(|part| part.len()).unwrap_or_default();
    let has_both = longest.iter().any(u8::is_ascii_digit) && longest.iter().any(u8::is_ascii_alphabetic);
    value.len() >= 16 && longest.len() >= 12 && (has_both || is_jumbled(longest))
}
