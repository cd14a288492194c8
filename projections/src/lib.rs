//! Everything that the gateway knows, as pure folds of its log: no I/O and no clock.
//!
//! Calls are folded from headers alone. So replay reads none of their bodies, and no state depends on one that is erased.

mod access;
mod clock;
mod configuration;
mod fleet;
mod history;
mod idempotency;
mod jobs;
mod named_secrets;
mod outlets;
mod output;
mod oversight;
mod paged;
mod people;
mod queue;
mod retention;
mod sessions;
mod settings;
mod sign_ins;
mod work_sessions;

use std::{io, sync::Arc};

pub use clock::Clock;
pub use configuration::{Configuration, Halt, KnownAgent, KnownConnection, MadeFromCall};
pub use fleet::{Fleet, Milestones};
pub use history::{Call, History, Lookup};
pub use idempotency::IdempotencyKeys;
pub use jobs::{Job, Jobs};
pub use outlets::{KnownSink, Outlet};
pub use output::{ChunkRef, OutputIndex};
pub use oversight::{Oversight, SignOff};
use paged::AnyPages;
pub use paged::{PageStore, Place, Table};
pub use people::{KnownPerson, People, Visibility};
pub use queue::Queue;
pub use retention::{Erasure, Kept, Retention, Selection};
use serde::{Deserialize, Serialize};
pub use sessions::Sessions;
pub use settings::{Limit, Settings, Unit};
pub use sign_ins::SignIn;
use sshledger_events::{Body, CallId, Header, Kind, Seq, Stream};
pub use work_sessions::{KnownWorkSession, WorkSessions};

pub use self::configuration::LONGEST_ROUTE;

/// Differs between builds whose folds or pages may.
pub const SOURCE_HASH: &str = env!("SOURCE_HASH");

/// It can be serialized after `store`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Shared, so that a decision can be made outside a lock and then be checked to be current.
    pub configuration: Arc<Configuration>,
    pub clock: Clock,
    pub history: History,
    pub output: OutputIndex,
    pub jobs: Jobs,
    pub queue: Queue,
    pub fleet: Fleet,
    pub idempotency: IdempotencyKeys,
    pub sessions: Sessions,
    pub retention: Retention,
    /// Oldest first.
    pub configuration_events: Vec<(Seq, Kind)>,
    /// The first event of the current epoch.
    pub epoch_start: Seq,
    /// The first events of all epochs, oldest first.
    pub epoch_starts: Vec<Seq>,
    /// The gateway's starts after a run that has no recorded stop, oldest first.
    pub starts_after_crash: Vec<Seq>,
    /// The latest start has no stop yet.
    pub is_running: bool,
    /// The event after the last that was folded.
    pub end: Seq,
}

/// Where in the log one call's events are.
#[derive(Clone, Debug)]
pub struct Outline {
    pub call: Call,
    /// All but its output, oldest first.
    pub steps: Vec<Seq>,
    /// For a call that started a job, the job's log: those chunks are in the job's chain.
    pub stdout: Vec<ChunkRef>,
    pub stderr: Vec<ChunkRef>,
    /// What it replaced in a file.
    pub replaced: Option<Seq>,
    /// What took the bodies of its chunks, or of all its events.
    pub erasure: Option<Arc<Erasure>>,
}

impl State {
    /// Whether `apply` needs the body of such an event.
    pub fn reads_body(kind: Kind) -> bool {
        kind.is_configuration() || matches!(kind, Kind::Erased | Kind::ClockJumped | Kind::ClockConfirmed)
    }

    /// The one fold, for live events and for replay.
    pub fn apply(&mut self, header: &Header, body: Option<&Body>) {
        self.end = header.seq.saturating_add(1);
        if let Some(step) = self.clock.apply(header, body) {
            self.idempotency.follow(step);
        }
        if let Some(body) = body.filter(|_| header.kind.is_configuration()) {
            Arc::make_mut(&mut self.configuration).apply(header, body);
            self.configuration_events.push((header.seq, header.kind));
        }
        if let Some(Body::Erased(erased)) = body {
            let erasure = self.retention.erase(header, erased, &self.configuration.people);
            erased.calls.iter().for_each(|id| self.history.erase(*id, erasure, erased.output_only));
        }
        if let Some(Body::KeysRehashed(rehashed)) = body {
            for (call, key) in rehashed.keys.iter().filter_map(|(id, key)| Some((self.history.get(*id)?, *key))) {
                self.idempotency.spend((call.agent, key), call.id, call.requested_at);
            }
        }
        if matches!(header.kind, Kind::GatewayStarted | Kind::GatewayStopped) {
            let was_running = std::mem::replace(&mut self.is_running, header.kind == Kind::GatewayStarted);
            self.starts_after_crash.extend((was_running && self.is_running).then_some(header.seq));
        }
        if header.kind == Kind::EpochStarted {
            self.epoch_start = header.seq;
            self.epoch_starts.push(header.seq);
        }
        let starter = self.jobs.apply(header);
        if let Some((slot, _)) = starter.and_then(|call| self.history.slot(call)) {
            self.output.apply(slot, header);
        }
        let owner = header.labels.parent.map(|parent| self.call_behind(parent));
        self.retention.apply(header, owner, starter.is_some());
        if let Some(slot) = self.history.apply(header) {
            self.output.apply(slot, header);
            self.queue.apply(header);
            self.fleet.apply(header);
            self.idempotency.apply(header);
            self.sessions.apply(header);
        }
    }

    /// Where the configuration events of the wanted kinds are, oldest first.
    pub fn changes(&self, is_wanted: impl Fn(Kind) -> bool) -> impl Iterator<Item = Seq> {
        self.configuration_events.iter().filter(move |(_, kind)| is_wanted(*kind)).map(|(seq, _)| *seq)
    }

    /// Oldest first.
    pub fn open_calls(&self) -> impl Iterator<Item = Call> {
        self.queue.open().into_iter().filter_map(|id| self.history.get(id))
    }

    /// Moves all that grows with history to `target`, for its clones too. Gives the place of every page.
    pub fn store(&self, target: &Arc<dyn PageStore>) -> io::Result<Vec<Place>> {
        Ok(self.pages().iter().map(|pages| pages.store(target)).collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// Gives a deserialized state the store that it was moved to.
    pub fn attach(&self, store: &Arc<dyn PageStore>) {
        self.pages().iter().for_each(|pages| pages.attach(store));
    }

    fn pages(&self) -> Vec<&dyn AnyPages> {
        let Self { history, output, jobs, fleet, idempotency, retention, .. } = self;
        [&history.pages()[..], &output.pages(), &jobs.pages(), &fleet.pages(), &idempotency.pages(), &retention.pages()]
            .concat()
    }

    /// In the order given. Empty for a call that is no group.
    pub fn members(&self, group: CallId) -> impl Iterator<Item = Call> {
        self.fleet.members(group).into_iter().filter_map(|id| self.history.get(id))
    }

    /// What was typed in a terminal. Empty for any other call.
    pub fn typed_in(&self, terminal: &Call) -> Vec<Call> {
        if terminal.tool != sshledger_events::Tool::TerminalOpen {
            return Vec::new();
        }
        let end = terminal.updated_at.plus(std::time::Duration::from_secs(1));
        let meanwhile = self.history.calls().range(self.history.period(Some(terminal.requested_at), Some(end)));
        meanwhile
            .filter(|call| call.parent == Some(terminal.id) && call.tool == sshledger_events::Tool::TerminalSend)
            .collect()
    }

    pub fn outline(&self, id: CallId) -> Option<Outline> {
        let (slot, call) = self.history.slot(id)?;
        Some(Outline {
            call,
            steps: self.history.steps(&call),
            stdout: self.output.chunks(slot, Stream::Stdout),
            stderr: self.output.chunks(slot, Stream::Stderr),
            replaced: self.output.replaced(slot),
            erasure: self.erasure_at(call.erasure),
        })
    }
}

impl Outline {
    pub fn chunks(&self, stream: Stream) -> &[ChunkRef] {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }

    pub fn output_bytes(&self, stream: Stream) -> u64 {
        self.chunks(stream).iter().map(|chunk| u64::from(chunk.length)).sum()
    }
}
