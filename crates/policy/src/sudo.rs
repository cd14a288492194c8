//! `sudo` as it is written in a command.

use super::{
    Command,
    shell::{
        line::{self, Step},
        word::{self, HOME},
    },
    survey::{Run, Survey, is_readable},
};

/// A `sudo` that is handed to one of these is another machine's, or a container's.
const RUN_ELSEWHERE: &[&str] =
    &["ssh", "docker", "podman", "nerdctl", "docker-compose", "kubectl", "oc", "lxc", "incus"];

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

/// A `sudo` in a command, as far as it can be known before the command runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WrittenSudo {
    pub user: Option<String>,
    pub group: Option<String>,
    /// Empty if the program is not known.
    pub words: Vec<String>,
    /// Otherwise only the program is known.
    pub is_exact: bool,
}

/// Each `sudo` that the login account would run on the host itself. A script's may be in a branch that is not taken, so
/// nothing is known of those.
pub fn written_sudo(command: &Command) -> Vec<WrittenSudo> {
    let (mut found, mut elsewhere) = (Vec::new(), None);
    for run in &Survey::of(command, "/").runs {
        if RUN_ELSEWHERE.contains(&run.name()) && run.words.iter().any(|word| word.contains("sudo")) {
            elsewhere = Some(run.origin);
        } else if run.name() == "sudo" && elsewhere != Some(run.origin) {
            found.push(read_sudo(run));
        }
    }
    if command.script.is_some() { found.iter().take(1).map(|_| WrittenSudo::default()).collect() } else { found }
}

fn read_sudo(run: &Run) -> WrittenSudo {
    let (mut sudo, mut rest) = (WrittenSudo::default(), run.args());
    loop {
        rest = match rest {
            [option, name, rest @ ..] if matches!(option.as_str(), "-u" | "-g") && word::is_literal(name) => {
                *(if option == "-u" { &mut sudo.user } else { &mut sudo.group }) = Some(name.clone());
                rest
            }
            [option, rest @ ..] if matches!(option.as_str(), "-n" | "-H" | "-E" | "--") => rest,
            [program, ..] if word::is_literal(program) && !program.starts_with('-') && !program.contains('=') => {
                let is_exact = rest.iter().all(|word| word::is_literal(word));
                return WrittenSudo {
                    words: if is_exact { rest.to_vec() } else { vec![program.clone()] },
                    is_exact,
                    ..sudo
                };
            }
            _ => return WrittenSudo::default(),
        };
    }
}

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
