//! One sink's events, in order and at least once. After any failure it starts afresh from the cursor, so what was
//! erased meanwhile is not sent.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sshledger_events::{Seq, Sink};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Failure,
    feed::{Batch, Feed},
    receiver::Receiver,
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

struct Delivery {
    outlets: Arc<Outlets>,
    sink: Sink,
    closing: CancellationToken,
    cursor: Cursor,
    /// The end of what this attempt has handed over.
    sent: Seq,
    retry: Duration,
}

pub(super) async fn run(outlets: Arc<Outlets>, sink: Sink, closing: CancellationToken) {
    match Cursor::open(Arc::clone(&outlets), (&sink).into()).await {
        Ok(cursor) => Delivery { outlets, sink, closing, sent: cursor.next(), cursor, retry: FIRST_RETRY }.run().await,
        Err(error) => tracing::error!("the sink {} cannot find its place in the log: {error}", sink.name),
    }
}

impl Delivery {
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
        if self.sent > self.cursor.next() && !matches!(failure, Failure::Broken(_) | Failure::Log(_)) {
            self.cursor.advance(self.sent);
            self.retry = FIRST_RETRY;
        }
        let pause = match failure {
            Failure::Paused(_) => PAUSED_RETRY,
            Failure::Busy { retry_after, .. } => self.retry.max(retry_after.unwrap_or_default()),
            Failure::Broken(_) | Failure::Refused(_) | Failure::Log(_) => self.retry,
        };
        self.cursor.failed(failure.to_string(), matches!(failure, Failure::Paused(_)));
        (self.sent, self.retry) = (self.cursor.next(), LAST_RETRY.min(2 * self.retry));
        pause
    }

    /// Ends well only when it is told to close.
    async fn attempt(&mut self) -> Result<(), Failure> {
        let mut receiver = Receiver::open(&self.outlets, &self.sink).await?;
        let mut feed = Feed::new(&self.outlets, &self.sink, self.sent).await?;
        let (mut window, mut saved_at) = (Window::default(), None);
        loop {
            let is_final = self.closing.is_cancelled();
            let batch;
            (feed, batch) = feed.next(is_final).await?;
            self.hand_over(&mut receiver, &batch).await?;
            if batch.end > self.sent {
                window.add(batch.end, batch.bytes(0..batch.len()).len(), Instant::now());
            }
            self.sent = batch.end;
            self.cursor.sent(batch.end);
            batch.checkpoint.iter().for_each(|checkpoint| self.cursor.anchored(checkpoint));
            let settled = window.settle(Instant::now());
            if let Some(end) = if receiver.stores_at_once() { Some(batch.end) } else { settled } {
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
                let is_idle = window.is_empty() && feed.is_anchored() && self.cursor.is_saved();
                self.wait(&mut receiver, is_idle).await?;
            }
        }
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
            match receiver.send(bytes).await {
                Ok(None) => {}
                Ok(Some(some)) => {
                    let ids = format!("among {} to {}", batch.id(part.start), batch.id(part.end - 1));
                    self.cursor.rejected(some.count, ids, some.why);
                }
                Err(Failure::Refused(_)) if part.len() > 1 => parts.extend(halves),
                Err(Failure::Refused(why)) => {
                    // A receiver that refuses everything is set up wrongly, and then no record is passed over.
                    let probe = Feed::probe(&self.outlets, &self.sink).await?;
                    receiver.send(probe.bytes(0..probe.len())).await?;
                    self.cursor.rejected(1, batch.id(part.start).into(), why);
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}
