//! What keeps a request from going on, other than the rules.

use sshledger_events::{Action, AgentId, ConnectionId, Decided, Time, Tool};
use sshledger_projections::{Configuration, KnownConnection};

use super::{
    Refusal, Submission, call::is_about_an_open_call, exec, group, jobs, ledger::Desk, ruling, schedule, targets,
};

pub(super) const OPEN_CALLS_PER_AGENT: usize = 1000;
/// An agent at the limit can still wait for its calls, and say what they are for.
const FURTHER_CALLS_ABOUT_THEM: usize = 100;

/// Asked at admission, and again before a call that has waited starts.
pub(super) fn check_agent(configuration: &Configuration, agent: AgentId, tool: Tool) -> Result<(), Refusal> {
    if !configuration.agents.get(&agent).is_some_and(|known| known.is_active(Time::now())) {
        Err(Refusal::AgentRevoked)
    } else if !configuration.has_tool(agent, tool) {
        Err(Refusal::ToolNotGiven(tool))
    } else {
        Ok(())
    }
}

/// Why the configuration does not let this request go on. No one is asked to approve what could not run anyway.
pub(super) fn obstacle(
    configuration: &Configuration,
    agent: AgentId,
    submission @ Submission { action, context, .. }: &Submission,
    known: Option<&KnownConnection>,
    decided: Option<&Decided>,
) -> Option<Refusal> {
    let route = known.and_then(|known| targets::route(configuration, known.connection.id));
    if let Err(refusal) = check_agent(configuration, agent, action.tool()) {
        Some(refusal)
    } else if configuration.is_halted(agent, known.map(|known| known.connection.id)) && !is_about_an_open_call(action) {
        Some(Refusal::Halted)
    } else if context.connection.is_some() && route.is_none() {
        Some(Refusal::UnknownConnection)
    } else if let Some(refusal) = super::work_session::obstacle(configuration, agent, submission) {
        Some(refusal)
    } else if let Some(refusal) = known
        .filter(|_| action.command().is_some() || action.file().is_some())
        .and_then(|known| targets::obstacle(configuration, known.connection.id, agent))
    {
        Some(refusal)
    } else if let Some(refusal) = ruling::refusal(&decided?.decision) {
        Some(refusal)
    } else if matches!(action, Action::StartJob(command) if exec::as_root(command).is_some()) {
        Some(Refusal::JobWithSudo)
    } else if route?.iter().any(|hop| hop.trusted.is_empty()) && !matches!(action, Action::WorkSessionCreate(_)) {
        Some(Refusal::UnknownHostKey)
    } else {
        exec::obstacle(action.command()?, &configuration.as_used_by(configuration.owner(agent), &known?.connection))
    }
}

pub(super) fn obstacle_in_history(
    desk: &Desk,
    agent: AgentId,
    connection: Option<ConnectionId>,
    action: &Action,
) -> Option<Refusal> {
    let state = desk.state();
    let cancels = matches!(action, Action::CancelCall { .. });
    let room = OPEN_CALLS_PER_AGENT + action.parent().map_or(0, |_| FURTHER_CALLS_ABOUT_THEM);
    // Room for a group's members was found with the group.
    if state.queue.open_count(agent) >= room && !cancels && action.group().is_none() {
        return Some(Refusal::OverLimit(format!(
            "This agent has {OPEN_CALLS_PER_AGENT} open calls, which is the limit. Let some end, or use cancel_call."
        )));
    }
    match action {
        // The group was stopped while its hosts were being taken in.
        _ if action.group().is_some_and(|group| desk.is_told_to_stop(group)) => return Some(Refusal::Withdrawn),
        Action::ExecuteCommand(command) => return schedule::obstacle(state, agent, &command.schedule),
        Action::ExecuteCommandMultiServer(group) => return group::obstacle(state, agent, group),
        &Action::StateCommandPurpose { command_id } => return desk.purpose_obstacle(agent, command_id),
        Action::StartJob(_) | Action::JobStatus { .. } | Action::JobLogs { .. } | Action::CancelJob { .. } => {
            return jobs::obstacle(state, agent, connection, action);
        }
        _ => {}
    }
    let owner = |agent| state.configuration.owner(agent);
    let visible = state.history.get(action.parent()?).is_some_and(|parent| {
        let its_own = if cancels { parent.agent == agent } else { owner(parent.agent) == owner(agent) };
        its_own && connection.is_none_or(|connection| parent.connection == Some(connection))
    });
    if visible {
        super::answer::erased_subject(state, action.tool(), action.parent()?)
    } else {
        Some(Refusal::UnknownCall)
    }
}
