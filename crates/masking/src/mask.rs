//! What stands in a secret's place.

use std::{collections::HashMap, ops::Range};

use memchr::memmem;
use secrecy::zeroize::Zeroizing;

/// For a password that the gateway has stored. It has no fingerprint, which would allow guesses.
pub const REDACTED: &str = "[REDACTED]";
pub(crate) const OPENING: &str = "[MASKED:";
const FINGERPRINT_DIGITS: usize = 8;
const LONGEST_KIND: usize = 80;
/// What is kept of one call's secrets.
const MOST_ORIGINAL_BYTES: usize = 1 << 20;

pub(crate) fn mask(key: &[u8; 32], kind: &str, secret: &[u8]) -> String {
    let hash = blake3::keyed_hash(key, secret);
    format!("{OPENING}{kind}:{}]", hex::encode(&hash.as_bytes()[..FINGERPRINT_DIGITS / 2]))
}

/// Where `text` has a whole `[MASKED:kind:fingerprint]`.
pub fn masks_in(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(text, OPENING).filter_map(|start| {
        let inner = text.get(start + OPENING.len()..)?;
        let inner = inner.get(..inner.iter().take(LONGEST_KIND + 2 + FINGERPRINT_DIGITS).position(|b| *b == b']')?)?;
        let ([kind @ .., b':'], fingerprint) = inner.split_last_chunk::<FINGERPRINT_DIGITS>()? else { return None };
        let is_kind = !kind.is_empty() && kind.iter().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(b));
        (is_kind && fingerprint.iter().all(u8::is_ascii_hexdigit))
            .then(|| start..start + OPENING.len() + inner.len() + 1)
    })
}

/// How often `text` has the start of a mask without the rest.
pub fn damaged_masks_in(text: &[u8]) -> usize {
    memmem::find_iter(text, OPENING.trim_end_matches(':')).count() - masks_in(text).count()
}

/// What some masks stand for. It never has a value that the gateway has stored, unless it was made to restore a file.
#[derive(Default)]
pub struct Originals {
    /// None where two secrets have the same mask.
    by_mask: HashMap<Vec<u8>, Option<Zeroizing<Vec<u8>>>>,
    bytes: usize,
}

impl Originals {
    pub(crate) fn keep(&mut self, mask: &str, secret: &[u8]) {
        match self.by_mask.get_mut(mask.as_bytes()) {
            Some(kept) => drop(kept.take_if(|kept| **kept != secret)),
            None if self.bytes + mask.len() + secret.len() <= MOST_ORIGINAL_BYTES => {
                self.bytes += mask.len() + secret.len();
                self.by_mask.insert(mask.into(), Some(secret.to_vec().into()));
            }
            None => {}
        }
    }

    pub(crate) fn of(&self, mask: &[u8]) -> Option<&[u8]> {
        self.by_mask.get(mask)?.as_ref().map(|secret| secret.as_slice())
    }

    /// `text` with each mask that is known here replaced, for as long as it grows by no more than `room`.
    pub fn put_back(&self, text: &[u8], mut room: usize) -> Vec<u8> {
        let (mut out, mut from) = (Vec::with_capacity(text.len()), 0);
        for place in masks_in(text) {
            let Some(secret) = self.of(&text[place.clone()]) else { continue };
            let Some(left) = room.checked_sub(secret.len().saturating_sub(place.len())) else { continue };
            out.extend_from_slice(&text[from..place.start]);
            out.extend_from_slice(secret);
            (from, room) = (place.end, left);
        }
        out.extend_from_slice(&text[from..]);
        out
    }
}
