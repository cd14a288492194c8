//! Keeping a person who watches up to date.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use sshledger_events::{CallId, Time};
use sshledger_identity::Permission;
use sshledger_ledger::EventCounts;
use sshledger_projections::Call;

use super::{Operator, OperatorError};

const NEWEST_NAMED: usize = 8;
/// Following or paging through one call's output counts as one reading for so long.
const READING_TIME: Duration = Duration::from_secs(10 * 60);
const READINGS_REMEMBERED: usize = 4096;

/// That something changed. What did is asked for separately.
#[derive(Clone, Debug, Serialize)]
pub struct Pulse {
    #[serde(flatten)]
    pub counts: EventCounts,
    pub waiting: usize,
    pub newest: Vec<Arrival>,
}

/// It is meant for a notification, which the desktop may keep, so it has no word of the agent's.
#[derive(Clone, Debug, Serialize)]
pub struct Arrival {
    id: CallId,
    text: String,
}

/// When each person's reading of a call was last recorded.
#[derive(Default)]
pub struct Readings(Mutex<HashMap<(String, CallId), Time>>);

impl Operator {
    /// Cheap enough to poll. None once the gateway stops.
    pub fn counts(&self) -> Option<EventCounts> {
        (!self.gateway.tasks.closing.is_cancelled()).then(|| self.gateway.ledger.lock().counts())
    }

    pub async fn pulse(&self) -> Result<Pulse, OperatorError> {
        self.require(Permission::Look)?;
        let visibility = self.visibility();
        let pulse = {
            let guard = self.gateway.ledger.lock();
            let state = guard.state();
            let open = state.open_calls();
            let mut waiting: Vec<_> = open.filter(|call| call.is_pending() && visibility.sees(call)).collect();
            // The members of a group share a card.
            let mut cards = HashSet::new();
            waiting.retain(|call| cards.insert(card_of(call)));
            let newest = waiting.iter().rev().take(NEWEST_NAMED).map(|call| {
                let (agent, tool) = (state.configuration.agent_name(call.agent), call.tool);
                let place = call.connection.map(|id| format!(" on {}", state.configuration.connection_name(id)));
                Arrival { id: card_of(call), text: format!("{agent}: {tool}{}", place.unwrap_or_default()) }
            });
            Pulse { counts: guard.counts(), waiting: waiting.len(), newest: newest.collect() }
        };
        // A log that has failed is something that people need to come and see.
        let _ = self.gateway.ledger.sync().await;
        Ok(pulse)
    }

    /// `note_output_read`, for one of the many small reads that make up watching a call.
    pub async fn note_output_watched(&self, command: &str, call: CallId) -> Result<(), OperatorError> {
        let (key, now) = ((self.by().name, call), Time::now());
        let readings = &self.gateway.readings.0;
        if readings.lock().get(&key).is_some_and(|at| now.since(*at) < READING_TIME) {
            return Ok(());
        }
        self.note_output_read(command, Some(call)).await?;
        let mut readings = readings.lock();
        if readings.len() >= READINGS_REMEMBERED {
            readings.clear();
        }
        readings.insert(key, now);
        Ok(())
    }
}

fn card_of(call: &Call) -> CallId {
    call.parent.filter(|_| call.tool.can_be_a_member()).unwrap_or(call.id)
}
