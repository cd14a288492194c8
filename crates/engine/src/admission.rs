//! The steps of admitting a request. `pipeline.rs` puts them in order.

use std::sync::Arc;

use sshledger_events::{
    Action, AgentId, CallId, ConnectionId, Decided, Digest, FileFacts, Labels, LogError, Queued, Repeated, Request,
    RequestContext, SecretId, Time,
};
use sshledger_ledger::Entry;
use sshledger_ledger::{LedgerGuard, SecretStore, blocking};
use sshledger_policy as policy;
use sshledger_policy::{Judgement, Purpose, has_sudo_written_out};
use sshledger_projections::Configuration;

use crate::{
    CallError, Engine,
    masking::mask_text,
    payload::Payload,
    pipeline::{Caller, Submission},
    tools,
    tools::{Found, Kind, LookUp},
    waiting::WaitFor,
};

pub(crate) const OPEN_CALLS_PER_AGENT: usize = 1000;
/// An agent at the limit can still wait for its calls, and say what they are for.
const FURTHER_CALLS_ABOUT_THEM: usize = 100;

/// What one configuration makes of a request.
pub(crate) struct Assessment {
    pub configuration: Arc<Configuration>,
    pub agent: AgentId,
    pub connection: Option<ConnectionId>,
    pub decided: Option<Decided>,
    pub wait_for: Option<WaitFor>,
    pub error: Option<CallError>,
}

pub(crate) enum Recorded {
    New(CallId),
    /// An identical call waits already.
    Joined(CallId),
    KeyInUse(CallId),
    /// The configuration has changed since the assessment, so nothing was recorded.
    Stale,
}

/// A payload in the secret store. It is deleted again unless a waiting call takes it over.
pub(crate) struct KeptPayload<'a> {
    secrets: &'a SecretStore,
    id: Option<SecretId>,
}

impl KeptPayload<'_> {
    pub fn hand_over(mut self) -> Option<SecretId> {
        self.id.take()
    }
}

impl Drop for KeptPayload<'_> {
    fn drop(&mut self) {
        self.id.inspect(|id| self.secrets.remove(*id));
    }
}

impl Assessment {
    pub fn by_the_judge(
        configuration: Arc<Configuration>,
        agent: AgentId,
        connection: Option<ConnectionId>,
        submission: &Submission,
        facts: Option<&FileFacts>,
    ) -> Self {
        let Submission { action, context, .. } = submission;
        let purpose = Purpose::of(action, context);
        let request = policy::Request { agent: Some(agent), connection, action, context, facts, purpose };
        let Judgement { decided, objection } = policy::judge(&configuration, request);
        let error = submission.error.clone().or(objection.map(CallError::from));
        let wait_for = match (&decided, &error) {
            (Some(decided), None) => WaitFor::of(decided, purpose, context.schedule(action).is_none()),
            _ => None,
        };
        Self { configuration, agent, connection, decided, wait_for, error }
    }

    pub fn is_current(&self, guard: &LedgerGuard) -> bool {
        Arc::ptr_eq(&self.configuration, &guard.state().configuration)
    }

    fn checks_sudo_first(&self, action: &Action) -> bool {
        action.group().is_none() && self.asks_a_person_about_sudo(action)
    }

    /// True if the decision must wait until the host has been asked something.
    pub fn postpone_if_a_look_up_is_needed(&mut self, action: &Action) -> bool {
        let is_needed = self.error.is_none()
            && matches!(tools::of(action), Kind::Host(tool) if tool.needs_look_up(self) || self.checks_sudo_first(action));
        if is_needed {
            (self.decided, self.wait_for) = (None, None);
        }
        is_needed
    }
}

impl Engine {
    pub(crate) fn request_to_record(
        &self,
        caller: &Caller,
        submission: &Submission,
        assessment: &Assessment,
    ) -> Request {
        let Submission { action, context, payload, .. } = submission;
        let is_group = matches!(action, Action::ExecuteCommandMultiServer(_));
        let has_digest = assessment.connection.is_some() || action.tool().has_members();
        let mut request = Request {
            action: action.clone(),
            client: caller.client.clone(),
            context: context.clone(),
            digest: has_digest
                .then(|| self.request_digest(caller.agent, assessment.connection, (action, context), payload)),
            elevates: has_sudo_written_out(action),
        };
        // A command that may run is recorded exactly. The policy has found no credential in it, or was told not to look.
        if assessment.error.is_some() || is_group {
            request.action.mask(|text| mask_text(text, &payload.env));
            request.action.input_or_script_mut().into_iter().for_each(|input| self.mask_whole_input(input));
        }
        if assessment.error.is_some() {
            request.action.mask(cut_to_an_excerpt);
        }
        for prose in [&mut request.context.reason, &mut request.context.session_label].into_iter().flatten() {
            mask_text(prose, &payload.env);
        }
        request
    }

    /// Keyed, because it covers the values in `env`.
    pub(crate) fn request_digest(
        &self,
        agent: AgentId,
        connection: Option<ConnectionId>,
        (action, context): (&Action, &RequestContext),
        payload: &Payload,
    ) -> Digest {
        let kind = if context.unmasked { "unmasked request" } else { "request" };
        let digest = self.ledger.secrets.keyed_hash(&(kind, agent, connection, action, payload));
        let digest = context.ssh.map_or(digest, |origin| self.ledger.secrets.keyed_hash(&("attached", origin, digest)));
        // An approval of a step holds for its place in its plan, and no other request joins it.
        context.plan_step.map_or(digest, |step| self.ledger.secrets.keyed_hash(&("step", step, digest)))
    }

    /// The payload goes to disk before the event that names it, so a waiting call can always be resumed.
    pub(crate) async fn keep_payload_if_waiting(
        &self,
        assessment: &mut Assessment,
        submission: &Submission,
    ) -> KeptPayload<'_> {
        let mut kept = KeptPayload { secrets: &self.ledger.secrets, id: None };
        let Some((decided, wait_for)) = assessment.decided.as_mut().zip(assessment.wait_for) else { return kept };
        if !submission.payload.is_empty() {
            let (ledger, payload) = (Arc::clone(&self.ledger), submission.payload.clone());
            match blocking(move || payload.keep(&ledger.secrets)).await {
                Ok(id) => kept.id = Some(id),
                Err(error) => assessment.error = Some(error.into()),
            }
        }
        let expires_at = wait_for.expiry(&submission.action, &assessment.configuration.settings);
        decided.queued = Some(Queued { expires_at, env: kept.id });
        kept
    }

    /// Adds to the assessment whatever in the history stands in the request's way.
    pub(crate) fn record_request(
        &self,
        guard: &mut LedgerGuard,
        caller: &Caller,
        request: &Request,
        submission: &Submission,
        assessment: &mut Assessment,
    ) -> Result<Recorded, CallError> {
        if self.tasks.closing.is_cancelled() {
            return Err(CallError::Closing);
        }
        if !assessment.is_current(guard) {
            return Ok(Recorded::Stale);
        }
        let key = if submission.error.is_none() { self.ledger.secrets.key_tag(request) } else { None };
        if let Some(first) = key.and_then(|key| guard.state().call_with_key(caller.agent, key, Time::now())) {
            return Ok(Recorded::KeyInUse(first));
        }
        if assessment.error.is_none() {
            if let Some(duplicate) = request.digest.and_then(|digest| guard.waiting_duplicate((digest, key))) {
                record_repeat(guard, caller, duplicate, false)?;
                return Ok(Recorded::Joined(duplicate));
            }
            assessment.error = check_history(guard, caller.agent, assessment.connection, request).err();
        }

        // A key is not spent on a call that can be tried again.
        let uses_key = assessment.error.as_ref().is_none_or(CallError::is_a_decision);
        let parent = if assessment.error.is_none() { request.action.parent() } else { None };
        let id = CallId::fresh(|id| guard.state().history.get(id).is_some());
        let label = request.context.session_label.as_deref();
        let session = self.session_labels.lock().session(&guard.state().sessions, caller.agent, label);
        let labels = Labels {
            call: Some(id),
            connection: assessment.connection,
            agent: Some(caller.agent),
            session: Some(session),
            tool: Some(request.action.tool()),
            parent: request.group().or(parent),
            key: if uses_key { key } else { None },
            ..Labels::default()
        };
        guard.record(labels, Entry::Requested(request.clone()))?;
        Ok(Recorded::New(id))
    }

    /// Whether the request is the one that first used its idempotency key. If so, the repeat is recorded.
    pub(crate) async fn is_repeat_of(
        &self,
        first: CallId,
        caller: &Caller,
        request: &Request,
    ) -> Result<bool, LogError> {
        // An erased call has no digest left to compare, and its key is spent all the same.
        if self.ledger.timeline(first).await?.is_some_and(|timeline| timeline.request.digest != request.digest) {
            return Ok(false);
        }
        record_repeat(&mut self.ledger.lock(), caller, first, true).map(|()| true)
    }

    /// Asks the host what the decision depends on, and assesses the recorded call. None if it has been stopped.
    pub(crate) async fn look_up(
        &self,
        id: CallId,
        caller: &Caller,
        submission: &mut Submission,
    ) -> Result<Option<Assessment>, LogError> {
        self.ledger.sync().await?;
        let open = {
            let mut guard = self.ledger.lock();
            guard.open_call(id).zip(guard.live(id))
        };
        let Some((call, live)) = open else { return Ok(None) };
        let assess = |configuration, submission: &Submission, facts: Option<&FileFacts>| {
            Assessment::by_the_judge(configuration, call.agent, call.connection, submission, facts)
        };
        let before = assess(self.ledger.configuration(), submission, None);
        let found = match (tools::of(&submission.action), call.connection) {
            (Kind::Host(tool), Some(connection)) if before.error.is_none() => {
                let asking = LookUp {
                    engine: self,
                    configuration: &before.configuration,
                    agent: call.agent,
                    connection,
                    submission,
                };
                let finding = async {
                    if before.checks_sudo_first(&submission.action) {
                        self.check_sudo(&submission.action, before.target(self)).await?;
                    }
                    if tool.needs_look_up(&before) { tool.look_up(asking).await } else { Ok(Found::default()) }
                };
                tokio::select! {
                    biased;
                    () = self.tasks.closing.cancelled() => Err(CallError::Closing),
                    () = caller.cancelled.cancelled() => Err(CallError::Withdrawn),
                    () = live.stop.cancelled() => return Ok(None),
                    found = finding => found,
                }
            }
            _ => return Ok(Some(before)),
        };
        Ok(Some(match found {
            Ok(found) => {
                (submission.payload.diff, submission.payload.warning) = (found.diff, found.warning);
                assess(before.configuration, submission, found.facts.as_ref())
            }
            Err(error) => Assessment { decided: None, wait_for: None, error: Some(error), ..before },
        }))
    }
}

fn record_repeat(
    guard: &mut LedgerGuard,
    caller: &Caller,
    first: CallId,
    by_idempotency_key: bool,
) -> Result<(), LogError> {
    let about = guard.state().history.get(first).map(|call| call.next_labels()).unwrap_or_default();
    let labels = Labels { call: None, previous: None, parent: Some(first), ..about };
    guard.record(labels, Entry::Repeated(Repeated { client: caller.client.clone(), by_idempotency_key })).map(drop)
}

fn check_history(
    guard: &LedgerGuard,
    agent: AgentId,
    connection: Option<ConnectionId>,
    request: &Request,
) -> Result<(), CallError> {
    // The group was stopped while its members were being taken in.
    if request.group().is_some_and(|group| guard.is_told_to_stop(group)) {
        return Err(CallError::Withdrawn);
    }
    let action = &request.action;
    let room = OPEN_CALLS_PER_AGENT + action.parent().map_or(0, |_| FURTHER_CALLS_ABOUT_THEM);
    // Room for a group's members was found with the group.
    let is_counted = !matches!(action, Action::CancelCall { .. }) && request.group().is_none();
    if is_counted && guard.state().queue.open_count(agent) >= room {
        return Err(CallError::OverLimit(format!(
            "This agent has {OPEN_CALLS_PER_AGENT} open calls, which is the limit. Let some end, or use cancel_call."
        )));
    }
    tools::of(action).tool().check(guard, agent, connection)
}

/// A refused call never runs, so its start and a digest of the whole are enough. The text has been masked.
fn cut_to_an_excerpt(text: &mut String) {
    const KEPT_BYTES: usize = 8 * 1024;
    if text.len() > KEPT_BYTES {
        let note = format!("… [cut from {} bytes, whose BLAKE3 is {}]", text.len(), blake3::hash(text.as_bytes()));
        text.truncate(text.floor_char_boundary(KEPT_BYTES));
        text.push_str(&note);
    }
}
