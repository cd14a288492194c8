//! Turning what a host printed into text that is safe to put on a terminal: colours pass, and nothing else acts.

use sshledger_replay::ansi::{Part, Splitter};

use crate::cli::output::visible;

/// One stream of one call. Lines end in CR LF, as on a terminal.
#[derive(Default)]
pub struct Screen(Splitter);

impl Screen {
    pub fn feed(&mut self, bytes: &[u8]) -> String {
        render(self.0.feed(bytes, false))
    }

    pub fn finish(&mut self) -> String {
        render(self.0.feed(&[], true))
    }
}

fn render(parts: Vec<Part>) -> String {
    let mut shown = String::new();
    for part in parts {
        match part {
            Part::Style { written, codes } if codes.iter().all(|code| is_harmless(code)) => shown += &written,
            Part::Style { written: text, .. } | Part::Text(text) => push_text(&mut shown, &text),
        }
    }
    shown
}

/// A carriage return begins a new line too, so that nothing is written over.
fn push_text(shown: &mut String, text: &str) {
    for part in text.split_inclusive(['\n', '\r', '\t']) {
        let plain = part.trim_end_matches(['\n', '\r', '\t']);
        *shown += &visible(plain);
        *shown += match &part[plain.len()..] {
            "\n" | "\r" => "\r\n",
            tab_or_nothing => tab_or_nothing,
        };
    }
}

/// Colours, weights and underlines. Not blinking, hidden text, or another character set.
fn is_harmless(code: &[u16]) -> bool {
    matches!(
        code,
        [0..=4 | 7 | 9 | 21..=25 | 27..=37 | 39..=47 | 49 | 59 | 90..=97 | 100..=107]
            | [4, _]
            | [38 | 48, 5, _]
            | [38 | 48, 2, _, _, _]
            | [38 | 48, 2, 0, _, _, _]
    )
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn shown(bytes: &[u8], piece: usize) -> String {
        let mut screen = Screen::default();
        let text: String = bytes.chunks(piece).map(|piece| screen.feed(piece)).collect();
        text + &screen.finish()
    }

    #[test]
    fn colours_pass_and_the_rest_is_spelled_out_wherever_the_chunks_end() {
        let printed =
            "\x1b[01;31m\x1b[Kré日\x1b[m\x1b[38;5;8m\ta\r\nb\rc\x1b[2J\x1b]52;c;eA==\x07\x1b[1;08m\u{9b}\x08\x1b[";
        let expected = "\x1b[01;31mré日\x1b[m\x1b[38;5;8m\ta\r\nb\r\nc<U+001B>[2J<U+001B>]52;c;eA==<U+0007>\
                        <U+001B>[1;08m<U+009B><U+0008><U+001B>[";
        for piece in 1..=printed.len() {
            assert_eq!(shown(printed.as_bytes(), piece), expected, "in pieces of {piece}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_colours_tabs_and_line_ends_reach_the_terminal(
            bytes in prop::collection::vec(prop::sample::select(b"\x1b\x1b[[]13;:mmKJ\r\n\x07\xc2\x9b\xff".as_slice()), 0..40),
            piece in 1..8usize,
        ) {
            static ALLOWED: LazyLock<regex::Regex> = LazyLock::new(|| regex::Regex::new(r"\x1b\[[0-9;:]*m|\r\n").unwrap());
            let text = shown(&bytes, piece);
            prop_assert!(!ALLOWED.replace_all(&text, " ").contains(char::is_control), "{text:?}");
        }
    }
}
