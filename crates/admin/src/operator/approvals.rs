//! A person's yes or no to a call that waits.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_events::{CallId, Denied, Effect, Rule, RuleScope, Status, Time, Tool};
use sshledger_identity::Permission;
use sshledger_ledger::CallStep;
use sshledger_ledger::Secret;
use sshledger_policy as policy;
use sshledger_projections::{Call, Configuration, Lookup};
use sshledger_replay::Timeline;

use super::{Operator, OperatorError, RuleView, ScriptView, Standing, rules::new_rule, the_one};

/// Time for an approved call to start, so that the approver learns if it does not.
const START_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Approval {
    /// The approver's TOTP code, where sudo takes one.
    pub code: Option<Secret>,
    /// Also allow the same commands on this connection from now on.
    pub add_rules: bool,
    pub rules_expire_at: Option<Time>,
    /// Also let this agent run anything on this connection until then.
    pub grant_until: Option<Time>,
    pub grant_sudo: bool,
    /// Also let this exact script run again.
    pub standing: Option<Standing>,
}

impl Approval {
    /// It would allow more than the call.
    pub(super) fn widens(&self) -> bool {
        self.add_rules || self.grant_until.is_some() || self.standing.is_some()
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub call_id: CallId,
    pub status: Status,
    /// Why an approved call did not start after all.
    pub not_started: Option<String>,
    pub rules: Vec<RuleView>,
    pub standing_approval: Option<ScriptView>,
    /// More than one for a group.
    pub calls: usize,
    /// How many of them still wait for a second person.
    pub need_second_approver: usize,
}

impl Operator {
    /// `id` is a call's, or a group's for all of its calls that wait.
    pub async fn approve(&self, id: &str, approval: Approval) -> Result<Review, OperatorError> {
        self.until_formed(id).await;
        let mut change = self.change_as(Permission::Decide).await;
        let (id, waiting) = self.waiting_calls(id).await?;
        let (mut approvals, mut new_rules, mut standing) = (Vec::new(), Vec::new(), None);
        for (_, timeline) in &waiting {
            if timeline.request.context.plan_step.is_some() && approval.widens() {
                return Err(OperatorError::PlanOnlyOnce);
            }
            self.check_work_session_reach(&change.configuration, &timeline.request.action)?;
        }
        for (call, timeline, assent) in &self.assent(waiting, &approval).await? {
            new_rules.extend(
                rules_for(&change.configuration, call, timeline, &approval)?.into_iter().map(|rule| (rule, call.id)),
            );
            standing = approval.standing.map(|asked| asked.of(&change.configuration, call, timeline)).transpose()?;
            approvals.push((call.id, assent.clone()));
        }
        let need_second_approver =
            approvals.iter().filter(|(_, assent)| matches!(assent, CallStep::Endorsed(_))).count();
        let calls = self.decide(id, &approvals, None).await?;

        let mut rules = Vec::new();
        for (rule, call) in new_rules {
            rules.push(self.commit_rule(&mut change, rule, Some(call)).await?);
        }
        let standing_approval = match standing {
            Some(standing) => Some(self.commit_standing(&mut change, standing).await?),
            None => None,
        };
        drop(change);
        let (status, not_started) = self.await_start(id).await?;
        Ok(Review { call_id: id, status, not_started, rules, standing_approval, calls, need_second_approver })
    }

    pub async fn deny(&self, id: &str, message: Option<String>) -> Result<Review, OperatorError> {
        let (id, waiting) = self.waiting_calls(id).await?;
        let message = message.filter(|message| !message.trim().is_empty());
        let denied = CallStep::Denied(Denied { by: self.by(), message: message.clone() });
        let denials: Vec<_> = waiting.iter().map(|(call, _)| (call.id, denied.clone())).collect();
        let calls = self.decide(id, &denials, Some(CallError::DeniedByPerson(message))).await?;
        let (not_started, rules, standing_approval, need_second_approver) = Default::default();
        Ok(Review {
            call_id: id,
            status: Status::Denied,
            not_started,
            rules,
            standing_approval,
            calls,
            need_second_approver,
        })
    }

    /// The call that is meant, and what waits under its id. A prefix need only tell the open calls apart.
    async fn waiting_calls(&self, wanted: &str) -> Result<(CallId, Vec<(Call, Timeline)>), OperatorError> {
        self.require(Permission::Decide)?;
        let visibility = self.visibility();
        let call = {
            let guard = self.gateway.ledger.lock();
            let is_seen = |call: &Call| {
                visibility.sees(call) || guard.open_members(call.id).iter().any(|each| visibility.sees(each))
            };
            let seen = || guard.state().history.starting_with(wanted).copied().filter(is_seen);
            let found = match seen().filter(|call| !call.status.is_final()).collect() {
                sshledger_projections::Lookup::None => seen().collect(),
                found => found,
            };
            the_one("waiting call", wanted, found)?
        };
        let timeline = self.gateway.ledger.timeline(call.id).await?.ok_or(CallError::UnknownCall)?;
        if call.is_pending() && is_in_time(&timeline) {
            return Ok((call.id, vec![(call, timeline)]));
        }
        let mut members = self.waiting_members(call.id).await?;
        members.retain(|(member, _)| visibility.sees(member));
        if members.is_empty() { Err(not_pending(&call, &timeline)) } else { Ok((call.id, members)) }
    }

    /// Of two racing decisions, the one that gets the lock first is recorded, and the other is told. Gives the number
    /// of calls that were decided.
    async fn decide(
        &self,
        id: CallId,
        decisions: &[(CallId, CallStep)],
        end: Option<CallError>,
    ) -> Result<usize, OperatorError> {
        let mut decided = 0;
        {
            let mut guard = self.gateway.ledger.lock();
            for (call, decision) in decisions {
                if guard.open_call(*call).is_some_and(|call| call.is_pending()) {
                    guard.step(*call, None, decision.clone())?;
                    end.clone().map_or(Ok(()), |end| guard.finish(*call, end.into()))?;
                    decided += 1;
                }
            }
        }
        self.gateway.ledger.sync().await?;
        if decided == 0 {
            self.waiting_calls(&id.to_string()).await?;
        }
        Ok(decided)
    }

    async fn await_start(&self, id: CallId) -> Result<(Status, Option<String>), OperatorError> {
        let ledger = &self.gateway.ledger;
        let live = ledger.lock().live(id).filter(|_| self.gateway.engine.endpoint.listening().is_some());
        if let Some(live) = live {
            let mut changes = live.changed.subscribe();
            let waits = || {
                ledger
                    .lock()
                    .open_call(id)
                    .is_some_and(|call| call.status == Status::AwaitingApproval && !call.is_pending())
            };
            let _ = tokio::time::timeout(START_TIMEOUT, async { while waits() && changes.changed().await.is_ok() {} })
                .await;
        }
        let call = ledger.state().history.get(id).copied().ok_or(CallError::UnknownCall)?;
        let timeline = ledger.timeline(id).await?;
        let error = timeline.as_ref().and_then(Timeline::finished).and_then(|finished| finished.error.as_ref());
        Ok((
            call.status,
            error.filter(|_| !call.dispatched && call.connection.is_some()).map(|error| error.message.clone()),
        ))
    }
}

impl Operator {
    /// An agent may be given a plan's id while its steps are still being looked at.
    async fn until_formed(&self, id: &str) {
        let is_forming = || {
            let guard = self.gateway.ledger.lock();
            let Lookup::One(id) = guard.state().history.by_prefix(id.trim()) else { return false };
            guard.open_call(id).is_some_and(|call| call.tool == Tool::RunPlan)
                && !guard.state().fleet.milestones(id).formed
        };
        let waiting = async {
            while is_forming() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(30), waiting).await;
    }
}

pub(super) fn is_in_time(timeline: &Timeline) -> bool {
    timeline.queued().is_some_and(|queued| Time::now() < queued.expires_at)
}

fn not_pending(call: &Call, timeline: &Timeline) -> OperatorError {
    let because = match (timeline.reviewer(), call.status) {
        (Some(person), _) if call.approved => format!("{} approved it", person.name),
        (Some(person), _) => format!("{} denied it", person.name),
        (None, Status::AwaitingApproval) => "it has expired".into(),
        (None, Status::PurposeRequired) => return OperatorError::NotYetPending(call.id),
        (None, _) if call.tool == Tool::ExecuteCommandMultiServer => "none of its hosts does".into(),
        (None, _) if call.tool == Tool::RunPlan => "none of its steps does".into(),
        (None, status) => format!("its status is {status}"),
    };
    OperatorError::NotPending { call: call.id, because }
}

pub(super) fn proposals(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Vec<policy::Proposal> {
    // A rule for sudo would also allow it as root.
    let known = call
        .connection
        .and_then(|id| configuration.connection(id))
        .filter(|_| timeline.request.action.run_as().is_none());
    let proposed =
        known.zip(policy::subject(&timeline.request.action, timeline.file_facts())).map(|(known, subject)| {
            policy::proposals(&subject, &policy::Context::new(configuration, &known.connection, Some(call.agent)))
        });
    proposed.unwrap_or_default()
}

/// They hold on this connection, and in the working directory that the person saw.
fn rules_for(
    configuration: &Configuration,
    call: &Call,
    timeline: &Timeline,
    approval: &Approval,
) -> Result<Vec<Rule>, OperatorError> {
    let here = RuleScope { connections: call.connection.into_iter().collect(), ..RuleScope::default() };
    let mut rules = Vec::new();
    if approval.add_rules {
        let command = timeline.request.action.command().cloned().unwrap_or_default();
        let input = timeline.request.action.input().is_some();
        let scope = RuleScope {
            secrets: command.secret_uses(),
            env: command.env,
            input,
            expires_at: approval.rules_expire_at,
            ..here.clone()
        };
        let proposals = proposals(configuration, call, timeline);
        if proposals.is_empty() {
            return Err(OperatorError::NoRuleCovers);
        }
        rules.extend(proposals.into_iter().map(|policy::Proposal { pattern, cwd }| {
            new_rule(configuration, Effect::Allow, pattern, RuleScope { cwd, ..scope.clone() })
        }));
    }
    if approval.grant_until.is_some() {
        let scope = RuleScope { agents: vec![call.agent], expires_at: approval.grant_until, ..here };
        rules.push(new_rule(configuration, Effect::Allow, policy::grant_pattern(approval.grant_sudo).into(), scope));
    }
    Ok(rules)
}
