//! The log and its projections under one lock, so that what is checked and what is appended cannot be parted.
//!
//! An event is folded when it is appended, which is before it is on disk. So whatever was seen in the state must be
//! followed by `sync` before it is shown or acted on.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use sshledger_events::{
    Actor, Anchors, Body, CallId, ClockJumped, ConnectionId, Digest, Finished, Header, HostKey, Labels, Log, LogError,
    Reader, Receipt, Sealed, Seq, Signer, Snapshot, SshLogin, Status, StopRequested, Stream, Time, Tool,
};
use sshledger_projections::{Call, Configuration, Outline, State};
use sshledger_replay::{Damage, Evidence, Story};
use tokio::{runtime::Handle, sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{blocking, files::Offer, lifecycle::new_origin};
use crate::ssh::Witness;

/// A clock that is set back by less only keeps the times of events standing until it has caught up.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(5);
/// A stop or a sleep of the machine that is longer is not believed to have taken so long.
const LONGEST_BELIEVED_GAP: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Ledger {
    pub(super) log: Log,
    books: Mutex<Books>,
    configured: watch::Sender<()>,
    runtime: Handle,
}

struct Books {
    state: State,
    live: HashMap<CallId, Arc<Live>>,
    tally: Tally,
    /// Of the latest event, or of the start. Setting the clock does not move it.
    appended_at: Instant,
    /// The calls of this run, by how they ended.
    ended: BTreeMap<Status, u64>,
}

/// The events of this run, by which those who watch tell that there is something new.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Tally {
    steps: u64,
    chunks: u64,
}

/// What an open call has beside its events. None of it matters after a restart.
#[derive(Default)]
pub(super) struct Live {
    /// Fires for each of its events other than output.
    pub changed: watch::Sender<()>,
    pub stop: CancellationToken,
    pub stop_cause: OnceLock<StopRequested>,
    /// What an identical request would have, once it waits.
    pub identity: OnceLock<(Digest, Option<u64>)>,
    /// Requests that wait for its result.
    pub listeners: Count,
    /// Those of them that asked for it to run.
    pub requesters: Count,
    pub offer: Mutex<Option<Offer>>,
}

impl Live {
    /// It is a transfer that waits for its URL to be used.
    pub fn is_on_offer(&self) -> bool {
        self.offer.lock().is_some() && !self.stop.is_cancelled()
    }
}

#[derive(Default)]
pub(super) struct Count(AtomicUsize);

pub(super) struct Counted<'a>(&'a Count);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub fn enter(&self) -> Counted<'_> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Counted(self)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Ledger {
    pub(super) fn new(log: Log, state: State) -> Self {
        let (live, tally, ended) = Default::default();
        let books = Mutex::new(Books { state, live, tally, appended_at: Instant::now(), ended });
        Self { log, books, configured: watch::Sender::default(), runtime: Handle::current() }
    }

    pub(super) fn lock(&self) -> Desk<'_> {
        #[cfg(test)]
        super::simulation::before_lock();
        Desk { ledger: self, books: self.books.lock() }
    }

    pub fn configuration(&self) -> Arc<Configuration> {
        Arc::clone(&self.lock().state().configuration)
    }

    pub fn configuration_changes(&self) -> watch::Receiver<()> {
        self.configured.subscribe()
    }

    /// The first event of each epoch, oldest first.
    pub fn epoch_starts(&self) -> Vec<Seq> {
        self.lock().state().epoch_starts.clone()
    }

    /// Every event before this one is on disk.
    pub fn synced(&self) -> Seq {
        self.log.synced()
    }

    /// Waits until the event `seq` is on disk, without hurrying it. Gives the end of those that are.
    pub async fn synced_past(&self, seq: Seq) -> Result<Seq, LogError> {
        self.log.synced_past(seq).await
    }

    /// The latest signed note, which may be half a second behind. It can block.
    pub fn checkpoint(&self) -> String {
        self.log.checkpoint()
    }

    pub async fn sync(&self) -> Result<Receipt, LogError> {
        self.log.sync().await
    }

    /// Reads a call back from the disk, with a tree that holds all that was read.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        outline: Outline,
        tell: impl FnOnce(&Reader, Outline, Story, Receipt) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, LogError> {
        let (receipt, reader) = (self.sync().await?, self.log.reader().clone());
        let is_quick = is_small_and_recent(&outline, Time::now());
        let read = move || {
            let story = Story::read(&reader, &outline.steps)?;
            tell(&reader, outline, story, receipt)
        };
        if is_quick { read() } else { blocking(read).await }
    }

    /// None for a call that is unknown or erased.
    pub(super) async fn story(&self, id: CallId) -> Result<Option<Story>, LogError> {
        let Some(outline) = self.lock().state().outline(id).filter(|outline| !outline.call.erased) else {
            return Ok(None);
        };
        let mut story = self.read(outline, |_, _, story, _| Ok(story)).await?;
        self.recall_job_command(&mut story.request.action).await?;
        Ok(Some(story))
    }
}

/// By how much `now` is further from the latest event than the gateway has `run_for` since, if that is much.
pub(super) fn unexplained_time(state: &State, run_for: Duration, now: Time) -> Option<ClockJumped> {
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

/// The lock, held. It cannot be kept across an `await`.
pub(super) struct Desk<'a> {
    ledger: &'a Ledger,
    books: MutexGuard<'a, Books>,
}

impl Desk<'_> {
    pub fn state(&self) -> &State {
        &self.books.state
    }

    pub fn tally(&self) -> Tally {
        self.books.tally
    }

    pub fn ended(&self) -> &BTreeMap<Status, u64> {
        &self.books.ended
    }

    pub fn open_call(&self, id: CallId) -> Option<Call> {
        self.state().history.get(id).filter(|call| !call.status.is_final()).copied()
    }

    /// None once the call has ended.
    pub fn live(&mut self, id: CallId) -> Option<Arc<Live>> {
        self.open_call(id)?;
        Some(Arc::clone(self.books.live.entry(id).or_default()))
    }

    pub fn is_told_to_stop(&self, id: CallId) -> bool {
        self.books.live.get(&id).is_some_and(|live| live.stop.is_cancelled())
    }

    /// The call with this identity that has not started, or the group with a member that has not.
    pub fn waiting_twin(&self, identity: (Digest, Option<u64>)) -> Option<CallId> {
        let twins = self.books.live.iter().filter(|(_, live)| live.identity.get() == Some(&identity));
        twins.map(|(id, _)| *id).find(|id| self.open_parts(*id).iter().any(|call| !call.dispatched))
    }

    pub fn record(&mut self, labels: Labels, body: &Body) -> Result<Header, LogError> {
        self.append(labels, Sealed::new(body), Some(body))
    }

    /// Adds to a call's chain, and changes its status if one is given. Does nothing once the call has ended.
    pub fn step(&mut self, id: CallId, outcome: Option<Status>, body: &Body) -> Result<(), LogError> {
        let Some(call) = self.open_call(id) else { return Ok(()) };
        self.record(Labels { outcome, last: outcome.is_some_and(Status::is_final), ..call.next_labels() }, body)
            .map(drop)
    }

    pub fn finish(&mut self, id: CallId, finished: Finished) -> Result<(), LogError> {
        let Some(call) = self.open_call(id) else { return Ok(()) };
        let (status, exit_code) = (finished.status, finished.command_end().and_then(|end| end.exit_code));
        let body = if status == Status::Interrupted { Body::Interrupted(finished) } else { Body::Finished(finished) };
        let exit_code = exit_code.map(i32::cast_unsigned);
        self.record(Labels { outcome: Some(status), last: true, exit_code, ..call.next_labels() }, &body).map(drop)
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
        self.books.state.apply(&header, None);
        self.books.appended_at = Instant::now();
        Ok(())
    }

    /// The time for the next event. If the clock was set since the last one, that is recorded first.
    pub fn now(&mut self) -> Result<Time, LogError> {
        let (now, Books { state, appended_at, .. }) = (Time::now(), &mut *self.books);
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
        let header = self.ledger.log.append(labels, sealed, now)?;
        self.books.appended_at = Instant::now();
        self.books.state.apply(&header, body);
        self.books.tally.chunks += u64::from(labels.length.is_some());
        self.books.tally.steps += u64::from(labels.length.is_none());
        if let Some(outcome) = labels.outcome.filter(|_| labels.last) {
            *self.books.ended.entry(outcome).or_default() += 1;
        }
        if header.kind.is_configuration() {
            self.ledger.configured.send_replace(());
        }
        if let Some(id) = labels.call.filter(|_| labels.length.is_none()) {
            let live = if labels.last { self.books.live.remove(&id) } else { self.books.live.get(&id).cloned() };
            live.inspect(|live| live.changed.send_replace(()));
        }
        Ok(header)
    }
}

impl Witness for Ledger {
    fn logged_in(&self, connection: ConnectionId, login: SshLogin) -> Option<Seq> {
        let labels = Labels { connection: Some(connection), ..Labels::default() };
        self.lock().record(labels, &Body::SshLogin(login)).ok().map(|header| header.seq)
    }

    fn host_key_refused(&self, connection: ConnectionId, offered: HostKey) {
        let labels = Labels { connection: Some(connection), ..Labels::default() };
        // The link is refused either way, and a log that failed says so itself.
        let _ = self.lock().record(labels, &Body::HostKeyRefused(offered));
    }
}

/// For use on a blocking thread only.
impl Evidence for Ledger {
    fn reader(&self) -> &Reader {
        self.log.reader()
    }

    fn anchors(&self) -> Result<Anchors, LogError> {
        self.runtime.block_on(self.sync())?;
        self.log.anchors()
    }

    fn snapshot(&self) -> Result<Option<Snapshot<'_>>, LogError> {
        // The files of a log that has failed can still be read.
        let _ = self.anchors();
        self.log.snapshot().map(Some)
    }

    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage> {
        let seen = at(self.lock().state());
        self.runtime.block_on(self.sync())?;
        Ok(seen)
    }
}
