//! Splunk's indexer acknowledgement. Where a token has it on, each request gets an id, and Splunk says later which of
//! them it has stored.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use sshledger_events::Seq;

/// After this long, a request is taken as lost.
const TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MOST_OPEN: usize = 1000;

#[derive(Default)]
pub(super) struct Acknowledgements {
    /// The receiver has given an id.
    pub are_on: bool,
    /// Of the batch that is being sent.
    latest: Vec<u64>,
    /// Oldest first.
    batches: VecDeque<Sent>,
}

struct Sent {
    open: Vec<u64>,
    end: Seq,
    at: Instant,
}

impl Acknowledgements {
    pub fn expect(&mut self, id: u64) {
        self.are_on = true;
        self.latest.push(id);
    }

    /// The requests since the last call hold the events before `end`.
    pub fn end_batch(&mut self, end: Seq) {
        match self.batches.back_mut() {
            Some(last) if self.latest.is_empty() => last.end = end,
            _ => self.batches.push_back(Sent { open: std::mem::take(&mut self.latest), end, at: Instant::now() }),
        }
    }

    pub fn open(&self) -> Vec<u64> {
        self.batches.iter().flat_map(|batch| &batch.open).chain(&self.latest).copied().collect()
    }

    pub fn is_full(&self) -> bool {
        self.open().len() >= MOST_OPEN
    }

    pub fn is_overdue(&self) -> bool {
        self.batches.iter().any(|batch| !batch.open.is_empty() && batch.at.elapsed() > TIMEOUT)
    }

    /// Splunk tells of each id only once.
    pub fn confirm(&mut self, is_stored: impl Fn(u64) -> bool) {
        let lists = self.batches.iter_mut().map(|batch| &mut batch.open).chain([&mut self.latest]);
        lists.for_each(|open| open.retain(|id| !is_stored(*id)));
    }

    /// The end of what is now stored without a gap, if that has moved.
    pub fn settle(&mut self) -> Option<Seq> {
        std::iter::from_fn(|| self.batches.pop_front_if(|oldest| oldest.open.is_empty())).last().map(|batch| batch.end)
    }
}
