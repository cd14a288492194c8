//! Copying the log up to a checkpoint, a segment at a time.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use sshledger_events::{Body, Checkpoint, Cosigned, LogError, Ranges, Seq};
use sshledger_ledger::{Ledger, blocking};
use sshledger_replay::archive::{Cut, Writer};

use super::{ArchiveError, place::Place};
use crate::{Outlets, archive::Stored};

/// A checkpoint, and the event after those that it covers.
pub(crate) struct Goal {
    pub end: Seq,
    note: Option<String>,
    cosigned: Cosigned,
}

struct Sealed {
    content: Vec<(String, Vec<u8>)>,
    segment: (String, Vec<u8>),
    end: Seq,
    /// An erasure has come since the goal was set.
    is_overtaken: bool,
}

impl Goal {
    /// The first event alone, which claims the gateway's name.
    pub fn claim() -> Self {
        Self { end: 1, note: None, cosigned: Cosigned::default() }
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.note.as_ref()?.parse().ok()
    }

    /// All that is recorded by now.
    pub async fn latest(outlets: &Arc<Outlets>) -> Result<Self, LogError> {
        loop {
            let start = outlets.ledger.state().epoch_start;
            outlets.ledger.sync().await?;
            let ledger = Arc::clone(&outlets.ledger);
            let (anchors, started) =
                blocking(move || Ok::<_, LogError>((ledger.cosigned_anchors()?, ledger.reader().event(start)?.1)))
                    .await?;
            // Otherwise the key was rotated meanwhile.
            if let (Some(Checkpoint { origin, tree }), Body::EpochStarted(epoch)) = (anchors.head, started)
                && origin == epoch.origin
            {
                return Ok(Self { end: start + tree.size, note: anchors.checkpoint, cosigned: anchors.cosigned });
            }
        }
    }
}

impl Place {
    /// Stores the next segment, and may move the goal. Gives the segment's name and bytes, or None if someone else
    /// has stored one in its place, and then the place must be found again.
    pub async fn step(
        &mut self,
        outlets: &Arc<Outlets>,
        goal: &mut Goal,
    ) -> Result<Option<(String, Bytes)>, ArchiveError> {
        let (ledger, writer, wanted) = (Arc::clone(&outlets.ledger), self.writer.clone(), self.next..goal.end);
        let (note, cosigned) = (goal.note.clone(), goal.cosigned.clone());
        let Sealed { content, segment, end, is_overtaken } =
            blocking(move || seal(&ledger, &writer, wanted, note, &cosigned)).await?;
        let inside = |(name, bytes): (String, Vec<u8>)| (format!("{}/{name}", self.writer.log), Bytes::from(bytes));
        // A crash after these leaves content that no segment names, and that no reader looks at.
        futures::future::try_join_all(
            content.into_iter().map(inside).map(|(name, bytes)| self.store_content(name, bytes)),
        )
        .await?;
        // The commit point. After a crash or a lost answer, the next search finds the segment or does not.
        let (name, bytes) = inside(segment);
        if self.store.create(&name, bytes.clone()).await? == Stored::Taken {
            return Ok(None);
        }
        self.next = end;
        if is_overtaken {
            *goal = Goal::latest(outlets).await?;
        }
        Ok(Some((name, bytes)))
    }

    /// Its name has its hash, so one that is there already is what an earlier try left.
    async fn store_content(&self, name: String, bytes: Bytes) -> Result<(), ArchiveError> {
        let is_there = self.store.create(&name, bytes.clone()).await? == Stored::Created
            || self.store.read(&name).await?.is_some_and(|found| found == bytes);
        is_there.then_some(()).ok_or_else(|| ArchiveError::Blocked(self.store.full_name(&name)))
    }
}

fn seal(
    ledger: &Ledger,
    writer: &Writer,
    wanted: Range<Seq>,
    note: Option<String>,
    cosigned: &Cosigned,
) -> Result<Sealed, ArchiveError> {
    let erasures_from = |first: Seq| -> Vec<Seq> {
        let guard = ledger.lock();
        let seqs = guard.state().retention.erasures().iter().rev().map(|erasure| erasure.seq);
        seqs.take_while(|seq| *seq >= first).collect()
    };
    let (reader, goal, mut unpurged) = (ledger.reader(), wanted.end, Vec::new());
    let synced = reader.end()?;
    for seq in erasures_from(ledger.purged()).into_iter().filter(|seq| *seq < synced) {
        if let (_, Body::Erased(erased)) = reader.event(seq)? {
            unpurged.extend(erased.ranges);
        }
    }
    let cut = Cut::read(reader, wanted, &Ranges::from_iter(unpurged))?;
    // A checkpoint says that the archive verifies up to it. It would not, if a body were gone by a later erasure.
    let (end, is_overtaken) = (cut.events.end, note.is_some() && !erasures_from(goal).is_empty());
    let note = note.filter(|_| end == goal && !is_overtaken);
    let (content, segment) = cut.seal(writer, note.as_deref(), cosigned).map_err(ArchiveError::Unwritable)?;
    Ok(Sealed { content, segment, end, is_overtaken })
}
