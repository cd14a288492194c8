//! Asking for a person's password, in a process that others of the same OS user cannot read.

use std::io::{self, IsTerminal};

use console::Term;
use rustix::process::{Resource, Rlimit, getpgrp, setrlimit};
use sshledger_identity::check_password_length;
use sshledger_ledger::Secret;

use super::{input, output::note};
use crate::control::{DoorError, Prompts};

pub const PROMPTS: Prompts = Prompts { password, new_password, is_at_a_terminal };
const TRIES: usize = 3;

/// A job in a shell's background would be stopped by a prompt.
pub fn is_at_a_terminal() -> bool {
    let is_in_front = || rustix::termios::tcgetpgrp(io::stdin()).ok().is_none_or(|group| group == getpgrp());
    input::can_prompt() && is_in_front()
}

/// If standard input is used up by something else, it is asked for at the terminal.
fn password(prompt: &str) -> Result<Secret, DoorError> {
    forbid_tracing()?;
    let at_the_terminal = || Term::stderr().is_term().then(|| input::typed(prompt).ok()).flatten();
    let given = match input::secret(prompt) {
        Err(_) if !io::stdin().is_terminal() => at_the_terminal().filter(|text| !text.is_empty()).map(Into::into),
        given => given.ok(),
    };
    given.ok_or(DoorError::PasswordRequired)
}

fn new_password(name: &str) -> Result<Option<Secret>, DoorError> {
    if !is_at_a_terminal() {
        return Ok(None);
    }
    note(&format!(
        "Choose a password for {name}, the first admin. It locks this home's secrets, and approving asks for it, so \
         that an agent with your OS user cannot. If it is lost, so are the stored credentials."
    ));
    for _ in 0..TRIES {
        let chosen = password("New password")?;
        match check_password_length(&chosen) {
            Err(error) => note(&format!("Not taken: {error}.")),
            Ok(()) if password("Repeat the password")?.expose() == chosen.expose() => return Ok(Some(chosen)),
            Ok(()) => note("The two differ."),
        }
    }
    Err(DoorError::WrongPassword("no password was chosen, so nothing was changed".into()))
}

/// From here on the process leaves no core dump, and on Linux only root can trace it or read its memory.
pub fn forbid_tracing() -> Result<(), DoorError> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).map_err(io::Error::from)?;
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, set_dumpable_behavior};

        set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(io::Error::from)?;
        let status = std::fs::read_to_string("/proc/self/status")?;
        if status.lines().any(|line| line.strip_prefix("TracerPid:").is_some_and(|pid| pid.trim() != "0")) {
            return Err(DoorError::Traced);
        }
    }
    Ok(())
}
