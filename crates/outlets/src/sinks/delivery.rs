//! One sink's events, in order and at least once. After any failure it starts afresh from the cursor, so what was
//! erased meanwhile is not sent.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use sshledger_events::{LogError, Seq, Setting, Sink};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Failure,
    feed::{Batch, Feed},
    receiver::{POLL_INTERVAL, Receiver},
    window::Window,
};
use crate::{Outlets, cursor::Cursor};

/// Events gather for this long, so that a busy gateway makes few requests and syncs.
const GATHERING: Duration = Duration::from_millis(200);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// In case the cause was mended at the receiver's end.
const PAUSED_RETRY: Duration = Duration::from_secs(15 * 60);

/// A failure of the receiver's own is put down to one record once that has failed so many more times, each just after
/// the receiver took another.
const TRIES_AFTER_FAULT: u32 = 5;

struct Delivery {
    outlets: Arc<Outlets>,
    sink: Sink,
    closing: CancellationToken,
    cursor: Cursor,
    /// The end of what this attempt has handed over.
    sent: Seq,
    retry: Duration,
    /// It delivers no event from this one on.
    end: Seq,
    /// Nothing counts as stored until the receiver says so.
    needs_acknowledgement: bool,
    heartbeat_at: Instant,
}

pub(super) async fn run(outlets: Arc<Outlets>, sink: Sink, closing: CancellationToken) {
    match Delivery::open(outlets, &sink, closing).await {
        Ok(delivery) => delivery.run().await,
        Err(error) => tracing::error!("the sink {} cannot find its place in the log: {error}", sink.name),
    }
}

/// One attempt to deliver those of `events` that the sink lacks.
pub(super) async fn once(outlets: Arc<Outlets>, sink: &Sink, events: Range<Seq>) -> Result<(), Failure> {
    let mut delivery = Delivery::open(outlets, sink, CancellationToken::new()).await?;
    delivery.closing.cancel();
    (delivery.sent, delivery.end) = (delivery.sent.max(events.start), events.end);
    if delivery.sent < events.end { delivery.attempt().await } else { Ok(()) }
}

impl Delivery {
    async fn open(outlets: Arc<Outlets>, sink: &Sink, closing: CancellationToken) -> Result<Self, LogError> {
        let cursor = Cursor::open(Arc::clone(&outlets), sink.into()).await?;
        Ok(Self {
            outlets,
            sink: sink.clone(),
            closing,
            sent: cursor.next(),
            cursor,
            retry: FIRST_RETRY,
            end: Seq::MAX,
            needs_acknowledgement: false,
            heartbeat_at: Instant::now(),
        })
    }

    async fn run(mut self) {
        while let Err(failure) = self.attempt().await {
            let pause = self.note(&failure);
            self.cursor.save().await;
            if self.closing.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
        self.cursor.save().await;
    }

    /// Gives the time to wait.
    fn note(&mut self, failure: &Failure) -> Duration {
        // A receiver that answers has not lost what it took before.
        let has_answered = !matches!(failure, Failure::Broken(_) | Failure::Log(_));
        if self.sent > self.cursor.next() && has_answered && !self.needs_acknowledgement {
            self.cursor.advance(self.sent);
            self.retry = FIRST_RETRY;
        }
        let pause = match failure {
            Failure::Paused(_) | Failure::Barred(_) => PAUSED_RETRY,
            Failure::Busy { retry_after, .. } => self.retry.max(retry_after.unwrap_or_default()),
            Failure::Broken(_) | Failure::Refused(_) | Failure::Faulted(_) | Failure::Log(_) => self.retry,
        };
        self.cursor.failed(failure.to_string(), matches!(failure, Failure::Paused(_) | Failure::Barred(_)));
        (self.sent, self.retry) = (self.cursor.next(), LAST_RETRY.min(2 * self.retry));
        pause
    }

    /// Ends well only when it is told to close.
    async fn attempt(&mut self) -> Result<(), Failure> {
        let mut receiver = Receiver::open(&self.outlets, &self.sink).await?;
        let mut feed = Feed::new(&self.outlets, &self.sink, self.sent..self.end).await?;
        let (mut window, mut saved_at) = (Window::default(), None);
        loop {
            let is_final = self.closing.is_cancelled();
            let batch;
            let with_heartbeat = self.until_heartbeat().is_zero();
            (feed, batch) = feed.next(is_final, with_heartbeat).await?;
            self.hand_over(&mut receiver, &batch).await?;
            if with_heartbeat {
                self.heartbeat_at = Instant::now();
            }
            if batch.end > self.sent {
                window.add(batch.end, batch.bytes(0..batch.len()).len(), Instant::now());
            }
            self.sent = batch.end;
            self.cursor.sent(batch.end);
            batch.checkpoint.iter().for_each(|checkpoint| self.cursor.anchored(checkpoint));
            let settled = window.settle(Instant::now());
            if let Some(end) = self.stored(&mut receiver, batch.end, settled).await? {
                self.cursor.advance(end);
                self.retry = FIRST_RETRY;
            }
            if batch.is_last && is_final {
                if receiver.close().await? {
                    self.cursor.advance(batch.end);
                }
                return Ok(());
            }
            if !self.cursor.is_saved() && saved_at.is_none_or(|at: Instant| at.elapsed() >= SAVE_INTERVAL) {
                self.cursor.save().await;
                saved_at = Some(Instant::now());
            }
            if batch.is_last {
                drop(batch);
                let is_open = receiver.acknowledging().is_some_and(|it| !it.acknowledgements.open().is_empty());
                let is_idle = !is_open && window.is_empty() && feed.is_anchored() && self.cursor.is_saved();
                self.wait(&mut receiver, is_idle).await?;
            }
        }
    }

    /// The end of what the receiver has stored, if that has moved. `presumed` is for one that does not say.
    async fn stored(
        &mut self,
        receiver: &mut Receiver,
        sent: Seq,
        presumed: Option<Seq>,
    ) -> Result<Option<Seq>, Failure> {
        let Some(collector) = receiver.acknowledging() else {
            return Ok(if receiver.stores_at_once() { Some(sent) } else { presumed });
        };
        self.needs_acknowledgement = true;
        collector.acknowledgements.end_batch(sent);
        collector.poll().await?;
        while collector.acknowledgements.is_full() {
            sleep(POLL_INTERVAL).await;
            collector.poll().await?;
        }
        Ok(collector.acknowledgements.settle())
    }

    fn until_heartbeat(&self) -> Duration {
        let interval = self.outlets.ledger().configuration().settings.duration(Setting::SinkHeartbeatSec);
        interval.saturating_sub(self.heartbeat_at.elapsed())
    }

    async fn wait(&self, receiver: &mut Receiver, is_idle: bool) -> Result<(), Failure> {
        let events = async {
            // A log that has failed gets no more events.
            if self.outlets.ledger().synced_past(self.sent).await.is_err() {
                std::future::pending::<()>().await;
            }
            sleep(GATHERING).await;
        };
        tokio::select! {
            biased;
            failure = receiver.broken() => Err(failure),
            () = self.closing.cancelled() => Ok(()),
            () = events => Ok(()),
            () = sleep(self.until_heartbeat()) => Ok(()),
            () = sleep(SAVE_INTERVAL / 2), if !is_idle => Ok(()),
        }
    }

    /// Halves what is too large or is refused, down to single records.
    async fn hand_over(&mut self, receiver: &mut Receiver, batch: &Batch) -> Result<(), Failure> {
        let mut parts = Vec::from_iter(Some(0..batch.len()).filter(|all| !all.is_empty()));
        while let Some(part) = parts.pop() {
            let (bytes, middle) = (batch.bytes(part.clone()), part.start.midpoint(part.end));
            let halves = [middle..part.end, part.start..middle];
            if part.len() > 1 && !receiver.takes(bytes.len()) {
                parts.extend(halves);
                continue;
            }
            let mut answer = receiver.send(bytes).await;
            let tries = match answer {
                Err(Failure::Refused(_)) => Some(0),
                Err(Failure::Barred(_)) => Some(1),
                Err(Failure::Faulted(_)) => Some(TRIES_AFTER_FAULT),
                _ => None,
            };
            if let Some(tries) = tries {
                if part.len() == 1 || part.len() == batch.len() {
                    self.probe(receiver).await?;
                }
                if part.len() > 1 {
                    parts.extend(halves);
                    continue;
                }
                for done in 0..tries {
                    sleep(FIRST_RETRY * done).await;
                    answer = receiver.send(bytes).await;
                    if answer.is_ok() {
                        break;
                    }
                    self.probe(receiver).await?;
                }
            }
            match answer {
                Ok(None) => {}
                Ok(Some(some)) => {
                    let ids = format!("among {} to {}", batch.id(part.start), batch.id(part.end - 1));
                    self.cursor.rejected(some.count, ids, some.why);
                }
                Err(Failure::Refused(why) | Failure::Barred(why) | Failure::Faulted(why)) => {
                    self.cursor.rejected(1, batch.id(part.start).into(), why)
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    /// A receiver that refuses everything is down or set up wrongly, and then no record is passed over.
    async fn probe(&self, receiver: &mut Receiver) -> Result<(), Failure> {
        let probe = Feed::probe(&self.outlets, &self.sink).await?;
        receiver.send(probe.bytes(0..probe.len())).await.map(drop)
    }
}
