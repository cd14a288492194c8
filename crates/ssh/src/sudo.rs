//! Getting past sudo, before the command is sent.

use std::time::Duration;

use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};
use sshledger_ledger::hosts::{Command, SshError, Sudo, excerpt};
use tokio::time::Instant;

use super::{
    channel::SETUP_TIMEOUT,
    follow::{Launch, Manner, bad_cwd},
    marks,
    marks::Mark,
    run::{Shells, supervised},
    script,
    script::Script,
    shell::Shell,
};

/// How long a refused shell is not asked for again. Each refusal is an incident in the host's log.
const REFUSAL_MEMORY: Duration = Duration::from_secs(600);
/// Where sudo may or may not prompt, a command that reads its input waits this long for the end of it.
const DOUBTFUL_PROMPT: Duration = Duration::from_secs(3);
const NO_PAGERS: &str = "export PAGER=cat GIT_PAGER=cat SYSTEMD_PAGER=cat";

/// What a host's sudo has turned out to insist on.
#[derive(Clone, Default)]
pub(super) struct Habits {
    terminal: bool,
    /// For which user and group, and when.
    refused_shell: Option<(Option<String>, Option<String>, Instant)>,
}

enum Answer {
    Granted { notice: Bytes, prompted: bool },
    NeedsTerminal,
    Refused(SshError),
}

pub(super) async fn prepare(
    source: &mut Shells<'_>,
    command: &Command,
    sudo: &Sudo,
    call_name: &str,
) -> Result<Launch, SshError> {
    let (pool, target) = (source.pool, source.target);
    let password = target.sudo_password.as_ref();
    if password.is_some_and(|password| password.expose_secret().contains(['\n', '\r', '\0'])) {
        return Err(SshError::SudoAuthentication);
    }
    let habits = pool.sudo_habits.lock().clone();
    let words = sudo.direct.as_ref().filter(|words| !words.is_empty());
    // sudo passes on neither `env` nor input without a shell.
    let usable_words = words.filter(|_| command.env.is_empty() && command.input.is_none());
    let shell_was_refused = habits
        .refused_shell
        .is_some_and(|(user, group, when)| user == sudo.user && group == sudo.group && when.elapsed() < REFUSAL_MEMORY);
    let (mut terminal, mut direct) = (habits.terminal, usable_words.filter(|_| shell_was_refused));
    loop {
        let mut shell = source.take(terminal).await?;
        let mut arguments = options(sudo, password.map(|_| shell.nonce.as_str()));
        arguments.extend(direct.into_iter().flat_map(|words| [&["--".to_owned()], &words[..]].concat()));
        let request = Script::default().arguments(&arguments);
        shell.send(match direct {
            Some(_) => request.cwd(command.cwd.as_deref(), "$HOME").code(&script::SUDO_LIST),
            None => request.set("_sl_call", call_name).code(&script::SUDO),
        });
        let script = Script::default().code(if terminal { NO_PAGERS } else { "" });
        match converse(&mut shell, command, password).await? {
            Answer::Granted { notice, prompted } if direct.is_some() => {
                let prompt_within = match (password, prompted) {
                    (None, _) => Duration::ZERO,
                    (Some(_), false) => DOUBTFUL_PROMPT,
                    (Some(_), true) => SETUP_TIMEOUT,
                };
                let manner = Manner::Direct { password: password.cloned(), prompt_within };
                return Ok(Launch {
                    shell,
                    script: script.set("_sl_env", "").code(&script::SUDO_DIRECT),
                    manner,
                    notice,
                });
            }
            Answer::Granted { notice, .. } => {
                shell.greet().await?;
                let launch = supervised(shell, target, command, script.cwd(command.cwd.as_deref(), "$1")).await?;
                return Ok(Launch { notice, ..launch });
            }
            Answer::NeedsTerminal if !terminal => {
                terminal = true;
                pool.sudo_habits.lock().terminal = true;
            }
            Answer::NeedsTerminal => {
                return Err(SshError::SudoRefused { said: "it demands a terminal, and the host gives none".into() });
            }
            Answer::Refused(_) if direct.is_none() && usable_words.is_some() => {
                direct = usable_words;
                pool.sudo_habits.lock().refused_shell = Some((sudo.user.clone(), sudo.group.clone(), Instant::now()));
            }
            Answer::Refused(SshError::SudoRefused { said }) if direct.is_none() && forbids_shell(&said) => {
                let said = format!("{said} Without a shell, only one plain command with no `env` or input can run");
                return Err(SshError::SudoRefused { said });
            }
            Answer::Refused(error) => return Err(error),
        }
    }
}

/// Whether sudo said this of an account that it knows, and would let run other things.
pub(super) fn forbids_shell(said: &str) -> bool {
    said.contains("not allowed to execute") || said.contains("afraid I can't do that")
}

/// `-k` keeps sudo from using or leaving a cached password. Without one to give, `-n` keeps it from asking.
fn options(sudo: &Sudo, nonce_if_password: Option<&str>) -> Vec<String> {
    let mut options = match nonce_if_password {
        Some(nonce) => vec!["-k".into(), "-S".into(), "-p".into(), marks::sudo_prompt(nonce)],
        None => vec!["-k".into(), "-n".into()],
    };
    options.extend(sudo.user.iter().flat_map(|user| ["-u".into(), user.clone()]));
    options.extend(sudo.group.iter().flat_map(|group| ["-g".into(), group.clone()]));
    options
}

/// Answers sudo's first prompt, and no other.
async fn converse(shell: &mut Shell, command: &Command, password: Option<&SecretString>) -> Result<Answer, SshError> {
    let mut before_prompt: Option<Vec<u8>> = None;
    loop {
        match (shell.next_mark().await?, password) {
            (Some(Mark::PasswordPrompt), Some(password)) if before_prompt.is_none() => {
                // What shares the prompt's line is part of the prompt.
                let mut said = shell.take_said();
                said.truncate(said.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
                before_prompt = Some(said);
                shell.send_bytes(format!("{}\n", password.expose_secret()).into());
            }
            (Some(Mark::PasswordPrompt), _) => return Err(SshError::SudoAuthentication),
            (Some(Mark::SudoGranted), _) => {
                let (prompted, said) = (before_prompt.is_some(), shell.take_said());
                return Ok(Answer::Granted { notice: before_prompt.unwrap_or(said).into(), prompted });
            }
            (Some(Mark::BadCwd), _) => return Err(bad_cwd(shell, command)),
            (Some(Mark::Exit(_)), _) => return refusal(&shell.take_said(), password),
            // The shell had died before it came to sudo.
            (None, _) if shell.exit.is_some() && before_prompt.is_none() => {
                return Err(SshError::NotStarted { said: shell.last_words() });
            }
            _ => return Err(SshError::SudoRefused { said: "it neither started a shell nor gave up".into() }),
        }
    }
}

/// The phrases are those of sudo and of sudo-rs.
fn refusal(said: &[u8], password: Option<&SecretString>) -> Result<Answer, SshError> {
    let mut said = String::from_utf8_lossy(said).into_owned();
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
