//! A person's revert. It is a call like any other, so it has an agent: one that is theirs alone, and whose token no one
//! has. The agent that made the change may be revoked by now, and the record must not put this down to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_engine::{Caller, Submission};
use sshledger_events::{
    Action, Agent, AgentId, AgentSet, Body, CallId, Client, FileOperation, FileRequest, RequestContext, Status,
    ToolGroup,
};
use sshledger_identity::Permission;

use super::{Approval, Operator, OperatorError};

/// No name that a person gives an agent can end so.
pub const AGENT_SUFFIX: &str = " (revert)";
const END_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REASON: usize = 2000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reverted {
    /// The revert's own.
    pub call_id: CallId,
    pub reverts: CallId,
    pub status: Status,
    pub path: String,
    /// The file had been new.
    pub removed: bool,
    /// Why it failed, or why this person's approval was not taken.
    pub error: Option<String>,
}

impl Operator {
    /// If the rules ask for an approval, theirs is given, and the connection's safeguards hold for it.
    pub async fn revert(&self, wanted: &str, reason: Option<String>) -> Result<Reverted, OperatorError> {
        self.require(Permission::Decide)?;
        let (engine, ledger, earlier) = (&self.gateway.engine, &self.gateway.ledger, self.visible_call(wanted)?);
        let is_kept = ledger.replacement(earlier.id).await?.is_some();
        let connection = earlier.connection.filter(|_| is_kept).ok_or(OperatorError::NothingKept(earlier.id))?;
        if engine.endpoint.listening().is_none() {
            return Err(OperatorError::RevertNeedsGateway);
        }
        let (agent, by) = (self.agent_for_reverts().await?, self.by());
        let client = Client { name: Some("sshledger revert".into()), address: by.via.clone() };
        let operation = FileOperation::Revert { call_id: earlier.id, in_place: false, by: Some(by) };
        let reason = reason.unwrap_or_else(|| format!("Revert the call {}", earlier.id));
        let context = RequestContext {
            connection: Some(connection.to_string()),
            reason: Some(reason.chars().take(LONGEST_REASON).collect()),
            ..RequestContext::default()
        };
        let action = Action::File(FileRequest { path: String::new(), sudo: false, operation });
        let caller = Caller { agent, client, cancelled: Default::default() };
        let id = engine.request_revert(caller, Submission { context, ..action.into() }).await?;

        let is_pending = || ledger.lock().open_call(id).is_some_and(|call| call.is_pending());
        let refusal = if is_pending() { self.approve(&id.to_string(), Approval::default()).await.err() } else { None };
        if !is_pending() {
            engine.wait_for_end(id, Some(END_TIMEOUT)).await;
        }
        let timeline = ledger.timeline(id).await?.ok_or(OperatorError::NothingKept(earlier.id))?;
        let (finished, open) =
            (timeline.finished(), if is_pending() { Status::AwaitingApproval } else { Status::Running });
        let failure = finished.and_then(|finished| finished.error.as_ref()).map(|error| error.message.clone());
        Ok(Reverted {
            call_id: id,
            reverts: earlier.id,
            status: finished.map_or(open, |finished| finished.status),
            path: timeline.request.action.file().map(|file| file.path.clone()).unwrap_or_default(),
            removed: finished.and_then(|finished| finished.file_end()).is_some_and(|end| end.removed),
            error: failure.or(refusal.map(|refusal| refusal.to_string())),
        })
    }

    /// It is added at the person's first revert.
    async fn agent_for_reverts(&self) -> Result<AgentId, OperatorError> {
        let (mut change, owner) = (self.change_as(Permission::Decide).await, self.name());
        let (name, agents) = (format!("{owner}{AGENT_SUFFIX}"), &change.configuration.agents);
        let mut unrevoked = agents.values().filter(|known| known.revoked_at.is_none()).map(|known| &known.agent);
        if let Some(own) = unrevoked.find(|agent| agent.name == name && agent.owner == owner) {
            return Ok(own.id);
        }
        let id = AgentId::fresh(|id| agents.contains_key(&id));
        let (_, token) = self.gateway.identity.mint_token(id)?;
        let agent = Agent {
            id,
            name,
            owner,
            client: None,
            token,
            expires_at: None,
            output_limit: None,
            tools: Some(vec![ToolGroup::Files]),
            requires_work_session: false,
        };
        change.commit(None, Some(id), Body::AgentSet(AgentSet { by: self.by(), agent })).await.map(|()| id)
    }
}

impl Reverted {
    pub fn message(&self) -> String {
        let Self { call_id: id, reverts, path, .. } = self;
        match (self.status, &self.error) {
            (Status::Done, _) if self.removed => {
                format!("Removed {path}, which {reverts} had made. This is the call {id}.")
            }
            (Status::Done, _) => format!("Put back what {reverts} replaced in {path}. This is the call {id}."),
            (Status::AwaitingApproval, None) => {
                format!("The revert waits for a second person: `sshledger approve {id}`.")
            }
            (Status::AwaitingApproval, Some(why)) => format!("The revert waits for `sshledger approve {id}`: {why}."),
            (status, Some(why)) => format!("The revert {id} has the status {status}. {why}"),
            (_, None) => format!("The revert has not ended yet. Follow it with `sshledger show {id}`."),
        }
    }
}
