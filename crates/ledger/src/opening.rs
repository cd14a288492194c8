//! The first events of an epoch that follows a loss. They are folded as they are appended.

use std::{sync::Arc, time::Duration};

use sshledger_events::{
    Actor, ArchiveRemoved, Body, CallId, EpochStarted, Failure, Finished, Header, Labels, Restart, Seq, SinkClosed,
    SinkRemoved, Status, Tail, Time,
};
use sshledger_projections::State;
use sshledger_replay::erasure_of_holes;

use crate::{SecretStore, ledger::unexplained_time};

pub struct Opening {
    pub restart: Restart,
    pub state: State,
    /// The runs of bodies to leave out.
    pub erased: Vec<(Seq, Seq)>,
}

impl Opening {
    /// `state` is that at the end of what is `kept`.
    pub fn new(kept: &Tail, state: State, secrets: &SecretStore) -> Self {
        let seal_key = secrets.sealing().map(|sealing| sealing.key);
        Self { restart: Restart::new(kept, Time::now(), seal_key), state, erased: Vec::new() }
    }

    /// The first event. The time since the kept ones may be that of a wrong clock.
    pub fn start_epoch(&mut self, started: EpochStarted) {
        let jump = unexplained_time(&self.state, Duration::ZERO, Time::now());
        self.record(Labels::default(), &Body::EpochStarted(started));
        if let Some(jump) = jump.filter(|_| !self.state.history.calls().is_empty()) {
            self.record(Labels::default(), &Body::ClockJumped(jump));
        }
    }

    pub fn record(&mut self, labels: Labels, body: &Body) {
        let header = self.restart.append(labels, body);
        self.state.apply(&header, Some(body));
    }

    /// A call that looks waiting or approved may have been sent in the lost part. So none goes on, and each keeps
    /// its idempotency key.
    pub fn interrupt_open_calls(&mut self) -> Vec<CallId> {
        let open = self.state.queue.open();
        for id in &open {
            if let Some(call) = self.state.history.get(*id) {
                let labels = Labels { outcome: Some(Status::Interrupted), last: true, ..call.next_labels() };
                self.record(labels, &Body::Interrupted(record_lost()));
            }
        }
        open
    }

    /// Erases the calls that lack these bodies, and gives them.
    pub fn erase(&mut self, broken: &[Header], by: &Actor, reason: &str) -> Vec<CallId> {
        let mut all = Vec::new();
        for output_only in [false, true] {
            if let Some(erased) = erasure_of_holes(&self.state, broken, output_only, Some(by), reason) {
                self.erased.extend(&erased.ranges);
                all.extend(&erased.calls);
                self.record(Labels::default(), &Body::Erased(erased));
            }
        }
        all
    }
}

fn record_lost() -> Finished {
    let message = "Interrupted: the gateway lost the end of this call's record, so it may have run, and will not be sent again. Check the host before you do.";
    let error = Some(Failure { code: "interrupted".into(), message: message.into() });
    Finished { status: Status::Interrupted, error, hint: None, result: None }
}

impl Opening {
    pub fn remove_outlets(&mut self, by: &Actor) {
        let configuration = Arc::clone(&self.state.configuration);
        for archive in &configuration.archives {
            self.record(
                Labels::default(),
                &Body::ArchiveRemoved(ArchiveRemoved { by: by.clone(), archive: archive.id }),
            );
        }
        for sink in configuration.sinks.values().map(|known| &known.sink) {
            let removed = SinkRemoved { by: by.clone(), sink: sink.id, name: sink.name.clone(), notify: false };
            self.record(Labels::default(), &Body::SinkRemoved(removed));
        }
        for sink in configuration.removed_sinks.values().map(|known| &known.sink) {
            let closed = SinkClosed { sink: sink.id, name: sink.name.clone(), notified: false };
            self.record(Labels::default(), &Body::SinkClosed(closed));
        }
    }
}
