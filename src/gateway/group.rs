//! One command on many hosts. Each host gets an ordinary call; the group's own call hands out the turns, and ends
//! when they all have.

use std::{collections::HashSet, sync::Arc};

use sshledger_events::{
    Action, AgentId, Body, CallId, Finished, FleetCommand, Group, LogError, Reached, RequestContext, Schedule, Status,
    StopRequested,
};
use sshledger_projections::{Call, Configuration, State};
use sshledger_replay::Story;

use super::{Caller, Env, Gateway, Refusal, Submission, ledger::Desk, obstacles::OPEN_CALLS_PER_AGENT};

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

/// A group is taken whole or not at all.
pub(super) fn obstacle(state: &State, agent: AgentId, group: &Group) -> Option<Refusal> {
    match servers(&state.configuration, agent, group).len() {
        0 => Some(Refusal::UnknownTag),
        hosts if state.queue.open_count(agent) + hosts > OPEN_CALLS_PER_AGENT => Some(Refusal::OverLimit(format!(
            "These {hosts} hosts would take this agent past the limit of {OPEN_CALLS_PER_AGENT} open calls. Name fewer, or let some calls end."
        ))),
        _ => None,
    }
}

pub(super) fn oversize(configuration: &Configuration, agent: AgentId, group: &Group, env: &Env) -> Option<Refusal> {
    let each = group.command.text.len() + env.values().map(|value| value.expose().len()).sum::<usize>();
    (each.saturating_mul(servers(configuration, agent, group).len()) > COPIES_BYTES).then(|| {
        let limit = COPIES_BYTES >> 20;
        Refusal::OverLimit(format!(
            "`command` and `env`, once for each host, are over the limit of {limit} MiB. Name fewer hosts."
        ))
    })
}

impl Gateway {
    pub(super) async fn fan_out(
        self: &Arc<Self>,
        caller: &Caller,
        id: CallId,
        group: Group,
        context: RequestContext,
        env: Env,
    ) -> Result<(), LogError> {
        let member = FleetCommand {
            command: group.command.clone(),
            run_as: group.run_as.clone(),
            schedule: Schedule { in_turn: group.batch_size.is_some(), ..Schedule::default() },
            group: Some(id),
            ..FleetCommand::default()
        };
        for server in servers(&self.ledger.configuration(), caller.agent, &group) {
            let context = RequestContext { connection: Some(server), idempotency_key: None, ..context.clone() };
            let action = Action::ExecuteCommand(member.clone());
            if let Err(refusal) = self.admit(caller, Submission { context, env: env.clone(), ..action.into() }).await {
                return self.ledger.lock().disband(id, refusal);
            }
            tokio::task::yield_now().await;
        }
        // A crash before this is on disk leaves a group that lacks hosts, and the next start disbands it.
        self.ledger.lock().step(id, None, &Body::GroupFormed(Reached {}))?;
        self.lead(id, group);
        Ok(())
    }

    /// Takes up a group that the last run left open.
    pub(super) async fn resume_group(self: &Arc<Self>, id: CallId) -> Result<(), LogError> {
        let formed = self.ledger.lock().state().fleet.milestones(id).formed;
        let story = self.ledger.story(id).await?;
        // A crash may have come between the group's stop and those of its members.
        if let Some(cause) = story.as_ref().and_then(Story::stop_requested) {
            self.ledger.lock().withdraw_members(id, cause)?;
        }
        let request = story.map(|story| story.request).filter(|_| formed);
        match request.as_ref().map(|request| (request, &request.action)) {
            Some((request, Action::ExecuteCommandMultiServer(group))) => {
                self.let_twins_join(&mut self.ledger.lock(), id, request);
                self.lead(id, group.clone());
                Ok(())
            }
            _ => self.ledger.lock().disband(id, Refusal::Interrupted),
        }
    }

    fn lead(self: &Arc<Self>, id: CallId, group: Group) {
        let gateway = Arc::clone(self);
        // If the log fails or the gateway stops, the next start goes through the same steps again.
        self.tasks.spawn(async move { gateway.closing.run_until_cancelled(gateway.roll(id, &group)).await });
    }

    async fn roll(&self, id: CallId, group: &Group) -> Result<(), LogError> {
        let members = self.ledger.lock().state().fleet.members(id).to_vec();
        let batch_size = group.batch_size.and_then(|size| usize::try_from(size).ok()).unwrap_or(members.len());
        let (mut failures, mut stop): (u64, Option<Refusal>) = (0, None);
        for batch in members.chunks(batch_size.max(1)) {
            if group.batch_size.is_some() {
                self.ledger.lock().give_turn(batch, stop.as_ref())?;
            }
            for &member in batch {
                self.ended(member).await;
                let Some(call) = self.ledger.lock().state().history.get(member).copied() else { continue };
                failures += u64::from(call.dispatched && self.shortfall(&call).await.is_some());
                stop = stop.or_else(|| reason_to_stop(&call, failures, group));
            }
        }
        let story = self.ledger.story(id).await?;
        let cancelled = story.as_ref().and_then(Story::stop_requested).is_some();
        self.ledger.lock().finish(id, if cancelled { Refusal::Cancelled.into() } else { Finished::done(None) })
    }
}

/// An interrupted command may still be running, and after an expiry no one is watching.
fn reason_to_stop(member: &Call, failures: u64, group: &Group) -> Option<Refusal> {
    if matches!(member.status, Status::Interrupted | Status::Expired) {
        return Some(Refusal::RolloutStopped(format!("the call {} before it ended as {}", member.id, member.status)));
    }
    let most = group.max_failures.filter(|most| failures > *most)?;
    Some(Refusal::RolloutStopped(format!("more than max_failures ({most}) of the hosts before it failed")))
}

impl Desk<'_> {
    fn give_turn(&mut self, batch: &[CallId], stop: Option<&Refusal>) -> Result<(), LogError> {
        for &member in batch {
            match stop {
                _ if self.state().fleet.milestones(member).turn_came_at.is_some() => {}
                Some(refusal) => self.finish(member, refusal.clone().into())?,
                None => self.step(member, None, &Body::TurnCame(Reached {}))?,
            }
        }
        Ok(())
    }

    /// Ends a group that not all of its hosts got into. What has not started never will.
    fn disband(&mut self, id: CallId, cause: Refusal) -> Result<(), LogError> {
        self.withdraw_members(id, &StopRequested::Shutdown)?;
        self.finish(id, cause.into())
    }

    fn withdraw_members(&mut self, group: CallId, cause: &StopRequested) -> Result<(), LogError> {
        let mut waiting = self.open_members(group).into_iter().filter(|member| !member.dispatched);
        waiting.try_for_each(|member| self.stop(member.id, cause.clone()))
    }

    pub(super) fn open_members(&self, group: CallId) -> Vec<Call> {
        self.state().fleet.members(group).iter().filter_map(|id| self.open_call(*id)).collect()
    }

    /// The open members of a group, or else the call itself if it is open.
    pub(super) fn open_parts(&self, id: CallId) -> Vec<Call> {
        if self.state().fleet.members(id).is_empty() {
            Vec::from_iter(self.open_call(id))
        } else {
            self.open_members(id)
        }
    }
}
