//! Where each command of a plain line is sure to run, for the allow rules that depend on it.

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
#[derive(Clone, Debug, Default)]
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

    fn or(&self, other: &Self) -> Self {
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

/// One for each step. Only after `cd x &&` is a command known to run in `x`: after `;` the `cd` may have failed.
pub fn follow<'a>(command: &Command, steps: &'a [Step]) -> impl Iterator<Item = Whereabouts> + 'a {
    let redefines_cd = command.env.iter().any(|name| name == "CDPATH" || name == "HOME");
    // Under sudo, `~` in the text is no longer the home that `~` in a rule means.
    let other_home = command.sudo;
    let mut here = Whereabouts(Some(vec![HOME.into()])).enter(&path::from_request(command.cwd.unwrap_or("~")));
    let (mut anywhere, mut on_success, mut skipped) = (here.clone(), here.clone(), None);
    steps.iter().enumerate().map(move |(index, step)| {
        if step.join != Join::Pipe {
            // In `a || b && c`, `c` also runs when `b` did not.
            skipped = (step.join == Join::Or).then(|| on_success.clone());
            here = if step.join == Join::And { on_success.clone() } else { anywhere.clone() };
        }
        let in_pipeline = step.join == Join::Pipe || steps.get(index + 1).is_some_and(|next| next.join == Join::Pipe);
        let is_followed = |target: &str| !(in_pipeline || redefines_cd || (other_home && target.contains(HOME)));
        let after = match step.words.as_slice() {
            [cd, target] if cd == "cd" && is_followed(target) => here.enter(target),
            [program, ..] if may_move(program) => Whereabouts(None),
            _ => here.clone(),
        };
        anywhere = anywhere.or(&after);
        on_success = skipped.as_ref().map_or(after.clone(), |skipped| skipped.or(&after));
        here.clone()
    })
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
