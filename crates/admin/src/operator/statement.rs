//! The statement that goes with a card. Whoever shows the card builds it, and the gateway builds it again to check it.

use sshledger_events::{CallId, RunAs, Signed, Tool};
use sshledger_projections::Call;
use sshledger_replay::{Timeline, signed};
use sshledger_signing::{Addition, CallFacts, Namespace, Part, Signer, Statement, check, digest};

use super::{Approval, Operator, OperatorError, PendingCall, SigningError};

/// A signature that holds, by a key of the person who approves.
pub(super) struct Signature {
    statement: Statement,
    signature: String,
    signer: Signer,
    pub is_by_passkey: bool,
}

impl PendingCall {
    /// For all the calls that wait on this card.
    pub fn statement(&self, approval: &Approval) -> Statement {
        let parts: Vec<_> = match (&self.plan, &self.group) {
            (Some(plan), _) => plan.waiting().map(|step| step.part(&step.connection, approval)).collect(),
            (_, Some(group)) => {
                let on_each = group.hosts.iter().map(|host| {
                    let Part { facts, diff, adds } = self.part(&host.connection, approval);
                    let (call, port, request, tool) = (host.call_id, host.port, host.request, Tool::ExecuteCommand);
                    let (host, account) = (host.host.clone(), host.user.clone());
                    Part { facts: CallFacts { call, tool, host, port, account, request, ..facts }, diff, adds }
                });
                on_each.collect()
            }
            _ => vec![self.part(&self.connection, approval)],
        };
        Statement::new(&self.origin, self.expires_at, &parts)
    }

    fn part(&self, connection: &str, approval: &Approval) -> Part {
        let RunAs { username, groupname } = self.run_as.clone();
        let text = self.script.as_ref().map(|script| script.content.as_str()).or(self.data.as_deref());
        let facts = CallFacts {
            call: self.call_id,
            tool: self.tool,
            host: self.host.clone(),
            port: self.port,
            account: self.user.clone(),
            sudo: self.sudo,
            run_as: [username, groupname],
            command: self.command.clone(),
            cwd: self.cwd.clone(),
            path: self.resolved_path.clone(),
            content: signed::content_digest(text, self.sha256),
            env: self.env.iter().map(|variable| variable.name.clone()).collect(),
            secrets: self.secrets.clone(),
            unmasked: self.unmasked,
            request: self.request,
        };
        let rules = self
            .proposed_rules
            .iter()
            .filter(|rule| approval.add_rules && rule.connections.iter().any(|name| name == connection));
        let rules = rules.map(|rule| Addition::Rule {
            pattern: rule.pattern.clone(),
            width: rule.width.clone(),
            until: approval.rules_expire_at,
        });
        let only = self.run.clone().filter(|_| approval.run || self.terminal.is_some());
        let grant = approval.grant_until.map(|until| Addition::Grant { sudo: approval.grant_sudo, until, only });
        let standing = approval.standing.zip(self.script.as_ref());
        let standing =
            standing.map(|(asked, script)| Addition::Standing { days: asked.days.unwrap_or(script.standing_days) });
        Part {
            facts: signed::own_facts(facts),
            diff: self.diff.as_deref().map(digest),
            adds: rules.chain(grant).chain(standing).collect(),
        }
    }
}

impl Signature {
    /// Also checks that the card said what the log says.
    pub fn for_call(&self, call: &Call, timeline: &Timeline) -> Result<Signed, OperatorError> {
        let signed = self.statement.signed(call.id, &self.signature, &self.signer);
        let facts = signed::facts(call.id, timeline).ok_or(OperatorError::NotAsShown)?;
        check(&signed, &facts, sshledger_events::Time::now()).map_err(SigningError::Mismatch)?;
        Ok(signed)
    }
}

impl Operator {
    /// None if the approval is not signed, and this person's need not be.
    pub(super) async fn signature(&self, id: CallId, approval: &Approval) -> Result<Option<Signature>, OperatorError> {
        let has_keys = self.known(&self.configuration()).is_some_and(|known| !known.keys.is_empty());
        let Some(signature) = approval.signature.clone() else {
            return if has_keys { Err(SigningError::Unsigned.into()) } else { Ok(None) };
        };
        let statement = self.pending_call(id).await?.ok_or(OperatorError::NotAsShown)?.statement(approval);
        let keys = self.keys_of(&self.name())?;
        let (signer, key) = keys.signer(Namespace::Approval, &statement.text, &signature)?;
        Ok(Some(Signature { is_by_passkey: key.passkey.is_some(), statement, signature, signer }))
    }
}
