//! Where each command of a line is sure to run, for the allow rules that depend on it.

use super::{
    Command, path,
    shell::{
        line::{Join, Step},
        word::{self, HOME},
    },
};

const MAX_CANDIDATES: usize = 8;
const MAX_PATH: usize = 4096;

/// The directories that a command may run in, one of which it does; `None` if they cannot be listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Whereabouts(Option<Vec<String>>);

impl Whereabouts {
    pub fn is_within(&self, dir: &str) -> bool {
        let inside = |dir: String| self.0.as_ref().is_some_and(|all| all.iter().all(|at| path::is_within(at, &dir)));
        enter(&HOME.to_string(), &path::from_request(dir)).is_some_and(inside)
    }

    /// As absolute paths, given the home directory.
    pub fn candidates(&self, home: &str) -> Option<Vec<String>> {
        Some(self.0.as_ref()?.iter().map(|dir| dir.replace(HOME, home)).collect())
    }

    /// As a rule would name it, if there is no doubt.
    pub fn only(&self) -> Option<String> {
        let [dir] = self.0.as_deref()? else { return None };
        Some(dir.replace(&format!("/{HOME}"), "~"))
    }

    pub fn or(&self, other: &Self) -> Self {
        let mut all = self.0.as_ref().zip(other.0.as_ref()).map(|(a, b)| [a.as_slice(), b].concat());
        if let Some(all) = &mut all {
            all.sort_unstable();
            all.dedup();
        }
        Self(all.filter(|all| all.len() <= MAX_CANDIDATES))
    }

    pub fn enter(&self, target: &str) -> Self {
        if path::is_rooted(target) {
            return Self(enter("", target).map(|dir| vec![dir]));
        }
        Self(self.0.as_ref().and_then(|all| all.iter().map(|dir| enter(dir, target)).collect()))
    }
}

/// One for each step.
pub fn follow<'a>(command: &Command, steps: &'a [Step]) -> impl Iterator<Item = Whereabouts> + 'a {
    let mut follower = Follower::new(command);
    steps.iter().enumerate().map(move |(index, step)| {
        let in_pipeline = step.join == Join::Pipe || steps.get(index + 1).is_some_and(|next| next.join == Join::Pipe);
        follower.begin(step.join);
        follower.end(follower.after(&step.words, in_pipeline));
        follower.here.clone()
    })
}

/// Goes through a list of commands. Only after `cd x &&` is one known to run in `x`: after `;` the `cd` may have failed.
pub struct Follower {
    /// Of the command that has begun.
    pub here: Whereabouts,
    /// Wherever the commands so far may have ended.
    pub anywhere: Whereabouts,
    on_success: Whereabouts,
    skipped: Option<Whereabouts>,
    redefines_cd: bool,
    /// Under sudo, `~` in the text is no longer the home that `~` in a rule means.
    other_home: bool,
}

impl Follower {
    pub fn new(command: &Command) -> Self {
        let start = Whereabouts(Some(vec![HOME.into()])).enter(&path::from_request(command.cwd.unwrap_or("~")));
        Self::at(start, command.env.iter().any(|name| name == "CDPATH" || name == "HOME"), command.sudo)
    }

    /// For the commands inside the one that has begun.
    pub fn inner(&self) -> Self {
        Self::at(self.here.clone(), self.redefines_cd, self.other_home)
    }

    fn at(here: Whereabouts, redefines_cd: bool, other_home: bool) -> Self {
        Self { anywhere: here.clone(), on_success: here.clone(), here, skipped: None, redefines_cd, other_home }
    }

    pub fn begin(&mut self, join: Join) {
        if join != Join::Pipe {
            // In `a || b && c`, `c` also runs when `b` did not.
            self.skipped = (join == Join::Or).then(|| self.on_success.clone());
            self.here = if join == Join::And { self.on_success.clone() } else { self.anywhere.clone() };
        }
    }

    /// Where a simple command leads if it succeeds.
    pub fn after(&self, words: &[String], in_pipeline: bool) -> Whereabouts {
        let is_followed =
            |target: &str| !(in_pipeline || self.redefines_cd || (self.other_home && target.contains(HOME)));
        match words {
            [cd, target] if cd == "cd" && is_followed(target) => self.here.enter(target),
            [command, option, ..] if command == "command" && matches!(option.as_str(), "-v" | "-V") => {
                self.here.clone()
            }
            [program, ..] if may_move(program) => Whereabouts(None),
            _ => self.here.clone(),
        }
    }

    pub fn end(&mut self, after: Whereabouts) {
        self.anywhere = self.anywhere.or(&after);
        self.on_success = self.skipped.as_ref().map_or(after.clone(), |skipped| skipped.or(&after));
    }
}

fn may_move(program: &str) -> bool {
    matches!(program, "cd" | "chdir" | "pushd" | "popd" | "eval" | "." | "source" | "command" | "builtin" | "trap")
}

/// Keeps `~` as a mark, since the real home is not known, and gives up at `..`, which a link can send anywhere.
fn enter(dir: &str, target: &str) -> Option<String> {
    let rest = target.strip_prefix(HOME).filter(|rest| rest.is_empty() || rest.starts_with('/')).unwrap_or(target);
    let followable = word::is_literal(rest) && !path::climbs(rest) && !target.starts_with('-');
    (followable && dir.len() + target.len() <= MAX_PATH).then(|| path::resolve(target, dir, &HOME.to_string()))
}
