//! Background jobs. Each is a chain of its own that belongs to the call that started it, and its log counts as that
//! call's standard output.

use std::collections::BTreeSet;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use sshledger_events::{AgentId, CallId, ConnectionId, Header, JobState, Kind, Labels, Seq, SessionId, Time, Tool};

use crate::{
    Lookup, State,
    paged::{AnyPages, Index, List, Lists, Table},
};

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Job {
    pub id: CallId,
    /// The call that started it.
    pub call: CallId,
    pub agent: AgentId,
    pub connection: ConnectionId,
    pub session: SessionId,
    pub state: JobState,
    /// Its chain takes more events. That lasts past its end, until its directory on the host is removed.
    pub open: bool,
    /// Someone asked for its end, which is tried until the host has confirmed it.
    pub cancel_requested: bool,
    pub started_at: Time,
    /// The time and place of its latest event.
    pub updated_at: Time,
    pub latest: Seq,
    pub output_bytes: u64,
    /// The latest event that says how far the host's copy of the output has been read.
    pub cursor: Option<Seq>,
    steps: List,
}

impl Job {
    /// The labels of this job's next event.
    pub fn next_labels(&self) -> Labels {
        Labels {
            call: Some(self.id),
            previous: Some(self.latest),
            connection: Some(self.connection),
            agent: Some(self.agent),
            session: Some(self.session),
            tool: Some(Tool::StartJob),
            parent: Some(self.call),
            ..Labels::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jobs {
    jobs: Table<Job>,
    slots: Index<CallId, usize>,
    by_call: Index<CallId, usize>,
    open: BTreeSet<usize>,
    steps: Lists<Seq>,
}

impl Jobs {
    /// Oldest first.
    pub fn all(&self) -> &Table<Job> {
        &self.jobs
    }

    /// Oldest first.
    pub fn open(&self) -> impl Iterator<Item = Job> {
        self.open.iter().filter_map(|slot| self.jobs.get(*slot))
    }

    /// Those that may still run, oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = Job> {
        self.open().filter(|job| !job.state.has_ended())
    }

    pub fn get(&self, id: CallId) -> Option<Job> {
        self.jobs.get(self.slots.get(id)?)
    }

    /// A call starts one job at most.
    pub fn started_by(&self, call: CallId) -> Option<Job> {
        self.jobs.get(self.by_call.get(call)?)
    }

    pub fn by_prefix(&self, prefix: &str) -> Lookup<CallId> {
        CallId::with_prefix(prefix).map_or(Lookup::None, |ids| self.slots.range(ids).map(|(id, _)| id).collect())
    }

    /// The job's events other than output, oldest first. Its output is in the outline of its call.
    pub fn steps(&self, job: &Job) -> Vec<Seq> {
        self.steps.items(job.steps)
    }

    pub(crate) fn pages(&self) -> [&dyn AnyPages; 4] {
        [&self.jobs.pages, &self.slots.pages, &self.by_call.pages, self.steps.pages()]
    }

    /// Gives the starting call, if the event belongs to an open job.
    pub(crate) fn apply(&mut self, header: &Header) -> Option<CallId> {
        let labels = &header.labels;
        let (id, call) = (labels.call?, labels.parent?);
        if header.kind == Kind::JobCreated {
            self.begin(id, call, header)?;
        }
        let slot = self.slots.get(id).filter(|slot| self.open.contains(slot))?;
        self.jobs.change(slot, |job| {
            (job.latest, job.updated_at, job.open) = (header.seq, header.time, !labels.last);
            if let Some(state) =
                JobState::ALL.iter().find(|state| labels.outcome.is_some_and(|it| state.outcome() == Some(it)))
            {
                job.state = *state;
            }
            job.cancel_requested |= header.kind == Kind::JobCancelRequested;
            if matches!(header.kind, Kind::JobOutput | Kind::JobGap) {
                job.cursor = Some(header.seq);
            }
            match labels.length {
                Some(length) => job.output_bytes += u64::from(length),
                None => self.steps.push(&mut job.steps, header.seq),
            }
            if labels.last {
                self.open.remove(&slot);
            }
            job.call
        })
    }

    fn begin(&mut self, id: CallId, call: CallId, header: &Header) -> Option<()> {
        let slot = self.jobs.push(Job {
            id,
            call,
            agent: header.labels.agent?,
            connection: header.labels.connection?,
            session: header.labels.session?,
            state: JobState::Starting,
            open: true,
            cancel_requested: false,
            started_at: header.time,
            updated_at: header.time,
            latest: header.seq,
            output_bytes: 0,
            cursor: None,
            steps: List::default(),
        });
        self.slots.insert(id, slot);
        self.by_call.insert(call, slot);
        self.open.insert(slot);
        Some(())
    }
}

impl State {
    /// The call whose id starts with `prefix`, or whose job's id does.
    pub fn call_by_prefix(&self, prefix: &str) -> Lookup<CallId> {
        match (self.history.by_prefix(prefix), self.jobs.by_prefix(prefix)) {
            (found, Lookup::None) => found,
            (Lookup::None, Lookup::One(job)) => self.jobs.get(job).map(|job| job.call).into_iter().collect(),
            _ => Lookup::Several,
        }
    }
}

#[cfg(test)]
mod tests {
    use sshledger_events::{Digest, Status, Stream};

    use super::*;

    #[test]
    fn a_job_outlasts_its_call_and_its_log_is_that_calls_output() {
        let (mut state, call, job, mut seq) = (State::default(), CallId(1), CallId(2), 0);
        let mut apply = |state: &mut State, kind, labels| {
            seq += 1;
            state.apply(&Header { seq, time: Time(seq), kind, labels, digest: Digest([0; 32]) }, None);
        };
        let of_call = Labels {
            call: Some(call),
            connection: Some(ConnectionId(1)),
            agent: Some(AgentId(1)),
            session: Some(SessionId(1)),
            tool: Some(Tool::StartJob),
            ..Labels::default()
        };
        let of_job = Labels { call: Some(job), parent: Some(call), ..of_call };
        apply(&mut state, Kind::Requested, of_call);
        apply(&mut state, Kind::JobCreated, of_job);
        apply(&mut state, Kind::Finished, Labels { outcome: Some(Status::Done), last: true, ..of_call });
        apply(&mut state, Kind::JobOutput, Labels { length: Some(7), ..of_job });
        apply(&mut state, Kind::JobEnded, Labels { outcome: JobState::Lost.outcome(), ..of_job });
        assert_eq!(state.jobs.open().map(|job| job.state).collect::<Vec<_>>(), [JobState::Lost]);

        apply(&mut state, Kind::JobClosed, Labels { last: true, ..of_job });
        let closed = state.jobs.started_by(call).unwrap();
        assert_eq!((closed.id, closed.open, closed.cursor), (job, false, Some(4)));
        assert_eq!(state.jobs.steps(&closed), [2, 5, 6]);
        assert_eq!(state.outline(call).unwrap().output_bytes(Stream::Stdout), 7);
        assert!(state.queue.open().is_empty() && state.jobs.open().next().is_none());
    }
}
