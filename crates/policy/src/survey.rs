//! The generous reading: everything that a command might run, and every path that it might name.

use std::{collections::HashMap, rc::Rc};

use super::{
    Command, operands, path,
    shell::{
        self, Fuel, Script, Simple,
        line::Step,
        word::{self, CLOSE, HOME, OPEN, base_name},
    },
    wrappers,
};

/// Wrappers and shells within each other.
const MAX_DEPTH: usize = 16;
const MAX_DIRECTORIES: usize = 32;
/// What a word or a path costs beyond its bytes, now and in each guard and rule that looks at it.
const FUEL_PER_ITEM: usize = 64;
const FUEL_PER_RUN: usize = 512;

#[derive(Debug, Default)]
pub struct Survey {
    pub runs: Vec<Run>,
    /// Resolved targets of redirections, and paths in assignments.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// Words with an expansion that is run as a command or as shell text.
    pub code: Vec<String>,
    pub fork_bomb: bool,
    /// Something was not understood, or was past a bound.
    pub incomplete: bool,
    /// The fuel ran out, so even the outermost commands may be missing.
    pub cut_short: bool,
    /// The login's home.
    pub home: String,
    /// A shell or an interpreter takes its program from [`PROBE`].
    runs_probe: bool,
}

/// One program with its arguments. A wrapper and what it runs are one each.
#[derive(Debug)]
pub struct Run {
    pub words: Vec<String>,
    /// What its arguments name if they are paths, from each of `dirs`.
    pub paths: Vec<String>,
    /// Every directory that it might run in. A `cd` only adds one, since it may fail or be skipped.
    pub dirs: Rc<Vec<String>>,
    /// What `~` means to it.
    pub home: Rc<str>,
    pub elevated: bool,
    /// The index of the outermost command that leads to it.
    pub origin: usize,
}

impl Run {
    pub fn name(&self) -> &str {
        self.words.first().map_or("", |program| base_name(program))
    }

    pub fn args(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }

    pub fn resolve<'a>(&'a self, word: &'a str) -> impl Iterator<Item = String> + 'a {
        let dirs = self.dirs.iter().take(if path::is_rooted(word) { 1 } else { MAX_DIRECTORIES });
        dirs.map(move |dir| path::resolve(word, dir, &self.home))
    }

    pub fn show(&self) -> String {
        word::show(&self.words.join(" "))
    }
}

/// What is assumed until the host has said where the account's home is.
pub fn usual_home(user: &str) -> String {
    if user == "root" { "/root".to_owned() } else { format!("/home/{user}") }
}

impl Survey {
    /// `home` is the login's.
    pub fn of(command: &Command, home: &str) -> Self {
        let mut surveyor = Surveyor::new(command, home);
        let input = command.input.map_or(Input::None, Input::Text);
        surveyor.script(command.text, Place { depth: 0, elevated: command.sudo, origin: 0, input });
        if let Some(script) = command.script.filter(|script| wrappers::is_shell(base_name(script.interpreter))) {
            let numbered = script.args.iter().enumerate().map(|(at, arg)| ((at + 1).to_string(), arg.clone()));
            surveyor.variables.extend(numbered);
            surveyor.script(script.content, Place { depth: 1, elevated: command.sudo, origin: 0, input });
            surveyor.survey.incomplete |= !is_readable(script.content);
        }
        surveyor.survey.incomplete |= !is_readable(command.text) || !word::is_literal(command.cwd.unwrap_or_default());
        surveyor.survey.cut_short = !surveyor.burn(0);
        surveyor.survey
    }

    /// Adds what another text might run and name.
    pub fn add(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self.fork_bomb |= other.fork_bomb;
        self.incomplete |= other.incomplete;
        self.cut_short |= other.cut_short;
    }

    /// Of the commands that another reading has found in the text. Each is the origin of its runs.
    pub fn of_steps(command: &Command, home: &str, steps: &[Step]) -> Self {
        let mut surveyor = Surveyor::new(command, home);
        let input = command.input.map_or(Input::None, Input::Text);
        surveyor.commands(&steps.into(), Place { depth: 0, elevated: command.sudo, origin: 0, input });
        surveyor.survey.cut_short = !surveyor.burn(0);
        surveyor.survey
    }

    /// Of one command of the request, which runs in one of `dirs`.
    pub fn of_one(
        command: &Command,
        home: &str,
        simple: &Simple,
        with_sudo: bool,
        dirs: &[String],
        fuel: &mut Fuel,
    ) -> Self {
        let mut surveyor = Surveyor { dirs: Rc::new(dirs.to_vec()), ..Surveyor::new(command, home) };
        std::mem::swap(fuel, &mut surveyor.fuel);
        surveyor.simple(simple, Place { depth: 0, elevated: command.sudo || with_sudo, origin: 0, input: Input::None });
        *fuel = surveyor.fuel;
        surveyor.survey
    }
}

/// Stands for the request's input, to see where that goes.
const PROBE: &str = ": input of the request";

/// Whether the command takes a program from its standard input, as `bash -s` and `python3` do.
pub fn runs_its_input(text: &str) -> bool {
    Survey::of(&Command { input: Some(PROBE), ..Command::plain(text) }, "/").runs_probe
}

pub fn is_readable(text: &str) -> bool {
    word::is_literal(text) && !text.contains('\0')
}

#[derive(Clone, Copy)]
struct Place<'a> {
    depth: usize,
    elevated: bool,
    origin: usize,
    input: Input<'a>,
}

#[derive(Clone, Copy)]
enum Input<'a> {
    None,
    Text(&'a str),
}

struct Surveyor {
    survey: Survey,
    fuel: Fuel,
    home: Rc<str>,
    /// The start first, and the latest last.
    dirs: Rc<Vec<String>>,
    variables: HashMap<String, String>,
}

impl Surveyor {
    fn new(command: &Command, home: &str) -> Self {
        let start = path::resolve(&path::from_request(command.cwd.unwrap_or("~")), home, home);
        Self {
            home: if command.sudo { "/root".into() } else { home.into() },
            survey: Survey { home: home.to_owned(), ..Survey::default() },
            fuel: if command.script.is_some() { Fuel::for_a_script() } else { Fuel::full() },
            dirs: Rc::new(vec![start]),
            variables: HashMap::new(),
        }
    }

    fn script(&mut self, text: &str, place: Place) {
        if place.depth > 0 {
            self.note_code(text);
        }
        let script = shell::parse(text, &mut self.fuel);
        self.commands(&script, place);
    }

    fn commands(&mut self, script: &Script, place: Place) {
        self.survey.fork_bomb |= script.fork_bomb;
        self.survey.incomplete |= script.incomplete;
        for (index, simple) in script.commands.iter().enumerate() {
            let text = known_input(simple, script);
            let input = match &text {
                Some(text) => Input::Text(text),
                None if simple.piped_from.is_some() && !is_fed_by_cat(simple, script) => Input::None,
                None if !simple.reads.is_empty() && matches!(place.input, Input::Text(PROBE)) => Input::None,
                None => place.input,
            };
            self.simple(simple, Place { input, origin: if place.depth == 0 { index } else { place.origin }, ..place });
        }
        for text in &script.embedded {
            if self.may_descend(place) {
                let code = self.survey.code.len();
                self.script(text, Place { depth: place.depth + 1, ..place });
                // The body itself is data.
                self.survey.code.truncate(code);
            }
        }
    }

    fn simple(&mut self, simple: &Simple, place: Place) {
        if let Some((name, value)) = &simple.assignment {
            let value = self.fill_in(value);
            let paths = self.paths([value.as_str()]);
            self.survey.reads.extend(paths);
            self.variables.insert(name.clone(), value);
        }
        for (targets, is_write) in [(&simple.reads, false), (&simple.writes, true)] {
            for target in targets {
                let target = self.fill_in(target);
                let paths = self.paths([target.as_str()]);
                if is_write { &mut self.survey.writes } else { &mut self.survey.reads }.extend(paths);
            }
        }
        let mut words = Vec::with_capacity(simple.words.len());
        for written in &simple.words {
            let word = self.fill_in(written);
            // A word that is just a variable may be unquoted, and is then split.
            if written.starts_with(OPEN) && written.ends_with(CLOSE) && words.is_empty() {
                self.note_code(written);
                words.extend(word.split_whitespace().map(str::to_owned));
            } else {
                words.push(word);
            }
        }
        self.run(&words, place);
    }

    fn run(&mut self, words: &[String], place: Place) {
        let Some((program, args)) = words.split_first() else { return };
        // Guards may resolve each word from each directory.
        let per_word = FUEL_PER_ITEM + self.dirs.iter().map(String::len).sum::<usize>();
        if !self.burn(FUEL_PER_RUN + words.iter().map(|word| word.len() + per_word).sum::<usize>()) {
            return;
        }
        self.note_code(program);
        let name = base_name(program);
        let inner = wrappers::unwrap(words);
        // These hold for this command alone.
        let entered: Vec<&str> = operands::entered(name, args).map(String::as_str).chain(inner.directory).collect();
        let outer_dirs = (!entered.is_empty()).then(|| self.dirs.clone());
        entered.into_iter().for_each(|directory| self.enter(directory));
        let own = args.get(..args.len().saturating_sub(inner.handed_on)).unwrap_or_default();
        let mut paths =
            self.paths(operands::possible_paths(name, own).chain(program.contains('/').then_some(&**program)));
        if let ("xargs", Input::Text(text)) = (name, place.input) {
            paths.extend(self.paths(text.split_whitespace()));
        }
        let elevated = place.elevated || wrappers::elevates(name);
        let (dirs, home) = (self.dirs.clone(), self.home.clone());
        self.survey.runs.push(Run { words: words.to_vec(), paths, dirs, home, elevated, origin: place.origin });

        if matches!(name, "cd" | "chdir" | "pushd") {
            let target = args.iter().find(|arg| !arg.starts_with('-'));
            self.enter(&target.cloned().unwrap_or(HOME.into()));
        }
        let within = Place { depth: place.depth + 1, elevated, ..place };
        for command in inner.commands {
            if self.may_descend(place) {
                self.run(command, within);
            }
        }
        let interprets = wrappers::is_interpreter(name) && args.iter().all(|arg| matches!(arg.as_str(), "-" | "-u"));
        let only_tells = args.iter().any(|arg| matches!(arg.as_str(), "--version" | "--help"));
        self.survey.runs_probe |=
            matches!(place.input, Input::Text(PROBE)) && (interprets || (inner.runs_input && !only_tells));
        match (inner.script, place.input) {
            (Some(text), _) if self.may_descend(place) => self.script(&text, within),
            (None, Input::Text(text)) if inner.runs_input && self.may_descend(place) => {
                self.script(text, Place { input: Input::None, ..within });
            }
            _ => {}
        }
        if let Some(dirs) = outer_dirs {
            self.dirs = dirs;
        }
    }

    /// A relative `cd` is followed from the latest directory, and from the first in case a subshell has ended since.
    fn enter(&mut self, target: &str) {
        let from = [self.dirs.first(), self.dirs.last()].into_iter().flatten();
        let reached: Vec<String> = from.map(|dir| path::resolve(target, dir, &self.home)).collect();
        if !self.burn(self.dirs.iter().chain(&reached).map(|dir| dir.len() + FUEL_PER_ITEM).sum()) {
            return;
        }
        let dirs = Rc::make_mut(&mut self.dirs);
        for dir in reached {
            if let Some(known) = dirs.iter().rposition(|known| *known == dir).filter(|&at| at > 0) {
                dirs.remove(known);
            }
            if dirs.len() == MAX_DIRECTORIES {
                self.survey.incomplete = true;
                return;
            }
            dirs.push(dir);
        }
    }

    fn paths<'w>(&mut self, words: impl IntoIterator<Item = &'w str>) -> Vec<String> {
        let (dirs, mut paths) = (self.dirs.clone(), Vec::new());
        for word in words {
            for dir in dirs.iter().take(if path::is_rooted(word) { 1 } else { MAX_DIRECTORIES }) {
                if !self.burn(dir.len() + word.len() + FUEL_PER_ITEM) {
                    return paths;
                }
                paths.push(path::resolve(word, dir, &self.home));
            }
        }
        paths
    }

    /// Puts in the values of variables that the text itself has set.
    fn fill_in(&mut self, word: &str) -> String {
        let mut filled = String::with_capacity(word.len());
        for piece in word.split_inclusive(CLOSE) {
            let variable = piece.strip_suffix(CLOSE).and_then(|piece| piece.rsplit_once(OPEN));
            match variable.and_then(|(before, name)| Some((before, self.variables.get(name)?))) {
                Some((before, value)) if self.fuel.burn(value.len()) => filled.extend([before, value]),
                Some(_) => self.survey.incomplete = true,
                None => filled.push_str(piece),
            }
        }
        filled
    }

    fn note_code(&mut self, text: &str) {
        if text.contains(OPEN) {
            self.survey.code.push(text.to_owned());
        }
    }

    fn may_descend(&mut self, place: Place) -> bool {
        self.survey.incomplete |= place.depth >= MAX_DEPTH;
        place.depth < MAX_DEPTH
    }

    fn burn(&mut self, units: usize) -> bool {
        let left = self.fuel.burn(units);
        self.survey.incomplete |= !left;
        left
    }
}

/// As `sh` is in `cat | sh`, which hands on the script's own input.
fn is_fed_by_cat(simple: &Simple, script: &Script) -> bool {
    let Some(producer) = simple.piped_from.and_then(|at| script.commands.get(at)) else { return false };
    let hands_on = producer.words.split_first().is_some_and(|(program, args)| match base_name(program) {
        "cat" => args.is_empty() || args.iter().any(|arg| arg == "-"),
        name => name == "tee",
    });
    hands_on && producer.piped_from.is_none() && producer.reads.is_empty()
}

/// The text on a command's standard input, where the script spells it out.
fn known_input(simple: &Simple, script: &Script) -> Option<String> {
    if simple.input.is_some() {
        return simple.input.clone();
    }
    let producer = script.commands.get(simple.piped_from?)?;
    let (program, args) = producer.words.split_first()?;
    let printed = args.iter().map(String::as_str).skip_while(|arg| arg.starts_with('-'));
    match base_name(program) {
        "echo" => Some(shell::unescape(&printed.collect::<Vec<_>>().join(" "))),
        "printf" => Some(shell::unescape(&printed.collect::<Vec<_>>().join("\n"))),
        _ => producer.input.clone(),
    }
}
