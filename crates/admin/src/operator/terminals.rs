//! A person at an agent's terminal.

use sshledger_engine::{Payload, Submission};
use sshledger_events::{Action, CallId, TerminalSend};
use sshledger_identity::Permission;
use sshledger_ledger::Secret;

use super::{Operator, OperatorError, OwnCall};

impl Operator {
    /// Until it is handed back, the agent cannot type there.
    pub async fn take_over(&self, wanted: &str, hand_back: bool) -> Result<CallId, OperatorError> {
        self.require(Permission::Decide)?;
        let id = self.visible_call(wanted)?.id;
        self.gateway.engine.take_over_terminal(id, self.by(), hand_back)?;
        Ok(self.gateway.ledger.sync().await.map(|_| id)?)
    }

    /// It is a call of their own, under the connection's rules. A `password` is typed with Enter, and is not recorded.
    pub async fn type_in(&self, wanted: &str, keys: &str, password: Option<Secret>) -> Result<OwnCall, OperatorError> {
        let terminal = self.take_over(wanted, false).await?;
        let connection = self.visible_call(wanted)?.connection.ok_or(sshledger_engine::CallError::UnknownCall)?;
        if keys.len() > TerminalSend::MOST_KEYS {
            return Err(OperatorError::Invalid {
                what: "text",
                given: format!("of {} bytes", keys.len()),
                needs: "to be 16 KiB at most",
            });
        }
        let send =
            TerminalSend { by: Some(self.by()), hidden: password.is_some(), ..TerminalSend::new(terminal, keys) };
        let submission = Submission {
            payload: Payload { input: password, ..Payload::default() },
            ..Action::TerminalSend(send).into()
        };
        Ok(self.call("terminal", connection, submission, "A person has taken the terminal over").await?.0)
    }
}
