//! Making a bundle. Each piece goes through the checker on its way out, so only one that verifies is finished.

use std::io::{self, Write};

use sshledger_events::{
    Anchors, Body, Checkpoint, EventError, Hash, Header, Kind, LogError, Reader, Seq, StoredEvent, Tree,
    without_cosignatures,
};

use super::{
    Bundle, Selection,
    check::Checker,
    plan::{self, Plan},
    record::{self, Piece},
    selection::Owners,
};
use crate::{Damage, Evidence, Trust, Verification, walk::Record};

/// The bundle can also be checked against the receipts and checkpoints of `trust`.
pub fn write_bundle<E: From<Damage> + From<io::Error>>(
    evidence: &impl Evidence,
    selection: &Selection,
    trust: &Trust,
    mut out: impl Write,
    progress: &mut dyn FnMut(u64, u64) -> Result<(), E>,
) -> Result<Verification, E> {
    let Anchors { checkpoint, cosigned, .. } = evidence.anchors().map_err(Damage::from)?;
    let note = without_cosignatures(&checkpoint.ok_or(Damage::Absent(Record::Checkpoint))?);
    let signed: Checkpoint = note.parse().map_err(|cause| Damage::Note { record: Record::Checkpoint, cause })?;
    let end = evidence.look(|state| state.epoch_start)?.saturating_add(signed.tree.size);
    let mut source = Source { reader: evidence.reader(), bundle: evidence.bundle(), end, passes: 0, progress };
    let plan = Plan::new(&mut source, selection)?;

    let mut checker = Checker::default();
    checker.begin(selection.clone(), &note, &cosigned, trust)?;
    record::write_opening(&mut out, selection, &note, &cosigned)?;
    let outside = trust
        .checkpoints
        .iter()
        .chain(cosigned.notes())
        .filter_map(|note| note.parse::<Checkpoint>().ok())
        .map(|known| known.tree);
    let sizes: Vec<u64> = outside.chain(trust.receipts.iter().copied()).map(|tree| tree.size).collect();
    let (mut owners, mut hidden, reader) = (Owners::default(), Hidden::default(), source.reader);
    source.pieces(|piece| {
        let event = match piece {
            Piece::Event { event, .. } => event,
            Piece::Subtree { height, root } => {
                hidden.push(height, root);
                return Ok(());
            }
        };
        let header = header_of(&event)?;
        let chosen = plan.chooses(&header, &mut owners);
        let with_body = chosen || plan.explains(&header) || accounts_for_a_body(reader, &header, &checker);
        let place = if header.kind == Kind::EpochStarted { 0 } else { hidden.end };
        let ends_a_tree = header.seq + 1 == end || sizes.contains(&(place + 1));
        if !(with_body || ends_a_tree || plan.needs_header(header.seq) || checker.needs_every_header()) {
            hidden.push(0, event.leaf());
            return Ok(());
        }
        let event = if with_body && !plan.is_erased(header.seq) { whole(reader, event)? } else { event };
        let subtrees = hidden.subtrees.drain(..).map(|(height, root)| Piece::Subtree { height, root });
        for piece in subtrees.chain([Piece::Event { event, chosen }]) {
            checker.take(&piece)?;
            record::write_piece(&mut out, &piece)?;
        }
        hidden.end = place + 1;
        Ok(())
    })?;
    let end = checker.finish(trust)?;
    out.flush()?;
    Ok(checker.report(trust, Ok(end)))
}

fn accounts_for_a_body(reader: &Reader, header: &Header, checker: &Checker) -> bool {
    header.kind == Kind::Erased
        && matches!(reader.event(header.seq), Ok((_, Body::Erased(erasure))) if checker.needs_erasure(&erasure.ranges))
}

/// With its body, if the evidence has that. The checker decides whether it may be lacking.
fn whole(reader: &Reader, event: StoredEvent) -> Result<StoredEvent, Damage> {
    match reader.stored(event.seq) {
        Err(LogError::Event { cause: EventError::Missing, .. }) => Ok(event),
        stored => Ok(stored?),
    }
}

fn header_of(event: &StoredEvent) -> Result<Header, Damage> {
    Ok(event.header().map_err(LogError::event(event.seq))?)
}

/// The events since the last one shown, as the fewest complete subtrees.
#[derive(Default)]
struct Hidden {
    subtrees: Vec<(u8, Hash)>,
    /// The size of the epoch's tree, with these.
    end: u64,
}

impl Hidden {
    fn push(&mut self, mut height: u8, mut root: Hash) {
        self.end = self.end.saturating_add(1u64.unbounded_shl(height.into()));
        let is_right_half = |height: u8| self.end.trailing_zeros() > u32::from(height);
        while let Some((_, left)) = self.subtrees.pop_if(|(left, _)| *left == height && is_right_half(height)) {
            (height, root) = (height + 1, Tree::node(&left, &root));
        }
        self.subtrees.push((height, root));
    }
}

/// The signed part of a log, or the pieces of another bundle, without bodies.
pub(super) struct Source<'a, E> {
    pub reader: &'a Reader,
    bundle: Option<&'a Bundle>,
    end: Seq,
    passes: u64,
    progress: &'a mut dyn FnMut(u64, u64) -> Result<(), E>,
}

impl<E: From<Damage>> Source<'_, E> {
    pub fn headers(&mut self, mut visit: impl FnMut(&Header) -> Result<(), E>) -> Result<(), E> {
        self.pieces(|piece| match piece {
            Piece::Event { event, .. } => visit(&header_of(&event)?),
            Piece::Subtree { .. } => Ok(()),
        })
    }

    fn pieces(&mut self, mut visit: impl FnMut(Piece) -> Result<(), E>) -> Result<(), E> {
        let (done, all) = (self.passes.saturating_mul(self.end), (plan::PASSES + 1).saturating_mul(self.end));
        self.passes += 1;
        let mut visit = |piece| match piece {
            Piece::Event { event, chosen } => {
                (self.progress)(done.saturating_add(event.seq), all)?;
                visit(Piece::Event { event: event.without_body(), chosen })
            }
            subtree => visit(subtree),
        };
        match self.bundle {
            Some(bundle) => bundle.pieces(visit),
            None => crate::evidence::scan_headers(self.reader, 0..self.end, |event| {
                visit(Piece::Event { event, chosen: false })
            }),
        }
    }
}
