//! The one card of a plan.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Plan, PlanStep, Status, Tool};
use sshledger_replay::Timeline;

use super::{Operator, OperatorError, PendingCall, outlook};

#[derive(Debug, Serialize, Deserialize)]
pub struct PendingPlan {
    /// All of them in order, and those of the rollback last.
    pub steps: Vec<PendingStep>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PendingStep {
    #[serde(flatten)]
    pub place: PlanStep,
    pub state: StepState,
    /// None if it is on a connection that this person does not have.
    pub call: Option<PendingCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Waits,
    Approved,
    Allowed,
    /// A step that has its turn is judged again, and can need a person after others have run.
    Started,
    Skipped,
}

impl StepState {
    pub fn words(self) -> &'static str {
        match self {
            Self::Waits => "needs approval",
            Self::Approved => "approved already",
            Self::Allowed => "needs no approval",
            Self::Started => "has been run",
            Self::Skipped => "will not run",
        }
    }
}

impl PendingPlan {
    pub fn calls(&self) -> impl Iterator<Item = &PendingCall> {
        self.steps.iter().flat_map(|step| &step.call)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &PendingCall> {
        self.steps.iter().filter(|step| step.state == StepState::Waits).flat_map(|step| &step.call)
    }

    pub fn hosts(&self) -> usize {
        self.calls().map(|call| &call.connection).collect::<HashSet<_>>().len()
    }
}

impl Operator {
    /// `first` is the card of its first waiting step, whose host it names.
    pub(super) async fn plan_card(
        &self,
        id: CallId,
        (plan, timeline): (&Plan, &Timeline),
        mut first: PendingCall,
    ) -> Result<PendingCall, OperatorError> {
        let (ledger, visibility) = (&self.gateway.ledger, self.visibility());
        let members: Vec<_> = {
            let state = ledger.state();
            state.members(id).collect()
        };
        let mut steps = Vec::new();
        for (index, member) in members.iter().enumerate() {
            let state = match member.status {
                _ if member.is_pending() => StepState::Waits,
                _ if member.dispatched => StepState::Started,
                Status::Scheduled | Status::AwaitingApproval if member.approved => StepState::Approved,
                Status::Scheduled => StepState::Allowed,
                _ => StepState::Skipped,
            };
            let seen = ledger.timeline(member.id).await?.filter(|_| visibility.sees(member));
            let call = seen.and_then(|timeline| self.describe(member, &timeline));
            steps.push(PendingStep { place: plan.step(id, index), state, call });
        }
        let shown = PendingPlan { steps };
        shown.waiting().for_each(|call| first.demands.merge(&call.demands));
        let sudo = shown.calls().any(|call| call.sudo);
        let allow_destructive = shown.calls().any(|call| call.allow_destructive);
        let obstacle = shown.waiting().find_map(|call| call.obstacle.clone());
        let digest = outlook::together(shown.waiting().map(|call| call.shown));
        let waiting = shown.steps.iter().filter(|step| step.state == StepState::Waits).count();
        Ok(PendingCall {
            call_id: id,
            tool: Tool::RunPlan,
            command: plan.summary(),
            reason: timeline.reason().cloned(),
            why: format!("{waiting} of its steps cannot run without approval, and none starts before they have it."),
            agent_waiting: ledger.lock().live(id).is_some_and(|live| live.listeners.get() > 0),
            sudo,
            sudo_as_written: sudo,
            allow_destructive,
            obstacle,
            shown: digest,
            plan: Some(shown),
            // These are each step's own.
            run_as: Default::default(),
            schedule: Default::default(),
            data: None,
            cwd: None,
            env: Vec::new(),
            secrets: Vec::new(),
            timeout_sec: None,
            resolved_path: None,
            diff: None,
            in_place: false,
            grounds: Vec::new(),
            proposed_rules: Vec::new(),
            diff_is_cut: false,
            ..first
        })
    }
}
