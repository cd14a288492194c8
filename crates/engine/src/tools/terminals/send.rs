//! `terminal_send`, and what a person or an SSH client types.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sshledger_events::{Action, AgentId, CallId, Finished, LogError, Outcome, RequestContext, TerminalSend, Verdict};
use sshledger_ledger::{Authorization, hosts::Input};
use sshledger_masking::REDACTED;
use sshledger_policy as policy;
use sshledger_replay::terminal::cursor_line;
use tokio::time::Instant;

use super::{FIRST_OUTPUT, Terminal, TerminalError, TerminalResult, find};
use crate::{
    Answer, CallError, Engine, Submission,
    answer::RecordedCall,
    tools::{HostTool, RunningCall, Tool},
};

/// Time for the host to echo earlier keys, before the screen is read for what Enter would run.
const ECHO_TIME: Duration = Duration::from_millis(200);
const PASSWORD_WORDS: [&str; 8] = ["password", "passphrase", "passcode", "passwort", "pin", "secret", "token", "otp"];

pub(crate) struct Type<'a>(pub &'a TerminalSend);

fn asks_for_a_password(prompt: &str) -> bool {
    let prompt = prompt.trim_end().to_lowercase();
    prompt.ends_with(':')
        && prompt.split(|letter: char| !letter.is_alphanumeric()).any(|word| PASSWORD_WORDS.contains(&word))
}

/// A secret is followed by Enter.
fn keys_of(send: &TerminalSend) -> String {
    if send.hidden || !send.command.secrets.is_empty() { format!("{}\n", send.keys) } else { send.keys.clone() }
}

impl Engine {
    async fn prompt(&self, id: CallId, terminal: &Terminal) -> Result<String, LogError> {
        let (end, size) = (terminal.output.borrow().0, terminal.typing.lock().size);
        let Some(outline) = self.ledger.state().outline(id) else { return Ok(String::new()) };
        self.ledger.read(outline, move |reader, outline, _, _| cursor_line(reader, &outline.stdout, size, end)).await
    }

    /// Whether an ordinary key would be typed there without a person, and whether it would be a part of a password.
    pub async fn terminal_takes_keys(&self, id: CallId) -> (bool, bool) {
        let Some(terminal) = self.terminals.get(id) else { return (true, false) };
        let action = Action::TerminalSend(TerminalSend::new(id, ""));
        let context = RequestContext { work_session_id: terminal.work_session.clone(), ..RequestContext::default() };
        let (agent, connection, purpose) =
            (Some(terminal.agent), Some(terminal.target.connection.id), policy::Purpose::Given);
        let request = policy::Request { agent, connection, action: &action, context: &context, facts: None, purpose };
        let decided = policy::judge(&self.ledger.configuration(), request).decided;
        let is_secret = self.prompt(id, &terminal).await.is_ok_and(|prompt| asks_for_a_password(&prompt));
        (decided.is_some_and(|it| it.decision.decision == Verdict::Allow), is_secret)
    }
}

#[async_trait]
impl Tool for Type<'_> {
    async fn prepare(&self, engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        let Submission { action: Action::TerminalSend(send), context, payload, error, .. } = submission else {
            return Ok(());
        };
        let call = find(&engine.ledger.state(), send.call_id).filter(|call| call.agent == agent || send.by.is_some());
        let Some((id, terminal)) = call.and_then(|call| Some((call.id, engine.terminals.get(call.id)?))) else {
            // It may have been meant for a prompt for a password.
            send.keys = REDACTED.into();
            error.get_or_insert(call.map_or(TerminalError::Unknown, |_| TerminalError::NotOpen).into());
            return Ok(());
        };
        context.connection = Some(terminal.target.connection.name.clone());
        context.work_session_id = terminal.work_session.clone().filter(|_| send.by.is_none());
        if keys_of(send).contains('\n') {
            let typed_at = terminal.typing.lock().latest.1;
            tokio::time::sleep_until(typed_at + ECHO_TIME).await;
        }
        (send.call_id, send.prompt) = (id, engine.prompt(id, &terminal).await?);
        let typing = terminal.typing.lock();
        let is_one_line = payload.input.as_ref().is_some_and(|password| !password.expose().contains(char::is_control));
        let refusal = match &typing.taken_by {
            _ if asks_for_a_password(&send.prompt) && !send.keys.chars().all(char::is_control) => {
                send.keys = REDACTED.into();
                Some(TerminalError::AsksForAPassword)
            }
            Some(person) if send.by.is_none() => Some(TerminalError::TakenOver(person.clone())),
            _ if send.hidden && !(is_one_line && send.prompt.trim_end().ends_with([':', '?'])) => {
                Some(TerminalError::NoPrompt)
            }
            _ => None,
        };
        let typed = typing.line.follow(&keys_of(send), policy::shows_a_line(&send.prompt));
        (send.command.text, send.unclear) = (typed.text, typed.unclear);
        *error = error.take().or(refusal.map(Into::into));
        Ok(())
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        TerminalResult::add_seen(record, false, answer)
    }
}

#[async_trait]
impl HostTool for Type<'_> {
    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        let (RunningCall { engine, payload, timeline, .. }, send) = (call, self.0);
        let terminal: Arc<Terminal> = engine.terminals.get(send.call_id).ok_or(TerminalError::NotOpen)?;
        let secret = payload.env.get(TerminalSend::TYPED).or(payload.input.as_ref().filter(|_| send.hidden));
        // The program may have gone on to another question while a person decided. Ctrl-C is right at any.
        let has_waited =
            engine.ledger.lock().open_call(call.id).is_some_and(|call| call.approved) && send.keys != "\x03";
        if secret.is_some() || has_waited {
            let prompt = engine.prompt(send.call_id, &terminal).await?;
            if prompt != send.prompt
                && (secret.is_some() || asks_for_a_password(&prompt) || !prompt.starts_with(&send.prompt))
            {
                return Err(TerminalError::Overtaken.into());
            }
        }
        let keys = secret.map_or_else(|| send.keys.clone(), |secret| format!("{}{}\n", send.keys, secret.expose()));
        let room = call.live.stop.run_until_cancelled(terminal.input.reserve()).await.ok_or(CallError::Withdrawn)?;
        let (room, (_, keys, check)) = (room.map_err(|_| TerminalError::NotOpen)?, authorization.permit(keys).spend());
        if !check.passes(None) {
            return Err(CallError::ApprovalRequired);
        }
        {
            let mut typing = terminal.typing.lock();
            let (typed, decided_at) = (
                typing.line.follow(&keys_of(send), policy::shows_a_line(&send.prompt)),
                timeline.events.first().map_or(0, |(it, _)| it.seq),
            );
            if let Some(person) = typing.taken_by.clone().filter(|_| send.by.is_none()) {
                return Err(TerminalError::TakenOver(person).into());
            } else if typed.text != send.command.text || typing.latest.0 > decided_at {
                return Err(TerminalError::Overtaken.into());
            }
            if let Some(secret) = secret {
                typing.given.0.extend(call.given.0.clone());
                typing.given.0.extend(send.hidden.then(|| (format!("typed:{}", call.id), secret.clone())));
                terminal.maskers.send_replace(engine.masking.masker(
                    terminal.agent,
                    &terminal.target,
                    &typing.given,
                )?);
            }
            let (now, seq) = (Instant::now(), timeline.events.last().map_or(0, |(it, _)| it.seq));
            (typing.line, typing.latest, typing.used_at) = (typed.rest, (seq, now), now);
            room.send(Input::Data(keys.replace('\n', "\r").into()));
        }
        // These two see the screen by themselves.
        if send.by.is_some() || call.to_client.is_some() {
            return Ok(Finished::done(None));
        }
        let _ = tokio::time::timeout(FIRST_OUTPUT, terminal.output.subscribe().changed()).await;
        Ok(Finished::done(Some(Outcome::Terminal(engine.settled(send.call_id, &terminal, Duration::ZERO).await))))
    }
}
