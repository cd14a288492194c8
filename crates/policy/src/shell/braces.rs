//! One list in braces, as in `/etc/{hosts,fstab}` or `{1..3}`. bash makes a word of each item, and dash does not.

use super::{
    line::{Obstacle, Reader},
    word::{self, BRACE, HOME},
};

const MAX_ITEMS: usize = 32;
const MAX_WORD: usize = 1 << 10;

impl Reader<'_> {
    /// A word that may hold such a list. The brace stays in it as a mark.
    pub(super) fn word_or_list(&mut self) -> Result<String, Obstacle> {
        let length = self.rest.find(|c| !word::is_inert(c) && !"~*{}".contains(c)).unwrap_or(self.rest.len());
        let (written, rest) = self.rest.split_at(length);
        let Some(list) = marked(written).filter(|_| self.ends_word(rest)) else { return self.word() };
        self.rest = rest;
        Ok(list)
    }
}

fn marked(written: &str) -> Option<String> {
    let in_home = written.strip_prefix('~').filter(|path| path.starts_with('/'));
    let text = in_home.unwrap_or(written);
    let (before, rest) = text.split_once('{')?;
    let (items, after) = rest.split_once('}')?;
    // Outside a flag, `=` could make an assignment or one of zsh's expansions.
    let is_plain = |part: &str| !part.contains(['~', '{', '}']) && (before.starts_with("--") || !part.contains('='));
    // Shells disagree on whether an empty item alone is a word.
    let makes_words = items.split(',').all(|item| !item.is_empty()) || !before.is_empty();
    let is_list = (2..=MAX_ITEMS).contains(&items.split(',').count()) && !items.contains("..");
    let is_list = is_list || range(items).is_some();
    (is_list && makes_words && text.len() <= MAX_WORD && [before, items, after].into_iter().all(is_plain)).then(|| {
        let mut marked = String::from_iter(in_home.map(|_| HOME));
        text.chars().for_each(|c| word::push_unquoted(&mut marked, c));
        marked
    })
}

/// Rising, and without leading zeros.
fn range(items: &str) -> Option<Vec<String>> {
    let number = |text: &str| text.parse::<u16>().ok().filter(|number| number.to_string() == text);
    let (first, last) = items.split_once("..")?;
    let numbers = number(first)?..=number(last)?;
    (2..=MAX_ITEMS).contains(&numbers.len()).then(|| numbers.map(|number| number.to_string()).collect())
}

/// The words as bash reads them, and as dash does. None if they hold no list.
pub fn readings(words: &[String]) -> Option<[Vec<String>; 2]> {
    let expanded = |word: &String| {
        let list = word.split_once(BRACE).and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        let Some((before, (items, after))) = list else { return vec![word.clone()] };
        let items = range(items).unwrap_or_else(|| items.split(',').map(Into::into).collect());
        items.iter().map(|item| format!("{before}{item}{after}")).collect()
    };
    let unchanged = words.iter().map(|word| word.replace(BRACE, "{"));
    words
        .iter()
        .any(|word| word.contains(BRACE))
        .then(|| [words.iter().flat_map(expanded).collect(), unchanged.collect()])
}
