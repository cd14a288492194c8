//! The cosignatures that witnesses have given, and waiting for them.

use std::{collections::HashMap, io, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{Anchors, Checkpoint, Cosigned, LogError, OutletId, Witness, without_cosignatures};
use tokio::sync::watch;

use crate::Ledger;

/// How long a checkpoint that leaves the gateway waits for the witnesses that are up.
const COSIGNATURE_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Cosigning {
    state: watch::Sender<Standing>,
    /// Held while the file is written.
    writing: Mutex<()>,
}

#[derive(Default)]
struct Standing {
    kept: Cosigned,
    /// The witnesses that are expected to answer, each with what it has cosigned in this run.
    up: HashMap<OutletId, Option<Checkpoint>>,
}

impl Cosigning {
    pub fn new(kept: Cosigned) -> Self {
        Self { state: watch::Sender::new(Standing { kept, ..Standing::default() }), writing: Mutex::default() }
    }
}

/// A later epoch is cosigned only after the checkpoints of this one were made.
fn covers(cosigned: &Option<Checkpoint>, wanted: &Checkpoint, latest_origin: &str) -> bool {
    cosigned.as_ref().is_some_and(|it| {
        if it.origin == wanted.origin { it.tree.size >= wanted.tree.size } else { it.origin == latest_origin }
    })
}

impl Ledger {
    /// Each signed note, as it is made.
    pub fn checkpoints(&self) -> watch::Receiver<String> {
        self.log.checkpoints()
    }

    pub fn cosigned(&self) -> Cosigned {
        self.cosigning.state.borrow().kept.clone()
    }

    /// Says whether a witness is worth waiting for.
    pub fn expect_witness(&self, witness: OutletId, is_up: bool) {
        self.cosigning.state.send_modify(|standing| {
            if is_up {
                standing.up.entry(witness).or_default();
            } else {
                standing.up.remove(&witness);
            }
        });
    }

    /// `note` has the witness's cosignature, which the caller has checked. It blocks.
    pub fn keep_cosignature(&self, witness: &Witness, note: &str) -> io::Result<()> {
        let _writing = self.cosigning.writing.lock();
        let mut kept = self.cosigned();
        kept.keep(note);
        let written = kept.write(self.home.path());
        self.cosigning.state.send_modify(|standing| {
            standing.kept = kept;
            standing.up.insert(witness.id, note.parse().ok());
        });
        written
    }

    /// Resolves once some witness has cosigned all that is synced by now.
    pub(crate) async fn witnessed(self: &std::sync::Arc<Self>) -> Result<(), LogError> {
        let ledger = std::sync::Arc::clone(self);
        let wanted = crate::blocking(move || ledger.log.anchors()).await?.head.ok_or(LogError::Closed)?;
        self.wait_for_witnesses(&wanted, |covered| covered.contains(&true)).await;
        Ok(())
    }

    async fn wait_for_witnesses(&self, wanted: &Checkpoint, enough: fn(&[bool]) -> bool) {
        let notes = self.checkpoints();
        let is_enough = |standing: &Standing| {
            let latest = notes.borrow().lines().next().unwrap_or_default().to_owned();
            enough(&Vec::from_iter(standing.up.values().map(|cosigned| covers(cosigned, wanted, &latest))))
        };
        // `self` holds the sender, so the channel stays open.
        let _ = self.cosigning.state.subscribe().wait_for(is_enough).await;
    }

    /// The cosignatures once the witnesses that are up have seen `note`, or have taken too long. It blocks.
    pub(crate) fn cosigned_after(&self, note: &str) -> Cosigned {
        let is_expected = !self.cosigning.state.borrow().up.is_empty();
        if let (true, Ok(wanted)) = (is_expected, note.parse()) {
            let waiting = self.wait_for_witnesses(&wanted, |covered| !covered.contains(&false));
            let _ = self.runtime.block_on(async { tokio::time::timeout(COSIGNATURE_WAIT, waiting).await });
        }
        self.cosigned()
    }

    /// The head and its checkpoint, signed now, with what witnesses have cosigned. It blocks.
    pub fn cosigned_anchors(&self) -> Result<Anchors, LogError> {
        let anchors = self.log.anchors()?;
        let (Some(note), Some(head)) = (&anchors.checkpoint, &anchors.head) else { return Ok(anchors) };
        let cosigned = self.cosigned_after(note);
        // A witness may have gone on to a later one, and none that comes with a checkpoint may lie beyond it.
        let size =
            |note: &str| note.parse::<Checkpoint>().ok().filter(|it| it.origin == head.origin).map(|it| it.tree.size);
        let signed = size(&self.log.checkpoint());
        let own = cosigned.notes().iter().filter(|kept| size(kept) <= signed).chain([note]);
        let latest = without_cosignatures(own.max_by_key(|note| size(note)).unwrap_or(note));
        Ok(Anchors { head: latest.parse().ok(), checkpoint: Some(cosigned.added_to(&latest)), cosigned, ..anchors })
    }
}
