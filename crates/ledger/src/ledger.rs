//! The log and its projections under one lock, so that what is checked and what is appended cannot be parted.
//!
//! An event is folded when it is appended, which is before it is on disk. So whatever was seen in the state must be
//! followed by `sync` before it is shown or acted on.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use sshledger_events::{
    Actor, Anchors, Body, CallId, ClockJumped, CommitTimes, ConnectionId, Cosigned, Digest, Finished, Header, HostKey,
    Labels, Log, LogError, Ranges, Reader, Receipt, Sealed, Seq, Signer, Snapshot, SshLogin, Status, Stream, Time,
    Tool,
};
use sshledger_projections::{Call, Configuration, Outline, State};
use sshledger_replay::{Damage, Evidence, Timeline};
use tokio::{runtime::Handle, sync::watch, time::Instant};

use crate::{
    CallStep, Entry, Home, Live, blocking, cosigning::Cosigning, hosts::LinkRecorder, new_origin, secrets::SecretStore,
    snapshots::Snapshots,
};

/// A clock that is set back by less only keeps the times of events standing until it has caught up.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(5);
/// A stop or a sleep of the machine that is longer is not believed to have taken so long.
const LONGEST_BELIEVED_GAP: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Ledger {
    pub(crate) log: Log,
    guarded: Mutex<Guarded>,
    pub(crate) snapshots: Snapshots,
    configured: watch::Sender<()>,
    pub(crate) runtime: Handle,
    pub(crate) cosigning: Cosigning,
    /// Held for a change of configuration, so that what it checked still holds when it is recorded.
    pub(crate) changing: tokio::sync::Mutex<()>,
    pub secrets: SecretStore,
    /// Last, so that its lock outlasts the log.
    pub home: Home,
}

struct Guarded {
    state: State,
    live: HashMap<CallId, Arc<Live>>,
    counts: EventCounts,
    /// Of the latest event, or of the start. Setting the clock does not move it.
    appended_at: Instant,
    /// The calls of this run, by how they ended.
    ended: BTreeMap<Status, u64>,
}

/// The events of this run, by which those who watch tell that there is something new.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct EventCounts {
    steps: u64,
    chunks: u64,
}

impl Ledger {
    pub(crate) fn new(log: Log, state: State, snapshots: Snapshots, secrets: SecretStore, home: Home) -> Self {
        snapshots.follow(log.reader());
        let (live, counts, ended) = Default::default();
        let guarded = Mutex::new(Guarded { state, live, counts, appended_at: Instant::now(), ended });
        Self {
            log,
            guarded,
            snapshots,
            configured: watch::Sender::default(),
            runtime: Handle::current(),
            cosigning: Cosigning::new(Cosigned::read(home.path())),
            changing: Default::default(),
            secrets,
            home,
        }
    }

    pub fn lock(&self) -> LedgerGuard<'_> {
        #[cfg(feature = "simulation")]
        crate::simulation::before_lock();
        LedgerGuard { ledger: self, guarded: self.guarded.lock() }
    }

    /// Takes the lock only to read.
    pub fn state(&self) -> StateGuard<'_> {
        StateGuard(self.lock())
    }

    pub fn configuration(&self) -> Arc<Configuration> {
        Arc::clone(&self.state().configuration)
    }

    pub fn configuration_changes(&self) -> watch::Receiver<()> {
        self.configured.subscribe()
    }

    /// The first event of each epoch, oldest first.
    pub fn epoch_starts(&self) -> Vec<Seq> {
        self.state().epoch_starts.clone()
    }

    /// Every event before this one is on disk.
    pub fn synced(&self) -> Seq {
        self.log.synced()
    }

    /// Waits until the event `seq` is on disk, without hurrying it. Gives the end of those that are.
    pub async fn synced_past(&self, seq: Seq) -> Result<Seq, LogError> {
        self.log.synced_past(seq).await
    }

    /// The latest signed note, which may be half a second behind, with its cosignatures. It blocks.
    pub fn checkpoint(&self) -> String {
        let note = self.log.checkpoint();
        self.cosigned_after(&note).added_to(&note)
    }

    /// That of the first epoch, which names the log for good.
    pub fn first_origin(&self) -> Result<String, LogError> {
        match self.reader().event(0)? {
            (_, Body::EpochStarted(epoch)) => Ok(epoch.origin),
            _ => Err(LogError::Event { seq: 0, cause: sshledger_events::EventError::Missing }),
        }
    }

    pub async fn sync(&self) -> Result<Receipt, LogError> {
        self.require_undamaged()?;
        self.log.sync().await
    }

    pub fn reader(&self) -> &Reader {
        self.log.reader()
    }

    /// Waits while flushing is behind. Whoever appends in bulk asks before each event.
    pub async fn room(&self) -> Result<(), LogError> {
        self.log.room().await
    }

    /// Why nothing more can be written, if that is so.
    pub fn failure(&self) -> Option<LogError> {
        self.log.failure()
    }

    pub async fn failed(&self) -> LogError {
        self.log.failed().await
    }

    /// The head and its checkpoint, signed now. It blocks.
    pub fn current_anchors(&self) -> Result<Anchors, LogError> {
        self.log.anchors()
    }

    pub fn commit_times(&self) -> CommitTimes {
        self.log.commit_times()
    }

    /// Every erasure before this event has been carried out.
    pub fn purged(&self) -> Seq {
        self.log.purged()
    }

    /// Removes these bodies from the disk, for as long as `may_go_on` says so. It blocks.
    pub fn purge(&self, bodies: &Ranges, through: Seq, may_go_on: &dyn Fn() -> bool) -> Result<(), LogError> {
        self.log.purge(bodies, through, may_go_on)
    }

    /// Writes the current volume again from memory, and gives the place of the damaged files. It blocks.
    pub fn write_again(&self, now: Time) -> Result<PathBuf, LogError> {
        self.log.write_again(now)
    }

    /// Ends all writing, for a log that is damaged beyond repair.
    pub fn give_up(&self, error: LogError) {
        self.log.give_up(error);
    }

    /// Reads a call back from the disk, with a tree that holds all that was read.
    pub async fn read<T: Send + 'static>(
        &self,
        outline: Outline,
        tell: impl FnOnce(&Reader, Outline, Timeline, Receipt) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, LogError> {
        let (receipt, reader) = (self.sync().await?, self.log.reader().clone());
        let is_quick = is_small_and_recent(&outline, Time::now());
        let read = move || {
            let timeline = Timeline::read(&reader, &outline.steps)?;
            tell(&reader, outline, timeline, receipt)
        };
        if is_quick { read() } else { blocking(read).await }
    }
}

/// By how much `now` is further from the latest event than the gateway has `run_for` since, if that is much.
pub(crate) fn unexplained_time(state: &State, run_for: Duration, now: Time) -> Option<ClockJumped> {
    let unexplained = now.since(state.clock.latest()).saturating_sub(run_for);
    let (_, shortest_days) = state.configuration.settings.retention_days();
    // So that a wrong clock takes at most a tenth off the retention.
    let believed = LONGEST_BELIEVED_GAP.min(Duration::from_secs(shortest_days.saturating_mul(24 * 60 * 60) / 10));
    (unexplained > believed).then_some(ClockJumped { seconds: unexplained.as_secs() })
}

/// Such a call is still in memory, and reading it takes less time than waking another thread would.
fn is_small_and_recent(outline: &Outline, now: Time) -> bool {
    outline.call.tool == Tool::Exec
        && now.since(outline.call.requested_at) < Duration::from_secs(1)
        && outline.output_bytes(Stream::Stdout) + outline.output_bytes(Stream::Stderr) <= 16 << 10
}

pub struct StateGuard<'a>(LedgerGuard<'a>);

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.state()
    }
}

/// Holds the ledger's lock: what is read through it still holds when an event is appended through it. It cannot be kept
/// across an `await`.
pub struct LedgerGuard<'a> {
    ledger: &'a Ledger,
    guarded: MutexGuard<'a, Guarded>,
}

impl LedgerGuard<'_> {
    pub fn state(&self) -> &State {
        &self.guarded.state
    }

    pub fn counts(&self) -> EventCounts {
        self.guarded.counts
    }

    pub fn ended(&self) -> &BTreeMap<Status, u64> {
        &self.guarded.ended
    }

    pub fn open_call(&self, id: CallId) -> Option<Call> {
        self.state().history.open_call(id).filter(|call| !call.status.is_final())
    }

    /// None once the call has ended.
    pub fn live(&mut self, id: CallId) -> Option<Arc<Live>> {
        self.open_call(id)?;
        Some(Arc::clone(self.guarded.live.entry(id).or_default()))
    }

    pub fn is_told_to_stop(&self, id: CallId) -> bool {
        self.guarded.live.get(&id).is_some_and(|live| live.stop.is_cancelled())
    }

    /// The call with this identity that has not started, or the group with a member that has not.
    pub fn waiting_duplicate(&self, identity: (Digest, Option<u64>)) -> Option<CallId> {
        let duplicates = self.guarded.live.iter().filter(|(_, live)| live.identity.get() == Some(&identity));
        duplicates.map(|(id, _)| *id).find(|id| self.open_parts(*id).iter().any(|call| !call.dispatched))
    }

    pub fn record(&mut self, labels: Labels, entry: Entry) -> Result<Header, LogError> {
        self.record_any(labels, &entry.into())
    }

    pub(crate) fn record_any(&mut self, labels: Labels, body: &Body) -> Result<Header, LogError> {
        self.append(labels.with_facts_of(body), Sealed::new(body), Some(body))
    }

    /// Adds to a call's chain, and changes its status if one is given. Does nothing once the call has ended.
    pub fn step(&mut self, id: CallId, outcome: Option<Status>, step: CallStep) -> Result<(), LogError> {
        self.step_any(id, outcome, &step.into())
    }

    pub(crate) fn step_any(&mut self, id: CallId, outcome: Option<Status>, body: &Body) -> Result<(), LogError> {
        let Some(call) = self.open_call(id) else { return Ok(()) };
        self.record_any(Labels { outcome, last: outcome.is_some_and(Status::is_final), ..call.next_labels() }, body)
            .map(drop)
    }

    pub fn finish(&mut self, id: CallId, finished: Finished) -> Result<(), LogError> {
        let Some(call) = self.open_call(id) else { return Ok(()) };
        let status = finished.status;
        let body = if status == Status::Interrupted { Body::Interrupted(finished) } else { Body::Finished(finished) };

        self.record_any(Labels { outcome: Some(status), last: true, ..call.next_labels() }, &body).map(drop)
    }

    /// Takes a chunk that was sealed outside the lock.
    pub fn output(&mut self, id: CallId, chunk: Sealed, length: u32) -> Result<(), LogError> {
        let Some(call) = self.open_call(id) else { return Ok(()) };
        self.append(Labels { length: Some(length), ..call.next_labels() }, chunk, None).map(drop)
    }

    pub fn job_output(&mut self, id: CallId, chunk: Sealed, length: u32) -> Result<(), LogError> {
        let Some(job) = self.open_job(id) else { return Ok(()) };
        self.append(Labels { length: Some(length), ..job.next_labels() }, chunk, None).map(drop)
    }

    /// Starts an epoch under another key. It blocks for one sync.
    pub fn hand_over(&mut self, next: Signer, by: Actor) -> Result<(), LogError> {
        let now = self.now()?;
        let header = self.ledger.log.hand_over(next, by, now)?;
        self.guarded.state.apply(&header, None);
        self.guarded.appended_at = Instant::now();
        Ok(())
    }

    /// The time for the next event. If the clock was set since the last one, that is recorded first.
    pub fn now(&mut self) -> Result<Time, LogError> {
        let (now, Guarded { state, appended_at, .. }) = (Time::now(), &mut *self.guarded);
        if state.clock.latest().since(now) > LONGEST_STANDSTILL
            && let Some(header) = self.ledger.log.set_clock_back(&new_origin(), now)?
        {
            tracing::warn!("the clock was set back from {}, so the log goes on in a new epoch", state.clock.latest());
            state.apply(&header, None);
            *appended_at = Instant::now();
        } else if let Some(jump) = unexplained_time(state, appended_at.elapsed(), now) {
            tracing::warn!("the clock has moved ahead; `sshledger doctor` tells whether expiry believes it");
            let body = Body::ClockJumped(jump);
            self.append_at(now, Labels::default(), Sealed::new(&body), Some(&body))?;
        }
        Ok(now)
    }

    fn append(&mut self, labels: Labels, sealed: Sealed, body: Option<&Body>) -> Result<Header, LogError> {
        let now = self.now()?;
        self.append_at(now, labels, sealed, body)
    }

    fn append_at(
        &mut self,
        now: Time,
        labels: Labels,
        sealed: Sealed,
        body: Option<&Body>,
    ) -> Result<Header, LogError> {
        self.ledger.require_undamaged()?;
        let header = self.ledger.log.append(labels, sealed, now)?;
        self.guarded.appended_at = Instant::now();
        self.guarded.state.apply(&header, body);
        self.guarded.counts.chunks += u64::from(labels.length.is_some());
        self.guarded.counts.steps += u64::from(labels.length.is_none());
        if let Some(outcome) = labels.outcome.filter(|_| labels.last) {
            *self.guarded.ended.entry(outcome).or_default() += 1;
        }
        if header.kind.is_configuration() {
            self.ledger.configured.send_replace(());
        }
        if let Some(id) = labels.call.filter(|_| labels.length.is_none()) {
            let live = if labels.last { self.guarded.live.remove(&id) } else { self.guarded.live.get(&id).cloned() };
            live.inspect(|live| live.changed.send_replace(()));
        }
        Ok(header)
    }
}

impl LinkRecorder for Ledger {
    fn logged_in(&self, connection: ConnectionId, login: SshLogin) -> Option<Seq> {
        let labels = Labels { connection: Some(connection), ..Labels::default() };
        self.lock().record_any(labels, &Body::SshLogin(login)).ok().map(|header| header.seq)
    }

    fn host_key_refused(&self, connection: ConnectionId, offered: HostKey) {
        let labels = Labels { connection: Some(connection), ..Labels::default() };
        // The link is refused either way, and a log that failed says so itself.
        let _ = self.lock().record_any(labels, &Body::HostKeyRefused(offered));
    }
}

/// For use on a blocking thread only.
impl Evidence for Ledger {
    fn reader(&self) -> &Reader {
        self.log.reader()
    }

    fn anchors(&self) -> Result<Anchors, LogError> {
        self.runtime.block_on(self.sync())?;
        self.cosigned_anchors()
    }

    fn snapshot(&self) -> Result<Option<Snapshot<'_>>, LogError> {
        // The files of a log that has failed can still be read.
        let _ = self.anchors();
        self.log.snapshot().map(Some)
    }

    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage> {
        let seen = at(&self.state());
        self.runtime.block_on(self.sync())?;
        Ok(seen)
    }
}
