//! The one pass over all text, which finds the short words that every form has one of.
//!
//! An automaton over these words, in any letter case, takes several times as long as a table of their first three bytes.

use std::{collections::HashMap, ops::Range, sync::LazyLock};

use super::{forms::FORMS, names, private_key, tokens::TOKENS};

#[derive(Clone, Copy)]
pub(super) enum Search {
    Token(usize),
    Form(usize),
    Name,
    PrivateKey,
}

struct Hints {
    /// Whether any hint starts with three bytes that have this hash.
    may_start: Box<[bool; 1 << 16]>,
    by_hash: HashMap<u16, Vec<(&'static str, Search)>>,
}

static HINTS: LazyLock<Hints> = LazyLock::new(|| {
    let tokens = TOKENS.iter().enumerate().map(|(index, token)| (token.prefixes, Search::Token(index)));
    let forms = FORMS.iter().enumerate().map(|(index, form)| (form.hints, Search::Form(index)));
    let others = [(private_key::HINTS, Search::PrivateKey), (names::HINTS, Search::Name)];
    let mut hints = Hints { may_start: Box::new([false; 1 << 16]), by_hash: HashMap::new() };
    for (words, search) in tokens.chain(forms).chain(others) {
        for word in words {
            let hash = hash_at(word.as_bytes(), 0);
            hints.may_start[usize::from(hash)] = true;
            hints.by_hash.entry(hash).or_default().push((word, search));
        }
    }
    hints
});

/// Of the first three bytes, and the same for both letter cases.
fn hash(bytes: [u8; 4]) -> u16 {
    (((u32::from_le_bytes(bytes) | 0x20_2020) << 8).wrapping_mul(0x9e37_79b1) >> 16) as u16
}

fn hash_at(text: &[u8], at: usize) -> u16 {
    hash([0, 1, 2, 3].map(|offset| text.get(at + offset).copied().unwrap_or_default()))
}

/// In the order of their starts.
pub(super) fn find(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Search)> {
    let hints = &*HINTS;
    let starts = std::iter::successors(next_start(hints, text, 0), move |at| next_start(hints, text, at + 1));
    starts.flat_map(move |at| {
        let candidates = hints.by_hash.get(&hash_at(text, at)).into_iter().flatten();
        candidates.filter_map(move |&(word, search)| {
            let here = text.get(at..at + word.len())?;
            let is_exact = matches!(search, Search::Token(_));
            let fits = if is_exact { here == word.as_bytes() } else { here.eq_ignore_ascii_case(word.as_bytes()) };
            fits.then_some((at..at + word.len(), search))
        })
    })
}

fn next_start(hints: &Hints, text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        // Eight places at a time, with one branch for all of them.
        while let Some(&[a, b, c, d, e, f, g, h, i, j, k]) = text.get(at..at + 11) {
            let hit = |bytes| hints.may_start[usize::from(hash(bytes))];
            let early = hit([a, b, c, d]) | hit([b, c, d, e]) | hit([c, d, e, f]) | hit([d, e, f, g]);
            if early | hit([e, f, g, h]) | hit([f, g, h, i]) | hit([g, h, i, j]) | hit([h, i, j, k]) {
                break;
            }
            at += 8;
        }
        let end = text.len().min(at + 8);
        match (at..end).find(|at| hints.may_start[usize::from(hash_at(text, *at))]) {
            None if end < text.len() => at = end,
            found => return found,
        }
    }
}
