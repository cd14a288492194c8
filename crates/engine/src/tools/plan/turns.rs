//! Giving a plan's steps their turns. It goes by the log alone, so after a restart it begins again from the first
//! step, and passes over those that have had theirs.

use std::sync::Arc;

use futures::future::select_all;
use sshledger_events::{CallId, Finished, LogError, Plan, Reached, Setting, Status, Time};
use sshledger_ledger::CallStep;
use sshledger_replay::Timeline;

use crate::{CallError, Engine};

const STOPPED: &str = "the plan stopped";

/// The step at which a plan, or its rollback, stopped.
struct Stop {
    index: usize,
    status: Status,
    how: String,
    /// Something may have changed on a host by then.
    has_acted: bool,
    may_still_run: bool,
    /// It failed in its turn, no one called it off, and it left no file half written.
    is_a_failure: bool,
}

pub(crate) fn spawn(engine: &Arc<Engine>, id: CallId, plan: Plan) {
    let (tasks, engine) = (&engine.tasks, Arc::clone(engine));
    tasks.spawn(async move { engine.tasks.closing.run_until_cancelled(run(&engine, id, &plan)).await });
}

/// Ends a plan whose step at `index` was not admitted.
pub(super) async fn refuse(
    engine: &Engine,
    id: CallId,
    plan: &Plan,
    index: usize,
    step: CallId,
) -> Result<(), LogError> {
    match stop_at(engine, index, step).await? {
        Some(stop) => end(engine, id, plan, &Stop { has_acted: false, ..stop }, "").await,
        None => Ok(()),
    }
}

async fn run(engine: &Engine, id: CallId, plan: &Plan) -> Result<(), LogError> {
    let members = engine.ledger.state().fleet.members(id);
    let (steps, rollback) = members.split_at(plan.steps.min(members.len()));
    let Some(stop) = run_in_turn(engine, &members, steps.len(), None).await? else {
        skip(engine, rollback, "no step failed")?;
        return engine.ledger.lock().finish(id, Finished::done(None));
    };
    if rollback.is_empty() || !stop.has_acted {
        return end(engine, id, plan, &stop, "").await;
    } else if stop.may_still_run || !stop.is_a_failure {
        return end(engine, id, plan, &stop, " The rollback did not run.").await;
    }
    skip(engine, steps, STOPPED)?;
    let failed = steps.get(stop.index).copied();
    let rolled_back = match run_in_turn(engine, rollback, rollback.len(), failed).await? {
        None => " The rollback ran to its end.".into(),
        Some(last) => format!(" The rollback stopped too: its step {} {}{}.", last.index + 1, last.how, last.warning()),
    };
    end(engine, id, plan, &stop, &rolled_back).await
}

/// Runs the first `count` of `members`. None if they all succeed. The first is due when the call `after` has ended.
async fn run_in_turn(
    engine: &Engine,
    members: &[CallId],
    count: usize,
    mut after: Option<CallId>,
) -> Result<Option<Stop>, LogError> {
    for (index, &member) in members.iter().enumerate().take(count) {
        expire_if_late(engine, member, after.replace(member))?;
        if let Some((later, ended)) = give_turn(engine, members.get(index..).unwrap_or_default()).await? {
            let stop = stop_at(engine, index + later, ended).await?;
            let stop = stop.unwrap_or_else(|| Stop::unknown(index + later));
            return Ok(Some(Stop { has_acted: index > 0, is_a_failure: false, ..stop }));
        }
        engine.ended(member).await;
        if let Some(stop) = stop_at(engine, index, member).await? {
            return Ok(Some(stop));
        }
    }
    Ok(None)
}

/// The gateway may have been stopped since the call before this one ended.
fn expire_if_late(engine: &Engine, step: CallId, after: Option<CallId>) -> Result<(), LogError> {
    let mut guard = engine.ledger.lock();
    let state = guard.state();
    let grace = state.configuration.settings.duration(Setting::ScheduleGraceSec);
    let due = after.and_then(|after| state.history.get(after)).map(|call| call.updated_at);
    let is_late = due.is_some_and(|due| due.plus(grace) <= Time::now());
    if is_late && state.fleet.milestones(step).turn_came_at.is_none() {
        guard.finish(step, CallError::Overdue.into())?;
    }
    Ok(())
}

/// Lets the first of `rest` start, once none of them waits for a person. If a later one has ended, the plan is no longer
/// what was approved, and that one is given with its place.
async fn give_turn(engine: &Engine, rest: &[CallId]) -> Result<Option<(usize, CallId)>, LogError> {
    let Some(&next) = rest.first() else { return Ok(None) };
    loop {
        let mut changes: Vec<_> = {
            let mut guard = engine.ledger.lock();
            if guard.open_call(next).is_none() || guard.state().fleet.milestones(next).turn_came_at.is_some() {
                return Ok(None);
            } else if let Some(ended) = rest.iter().copied().enumerate().find(|(_, id)| guard.open_call(*id).is_none())
            {
                return Ok(Some(ended));
            } else if !rest.iter().filter_map(|id| guard.open_call(*id)).any(|call| call.is_pending()) {
                return guard.step(next, None, CallStep::TurnCame(Reached {})).map(|()| None);
            }
            rest.iter().filter_map(|id| guard.live(*id)).map(|live| live.changed.subscribe()).collect()
        };
        // An error means that a step has ended, which the next round finds.
        let _ = select_all(changes.iter_mut().map(|change| Box::pin(change.changed()))).await;
    }
}

/// None if the step succeeded.
async fn stop_at(engine: &Engine, index: usize, step: CallId) -> Result<Option<Stop>, LogError> {
    let timeline = engine.ledger.timeline(step).await?;
    let Some(finished) = timeline.as_ref().and_then(Timeline::finished) else { return Ok(Some(Stop::unknown(index))) };
    let (status, end) = (finished.status, finished.command_end());
    let code = finished.error.as_ref().map_or("", |error| error.code.as_str());
    let how = match (status, end.map(|end| end.exit_code)) {
        (Status::Done, None | Some(Some(0))) => return Ok(None),
        (Status::Done, Some(Some(exit_code))) => format!("exited with {exit_code}"),
        (Status::Done, Some(None)) => "ended without an exit code".into(),
        _ if code == status.name() => format!("ended as {status}"),
        _ => format!("ended as {status} ({code})"),
    };
    let may_still_run =
        status == Status::Interrupted || code == "connection_dropped" || end.is_some_and(|end| end.may_still_run);
    let is_called_off = matches!(status, Status::Cancelled | Status::Expired)
        || matches!(code, "denied_by_person" | "halted" | "agent_revoked");
    let has_acted = index > 0 || end.is_some() || may_still_run || code == "partly_written";
    Ok(Some(Stop {
        index,
        status,
        how,
        has_acted,
        may_still_run,
        is_a_failure: !is_called_off && code != "partly_written",
    }))
}

impl Stop {
    fn warning(&self) -> &'static str {
        if self.may_still_run { ", and may still be running" } else { "" }
    }

    fn unknown(index: usize) -> Self {
        let how = "has no end on record".into();
        Self { index, status: Status::Interrupted, how, has_acted: true, may_still_run: true, is_a_failure: false }
    }
}

/// From the last to the first. After a crash in between, the step that is next still finds a later one ended.
fn skip(engine: &Engine, members: &[CallId], because: &'static str) -> Result<(), LogError> {
    let mut guard = engine.ledger.lock();
    members.iter().rev().try_for_each(|member| guard.finish(*member, CallError::StepSkipped(because).into()))
}

async fn end(engine: &Engine, id: CallId, plan: &Plan, stop: &Stop, rolled_back: &str) -> Result<(), LogError> {
    let members = engine.ledger.state().fleet.members(id);
    skip(engine, &members, STOPPED)?;
    let (step, how) = (plan.step(id, stop.index), &stop.how);
    let account = if stop.has_acted {
        let warning = stop.warning();
        format!(
            "The plan stopped: {step} {how}{warning}.{rolled_back} Look at `steps` before you send any of them again: await_call and cancel_call take a step's callId."
        )
    } else {
        format!("Nothing was changed: {step} {how}. Its entry in `steps` says what to do.")
    };
    let is_cancelled = engine.ledger.timeline(id).await?.is_some_and(|timeline| timeline.stop_requested().is_some());
    let status = match stop.status {
        _ if is_cancelled => Status::Cancelled,
        Status::Interrupted | Status::Cancelled => stop.status,
        Status::Denied | Status::Expired if !stop.has_acted => stop.status,
        _ => Status::Failed,
    };
    engine.ledger.lock().finish(id, CallError::PlanStopped { status, account }.into())
}
