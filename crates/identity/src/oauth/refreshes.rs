//! What is remembered of each agent's latest refreshes.
//!
//! The TypeScript SDK refreshes once for every call that is refused, so calls that meet an expired token together all send the
//! same refresh token. That is no theft. Any other second use is taken for one.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{Agent, AgentId, SecretId, Time};

const PARALLEL_WITHIN: Duration = Duration::from_secs(10);
/// Each is an event.
const MOST_IN_A_MINUTE: u32 = 60;

#[derive(Default)]
pub(crate) struct Refreshes {
    /// Each agent's, since that time.
    counts: Mutex<(Time, HashMap<AgentId, u32>)>,
    refusals: Mutex<HashMap<SecretId, Refusals>>,
}

/// Of calls with an access token that had expired by `since`.
struct Refusals {
    since: Time,
    /// The agent's at that time.
    generation: u64,
    /// Those that no refresh has followed yet.
    unanswered: u32,
}

impl Refreshes {
    pub fn admit(&self, agent: AgentId, now: Time) -> bool {
        let (since, counts) = &mut *self.counts.lock();
        if now < *since || now.since(*since) >= Duration::from_secs(60) {
            (*since, *counts) = (now, HashMap::new());
        }
        let count = counts.entry(agent).or_default();
        *count = count.saturating_add(1);
        *count <= MOST_IN_A_MINUTE
    }

    pub fn note_refusal(&self, agent: &Agent, generation: u64, expiry: Time, now: Time) {
        let mut all = self.refusals.lock();
        all.retain(|token, it| now.since(it.since) < PARALLEL_WITHIN && (*token != agent.token || expiry <= it.since));
        let refusals = all.entry(agent.token).or_insert(Refusals { since: now, generation, unanswered: 0 });
        refusals.unanswered = refusals.unanswered.saturating_add(1);
    }

    /// Whether another of those calls has had its refresh already. This one then gets the same refresh token.
    pub fn is_parallel(&self, agent: &Agent, presented: u64, latest: u64, now: Time) -> bool {
        let mut all = self.refusals.lock();
        let is_open = |it: &&mut Refusals| it.unanswered > 0 && now.since(it.since) < PARALLEL_WITHIN;
        let Some(refusals) = all.get_mut(&agent.token).filter(is_open) else { return false };
        refusals.unanswered -= 1;
        latest == refusals.generation + 1 && (refusals.generation..=latest).contains(&presented)
    }
}
