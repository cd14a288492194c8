//! One command on many hosts. Each host gets an ordinary call; the group's own call hands out the turns, and ends
//! when they all have.

pub(crate) mod result;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use sshledger_events::{
    Action, AgentId, CallId, ConnectionId, Finished, FleetCommand, Group, Kind, LogError, Reached, RequestContext,
    Schedule, Status, StopRequested,
};
use sshledger_ledger::CallStep;
use sshledger_ledger::{Env, LedgerGuard};
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use self::result::GroupResult;
use super::{CallContext, LocalTool, calls::purpose::state_purpose};
use crate::{
    Answer, CallError, Engine,
    admission::OPEN_CALLS_PER_AGENT,
    answer::{Detail, RecordedCall, next_step},
    payload::Payload,
    pipeline::{Admitted, Submission},
    tools::Tool,
};

/// Each host's call has a copy of the command and of `env`.
const COPIES_BYTES: usize = 32 << 20;

/// The hosts, each once: in the order given, or by name for a tag.
fn servers(configuration: &Configuration, agent: AgentId, group: &Group) -> Vec<String> {
    let connections = configuration.usable(agent).map(|known| &known.connection);
    let is_tagged = |tags: &[String]| group.tag.iter().any(|tag| tags.iter().any(|own| own.eq_ignore_ascii_case(tag)));
    let mut tagged: Vec<_> = connections.filter(|each| is_tagged(&each.tags)).map(|each| &each.name).collect();
    tagged.sort();
    let mut seen = HashSet::new();
    let is_new = |name: &&String| {
        seen.insert(
            configuration
                .usable_named(agent, name)
                .map(|known| known.connection.id)
                .ok_or(*name)
                .map_err(String::clone),
        )
    };
    group.servers.iter().chain(tagged).filter(is_new).cloned().collect()
}

fn oversize(configuration: &Configuration, agent: AgentId, group: &Group, env: &Env) -> Option<CallError> {
    let each = group.command.text.len() + env.values().map(|value| value.expose().len()).sum::<usize>();
    (each.saturating_mul(servers(configuration, agent, group).len()) > COPIES_BYTES).then(|| {
        let limit = COPIES_BYTES >> 20;
        CallError::OverLimit(format!(
            "`command` and `env`, once for each host, are over the limit of {limit} MiB. Name fewer hosts."
        ))
    })
}

pub(crate) struct GroupTool<'a>(pub &'a Group);

#[async_trait]
impl Tool for GroupTool<'_> {
    async fn prepare(&self, engine: &Engine, agent: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        if submission.error.is_none() {
            submission.error = oversize(&engine.ledger.configuration(), agent, self.0, &submission.payload.env);
        }
        Ok(())
    }

    /// A group is taken whole or not at all.
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        match servers(&guard.state().configuration, agent, self.0).len() {
            0 => Err(CallError::UnknownTag),
            hosts if guard.state().queue.open_count(agent) + hosts > OPEN_CALLS_PER_AGENT => {
                Err(CallError::OverLimit(format!(
                    "These {hosts} hosts would take this agent past the limit of {OPEN_CALLS_PER_AGENT} open calls. Name fewer, or let some calls end."
                )))
            }
            _ => Ok(()),
        }
    }

    /// It returns at once, unless the client has said how long it waits.
    async fn wait(&self, engine: &Arc<Engine>, admitted: Admitted, asked: &CallContext) -> Result<CallId, CallError> {
        let id = admitted.call();
        state_purpose(engine, id, asked).await?;
        if asked.deadline.was_given() {
            asked.left.run_until_cancelled(engine.wait_for_end(id, Some(asked.deadline.while_running()))).await;
        }
        Ok(id)
    }

    fn names_a_command_id(&self) -> bool {
        true
    }

    fn add_progress(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        tell_open_status(record, answer);
        self.add_result(record, answer)
    }

    fn add_result(
        &self,
        RecordedCall { reader, sources, .. }: &RecordedCall,
        answer: &mut Answer,
    ) -> Result<(), LogError> {
        if !sources.others.is_empty() {
            let (result, next) = GroupResult::read(reader, &sources.others, &sources.configuration, sources.budget)?;
            answer.detail = Some(Detail::Group(result));
            answer.continue_at(next, "await_call");
        }
        Ok(())
    }
}

#[async_trait]
impl LocalTool for GroupTool<'_> {
    /// Each host's call goes through the pipeline as any other does.
    async fn serve(
        &self,
        engine: &Arc<Engine>,
        id: CallId,
        asked: &CallContext,
    ) -> Result<Option<Finished>, CallError> {
        let Self(group) = *self;
        let member = FleetCommand {
            command: group.command.clone(),
            run_as: group.run_as.clone(),
            schedule: Schedule { in_turn: group.batch_size.is_some(), ..Schedule::default() },
            group: Some(id),
            ..FleetCommand::default()
        };
        for server in servers(&engine.ledger.configuration(), asked.caller.agent, group) {
            let context = RequestContext { connection: Some(server), idempotency_key: None, ..asked.context.clone() };
            let payload = Payload { env: asked.env.clone(), ..Payload::default() };
            let submission = Submission { context, payload, ..Action::ExecuteCommand(member.clone()).into() };
            if let Err(error) = engine.admit(&asked.caller, submission, drop).await {
                abort_group(&mut engine.ledger.lock(), id, error)?;
                return Ok(None);
            }
            tokio::task::yield_now().await;
        }
        // A crash before this is on disk leaves a group that lacks hosts, and the next start aborts it.
        engine.ledger.lock().step(id, None, CallStep::GroupFormed(Reached {}))?;
        spawn_rollout(engine, id, group.clone());
        Ok(None)
    }
}

/// An open group or plan has the status of its members.
pub(super) fn tell_open_status(record: &RecordedCall, answer: &mut Answer) {
    if !record.sources.others.is_empty() {
        answer.status = result::open_status(&record.sources.others);
        answer.hint = Some(next_step(answer.status, answer.status == Status::AwaitingApproval));
    }
}

/// Takes up a group or a plan that the last run left open.
pub(crate) async fn resume(engine: &Arc<Engine>, id: CallId) -> Result<(), LogError> {
    let formed = engine.ledger.state().fleet.milestones(id).formed;
    let timeline = engine.ledger.timeline(id).await?;
    // A crash may have come between the group's stop and those of its members.
    if let Some(cause) = timeline.as_ref().and_then(Timeline::stop_requested) {
        withdraw_members(&mut engine.ledger.lock(), id, cause)?;
    }
    let request = timeline.map(|timeline| timeline.request).filter(|_| formed);
    match request.as_ref().map(|request| (request, &request.action)) {
        Some((request, Action::ExecuteCommandMultiServer(group))) => {
            engine.accept_duplicates(&mut engine.ledger.lock(), id, request);
            spawn_rollout(engine, id, group.clone());
            Ok(())
        }
        Some((request, Action::RunPlan(plan))) => {
            engine.accept_duplicates(&mut engine.ledger.lock(), id, request);
            super::plan::turns::spawn(engine, id, plan.clone());
            Ok(())
        }
        _ => abort_group(&mut engine.ledger.lock(), id, CallError::Interrupted),
    }
}

fn spawn_rollout(engine: &Arc<Engine>, id: CallId, group: Group) {
    let (tasks, engine) = (&engine.tasks, Arc::clone(engine));
    // If the log fails or the gateway stops, the next start goes through the same steps again.
    tasks.spawn(async move { engine.tasks.closing.run_until_cancelled(run_batches(&engine, id, &group)).await });
}

async fn run_batches(engine: &Engine, id: CallId, group: &Group) -> Result<(), LogError> {
    let members = engine.ledger.state().fleet.members(id);
    let batch_size = group.batch_size.and_then(|size| usize::try_from(size).ok()).unwrap_or(members.len());
    let (mut failures, mut stop): (u64, Option<CallError>) = (0, None);
    for batch in members.chunks(batch_size.max(1)) {
        if group.batch_size.is_some() {
            give_turn(&mut engine.ledger.lock(), batch, stop.as_ref())?;
        }
        for &member in batch {
            engine.ended(member).await;
            let Some(call) = engine.ledger.state().history.get(member) else { continue };
            failures += u64::from(call.dispatched && engine.shortfall(&call).await.is_some());
            let was_stopped =
                call.status == Status::Cancelled && (call.dispatched || had_its_turn(engine, member).await?);
            stop = stop.or_else(|| reason_to_stop(&call, was_stopped, failures, group));
        }
    }
    let timeline = engine.ledger.timeline(id).await?;
    let cancelled = timeline.as_ref().and_then(Timeline::stop_requested).is_some();
    engine.ledger.lock().finish(id, if cancelled { CallError::Cancelled.into() } else { Finished::done(None) })
}

/// An interrupted command may still be running, after an expiry no one is watching, and whoever stops one host in its
/// turn does not want the next to start.
fn reason_to_stop(member: &Call, was_stopped: bool, failures: u64, group: &Group) -> Option<CallError> {
    if matches!(member.status, Status::Interrupted | Status::Expired) || was_stopped {
        return Some(CallError::RolloutStopped(format!("the call {} before it ended as {}", member.id, member.status)));
    }
    let most = group.max_failures.filter(|most| failures > *most)?;
    Some(CallError::RolloutStopped(format!("more than max_failures ({most}) of the hosts before it failed")))
}

fn give_turn(guard: &mut LedgerGuard, batch: &[CallId], stop: Option<&CallError>) -> Result<(), LogError> {
    for &member in batch {
        match stop {
            _ if guard.state().fleet.milestones(member).turn_came_at.is_some() => {}
            Some(error) => guard.finish(member, error.clone().into())?,
            None => guard.step(member, None, CallStep::TurnCame(Reached {}))?,
        }
    }
    Ok(())
}

/// Ends a group that not all of its hosts got into. What has not started never will.
pub(super) fn abort_group(guard: &mut LedgerGuard, id: CallId, cause: CallError) -> Result<(), LogError> {
    withdraw_members(guard, id, &StopRequested::Shutdown)?;
    guard.finish(id, cause.into())
}

fn withdraw_members(guard: &mut LedgerGuard, group: CallId, cause: &StopRequested) -> Result<(), LogError> {
    let mut waiting = guard.open_members(group).into_iter().filter(|member| !member.dispatched);
    waiting.try_for_each(|member| crate::stopping::stop(guard, member.id, cause.clone()))
}

async fn had_its_turn(engine: &Engine, member: CallId) -> Result<bool, LogError> {
    let timeline = engine.ledger.timeline(member).await?;
    Ok(timeline.is_some_and(|timeline| timeline.events.iter().any(|(header, _)| header.kind == Kind::TurnCame)))
}
