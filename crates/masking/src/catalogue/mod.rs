//! The forms that secrets have. The check for inline credentials and the masking of output both use these.
//!
//! Text is not parsed, so broken commands, logs and prose are covered too. One quick pass finds hints, and only a line
//! with a hint is searched for the forms which that hint belongs to.

mod assignment;
mod forms;
mod hints;
mod names;
mod private_key;
mod shell;
mod tokens;
mod values;

use std::ops::Range;

pub(crate) use self::private_key::is_only_a_key;
use self::{forms::FORMS, hints::Search, tokens::TOKENS};
use crate::{REDACTED, masks_in};

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// Shell text, where `$NAME` is a reference and a search has patterns.
    Command,
    /// What a program prints, or a file holds.
    Output,
}

#[derive(Clone, Copy)]
pub(crate) struct Sort {
    /// As a mask names it.
    pub kind: &'static str,
    /// As a refusal names it.
    pub words: &'static str,
}

type Found = Vec<(Range<usize>, Sort)>;

/// What sort of secret the text holds, if any.
pub fn first_credential(text: &str, reading: Reading) -> Option<&'static str> {
    find(text.as_bytes(), reading).first().map(|(_, sort)| sort.words)
}

/// A command, or prose about one, with every secret replaced by `[REDACTED]`. None if it holds none.
pub fn redact_credentials(text: &str) -> Option<String> {
    let mut secrets = find(text.as_bytes(), Reading::Command);
    secrets.sort_by_key(|(secret, _)| secret.start);
    secrets.first()?;
    let (mut redacted, mut from) = (String::with_capacity(text.len()), 0);
    for (secret, _) in secrets {
        if let Some(before) = text.get(from..text.floor_char_boundary(secret.start)) {
            redacted.extend([before, REDACTED]);
        }
        from = from.max(text.ceil_char_boundary(secret.end));
    }
    Some(redacted + text.get(from..).unwrap_or_default())
}

/// Places can overlap. Of two that are the same, the more specific comes first.
pub(crate) fn find(text: &[u8], reading: Reading) -> Found {
    let (mut found, mut assigned) = (Found::new(), Found::new());
    let (mut line, mut searched, mut done) = (0..0, Vec::new(), [0; 3]);
    let [token_end, name_end, key_end] = &mut done;
    for (hint, search) in hints::find(text) {
        match search {
            Search::Token(index) if hint.start >= *token_end => {
                let token = TOKENS[index].at(text, hint.start, reading);
                *token_end = token.as_ref().map_or(0, |(token, _)| token.end);
                found.extend(token);
            }
            Search::Name if hint.start >= *name_end => *name_end = assignment::find(text, hint, reading, &mut assigned),
            Search::PrivateKey if hint.start >= *key_end => {
                *key_end = private_key::find(text, hint, *key_end, reading, &mut found);
            }
            Search::Form(index) => {
                if hint.start >= line.end {
                    line = line_around(text, hint.start, reading);
                    searched.clear();
                }
                if !searched.contains(&index) {
                    searched.push(index);
                    FORMS[index].find(text, line.clone(), reading, &mut found);
                }
            }
            _ => {}
        }
    }
    found.append(&mut assigned);
    if !found.is_empty() {
        let masks: Vec<_> = masks_in(text).collect();
        let is_in_a_mask =
            |at: usize| masks.get(masks.partition_point(|mask| mask.end <= at)).is_some_and(|mask| mask.start <= at);
        found.retain(|(place, _)| !is_in_a_mask(place.start));
    }
    found
}

/// A command can go on over many lines, so it counts as one.
fn line_around(text: &[u8], at: usize, reading: Reading) -> Range<usize> {
    if reading == Reading::Command {
        return 0..text.len();
    }
    let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
    start..memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |end| at + end)
}

/// Where the end of some output begins that more output could show to be a secret. Every secret follows its hint or
/// starts with it.
pub(crate) fn undecided(text: &[u8]) -> usize {
    let start = line_around(text, text.len(), Reading::Output).start;
    let line = &text[start..];
    let after_hints = hints::find(line).map(|(hint, search)| match search {
        Search::Token(_) => hint.start,
        // So that a prompt for a password shows in full.
        _ => {
            let is_name = matches!(search, Search::Name) || line[hint.clone()].eq_ignore_ascii_case(b"pass");
            let rest_of_name = line[hint.end..].iter().take(4).take_while(|byte| is_name && byte.is_ascii_alphabetic());
            let end = hint.end + rest_of_name.count();
            end + line[end..].iter().take_while(|byte| b": ".contains(byte)).count()
        }
    });
    let in_line = after_hints.chain(tokens::unfinished_prefix(line)).min().map(|at| start + at);
    let starts = [in_line, private_key::unfinished(text), assignment::awaits_value(text, start).then_some(start)];
    starts.into_iter().flatten().min().unwrap_or(text.len())
}
