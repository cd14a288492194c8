//! A call between its first decision and its start: it waits for a purpose, for its turn or for a person, and is then
//! judged again. All that this goes by is in the log, so a restart takes it up where it was.

use std::{sync::Arc, time::Duration};

use sshledger_events::{
    Action, ApprovalLapsed, Body, CallId, Decided, Ground, LogError, Queued, Reached, Request, SecretId, Setting,
    Status, Time, Verdict,
};
use sshledger_projections::{Call, Configuration, Settings};
use sshledger_replay::Story;

use super::{
    Env, Gateway, Refusal, approvers, files,
    judge::judge,
    ledger::{Desk, Live},
    permit::Dispatch,
    ruling,
    schedule::Readiness,
};
use crate::policy::Purpose;

/// Timers do not count the time that a machine sleeps, so the clock is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// What a call that was not refused waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    Purpose,
    /// A person can approve it meanwhile.
    Turn,
    Person,
}

impl Hold {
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

impl Desk<'_> {
    pub(super) fn decide(&mut self, id: CallId, decided: Decided, hold: Option<Hold>) -> Result<(), LogError> {
        let asks_ahead = hold == Some(Hold::Turn) && decided.decision.decision == Verdict::Ask;
        let status = hold.map(|hold| match hold {
            Hold::Purpose => Status::PurposeRequired,
            Hold::Turn => Status::Scheduled,
            Hold::Person => Status::AwaitingApproval,
        });
        self.step(id, status, &Body::Decided(decided))?;
        // A crash between the two leaves a call that no one is asked about until it is due.
        if asks_ahead { self.step(id, None, &Body::AskedAhead(Reached {})) } else { Ok(()) }
    }
}

enum Next {
    /// Until something happens, or at the latest until then.
    Sleep(Option<Time>),
    Judge,
    End(Refusal),
}

impl Gateway {
    /// `env` is where the call's values are kept.
    pub(super) fn enqueue(self: &Arc<Self>, desk: &mut Desk, id: CallId, request: &Request, env: Option<SecretId>) {
        // Its group may have ended it during a start, and then its values still have to go.
        let live = desk.live(id).unwrap_or_default();
        self.let_twins_join(desk, id, request);
        let gateway = Arc::clone(self);
        self.tasks.spawn(async move {
            let unreadable = |error: LogError| gateway.ledger.lock().finish(id, Refusal::from(error).into());
            let left_queue = gateway.wait_in_queue(id, &live).await.or_else(|error| unreadable(error).map(|()| true));
            // Until its leaving is on disk, a restart would look for the values again.
            if let (Ok(true), Ok(_), Some(env)) = (left_queue, gateway.ledger.sync().await, env) {
                gateway.secrets.remove(env);
            }
        });
    }

    /// From now on an identical request joins this call, for as long as it waits.
    pub(super) fn let_twins_join(&self, desk: &mut Desk, id: CallId, request: &Request) {
        if let Some((live, digest)) = desk.live(id).zip(request.digest) {
            live.identity.get_or_init(|| (digest, self.key_tag(request)));
        }
    }

    /// False if the gateway stops while the call still waits.
    async fn wait_in_queue(self: &Arc<Self>, id: CallId, live: &Live) -> Result<bool, LogError> {
        let (mut changes, mut configuration_changes) = (live.changed.subscribe(), self.ledger.configuration_changes());
        loop {
            let Some(call) = self.ledger.lock().open_call(id).filter(|call| !call.dispatched) else { return Ok(true) };
            let Some(story) = self.ledger.story(id).await?.filter(|_| !self.closing.is_cancelled()) else {
                return Ok(false);
            };
            let configuration = self.ledger.configuration();
            if let Some(lapsed) = approvers::lapse(&configuration, &call, &story) {
                self.ask_again(&call, &story, &configuration, lapsed)?;
                continue;
            }
            let is_halted = configuration.is_halted(call.agent, call.connection);
            let readiness = match story.request.action.schedule().filter(|_| call.status == Status::Scheduled) {
                Some(schedule) => self.readiness(id, schedule).await?,
                None => Readiness::Due(None),
            };
            match next(&call, &story, &readiness, is_halted, &configuration.settings) {
                Next::Judge => self.judge_again(&call, story, &configuration)?,
                Next::End(refusal) => {
                    let mut desk = self.ledger.lock();
                    if desk.open_call(id) == Some(call) {
                        desk.finish(id, refusal.into())?;
                    }
                }
                Next::Sleep(until) => {
                    drop(story);
                    let time_left = until.map_or(Duration::MAX, |until| until.since(Time::now()).min(LONGEST_SLEEP));
                    tokio::select! {
                        biased;
                        _ = changes.changed() => {}
                        _ = configuration_changes.changed(), if is_halted || call.approved => {}
                        () = self.next_dependency_ends(&readiness) => {}
                        () = tokio::time::sleep(time_left) => {}
                        () = self.closing.cancelled() => {}
                    }
                }
            }
        }
    }

    /// Does nothing if the call has changed meanwhile.
    fn ask_again(
        &self,
        call: &Call,
        story: &Story,
        configuration: &Configuration,
        lapsed: ApprovalLapsed,
    ) -> Result<(), LogError> {
        let mut desk = self.ledger.lock();
        let Some(decided) = story.decided().filter(|_| desk.open_call(call.id) == Some(*call)) else { return Ok(()) };
        let hold = if call.status == Status::Scheduled { Hold::Turn } else { Hold::Person };
        let expires_at = hold.expiry(&story.request.action, &configuration.settings);
        let queued = story.queued().map(|queued| Queued { expires_at, env: queued.env });
        desk.step(call.id, None, &Body::ApprovalLapsed(lapsed))?;
        desk.decide(call.id, Decided { queued, ..decided.clone() }, Some(hold))
    }

    /// What runs is read back from the log, so it is what the approver was shown. Does nothing if the call or the
    /// configuration has changed meanwhile.
    fn judge_again(
        self: &Arc<Self>,
        call: &Call,
        story: Story,
        configuration: &Arc<Configuration>,
    ) -> Result<(), LogError> {
        let kept_env = story.queued().and_then(|queued| queued.env);
        let judged = self.judge_as_bound(call, &story, configuration);
        let action = story.request.action;
        let mut desk = self.ledger.lock();
        let is_current =
            Arc::ptr_eq(configuration, &desk.state().configuration) && desk.open_call(call.id) == Some(*call);
        if !is_current || self.closing.is_cancelled() {
            return Ok(());
        }
        let (mut decided, env) = match judged {
            Ok(judged) => judged,
            Err(refusal) => return desk.finish(call.id, refusal.into()),
        };
        if let Some(refusal) = ruling::refusal(&decided.decision) {
            desk.decide(call.id, decided, None)?;
            return desk.finish(call.id, refusal.into());
        }
        if !call.approved {
            let is_due = call.status != Status::PurposeRequired || action.schedule().is_none();
            let hold = Hold::of(&decided, Purpose::Missing, is_due);
            decided.queued =
                hold.map(|hold| Queued { expires_at: hold.expiry(&action, &configuration.settings), env: kept_env });
            desk.decide(call.id, decided, hold)?;
            if hold.is_some() {
                return Ok(());
            }
        }
        if let Some(dispatch) = Dispatch::record(&mut desk, call.id)? {
            self.launch(call.id, dispatch, action, env);
        }
        Ok(())
    }

    /// Also holds the call to the request, host and account that a person was shown.
    fn judge_as_bound(
        &self,
        call: &Call,
        story: &Story,
        configuration: &Configuration,
    ) -> Result<(Decided, Env), Refusal> {
        let (decided, action) = (judge(configuration, call, story)?, &story.request.action);
        let mut env = self.secrets.env(story.queued().and_then(|queued| queued.env))?;
        files::take_diff(&mut env);
        let bound = (self.request_digest(call.agent, call.connection, action, &env), decided.target.digest);
        if call.approved && story.approval().is_none_or(|approval| (approval.request, approval.target) != bound) {
            return Err(Refusal::TargetChanged);
        }
        // Someone may be looking at its card, and their approval must not pass to another host or account.
        let is_asked_again = call.is_pending() && decided.decision.decision == Verdict::Ask;
        if is_asked_again && story.decided().is_none_or(|shown| shown.target.digest != decided.target.digest) {
            return Err(Refusal::TargetChanged);
        }
        Ok((decided, env))
    }
}

fn next(call: &Call, story: &Story, readiness: &Readiness, is_halted: bool, settings: &Settings) -> Next {
    if let Some(refusal) = cut_off_end(story) {
        return Next::End(refusal);
    }
    let now = Time::now();
    let Some(&Queued { expires_at, .. }) = story.queued() else { return Next::End(Refusal::Interrupted) };
    if call.status == Status::PurposeRequired {
        return match (story.reason().is_some() || now >= expires_at, is_halted) {
            (false, _) => Next::Sleep(Some(expires_at)),
            (true, false) => Next::Judge,
            (true, true) => Next::End(Refusal::Halted),
        };
    }
    let expiry = (call.status == Status::AwaitingApproval || call.is_pending()).then_some(expires_at);
    let grace = settings.duration(Setting::ScheduleGraceSec);
    let by = |time: Option<Time>| Next::Sleep(time.into_iter().chain(expiry).min());
    match *readiness {
        Readiness::Never(ref refusal) => Next::End(refusal.clone()),
        _ if expiry.is_some_and(|expiry| now >= expiry) => Next::End(Refusal::Expired),
        Readiness::NotYet { time, .. } => by(time),
        Readiness::Due(Some(since)) if now >= since.plus(grace) => Next::End(Refusal::Overdue),
        Readiness::Due(since) if is_halted => by(since.map(|since| since.plus(grace))),
        Readiness::Due(_) if call.approved || call.status == Status::Scheduled => Next::Judge,
        Readiness::Due(_) => by(None),
    }
}

/// A denial or a withdrawal is one event, and the call's end the next. A crash can come between the two.
fn cut_off_end(story: &Story) -> Option<Refusal> {
    story.events.iter().find_map(|(_, body)| match body {
        Body::Denied(denied) => Some(Refusal::DeniedByPerson(denied.message.clone())),
        Body::StopRequested(cause) => Some(Refusal::withdrawn_by(cause)),
        _ => None,
    })
}
