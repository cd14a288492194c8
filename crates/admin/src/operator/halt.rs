//! The emergency stop.

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Changed, Resumed, StopRequested};
use sshledger_projections::{Configuration, Halt};

use super::{Operator, OperatorError, find_agent, find_connection};

/// With neither an agent nor a connection, it stands for everything.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HaltView {
    pub agent: Option<String>,
    pub connection: Option<String>,
}

impl HaltView {
    pub fn of(halt: &Halt, configuration: &Configuration) -> Self {
        Self {
            agent: halt.agent.map(|id| configuration.agent_name(id)),
            connection: halt.connection.map(|id| configuration.connection_name(id)),
        }
    }

    fn is(&self, other: &Self) -> bool {
        let names = |view: &Self| [&view.agent, &view.connection].map(|name| name.as_deref().map(str::to_lowercase));
        names(self) == names(other)
    }

    pub(super) fn resolve(&self, configuration: &Configuration) -> Result<Halt, OperatorError> {
        let agent = self.agent.as_ref().map(|name| find_agent(configuration, name)).transpose()?;
        let connection = self.connection.as_ref().map(|name| find_connection(configuration, name)).transpose()?;
        Ok(Halt { agent: agent.map(|known| known.agent.id), connection: connection.map(|known| known.connection.id) })
    }
}

impl Operator {
    pub fn halts(&self) -> Vec<HaltView> {
        let configuration = self.configuration();
        configuration.halts_in_force().map(|halt| HaltView::of(halt, &configuration)).collect()
    }

    /// Gives all halts that are now in force.
    pub async fn halt(&self, scope: &HaltView) -> Result<Vec<HaltView>, OperatorError> {
        self.require(super::Permission::Administer)?;
        let mut change = self.change().await;
        let halt = scope.resolve(&change.configuration)?;
        // Recorded first, so that nothing starts behind the sweep.
        let recorded = change.commit(halt.connection, halt.agent, Body::Halted(Changed { by: self.by() })).await;
        self.gateway.engine.stop_running(
            |call| halt.covers(Some(call.agent), call.connection),
            &StopRequested::Halt { by: self.by() },
        );
        recorded.map(|()| self.halts())
    }

    /// Lifts every halt within `scope`, and gives those that remain.
    pub async fn resume(&self, scope: &HaltView) -> Result<Vec<HaltView>, OperatorError> {
        let mut change = self.change().await;
        // Its agent may have been revoked since, or its connection removed.
        let in_force =
            change.configuration.halts.iter().find(|halt| HaltView::of(halt, &change.configuration).is(scope));
        let halt = in_force.copied().map_or_else(|| scope.resolve(&change.configuration), Ok)?;
        change.commit(halt.connection, halt.agent, Body::Resumed(Resumed { by: self.by(), exact: false })).await?;
        Ok(self.halts())
    }

    /// Lifts the one halt of exactly this scope, and gives those that remain.
    pub async fn lift_halt(&self, scope: &HaltView) -> Result<Vec<HaltView>, OperatorError> {
        let mut change = self.change().await;
        let configuration = &change.configuration;
        let halt = configuration.halts_in_force().find(|halt| HaltView::of(halt, configuration).is(scope));
        let halt = *halt.ok_or(OperatorError::NotHalted)?;
        change.commit(halt.connection, halt.agent, Body::Resumed(Resumed { by: self.by(), exact: true })).await?;
        Ok(self.halts())
    }
}
