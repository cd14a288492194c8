//! From a host's bytes to coloured text. Only colours are obeyed: whatever would move the cursor, erase or conceal is
//! spelled out or ignored, so everything that was recorded can be seen.

use sshledger_replay::{
    ansi::{Part, Splitter},
    visible::{is_hidden, visible},
};

const COLOURS: [&str; 8] = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

/// Classes, and text.
pub type Run = (String, String);

/// For one stream.
pub struct Painter {
    class: &'static str,
    pen: Pen,
    splitter: Splitter,
}

#[derive(Default)]
struct Pen {
    colour: Option<&'static str>,
    weight: Option<&'static str>,
    italic: bool,
    underline: bool,
    /// Any background is the same faint one, so that no text can be given the colour of its background.
    inverse: bool,
}

impl Painter {
    pub fn new(class: &'static str) -> Self {
        Self { class, pen: Pen::default(), splitter: Splitter::default() }
    }

    pub fn paint(&mut self, data: &[u8], last: bool) -> Vec<Run> {
        let mut runs = Vec::new();
        for part in self.splitter.feed(data, last) {
            match part {
                Part::Text(text) => self.write(&mut runs, &text),
                Part::Style { codes, .. } => codes.iter().for_each(|code| self.pen.apply(code)),
            }
        }
        runs
    }

    fn write(&self, runs: &mut Vec<Run>, text: &str) {
        let Pen { colour, weight, italic, underline, inverse } = self.pen;
        let flags = [italic.then_some("italic"), underline.then_some("underline"), inverse.then_some("inverse")];
        let classes: Vec<_> = [Some(self.class), colour, weight].into_iter().chain(flags).flatten().collect();
        let classes = classes.join(" ");
        for letter in text.chars() {
            let spelled = is_hidden(letter) && !matches!(letter, '\n' | '\t');
            let classes = if spelled { "spelled" } else { classes.trim() };
            if runs.last().is_none_or(|(last, _)| last != classes) {
                runs.push((classes.into(), String::new()));
            }
            match runs.last_mut() {
                // Each state of a progress bar gets a line.
                Some((_, text)) if letter == '\r' => *text += &(visible("\r") + "\n"),
                Some((_, text)) if spelled => *text += &visible(&letter.to_string()),
                Some((_, text)) => text.push(letter),
                None => {}
            }
        }
    }
}

impl Pen {
    fn apply(&mut self, code: &[u16]) {
        match *code {
            [0] => *self = Self::default(),
            [1] => self.weight = Some("bold"),
            [2] => self.weight = Some("dim"),
            [22] => self.weight = None,
            [code @ (3 | 23)] => self.italic = code == 3,
            [code @ (4 | 24), ..] => self.underline = code == 4,
            [code @ (30..=37 | 90..=97)] => self.colour = COLOURS.get(usize::from(code % 10)).copied(),
            [38, ref arguments @ ..] => self.colour = nearest(arguments),
            [39] => self.colour = None,
            [7 | 40..=48 | 100..=107, ..] => self.inverse = true,
            [27 | 49] => self.inverse = false,
            _ => {}
        }
    }
}

/// Of the eight, to one of 256 colours or to red, green and blue.
fn nearest(arguments: &[u16]) -> Option<&'static str> {
    let levels = match *arguments {
        [5, index @ ..16] => return COLOURS.get(usize::from(index % 8)).copied(),
        [5, index @ ..232] => [(index - 16) / 36, (index - 16) / 6 % 6, (index - 16) % 6],
        [2, .., red, green, blue] => [red, green, blue],
        _ => return None,
    };
    let brightest = levels.into_iter().max()?;
    let bits = levels.into_iter().rev().fold(0, |bits, level| bits << 1 | usize::from(level > brightest / 3 * 2));
    COLOURS.get(bits).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn painted(pieces: &[&[u8]]) -> Vec<(String, char)> {
        let mut painter = Painter::new("");
        let runs = pieces.iter().enumerate().flat_map(|(index, piece)| painter.paint(piece, index + 1 == pieces.len()));
        runs.flat_map(|(classes, text)| text.chars().map(|letter| (classes.clone(), letter)).collect::<Vec<_>>())
            .collect()
    }

    #[test]
    fn colours_are_obeyed_and_nothing_else() {
        let text = "\x1b[1;31m\x1b[Ka\x1b[0;38;5;21mb\x1b[38:2::0:200:0mc\x1b[m\x1b[8md\r\n\x1b[2J\u{202e}";
        let expected = [
            ("red bold", "a"),
            ("blue", "b"),
            ("green", "c"),
            ("", "d\n"),
            ("spelled", "<U+001B>"),
            ("", "[2J"),
            ("spelled", "<U+202E>"),
        ];
        assert_eq!(
            Painter::new("").paint(text.as_bytes(), true),
            expected.map(|(classes, text)| (classes.into(), text.into()))
        );
    }

    #[test]
    fn a_cut_anywhere_changes_nothing() {
        let bytes = ["é\x1b[32;4m日\r\n\x1b[0m😀\r\x1b]0;t\x07".as_bytes(), b"\xe6x\xff\x1b[3"].concat();
        for cut in 0..bytes.len() {
            assert_eq!(painted(&[&bytes[..cut], &bytes[cut..]]), painted(&[&bytes]), "at {cut}");
        }
    }
}
