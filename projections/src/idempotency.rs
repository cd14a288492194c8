//! Which call each idempotency key of the last day stands for. The keys are in headers, so they outlive erasure.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_events::{AgentId, CallId, Header, Status, Time};

use crate::{
    clock::Step,
    paged::{AnyPages, Index, Key},
};

const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

impl Key for (u64, AgentId) {
    fn bits(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyKeys {
    /// Each with the time of its use, less `jumped` as it was then.
    calls: Index<(u64, AgentId), (CallId, i64)>,
    /// The sum of the clock's jumps, in microseconds.
    jumped: i64,
}

impl IdempotencyKeys {
    pub fn first_call(&self, agent: AgentId, key: u64, now: Time) -> Option<CallId> {
        self.if_it_holds(self.calls.get((key, agent))?, now)
    }

    /// The calls whose keys still hold. It reads all that there ever were.
    pub fn calls(&self, now: Time) -> impl Iterator<Item = CallId> {
        let all = self.calls.range((0, AgentId(0))..=(u64::MAX, AgentId(u32::MAX)));
        all.filter_map(move |(_, used)| self.if_it_holds(used, now))
    }

    fn if_it_holds(&self, (call, used): (CallId, i64), now: Time) -> Option<CallId> {
        (self.without_jumps(now).saturating_sub(used) < micros(LIFETIME)).then_some(call)
    }

    fn without_jumps(&self, time: Time) -> i64 {
        micros(time.since(Time(0))).saturating_sub(self.jumped)
    }

    pub(crate) fn apply(&mut self, header: &Header) {
        let labels = &header.labels;
        if let (Some(call), Some(key)) = (labels.call, labels.agent.zip(labels.key)) {
            self.spend(key, call, header.time);
        }
    }

    /// Moves the keys' times with the clock, so that a jump does not let a retry run again.
    pub(crate) fn follow(&mut self, step: Step) {
        self.jumped = match step {
            Step::Ahead(length) => self.jumped.saturating_add(micros(length)),
            Step::Back(length) => self.jumped.saturating_sub(micros(length)),
        };
    }

    pub(crate) fn spend(&mut self, (agent, key): (AgentId, u64), call: CallId, at: Time) {
        self.calls.insert((key, agent), (call, self.without_jumps(at)));
    }

    pub(crate) fn pages(&self) -> [&dyn AnyPages; 1] {
        [&self.calls.pages]
    }
}

fn micros(length: Duration) -> i64 {
    length.as_micros().try_into().unwrap_or(i64::MAX)
}

impl crate::State {
    /// The call that an idempotency key stands for. One that failed before it was decided has not used up its key.
    pub fn call_with_key(&self, agent: AgentId, key: u64, now: Time) -> Option<CallId> {
        let id = self.idempotency.first_call(agent, key, now)?;
        let failed_early = self.history.get(id).is_some_and(|call| {
            let has_failed = matches!(call.status, Status::Failed | Status::Cancelled | Status::Denied);
            has_failed && !call.decided && call.connection.is_some()
        });
        (!failed_early).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use sshledger_events::{Digest, Kind, Labels};

    use super::*;

    fn used(keys: &mut IdempotencyKeys, call: u64, key: u64, time: Time) {
        let labels = Labels { call: Some(CallId(call)), agent: Some(AgentId(1)), key: Some(key), ..Labels::default() };
        keys.apply(&Header { seq: call, time, kind: Kind::Requested, labels, digest: Digest([0; 32]) });
    }

    #[test]
    fn a_key_holds_for_one_agent_and_one_day_and_is_then_forgotten() {
        let (mut keys, next_day) = (IdempotencyKeys::default(), Time(0).plus(LIFETIME));
        used(&mut keys, 1, 7, Time(0));
        used(&mut keys, 2, 8, Time(0));
        assert_eq!(keys.first_call(AgentId(1), 7, Time(next_day.0 - 1)), Some(CallId(1)));
        assert_eq!(keys.first_call(AgentId(2), 7, Time(1)), None);
        assert_eq!(keys.first_call(AgentId(1), 7, next_day), None);

        used(&mut keys, 3, 7, next_day);
        assert_eq!(keys.first_call(AgentId(1), 7, next_day), Some(CallId(3)));
        assert_eq!(Vec::from_iter(keys.calls(next_day)), [CallId(3)]);
    }
}
