//! A person's yes or no to a call that waits.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_engine::CallError;
use sshledger_events::{CallId, Denied, Digest, Effect, Rule, RuleScope, Status, Time, Tool};
use sshledger_identity::Permission;
use sshledger_ledger::CallStep;
use sshledger_ledger::Secret;
use sshledger_policy as policy;
use sshledger_projections::{Call, Configuration, Lookup};
use sshledger_replay::Timeline;

use tokio::time::Instant;

use super::{
    HostResult, HostReview, Operator, OperatorError, PendingCall, Review, Standing, outlook, outlook::Outlook,
    rules::new_rule, the_one,
};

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
    /// The grant is only for the rest of the call's run. One that comes with a call on a terminal always is.
    pub run: bool,
    /// Also let this exact script run again.
    pub standing: Option<Standing>,
    /// That of the card which the person looked at.
    pub shown: Option<Digest>,
    /// Of that card's statement, as `ssh-keygen -Y sign` writes it.
    pub signature: Option<String>,
}

impl Approval {
    /// How long the grant for a run lasts, unless the person says.
    pub const USUAL_RUN: Duration = Duration::from_secs(10 * 60);

    /// It would allow more than the call.
    pub(super) fn widens(&self) -> bool {
        self.add_rules || self.grant_until.is_some() || self.standing.is_some()
    }

    fn check_ends(&self) -> Result<(), OperatorError> {
        match [self.rules_expire_at, self.grant_until].into_iter().flatten().find(|end| *end <= Time::now()) {
            Some(end) => Err(OperatorError::Invalid {
                what: "end",
                given: end.to_string(),
                needs: "to be in the future. Nothing was approved",
            }),
            None => Ok(()),
        }
    }
}

impl Operator {
    /// `id` is a call's, or a group's for all of its calls that wait.
    pub async fn approve(&self, id: &str, approval: Approval) -> Result<Review, OperatorError> {
        self.until_formed(id).await;
        let mut change = self.change_as(Permission::Decide).await;
        let (id, waiting) = self.waiting_calls(id).await?;
        approval.check_ends()?;
        if let Some(shown) = approval.shown {
            check_shown(&change.configuration, id, &waiting, shown)?;
        }
        let members: Vec<_> = waiting
            .iter()
            .filter(|(call, _)| call.id != id)
            .map(|(call, timeline)| (*call, self.objection(&change.configuration, call, timeline)))
            .collect();
        let (mut approvals, mut new_rules, mut standing) = (Vec::new(), Vec::new(), None);
        for (_, timeline) in &waiting {
            if timeline.request.context.plan_step.is_some() && approval.widens() {
                return Err(OperatorError::PlanOnlyOnce);
            }
            self.check_work_session_reach(&change.configuration, &timeline.request.action)?;
        }
        for (call, timeline, assent) in &self.assent(id, waiting, &approval).await? {
            new_rules.extend(
                rules_for(&change.configuration, call, timeline, &approval)?.into_iter().map(|rule| (rule, call.id)),
            );
            standing = approval.standing.map(|asked| asked.of(&change.configuration, call, timeline)).transpose()?;
            approvals.push((call.id, assent.clone()));
        }
        let need_second_approver =
            approvals.iter().filter(|(_, assent)| matches!(assent, CallStep::Endorsed(_))).count();
        let decided = self.decide(id, &approvals, None).await?;
        new_rules.retain(|(_, call)| decided.contains(call));

        let mut rules = Vec::new();
        for (rule, call) in new_rules {
            rules.push(self.commit_rule(&mut change, rule, Some(call)).await?);
        }
        let standing_approval = match standing {
            Some(standing) => Some(self.commit_standing(&mut change, standing).await?),
            None => None,
        };
        drop(change);
        let deadline = Instant::now() + START_TIMEOUT;
        let mut hosts = Vec::new();
        for (call, excluded) in members {
            let is_endorsed =
                approvals.iter().any(|(each, step)| *each == call.id && matches!(step, CallStep::Endorsed(_)));
            let result = match excluded {
                Some(why) => HostResult::Skipped(why.to_string()),
                None if !decided.contains(&call.id) => HostResult::Skipped("it no longer waited".into()),
                None if is_endorsed => HostResult::NeedsSecondApprover,
                None => self.await_start(call.id, deadline).await?.into(),
            };
            let connection = call.connection.map(|id| self.configuration().connection_name(id)).unwrap_or_default();
            hosts.push(HostReview { call_id: call.id, connection, result });
        }
        let (status, not_started) = self.await_start(id, deadline).await?;
        let calls = decided.len();
        Ok(Review { call_id: id, status, not_started, rules, standing_approval, calls, need_second_approver, hosts })
    }

    /// The card that `approve` would decide.
    pub async fn find_pending(&self, wanted: &str) -> Result<PendingCall, OperatorError> {
        self.until_formed(wanted).await;
        self.pending_call(self.waiting_calls(wanted).await?.0).await?.ok_or(OperatorError::NotAsShown)
    }

    pub async fn deny(&self, id: &str, message: Option<String>) -> Result<Review, OperatorError> {
        let (id, waiting) = self.waiting_calls(id).await?;
        let message = message.filter(|message| !message.trim().is_empty());
        let denied = CallStep::Denied(Denied { by: self.by(), message: message.clone() });
        let denials: Vec<_> = waiting.iter().map(|(call, _)| (call.id, denied.clone())).collect();
        let calls = self.decide(id, &denials, Some(CallError::DeniedByPerson(message))).await?.len();
        let (not_started, rules, standing_approval, need_second_approver, hosts) = Default::default();
        Ok(Review {
            call_id: id,
            status: Status::Denied,
            not_started,
            rules,
            standing_approval,
            calls,
            need_second_approver,
            hosts,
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
            let ids = CallId::with_prefix(wanted);
            let open = guard.state().open_calls().filter(|call| ids.as_ref().is_some_and(|ids| ids.contains(&call.id)));
            let found = match open.filter(is_seen).collect() {
                Lookup::None => guard.state().history.by_prefix_among(wanted, is_seen),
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

    /// Of two racing decisions, the one that gets the lock first is recorded, and the other is told. Gives the calls
    /// that were decided.
    async fn decide(
        &self,
        id: CallId,
        decisions: &[(CallId, CallStep)],
        end: Option<CallError>,
    ) -> Result<Vec<CallId>, OperatorError> {
        let mut decided = Vec::new();
        {
            let mut guard = self.gateway.ledger.lock();
            for (call, decision) in decisions {
                if guard.open_call(*call).is_some_and(|call| call.is_pending()) {
                    guard.step(*call, None, decision.clone())?;
                    end.clone().map_or(Ok(()), |end| guard.finish(*call, end.into()))?;
                    decided.push(*call);
                }
            }
        }
        self.gateway.ledger.sync().await?;
        if decided.is_empty() {
            self.waiting_calls(&id.to_string()).await?;
        }
        Ok(decided)
    }

    async fn await_start(&self, id: CallId, deadline: Instant) -> Result<(Status, Option<String>), OperatorError> {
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
            let _ =
                tokio::time::timeout_at(deadline, async { while waits() && changes.changed().await.is_ok() {} }).await;
        }
        let call = ledger.state().history.get(id).ok_or(CallError::UnknownCall)?;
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

fn check_shown(
    configuration: &Configuration,
    id: CallId,
    waiting: &[(Call, Timeline)],
    shown: Digest,
) -> Result<(), OperatorError> {
    let digest = |(call, timeline): &(Call, Timeline)| Outlook::of(configuration, call, timeline).digest;
    let present = match waiting {
        [only] if only.0.id == id => digest(only),
        members => outlook::together(members.iter().map(digest)),
    };
    if present == shown { Ok(()) } else { Err(OperatorError::NotAsShown) }
}

fn rules_for(
    configuration: &Configuration,
    call: &Call,
    timeline: &Timeline,
    approval: &Approval,
) -> Result<Vec<Rule>, OperatorError> {
    let mut rules = Vec::new();
    if approval.add_rules {
        rules = outlook::proposed_rules(configuration, call, timeline, approval.rules_expire_at);
        if rules.is_empty() {
            return Err(OperatorError::NoRuleCovers);
        }
    }
    if approval.grant_until.is_some() {
        let here = RuleScope { connections: call.connection.into_iter().collect(), ..RuleScope::default() };
        let is_limited = approval.run || timeline.request.action.is_on_a_terminal();
        let (only, cwd) =
            is_limited.then(|| outlook::run_of(call, timeline).ok_or(OperatorError::NoRun)).transpose()?.unzip();
        let scope =
            RuleScope { agents: vec![call.agent], expires_at: approval.grant_until, only, cwd: cwd.flatten(), ..here };
        rules.push(new_rule(configuration, Effect::Allow, policy::grant_pattern(approval.grant_sudo).into(), scope));
    }
    Ok(rules)
}
