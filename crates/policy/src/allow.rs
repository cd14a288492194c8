//! Whether allow rules cover a request. In doubt they do not.

use sshledger_events::{Guard, GuardLevel, Rule, RuleScope, SudoAccess};

use super::{
    Command, Context, FileAccess,
    directory::{self, Whereabouts},
    guards, path,
    pattern::{CommandPattern, Pattern, runs_its_input},
    preset::{self, Reach, Visit},
    shell::{
        line::{self, Join, Obstacle},
        word::{STAR, base_name},
    },
    survey::{self, Run, Survey},
    wrappers,
};

/// Programs that start no other, whatever their arguments.
const START_NOTHING: &[&str] = &[
    "cat", "cd", "cp", "echo", "grep", "head", "ls", "mkdir", "mv", "printf", "rm", "sleep", "tail", "tee", "touch",
    "true", "wc",
];

/// An allow rule that holds for this connection, agent and time.
pub struct Allow<'a> {
    pub rule: &'a Rule,
    pub pattern: Pattern,
}

/// One command of a line, or a file access, and what covers it.
pub struct Part<'a> {
    pub text: String,
    pub cover: Result<Cover<'a>, Gap>,
    /// What an exact rule for it would consist of; empty if it is no plain command.
    pub words: Vec<String>,
    /// It reads the request's input, or in a guarded line that of a pipe.
    pub has_input: bool,
}

#[derive(Clone, Copy)]
pub struct Cover<'a> {
    pub rule: &'a Rule,
    pub exact: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Gap {
    #[error("no allow rule matches it")]
    NoRule,
    #[error("rules cover only plain commands, and it has {0}")]
    NotPlain(Obstacle),
    #[error("it is too long or too deeply nested to check")]
    TooComplex,
    #[error(transparent)]
    Preset(preset::Miss),
    #[error("only a rule without wildcards opens a terminal")]
    Terminal,
    #[error("only a grant for this terminal lets an agent type")]
    Typed,
    #[error("it holds no command")]
    Empty,
    #[error("the matching rule does not allow sudo")]
    Sudo,
    #[error("the matching rule does not allow the variable {0}")]
    Env(String),
    #[error("the matching rule does not allow the secret {0} in {1}")]
    Secret(String, String),
    #[error("the matching rule does not allow standard input")]
    Input,
    #[error("it could use the sudo that another part of the line is given")]
    SharesSudo,
    #[error("the matching rule holds only in {0}")]
    Directory(String),
    #[error("it leads to {0}, which the matching rule does not cover")]
    Link(String),
}

/// Never empty. `is_guarded`: a guard that asks has matched some part of the command.
pub fn command_parts<'a>(
    command: &Command,
    survey: &Survey,
    allows: &[Allow<'a>],
    context: &Context,
    is_guarded: bool,
) -> Vec<Part<'a>> {
    let whole =
        |gap| vec![Part { text: command.text.to_owned(), cover: Err(gap), words: Vec::new(), has_input: false }];
    let has_preset = allows.iter().any(|allow| matches!(allow.pattern, Pattern::Preset { .. }));
    let portable = if context.connection.plain_exec { line::check_portable(command.text) } else { Ok(()) };
    let needs_places = is_guarded || allows.iter().any(|allow| allow.rule.scope.cwd.is_some());
    let read = || if has_preset { preset::visits(command) } else { plain_visits(command, needs_places) };
    let visits = match portable.and_then(|()| read()) {
        _ if !survey::is_readable(command.text) => return whole(Gap::NotPlain(Obstacle::Character)),
        _ if survey.cut_short => return whole(Gap::TooComplex),
        Ok(visits) if visits.is_empty() => return whole(Gap::Empty),
        Ok(visits) => visits,
        Err(obstacle) => return whole(Gap::NotPlain(obstacle)),
    };
    // csh and fish have globs too, but read every other form of the preset in their own way.
    let unportable = visits.iter().filter_map(|visit| visit.obstacle).find(|obstacle| *obstacle != Obstacle::Glob);
    if let Some(obstacle) = unportable.filter(|_| context.connection.plain_exec) {
        return whole(Gap::NotPlain(obstacle));
    }
    // The survey numbers the commands of a plain line as these are numbered, and those of another line in its own way.
    let again = visits.iter().any(|visit| visit.obstacle.is_some()).then(|| {
        Survey::of_steps(command, &survey.home, &Vec::from_iter(visits.iter().map(|visit| visit.step.clone())))
    });
    if again.as_ref().is_some_and(|again| again.cut_short) {
        return whole(Gap::TooComplex);
    }
    let mut runs_of_steps = vec![Vec::new(); visits.len()];
    for run in &again.as_ref().unwrap_or(survey).runs {
        if let Some(runs) = runs_of_steps.get_mut(run.origin) {
            runs.push(run);
        }
    }
    // Once sudo has the stored password, it is open to every process of the call.
    let gives_sudo = matches!(context.connection.sudo, SudoAccess::Password { .. })
        && survey.runs.iter().any(|run| run.name() == "sudo");
    let reach = has_preset.then(|| Reach::new(command, context, survey, !is_guarded));
    let part = |(visit, runs): (&Visit, &Vec<&Run>)| {
        let (Visit { step, obstacle, .. }, home) = (visit, &survey.home);
        let adds_sudo = command.sudo && step.words.first().is_none_or(|first| first != "sudo");
        let words: Vec<String> = adds_sudo.then(|| "sudo".to_owned()).into_iter().chain(step.words.clone()).collect();
        let has_input = command.input.is_some() || (is_guarded && step.join == Join::Pipe);
        let looks = reach.as_ref().map_or(Err(preset::Miss::Use), |reach| preset::check(visit, reach));
        let candidate = Candidate { command, context, visit, words: &words, runs, looks, is_guarded, has_input, home };
        let cover = best(allows, |allow| candidate.covered_by(allow))
            .and_then(|cover| if gives_sudo && candidate.could_use_sudo() { Err(Gap::SharesSudo) } else { Ok(cover) });
        let text = if adds_sudo { format!("sudo {}", step.source) } else { step.source.to_owned() };
        Part { text, cover, words: if obstacle.is_none() { words } else { Vec::new() }, has_input }
    };
    visits.iter().zip(&runs_of_steps).map(part).collect()
}

/// For rules with patterns alone.
fn plain_visits<'a>(command: &Command<'a>, needs_places: bool) -> Result<Vec<Visit<'a>>, Obstacle> {
    let steps = line::plain(command.text)?;
    let places: Vec<_> = directory::follow(command, &steps).take(if needs_places { steps.len() } else { 0 }).collect();
    let places = places.into_iter().chain(std::iter::repeat_with(Whereabouts::default));
    let visit = |(step, place)| Visit { step, obstacle: None, place, reads_file: false, looks: Err(preset::Miss::Use) };
    Ok(steps.into_iter().zip(places).map(visit).collect())
}

/// `paths` are the requested and the resolved one, and a rule must fit both.
pub fn file_part<'a>(
    access: &FileAccess,
    paths: &[String; 2],
    allows: &[Allow<'a>],
    context: &Context,
    is_guarded: bool,
) -> Part<'a> {
    let [requested, resolved] = paths;
    let judge = |allow: &Allow| {
        if let Pattern::Preset { sudo } = allow.pattern {
            let check = |path: &String| {
                let is_in_scope = file_in_scope(&allow.rule.scope, access, path) && !path::climbs(access.requested);
                let answer = preset::check_file(access, path, context, !is_guarded).filter(|_| is_in_scope);
                answer.ok_or(Gap::NoRule)?.map_err(Gap::Preset)
            };
            paths.iter().try_for_each(check)?;
            return if access.sudo && !sudo { Err(Gap::Sudo) } else { Ok(false) };
        }
        let fits = |path| file_fits(&allow.pattern, &allow.rule.scope, access, path);
        if !fits(requested) || path::climbs(access.requested) {
            return Err(Gap::NoRule);
        }
        if !fits(resolved) {
            return Err(Gap::Link(resolved.clone()));
        }
        if access.sudo && !matches!(allow.pattern, Pattern::File { sudo: true, .. }) {
            return Err(Gap::Sudo);
        }
        Ok(matches!(&allow.pattern, Pattern::File { path, .. } if !path.contains(STAR)))
    };
    Part {
        text: format!("{}{} {}", if access.sudo { "sudo " } else { "" }, access.tool, access.requested),
        cover: best(allows, judge),
        words: Vec::new(),
        has_input: false,
    }
}

/// A file tool has no working directory, so a rule's directory limits the path.
pub fn file_fits(pattern: &Pattern, scope: &RuleScope, access: &FileAccess, file: &str) -> bool {
    let Pattern::File { tool, sudo, path } = pattern else { return false };
    *tool == access.tool
        && (access.sudo || !sudo)
        && path::fits_path(&path::resolve(path, access.home, access.home), file)
        && file_in_scope(scope, access, file)
}

pub fn file_in_scope(scope: &RuleScope, access: &FileAccess, file: &str) -> bool {
    let inside = |dir: &str| path::is_within(file, &path::resolve(&path::from_request(dir), access.home, access.home));
    scope.cwd.as_deref().is_none_or(inside)
}

/// Whether a grant covers the command, plain or not.
pub fn is_granted(command: &Command, survey: &Survey, allow: &Allow) -> bool {
    let Pattern::Grant { sudo } = allow.pattern else { return false };
    let inside = |dir: &str| {
        let dir = path::resolve(&path::from_request(dir), &survey.home, &survey.home);
        !survey.runs.is_empty() && survey.runs.iter().all(|run| run.dirs.iter().all(|at| path::is_within(at, &dir)))
    };
    (sudo || !(command.sudo || survey.runs.iter().any(|run| run.elevated)))
        && command.secrets.is_empty()
        && allow.rule.scope.cwd.as_deref().is_none_or(inside)
}

/// An exact rule before one with wildcards, and a near miss before no match. `judge` says whether a rule is exact.
fn best<'a>(allows: &[Allow<'a>], judge: impl Fn(&Allow) -> Result<bool, Gap>) -> Result<Cover<'a>, Gap> {
    let mut found = Err(Gap::NoRule);
    for allow in allows {
        match (judge(allow), &found) {
            (Ok(true), _) => return Ok(Cover { rule: allow.rule, exact: true }),
            (Ok(false), Err(_)) => found = Ok(Cover { rule: allow.rule, exact: false }),
            (Err(Gap::NoRule), _) => {}
            (Err(gap), Err(Gap::NoRule | Gap::Preset(_))) => found = Err(gap),
            _ => {}
        }
    }
    found
}

struct Candidate<'a> {
    command: &'a Command<'a>,
    context: &'a Context<'a>,
    visit: &'a Visit<'a>,
    /// With `sudo` in front if the request has it.
    words: &'a [String],
    /// The step itself, and all that it might run in turn.
    runs: &'a [&'a Run],
    /// The preset's answer, which says whether it uses sudo.
    looks: Result<bool, preset::Miss>,
    is_guarded: bool,
    has_input: bool,
    home: &'a str,
}

impl Candidate<'_> {
    fn covered_by(&self, allow: &Allow) -> Result<bool, Gap> {
        let scope = &allow.rule.scope;
        match &allow.pattern {
            Pattern::Command(pattern) => {
                self.check_pattern(pattern).and_then(|()| self.check_scope(scope))?;
                // No pattern spells out what a shell is given to read.
                let runs_input = self.has_input && runs_its_input(self.words);
                Ok(pattern.is_exact() && !runs_input && !(self.is_guarded && self.sets_off_more_than_in(scope)))
            }
            Pattern::Preset { sudo } => self.check_preset(*sudo).and_then(|()| self.check_scope(scope)).map(|()| false),
            Pattern::File { .. } | Pattern::Grant { .. } => Err(Gap::NoRule),
        }
    }

    /// Whether guards match more where the step runs than where the rule says that it does. A rule for `cat shadow`
    /// says nothing of `/etc`.
    fn sets_off_more_than_in(&self, scope: &RuleScope) -> bool {
        let matches_in = |dir: &str| {
            let alone =
                Command { text: self.visit.step.source, cwd: Some(dir), input: None, script: None, ..*self.command };
            let survey = Survey::of(&alone, self.home);
            let set = Guard::ALL.iter().filter(|guard| self.context.connection.guard_level(**guard) != GuardLevel::Off);
            let matches = set.map(|guard| guards::command(*guard, &survey).count()).sum::<usize>();
            matches + usize::from(!survey::is_readable(dir))
        };
        let surveyed = || self.runs.first().map(|run| run.dirs.to_vec()).unwrap_or_default();
        let spelled_out = matches_in(scope.cwd.as_deref().unwrap_or("~"));
        self.visit.place.candidates(self.home).unwrap_or_else(surveyed).iter().any(|dir| matches_in(dir) > spelled_out)
    }

    /// It reaches sudo or its like, by whatever way.
    fn is_elevated(&self) -> bool {
        self.command.sudo || self.runs.iter().any(|run| run.elevated)
    }

    /// It has no sudo written out, and may start any program.
    fn could_use_sudo(&self) -> bool {
        let starts_nothing = self.words.first().is_some_and(|program| START_NOTHING.contains(&program.as_str()));
        !(self.is_elevated() || self.looks.is_ok() || starts_nothing)
    }

    fn check_preset(&self, allows_sudo: bool) -> Result<(), Gap> {
        let with_sudo = self.looks.clone().map_err(Gap::Preset)?;
        if (with_sudo || self.is_elevated()) && !allows_sudo { Err(Gap::Sudo) } else { Ok(()) }
    }

    fn check_pattern(&self, pattern: &CommandPattern) -> Result<(), Gap> {
        if !fits(pattern, self.words) {
            let without_sudo = self.words.split_first().filter(|(first, _)| *first == "sudo");
            return Err(if without_sudo.is_some_and(|(_, rest)| fits(pattern, rest)) {
                Gap::Sudo
            } else {
                Gap::NoRule
            });
        }
        if let Some(obstacle) = self.visit.obstacle {
            return Err(Gap::NotPlain(obstacle));
        }
        // No pattern spells out what is in a script.
        let spells_it_out = pattern.is_exact() && self.command.script.is_none();
        if self.is_elevated() && !spells_it_out && !names_sudo(pattern) { Err(Gap::Sudo) } else { Ok(()) }
    }

    fn check_scope(&self, scope: &RuleScope) -> Result<(), Gap> {
        if let Some(dir) = scope.cwd.as_ref().filter(|dir| !self.visit.place.is_within(dir)) {
            return Err(Gap::Directory(dir.clone()));
        }
        if let Some(name) = self.command.env.iter().find(|name| !scope.env.contains(name)) {
            return Err(Gap::Env(name.clone()));
        }
        for (variable, name) in self.command.secrets {
            // In another variable, such as PGHOST, the program would send the value out or act on it.
            let holds_a_secret =
                crate::looks_secret(variable) && !crate::env_changes_what_runs(self.command.text, variable);
            let used = format!("{variable}={name}");
            if !scope.secrets.iter().any(|allowed| *allowed == used || (allowed == name && holds_a_secret)) {
                return Err(Gap::Secret(name.clone(), variable.clone()));
            }
        }
        if self.command.input.is_some() && !scope.input { Err(Gap::Input) } else { Ok(()) }
    }
}

fn fits(pattern: &CommandPattern, words: &[String]) -> bool {
    (words.len() == pattern.words.len() || (pattern.open && words.len() > pattern.words.len()))
        && pattern.words.iter().zip(words).all(|(pattern, word)| path::fits_strictly(pattern, word))
}

/// Whether the pattern itself spells out a change of account, as `sudo …` and `timeout 5 /usr/bin/sudo …` do.
fn names_sudo(pattern: &CommandPattern) -> bool {
    let mut words = pattern.words.as_slice();
    while let Some(program) = words.first() {
        if wrappers::elevates(base_name(program)) {
            return true;
        }
        words = wrappers::unwrap(words).commands.first().copied().unwrap_or_default();
    }
    false
}
