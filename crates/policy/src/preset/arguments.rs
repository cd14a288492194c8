//! Checking the arguments of a command against its entry in the catalogue.

use super::catalogue::{Expression, Flags, Program, Programs, Value};
use crate::shell::word::{self, GLOB, OPEN};

const MAX_FLAGS_IN_A_WORD: usize = 16;
const SYSTEM_DIRECTORIES: &[&str] = &["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Miss {
    #[error("the read-only preset does not list this program")]
    Program,
    #[error("the read-only preset does not allow `{0}` here")]
    Argument(String),
    #[error("the read-only preset does not list this use of the program")]
    Use,
    #[error("it could read through a home directory, or another that may hold keys or password files")]
    Descent,
    #[error("it would open a device or a kernel file whose reading has effects")]
    Device,
}

/// The directories whose contents a command shows, and those it enters first.
#[derive(Default)]
pub struct Shown<'a> {
    pub entered: Vec<&'a str>,
    pub directories: Vec<&'a str>,
    /// It opens the files that it is given.
    pub opens: bool,
}

pub fn check<'a>(programs: &Programs, words: &'a [String]) -> Result<Shown<'a>, Miss> {
    if let Some(variable) = words.iter().find(|word| word.contains(OPEN)) {
        return Err(refuse(variable));
    }
    let mut words = words;
    loop {
        let (name, args) = words.split_first().ok_or(Miss::Use)?;
        let name = SYSTEM_DIRECTORIES.iter().find_map(|dir| name.strip_prefix(dir)).unwrap_or(name);
        let program = programs.get(name).ok_or(Miss::Program)?;
        if program.text || args == ["--version"] {
            return args.iter().find(|arg| arg.contains(GLOB)).map_or(Ok(Shown::default()), |glob| Err(refuse(glob)));
        }
        match Reading::new(program, Vec::new(), args).finish(programs)? {
            Outcome::Looks(shown) => return Ok(shown),
            Outcome::Runs(command) => words = command,
        }
    }
}

enum Outcome<'a> {
    Looks(Shown<'a>),
    Runs(&'a [String]),
}

struct Reading<'p, 'a> {
    program: &'p Program,
    /// Its own shared flags and those of the commands above it.
    shared: Vec<&'p Flags>,
    rest: &'a [String],
    operands: Vec<&'a str>,
    entered: Vec<&'a str>,
    /// `first` has been given, as an operand or through its flag.
    has_first: bool,
    has_needed: bool,
    descends: bool,
}

impl<'p, 'a> Reading<'p, 'a> {
    fn new(program: &'p Program, mut shared: Vec<&'p Flags>, rest: &'a [String]) -> Self {
        shared.push(&program.shared);
        let descends = program.descends.has("always");
        Self {
            program,
            shared,
            rest,
            operands: Vec::new(),
            entered: Vec::new(),
            has_first: false,
            has_needed: false,
            descends,
        }
    }

    fn finish(mut self, programs: &'p Programs) -> Result<Outcome<'a>, Miss> {
        let program = self.program;
        let forbidden = |arg: &&String| program.never.as_ref().is_some_and(|never| !never.is_absent_from(arg));
        if let Some(arg) = self.rest.iter().find(forbidden) {
            return Err(refuse(arg));
        }
        let mut takes_flags = true;
        while let Some(arg) = self.next() {
            if arg == "--" && takes_flags && !program.whole {
                takes_flags = false;
            } else if arg.starts_with('-') && arg != "-" {
                let may_be_operand = !takes_flags || (program.most.is_some() && !self.operands.is_empty());
                self.flags(arg).filter(|()| !may_be_operand).ok_or_else(|| refuse(arg))?;
            } else if !program.sub.all.is_empty() {
                let sub = program.sub.get(arg).filter(|_| takes_flags).ok_or_else(|| refuse(arg))?;
                let sub = sub.like.as_ref().map_or(Some(sub), |name| programs.get(name)).ok_or(Miss::Program)?;
                return Reading { entered: self.entered, ..Reading::new(sub, self.shared, self.rest) }.finish(programs);
            } else {
                self.operand(arg).ok_or_else(|| refuse(arg))?;
                if program.runs == Some(self.operands.len()) {
                    return Ok(Outcome::Runs(self.rest));
                }
            }
        }
        let is_complete = self.has_needed || (program.needs.is_empty() && (program.bare || program.sub.all.is_empty()));
        if program.searches && self.operands.len() < 2 {
            self.operands.push(".");
        }
        let directories = if self.descends { self.operands } else { Vec::new() };
        let shown = Shown { entered: self.entered, directories, opens: !program.names };
        is_complete.then_some(Outcome::Looks(shown)).ok_or(Miss::Use)
    }

    fn operand(&mut self, arg: &'a str) -> Option<()> {
        let program = self.program;
        let is_first = !std::mem::replace(&mut self.has_first, true);
        let expression = program.first.as_ref().filter(|_| is_first).or(program.operands.as_ref());
        // A glob becomes any number of words. Under a literal directory, none of them is a flag.
        let glob_is_safe = |(before, _): (&str, &str)| before.contains('/') && program.most.is_none();
        self.operands.push(arg);
        let is_within_limit = program.most.is_none_or(|most| self.operands.len() <= most);
        (is_within_limit && fits(expression, arg) && arg.split_once(GLOB).is_none_or(glob_is_safe)).then_some(())
    }

    /// One word of flags, and the next word if that is a value.
    fn flags(&mut self, arg: &'a str) -> Option<()> {
        if arg.starts_with("--") {
            let (name, attached) = arg.split_once('=').map_or((arg, None), |(name, value)| (name, Some(value)));
            return self.flag(name, attached);
        }
        if self.program.whole {
            return self.flag(arg, None);
        }
        let letters = arg.get(1..).filter(|letters| !letters.contains(GLOB))?;
        if letters.bytes().all(|byte| byte.is_ascii_digit()) && self.value_of("-#").is_some() {
            return Some(());
        }
        for (at, letter) in letters.char_indices().take(MAX_FLAGS_IN_A_WORD) {
            let name = String::from_iter(['-', letter]);
            if self.value_of(&name).filter(|_| letter != '#')? != Value::None {
                return self.flag(&name, letters.get(at + 1..).filter(|attached| !attached.is_empty()));
            }
            self.flag(&name, None)?;
        }
        (letters.len() <= MAX_FLAGS_IN_A_WORD).then_some(())
    }

    fn flag(&mut self, name: &str, attached: Option<&'a str>) -> Option<()> {
        let program = self.program;
        let value = match (self.value_of(name)?, attached) {
            (Value::None, Some(_)) => return None,
            (_, Some(glob)) if glob.contains(GLOB) && program.never.is_some() => return None,
            // Should the catalogue be wrong about a flag's value, that must not hide another flag.
            (Value::Required, None) => Some(self.next().filter(|value| !may_be_flag(value) && !value.contains(GLOB))?),
            _ => attached,
        };
        self.has_needed |= program.needs.has(name);
        self.descends |= program.descends.has(name);
        self.entered.extend(value.filter(|_| program.enters.as_deref() == Some(name)));
        let mut expression = program.values.get(name);
        if program.first_flag.as_deref() == Some(name) {
            self.operands.is_empty().then_some(())?;
            self.has_first = true;
            expression = program.first.as_ref();
        }
        value.is_none_or(|value| fits(expression, value)).then_some(())
    }

    fn value_of(&self, flag: &str) -> Option<Value> {
        self.program.flags.value_of(flag).or_else(|| self.shared.iter().find_map(|flags| flags.value_of(flag)))
    }

    fn next(&mut self) -> Option<&'a str> {
        let (next, rest) = self.rest.split_first()?;
        self.rest = rest;
        Some(next)
    }
}

/// `-1`, `-2h` and `-%mem` are values.
fn may_be_flag(word: &str) -> bool {
    let is_amount = |rest: &str| {
        let unit = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        unit.len() < rest.len() && matches!(unit, "" | "s" | "m" | "min" | "h" | "d" | "k" | "M" | "G")
    };
    word.strip_prefix('-').is_some_and(|rest| !rest.is_empty() && !rest.starts_with('%') && !is_amount(rest))
}

fn fits(expression: Option<&Expression>, text: &str) -> bool {
    expression.is_none_or(|expression| word::is_literal(text) && expression.describes(text))
}

fn refuse(arg: &str) -> Miss {
    Miss::Argument(word::show(arg))
}
