//! The preset's data file, loaded. `read-only.toml` describes each key.

use std::{
    collections::HashMap,
    sync::{LazyLock, OnceLock},
};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::words::Word;

/// None only if the built-in file is malformed, which fails a test of this module.
pub static CATALOGUE: LazyLock<Option<Catalogue>> = LazyLock::new(|| Catalogue::load().ok());

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    pub version: u32,
    /// Where a full path may lead to a listed program.
    directories: Option<Expression>,
    pieces: HashMap<String, String>,
    pub programs: Programs,
}

impl Catalogue {
    pub fn load() -> Result<Self, toml::de::Error> {
        Self::parse(include_str!("read-only.toml"))
    }

    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        let mut catalogue: Self = toml::from_str(text)?;
        catalogue.programs.insert_pieces(&catalogue.pieces);
        Ok(catalogue)
    }

    /// The program that a command's first word names.
    pub fn name_of<'a>(&self, word: &'a Word) -> Option<&'a str> {
        let is_of_the_system = |directory: &str| self.directories.as_ref().is_some_and(|all| all.describes(directory));
        match word.text.rsplit_once('/') {
            _ if !word.is_known() => None,
            Some((directory, name)) => is_of_the_system(directory).then_some(name),
            None => Some(&word.text),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "HashMap<String, Program>")]
pub struct Programs {
    pub all: Vec<Program>,
    pub by_name: HashMap<String, usize>,
}

impl From<HashMap<String, Program>> for Programs {
    fn from(tables: HashMap<String, Program>) -> Self {
        let mut programs = Self::default();
        for (names, program) in tables {
            programs.by_name.extend(names.split('|').map(|name| (name.to_owned(), programs.all.len())));
            programs.all.push(program);
        }
        programs
    }
}

impl Programs {
    pub fn get(&self, name: &str) -> Option<&Program> {
        self.all.get(*self.by_name.get(name)?)
    }

    fn insert_pieces(&mut self, pieces: &HashMap<String, String>) {
        for program in &mut self.all {
            let patterns = [&mut program.first, &mut program.operands, &mut program.never, &mut program.writes];
            let patterns = patterns.into_iter().flatten();
            let patterns = patterns.chain(program.values.values_mut()).map(|pattern| &mut pattern.source);
            for text in patterns.chain([&mut program.flags.0, &mut program.shared.0, &mut program.needs.0]) {
                while let Some((name, piece)) = pieces.iter().find(|(name, _)| uses(text, name)) {
                    *text = text.replace(&format!("<<{name}>>"), piece);
                }
            }
            program.sub.insert_pieces(pieces);
        }
    }
}

fn uses(text: &str, piece: &str) -> bool {
    text.split("<<").skip(1).any(|rest| rest.strip_prefix(piece).is_some_and(|rest| rest.starts_with(">>")))
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    pub flags: Flags,
    pub shared: Flags,
    pub whole: bool,
    pub needs: Flags,
    pub values: HashMap<String, Expression>,
    pub first: Option<Expression>,
    pub first_flag: Option<String>,
    pub operands: Option<Expression>,
    pub operands_need: Flags,
    pub most: Option<usize>,
    pub flags_first: bool,
    pub flags_anywhere: bool,
    pub never: Option<Expression>,
    pub bare: bool,
    pub runs: Option<usize>,
    pub descends: Flags,
    pub searches: bool,
    pub enters: Option<String>,
    pub like: Option<String>,
    pub text: bool,
    pub prints_operands: bool,
    pub any_flag: bool,
    pub free: Flags,
    pub dashed: Flags,
    pub files_follow: bool,
    pub dashless: bool,
    pub sends: bool,
    pub names: bool,
    /// Only the test that runs the programs reads these two.
    pub starts: String,
    pub writes: Option<Expression>,
    pub sub: Programs,
}

#[derive(Debug, Default, Deserialize)]
pub struct Flags(pub String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    None,
    Required,
    /// Only in the same word.
    Optional,
}

impl Flags {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.value_of(flag).is_some()
    }

    pub fn value_of(&self, flag: &str) -> Option<Value> {
        self.0.split_ascii_whitespace().find_map(|listed| match listed.strip_prefix(flag)? {
            "" if !flag.ends_with(['=', '?']) => Some(Value::None),
            "=" => Some(Value::Required),
            "?" => Some(Value::Optional),
            _ => None,
        })
    }
}

/// A regular expression over bytes, compiled when first needed.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Expression {
    source: String,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

impl Expression {
    /// Whether it matches the whole text.
    pub fn describes(&self, text: &str) -> bool {
        self.regex(true).is_some_and(|regex| regex.is_match(text.as_bytes()))
    }

    pub fn is_absent_from(&self, text: &str) -> bool {
        self.regex(false).is_some_and(|regex| !regex.is_match(text.as_bytes()))
    }

    /// Each expression is used in one of the two ways only.
    pub fn regex(&self, anchored: bool) -> Option<&Regex> {
        let source = || if anchored { format!(r"\A(?:{})\z", self.source) } else { self.source.clone() };
        self.compiled.get_or_init(|| RegexBuilder::new(&source()).unicode(false).build().ok()).as_ref()
    }
}
