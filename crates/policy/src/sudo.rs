//! Moving between `sudo` written in a command and `sudo: true`.

use super::{
    shell::{
        line::{self, Step},
        word::{self, HOME},
    },
    survey::is_readable,
};

/// They exist only inside a shell, so `sudo cd x` fails where `cd x` in root's shell would go on to have an effect.
const BUILTINS: &[&str] = &[
    ".",
    ":",
    "alias",
    "bg",
    "break",
    "builtin",
    "cd",
    "chdir",
    "command",
    "continue",
    "enable",
    "eval",
    "exec",
    "exit",
    "fg",
    "getopts",
    "hash",
    "let",
    "mapfile",
    "popd",
    "pushd",
    "read",
    "readarray",
    "return",
    "set",
    "shift",
    "shopt",
    "source",
    "trap",
    "type",
    "ulimit",
    "umask",
    "unalias",
    "unset",
    "wait",
];

/// For a line of plain commands that each begin with a bare `sudo`: the same line without them.
///
/// `None` if running that as root would mean something else.
pub fn strip_sudo(command: &str) -> Option<String> {
    let steps = plain_steps(command)?;
    let mut stripped = String::with_capacity(command.len());
    let mut from = 0;
    for step in &steps {
        let rest = step.source.strip_prefix("sudo").filter(|rest| rest.starts_with([' ', '\t']))?.trim_start();
        let words = step.words.get(1..)?;
        let program = words.first()?;
        let is_program = !program.starts_with('-') && program != "sudo" && !BUILTINS.contains(&program.as_str());
        if !is_program || words.iter().any(|word| word.contains(HOME)) {
            return None;
        }
        stripped.extend([command.get(from..step.offset)?, rest]);
        from = step.offset + step.source.len();
    }
    stripped.push_str(command.get(from..)?);
    // The second word may not be fit to come first, as in `sudo A=b make`.
    plain_steps(&stripped)?;
    Some(stripped)
}

/// The words of a single plain command with no redirection and no expansion.
pub fn plain_words(command: &str) -> Option<Vec<String>> {
    let [step] = <[Step; 1]>::try_from(plain_steps(command)?).ok()?;
    (!step.redirected && step.words.iter().all(|word| word::is_literal(word))).then_some(step.words)
}

fn plain_steps(command: &str) -> Option<Vec<Step<'_>>> {
    line::plain(command).ok().filter(|steps| !steps.is_empty() && is_readable(command))
}
