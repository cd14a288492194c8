//! Secrets that are found by their value.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError};
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::{ExposeSecret, SecretString, zeroize::Zeroizing};

/// A shorter value counts only as a word of its own, since it is also part of many others.
pub const SHORTEST_WITHIN_A_WORD: usize = 8;
/// A shorter stretch of base64 would match by chance.
const SHORTEST_BASE64_STRETCH: usize = 6;
/// Between two characters of base64 or hex: a line break, and the indentation after it.
const LONGEST_BREAK: usize = 16;

pub struct Known {
    pub value: SecretString,
    /// That of a named secret. Without one, the mask is `[REDACTED]`.
    pub name: Option<String>,
    /// The command was given it, so it is found at any length, and also in its encodings.
    pub is_given: bool,
}

#[derive(Clone, Copy)]
enum Encoding {
    Base64,
    Hex,
    /// Any of its bytes may be percent-encoded, or escaped with a backslash.
    Escaped,
}

struct Encoded {
    known: usize,
    encoding: Encoding,
    text: Zeroizing<Vec<u8>>,
}

enum Match {
    Ends(usize),
    /// The text ends first.
    Unfinished,
    Differs,
}

pub(crate) struct KnownValues {
    pub values: Vec<Known>,
    literals: AhoCorasick,
    encoded: Vec<Encoded>,
}

impl Known {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.value.expose_secret().as_bytes()
    }

    fn only_as_a_word(&self) -> bool {
        !self.is_given && self.bytes().len() < SHORTEST_WITHIN_A_WORD
    }
}

impl KnownValues {
    pub fn new(mut values: Vec<Known>) -> Result<Self, BuildError> {
        values.retain(|known| !known.bytes().is_empty());
        // Left to choose, the library builds a table that is hundreds of times the size of the secrets.
        let literals =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(values.iter().map(Known::bytes))?;
        let given = values.iter().enumerate().filter(|(_, known)| known.is_given);
        let encoded = given.flat_map(|(index, known)| {
            encodings(known.bytes()).map(move |(encoding, text)| Encoded { known: index, encoding, text: text.into() })
        });
        Ok(Self { encoded: encoded.collect(), literals, values })
    }

    /// No match is longer, with the byte after it that shows it to be a word.
    pub fn longest(&self) -> usize {
        let encoded = self.encoded.iter().map(|encoded| encoded.text.len() * 4);
        encoded.chain(self.values.iter().map(|known| known.bytes().len() + 1)).max().unwrap_or(0)
    }

    /// Each place with the index of its value. Places can overlap.
    pub fn find(&self, text: &[u8], mut found: impl FnMut(Range<usize>, usize)) {
        if self.values.is_empty() {
            return;
        }
        let is_letter = |at: Option<usize>| at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        for place in self.literals.find_overlapping_iter(text) {
            let index = place.pattern().as_usize();
            let is_in_a_word = is_letter(place.start().checked_sub(1)) || is_letter(Some(place.end()));
            if !(is_in_a_word && self.values[index].only_as_a_word()) {
                found(place.range(), index);
            }
        }
        for encoded in &self.encoded {
            let mut from = 0;
            for start in encoded.starts(text) {
                if start >= from
                    && let Match::Ends(length) = encoded.at_start_of(&text[start..])
                {
                    from = start + length;
                    found(start..from, encoded.known);
                }
            }
        }
    }

    /// Where the longest end of `text` begins that more text could make into a match, or out of one.
    pub fn unfinished(&self, text: &[u8]) -> Option<usize> {
        let literal = self.values.iter().filter_map(|known| {
            let value = known.bytes();
            let from = (text.len() + usize::from(!known.only_as_a_word())).saturating_sub(value.len());
            let mut starts = memchr::memchr_iter(*value.first()?, text.get(from..)?).map(|at| from + at);
            starts.find(|at| value.starts_with(&text[*at..]))
        });
        let encoded = self.encoded.iter().filter_map(|encoded| {
            let from = text.len().saturating_sub(encoded.text.len() * 4);
            let mut starts = encoded.starts(&text[from..]).map(|at| from + at);
            starts.find(|at| matches!(encoded.at_start_of(&text[*at..]), Match::Unfinished))
        });
        literal.chain(encoded).min()
    }
}

fn encodings(value: &[u8]) -> impl Iterator<Item = (Encoding, Vec<u8>)> {
    let whole = [&b""[..], b"\n"].map(|end| BASE64_STANDARD.encode([value, end].concat()).into_bytes());
    // Within other data, it has one of three alignments. The characters at its edges also depend on its neighbours.
    let within = (0..3).filter_map(move |before| {
        let encoded = BASE64_STANDARD.encode([&[0; 2][..before], value].concat()).into_bytes();
        let stretch = encoded.get((before * 4).div_ceil(3)..(before + value.len()) * 4 / 3)?;
        (stretch.len() >= SHORTEST_BASE64_STRETCH).then(|| stretch.to_vec())
    });
    let base64 = whole.into_iter().chain(within).map(|text| (Encoding::Base64, text));
    base64.chain([(Encoding::Hex, hex::encode(value).into_bytes()), (Encoding::Escaped, value.to_vec())])
}

impl Encoded {
    fn starts<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = usize> + use<'a> {
        let first = self.text.first().copied().unwrap_or_default();
        let (second, third) = match self.encoding {
            Encoding::Base64 => (url_safe(first), first),
            Encoding::Hex => (first.to_ascii_uppercase(), first),
            Encoding::Escaped => (b'%', if first == b' ' { b'+' } else { b'\\' }),
        };
        memchr::memchr3_iter(first, second, third, text)
    }

    fn at_start_of(&self, text: &[u8]) -> Match {
        let mut at = 0;
        for (index, &wanted) in self.text.iter().enumerate() {
            if index > 0 && !matches!(self.encoding, Encoding::Escaped) {
                at += text[at..].iter().take(LONGEST_BREAK).take_while(|byte| byte.is_ascii_whitespace()).count();
            }
            let Some(&byte) = text.get(at) else { return Match::Unfinished };
            at += match self.encoding {
                Encoding::Base64 if byte == wanted || byte == url_safe(wanted) => 1,
                Encoding::Hex if byte.eq_ignore_ascii_case(&wanted) => 1,
                Encoding::Base64 | Encoding::Hex => return Match::Differs,
                Encoding::Escaped => match escaped(&text[at..], wanted) {
                    Match::Ends(length) => length,
                    other => return other,
                },
            };
        }
        Match::Ends(at)
    }
}

fn url_safe(character: u8) -> u8 {
    match character {
        b'+' => b'-',
        b'/' => b'_',
        other => other,
    }
}

/// How `text` starts with the byte `wanted`.
fn escaped(text: &[u8], wanted: u8) -> Match {
    let digits = [wanted >> 4, wanted & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    match *text {
        [b'%', high, low, ..] if [high, low].eq_ignore_ascii_case(&digits) => Match::Ends(3),
        [b'\\', byte, ..] if (byte == wanted && !byte.is_ascii_alphanumeric()) || (byte, wanted) == (b'n', b'\n') => {
            Match::Ends(2)
        }
        [byte, ..] if byte == wanted || (byte, wanted) == (b'+', b' ') => Match::Ends(1),
        [b'%' | b'\\'] => Match::Unfinished,
        [b'%', high] if high.eq_ignore_ascii_case(&digits[0]) => Match::Unfinished,
        _ => Match::Differs,
    }
}
