//! How long a client is kept waiting for its answer. That is no part of the request, and never ends a call.

use std::time::Duration;

use sshledger_events::{CallId, Setting, Status};
use tokio::time::Instant;

use crate::Engine;

/// Many clients give up on a request after 60 s, and then cancel it or send it again.
pub const USUAL_WAIT: Duration = Duration::from_secs(45);
/// How many times over a `timeout` is waited for a command that is still running.
const TIMEOUTS_WHILE_RUNNING: u32 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub enum Wait {
    #[default]
    Usual,
    /// `waitSec`, which holds whatever the call waits for.
    AtMost(Duration),
    /// The `timeout` of the `execute_` tools.
    Timeout(Duration),
}

/// Every limit counts from the request's arrival, so a look-up, an approval and the run share one wait.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    arrived: Instant,
    wait: Wait,
}

impl Deadline {
    pub fn from_now(wait: Wait) -> Self {
        Self { arrived: Instant::now(), wait }
    }

    pub fn was_given(self) -> bool {
        !matches!(self.wait, Wait::Usual)
    }

    /// The time left for a call that has not started, and waits for no person.
    pub fn before_start(self) -> Duration {
        self.left_of(match self.wait {
            Wait::Usual => USUAL_WAIT,
            Wait::AtMost(limit) | Wait::Timeout(limit) => limit,
        })
    }

    pub fn while_running(self) -> Duration {
        match self.wait {
            Wait::Timeout(limit) => self.left_of(limit.saturating_mul(TIMEOUTS_WHILE_RUNNING)),
            Wait::Usual | Wait::AtMost(_) => self.before_start(),
        }
    }

    pub fn for_a_person(self, engine: &Engine) -> Duration {
        let setting = engine.ledger.configuration().settings.duration(Setting::ApprovalWaitSec);
        self.left_of(match self.wait {
            Wait::Usual => setting,
            Wait::AtMost(limit) => limit,
            Wait::Timeout(limit) => limit.min(setting),
        })
    }

    /// The time left for this call as it stands now.
    pub fn for_call(self, engine: &Engine, id: CallId) -> Duration {
        let parts = engine.ledger.lock().open_parts(id);
        let is_held = parts.iter().any(|call| call.is_pending() || call.status == Status::AwaitingApproval);
        if is_held { self.for_a_person(engine) } else { self.while_running() }
    }

    fn left_of(self, limit: Duration) -> Duration {
        limit.saturating_sub(self.arrived.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_wait_is_45_seconds_from_the_arrival_whatever_took_the_time() {
        let deadline = Deadline { arrived: Instant::now() - Duration::from_secs(30), wait: Wait::Usual };
        for left in [deadline.before_start(), deadline.while_running()] {
            assert!((5..=15).contains(&left.as_secs()), "{left:?}");
        }
    }
}
