//! Which call each idempotency key of the last day stands for. The keys are in headers, so they outlive erasure.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use sshledger_events::{AgentId, CallId, Header, Status, Time};

use crate::clock::Step;

const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

type Key = (AgentId, u64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdempotencyKeys {
    calls: HashMap<Key, (CallId, Time)>,
    oldest_first: VecDeque<(Key, Time)>,
}

impl IdempotencyKeys {
    pub fn first_call(&self, agent: AgentId, key: u64, now: Time) -> Option<CallId> {
        self.calls.get(&(agent, key)).filter(|(_, used)| now.since(*used) < LIFETIME).map(|(call, _)| *call)
    }

    /// The calls whose keys still hold.
    pub fn calls(&self, now: Time) -> impl Iterator<Item = CallId> {
        self.calls.values().filter(move |(_, used)| now.since(*used) < LIFETIME).map(|(call, _)| *call)
    }

    pub(crate) fn apply(&mut self, header: &Header) {
        let labels = &header.labels;
        let (Some(call), Some(key)) = (labels.call, labels.agent.zip(labels.key)) else { return };
        while let Some((old, used)) = self.oldest_first.pop_front_if(|(_, used)| header.time.since(*used) >= LIFETIME) {
            // A rehashed key joins the queue late, and may have been used again before it leaves.
            if self.calls.get(&old).is_some_and(|(_, latest)| *latest == used) {
                self.calls.remove(&old);
            }
        }
        self.spend(key, call, header.time);
    }

    /// Moves the keys' times with the clock, so that a jump does not let a retry run again.
    pub(crate) fn follow(&mut self, step: Step) {
        let times = self.calls.values_mut().map(|(_, used)| used);
        for used in times.chain(self.oldest_first.iter_mut().map(|(_, used)| used)) {
            *used = match step {
                Step::Ahead(length) => used.plus(length),
                Step::Back(length) => used.minus(length),
            };
        }
    }

    pub(crate) fn spend(&mut self, key: Key, call: CallId, at: Time) {
        self.calls.insert(key, (call, at));
        self.oldest_first.push_back((key, at));
    }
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
        assert_eq!(keys.calls.len(), 1);
    }
}
