//! One pass over headers that checks their order, follows the epochs, and holds the tree against earlier records.
//! Start-up and `verify` share it.

use std::fmt;

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Anchors, Body, Checkpoint, Digest, EpochStarted, EventError, FORMAT, Hash, Header, Kind, LogError, NoteError,
    PreviousEpoch, Receipt, Sealing, Seq, StoredEvent, Tail, Tree, VerifierKey,
};

use crate::{Flaw, archive::Fault, trail::Trail};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Damage {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("event {seq}: {problem}")]
    Inconsistent { seq: Seq, problem: &'static str },
    #[error("events {first} to {last} are missing: {record} covers them")]
    Short { first: Seq, last: Seq, record: Record },
    #[error("events {first} to {last} are not the ones that {record} covers")]
    Differs { first: Seq, last: Seq, record: Record },
    #[error("{record} is of the origin {origin}, which is not in this log")]
    ForeignOrigin { record: Record, origin: String },
    #[error("{0} is missing")]
    Absent(Record),
    #[error("{record} does not hold: {cause}")]
    Note { record: Record, cause: NoteError },
    #[error("the log is signed with {0}, and the given key does not vouch for that one")]
    UntrustedKey(String),
    #[error(transparent)]
    Bundle(#[from] Flaw),
    #[error(transparent)]
    Archive(#[from] Fault),
    #[error("{0} ends among events that the bundle hides. Ask for a bundle made with that --receipt or --checkpoint")]
    Hidden(Record),
    #[error(
        "the witnesses that you ask for have not cosigned any checkpoint of this log, or too few of them have. In an archive of several logs, choose one with --gateway"
    )]
    NotWitnessed,
}

impl Damage {
    /// The first event that may be affected.
    pub fn seq(&self) -> Option<Seq> {
        match self {
            Self::Log(LogError::Event { seq, .. }) | Self::Inconsistent { seq, .. } => Some(*seq),
            Self::Short { first, .. } | Self::Differs { first, .. } => Some(*first),
            Self::Archive(fault) => fault.seq(),
            _ => None,
        }
    }
}

/// An earlier record of the tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record {
    Head,
    RunningGateway,
    Checkpoint,
    Bundle,
    Segment,
    OutsideCheckpoint,
    Witness,
    Receipt,
    NextEpoch,
    SecretStore,
    Snapshot,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Head => "the recorded head",
            Self::RunningGateway => "the running gateway's tree",
            Self::Checkpoint => "the latest checkpoint",
            Self::Bundle => "the bundle's checkpoint",
            Self::Segment => "its checkpoint",
            Self::OutsideCheckpoint => "the given checkpoint",
            Self::Witness => "a witness's checkpoint",
            Self::SecretStore => "the secret store",
            Self::Snapshot => "the snapshot of the projections",
            Self::Receipt => "the given receipt",
            Self::NextEpoch => "the next epoch's first event",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Epoch {
    pub origin: String,
    pub key: String,
    pub first: Seq,
    /// Why the epoch before it ended.
    pub cause: Option<String>,
    /// Events of the epoch before it that are known to be lost.
    pub lost: u64,
    /// The key before it is the same, or signed for this one.
    pub vouched_for: bool,
}

impl Epoch {
    /// Whether it follows a `recover` or a `restore`.
    pub fn follows_a_loss(&self) -> bool {
        self.cause.as_deref().is_some_and(PreviousEpoch::may_lose_events)
    }

    pub fn sets_clock_back(&self) -> bool {
        self.cause.as_deref() == Some(PreviousEpoch::CLOCK)
    }
}

/// The root of each complete subtree of this height is kept.
pub const SUBTREE_HEIGHT: u8 = 10;

/// How far a log has been walked, with all that it takes to go on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub tail: Tail,
    /// Empty only before the first event.
    pub epochs: Vec<Epoch>,
    /// Of all epochs, each with the event after it.
    pub subtrees: Vec<(Seq, Digest)>,
}

impl Position {
    /// Checks that a walk of the same events `found` the same tree.
    pub fn require_same(&self, found: &Self) -> Result<(), Damage> {
        if self == found {
            return Ok(());
        }
        let same = self.subtrees.iter().zip(&found.subtrees).take_while(|(kept, found)| kept == found).count();
        let first = self.subtrees.iter().take(same).next_back().map_or(0, |(end, _)| *end);
        let end = self.subtrees.get(same).map_or(self.tail.next, |(end, _)| *end);
        Err(Damage::Differs { first, last: end.saturating_sub(1), record: Record::Snapshot })
    }
}

struct Claim {
    record: Record,
    /// A receipt names none, and is tried against each epoch.
    origin: Option<String>,
    tree: Receipt,
    note: Option<String>,
    /// The event after those that it covers, once it is found to hold.
    met: Option<Seq>,
    /// It ends inside a subtree that was skipped, so it cannot be tried.
    hidden: bool,
}

#[derive(Default)]
pub(crate) struct Walk {
    pub tail: Tail,
    pub epochs: Vec<Epoch>,
    pub trail: Trail,
    pub sealing: Option<Sealing>,
    subtrees: Vec<(Seq, Digest)>,
    keys: Vec<VerifierKey>,
    claims: Vec<Claim>,
}

impl Walk {
    /// Goes on from where another was left. Of what is expected by now, only what ends there or later can hold.
    pub fn resume(&mut self, Position { tail, epochs, subtrees }: Position) {
        self.keys = epochs.iter().filter_map(|epoch| epoch.key.parse().ok()).collect();
        (self.tail, self.epochs, self.subtrees) = (tail, epochs, subtrees);
        self.try_claims(self.tail.tree.size());
    }

    pub fn into_position(self) -> Position {
        Position { tail: self.tail, epochs: self.epochs, subtrees: self.subtrees }
    }

    pub fn expect_anchors(&mut self, anchors: &Anchors) -> Result<(), Damage> {
        let Checkpoint { origin, tree } = anchors.head.clone().ok_or(Damage::Absent(Record::Head))?;
        self.claims.push(Claim { record: Record::Head, origin: Some(origin), ..Claim::of(tree) });
        if let Some(Checkpoint { origin, tree }) = anchors.running.clone() {
            self.claims.push(Claim { record: Record::RunningGateway, origin: Some(origin), ..Claim::of(tree) });
        }
        self.sealing.clone_from(&anchors.sealing);
        anchors.trail.iter().for_each(|note| self.trail.expect(note));
        match &anchors.checkpoint {
            Some(note) => self.expect_note(Record::Checkpoint, note),
            // Only a crash while the log was being created leaves none.
            None if tree.size <= 1 => Ok(()),
            None => Err(Damage::Absent(Record::Checkpoint)),
        }
    }

    pub fn expect_note(&mut self, record: Record, note: &str) -> Result<(), Damage> {
        let Checkpoint { origin, tree } = note.parse().map_err(|cause| Damage::Note { record, cause })?;
        self.claims.push(Claim { record, origin: Some(origin), note: Some(note.to_owned()), ..Claim::of(tree) });
        Ok(())
    }

    pub fn expect_receipt(&mut self, tree: Receipt) {
        self.claims.push(Claim::of(tree));
    }

    /// Takes the next event. `body` is asked for only when it starts an epoch.
    pub fn step(
        &mut self,
        event: &StoredEvent,
        body: impl FnOnce(&Header) -> Result<Body, LogError>,
    ) -> Result<Header, Damage> {
        let seq = self.tail.next;
        let header = if event.seq == seq { event.header() } else { Err(EventError::Missing) };
        let header = header.map_err(LogError::event(seq))?;
        if self.sealing.as_ref().is_some_and(|sealing| seq >= sealing.first && !sealing.key.has_sealed(&header)) {
            return Err(Damage::Inconsistent { seq, problem: "it was written without the key of the secret store" });
        }
        if header.kind == Kind::EpochStarted
            && let Body::EpochStarted(epoch) = body(&header)?
        {
            if epoch.sets_clock_back() {
                self.tail.time = header.time;
            }
            self.start_epoch(seq, epoch)?;
        }
        if header.time < self.tail.time {
            return Err(Damage::Inconsistent { seq, problem: "its time is before that of the event before it" });
        }
        let leaf = event.leaf();
        self.subtrees.extend(self.tail.tree.completed_by(leaf, SUBTREE_HEIGHT).map(|root| (seq + 1, Digest(root))));
        self.tail.tree.push_leaf(leaf);
        if self.sealing.as_ref().is_some_and(|it| seq + 1 == it.first && it.before != self.tail.tree.receipt()) {
            return Err(Damage::Differs { first: 0, last: seq, record: Record::SecretStore });
        }
        self.keys.last().inspect(|key| self.trail.step(key, &self.tail.tree, seq + 1));
        self.tail.time = header.time;
        self.advance(1).map(|()| header)
    }

    /// Takes the next `1 << height` events by the root over their headers.
    pub fn skip(&mut self, height: u8, root: &Hash) -> Result<(), Damage> {
        let seq = self.tail.next;
        if seq >= 1 << 62 || !self.tail.tree.push_subtree(height, *root) {
            return Err(Damage::Inconsistent { seq, problem: "no subtree of the stated height begins with it" });
        }
        self.advance(1 << height)
    }

    /// Follows the tree, which has grown by `count` events, and tries the claims that end there.
    fn advance(&mut self, count: u64) -> Result<(), Damage> {
        if self.epochs.is_empty() {
            return Err(Damage::Inconsistent { seq: self.tail.next, problem: "it does not start an epoch" });
        }
        self.tail.next += count;
        self.try_claims(self.tail.tree.size() - count + 1);
        Ok(())
    }

    fn try_claims(&mut self, smallest: u64) {
        let (Some(epoch), size) = (self.epochs.last(), self.tail.tree.size()) else { return };
        for claim in self.claims.iter_mut().filter(|claim| (smallest..=size).contains(&claim.tree.size)) {
            claim.hidden |= claim.is_about(epoch) && claim.tree.size < size;
            if claim.is_about(epoch) && claim.tree == self.tail.tree.receipt() {
                claim.met = Some(self.tail.next);
            }
        }
    }

    /// The event after those that a record covers, if it held.
    pub fn end_of(&self, record: Record) -> Option<Seq> {
        self.claims.iter().find(|claim| claim.record == record)?.met
    }

    /// The signed notes that held, each with the event after those that it covers.
    pub fn notes(&self) -> Vec<(&str, Seq)> {
        self.claims.iter().filter_map(|claim| claim.note.as_deref().zip(claim.met)).collect()
    }

    fn start_epoch(&mut self, seq: Seq, started: EpochStarted) -> Result<(), Damage> {
        let inconsistent = |problem| Damage::Inconsistent { seq, problem };
        if started.format > FORMAT {
            return Err(LogError::NewerFormat(started.format).into());
        }
        let key = started.key.parse::<VerifierKey>().ok().filter(|key| key.name() == started.origin);
        let key = key.ok_or(inconsistent("its key is not one for its origin"))?;
        if self.epochs.iter().any(|epoch| epoch.origin == started.origin) {
            return Err(inconsistent("it starts an origin for the second time"));
        }
        let vouched_for = match (self.keys.last(), &started.previous) {
            (None, _) => false,
            (Some(_), None) => return Err(inconsistent("it does not cite the epoch before it")),
            (Some(old_key), Some(previous)) => {
                let tree = self.tail.tree.receipt();
                let kept = Checkpoint { origin: old_key.name().to_owned(), tree };
                if previous.kept != kept.to_string() {
                    let first = self.epochs.last().map_or(0, |epoch| epoch.first);
                    return Err(self.narrowed(first, seq - 1, Record::NextEpoch));
                }
                previous.vouches(old_key, &kept, &key)
            }
        };
        let (cause, lost) = started.previous.map_or((None, 0), |previous| (Some(previous.cause), previous.lost));
        self.epochs.push(Epoch { origin: started.origin, key: started.key, first: seq, cause, lost, vouched_for });
        self.keys.push(key);
        self.tail.tree = Tree::default();
        Ok(())
    }

    /// Checks that every expected record held, and gives the event after the last signed one.
    pub fn finish(&self) -> Result<Seq, Damage> {
        if self.epochs.is_empty() {
            let covered = self.claims.iter().map(|claim| claim.tree.size).max().unwrap_or(0);
            return Err(Damage::Short { first: 0, last: covered.saturating_sub(1), record: Record::Head });
        }
        let mut claims: Vec<&Claim> = self.claims.iter().filter(|claim| claim.tree.size > 0).collect();
        // Of two that differ the smaller says more about where, and of two that overshoot the larger.
        claims.sort_by_key(|claim| {
            if claim.tree.size <= self.tail.next { claim.tree.size } else { u64::MAX - claim.tree.size }
        });
        claims.into_iter().try_fold(0, |signed, claim| Ok(signed.max(self.judge(claim)?)))
    }

    /// Whether each expected record held, in the order in which they were expected.
    pub fn judge_each(&self) -> Vec<Result<(), Damage>> {
        self.claims.iter().map(|claim| if claim.tree.size > 0 { self.judge(claim).map(drop) } else { Ok(()) }).collect()
    }

    /// Gives the event after those that it signs.
    fn judge(&self, claim: &Claim) -> Result<Seq, Damage> {
        let place = self.epochs.iter().rposition(|epoch| claim.is_about(epoch));
        let (epoch, key) =
            place.and_then(|place| self.epochs.get(place).zip(self.keys.get(place))).ok_or_else(|| {
                Damage::ForeignOrigin { record: claim.record, origin: claim.origin.clone().unwrap_or_default() }
            })?;
        if let Some(note) = &claim.note {
            key.open(note).map_err(|cause| Damage::Note { record: claim.record, cause })?;
        }
        let end = claim.met.ok_or_else(|| self.unmet(claim, epoch))?;
        Ok(if claim.note.is_some() { end } else { 0 })
    }

    fn unmet(&self, claim: &Claim, epoch: &Epoch) -> Damage {
        let epoch_end =
            self.epochs.iter().map(|next| next.first).find(|first| *first > epoch.first).unwrap_or(self.tail.next);
        let (record, last) = (claim.record, epoch.first.saturating_add(claim.tree.size - 1));
        if claim.hidden && record != Record::Bundle {
            return Damage::Hidden(record);
        }
        if last >= epoch_end {
            return Damage::Short { first: epoch_end, last, record };
        }
        let intact = self.claims.iter().filter_map(|other| other.met).filter(|end| *end <= last).max();
        self.narrowed(intact.unwrap_or(0).max(epoch.first), last, record)
    }

    /// Says that a range differs from a record, and where in it as far as the trail shows.
    fn narrowed(&self, first: Seq, last: Seq, record: Record) -> Damage {
        let intact = self.trail.intact_end(last).max(first);
        match self.trail.damaged_end(intact) {
            Some(end) => Damage::Differs { first: intact, last: last.min(end - 1), record },
            // Whoever rewrote the log with its key may have rewritten the trail to agree.
            None if matches!(record, Record::OutsideCheckpoint | Record::Witness | Record::Receipt) => {
                Damage::Differs { first, last, record }
            }
            None => Damage::Differs { first: intact, last, record },
        }
    }

    /// That of the last epoch.
    pub fn key(&self) -> Option<&VerifierKey> {
        self.keys.last()
    }

    /// With none to trust, the log's own will do.
    pub fn require_any_key(&self, trusted: &[VerifierKey]) -> Result<(), Damage> {
        trusted.iter().map(|key| self.require_key(key)).reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Checks that `trusted` is the last epoch's key, or leads to it through handovers.
    pub fn require_key(&self, trusted: &VerifierKey) -> Result<(), Damage> {
        let mut epochs = self.epochs.iter().zip(&self.keys).rev();
        match epochs.find(|(epoch, key)| key.same_key_as(trusted) || !epoch.vouched_for) {
            Some((_, key)) if key.same_key_as(trusted) => Ok(()),
            found => Err(Damage::UntrustedKey(found.map(|(epoch, _)| epoch.key.clone()).unwrap_or_default())),
        }
    }
}

impl Claim {
    fn of(tree: Receipt) -> Self {
        Self { record: Record::Receipt, origin: None, tree, note: None, met: None, hidden: false }
    }

    fn is_about(&self, epoch: &Epoch) -> bool {
        self.origin.as_ref().is_none_or(|origin| *origin == epoch.origin)
    }
}
