//! One simple command, with those that it runs in turn: behind `sudo`, `timeout`, `xargs` and `find -exec`.

use super::{
    Miss,
    arguments::{self, Shown},
    catalogue::Catalogue,
    find, outputs,
    words::{Kind, Layout, Output, Word},
};
use crate::shell::{
    line,
    word::{self, GLOB, STATUS},
};

/// Programs behind each other.
const MAX_DEPTH: usize = 4;

/// A program that only looks, with one form of its arguments.
pub struct Look {
    pub words: Vec<Word>,
    pub shown: Shown,
    /// It stands behind `sudo`.
    pub with_sudo: bool,
}

impl Look {
    /// The directories from which it may show any file, at any depth.
    pub fn searched(&self) -> impl Iterator<Item = &str> {
        let starts = self.words.iter().filter_map(|word| match &word.kind {
            Kind::Found(start) if self.shown.opens => Some(start),
            _ => None,
        });
        self.shown.directories.iter().chain(starts).map(String::as_str)
    }
}

pub struct Commands<'a> {
    pub catalogue: &'a Catalogue,
    pub looks: Vec<Look>,
    /// What is left of the words that a line may grow to.
    pub room: &'a mut usize,
}

#[derive(Clone, Copy, Default)]
pub struct Behind {
    depth: usize,
    sudo: bool,
}

impl Commands<'_> {
    /// Notes each look that the command takes, and returns what it prints.
    pub fn read(&mut self, words: &[Word], input: &Output, behind: Behind) -> Result<Output, Miss> {
        let size: usize = words.iter().map(Word::size).sum();
        *self.room = self.room.checked_sub(size).filter(|_| behind.depth <= MAX_DEPTH).ok_or(Miss::TooMany)?;
        let inner = Behind { depth: behind.depth + 1, ..behind };
        if let Some(rest) = words.strip_prefix(&[Word::written("sudo")]).filter(|_| behind.depth == 0) {
            let rest = rest.strip_prefix(&[Word::written("-n")]).unwrap_or(rest);
            return self.read(rest, input, Behind { sudo: true, ..inner });
        }
        check_builtin(words)?;
        let is_find = words.first().and_then(|program| self.catalogue.name_of(program)) == Some("find");
        let (own, actions) = if is_find { find::split(words)? } else { (words.to_vec(), Vec::new()) };
        let (shown, command) = arguments::check(self.catalogue, &own)?;
        if shown.sends_input && !input.is_blank() {
            return Err(Miss::Input);
        }
        let output = if shown.name == "find" {
            let found = find::files(&own, &shown);
            for action in &actions {
                self.feed(action.command, Some("{}"), &found, action.takes_many, inner)?;
            }
            find::output(&shown, found)
        } else if shown.name == "xargs" && !command.is_empty() {
            self.xargs(&shown, command, input, inner)?;
            Output::anything()
        } else if !command.is_empty() {
            self.read(command, input, inner)?
        } else {
            outputs::of(&shown, input)
        };
        let words = own.get(..own.len() - command.len()).unwrap_or_default().to_vec();
        self.looks.push(Look { words, shown, with_sudo: behind.sudo });
        Ok(output)
    }

    fn xargs(&mut self, shown: &Shown, command: &[Word], input: &Output, behind: Behind) -> Result<(), Miss> {
        let marks: Vec<&str> = shown.values("-I").collect();
        // Of two ways to group the input, the last one counts in some versions and the first in others.
        if marks.len() > 1 || (shown.has("-I") && shown.has("-n -L")) || (shown.has("-0 --null") && shown.has("-d")) {
            return Err(Miss::Use);
        }
        let is_read_whole = shown.has("-0 --null") == (input.layout == Layout::Nuls);
        let items = if is_read_whole { input.items.clone() } else { Output::anything().items };
        let splits = marks.is_empty() && !shown.has("-0 --null");
        let items: Vec<Word> = items.iter().map(|item| if splits { item.unquoted() } else { item.clone() }).collect();
        let takes_one =
            shown.has("-I") || shown.values("-n").eq(["1"]) && !shown.has("-L") || input.layout == Layout::One;
        self.feed(command, marks.first().copied(), &items, !takes_one, behind)
    }

    /// Runs `command` with each item in place of `mark`, or else at its end.
    fn feed(
        &mut self,
        command: &[Word],
        mark: Option<&str>,
        items: &[Word],
        many: bool,
        behind: Behind,
    ) -> Result<(), Miss> {
        let has_mark = |word: &Word| mark.is_some_and(|mark| word.text.contains(mark));
        // The mark, or the end of an action, could stand in a word that is not known.
        if let Some(word) = command.iter().find(|word| mark.is_some() && !word.is_known()) {
            return Err(word.refuse());
        } else if command.first().is_none_or(has_mark) {
            return Err(Miss::Program);
        }
        for item in items {
            let item = Word { many: many || item.many, ..item.clone() };
            let mut words = Vec::new();
            match mark {
                Some(_) if item.is_empty() => continue,
                Some(mark) => words.extend(command.iter().map(|word| word.replace(mark, &item))),
                None => words.extend(command.iter().cloned().chain((!item.is_empty()).then_some(item))),
            }
            self.read(&words, &Output::anything(), behind)?;
        }
        Ok(())
    }
}

/// A word that is not known passes for a number only if it is one.
fn check_builtin(words: &[Word]) -> Result<(), Miss> {
    let text = |word: &Word| match word.text.chars().all(|c| c == STATUS) {
        true => word.text.clone(),
        false if word.many || word.kind > Kind::Written => format!("x{}", word::STAR),
        false => word.text.replace(GLOB, "x"),
    };
    line::check_simple(&words.iter().map(text).collect::<Vec<_>>()).map_err(Miss::NotPlain)
}
