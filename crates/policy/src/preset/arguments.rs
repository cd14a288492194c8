//! Checking the arguments of a command against its entry in the catalogue.

use super::{
    Miss,
    catalogue::{Catalogue, Expression, Flags, Program, Programs, Value},
    words::{Kind, Word},
};
use crate::shell::word::{self, GLOB, STATUS};

const MAX_FLAGS_IN_A_WORD: usize = 16;

/// A command that only looks, taken apart.
#[derive(Default)]
pub struct Shown {
    /// The program without its directory, and its subcommands.
    pub name: String,
    pub flags: Vec<(String, Option<String>)>,
    pub operands: Vec<Word>,
    /// A word that is not known may be a further flag, or a flag's value is not known.
    pub has_unknown_flags: bool,
    /// The directories that it enters first, and those whose contents it shows.
    pub entered: Vec<String>,
    pub directories: Vec<String>,
    /// It opens the files that it is given.
    pub opens: bool,
    /// It would send its input somewhere.
    pub sends_input: bool,
}

impl Shown {
    /// Any of these.
    pub fn has(&self, flags: &str) -> bool {
        self.flags.iter().any(|(name, _)| is_among(name, flags))
    }

    pub fn has_only(&self, flags: &str) -> bool {
        self.flags.iter().all(|(name, _)| is_among(name, flags))
    }

    pub fn values<'a>(&'a self, flags: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(|(name, _)| is_among(name, flags)).filter_map(|(_, value)| value.as_deref())
    }

    pub fn has_one_operand(&self) -> bool {
        matches!(self.operands.as_slice(), [only] if !only.many)
    }
}

fn is_among(flag: &str, flags: &str) -> bool {
    flags.split(' ').any(|listed| listed == flag)
}

/// With what it shows, the command that it runs in turn: none for most programs.
pub fn check<'a>(catalogue: &Catalogue, words: &'a [Word]) -> Result<(Shown, &'a [Word]), Miss> {
    let (first, args) = words.split_first().ok_or(Miss::Use)?;
    let name = catalogue.name_of(first).ok_or(Miss::Program)?;
    let program = catalogue.programs.get(name).ok_or(Miss::Program)?;
    let shown = Shown { name: name.into(), ..Shown::default() };
    if program.text {
        return Ok((Shown { operands: args.to_vec(), has_unknown_flags: !args.is_empty(), ..shown }, &[]));
    }
    if args == [Word::written("--version")] {
        return Ok((Shown { has_unknown_flags: true, ..shown }, &[]));
    }
    let tested = if name == "[" { args.strip_suffix(&[Word::written("]")]) } else { (name == "test").then_some(args) };
    if tested.is_some_and(is_one_test) {
        return Ok((shown, &[]));
    }
    Reading::new(program, Vec::new(), args, shown).finish(&catalogue.programs)
}

/// With so few words, `test` takes none but the operator for one, whatever they hold.
fn is_one_test(args: &[Word]) -> bool {
    let args = args.strip_prefix(&[Word::written("!")]).unwrap_or(args);
    let is = |operator: &Word, operators: &str| operator.is_known() && is_among(&operator.text, operators);
    args.iter().all(|arg| !arg.many)
        && match args {
            [operator, operand] if operand.kind < Kind::Anything => is(operator, "-n -z -e -f -d -r -w -x -s -L"),
            [operator, _] => is(operator, "-n -z"),
            [_, operator, _] => is(operator, "= != =="),
            _ => false,
        }
}

struct Reading<'p, 'a> {
    program: &'p Program,
    /// Its own shared flags and those of the commands above it.
    shared: Vec<&'p Flags>,
    rest: &'a [Word],
    shown: Shown,
    /// `first` has been given, as an operand or through its flag.
    has_first: bool,
    has_needed: bool,
    descends: bool,
}

impl<'p, 'a> Reading<'p, 'a> {
    fn new(program: &'p Program, mut shared: Vec<&'p Flags>, rest: &'a [Word], shown: Shown) -> Self {
        shared.push(&program.shared);
        let descends = program.descends.has("always");
        Self { program, shared, rest, shown, has_first: false, has_needed: false, descends }
    }

    fn finish(mut self, programs: &'p Programs) -> Result<(Shown, &'a [Word]), Miss> {
        let program = self.program;
        let forbidden = |arg: &&Word| program.never.as_ref().is_some_and(|never| !never.is_absent_from(&arg.text));
        if let Some(arg) = self.rest.iter().find(forbidden) {
            return Err(arg.refuse());
        }
        if let Some(letters) = self.rest.first().filter(|first| program.dashless && !first.text.starts_with('-')) {
            self.next();
            let mut flags = letters.text.chars().map(|letter| String::from_iter(['-', letter]));
            flags.try_for_each(|flag| self.flag(&flag, None)).ok_or_else(|| letters.refuse())?;
        }
        let mut takes_flags = true;
        while let Some((arg, rest)) = self.rest.split_first() {
            let is_flag = arg.text.starts_with('-') && arg.text != "-";
            if !is_flag && program.runs == Some(self.shown.operands.len()) {
                return Ok((self.shown, self.rest));
            }
            self.rest = rest;
            if arg.text == "--" && takes_flags && !program.whole {
                takes_flags = false;
            } else if is_flag {
                let is_limited = program.flags_first
                    || (program.most.is_some() && !program.flags_anywhere)
                    || program.runs.is_some();
                let may_be_operand = !takes_flags || (is_limited && !self.shown.operands.is_empty());
                self.flags(arg).filter(|()| !may_be_operand).ok_or_else(|| arg.refuse())?;
            } else if !program.sub.all.is_empty() {
                let sub = program.sub.get(&arg.text).filter(|_| takes_flags).ok_or_else(|| arg.refuse())?;
                let sub = sub.like.as_ref().map_or(Some(sub), |name| programs.get(name)).ok_or(Miss::Program)?;
                let shown = Shown { name: format!("{} {}", self.shown.name, arg.text), ..self.shown };
                return Reading::new(sub, self.shared, self.rest, shown).finish(programs);
            } else {
                self.operand(arg, takes_flags).ok_or_else(|| arg.refuse())?;
            }
        }
        let is_complete = self.has_needed || (program.needs.is_empty() && (program.bare || program.sub.all.is_empty()));
        let shown =
            Shown { directories: self.directories(), opens: !program.names, sends_input: program.sends, ..self.shown };
        is_complete.then_some((shown, &[][..])).ok_or(Miss::Use)
    }

    fn directories(&self) -> Vec<String> {
        let (program, operands) = (self.program, &self.shown.operands);
        // A file may be named `-r`. With a dot in its name it must end in a flag's value, as `-re.log` does, and the
        // pattern is then taken for a file.
        let may_be_flag = |operand: &&Word| operand.may_be_flag && operand.kind <= Kind::File;
        let is_sure = |operand: &&Word| !may_be_flag(operand) || operand.text.contains('.');
        let may_descend = !program.descends.is_empty() && operands.iter().any(|operand| may_be_flag(&operand));
        let here = (program.searches && operands.iter().filter(is_sure).count() < 2).then(|| ".".into());
        let directories = operands
            .iter()
            .filter(|operand| operand.kind < Kind::Piece && !operand.is_empty())
            .map(|it| it.text.clone())
            .chain(here);
        directories.filter(|_| self.descends || may_descend).collect()
    }

    fn operand(&mut self, arg: &Word, takes_flags: bool) -> Option<()> {
        let program = self.program;
        let is_first = !std::mem::replace(&mut self.has_first, true);
        let expression = program.first.as_ref().filter(|_| is_first).or(program.operands.as_ref());
        self.shown.operands.push(arg.clone());
        self.shown.has_unknown_flags |= arg.may_be_flag && takes_flags;
        if program.prints_operands && !is_first {
            return Some(());
        }
        let is_within_limit = program.most.is_none_or(|most| !arg.many && self.shown.operands.len() <= most);
        let is_listing = program.operands_need.is_empty() || self.shown.has(&program.operands_need.0);
        let is_no_flag = !arg.may_be_flag || program.any_flag || !takes_flags;
        let is_seen = self.hides_nothing(arg) || (program.files_follow && !is_first && !arg.text.starts_with('/'));
        (arg.kind != Kind::Anything && is_within_limit && is_listing && is_no_flag && is_seen && fits(expression, arg))
            .then_some(())
    }

    /// What `never` forbids could stand where the word is not known. Below a known directory it has no effect.
    fn hides_nothing(&self, arg: &Word) -> bool {
        self.program.never.is_none() || !arg.text.contains(GLOB) || arg.start().trim_start_matches('/').contains('/')
    }

    /// One word of flags, and the next word if that is a value.
    fn flags(&mut self, arg: &Word) -> Option<()> {
        let text = arg.text.as_str();
        // Only a glob that is written out makes further words that start as this one does.
        (!arg.many || arg.kind == Kind::Written).then_some(())?;
        let attached = |value: &str| Word { text: value.into(), may_be_flag: false, many: false, ..arg.clone() };
        if text.starts_with("--") {
            let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
            return self.flag(name, value.map(attached));
        }
        if self.program.whole {
            return self.flag(text, None);
        }
        let letters = text.get(1..).filter(|letters| !letters.contains(GLOB))?;
        if letters.bytes().all(|byte| byte.is_ascii_digit()) && self.value_of("-#").is_some() {
            self.shown.flags.push(("-#".into(), Some(letters.into())));
            return Some(());
        }
        for (at, letter) in letters.char_indices().take(MAX_FLAGS_IN_A_WORD) {
            let name = String::from_iter(['-', letter]);
            if self.value_of(&name).filter(|_| letter != '#')? != Value::None {
                return self.flag(&name, letters.get(at + 1..).filter(|value| !value.is_empty()).map(attached));
            }
            self.flag(&name, None)?;
        }
        (letters.len() <= MAX_FLAGS_IN_A_WORD).then_some(())
    }

    fn flag(&mut self, name: &str, attached: Option<Word>) -> Option<()> {
        let program = self.program;
        let is_free = program.free.has(name);
        let may_have_dash = is_free || program.dashed.has(name);
        let value = match (self.value_of(name)?, attached) {
            (Value::None, Some(_)) => return None,
            // With nothing after it, as when a substitution printed nothing, the program gives up.
            (Value::Required, None) if self.rest.is_empty() => None,
            // Should the catalogue be wrong about a flag's value, that must not hide another flag.
            (Value::Required, None) => Some(self.next().filter(|value| may_have_dash || !may_be_flag(value))?.clone()),
            (_, attached) => attached,
        };
        let mut expression = program.values.get(name);
        if program.first_flag.as_deref() == Some(name) {
            self.shown.operands.is_empty().then_some(())?;
            self.has_first = true;
            expression = program.first.as_ref();
        }
        if let Some(value) = &value {
            let is_seen = (is_free || value.kind < Kind::Piece) && self.hides_nothing(value);
            (is_seen && fits(expression, value)).then_some(())?;
            if value.many {
                // Its further words are operands.
                (program.sub.all.is_empty() && program.runs.is_none()).then_some(())?;
                self.operand(value, true)?;
            }
            let is_one_name = value.kind == Kind::Printed && !value.many;
            self.shown.has_unknown_flags |=
                value.text.contains(GLOB) && !is_one_name && !matches!(name, "-name" | "--include");
        }
        self.has_needed |= program.needs.has(name);
        self.descends |= program.descends.has(name);
        let value = value.map(|value| value.text);
        self.shown.entered.extend(value.clone().filter(|_| program.enters.as_deref() == Some(name)));
        self.shown.flags.push((name.into(), value));
        Some(())
    }

    fn value_of(&self, flag: &str) -> Option<Value> {
        self.program.flags.value_of(flag).or_else(|| self.shared.iter().find_map(|flags| flags.value_of(flag)))
    }

    fn next(&mut self) -> Option<&'a Word> {
        let (next, rest) = self.rest.split_first()?;
        self.rest = rest;
        Some(next)
    }
}

/// `-1`, `-2h`, `-2 days` and `-%mem` are values.
fn may_be_flag(word: &Word) -> bool {
    let is_amount = |rest: &str| {
        let unit = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == STATUS);
        let is_time = matches!(
            unit.trim_end_matches('s'),
            " second" | " min" | " minute" | " hour" | " day" | " week" | " month"
        );
        unit.len() < rest.len()
            && (is_time || matches!(unit, "" | "s" | "m" | "min" | "h" | "d" | "c" | "k" | "M" | "G"))
    };
    let is_flag = |rest: &str| !rest.is_empty() && !rest.starts_with('%') && !is_amount(rest);
    word.may_be_flag || word.text.strip_prefix('-').is_some_and(is_flag)
}

fn fits(expression: Option<&Expression>, word: &Word) -> bool {
    expression
        .is_none_or(|expression| word.is_known() && word::is_literal(&word.text) && expression.describes(&word.text))
}
