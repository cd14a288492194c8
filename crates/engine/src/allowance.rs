//! How much each agent may add to the log in a minute. Calls past that are refused, and recorded only as a count.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{Action, AgentId, Labels, Setting, Throttled, Time, Tool};
use sshledger_ledger::Entry;
use sshledger_projections::Settings;
use tokio::time::Instant;

use crate::{CallError, Engine};

const MINUTE: Duration = Duration::from_secs(60);
/// In calls. No real work is refused over and over, while a poll is cheap and is what agents are told to do.
const REFUSAL_COST: f64 = 40.0;
const POLL_COST: f64 = 0.1;
/// An agent that has used up its budget can still stop what it started.
const KEPT_FOR_STOPPING: f64 = 0.1;

#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<AgentId, Allowance>>);

struct Allowance {
    /// When what has been used would be earned back, of calls and of bytes.
    even_at: [Instant; 2],
    refused: Option<Throttled>,
}

impl Allowances {
    /// `shares` are the parts of a minute's calls and bytes. Whatever was used, the wait is at most a minute.
    fn spend(&self, agent: AgentId, shares: [f64; 2]) {
        let (now, mut agents) = (Instant::now(), self.0.lock());
        let allowance = agents.entry(agent).or_insert(Allowance { even_at: [now; 2], refused: None });
        for (even_at, share) in allowance.even_at.iter_mut().zip(shares) {
            *even_at = ((*even_at).max(now) + MINUTE.mul_f64(share.min(2.0))).min(now + 2 * MINUTE);
        }
    }

    /// Counts a refusal, and gives the time to wait and whether this starts a new count.
    fn refuse(&self, agent: AgentId, slack: f64) -> Option<(Duration, bool)> {
        let mut agents = self.0.lock();
        let Allowance { even_at, refused } = agents.get_mut(&agent)?;
        let wait = even_at[0].max(even_at[1]).checked_duration_since(Instant::now() + MINUTE.mul_f64(1.0 + slack))?;
        let summary = refused.get_or_insert(Throttled { count: 0, since: Time::now() });
        summary.count += 1;
        Some((wait, summary.count == 1))
    }
}

impl Engine {
    pub(crate) fn check_allowance(self: &Arc<Self>, agent: AgentId, action: &Action) -> Result<(), CallError> {
        let stops = matches!(action.tool(), Tool::CancelCall | Tool::CancelJob);
        let slack = if stops { KEPT_FOR_STOPPING } else { 0.0 };
        let Some((wait, is_first)) = self.allowances.refuse(agent, slack) else { return Ok(()) };
        if is_first {
            self.tasks.spawn(Arc::clone(self).record_refusals(agent));
        }
        Err(CallError::Throttled { seconds: wait.as_secs() + 1 })
    }

    pub(crate) fn spend_allowance(
        &self,
        settings: &Settings,
        agent: AgentId,
        tool: Tool,
        bytes: usize,
        is_refused: bool,
    ) {
        let calls = match tool {
            _ if is_refused => REFUSAL_COST,
            Tool::AwaitCall
            | Tool::JobStatus
            | Tool::JobLogs
            | Tool::ExecOutput
            | Tool::TerminalRead
            | Tool::TerminalSend => POLL_COST,
            _ => 1.0,
        };

        let share = |used: f64, setting| used / settings.number(setting).max(1) as f64;
        let shares = [share(calls, Setting::AgentCallsPerMinute), share(bytes as f64, Setting::AgentBytesPerMinute)];
        self.allowances.spend(agent, shares);
    }

    async fn record_refusals(self: Arc<Self>, agent: AgentId) {
        self.tasks.closing.run_until_cancelled(tokio::time::sleep(MINUTE)).await;
        let summary = self.allowances.0.lock().get_mut(&agent).and_then(|allowance| allowance.refused.take());
        if let Some(summary) = summary {
            // A log that has failed says so to every call.
            let _ = self
                .ledger
                .lock()
                .record(Labels { agent: Some(agent), ..Labels::default() }, Entry::Throttled(summary));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_that_is_named_is_enough_and_is_at_most_a_minute() {
        let (allowances, agent) = (Allowances::default(), AgentId::fresh(|_| false));
        for (shares, seconds) in [([1.5, 0.0], 30), ([0.0, 900.0], 60)] {
            allowances.spend(agent, [0.0; 2]);
            assert_eq!(allowances.refuse(agent, 0.0), None);
            allowances.spend(agent, shares);
            let (wait, _) = allowances.refuse(agent, 0.0).unwrap();
            assert_eq!(wait.as_secs(), seconds);
            tokio::time::advance(wait + Duration::from_secs(1)).await;
        }
    }
}
