//! Making others' text safe to look at, in a terminal, on a page or in an export.

use std::fmt::Write as _;

use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// `text` on one line, with all that is invisible or that moves other text spelled out.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\n' => shown.push('↵'),
            _ if is_hidden(letter) => drop(write!(shown, "<U+{:04X}>", u32::from(letter))),
            _ => shown.push(letter),
        }
    }
    shown
}

/// Its first `characters`, and `…` if there were more.
pub fn shortened(text: &str, characters: usize) -> String {
    let start = text.char_indices().nth(characters).and_then(|(end, _)| text.get(..end));
    start.map_or_else(|| text.into(), |start| format!("{start}…"))
}

/// JSON escapes only the lowest control characters by itself. `json` has no white space outside its strings.
pub fn escape_hidden_in_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if is_hidden(letter) {
            escaped.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

pub fn is_hidden(letter: char) -> bool {
    if letter.is_ascii() {
        return letter.is_ascii_control();
    }
    // Variation selectors, fillers and the like are marks or letters by category, and draw nothing.
    let blank = matches!(letter, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    blank
        || matches!(
            get_general_category(letter),
            Category::Control
                | Category::Format
                | Category::LineSeparator
                | Category::ParagraphSeparator
                | Category::SpaceSeparator
                | Category::PrivateUse
                | Category::Unassigned
        )
}
