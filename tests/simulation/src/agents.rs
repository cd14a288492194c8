//! What agents do.

use std::{sync::Arc, time::Duration};

use sshledger_admin::Gateway;
use sshledger_engine::{Caller, Submission};
use sshledger_events::{
    Action, AgentId, CallId, Client, Exec, FileOperation, FileRequest, FleetCommand, Group, RequestContext, RunAs,
    Schedule, ShellCommand, Time, Tool,
};
use sshledger_ledger::Env;
use sshledger_projections::{Call, Job};
use tokio_util::sync::CancellationToken;

use super::{
    dice::{chance, one_of, pause_up_to, pick, roll, span_up_to},
    machine::{AGENTS, CONNECTIONS},
    notes::{Intent, WRITTEN, attend, note, notes},
    scheduler,
};

/// The rules are about these.
pub const PROGRAMS: [&str; 3] = ["alpha", "beta", "gamma"];

pub fn act(gateway: &Arc<Gateway>) {
    match roll(0..100) {
        0..55 => request(gateway),
        55..72 => repeat(gateway),
        72..80 => ask_about_a_job(gateway),
        _ => enquire(gateway),
    }
}

/// The latest few that act on hosts. The agent's own can be had from `list_commands`.
pub fn recent_calls(gateway: &Gateway, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
    let guard = gateway.ledger.lock();
    let is_enquiry = |call: &Call| call.parent.is_some() && call.connection.is_none();
    guard.state().history.calls().iter().rev().filter(|call| !is_enquiry(call) && wanted(call)).take(4).collect()
}

fn agent_named(gateway: &Gateway, name: &str) -> AgentId {
    gateway.ledger.configuration().agents.values().find(|known| known.agent.name == name).unwrap().agent.id
}

fn request(gateway: &Arc<Gateway>) {
    let (agent, number) = (agent_named(gateway, AGENTS[usize::from(chance(25))]), notes(|notes| notes.intents.len()));
    let mut env = Env::from_iter(chance(20).then(|| ("VALUE".into(), format!("value {number}").into())));
    let text = format!("{} {number}", one_of(PROGRAMS));
    let command = ShellCommand { text, env: env.keys().cloned().collect(), ..ShellCommand::default() };
    let mut context = RequestContext {
        connection: Some(one_of(CONNECTIONS).into()),
        reason: Some("a simulation".into()),
        idempotency_key: chance(50).then(|| format!("key {number}")),
        ..RequestContext::default()
    };
    let action = match roll(0..100) {
        0..12 => Action::StartJob(command),
        12..26 => {
            env.clear();
            let write = FileOperation::Write { bytes: WRITTEN.len() as u64, in_place: false, create_dirs: false };
            let operation = if chance(65) { write } else { FileOperation::Read { offset: None, limit: None } };
            Action::File(FileRequest { path: format!("/srv/{number}"), sudo: false, operation })
        }
        26..54 => Action::Exec(Exec { command, timeout_sec: chance(40).then_some(2), ..Exec::default() }),
        54..88 => {
            let schedule = schedule(gateway, agent);
            Action::ExecuteCommand(FleetCommand { command, schedule, ..FleetCommand::default() })
        }
        _ => {
            context.connection = None;
            if chance(20) {
                super::people::stop_a_group_soon(gateway);
            }
            let (servers, batch_size) = (CONNECTIONS.map(String::from).into(), one_of([None, Some(1), Some(2)]));
            let (run_as, max_failures) = (RunAs::default(), batch_size.and(chance(50).then_some(0)));
            Action::ExecuteCommandMultiServer(Group { command, run_as, servers, tag: None, batch_size, max_failures })
        }
    };
    if matches!(action, Action::ExecuteCommand(_) | Action::ExecuteCommandMultiServer(_)) && chance(20) {
        context.reason = None;
    }
    notes(|notes| notes.intents.push(Intent { agent, action, context, env, times_sent: 0 }));
    send_intent(gateway, number);
}

fn schedule(gateway: &Gateway, agent: AgentId) -> Schedule {
    let runs_commands = |tool: Tool| tool.runs_a_command() || tool == Tool::ExecuteCommandMultiServer;
    let earlier: Vec<CallId> = recent_calls(gateway, |call| call.agent == agent && runs_commands(call.tool))
        .iter()
        .map(|call| call.id)
        .collect();
    Schedule {
        scheduled_at: chance(45).then(|| Time::now().plus(span_up_to(Duration::from_secs(100)))),
        run_after: (0..one_of([0, 0, 1, 1, 2])).filter_map(|_| pick(&earlier)).collect(),
        in_turn: false,
    }
}

fn repeat(gateway: &Arc<Gateway>) {
    let Some(latest) = notes(|notes| notes.intents.len()).checked_sub(1) else { return };
    let number = latest.saturating_sub(one_of([0, 0, 1, 2, 5]));
    if chance(90) {
        return send_intent(gateway, number);
    }
    // Another command under a key that may be spent.
    let (agent, context) = notes(|notes| (notes.intents[number].agent, notes.intents[number].context.clone()));
    let command = ShellCommand { text: format!("{} {}", PROGRAMS[0], latest + 1), ..ShellCommand::default() };
    let action = Action::Exec(Exec { command, ..Exec::default() });
    let context = RequestContext { connection: Some(CONNECTIONS[0].into()), ..context };
    notes(|notes| notes.intents.push(Intent { agent, action, context, env: Env::new(), times_sent: 0 }));
    send_intent(gateway, latest + 1);
}

fn send_intent(gateway: &Arc<Gateway>, number: usize) {
    let (agent, submission) = notes(|notes| {
        let intent = &mut notes.intents[number];
        intent.times_sent += 1;
        (intent.agent, intent.submission())
    });
    send(gateway, agent, submission);
}

fn enquire(gateway: &Arc<Gateway>) {
    let only_open = chance(85);
    let Some(call) = pick(&recent_calls(gateway, |call| !only_open || !call.status.is_final())) else { return };
    let action = match roll(0..10) {
        _ if call.status == sshledger_events::Status::PurposeRequired && chance(70) => {
            Action::StateCommandPurpose { command_id: call.id }
        }
        0..5 => Action::AwaitCall { call_id: call.id, wait_sec: 20 },
        _ => Action::CancelCall { call_id: call.id },
    };
    let reason = matches!(action, Action::StateCommandPurpose { .. }).then(|| "a late purpose".into());
    let context = RequestContext { reason, ..RequestContext::default() };
    send(gateway, call.agent, Submission { context, ..action.into() });
}

/// Those of the latest calls, ended ones too.
pub fn recent_jobs(gateway: &Gateway) -> Vec<Job> {
    let starters = recent_calls(gateway, |call| call.tool == Tool::StartJob);
    let state = gateway.ledger.state();
    starters.iter().filter_map(|call| state.jobs.started_by(call.id)).collect()
}

fn ask_about_a_job(gateway: &Arc<Gateway>) {
    let Some(Job { id: job, agent, connection, .. }) = pick(&recent_jobs(gateway)) else { return request(gateway) };
    let action = match roll(0..3) {
        0 => Action::JobStatus { job },
        1 => Action::JobLogs { job, offset: Some(0), tail: None },
        _ => Action::CancelJob { job, command: None },
    };
    let connection = Some(gateway.ledger.configuration().connection_name(connection));
    send(
        gateway,
        agent,
        Submission { context: RequestContext { connection, ..RequestContext::default() }, ..action.into() },
    );
}

fn send(gateway: &Arc<Gateway>, agent: AgentId, submission: Submission) {
    let (gateway, cancelled) = (Arc::clone(gateway), CancellationToken::new());
    let what = format!("{} `{}`", submission.action.tool(), submission.action.summary());
    note(format!("agent {agent} sends {what} with the key {:?}", submission.context.idempotency_key));
    if chance(12) {
        let cancelled = cancelled.clone();
        scheduler::spawn(async move {
            pause_up_to(Duration::from_secs(10)).await;
            cancelled.cancel();
        });
    }
    attend(async move {
        let caller = Caller { agent, client: Client { name: None, address: "127.0.0.1:1".into() }, cancelled };
        let call = gateway.engine.call(caller, submission).await;
        let answer =
            serde_json::to_value(gateway.engine.answer(agent, call, sshledger_engine::Portion::within(1 << 20)).await)
                .unwrap();
        note(format!("the answer to {what} is {} {} {}", answer["callId"], answer["status"], answer["code"]));
        notes(|notes| notes.answers.push((answer, notes.synced)));
    });
}
