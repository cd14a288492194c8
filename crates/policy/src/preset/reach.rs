//! Whether what a command looks at is fit to be shown: no device, no search through secrets, and nothing that a guard or
//! a deny or ask rule would have stopped had the line spelled it out.

use std::cell::RefCell;

use sshledger_events::{Effect, Guard, GuardLevel, RuleScope};

use super::{
    Miss,
    commands::Look,
    walk::Visit,
    words::{Kind, Word},
};
use crate::{
    Command, Context,
    decision::rules_in_force,
    guards,
    path::{self, can_name, is_within},
    pattern::Pattern,
    restrict,
    shell::{
        Fuel, Simple, loops,
        word::{self, GLOB, STAR, STATUS},
    },
    survey::Survey,
};

/// Below `/dev`: what can be opened to no effect.
const PLAIN_DEVICES: &[&str] = &["null", "zero", "random", "urandom", "stdin", "stdout", "stderr", "shm"];
/// Below `/proc` and `/sys`: files whose reading takes from another reader, shows memory, or leads to any open file.
const KERNEL_FILES: &[&str] = &["kmsg", "kcore", "mem", "fd", "map_files", "debug", "tracing"];
/// The directories in which systems keep home directories.
const HOMES: &[&str] = &["home", "Users", "homes"];

pub struct Reach<'a> {
    command: &'a Command<'a>,
    context: &'a Context<'a>,
    restrictions: Vec<(Pattern, &'a RuleScope)>,
    /// Where a command may run if its place cannot be listed. None if the survey has not followed each `cd`.
    surveyed_dirs: Option<Vec<String>>,
    /// Nothing has stopped the line as it is written.
    is_clear: bool,
    fuel: RefCell<Fuel>,
}

impl<'a> Reach<'a> {
    pub fn new(command: &'a Command<'a>, context: &'a Context<'a>, survey: &Survey, is_clear: bool) -> Self {
        let rules = rules_in_force(context).filter(|rule| rule.effect != Effect::Allow);
        let restrictions = rules.filter_map(|rule| Some((Pattern::parse(&rule.pattern).ok()?, &rule.scope))).collect();
        let dirs = survey.runs.iter().map(|run| &run.dirs).max_by_key(|dirs| dirs.len());
        let surveyed_dirs = dirs.filter(|_| loops::unrolled(command.text).is_ok()).map(|dirs| dirs.to_vec());
        Self { command, context, restrictions, surveyed_dirs, is_clear, fuel: RefCell::new(Fuel::full()) }
    }

    pub fn check(&self, visit: &Visit, look: &Look) -> Result<(), Miss> {
        let (context, shown) = (self.context, &look.shown);
        let as_root = look.with_sudo || self.command.sudo || context.connection.user == "root";
        // For root, an account that can name a file must not get to choose another.
        if as_root && shown.opens && look.words.iter().any(|word| word.kind == Kind::Piece) {
            return Err(Miss::FileName);
        }
        let home = &context.home_path();
        let dirs = visit.place.candidates(home).or_else(|| self.surveyed_dirs.clone()).ok_or(Miss::Place)?;
        let named = self.survey(look, named(look), &dirs)?;
        if shown.opens && named.runs.iter().flat_map(|run| &run.paths).any(|path| is_device(path)) {
            return Err(Miss::Device);
        }

        let from = shown.entered.iter().fold(visit.place.clone(), |place, dir| place.enter(dir)).candidates(home);
        let is_safe = |directory: &str| {
            let directory = numbers_as_globs(directory);
            let is_safe_from = |dir: &str| !encloses_secrets(&path::resolve(&directory, dir, home), context, as_root);
            if path::is_rooted(&directory) {
                is_safe_from("/")
            } else {
                from.as_ref().is_some_and(|dirs| dirs.iter().all(|dir| is_safe_from(dir)))
            }
        };
        if !look.searched().all(is_safe) {
            return Err(Miss::Descent);
        }
        if self.is_clear {
            self.check_guards(&named).and_then(|()| self.check_rules(visit, look, &dirs))
        } else {
            Ok(())
        }
    }

    fn check_guards(&self, named: &Survey) -> Result<(), Miss> {
        let mut set = Guard::ALL.iter().filter(|guard| self.context.connection.guard_level(**guard) != GuardLevel::Off);
        set.find_map(|guard| guards::command(*guard, named).next()).map_or(Ok(()), |path| Err(Miss::Guarded(path)))
    }

    /// A word that is not known, and a file on standard input, count as any words that a rule asks for.
    fn check_rules(&self, visit: &Visit, look: &Look, dirs: &[String]) -> Result<(), Miss> {
        let lengths = self.restrictions.iter().filter_map(|(pattern, _)| match pattern {
            Pattern::Command(pattern) => Some(pattern.words.len()),
            _ => None,
        });
        let Some(longest) = lengths.max() else { return Ok(()) };
        let any = vec![STAR.to_string(); longest];
        let is_in_sight = |word: &Word| word.kind == Kind::Written && !word.may_be_flag;
        let words =
            look.words.iter().flat_map(|word| if is_in_sight(word) { vec![word.text.clone()] } else { any.clone() });
        let words = words.chain(any.iter().filter(|_| visit.reads_file).cloned()).collect();
        let survey = self.survey(look, Simple { words, ..Simple::default() }, dirs)?;
        let matches = |(pattern, scope): &(Pattern, &RuleScope)| restrict::matches_command(pattern, scope, &survey);
        if self.restrictions.iter().any(matches) { Err(Miss::Restricted) } else { Ok(()) }
    }

    fn survey(&self, look: &Look, simple: Simple, dirs: &[String]) -> Result<Survey, Miss> {
        let (home, fuel) = (self.context.home_path(), &mut *self.fuel.borrow_mut());
        let survey = Survey::of_one(self.command, &home, &simple, look.with_sudo, dirs, fuel);
        if survey.incomplete { Err(Miss::TooMany) } else { Ok(survey) }
    }
}

/// The command with a path or a glob for each file that it may be given.
fn named(look: &Look) -> Simple {
    let text = |word: &Word| match &word.kind {
        // `find` itself shows the names and attributes of all that it finds.
        Kind::Found(start) if !look.shown.opens => numbers_as_globs(start),
        Kind::Piece | Kind::Anything => String::new(),
        _ => numbers_as_globs(&word.text),
    };
    // The survey finds no path in `-fname`.
    let files = look.shown.values("-f").map(numbers_as_globs);
    let words: Vec<String> = look.words.iter().map(text).chain(files).collect();
    // The survey takes what is printed for text, but a glob there lists files.
    let is_printing = matches!(look.shown.name.as_str(), "echo" | "printf");
    let globs = look
        .words
        .iter()
        .filter(|word| is_printing && word.many && word.kind <= Kind::File && word.text.contains(GLOB));
    Simple { reads: globs.map(text).collect(), words, ..Simple::default() }
}

/// A name that is all digits is none that a guard knows. Next to letters, digits may complete one.
fn numbers_as_globs(path: &str) -> String {
    let name = |name: &str| {
        name.replace(
            STATUS,
            &if name.contains(char::is_alphabetic) || !word::is_literal(&name.replace(STATUS, "")) {
                STAR
            } else {
                '1'
            }
            .to_string(),
        )
    };
    path.split('/').map(name).collect::<Vec<_>>().join("/")
}

/// Opening a device can set it off: `/dev/watchdog` restarts the host.
fn is_device(path: &str) -> bool {
    let is_kernel_file = |name: &&str| KERNEL_FILES.iter().any(|file| can_name(name, file));
    match guards::components(path).as_slice() {
        [top, rest @ ..] if can_name(top, "dev") => !rest.first().is_some_and(|name| PLAIN_DEVICES.contains(name)),
        // The first component below `/proc` may stand for a process.
        [top, only] if can_name(top, "proc") => is_kernel_file(only),
        [top, _, name, ..] if can_name(top, "proc") && can_name(name, "task") => true,
        [top, first, name, ..] if can_name(top, "proc") => *first != "sys" && *first != "net" && is_kernel_file(name),
        [top, kernel, name, ..] if can_name(top, "sys") => can_name(kernel, "kernel") && is_kernel_file(name),
        _ => false,
    }
}

/// `grep -r x ~` names no guarded path, and prints what is in `~/.ssh`.
fn encloses_secrets(dir: &str, context: &Context, as_root: bool) -> bool {
    let components = guards::components(dir);
    let encloses = |home: &str| {
        let home: Vec<&str> = home.split('/').filter(|name| !name.is_empty()).collect();
        components.len() <= home.len() && components.iter().zip(home).all(|(component, name)| can_name(component, name))
    };
    let encloses_own_home = match context.home {
        Some(home) => encloses(&home.path) || encloses(&home.real_path),
        // Any other connection is asked for its home before a search is allowed.
        None => {
            let is_known = ["/etc", "/var/log", &context.home_path()].iter().any(|known| is_within(dir, known));
            context.connection.plain_exec && !is_known
        }
    };
    let is_a_home = components.iter().enumerate().rev().take(2).any(|(at, name)| {
        HOMES.iter().any(|homes| if at == 0 { can_name(name, homes) } else { at == 1 && name == homes })
    });
    let is_special = components.first().is_some_and(|top| ["proc", "sys", "dev"].iter().any(|it| can_name(top, it)));
    encloses_own_home
        || is_a_home
        || encloses("/root")
        || guards::leads_to_secrets(dir, as_root)
        || (is_special && !is_within(dir, "/proc/sys"))
}
