//! The words that a command may get once the shell has filled in variables and substitutions.
//!
//! A word that is not known is described by a glob, so that it is checked as a glob in the same place would be.

use super::Miss;
use crate::shell::word::{self, CLOSE, GLOB, HOME, OPEN, STAR, STATUS, WILD};

const MAX_ITEMS: usize = 256;
const SIZE_OF_A_WORD: usize = 16;
const MAX_WORD: usize = 8 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word {
    /// With the marks of a glob where it is not known, and that of `$?` for any number.
    pub text: String,
    pub kind: Kind,
    /// It stands for one or more words.
    pub many: bool,
    /// Its first character is not known, and may be a dash.
    pub may_be_flag: bool,
}

/// From the best known to the least.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    #[default]
    Written,
    /// A number, a date or an id that a program printed.
    Printed,
    /// The name of a file, which may hold blanks.
    File,
    /// The same, at any depth below this directory.
    Found(String),
    /// What follows a blank or a line break in the name of a file.
    Piece,
    /// The agent can make it any text.
    Anything,
}

/// What a command prints, or a variable holds.
#[derive(Clone, Debug)]
pub struct Output {
    /// Each item is one of these.
    pub items: Vec<Word>,
    pub layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    One,
    Lines,
    /// A line may have several items.
    Blanks,
    /// A NUL ends each item.
    Nuls,
}

impl Word {
    pub fn written(text: &str) -> Self {
        Self { text: text.into(), kind: Kind::Written, many: text.contains(GLOB), may_be_flag: text.starts_with(GLOB) }
    }

    pub fn printed(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: Kind::Printed, ..Self::default() }
    }

    pub fn unknown(kind: Kind) -> Self {
        Self { text: STAR.into(), kind, many: false, may_be_flag: true }
    }

    /// One of the words that it stands for.
    pub fn one(&self) -> Self {
        let is_glob = self.kind == Kind::Written && self.many;
        Self { kind: if is_glob { Kind::File } else { self.kind.clone() }, many: false, ..self.clone() }
    }

    /// Its text is all there is to know, but for the home directory.
    pub fn is_known(&self) -> bool {
        self.kind == Kind::Written && !self.text.contains([STAR, WILD, STATUS])
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Or nothing at all.
    pub fn is_number(&self) -> bool {
        let digits = self.text.strip_prefix('-').filter(|digits| !digits.is_empty()).unwrap_or(&self.text);
        digits.chars().all(|c| c.is_ascii_digit() || c == STATUS)
    }

    /// What it counts for against the room of a line.
    pub fn size(&self) -> usize {
        self.text.len() + SIZE_OF_A_WORD
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Found(_))
    }

    /// What it starts with for certain.
    pub fn start(&self) -> &str {
        self.text.split(GLOB).next().unwrap_or_default()
    }

    pub fn refuse(&self) -> Miss {
        match self.kind {
            Kind::Written if self.may_be_flag => Miss::FileName,
            Kind::Piece => Miss::FileName,
            Kind::Anything => Miss::Computed,
            _ => Miss::Argument(word::show(&self.text)),
        }
    }

    fn and(&self, next: &Self) -> Self {
        if self.is_empty() || next.is_empty() {
            return if self.is_empty() { next.clone() } else { self.clone() };
        }
        let (text, kind) = (format!("{}{}", self.text, next.text), self.kind.clone().max(next.kind.clone()));
        // It cannot be told how deep a found file lies, or how far up `..` leads from an unknown name.
        let is_lost = matches!(kind, Kind::Found(_)) || (kind != Kind::Written && crate::path::climbs(&text));
        if text.len() > MAX_WORD {
            return Self { many: true, ..Self::unknown(Kind::Anything) };
        }
        let kind = if is_lost { Kind::Anything } else { kind };
        Self { text, kind, many: self.many || next.many, may_be_flag: self.may_be_flag }
    }

    /// With `item` in place of each `mark`.
    pub fn replace(&self, mark: &str, item: &Self) -> Self {
        let mut pieces = self.text.split(mark).map(Self::written);
        let first = pieces.next().unwrap_or_default();
        pieces.fold(first, |word, piece| word.and(item).and(&piece))
    }

    /// As the shell passes it on from an expansion without quotes: its own blanks and wildcards take effect.
    pub fn unquoted(&self) -> Self {
        let is_inert = self.text.chars().all(|c| word::is_inert(c) || [HOME, STATUS, STAR, WILD].contains(&c));
        let word = if is_inert { self.clone() } else { Self::unknown(Kind::Anything) };
        Self { many: word.kind > Kind::Printed, ..word }
    }
}

impl Output {
    pub fn anything() -> Self {
        Self::one_of(vec![Word::unknown(Kind::Anything)])
    }

    pub fn one_of(items: Vec<Word>) -> Self {
        Self { items, layout: Layout::One }
    }

    /// Of a program, which may also fail and print nothing.
    pub fn of(items: impl IntoIterator<Item = Word>, layout: Layout) -> Self {
        let mut items: Vec<Word> = items.into_iter().chain([Word::default()]).collect();
        if layout != Layout::Nuls && items.iter().any(Word::is_file) {
            items.push(Word::unknown(Kind::Piece));
        }
        Self { items, layout }
    }

    /// Of a command that takes several forms.
    pub fn any_of(outputs: Vec<Self>) -> Self {
        let layout = outputs.iter().map(|output| output.layout).max().unwrap_or(Layout::One);
        let is_mixed = layout == Layout::Nuls && outputs.iter().any(|output| output.layout != layout);
        let mut items: Vec<Word> = outputs.into_iter().flat_map(|output| output.items).collect();
        items.sort();
        items.dedup();
        if is_mixed || items.is_empty() || items.len() > MAX_ITEMS { Self::anything() } else { Self { items, layout } }
    }

    /// Nothing but line breaks.
    pub fn is_blank(&self) -> bool {
        self.items.iter().all(Word::is_empty)
    }

    /// For a reader that takes no NUL for the end of an item.
    pub fn as_text(&self) -> Self {
        if self.layout == Layout::Nuls { Self::anything() } else { self.clone() }
    }
}

/// A command so far, and the word that is being put together.
#[derive(Clone, Default)]
struct Form {
    words: Vec<Word>,
    open: Word,
    /// Without quotes, an empty word is no word.
    is_quoted: bool,
    /// The open word may be split at a blank in a file's name.
    splits: bool,
}

/// Each form that these words may take. `value` gives that of a variable, or of a substitution by its number.
pub fn expand(
    written: &[String],
    room: &mut usize,
    value: impl Fn(&str) -> Result<Output, Miss>,
) -> Result<Vec<Vec<Word>>, Miss> {
    let mut forms = vec![Form::default()];
    let written_size: usize = written.iter().map(|text| text.len() + SIZE_OF_A_WORD).sum();
    for text in written {
        // Brackets and braces would make a pattern of the value.
        let is_pattern = text.contains(WILD) || (text.contains('{') && !text.contains([' ', '"']));
        for piece in text.split_inclusive(CLOSE) {
            let (literal, name) = piece.split_once(OPEN).map_or((piece, None), |(text, name)| (text, Some(name)));
            forms.iter_mut().for_each(|form| form.open = form.open.and(&Word::written(literal)));
            let Some(name) = name.map(|name| name.trim_end_matches(CLOSE)) else { continue };
            let is_quoted = name.starts_with('"');
            let mut output = value(name.trim_start_matches('"'))?.as_text();
            if is_pattern || (!is_quoted && text.contains(['{', '['])) {
                output = Output::anything();
            }
            // Each form so far is copied for each item, and still has the rest of the command to take in.
            let longest = output.items.iter().map(Word::size).max().unwrap_or_default();
            let size: usize = forms.iter().map(|form| form.size() + longest + written_size).sum();
            *room = room.checked_sub(size * output.items.len()).ok_or(Miss::TooMany)?;
            forms = forms.iter().flat_map(|form| form.with(&output, is_quoted)).collect();
        }
        forms = forms.into_iter().flat_map(|form| form.closed(text)).collect();
    }
    Ok(forms.into_iter().map(|form| form.words).collect())
}

impl Form {
    fn size(&self) -> usize {
        self.words.iter().chain([&self.open]).map(Word::size).sum()
    }

    fn with(&self, output: &Output, is_quoted: bool) -> Vec<Self> {
        let mut forms = Vec::new();
        for item in &output.items {
            let item = if is_quoted { item.clone() } else { item.unquoted() };
            let splits = self.splits || (!is_quoted && item.is_file());
            let open = self.open.and(&item);
            let form = Self { words: self.words.clone(), open, is_quoted: self.is_quoted || is_quoted, splits };
            if !is_quoted && output.layout != Layout::One && !item.is_empty() {
                // The text before the expansion joins its first item, and the text after it the last.
                let words = [form.words.clone(), vec![form.open.clone(), Word { many: true, ..item.clone() }]].concat();
                forms.push(Self { words, open: item, ..form.clone() });
            }
            forms.push(form);
        }
        forms
    }

    fn closed(self, written: &str) -> Vec<Self> {
        let Self { mut words, open, is_quoted, splits } = self;
        let closed = |words| Self { words, ..Self::default() };
        // The reader keeps no trace of empty quotes, so `""$a` counts both ways.
        let mut forms =
            Vec::from_iter((open.is_empty() && !is_quoted && !written.is_empty()).then(|| closed(words.clone())));
        words.push(open);
        words.extend(splits.then(|| Word { many: true, ..Word::unknown(Kind::Piece) }));
        forms.push(closed(words));
        forms
    }
}
