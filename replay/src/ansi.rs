//! Splitting a host's output into text and changes of style. Any other escape sequence stays text, so that it can be
//! spelled out and hides nothing.

use anstyle_parse::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;
const LONGEST_SEQUENCE: usize = 67;

#[derive(Debug, PartialEq)]
pub enum Part {
    /// With LF in place of CR LF.
    Text(String),
    /// An SGR sequence as it was written, and its codes. Each has its arguments after it, as in `[38, 5, 21]`.
    Style { written: String, codes: Vec<Vec<u16>> },
}

/// For one stream. It gives the same text and styles wherever the chunks end.
#[derive(Default)]
pub struct Splitter {
    held: Vec<u8>,
}

impl Splitter {
    /// Unless these are the `last` bytes, an end that the next ones may complete is held back.
    pub fn feed(&mut self, bytes: &[u8], last: bool) -> Vec<Part> {
        let mut bytes = [&self.held, bytes].concat();
        let (mut parts, mut done, mut end) = (Vec::new(), 0, bytes.len());
        for start in memchr::memchr_iter(ESCAPE, &bytes) {
            match read_sequence(&bytes[start..]) {
                (Sequence::Unfinished, _) if !last => end = start,
                (Sequence::Unfinished | Sequence::Other, _) => {}
                (sequence, length) => {
                    parts.extend(text(&bytes[done..start]));
                    done = start + length;
                    if let Sequence::Style(codes) = sequence {
                        parts.push(Part::Style { written: String::from_utf8_lossy(&bytes[start..done]).into(), codes });
                    }
                }
            }
        }
        if !last && end == bytes.len() {
            end -= if bytes.ends_with(b"\r") { 1 } else { cut_character(&bytes) };
        }
        self.held = bytes.split_off(end);
        parts.extend(text(&bytes[done..]));
        parts
    }
}

fn text(bytes: &[u8]) -> Option<Part> {
    (!bytes.is_empty()).then(|| Part::Text(String::from_utf8_lossy(bytes).replace("\r\n", "\n")))
}

/// How many bytes at the end begin a character that is not whole.
fn cut_character(bytes: &[u8]) -> usize {
    let is_cut =
        |end: &[u8]| str::from_utf8(end).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none());
    (1..=bytes.len().min(3)).find(|count| is_cut(&bytes[bytes.len() - count..])).unwrap_or(0)
}

#[derive(PartialEq)]
enum Sequence {
    Unfinished,
    Style(Vec<Vec<u16>>),
    /// Compilers and `grep` send one with each colour. Nothing is there to erase.
    EraseToEndOfLine,
    Other,
}

/// What the escape at the start of `bytes` begins, and how long that is.
fn read_sequence(bytes: &[u8]) -> (Sequence, usize) {
    let (mut parser, mut found): (Parser, _) = (Parser::default(), Sequence::Unfinished);
    for (index, &byte) in bytes.iter().enumerate() {
        // A terminal passes over other bytes within a sequence, which would hide them.
        if index >= LONGEST_SEQUENCE || (index == 1 && byte != b'[') || (index > 1 && !byte.is_ascii_graphic()) {
            return (Sequence::Other, 0);
        }
        parser.advance(&mut found, byte);
        if found != Sequence::Unfinished {
            return (found, index + 1);
        }
    }
    (found, bytes.len())
}

impl Perform for Sequence {
    fn print(&mut self, _: char) {
        *self = Self::Other;
    }

    fn csi_dispatch(&mut self, parameters: &Params, intermediates: &[u8], is_too_long: bool, action: u8) {
        *self = match action {
            _ if is_too_long || !intermediates.is_empty() => Self::Other,
            b'm' => Self::Style(codes(parameters)),
            b'K' if parameters.iter().eq([[0]]) => Self::EraseToEndOfLine,
            _ => Self::Other,
        };
    }
}

/// The arguments of a colour follow it either after colons, or as further parameters.
fn codes(parameters: &Params) -> Vec<Vec<u16>> {
    let (mut codes, mut parameters) = (Vec::new(), parameters.iter());
    while let Some(parameter) = parameters.next() {
        let mut code = parameter.to_vec();
        if let [38 | 48 | 58] = parameter {
            let model = parameters.next().unwrap_or_default();
            let arguments = parameters.by_ref().take(if model == [2] { 3 } else { 1 });
            code.extend(model.iter().chain(arguments.flatten()));
        }
        codes.push(code);
    }
    codes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_hides_within_a_sequence() {
        for text in ["\x1b[3é1m", "\x1b[3\n1m", "\x1b[3\x7f1m", "\x1b[?1m", "\x1b[1?m!", "\x1b]0;title", "\x1b[1K"] {
            assert_eq!(Splitter::default().feed(text.as_bytes(), false), [Part::Text(text.into())]);
        }
    }
}
