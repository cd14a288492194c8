//! Getting past sudo, before the command is sent. `whole` starts another account's shell for all of a command.
//! `written` readies the login account's shell for the `sudo` that a command has in it.

mod listing;
pub(super) mod notices;
pub(super) mod whole;
pub(super) mod written;

use secrecy::{ExposeSecret, SecretString};
use sshledger_ledger::hosts::{SshError, Target, excerpt};
use tokio::time::Instant;

use super::{
    marks,
    marks::Mark,
    run::Shells,
    script,
    script::Script,
    shell::{Shell, Terminal},
};

/// A terminal makes some programs page their output. What is left in the background must outlive the terminal.
const WITH_A_TERMINAL: &str = "export PAGER=cat GIT_PAGER=cat SYSTEMD_PAGER=cat; trap '' HUP";

/// What a host's sudo has turned out to insist on.
#[derive(Clone, Default)]
pub(super) struct Habits {
    terminal: bool,
    /// For which user and group, and when.
    refused_shell: Option<(Option<String>, Option<String>, Instant)>,
}

enum Answer {
    Granted { said: String, prompted: bool },
    NeedsTerminal,
    Refused(SshError),
}

fn password(target: &Target) -> Result<Option<&SecretString>, SshError> {
    match &target.sudo_password {
        Some(password) if password.expose_secret().contains(['\n', '\r', '\0']) => Err(SshError::SudoAuthentication),
        password => Ok(password.as_ref()),
    }
}

/// A terminal of the host's own outlives the link. Where none can be had, the server's has to do.
async fn take_shell(source: &mut Shells<'_>, terminal: bool) -> Result<Shell, SshError> {
    let mut shell = source.take(false).await?;
    if !terminal {
        return Ok(shell);
    }
    shell.send(Script::default().set("_sl_leader", &script::LEADER).code(&script::TERMINAL)).await?;
    match shell.next_mark().await? {
        Some(Mark::Granted) => {
            shell.greet().await?;
            shell.terminal = Some(Terminal::OfHost);
            Ok(shell)
        }
        Some(Mark::Status(_)) if source.job.is_none() => source.take(true).await,
        Some(Mark::Status(_)) => Err(SshError::Unsupported {
            what: "sudo in this job",
            because: "on this host, which lacks the `script` program of util-linux to give it a terminal",
        }),
        _ => Err(SshError::NotStarted { said: shell.last_words() }),
    }
}

/// After sudo has asked for a terminal.
fn remember_terminal(source: &Shells, shell: &Shell) -> Result<(), SshError> {
    if shell.terminal.is_some() {
        return Err(SshError::SudoRefused { said: "it demands a terminal, and the host gives none".into() });
    }
    source.pool.sudo_habits.lock().terminal = true;
    Ok(())
}

fn preamble(shell: &Shell) -> Script {
    Script::default().code(if shell.terminal.is_some() { WITH_A_TERMINAL } else { ":" })
}

/// Whether sudo said this of an account that it knows, and would let run other things.
pub(super) fn forbids_shell(said: &str) -> bool {
    said.contains("not allowed to execute") || said.contains("afraid I can't do that")
}

/// `-k` keeps sudo from using or leaving a remembered password. Without one to give, `-n` keeps it from asking.
fn options(shell: &Shell, has_password: bool, user: Option<&String>, group: Option<&String>) -> Vec<String> {
    let mut options = if has_password {
        vec!["-k".into(), "-S".into(), "-p".into(), marks::sudo_prompt(&shell.nonce)]
    } else {
        vec!["-k".into(), "-n".into()]
    };
    options.extend(user.into_iter().flat_map(|user| ["-u".into(), user.clone()]));
    options.extend(group.into_iter().flat_map(|group| ["-g".into(), group.clone()]));
    options
}

/// Puts a question to sudo, which runs nothing.
async fn ask(shell: &mut Shell, arguments: &[String], password: Option<&SecretString>) -> Result<Answer, SshError> {
    shell.send(Script::default().arguments(arguments).code(&script::SUDO_ASK)).await?;
    converse(shell, password).await
}

/// Answers sudo's first prompt, and no other.
async fn converse(shell: &mut Shell, password: Option<&SecretString>) -> Result<Answer, SshError> {
    let mut before_prompt: Option<String> = None;
    loop {
        match (shell.next_mark().await?, password) {
            (Some(Mark::PasswordPrompt), Some(password)) if before_prompt.is_none() => {
                before_prompt = Some(shell.take_said() + "\n");
                shell.send_line(password.expose_secret());
            }
            (Some(Mark::PasswordPrompt), _) => return Err(SshError::SudoAuthentication),
            (Some(Mark::Granted | Mark::Status(0)), _) => {
                let prompted = before_prompt.is_some();
                return Ok(Answer::Granted { said: before_prompt.unwrap_or_default() + &shell.take_said(), prompted });
            }
            (Some(Mark::Exit(_) | Mark::Status(_)), _) => return refusal(shell.take_said(), password),
            // The shell had died before it came to sudo.
            (None, _) if shell.exit.is_some() && before_prompt.is_none() => {
                return Err(SshError::NotStarted { said: shell.last_words() });
            }
            _ => return Err(SshError::SudoRefused { said: "it neither started a shell nor gave up".into() }),
        }
    }
}

/// The phrases are those of sudo and of sudo-rs.
fn refusal(mut said: String, password: Option<&SecretString>) -> Result<Answer, SshError> {
    let lower_case = said.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower_case.contains(phrase));
    if says(&["incorrect password attempt", "authentication failed", "incorrect authentication attempt"]) {
        return Err(SshError::SudoAuthentication);
    }
    if let Some(password) = password.map(ExposeSecret::expose_secret).filter(|password| !password.is_empty()) {
        said = said.replace(password, "[REDACTED]");
    }
    Ok(if says(&["must have a tty"]) {
        Answer::NeedsTerminal
    } else if password.is_none() && says(&["password is required", "authentication is required"]) {
        Answer::Refused(SshError::NoSudoPassword)
    } else if said.trim().is_empty() {
        Answer::Refused(SshError::SudoRefused { said: "sudoers does not allow it".into() })
    } else {
        Answer::Refused(SshError::SudoRefused { said: excerpt(said.as_bytes()) })
    })
}
