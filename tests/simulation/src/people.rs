//! What people do.

use std::{sync::Arc, time::Duration};

use sshledger_admin::{
    Gateway,
    operator::{Approval, ConnectionChange, HaltView, Operator, OperatorError, RuleSpec},
};
use sshledger_events::{Actor, CallId, Effect, Kind, Mode, Time, Tool};

use super::{
    agents::{PROGRAMS, recent_calls, recent_jobs},
    dice::{chance, one_of, pause_up_to, pick, roll},
    machine::{AGENTS, CONNECTIONS},
    notes::{Confirmed, attend, note, notes},
};

pub fn operator(gateway: &Arc<Gateway>) -> Operator {
    Operator::new(Arc::clone(gateway), Actor::os_user("root", 0))
}

pub fn act(gateway: &Arc<Gateway>) {
    let operator = operator(gateway);
    attend(async move {
        let from = notes(|notes| notes.synced);
        let outcome = match roll(0..100) {
            0..49 => decide(&operator).await,
            49..52 => erase(&operator).await,
            52..55 => cancel_job(&operator).await,
            55..62 => stop(&operator).await,
            62..76 => change_rules(&operator).await,
            76..84 => change_connection(&operator).await,
            84..99 => halt_or_resume(&operator).await,
            _ => operator.revoke_agent(AGENTS[1]).await.map(|_| Some(Kind::AgentRevoked)),
        };
        note(format!("a person is told {outcome:?}"));
        if let Ok(Some(kind)) = outcome {
            notes(|notes| notes.confirmed.push(Confirmed { kind, among: from..notes.synced }));
        }
    });
}

/// The event that the person was told of, if they did anything.
type Outcome = Result<Option<Kind>, OperatorError>;

async fn decide(operator: &Operator) -> Outcome {
    let cards = operator.pending().await?;
    let Some(card) = pick(&Vec::from_iter(&cards)) else { return Ok(None) };
    let mut shown: Vec<(CallId, Option<String>)> = match &card.group {
        Some(group) => group.hosts.iter().map(|host| (host.call_id, Some(host.user.clone()))).collect(),
        None => vec![(card.call_id, Some(card.user.clone()))],
    };
    let mut id = card.call_id;
    if chance(25) {
        shown.truncate(1);
        id = shown[0].0;
    } else if card.group.is_some() {
        shown.push((id, None));
    }
    if chance(40) {
        pause_up_to(Duration::from_secs(100)).await;
    } else if let Some(due) = card.schedule.scheduled_at.filter(|_| chance(50)) {
        // Someone else changes the account, and the call is judged again, while the card is on the screen.
        let change = ConnectionChange { user: Some("third".into()), ..ConnectionChange::default() };
        operator.edit_connection(&card.connection, change).await?;
        tokio::time::sleep(due.since(Time::now()) + Duration::from_secs(1)).await;
    }
    if chance(25) {
        note(format!("a person denies {id}"));
        return operator.deny(&id.to_string(), None).await.map(|_| Some(Kind::Denied));
    }
    note(format!("a person approves {id}"));
    notes(|notes| shown.into_iter().for_each(|(call, user)| notes.approvals.entry(call).or_default().push(user)));
    let review = operator.approve(&id.to_string(), Approval { add_rules: chance(15), ..Approval::default() }).await?;
    assert!(review.calls > 0, "a person is told of an approval that decided nothing");
    Ok(Some(Kind::Approved))
}

async fn stop(operator: &Operator) -> Outcome {
    let Some(call) = pick(&recent_calls(operator.gateway(), |call| !call.status.is_final())) else { return Ok(None) };
    note(format!("a person stops {}", call.id));
    operator.stop(&call.id.to_string()).await.map(|_| None)
}

async fn cancel_job(operator: &Operator) -> Outcome {
    let Some(job) = pick(&recent_jobs(operator.gateway())) else { return Ok(None) };
    note(format!("a person cancels the job {}", job.id));
    operator.cancel_job(&job.id.to_string(), false).await.map(|_| None)
}

/// Mostly of a call that has ended, since any other is refused.
async fn erase(operator: &Operator) -> Outcome {
    let any = chance(25);
    let calls = recent_calls(operator.gateway(), |call| !call.erased && (any || call.status.is_final()));
    let Some(call) = pick(&calls) else { return Ok(None) };
    note(format!("a person erases {}", call.id));
    notes(|notes| _ = notes.copy_of_log.get_or_insert_default());
    let erased = operator.erase(&[call.id.to_string()], "a simulation", false).await?;
    Ok((erased[0].bodies > 0).then_some(Kind::Erased))
}

/// Before, while or after its hosts are taken in.
pub fn stop_a_group_soon(gateway: &Arc<Gateway>) {
    let operator = operator(gateway);
    attend(async move {
        for _ in 0..roll(1..8) {
            tokio::task::yield_now().await;
        }
        for group in recent_calls(operator.gateway(), |call| call.tool == Tool::ExecuteCommandMultiServer) {
            note(format!("a person stops {}", group.id));
            let _ = operator.stop(&group.id.to_string()).await;
        }
    });
}

async fn change_rules(operator: &Operator) -> Outcome {
    if let Some(id) = pick(&operator.rules().iter().map(|rule| rule.id).collect::<Vec<_>>()).filter(|_| chance(45)) {
        return operator.remove_rule(&id.to_string()).await.map(|_| Some(Kind::RuleRemoved));
    }
    let (tags, agents, cwd, expires_at, env, secrets, input, needs_purpose) = Default::default();
    let effect = one_of([Effect::Allow, Effect::Allow, Effect::Ask, Effect::Deny]);
    let pattern = if chance(20) { "write_file /srv/*".into() } else { format!("{} *", one_of(PROGRAMS)) };
    let connections = Vec::from_iter(chance(40).then(|| one_of(CONNECTIONS).into()));
    let spec =
        RuleSpec { effect, pattern, connections, tags, agents, cwd, expires_at, env, secrets, input, needs_purpose };
    // The same rule twice is one rule.
    operator.add_rule(spec).await.map(|_| None)
}

async fn change_connection(operator: &Operator) -> Outcome {
    let change = if chance(50) {
        ConnectionChange { mode: Some(one_of([Mode::Auto, Mode::Ask, Mode::Locked])), ..ConnectionChange::default() }
    } else {
        ConnectionChange { user: Some(one_of(["user", "other"]).into()), ..ConnectionChange::default() }
    };
    operator.edit_connection(one_of(CONNECTIONS), change).await.map(|_| Some(Kind::ConnectionSet))
}

async fn halt_or_resume(operator: &Operator) -> Outcome {
    if !operator.halts().is_empty() && chance(85) {
        return operator.resume(&HaltView::default()).await.map(|_| Some(Kind::Resumed));
    }
    let agent = chance(40).then(|| one_of(AGENTS).into());
    let scope = HaltView { agent, connection: chance(50).then(|| one_of(CONNECTIONS).into()) };
    operator.halt(&scope).await?;
    for id in notes(|notes| notes.running()) {
        let guard = operator.gateway().ledger.lock();
        let (configuration, call) = (&guard.state().configuration, guard.state().history.get(id).unwrap());
        let is_covered = scope.agent.iter().all(|name| *name == configuration.agent_name(call.agent))
            && scope.connection.iter().all(|name| *name == configuration.connection_name(call.connection.unwrap()));
        assert!(!is_covered, "{id} runs on after a halt");
    }
    Ok(Some(Kind::Halted))
}
