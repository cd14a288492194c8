//! As much of some bytes as fits in a result: text where it is text, else base64, and never half a character.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

/// A zero byte this early marks binary data, even where it is valid UTF-8.
const SNIFFED_BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Utf8,
    Base64,
}

impl Encoding {
    pub fn is_text(&self) -> bool {
        *self == Self::Utf8
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Excerpt {
    pub content: String,
    pub encoding: Encoding,
    /// How many of the given bytes it holds.
    pub bytes: usize,
}

impl Excerpt {
    /// The start of `bytes`, in at most `room` bytes of JSON. With `more` to follow, a character that is cut off at
    /// the end is left for the next excerpt.
    pub fn head(bytes: &[u8], more: bool, room: usize) -> Self {
        match as_text(if more { &bytes[..whole_characters(bytes)] } else { bytes }) {
            Some(text) => {
                let text = fit(text, room);
                Self { content: text.to_owned(), encoding: Encoding::Utf8, bytes: text.len() }
            }
            None => {
                let bytes = &bytes[..bytes.len().min(room / 4 * 3)];
                Self { content: BASE64_STANDARD.encode(bytes), encoding: Encoding::Base64, bytes: bytes.len() }
            }
        }
    }

    /// The last bytes of a stream, less the rest of a character that began before them.
    pub fn tail(bytes: &[u8]) -> Self {
        let continued = bytes.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
        let text = Self::head(&bytes[continued..], false, usize::MAX);
        if text.encoding.is_text() { text } else { Self::head(bytes, false, usize::MAX) }
    }

    pub fn json_bytes(&self) -> usize {
        self.content.bytes().map(json_width).sum()
    }
}

pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.bytes().take(SNIFFED_BYTES).any(|byte| byte == 0))
}

/// The length of `bytes`, less a character that is cut off at the end of text.
pub(crate) fn whole_characters(bytes: &[u8]) -> usize {
    match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() && error.valid_up_to() > 0 => error.valid_up_to(),
        _ => bytes.len(),
    }
}

/// The start of `text` that takes at most `room` bytes inside a JSON string.
pub fn fit(text: &str, room: usize) -> &str {
    if text.len().saturating_mul(6) <= room {
        return text;
    }
    let mut used = 0;
    let end = text.bytes().position(|byte| {
        used += json_width(byte);
        used > room
    });
    &text[..end.map_or(text.len(), |end| text.floor_char_boundary(end))]
}

fn json_width(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        0..0x20 => 6,
        _ => 1,
    }
}

/// Divides `limit` between two who want `first` and `second`: half each, and what one leaves goes to the other.
pub(crate) fn share(limit: u64, first: u64, second: u64) -> (u64, u64) {
    let first = first.min(limit - second.min(limit / 2));
    (first, second.min(limit - first))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn decoded(excerpt: &Excerpt) -> Vec<u8> {
        match excerpt.encoding {
            Encoding::Utf8 => excerpt.content.clone().into_bytes(),
            Encoding::Base64 => BASE64_STANDARD.decode(&excerpt.content).unwrap(),
        }
    }

    #[test]
    fn each_stream_has_half_and_lends_what_it_leaves() {
        assert_eq!(
            [share(100, 500, 500), share(100, 500, 10), share(100, 10, 500), share(100, 5, 5)],
            [(50, 50), (90, 10), (10, 90), (5, 5)]
        );
    }

    #[test]
    fn a_tail_starts_on_a_character() {
        assert_eq!(Excerpt::tail(&"€uro".as_bytes()[1..]).content, "uro");
        assert_eq!(decoded(&Excerpt::tail(b"\x80\xff")), b"\x80\xff");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pages_fit_their_room_and_join_to_the_exact_bytes(
            data in prop_oneof!["[a€😀\n\"\u{1b}]{0,60}".prop_map(String::into_bytes), vec(any::<u8>(), 0..60)],
            limit in 1..20usize, room in 6..40usize,
        ) {
            let mut joined = Vec::new();
            while joined.len() < data.len() {
                let end = data.len().min(joined.len() + limit);
                let page = Excerpt::head(&data[joined.len()..end], end < data.len(), room);
                prop_assert!(page.bytes > 0 && serde_json::to_string(&page.content).unwrap().len() <= room + 2);
                prop_assert!(page.encoding.is_text() || limit < 4 || str::from_utf8(&data).is_err() || data.contains(&0));
                joined.extend(decoded(&page));
            }
            prop_assert_eq!(joined, data);
        }
    }
}
