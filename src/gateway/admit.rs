//! Recording a request together with its decision.

use std::sync::Arc;

use sshledger_events::{
    Action, AgentId, Body, CallId, ConnectionId, Decided, Digest, Ground, Labels, LogError, Queued, Repeated, Request,
    SessionId, Time, Verdict,
};
use sshledger_projections::Configuration;

use super::{
    Caller, Env, Gateway, Refusal, Submission, blocking,
    files::Found,
    ledger::Desk,
    obstacles::{obstacle, obstacle_in_history},
    permit::Dispatch,
    redact::mask_text,
    ruling,
    wait::Hold,
};
use crate::policy::{self, Purpose};

pub(super) enum Admitted {
    /// It was refused, and that is recorded.
    Ended(CallId),
    Running(CallId),
    /// It waits for a person, a purpose or its turn, or has joined an identical call that does.
    Waiting(CallId),
    /// Its idempotency key stands for this earlier call.
    Repeat(CallId),
    /// It needs no host and no decision.
    Enquiry(CallId, Box<Action>),
}

/// All that can be worked out about a request without the lock, given one configuration.
struct Assessment {
    configuration: Arc<Configuration>,
    connection: Option<ConnectionId>,
    /// As it is recorded.
    request: Request,
    decided: Option<Decided>,
    hold: Option<Hold>,
    refusal: Option<Refusal>,
}

enum Entry {
    Admitted(Admitted),
    /// The configuration has changed since the assessment.
    Stale,
    KeyInUse(CallId),
}

impl Gateway {
    pub(super) async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        mut submission: Submission,
    ) -> Result<Admitted, Refusal> {
        let known = self.ledger.configuration();
        let is_connection = |name: &str| known.usable_named(caller.agent, name).is_some();
        let holds_password = self.stored_passwords(&known, caller.agent).take_out_of(&mut submission, is_connection);
        submission.refusal = submission.refusal.or(holds_password.then_some(Refusal::StoredPassword));
        self.ledger.recall_for_admission(caller.agent, &mut submission).await?;
        loop {
            let mut assessment = self.assess(self.ledger.configuration(), caller, &submission, None);
            // What is learned changes the configuration, and so the request is assessed again.
            if let Err(refusal) = self.ask_for_home(&assessment, caller).await {
                assessment.refusal = Some(refusal);
            }
            let kept = self.assess_file(&mut assessment, caller, &submission).await;
            let kept_env = self.keep_env_if_waiting(&mut assessment, kept.as_ref().unwrap_or(&submission.env)).await;
            let (digest, mut queued) = (assessment.request.digest, false);
            let entry = self.enter(caller, assessment, &mut submission, &mut queued);
            if let Some(kept) = kept_env.filter(|_| !queued) {
                self.secrets.remove(kept);
            }
            match entry? {
                Entry::Admitted(admitted) => return Ok(admitted),
                Entry::Stale => {}
                Entry::KeyInUse(first) => {
                    // An erased call has no digest left to compare, and its key is spent all the same.
                    if self.ledger.story(first).await?.is_some_and(|story| story.request.digest != digest) {
                        submission.refusal = Some(Refusal::IdempotencyConflict);
                        continue;
                    }
                    record_repeat(&mut self.ledger.lock(), caller, first, true)?;
                    return Ok(Admitted::Repeat(first));
                }
            }
        }
    }

    /// Whether a search may run depends on where the account's home is, so the host is asked before the first.
    async fn ask_for_home(&self, assessment: &Assessment, caller: &Caller) -> Result<(), Refusal> {
        let Assessment { configuration, connection, request, decided, refusal, .. } = assessment;
        let owner = configuration.owner(caller.agent);
        let Some(known) = connection.and_then(|id| configuration.connection(id)) else { return Ok(()) };
        let is_by_preset =
            |decided: &Decided| decided.decision.grounds.iter().any(|it| matches!(it, Ground::Preset { .. }));
        let needs_it = refusal.is_none()
            && decided.as_ref().is_some_and(is_by_preset)
            && configuration.home_of(&configuration.as_used_by(owner, &known.connection)).is_none()
            && request.action.command().is_some_and(|command| policy::searches_directories(&command.text));
        if !needs_it {
            return Ok(());
        }
        let target = self.target(configuration, known.connection.id, owner)?;
        let home = tokio::select! {
            biased;
            () = self.closing.cancelled() => Err(Refusal::Closing),
            () = caller.cancelled.cancelled() => Err(Refusal::Withdrawn),
            home = self.hosts.home(&target) => Ok(home?),
        };
        home?.map_or(Ok(()), |home| self.learn_home(&target, &home))
    }

    /// A file is judged by where its path leads, so its host is asked, unless the request ends here anyway. Gives
    /// the values to keep if the call waits.
    async fn assess_file(&self, assessment: &mut Assessment, caller: &Caller, submission: &Submission) -> Option<Env> {
        let request = submission.action.file().filter(|_| assessment.refusal.is_none())?;
        let configuration = Arc::clone(&assessment.configuration);
        let first_call = |key| self.ledger.lock().state().idempotency.first_call(caller.agent, key, Time::now());
        let found = match assessment.connection.and_then(|id| configuration.connection(id)) {
            // It is answered from the first call.
            _ if self.key_tag(&assessment.request).and_then(first_call).is_some() => Err(Refusal::Withdrawn),
            Some(known) => self.look_up(&configuration, known, caller, submission, request).await,
            None => Err(Refusal::UnknownConnection),
        };
        let found = found.map_err(|refusal| assessment.refusal = Some(refusal)).ok()?;
        *assessment = self.assess(configuration, caller, submission, Some(&found));
        Some(found.beside(&submission.env))
    }

    fn assess(
        &self,
        configuration: Arc<Configuration>,
        caller: &Caller,
        submission: &Submission,
        found: Option<&Found>,
    ) -> Assessment {
        let facts = found.map(|found| &found.facts);
        let Submission { action, context, env, .. } = submission;
        let known = context.connection.as_ref().and_then(|name| configuration.usable_named(caller.agent, name));
        let connection = known.map(|known| known.connection.id);
        let purpose = if context.reason.is_some() { Purpose::Given } else { Purpose::Awaited };
        let decided = known.and_then(|known| {
            ruling::decide(&configuration, &known.connection, caller.agent, (action, context), facts, purpose)
        });
        let refusal = submission
            .refusal
            .clone()
            .or_else(|| obstacle(&configuration, caller.agent, submission, known, decided.as_ref()));

        let hold = decided.as_ref().filter(|_| refusal.is_none());
        let hold = hold.and_then(|decided| Hold::of(decided, purpose, action.schedule().is_none()));

        let is_group = matches!(action, Action::ExecuteCommandMultiServer(_));
        let digest =
            (connection.is_some() || is_group).then(|| self.request_digest(caller.agent, connection, action, env));
        let elevates = ruling::has_sudo_written_out(action);
        let mut request = Request {
            action: action.clone(),
            client: caller.client.clone(),
            context: context.clone(),
            digest,
            elevates,
        };
        // A command that may run is recorded exactly. The policy has found no credential in it, or was told not to look.
        if refusal.is_some() || is_group {
            request.action.mask(|text| mask_text(text, env));
        }
        for prose in [&mut request.context.reason, &mut request.context.session_label].into_iter().flatten() {
            mask_text(prose, env);
        }
        Assessment { configuration, connection, request, decided, hold, refusal }
    }

    /// Keyed, because it covers the values in `env`.
    pub(super) fn request_digest(
        &self,
        agent: AgentId,
        connection: Option<ConnectionId>,
        action: &Action,
        env: &Env,
    ) -> Digest {
        self.keyed_hash(&("request", agent, connection, action, env))
    }

    pub(super) fn key_tag(&self, request: &Request) -> Option<u64> {
        self.secrets.key_tag(request)
    }

    pub(super) fn keyed_hash(&self, value: &impl serde::Serialize) -> Digest {
        self.secrets.keyed_hash(value)
    }

    /// The values go to disk before the event that names them, so a waiting call can always be resumed.
    async fn keep_env_if_waiting(
        self: &Arc<Self>,
        assessment: &mut Assessment,
        env: &Env,
    ) -> Option<sshledger_events::SecretId> {
        let (decided, hold) = assessment.decided.as_mut().zip(assessment.hold)?;
        let mut kept = None;
        if !env.is_empty() {
            let (gateway, env) = (Arc::clone(self), env.clone());
            kept = Some(
                blocking(move || gateway.secrets.put(&env))
                    .await
                    .map_err(|error| assessment.refusal = Some(error.into()))
                    .ok()?,
            );
        }
        let expires_at = hold.expiry(&assessment.request.action, &assessment.configuration.settings);
        decided.queued = Some(Queued { expires_at, env: kept });
        kept
    }

    fn enter(
        self: &Arc<Self>,
        caller: &Caller,
        assessment: Assessment,
        submission: &mut Submission,
        queued: &mut bool,
    ) -> Result<Entry, Refusal> {
        let Assessment { configuration, connection, request, decided, hold, refusal } = assessment;
        let key = self.key_tag(&request).filter(|_| submission.refusal.is_none());
        let mut desk = self.ledger.lock();
        if self.closing.is_cancelled() {
            return Err(Refusal::Closing);
        }
        if !Arc::ptr_eq(&configuration, &desk.state().configuration) {
            return Ok(Entry::Stale);
        }
        if let Some(first) = key.and_then(|key| desk.state().idempotency.first_call(caller.agent, key, Time::now())) {
            return Ok(Entry::KeyInUse(first));
        }
        if let Some(twin) =
            request.digest.filter(|_| refusal.is_none()).and_then(|digest| desk.waiting_twin((digest, key)))
        {
            record_repeat(&mut desk, caller, twin, false)?;
            return Ok(Entry::Admitted(Admitted::Waiting(twin)));
        }
        let refusal = refusal.or_else(|| obstacle_in_history(&desk, caller.agent, connection, &request.action));
        // A decision that was never acted on would mislead, and a key is not spent on a call that can be tried again.
        let decided = decided.filter(|_| refusal.as_ref().is_none_or(Refusal::is_a_decision));
        let key = key.filter(|_| refusal.is_none() || decided.is_some());

        let id = CallId::fresh(|id| desk.state().history.get(id).is_some());
        let labels = Labels {
            call: Some(id),
            connection,
            agent: Some(caller.agent),
            session: Some(self.session(&desk, caller.agent)),
            tool: Some(request.action.tool()),
            parent: request.action.group().or(request.action.parent().filter(|_| refusal.is_none())),
            key,
            ..Labels::default()
        };
        desk.record(labels, &Body::Requested(request.clone()))?;
        let waiting = decided.as_ref().and_then(|decided| decided.queued.clone());
        if let Some(decided) = &decided {
            desk.decide(id, decided.clone(), hold)?;
        }
        Ok(Entry::Admitted(match (refusal, decided.map(|decided| decided.decision.decision), waiting) {
            (Some(refusal), ..) => desk.finish(id, refusal.into()).map(|()| Admitted::Ended(id))?,
            (None, None, _) => {
                if let Action::ExecuteCommandMultiServer(_) = request.action {
                    self.let_twins_join(&mut desk, id, &request);
                }
                Admitted::Enquiry(id, request.action.into())
            }
            (None, Some(_), Some(waiting)) => {
                *queued = true;
                self.enqueue(&mut desk, id, &request, waiting.env);
                Admitted::Waiting(id)
            }
            (None, Some(Verdict::Allow), None) => {
                if let Some(dispatch) = Dispatch::record(&mut desk, id)? {
                    self.launch(id, dispatch, request.action, std::mem::take(&mut submission.env));
                }
                Admitted::Running(id)
            }
            (None, Some(_), None) => desk.finish(id, Refusal::Withdrawn.into()).map(|()| Admitted::Ended(id))?,
        }))
    }

    fn session(&self, desk: &Desk, agent: AgentId) -> SessionId {
        let reconnected = self.reconnected.lock().remove(&agent);
        desk.state()
            .sessions
            .current(agent, Time::now())
            .filter(|_| !reconnected)
            .unwrap_or_else(|| SessionId::fresh(|_| false))
    }
}

fn record_repeat(desk: &mut Desk, caller: &Caller, first: CallId, by_idempotency_key: bool) -> Result<(), LogError> {
    let about = desk.state().history.get(first).map(sshledger_projections::Call::next_labels).unwrap_or_default();
    let labels = Labels { call: None, previous: None, parent: Some(first), ..about };
    desk.record(labels, &Body::Repeated(Repeated { client: caller.client.clone(), by_idempotency_key })).map(drop)
}
