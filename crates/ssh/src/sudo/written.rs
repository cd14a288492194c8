//! Making `sudo` work wherever a command has it, and finding out beforehand if it cannot.
//!
//! sudo is given the password before the command is sent, on a terminal that is the call's alone. It remembers that for
//! the terminal's session, so no process of the command meets the password, and no other call has the right.

use secrecy::SecretString;
use sshledger_ledger::hosts::{Command, SshError, SudoUse, WrittenSudo, excerpt};

use super::{
    Answer, ask, listing::Listing, notices::Notices, options, password, preamble, remember_terminal, take_shell, whole,
};
use crate::{follow::Launch, marks::Mark, run::Shells, script, script::Script, shell::Shell};

const FORGETS: &str = "sudoers has it ask for the password each time, or remember it beyond this call, so it cannot be \
                       used within a line. Run all of the line with sudo: true";

/// A shell, and what sudo has told it of the account's rights.
struct Rights<'a> {
    shell: Shell,
    password: Option<&'a SecretString>,
    listing: Listing,
    notices: Notices,
}

pub(crate) async fn prepare(
    source: &mut Shells<'_>,
    command: &Command,
    written: &WrittenSudo,
    call_name: &str,
) -> Result<Launch, SshError> {
    let has_password = source.target.sudo_password.is_some();
    let mut rights = Rights::learn(source, has_password).await?;
    rights.check_all(&written.uses).await?;
    let needs_password = has_password && !rights.listing.spares_password(&written.uses);
    if needs_password && !(rights.listing.remembers_by_terminal() && rights.give_password().await?) {
        let (text, sudo) = written.as_whole.as_ref().ok_or_else(forgets)?;
        return whole::prepare(source, &Command { text: text.clone(), ..command.clone() }, sudo, call_name).await;
    }
    let Rights { shell, notices, .. } = rights;
    Ok(Launch { notices, ..Launch::evaluating(preamble(&shell), shell, command, source.job.is_some()).await? })
}

/// Fails if sudo is sure to refuse the command. It only asks sudo, which runs and remembers nothing.
pub(crate) async fn check(source: &mut Shells<'_>, command: &Command) -> Result<(), SshError> {
    let mut rights = Rights::learn(source, false).await?;
    if let Some(sudo) = &command.sudo {
        let running =
            |words: Vec<String>| SudoUse { user: sudo.user.clone(), group: sudo.group.clone(), words, is_exact: true };
        return match (rights.check(&running(vec!["sh".into()])).await, whole::direct_words(source, command, sudo)) {
            (Err(_), Some(words)) => rights.check(&running(words.clone())).await,
            (Err(SshError::SudoRefused { said }), None) => Err(whole::no_shell(&format!("{said}."))),
            (checked, _) => checked,
        };
    }
    let Some(written) = &command.written_sudo else { return Ok(()) };
    rights.check_all(&written.uses).await?;
    let Rights { listing, password, .. } = rights;
    let works = password.is_none() || listing.spares_password(&written.uses) || listing.remembers_by_terminal();
    if works || written.as_whole.is_some() { Ok(()) } else { Err(forgets()) }
}

fn forgets() -> SshError {
    SshError::SudoRefused { said: FORGETS.into() }
}

impl<'a> Rights<'a> {
    async fn learn(source: &mut Shells<'a>, wants_terminal: bool) -> Result<Self, SshError> {
        let password = password(source.target)?;
        let mut terminal = wants_terminal || source.pool.sudo_habits.lock().terminal;
        loop {
            let mut shell = take_shell(source, terminal).await?;
            let arguments = [options(&shell, password.is_some(), None, None), vec!["-l".into()]].concat();
            match ask(&mut shell, &arguments, password).await? {
                Answer::Granted { said, .. } => {
                    let listing = Listing::parse(&said);
                    if terminal || !listing.requires_terminal() {
                        return Ok(Self { shell, password, listing, notices: Notices::among(&said) });
                    }
                }
                Answer::NeedsTerminal => {}
                Answer::Refused(error) => return Err(error),
            }
            remember_terminal(source, &shell)?;
            terminal = true;
        }
    }

    async fn check_all(&mut self, uses: &[SudoUse]) -> Result<(), SshError> {
        if self.listing.is_empty() {
            return Err(SshError::SudoRefused { said: "sudoers allows this account nothing".into() });
        }
        for wanted in uses {
            self.check(wanted).await?;
        }
        Ok(())
    }

    async fn check(&mut self, wanted: &SudoUse) -> Result<(), SshError> {
        let mut is_allowed = self.listing.may_allow(wanted);
        if is_allowed && wanted.is_exact && !self.listing.allows_everything() {
            let given = options(&self.shell, self.password.is_some(), wanted.user.as_ref(), wanted.group.as_ref());
            let arguments = [given, vec!["-l".into(), "--".into()], wanted.words.clone()].concat();
            // An earlier part of the line may make the program, or enter its directory.
            is_allowed = match ask(&mut self.shell, &arguments, self.password).await? {
                Answer::Refused(SshError::SudoRefused { said }) => said.contains("not found"),
                _ => true,
            };
        }
        if !is_allowed {
            let words = excerpt(wanted.words.join(" ").as_bytes());
            Err(SshError::SudoRefused { said: format!("sudoers does not allow `{words}`") })
        } else if self.password.is_none() && !self.listing.may_allow_without_password(wanted) {
            Err(SshError::NoSudoPassword)
        } else {
            Ok(())
        }
    }

    /// Whether sudo remembers it.
    async fn give_password(&mut self) -> Result<bool, SshError> {
        let mut arguments = options(&self.shell, true, None, None);
        arguments.retain(|option| option != "-k");
        arguments.push("-v".into());
        if let Answer::Refused(error) = ask(&mut self.shell, &arguments, self.password).await? {
            return Err(error);
        }
        self.shell.send(Script::default().code(&script::SUDO_TICKET)).await?;
        Ok(self.shell.next_mark().await? == Some(Mark::Status(0)))
    }
}
