//! The read-only preset: one allow rule that covers the commands listed in `read-only.toml`.
//!
//! [`walk`] finds each form that each command of a line may take, [`arguments`] checks it against the list, and [`reach`]
//! checks what it looks at.

mod arguments;
mod catalogue;
mod commands;
mod find;
mod outputs;
mod reach;
mod walk;
mod words;

use catalogue::CATALOGUE;
pub use reach::Reach;
use sshledger_events::Tool;
pub use walk::{Visit, visits};
#[cfg(test)]
pub use words::{Kind, Word};

use super::{Command, Context, quote, shell::line::Obstacle, survey::Survey};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Miss {
    #[error("the read-only preset does not list this program")]
    Program,
    #[error("the read-only preset does not allow `{0}` here")]
    Argument(String),
    #[error("the read-only preset does not list this use of the program")]
    Use,
    #[error("the read-only preset does not cover {0}")]
    NotPlain(Obstacle),
    #[error("a file's name could become a flag or another path; use `./*`, quote variables, or use `find -exec`")]
    FileName,
    #[error("a computed argument could be any path or flag; get its value first, and write it out")]
    Computed,
    #[error("it would send its input to a server; give it `</dev/null`")]
    Input,
    #[error("it could read through a home directory, or another that may hold keys or password files")]
    Descent,
    #[error("it would open a device or a kernel file whose reading has effects")]
    Device,
    #[error("it could reach {0}, which is guarded")]
    Guarded(String),
    #[error("it could amount to a command that a deny or ask rule names")]
    Restricted,
    #[error("it cannot be told in which directory it runs")]
    Place,
    #[error("it can take too many forms to check")]
    TooMany,
}

/// The version of the list that this binary holds.
pub fn version() -> u32 {
    CATALOGUE.as_ref().map_or(0, |catalogue| catalogue.version)
}

/// Whether a command only looks. If so, whether it does that through `sudo`.
pub fn check(visit: &Visit, reach: &Reach) -> Result<bool, Miss> {
    let looks = visit.looks.as_ref().map_err(Miss::clone)?;
    looks.iter().try_for_each(|look| reach.check(visit, look))?;
    Ok(looks.iter().any(|look| look.with_sudo))
}

/// Whether `cat` or `ls` of this absolute path would pass. None for a tool that the preset does not cover.
pub fn check_file(
    access: &crate::FileAccess,
    path: &str,
    context: &Context,
    is_clear: bool,
) -> Option<Result<(), Miss>> {
    let program = match access.tool {
        Tool::ReadFile => "cat",
        Tool::ListDir => "ls",
        _ => return None,
    };
    let text = format!("{}{program} {}", if access.sudo { "sudo " } else { "" }, quote(path));
    let command = Command::plain(&text);
    let reach = Reach::new(&command, context, &Survey::default(), is_clear);
    let visits = visits(&command).map_err(Miss::NotPlain);
    Some(visits.and_then(|visits| visits.iter().try_for_each(|visit| check(visit, &reach).map(drop))))
}

/// Whether the preset's answer to this line depends on where the account's home is.
pub fn searches_directories(text: &str) -> bool {
    let searches = |visit: &Visit| visit.looks.iter().flatten().any(|look| look.searched().next().is_some());
    visits(&Command::plain(text)).is_ok_and(|visits| visits.iter().any(searches))
}

#[cfg(test)]
mod real_programs;

#[cfg(test)]
mod tests {
    use super::catalogue::{Catalogue, Programs};

    fn assert_compiles(programs: &Programs) {
        for program in &programs.all {
            let expressions = [&program.first, &program.operands, &program.never].into_iter().flatten();
            for expression in expressions.chain(program.values.values()) {
                assert!(expression.regex(true).is_some_and(|regex| !regex.as_str().contains("<<")), "{expression:?}");
            }
            assert!(!format!("{:?}{:?}", program.flags, program.shared).contains("<<"), "{program:?}");
            assert_compiles(&program.sub);
        }
    }

    #[test]
    fn the_data_file_is_well_formed() {
        assert_compiles(&Catalogue::load().unwrap().programs);
    }
}
