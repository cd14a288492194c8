//! The log in batches of wrapped records, with a checkpoint now and then.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use sshledger_events::{Checkpoint, Seq, Sink, Time};
use sshledger_ledger::blocking;
use sshledger_replay::{Damage, Exporter, Record};

use super::envelope::Envelope;
use crate::Outlets;

/// The first batch is small, so that trying a receiver that is down costs little.
const FIRST_BATCH_BYTES: usize = 16 << 10;
const BATCH_BYTES: usize = 900 << 10;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Feed {
    outlets: Arc<Outlets>,
    exporter: Exporter,
    envelope: Envelope,
    batch_bytes: usize,
    /// It gives no event from this one on.
    end: Seq,
    /// The end of what the last checkpoint covered, and when it was taken.
    anchored: Option<(Seq, Instant)>,
}

#[derive(Default)]
pub(super) struct Batch {
    bytes: Vec<u8>,
    /// Where each record ends, and its id.
    records: Vec<(usize, String)>,
    /// It has the events before this one.
    pub end: Seq,
    /// No more were on disk.
    pub is_last: bool,
    /// Its last record.
    pub checkpoint: Option<Checkpoint>,
}

impl Feed {
    pub async fn new(outlets: &Arc<Outlets>, sink: &Sink, events: Range<Seq>) -> Result<Self, Damage> {
        let (outlets, sink) = (Arc::clone(outlets), sink.clone());
        blocking(move || {
            let exporter = Exporter::new(outlets.ledger(), events.start, sink.output)?;
            let envelope = Envelope::new(&sink);
            Ok(Self { outlets, exporter, envelope, batch_bytes: FIRST_BATCH_BYTES, end: events.end, anchored: None })
        })
        .await
    }

    /// The latest checkpoint alone, which any receiver that is set up well takes.
    pub async fn probe(outlets: &Arc<Outlets>, sink: &Sink) -> Result<Batch, Damage> {
        let (outlets, sink) = (Arc::clone(outlets), sink.clone());
        blocking(move || {
            let mut batch = Batch::default();
            batch.add_checkpoint(&outlets, &mut Envelope::new(&sink), 0..Seq::MAX).map(|_| batch)
        })
        .await
    }

    /// Whether a checkpoint covers all that it has given.
    pub fn is_anchored(&self) -> bool {
        self.anchored.is_some_and(|(end, _)| end >= self.exporter.next())
    }

    /// It may be empty. With `is_final`, a checkpoint is due however young the last is.
    pub async fn next(mut self, is_final: bool, with_heartbeat: bool) -> Result<(Self, Batch), Damage> {
        blocking(move || self.read(is_final, with_heartbeat).map(|batch| (self, batch))).await
    }

    fn read(&mut self, is_final: bool, with_heartbeat: bool) -> Result<Batch, Damage> {
        let (ledger, mut batch) = (self.outlets.ledger(), Batch::default());
        let synced = ledger.synced().min(self.end);
        self.exporter.advance(ledger, synced, |record| {
            batch.add(record, &mut self.envelope);
            Ok::<_, Damage>(batch.bytes.len() < self.batch_bytes)
        })?;
        // A gateway whose log has failed takes no calls, so it must not look alive.
        if with_heartbeat && ledger.failure().is_none() {
            batch.add(&self.exporter.heartbeat(Time::now()), &mut self.envelope);
        }
        (batch.end, batch.is_last) = (self.exporter.next(), self.exporter.next() >= synced);
        self.batch_bytes = BATCH_BYTES.min(4 * self.batch_bytes);
        if batch.is_last && (is_final || self.anchored.is_none_or(|(_, at)| at.elapsed() >= CHECKPOINT_INTERVAL)) {
            // A checkpoint follows the events that it covers.
            let ends = self.anchored.map_or(0, |(end, _)| end + 1)..batch.end + 1;
            let added = batch.add_checkpoint(&self.outlets, &mut self.envelope, ends)?;
            self.anchored = added.map(|end| (end, Instant::now())).or(self.anchored);
        }
        Ok(batch)
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn id(&self, record: usize) -> &str {
        self.records.get(record).map_or("", |(_, id)| id)
    }

    pub fn bytes(&self, records: Range<usize>) -> &[u8] {
        let start = |record: usize| record.checked_sub(1).and_then(|before| self.records.get(before));
        let [start, end] = [records.start, records.end].map(|record| start(record).map_or(0, |(end, _)| *end));
        self.bytes.get(start..end).unwrap_or_default()
    }

    fn add(&mut self, record: &Record, envelope: &mut Envelope) {
        envelope.wrap(record, &mut self.bytes);
        self.records.push((self.bytes.len(), record.id.to_string()));
    }

    /// Adds the latest one if what it covers has one of these `ends`, and gives that end.
    fn add_checkpoint(
        &mut self,
        outlets: &Outlets,
        envelope: &mut Envelope,
        ends: Range<Seq>,
    ) -> Result<Option<Seq>, Damage> {
        let note = outlets.ledger().checkpoint();
        let added = Exporter::checkpoint(outlets.ledger(), &note, |record, end| {
            ends.contains(&end).then(|| self.add(record, envelope)).map(|()| end)
        })?;
        let added = added.flatten();
        self.checkpoint = added.and_then(|_| note.parse().ok());
        Ok(added)
    }
}
