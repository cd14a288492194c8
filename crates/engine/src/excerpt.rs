//! As much of some bytes as fits in a result: text where it is text, else base64, and never half a character.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::Value;

/// A zero byte this early marks binary data, even where it is valid UTF-8.
const SNIFFED_BYTES: usize = 8192;
/// The fields of results that may hold base64, each with the field that says so.
const ENCODED_FIELDS: [(&str, &str); 5] = [
    ("stdout", "stdoutEncoding"),
    ("stderr", "stderrEncoding"),
    ("stdoutTail", "stdoutTailEncoding"),
    ("stderrTail", "stderrTailEncoding"),
    ("content", "encoding"),
];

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
                let mut bytes = &bytes[..bytes.len().min(room / 4 * 3)];
                if readable(bytes).is_some() {
                    bytes = &bytes[..fitting_both_ways(bytes, room)];
                }
                Self { content: BASE64_STANDARD.encode(bytes), encoding: Encoding::Base64, bytes: bytes.len() }
            }
        }
    }

    /// The last bytes of a stream, less the rest of a character that began before them.
    pub fn tail(mut bytes: &[u8], room: usize) -> Self {
        loop {
            let tail = Self::whole_tail(bytes);
            if tail.json_bytes() <= room {
                return tail;
            }
            bytes = &bytes[bytes.len().div_ceil(8)..];
        }
    }

    fn whole_tail(bytes: &[u8]) -> Self {
        let continued = bytes.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
        let text = Self::head(&bytes[continued..], false, usize::MAX);
        if text.encoding.is_text() { text } else { Self::head(bytes, false, usize::MAX) }
    }

    /// With its readable copy, if it gets one.
    pub fn json_bytes(&self) -> usize {
        let copy = if self.encoding.is_text() { None } else { readable_base64(&self.content) };
        self.content.bytes().chain(copy.iter().flat_map(|copy| copy.bytes())).map(json_width).sum()
    }
}

/// Beside each field of base64 that is mostly text, puts that text: `stdoutText` beside `stdout`, and so on.
pub(crate) fn add_readable_text(result: &mut Value) {
    let Value::Object(fields) = result else { return };
    fields.values_mut().filter_map(Value::as_array_mut).flatten().for_each(add_readable_text);
    for (name, encoding) in ENCODED_FIELDS {
        let encoded = fields.get(name).filter(|_| fields.get(encoding).is_some_and(|said| said == "base64"));
        if let Some(text) = encoded.and_then(Value::as_str).and_then(readable_base64) {
            let place = fields.keys().position(|key| key == name).unwrap_or(0);
            fields.shift_insert(place, format!("{name}Text"), text.into());
        }
    }
}

fn readable_base64(encoded: &str) -> Option<String> {
    readable(&BASE64_STANDARD.decode(encoded).ok()?)
}

/// With U+FFFD for what is not UTF-8. None if more than a quarter is that, or is control characters.
fn readable(bytes: &[u8]) -> Option<String> {
    let is_control = |byte: &u8| json_width(*byte) == 6 && *byte != 0x1b;
    let strays =
        bytes.utf8_chunks().map(|chunk| chunk.invalid().len() + chunk.valid().bytes().filter(is_control).count());
    (strays.sum::<usize>() <= bytes.len() / 4).then(|| String::from_utf8_lossy(bytes).into_owned())
}

/// How many of `bytes` fit in `room` as base64 and as readable text together. At least one.
fn fitting_both_ways(bytes: &[u8], room: usize) -> usize {
    let widths = bytes.utf8_chunks().flat_map(|chunk| {
        chunk
            .valid()
            .bytes()
            .map(json_width)
            .chain(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER.len_utf8()))
    });
    // A character that is cut off at the end becomes U+FFFD too.
    let mut text = 2;
    let mut sizes = widths.zip(1usize..).map(|(width, count)| {
        text += width;
        text + count.div_ceil(3) * 4
    });
    sizes.position(|size| size > room).map_or(bytes.len(), |end| end.max(1))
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
pub(crate) fn fit(text: &str, room: usize) -> &str {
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

/// As [`fit`], with a mark where it is cut.
pub(crate) fn shortened(text: &str, room: usize) -> String {
    let shown = fit(text, room);
    if shown.len() < text.len() { format!("{shown}…") } else { shown.to_owned() }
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
        assert_eq!(Excerpt::tail(&"€uro".as_bytes()[1..], 99).content, "uro");
        assert_eq!(decoded(&Excerpt::tail(b"\x80\xff", 99)), b"\x80\xff");
    }

    #[test]
    fn base64_and_its_readable_copy_share_the_room() {
        let page = Excerpt::head(&b"caf\xe9 au lait\n".repeat(100), false, 500);
        assert!((490..=500).contains(&page.json_bytes()), "{page:?}");
        let mut result = serde_json::json!({"content": page.content, "encoding": page.encoding});
        add_readable_text(&mut result);
        assert!(result["contentText"].as_str().unwrap().starts_with("caf\u{fffd} au lait\n"));
        assert_eq!(readable(b"\x7fELF\x02\x01\x01\0\0\0"), None);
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
