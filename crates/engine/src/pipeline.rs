//! One call, from the request to its host. The MCP handler has parsed the request, and the rest is in this order:
//!
//! 1. [`Engine::call`] takes it.
//! 2. `admit` has the judge assess it, and records it. If the decision depends on the host, as with where a file's path
//!    leads, that is looked up after the recording, and it is assessed again.
//! 3. `proceed` records the decision, and ends, queues or dispatches the call. A queued call is judged again in
//!    `waiting.rs`, and then comes back to `dispatch`.
//! 4. `dispatch` starts a task that outlives the client's request. In it, `authorize` syncs the call and reads it back
//!    as proof that it was allowed or approved.
//! 5. `perform` gives that proof to the tool, which turns it into the `Permit` that `Hosts` takes. Once the channel to
//!    the host is open, `Hosts` asks for the last check, which `authorize` has put into the permit.
//!
//! Meanwhile the client only waits, and [`Engine::answer`] then reads its result from the log.

use std::sync::{Arc, OnceLock};

use sshledger_events::{
    AccountHome, Action, AgentId, CallId, Client, Finished, LogError, Request, RequestContext, Verdict,
};
use sshledger_ledger::{Authorization, Dispatch, LedgerGuard, hosts::Target};
use sshledger_policy::is_about_an_open_call;
use sshledger_replay::Timeline;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    CallError, Engine,
    admission::{Assessment, KeptPayload, Recorded},
    deadline::{Deadline, Wait},
    fitting::json_size,
    payload::Payload,
    rejudge::{judge_last, learn_home},
    tools,
    tools::{CallContext, Kind, RunningCall, command::run::stopped},
    waiting::record_decision,
};

/// How long a call waits for a witness, where its connection wants one.
const WITNESS_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

pub struct Caller {
    pub agent: AgentId,
    pub client: Client,
    /// Fires when the client cancels the request. A door whose client has merely left drops the future of the call.
    pub cancelled: CancellationToken,
}

#[derive(Clone, Debug)]
pub struct Submission {
    pub action: Action,
    pub context: RequestContext,
    pub payload: Payload,
    /// Set by a door that could not make sense of the request. It is recorded all the same.
    pub error: Option<CallError>,
    pub wait: Wait,
    /// Of a plan, with those of its rollback last.
    pub steps: Vec<Submission>,
}

impl From<Action> for Submission {
    fn from(action: Action) -> Self {
        let (context, payload, error, wait, steps) = Default::default();
        Self { action, context, payload, error, wait, steps }
    }
}

/// Where a request stands once it is recorded.
#[derive(Clone, Copy)]
pub(crate) enum Admitted {
    /// It was refused.
    Ended(CallId),
    Running(CallId),
    /// It waits for a person, a purpose or its turn, or has joined an identical call that does.
    Waiting(CallId),
    /// Its idempotency key stands for this earlier call.
    Repeat(CallId),
    /// Its tool needs no decision, and has yet to do its work.
    Local(CallId),
}

impl Admitted {
    pub fn call(self) -> CallId {
        let (Self::Ended(id) | Self::Running(id) | Self::Waiting(id) | Self::Repeat(id) | Self::Local(id)) = self;
        id
    }
}

impl Engine {
    /// Gives the call to `answer` with. An error means that the call could not be recorded.
    pub async fn call(self: &Arc<Self>, caller: Caller, submission: Submission) -> Result<CallId, CallError> {
        let (deadline, left) = (Deadline::from_now(submission.wait), caller.cancelled.child_token());
        let _leaves = left.clone().drop_guard();
        let (context, env) = (submission.context.clone(), submission.payload.env.clone());
        let asked = CallContext { caller, context, env, steps: Vec::new(), deadline, left };
        let (admitting, mut being_admitted) = watch::channel(None);
        // A task of its own, so that a door which drops this future leaves no call half recorded.
        let call = self.tasks.spawn(Arc::clone(self).serve(asked, submission, admitting));
        let overdue = async {
            being_admitted.wait_for(Option::is_some).await.ok()?;
            tokio::time::sleep(deadline.before_start()).await;
            *being_admitted.wait_for(Option::is_some).await.ok()?
        };
        tokio::select! {
            biased;
            call = call => call.unwrap_or(Err(CallError::Interrupted)),
            Some(id) = overdue => Ok(id),
        }
    }

    /// For a person, who may have to approve it next. It returns once the call is decided, and does not wait for its end.
    pub async fn request(self: &Arc<Self>, caller: Caller, mut submission: Submission) -> Result<CallId, CallError> {
        let engine = Arc::clone(self);
        // A task of its own, so that a door which drops this future leaves no call half recorded.
        let admitting = self.tasks.spawn(async move {
            engine.prepare(caller.agent, &mut submission).await?;
            Ok(engine.admit(&caller, submission, drop).await?.call())
        });
        admitting.await.unwrap_or(Err(CallError::Interrupted))
    }

    /// `admitting` names the call while it is recorded and slow hosts can hold up its admission.
    async fn serve(
        self: Arc<Self>,
        mut asked: CallContext,
        mut submission: Submission,
        admitting: watch::Sender<Option<CallId>>,
    ) -> Result<CallId, CallError> {
        self.check_allowance(asked.caller.agent, &submission.action)?;
        self.prepare(asked.caller.agent, &mut submission).await?;
        let action = submission.action.clone();
        asked.steps = std::mem::take(&mut submission.steps);

        let admitted = self.admit(&asked.caller, submission, |id| _ = admitting.send_replace(Some(id))).await?;
        let kind = tools::of(&action);
        match (admitted, &kind) {
            (Admitted::Ended(id), _) => return Ok(id),
            (Admitted::Local(id), Kind::Local(tool)) => {
                admitting.send_replace(action.tool().has_members().then_some(id));
                if let Some(finished) = tool.serve(&self, id, &asked).await? {
                    self.ledger.lock().finish(id, finished)?;
                    return Ok(id);
                }
            }
            _ => {}
        }
        admitting.send_replace(None);
        kind.tool().wait(&self, admitted, &asked).await
    }

    pub(crate) async fn prepare(&self, agent: AgentId, submission: &mut Submission) -> Result<(), CallError> {
        match self.health() {
            Err(CallError::DiskReserve) if is_about_an_open_call(&submission.action) => {}
            health => health?,
        }
        Ok(tools::of(&submission.action.clone()).tool().prepare(self, agent, submission).await?)
    }

    /// A decision is made outside the ledger's lock, and is recorded only if its configuration is still the current one.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        mut submission: Submission,
        on_look_up: impl FnOnce(CallId),
    ) -> Result<Admitted, CallError> {
        self.take_out_secrets(caller.agent, &mut submission)?;
        let (id, request) = loop {
            let configuration = self.ledger.configuration();
            let named = submission.context.connection.as_ref();
            let connection =
                named.and_then(|name| configuration.usable_named(caller.agent, name)).map(|known| known.connection.id);
            let mut assessment = Assessment::by_the_judge(configuration, caller.agent, connection, &submission, None);
            let needs_look_up = assessment.postpone_if_a_look_up_is_needed(&submission.action);
            let kept = self.keep_payload_if_waiting(&mut assessment, &submission).await;
            let request = self.request_to_record(caller, &submission, &assessment);

            let bytes =
                json_size(&request.action) + if assessment.error.is_none() { submission.payload.size() } else { 0 };
            let first = {
                let mut guard = self.ledger.lock();
                let recorded = self.record_request(&mut guard, caller, &request, &submission, &mut assessment)?;
                if !matches!(recorded, Recorded::Stale) {
                    let is_refused = assessment.error.is_some() && request.group().is_none();
                    let settings = &assessment.configuration.settings;
                    self.spend_allowance(settings, caller.agent, request.action.tool(), bytes, is_refused);
                }
                match recorded {
                    Recorded::New(id) if needs_look_up && assessment.error.is_none() => break (id, request),
                    Recorded::New(id) => {
                        return self.proceed(&mut guard, id, assessment, &request, submission.payload, kept);
                    }
                    Recorded::Joined(waiting) => return Ok(Admitted::Waiting(waiting)),
                    Recorded::Stale => continue,
                    Recorded::KeyInUse(first) => first,
                }
            };
            if self.is_repeat_of(first, caller, &request).await? {
                return Ok(Admitted::Repeat(first));
            }
            submission.error = Some(CallError::IdempotencyConflict);
        };

        // The host is asked only about a request that is on record, and counts against the agent's limits.
        on_look_up(id);
        loop {
            let Some(mut assessment) = self.look_up(id, caller, &mut submission).await? else {
                return Ok(Admitted::Ended(id));
            };
            let kept = self.keep_payload_if_waiting(&mut assessment, &submission).await;
            let mut guard = self.ledger.lock();
            if assessment.is_current(&guard) {
                return self.proceed(&mut guard, id, assessment, &request, submission.payload, kept);
            }
        }
    }

    /// Records the decision, and acts on it.
    fn proceed(
        self: &Arc<Self>,
        guard: &mut LedgerGuard,
        id: CallId,
        assessment: Assessment,
        request: &Request,
        payload: Payload,
        kept: KeptPayload,
    ) -> Result<Admitted, CallError> {
        if request.action.group().is_some()
            && assessment.error.is_none()
            && assessment.asks_a_person_about_sudo(&request.action)
        {
            self.check_sudo_meanwhile(id, request.action.clone(), assessment.target(self));
        }
        let Assessment { decided, wait_for, error, .. } = assessment;
        // A decision that was never acted on would mislead.
        let decided = decided.filter(|_| error.as_ref().is_none_or(CallError::is_a_decision));
        let verdict = decided.as_ref().map(|decided| decided.decision.decision);
        if let Some(decided) = decided {
            record_decision(guard, id, decided, wait_for)?;
        }
        match (error, tools::of(&request.action)) {
            (Some(error), _) => guard.finish(id, error.into())?,
            (None, Kind::Local(_)) => {
                if request.action.tool().has_members() {
                    self.accept_duplicates(guard, id, request);
                }
                return Ok(Admitted::Local(id));
            }
            (None, Kind::Host(_)) if wait_for.is_some() => {
                self.enqueue(guard, id, request, kept.hand_over());
                return Ok(Admitted::Waiting(id));
            }
            (None, Kind::Host(_)) if verdict == Some(Verdict::Allow) => {
                self.dispatch(guard, id, payload)?;
                return Ok(Admitted::Running(id));
            }
            (None, Kind::Host(_)) => guard.finish(id, CallError::Withdrawn.into())?,
        }
        Ok(Admitted::Ended(id))
    }

    /// From here on the call goes to its end, whether or not its agent still listens.
    pub(crate) fn dispatch(
        self: &Arc<Self>,
        guard: &mut LedgerGuard,
        id: CallId,
        payload: Payload,
    ) -> Result<(), LogError> {
        let Some(dispatch) = Dispatch::record(guard, id)? else { return Ok(()) };
        let engine = Arc::clone(self);
        self.tasks.spawn(async move {
            let finished = engine.perform(id, dispatch, payload).await.unwrap_or_else(Finished::from);
            // If the log has failed, the next start finds the call open and marks it interrupted.
            let _ = engine.ledger.lock().finish(id, finished);
        });
        Ok(())
    }

    /// The call is judged for the last time when its channel is ready. If that refuses it, `refused` has the cause.
    pub(crate) async fn authorize(
        &self,
        id: CallId,
        dispatch: Dispatch,
        refused: &Arc<OnceLock<CallError>>,
    ) -> Result<Authorization, CallError> {
        let (ledger, refused) = (Arc::clone(&self.ledger), Arc::clone(refused));
        let judge = move |timeline: &Timeline, target: &Target, home: Option<&AccountHome>| {
            let learned = home.map_or(Ok(()), |home| learn_home(&ledger, target, home));
            learned.and_then(|()| judge_last(&ledger, id, timeline)).map_err(|error| refused.set(error)).is_ok()
        };
        let live = self.ledger.lock().live(id).unwrap_or_default();
        let given_up = async { drop(tokio::time::timeout(WITNESS_TIMEOUT, live.stop.cancelled()).await) };
        Ok(dispatch.confirm(&self.ledger, given_up, judge).await?)
    }

    async fn perform(
        self: &Arc<Self>,
        id: CallId,
        dispatch: Dispatch,
        mut payload: Payload,
    ) -> Result<Finished, CallError> {
        let (agent, live) = {
            let mut guard = self.ledger.lock();
            guard.open_call(id).map(|call| call.agent).zip(guard.live(id)).ok_or(CallError::UnknownCall)?
        };
        let refused = Arc::default();
        let authorization = match self.authorize(id, dispatch, &refused).await {
            Err(CallError::NotWitnessed) if live.stop.is_cancelled() => return Ok(stopped(&live)),
            authorized => authorized?,
        };

        // What runs is what the log has, and so what an approver was shown.
        let timeline = Arc::clone(authorization.timeline());
        let Kind::Host(tool) = tools::of(&timeline.request.action) else { return Err(CallError::Withdrawn) };
        let (configuration, target) = (Arc::clone(authorization.configuration()), authorization.target());
        let wanted = timeline.request.action.command().map(|command| command.secrets.clone()).unwrap_or_default();
        let giving = self.masking.give(&configuration, &target.connection, &wanted, &mut payload.env);
        let given = tokio::select! {
            biased;
            given = giving => given?,
            () = live.stop.cancelled() => return Ok(stopped(&live)),
        };
        let is_unmasked = timeline.request.context.unmasked && timeline.approval().is_some();
        let attached =
            timeline.request.context.ssh.map(|origin| self.attachments.take(origin).ok_or(CallError::Withdrawn));
        let (attachment, to_client) = attached.transpose()?.map(|it| (it.attachment, it.output)).unzip();
        let call = RunningCall {
            engine: Arc::clone(self),
            attachment: attachment.into(),
            to_client,
            masker: self.masking.masker(agent, target, &given)?,
            seen: is_unmasked.then(|| self.unmasking.begin(id, agent)),
            given,
            configuration,
            timeline: Arc::clone(&timeline),
            id,
            payload,
            live,
            refused,
        };
        let finished = tool.run(&call, authorization).await;
        call.refused.get().cloned().map_or(finished, Err)
    }
}
