//! A word is a string with its quotes removed, in which marks stand for what the shell will fill in.
//!
//! The marks are Unicode noncharacters, and a request that holds one itself counts as unparsable. They pass through
//! a second parse as ordinary letters, which is what `sh -c "cat $HOME/x"` needs.

/// `~` or `$HOME`.
pub const HOME: char = '\u{FDD0}';
/// `$?`.
pub const STATUS: char = '\u{FDD1}';
/// An unquoted `*`.
pub const STAR: char = '\u{FDD2}';
/// An unquoted `?` or `[…]`. It is taken to match whatever `*` would.
pub const WILD: char = '\u{FDD3}';
/// An unquoted `{`, until braces are expanded.
pub const BRACE: char = '\u{FDD4}';
/// An unquoted `[`, until its `]` is found.
pub const BRACKET: char = '\u{FDD5}';
/// These two enclose the name of a variable, or nothing for any other expansion.
pub const OPEN: char = '\u{FDD6}';
pub const CLOSE: char = '\u{FDD7}';

pub const GLOB: [char; 2] = [STAR, WILD];

pub fn is_mark(c: char) -> bool {
    (HOME..=CLOSE).contains(&c)
}

pub fn is_literal(word: &str) -> bool {
    word.is_ascii() || !word.contains(is_mark)
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether it means the same in a variable's value with and without quotes.
pub fn is_inert(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-./:@+,=".contains(c)
}

pub fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| is_name(name.strip_suffix('+').unwrap_or(name)))
}

pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// The letters of a word such as `-rf`; none for any other word.
pub fn short_options(word: &str) -> &str {
    word.strip_prefix('-').filter(|letters| !letters.starts_with('-')).unwrap_or("")
}

pub fn variable(name: &str) -> String {
    if name == "HOME" { HOME.into() } else { format!("{OPEN}{name}{CLOSE}") }
}

/// Appends a character that stood outside quotes. [`finish`] completes the word.
pub fn push_unquoted(word: &mut String, c: char) {
    word.push(match c {
        '*' => STAR,
        '?' => WILD,
        '{' => BRACE,
        '[' => BRACKET,
        _ => c,
    });
}

/// Settles which brackets are globs and which are text.
pub fn finish(word: String) -> String {
    if word.is_ascii() {
        return word;
    }
    let component = |text: &str| match text.split_once(BRACKET) {
        Some((before, rest)) => match rest.rsplit_once(']') {
            // An expansion inside can split the word, so it must stay in sight.
            Some((inside, after)) if inside.contains([HOME, OPEN]) => format!("{before}{WILD}{inside}{after}"),
            Some((_, after)) => format!("{before}{WILD}{after}"),
            None => text.to_owned(),
        },
        None => text.to_owned(),
    };
    word.split('/').map(component).collect::<Vec<_>>().join("/").replace(BRACKET, "[").replace(BRACE, "{")
}

/// A word for people to read.
pub fn show(word: &str) -> String {
    let mut shown = String::with_capacity(word.len());
    for c in word.chars() {
        match c {
            HOME => shown.push('~'),
            STATUS => shown.push_str("$?"),
            STAR => shown.push('*'),
            WILD => shown.push('?'),
            OPEN => shown.push_str("${"),
            CLOSE => shown.push('}'),
            _ => shown.push(c),
        }
    }
    shown
}

/// Shell text that reads back as this argument, whatever it holds.
pub fn quote_literal(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Shell text that reads back as this plain word.
pub fn quote(word: &str) -> String {
    if word.is_empty() {
        return quote_literal(word);
    }
    let literal = |text: &str| if text.is_empty() { String::new() } else { quote_literal(text) };
    let piece = |piece: &str| match (piece.strip_suffix(HOME), piece.strip_suffix(STATUS)) {
        (Some(text), _) => literal(text) + "${HOME}",
        (_, Some(text)) => literal(text) + "$?",
        _ => literal(piece),
    };
    let quoted: String = word.split_inclusive([HOME, STATUS]).map(piece).collect();
    match quoted.strip_prefix("${HOME}") {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("~{rest}"),
        _ => quoted,
    }
}
