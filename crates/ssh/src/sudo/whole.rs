//! Running all of a command as another account.

use std::time::Duration;

use sshledger_ledger::hosts::{Command, SshError, Sudo};
use tokio::time::Instant;

use super::{Answer, ask, converse, forbids_shell, options, password, preamble, remember_terminal, take_shell};
use crate::{
    channel::SETUP_TIMEOUT,
    follow::{Direct, Launch},
    run::Shells,
    script,
    script::Script,
    sudo::notices::Notices,
};

/// How long a refused shell is not asked for again. Each refusal is an incident in the host's log.
const REFUSAL_MEMORY: Duration = Duration::from_secs(600);
/// Where sudo may or may not prompt, a command that reads its input waits this long for the end of it.
const DOUBTFUL_PROMPT: Duration = Duration::from_secs(3);

/// The words that can go to sudo itself, where it forbids a shell. It passes on neither `env` nor input then.
pub(super) fn direct_words<'a>(source: &Shells, command: &Command, sudo: &'a Sudo) -> Option<&'a Vec<String>> {
    let is_bare = command.env.is_empty() && command.input.is_none() && command.stream.is_none() && source.job.is_none();
    sudo.direct.as_ref().filter(|words| is_bare && !words.is_empty())
}

pub(super) fn no_shell(said: &str) -> SshError {
    SshError::SudoRefused { said: format!("{said} sudoers forbids a shell: write sudo before each program instead") }
}

pub(crate) async fn prepare(
    source: &mut Shells<'_>,
    command: &Command,
    sudo: &Sudo,
    call_name: &str,
) -> Result<Launch, SshError> {
    let (pool, password) = (source.pool, password(source.target)?);
    let habits = pool.sudo_habits.lock().clone();
    let usable_words = direct_words(source, command, sudo);
    let shell_was_refused = habits
        .refused_shell
        .is_some_and(|(user, group, when)| user == sudo.user && group == sudo.group && when.elapsed() < REFUSAL_MEMORY);
    let (mut terminal, mut direct) = (habits.terminal, usable_words.filter(|_| shell_was_refused));
    loop {
        let mut shell = take_shell(source, terminal).await?;
        let mut arguments = options(&shell, password.is_some(), sudo.user.as_ref(), sudo.group.as_ref());
        let answer = if let Some(words) = direct {
            arguments.extend([&["--".to_owned()], &words[..]].concat());
            // A relative program is found from there. If it cannot be entered, the command says so.
            let entering = Script::default().cwd(command.cwd.as_deref()).code(r#"cd "${_sl_cwd:-.}" 2>/dev/null"#);
            shell.send(entering).await?;
            ask(&mut shell, &[&["-l".to_owned()], &arguments[..]].concat(), password).await?
        } else {
            shell.send(Script::default().arguments(&arguments).set("_sl_call", call_name).code(&script::SUDO)).await?;
            converse(&mut shell, password).await?
        };
        match answer {
            Answer::Granted { prompted, said } if direct.is_some() => {
                let prompt_within = match (password, prompted) {
                    (None, _) => Duration::ZERO,
                    (Some(_), false) => DOUBTFUL_PROMPT,
                    (Some(_), true) => SETUP_TIMEOUT,
                };
                return Ok(Launch {
                    script: preamble(&shell).arguments(&arguments),
                    last: r#"exec sudo "$@" 2>&1"#.into(),
                    direct: Some(Direct { password: password.cloned(), prompt_within }),
                    notices: Notices::among(&said),
                    stderr_merged: true,
                    shell,
                });
            }
            Answer::Granted { .. } => {
                shell.greet().await?;
                return Launch::evaluating(preamble(&shell), shell, command, true).await;
            }
            Answer::NeedsTerminal => {
                remember_terminal(source, &shell)?;
                terminal = true;
            }
            Answer::Refused(_) if direct.is_none() && usable_words.is_some() => {
                direct = usable_words;
                pool.sudo_habits.lock().refused_shell = Some((sudo.user.clone(), sudo.group.clone(), Instant::now()));
            }
            Answer::Refused(SshError::SudoRefused { said }) if direct.is_none() && forbids_shell(&said) => {
                return Err(no_shell(&said));
            }
            Answer::Refused(error) => return Err(error),
        }
    }
}
