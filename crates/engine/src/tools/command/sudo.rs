//! What a command asks of sudo, and finding out before a person is asked whether sudo would refuse.

use std::{sync::Arc, time::Duration};

use sshledger_events::{Action, CallId, Request, RunAs, Verdict};
use sshledger_ledger::hosts::{Command, SshError, Sudo, SudoUse, Target, WrittenSudo};
use sshledger_policy as policy;

use crate::{CallError, Engine, admission::Assessment};

/// Each may take a question to sudo.
const MOST_USES: usize = 16;
/// A host that is slow or away is no reason to refuse: it may be back by the time of the approval.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// A command with only `sudo` and `written_sudo` set. They come from the reading that the judge goes by, so a call that
/// was not judged as sudo has neither.
pub(crate) fn sudo_of(request: &Request, target: &Target) -> Command {
    if request.uses_sudo() { sudo_in(&request.action, target) } else { Command::default() }
}

fn sudo_in(action: &Action, target: &Target) -> Command {
    let Some(policy::Subject::Command(command)) = policy::subject(action, None) else { return Command::default() };
    let as_account = |text: &str| {
        let RunAs { username, groupname } = action.run_as().cloned().unwrap_or_default();
        Sudo {
            user: username,
            group: groupname,
            direct: policy::plain_words(text).filter(|_| command.script.is_none()),
        }
    };
    if command.sudo {
        return Command { sudo: Some(as_account(command.text)), ..Command::default() };
    }
    let mut uses = Vec::new();
    for policy::WrittenSudo { user, group, words, is_exact } in policy::written_sudo(&command) {
        let wanted = if uses.len() < MOST_USES { SudoUse { user, group, words, is_exact } } else { SudoUse::default() };
        if !uses.contains(&wanted) {
            uses.push(wanted);
        }
    }
    // root's sudo needs nothing from us, and a script for root often has sudo only for other accounts' sake.
    let is_needed = !uses.is_empty() && (target.connection.user != "root" || target.sudo_password.is_some());
    let as_whole = || policy::strip_sudo(command.text).map(|text| (text.clone(), as_account(&text)));
    Command { written_sudo: is_needed.then(|| WrittenSudo { uses, as_whole: as_whole() }), ..Command::default() }
}

impl Assessment {
    /// A call for later may find other rights by then.
    pub(crate) fn asks_a_person_about_sudo(&self, action: &Action) -> bool {
        self.decided.as_ref().is_some_and(|decided| decided.decision.decision == Verdict::Ask)
            && !matches!(action, Action::CancelJob { .. })
            && !action.is_on_a_terminal()
            && action.schedule().is_none_or(|schedule| schedule.scheduled_at.is_none() && schedule.run_after.is_empty())
            && matches!(policy::subject(action, None), Some(policy::Subject::Command(command)) if policy::uses_sudo(&command))
    }

    pub(crate) fn target(&self, engine: &Engine) -> Option<Target> {
        engine.ledger.target(&self.configuration, self.connection?, self.agent).ok()
    }
}

impl Engine {
    /// Fails only if sudo itself has said no.
    pub(crate) async fn check_sudo(&self, action: &Action, target: Option<Target>) -> Result<(), CallError> {
        let Some(target) = target else { return Ok(()) };
        let mut command = sudo_in(action, &target);
        let needs_shell = action.input().is_some() || action.command().is_some_and(|command| !command.env.is_empty());
        command.sudo.iter_mut().filter(|_| needs_shell).for_each(|sudo| sudo.direct = None);
        if command.sudo.is_none() && command.written_sudo.is_none() {
            return Ok(());
        }
        match tokio::time::timeout(CHECK_TIMEOUT, self.hosts.check_sudo(&target, &command)).await {
            Ok(Err(
                error @ (SshError::SudoAuthentication | SshError::NoSudoPassword | SshError::SudoRefused { .. }),
            )) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// For one of many calls that are taken in together, where one slow host must not hold up the others.
    pub(crate) fn check_sudo_meanwhile(self: &Arc<Self>, id: CallId, action: Action, target: Option<Target>) {
        let engine = Arc::clone(self);
        self.tasks.spawn(async move {
            engine.ledger.sync().await.ok()?;
            let error = engine.tasks.closing.run_until_cancelled(engine.check_sudo(&action, target)).await?.err()?;
            let mut guard = engine.ledger.lock();
            guard.open_call(id).filter(|call| !call.dispatched)?;
            guard.finish(id, error.into()).ok()
        });
    }
}
