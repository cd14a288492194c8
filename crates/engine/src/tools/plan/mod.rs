//! `run_plan`. Each step is an ordinary call, admitted before any starts. The plan's own call gives them their turns.

pub(crate) mod result;
pub(crate) mod turns;

use std::sync::Arc;

use async_trait::async_trait;
use sshledger_events::{Action, AgentId, CallId, ConnectionId, Finished, LogError, Plan, Reached, RequestContext};
use sshledger_ledger::{CallStep, LedgerGuard};

use self::result::PlanResult;
use super::{
    CallContext, LocalTool,
    group::{abort_group, tell_open_status},
};
use crate::{
    Answer, CallError, Engine,
    admission::OPEN_CALLS_PER_AGENT,
    answer::{Detail, RecordedCall},
    masking::mask_text,
    pipeline::{Admitted, Submission},
    tools::Tool,
};

/// With those of the rollback. A person has to read them all, and a Slack notice has room for 50 blocks.
pub const MOST_STEPS: usize = 40;

pub(crate) struct PlanTool<'a>(pub &'a Plan);

#[async_trait]
impl Tool for PlanTool<'_> {
    async fn prepare(&self, engine: &Engine, _: AgentId, submission: &mut Submission) -> Result<(), LogError> {
        let Submission { action: Action::RunPlan(plan), context, steps, .. } = submission else { return Ok(()) };
        // Each call masks only its own values, and these texts are recorded with all of them.
        let envs: Vec<_> = steps.iter().map(|step| step.payload.env.clone()).collect();
        let contexts = steps.iter_mut().map(|step| &mut step.context).chain([&mut *context]);
        for prose in contexts.flat_map(|context| [&mut context.reason, &mut context.session_label]).flatten() {
            envs.iter().for_each(|env| mask_text(prose, env));
        }
        let asked = steps.iter().map(|step| (&step.context.connection, &step.action, &step.payload));
        plan.digest = Some(engine.ledger.secrets.keyed_hash(&("plan", Vec::from_iter(asked))));
        for Submission { context: own, .. } in steps {
            own.reason = own.reason.take().or(context.reason.clone());
            own.allow_destructive |= context.allow_destructive;
            (own.session_label, own.work_session_id) = (context.session_label.clone(), context.work_session_id.clone());
        }
        Ok(())
    }

    /// A plan is taken whole or not at all.
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        let calls = self.0.steps + self.0.rollback;
        if guard.state().queue.open_count(agent) + calls <= OPEN_CALLS_PER_AGENT {
            return Ok(());
        }
        Err(CallError::OverLimit(format!(
            "These {calls} steps would take this agent past the limit of {OPEN_CALLS_PER_AGENT} open calls. Let some end."
        )))
    }

    fn add_progress(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        tell_open_status(record, answer);
        self.add_result(record, answer)
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        if !record.sources.others.is_empty() {
            let (result, next) = PlanResult::read(record, self.0)?;
            answer.detail = Some(Detail::Plan(result));
            answer.continue_at(next, "await_call");
        }
        Ok(())
    }
}

#[async_trait]
impl LocalTool for PlanTool<'_> {
    async fn serve(
        &self,
        engine: &Arc<Engine>,
        id: CallId,
        asked: &CallContext,
    ) -> Result<Option<Finished>, CallError> {
        let Self(plan) = *self;
        for (index, step) in asked.steps.iter().enumerate() {
            let context = RequestContext { plan_step: Some(plan.step(id, index)), ..step.context.clone() };
            match engine.admit(&asked.caller, Submission { context, ..step.clone() }, drop).await {
                Ok(Admitted::Ended(refused)) => {
                    return Ok(turns::refuse(engine, id, plan, index, refused).await.map(|()| None)?);
                }
                Ok(_) => {}
                Err(error) => return Ok(abort_group(&mut engine.ledger.lock(), id, error).map(|()| None)?),
            }
        }
        // A crash before this is on disk leaves a plan that lacks steps, and the next start aborts it.
        engine.ledger.lock().step(id, None, CallStep::GroupFormed(Reached {}))?;
        turns::spawn(engine, id, plan.clone());
        Ok(None)
    }
}
