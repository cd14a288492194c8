//! A call between its first decision and its start: it waits for a purpose, for its turn or for a person, and is then
//! judged again. All that this goes by is in the log, so a restart takes it up where it was.

use std::{sync::Arc, time::Duration};

use sshledger_events::{
    Action, ApprovalLapsed, Body, CallId, Decided, Ground, LogError, Queued, Reached, Request, SecretId, Setting,
    Status, Time, Verdict,
};
use sshledger_ledger::CallStep;
use sshledger_ledger::{LedgerGuard, Live};
use sshledger_policy::{Objection, Purpose};
use sshledger_projections::{Call, Configuration, Settings};
use sshledger_replay::Timeline;

use crate::{CallError, Engine, approvers, payload::Payload, rejudge::rejudge, schedule::Readiness};

/// Timers do not count the time that a machine sleeps, so the clock is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// What a call that was not refused waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WaitFor {
    Purpose,
    /// A person can approve it meanwhile.
    Turn,
    Person,
}

impl WaitFor {
    /// None if it can start now.
    pub fn of(decided: &Decided, purpose: Purpose, is_due: bool) -> Option<Self> {
        match decided.decision.decision {
            Verdict::Deny | Verdict::Refuse => None,
            _ if purpose == Purpose::Awaited && decided.decision.grounds.contains(&Ground::NoPurpose) => {
                Some(Self::Purpose)
            }
            _ if !is_due => Some(Self::Turn),
            Verdict::Ask => Some(Self::Person),
            Verdict::Allow => None,
        }
    }

    /// When the agent or the person who is asked has taken too long.
    pub fn expiry(self, action: &Action, settings: &Settings) -> Time {
        let timed = action.schedule().and_then(|schedule| Some((schedule.scheduled_at?, &schedule.run_after)));
        let (from, span) = match timed {
            _ if self == Self::Purpose => (Time::now(), Setting::PurposeWaitSec),
            Some((at, run_after)) if run_after.is_empty() => (at, Setting::ScheduleGraceSec),
            Some((at, _)) => (at.max(Time::now()), Setting::ApprovalExpirySec),
            None => (Time::now(), Setting::ApprovalExpirySec),
        };
        from.plus(settings.duration(span))
    }
}

pub(crate) fn record_decision(
    guard: &mut LedgerGuard,
    id: CallId,
    decided: Decided,
    wait_for: Option<WaitFor>,
) -> Result<(), LogError> {
    let asks_ahead = wait_for == Some(WaitFor::Turn) && decided.decision.decision == Verdict::Ask;
    let status = wait_for.map(|wait_for| match wait_for {
        WaitFor::Purpose => Status::PurposeRequired,
        WaitFor::Turn => Status::Scheduled,
        WaitFor::Person => Status::AwaitingApproval,
    });
    guard.step(id, status, CallStep::Decided(decided))?;
    // A crash between the two leaves a call that no one is asked about until it is due.
    if asks_ahead { guard.step(id, None, CallStep::AskedAhead(Reached {})) } else { Ok(()) }
}

enum Next {
    /// Until something happens, or at the latest until then.
    Sleep(Option<Time>),
    Judge,
    End(CallError),
}

impl Engine {
    /// `env` is where the call's values are kept.
    pub(crate) fn enqueue(
        self: &Arc<Self>,
        guard: &mut LedgerGuard,
        id: CallId,
        request: &Request,
        env: Option<SecretId>,
    ) {
        // Its group may have ended it during a start, and then its values still have to go.
        let live = guard.live(id).unwrap_or_default();
        self.accept_duplicates(guard, id, request);
        let engine = Arc::clone(self);
        self.tasks.spawn(async move {
            let unreadable = |error: LogError| engine.ledger.lock().finish(id, CallError::from(error).into());
            let left_queue = engine.wait_in_queue(id, &live).await.or_else(|error| unreadable(error).map(|()| true));
            // Until its leaving is on disk, a restart would look for the values again.
            if let (Ok(true), Ok(_), Some(env)) = (left_queue, engine.ledger.sync().await, env) {
                engine.ledger.secrets.remove(env);
            }
        });
    }

    /// From now on an identical request joins this call, for as long as it waits.
    pub(crate) fn accept_duplicates(&self, guard: &mut LedgerGuard, id: CallId, request: &Request) {
        if let Some((live, digest)) = guard.live(id).zip(request.digest) {
            live.identity.get_or_init(|| (digest, self.ledger.secrets.key_tag(request)));
        }
    }

    /// False if the gateway stops while the call still waits.
    async fn wait_in_queue(self: &Arc<Self>, id: CallId, live: &Live) -> Result<bool, LogError> {
        let (mut changes, mut configuration_changes) = (live.changed.subscribe(), self.ledger.configuration_changes());
        loop {
            let Some(call) = self.ledger.lock().open_call(id).filter(|call| !call.dispatched) else { return Ok(true) };
            let Some(timeline) = self.ledger.timeline(id).await?.filter(|_| !self.tasks.closing.is_cancelled()) else {
                return Ok(false);
            };
            let configuration = self.ledger.configuration();
            if let Some(lapsed) = approvers::lapse(&configuration, &call, &timeline) {
                self.ask_again(&call, &timeline, &configuration, lapsed)?;
                continue;
            }
            let is_halted = configuration.is_halted(call.agent, call.connection);
            let readiness = match timeline.request.schedule().filter(|_| call.status == Status::Scheduled) {
                Some(schedule) => self.readiness(id, schedule).await?,
                None => Readiness::Due(None),
            };
            match next(&call, &timeline, &readiness, is_halted, &configuration.settings) {
                Next::Judge => self.judge_again(&call, timeline, &configuration)?,
                Next::End(error) => {
                    let mut guard = self.ledger.lock();
                    if guard.open_call(id) == Some(call) {
                        guard.finish(id, error.into())?;
                    }
                }
                Next::Sleep(until) => {
                    drop(timeline);
                    let time_left = until.map_or(Duration::MAX, |until| until.since(Time::now()).min(LONGEST_SLEEP));
                    tokio::select! {
                        biased;
                        _ = changes.changed() => {}
                        _ = configuration_changes.changed(), if is_halted || call.approved => {}
                        () = self.next_dependency_ends(&readiness) => {}
                        () = tokio::time::sleep(time_left) => {}
                        () = self.tasks.closing.cancelled() => {}
                    }
                }
            }
        }
    }

    /// Does nothing if the call has changed meanwhile.
    fn ask_again(
        &self,
        call: &Call,
        timeline: &Timeline,
        configuration: &Configuration,
        lapsed: ApprovalLapsed,
    ) -> Result<(), LogError> {
        let mut guard = self.ledger.lock();
        let Some(decided) = timeline.decided().filter(|_| guard.open_call(call.id) == Some(*call)) else {
            return Ok(());
        };
        let wait_for = if call.status == Status::Scheduled { WaitFor::Turn } else { WaitFor::Person };
        let expires_at = wait_for.expiry(&timeline.request.action, &configuration.settings);
        let queued = timeline.queued().map(|queued| Queued { expires_at, env: queued.env });
        guard.step(call.id, None, CallStep::ApprovalLapsed(lapsed))?;
        record_decision(&mut guard, call.id, Decided { queued, ..decided.clone() }, Some(wait_for))
    }

    /// Does nothing if the call or the configuration has changed meanwhile.
    fn judge_again(
        self: &Arc<Self>,
        call: &Call,
        timeline: Timeline,
        configuration: &Arc<Configuration>,
    ) -> Result<(), LogError> {
        let kept_env = timeline.queued().and_then(|queued| queued.env);
        let judged = self.rejudge_and_check_digests(call, &timeline, configuration);
        let action = timeline.request.action;
        let mut guard = self.ledger.lock();
        let is_current =
            Arc::ptr_eq(configuration, &guard.state().configuration) && guard.open_call(call.id) == Some(*call);
        if !is_current || self.tasks.closing.is_cancelled() {
            return Ok(());
        }
        let (mut decided, objection, payload) = match judged {
            Ok(judged) => judged,
            Err(error) => return guard.finish(call.id, error.into()),
        };
        if let Some(objection) = objection {
            if objection.is_a_decision() {
                record_decision(&mut guard, call.id, decided, None)?;
            }
            return guard.finish(call.id, CallError::from(objection).into());
        }
        if !call.approved {
            let is_due = call.status != Status::PurposeRequired || action.schedule().is_none();
            let wait_for = WaitFor::of(&decided, Purpose::Missing, is_due);
            decided.queued = wait_for.map(|wait_for| Queued {
                expires_at: wait_for.expiry(&action, &configuration.settings),
                env: kept_env,
            });
            record_decision(&mut guard, call.id, decided, wait_for)?;
            if wait_for.is_some() {
                return Ok(());
            }
        }
        self.dispatch(&mut guard, call.id, payload)
    }

    /// Also holds the call to the request, host and account that a person was shown.
    fn rejudge_and_check_digests(
        &self,
        call: &Call,
        timeline: &Timeline,
        configuration: &Configuration,
    ) -> Result<(Decided, Option<Objection>, Payload), CallError> {
        let ((decided, objection), action) = (rejudge(configuration, call, timeline)?, &timeline.request.action);
        let kept = Payload::load(&self.ledger.secrets, timeline.queued().and_then(|queued| queued.env))?;
        let payload = Payload { diff: None, warning: None, ..kept };
        let bound = (
            self.request_digest(call.agent, call.connection, (action, &timeline.request.context), &payload),
            decided.target.digest,
        );
        if call.approved && timeline.approval().is_none_or(|approval| (approval.request, approval.target) != bound) {
            return Err(CallError::TargetChanged);
        }
        // Someone may be looking at its card, and their approval must not pass to another host or account.
        let is_asked_again = call.is_pending() && decided.decision.decision == Verdict::Ask;
        // The plan was approved as a whole, with the hosts of the steps that rules allow.
        let was_shown = is_asked_again || timeline.request.context.plan_step.is_some();
        if was_shown && timeline.decided().is_none_or(|shown| shown.target.digest != decided.target.digest) {
            return Err(CallError::TargetChanged);
        }
        Ok((decided, objection, payload))
    }
}

fn next(call: &Call, timeline: &Timeline, readiness: &Readiness, is_halted: bool, settings: &Settings) -> Next {
    if let Some(error) = unrecorded_ending(timeline) {
        return Next::End(error);
    }
    let now = Time::now();
    let Some(&Queued { expires_at, .. }) = timeline.queued() else { return Next::End(CallError::Interrupted) };
    if call.status == Status::PurposeRequired {
        return match (timeline.reason().is_some() || now >= expires_at, is_halted) {
            (false, _) => Next::Sleep(Some(expires_at)),
            (true, false) => Next::Judge,
            (true, true) => Next::End(Objection::Halted.into()),
        };
    }
    let expiry = (call.status == Status::AwaitingApproval || call.is_pending()).then_some(expires_at);
    let grace = settings.duration(Setting::ScheduleGraceSec);
    let by = |time: Option<Time>| Next::Sleep(time.into_iter().chain(expiry).min());
    match *readiness {
        Readiness::Never(ref error) => Next::End(error.clone()),
        _ if expiry.is_some_and(|expiry| now >= expiry) => Next::End(CallError::Expired),
        Readiness::NotYet { time, .. } => by(time),
        Readiness::Due(Some(since)) if now >= since.plus(grace) => Next::End(CallError::Overdue),
        Readiness::Due(since) if is_halted => by(since.map(|since| since.plus(grace))),
        Readiness::Due(_) if call.approved || call.status == Status::Scheduled => Next::Judge,
        Readiness::Due(_) => by(None),
    }
}

/// A denial or a withdrawal is one event, and the call's end the next. A crash can come between the two.
fn unrecorded_ending(timeline: &Timeline) -> Option<CallError> {
    timeline.events.iter().find_map(|(_, body)| match body {
        Body::Denied(denied) => Some(CallError::DeniedByPerson(denied.message.clone())),
        Body::StopRequested(cause) => Some(CallError::withdrawn_by(cause)),
        _ => None,
    })
}
