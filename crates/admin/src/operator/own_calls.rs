//! What a person does on a host themselves. It is a call like any other, so it has an agent: one that is theirs alone,
//! and whose token no one has.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_engine::{CallError, Caller, Submission};
use sshledger_events::{
    Agent, AgentId, AgentSet, Body, CallId, Client, ConnectionId, RequestContext, Status, ToolGroup,
};
use sshledger_identity::Permission;
use sshledger_replay::Timeline;

use super::{Approval, Operator, OperatorError};

const END_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REASON: usize = 2000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnCall {
    pub call_id: CallId,
    pub status: Status,
    pub exit_code: Option<i32>,
    /// Why it failed, or why this person's approval was not taken.
    pub error: Option<String>,
}

impl Operator {
    /// If the rules ask for an approval, theirs is given, and the connection's safeguards hold for it. `purpose` is the
    /// command that they used.
    pub(super) async fn call(
        &self,
        purpose: &str,
        connection: ConnectionId,
        submission: Submission,
        reason: &str,
    ) -> Result<(OwnCall, Timeline), OperatorError> {
        let (engine, ledger) = (&self.gateway.engine, &self.gateway.ledger);
        if engine.endpoint.listening().is_none() {
            return Err(OperatorError::NeedsGateway);
        }
        let agent = self.personal_agent(purpose, submission.action.tool().groups()).await?;
        let client = Client { name: Some(format!("sshledger {purpose}")), address: self.by().via };
        let context = RequestContext {
            connection: Some(connection.to_string()),
            reason: Some(reason.chars().take(LONGEST_REASON).collect()),
            ..RequestContext::default()
        };
        let caller = Caller { agent, client, cancelled: Default::default() };
        let id = engine.request(caller, Submission { context, ..submission }).await?;

        let is_pending = || ledger.lock().open_call(id).is_some_and(|call| call.is_pending());
        let refusal = if is_pending() { self.approve(&id.to_string(), Approval::default()).await.err() } else { None };
        if !is_pending() {
            engine.wait_for_end(id, Some(END_TIMEOUT)).await;
        }
        let timeline = ledger.timeline(id).await?.ok_or(CallError::UnknownCall)?;
        let (finished, open) =
            (timeline.finished(), if is_pending() { Status::AwaitingApproval } else { Status::Running });
        let failure = finished.and_then(|finished| finished.error.as_ref()).map(|error| error.message.clone());
        let call = OwnCall {
            call_id: id,
            status: finished.map_or(open, |finished| finished.status),
            exit_code: finished.and_then(|finished| finished.command_end()?.exit_code),
            error: failure.or(refusal.map(|refusal| refusal.to_string())),
        };
        Ok((call, timeline))
    }

    /// It is added when it is first needed.
    async fn personal_agent(&self, purpose: &str, tools: &[ToolGroup]) -> Result<AgentId, OperatorError> {
        let (mut change, owner) = (self.change_as(Permission::Decide).await, self.name());
        let (name, agents) = (Agent::personal_name(&owner, purpose), &change.configuration.agents);
        let mut unrevoked = agents.values().filter(|known| known.revoked_at.is_none()).map(|known| &known.agent);
        if let Some(own) = unrevoked.find(|agent| agent.name == name && agent.owner == owner) {
            return Ok(own.id);
        }
        let id = AgentId::fresh(|id| agents.contains_key(&id));
        let (_, token) = self.gateway.identity.mint_token(id)?;
        let agent = Agent { tools: Some(tools.to_vec()), ..Agent::new(id, name, owner, token) };
        change.commit(None, Some(id), Body::AgentSet(AgentSet { by: self.by(), agent })).await.map(|()| id)
    }
}
