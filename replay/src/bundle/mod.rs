//! One file that proves some of a log's events to someone who has only the verifier key.
//!
//! It is the tree's leaves in order, with each run of events that are not shown replaced by the roots of its
//! subtrees. That is every shown event's RFC 6962 proof, with no hash written twice.

mod check;
mod plan;
pub(crate) mod record;
mod selection;
mod write;

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Seek},
    sync::Arc,
};

pub use selection::Selection;
use serde::{Deserialize, Serialize};
use sshledger_events::{Anchors, CallId, ConnectionId, LogError, Reader, ScratchLog, Seq, StoredEvent, Time};
use sshledger_projections::State;
pub use write::write_bundle;

use self::{
    check::Checker,
    record::{Piece, Records},
};
use crate::{Damage, Evidence, Progress, Trust, Verification};

const READ_BYTES: usize = 256 << 10;

/// What only a bundle can have wrong.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the file cannot be read: {0}")]
    Unreadable(Arc<io::Error>),
    #[error("the file is not a bundle")]
    NoBundle,
    #[error("the bundle's first line is damaged, or a newer release wrote it")]
    UnknownVersion,
    #[error("the record at byte {0} is damaged or cut short")]
    Malformed(u64),
    #[error("it ends before the last event that its checkpoint covers")]
    CutShort,
    #[error("it goes on past its checkpoint")]
    Unsigned,
    #[error("it has more than {0} epochs")]
    TooManyEpochs(usize),
    #[error("events from {0} on are hidden, and may lie in the period")]
    Gap(Seq),
    #[error("the call {0} is not among the signed events")]
    CallAbsent(CallId),
    #[error("it shows the call {0}, which its selection does not ask for")]
    CallNotSelected(CallId),
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(Arc::new(error))
    }
}

/// What a bundle that verifies was found to hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// Nothing that it asks for is left out, up to `ends_at`.
    pub selection: Selection,
    /// Of the selection's connections.
    pub connection_names: BTreeMap<ConnectionId, String>,
    /// The time of the last event under the checkpoint.
    pub ends_at: Time,
    pub calls: u64,
    /// Calls and jobs that had not ended by then.
    pub open_chains: u64,
    /// Configuration, logins and erasures that come with the chosen events.
    pub context_events: u64,
    pub other_headers: u64,
}

/// Reads the file once, and keeps nothing of it.
pub fn verify_bundle(file: &File, trust: &Trust, progress: Progress<'_>) -> Verification {
    check_file(file, trust, progress, |_| Ok(())).0
}

fn check_file(
    file: &File,
    trust: &Trust,
    progress: Progress<'_>,
    keep: impl FnMut(StoredEvent) -> Result<(), Damage>,
) -> (Verification, Anchors) {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    check(BufReader::with_capacity(READ_BYTES, file), trust, &mut |read| progress(read, length), keep)
}

/// Hands `keep` the events that are more than a header, and also gives the checkpoint and its cosignatures.
fn check(
    input: impl BufRead,
    trust: &Trust,
    progress: &mut dyn FnMut(u64),
    mut keep: impl FnMut(StoredEvent) -> Result<(), Damage>,
) -> (Verification, Anchors) {
    let (mut checker, mut anchors) = (Checker::default(), Anchors::default());
    let outcome = Records::open(input).map_err(Damage::from).and_then(|(mut records, selection, note, cosigned)| {
        checker.begin(selection, &note, &cosigned, trust)?;
        anchors = Anchors::of_copy(Some(&note), cosigned);
        while let Some(piece) = records.next_piece()? {
            checker.take(&piece)?;
            progress(records.offset);
            match piece {
                Piece::Event { event, chosen } if chosen || event.salt_and_body().is_some() => keep(event)?,
                _ => {}
            }
        }
        checker.finish(trust)
    });
    (checker.report(trust, outcome), anchors)
}

/// A bundle that has verified. Its reader has the chosen events and their context, and nothing of other calls.
pub struct Bundle {
    file: File,
    events: ScratchLog,
    state: State,
    anchors: Anchors,
    pub verification: Verification,
}

impl Bundle {
    /// Unpacks it in the temporary directory. Gives what is wrong with it, unless it verifies.
    pub fn open(file: File, trust: &Trust, progress: Progress<'_>) -> Result<Result<Self, Verification>, Damage> {
        let mut events = ScratchLog::new(&std::env::temp_dir())?;
        let mut unpacked = Ok(());
        let (verification, anchors) = check_file(&file, trust, progress, |event| {
            unpacked = events.add(event);
            Ok(unpacked.clone()?)
        });
        unpacked.and_then(|()| events.flush())?;
        if !verification.ok {
            return Ok(Err(verification));
        }
        let state = crate::past::fold(events.reader(), |_| true)?.state;
        Ok(Ok(Self { file, events, state, anchors, verification }))
    }

    /// Reads the file again. Whatever is made of the pieces must be checked again.
    fn pieces<E: From<Damage>>(&self, mut visit: impl FnMut(Piece) -> Result<(), E>) -> Result<(), E> {
        let mut input = BufReader::with_capacity(READ_BYTES, &self.file);
        let opened = input.rewind().map_err(Flaw::from).and_then(|()| Records::open(input));
        let (mut records, ..) = opened.map_err(Damage::from)?;
        while let Some(piece) = records.next_piece().map_err(Damage::from)? {
            visit(piece)?;
        }
        Ok(())
    }
}

impl Evidence for Bundle {
    fn reader(&self) -> &Reader {
        self.events.reader()
    }

    fn anchors(&self) -> Result<Anchors, LogError> {
        Ok(self.anchors.clone())
    }

    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage> {
        Ok(at(&self.state))
    }

    fn verified(&self) -> Option<&Verification> {
        Some(&self.verification)
    }

    fn bundle(&self) -> Option<&Bundle> {
        Some(self)
    }
}
