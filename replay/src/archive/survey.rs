//! Fetching a log's segments, and finding how far they are signed. No call's content is read for that.

use std::{
    fs::File,
    io::{BufWriter, Write},
    os::unix::fs::FileExt,
};

use sshledger_events::{Body, Checkpoint, Cosigned, Kind, LogError, Ranges, Seq, Tail, VerifierKey};
use sshledger_projections::State;

use super::{
    Fault, Holdings, LogName, Objects, ReadError, Segment,
    layout::{first_in, object_name},
};
use crate::{Damage, Epoch, Progress, Trust, Verification, verify::Verifier, walk::Record};

/// The most that is fetched at once, unless one object is larger.
pub(super) const BATCH_OBJECTS: usize = 64;
pub(super) const BATCH_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// The directory's name, unless a person gave the directory itself.
    pub name: Option<&'a LogName>,
    pub trust: &'a Trust,
    /// Bodies that were erased after they had been copied count as present.
    pub ignore_erasures: bool,
}

/// The start of an archived log that is intact and signed, which is all of it unless there is `damage`.
pub struct Survey {
    pub name: Option<LogName>,
    pub damage: Option<Damage>,
    /// Whether the log extends each of the receipts, and then each of the checkpoints, that were given.
    pub outside: Vec<Result<(), Damage>>,
    pub state: State,
    /// The one that covers all that is kept.
    pub checkpoint: Option<String>,
    pub(super) cosigned: Cosigned,
    /// Events that are known to follow. Without damage, they await a checkpoint.
    pub beyond: u64,
    pub(super) erased: Ranges,
    pub(super) ignore_erasures: bool,
    pub(super) spool: Spool,
    verifier: Verifier,
}

/// The segments, in a file without a name.
pub(super) struct Spool {
    file: File,
    pub places: Vec<Place>,
}

pub(super) struct Place {
    first: Seq,
    offset: u64,
    bytes: usize,
    is_signed: bool,
    pub content_bytes: u64,
}

impl Survey {
    pub fn take(objects: &dyn Objects, reading: Reading<'_>, progress: Progress<'_>) -> Result<Self, ReadError> {
        let (mut spool, mut name) = (Spool::new()?, reading.name.cloned());
        let (known_end, fault) = spool.fill(objects, &mut name, progress)?;
        let mut damage = fault.map(Damage::from);
        // What follows damage cannot be taken out of a fold, so that is done again without it.
        let fold = loop {
            spool.places.truncate(spool.places.iter().rposition(|place| place.is_signed).map_or(0, |last| last + 1));
            let mut fold = Fold::default();
            match fold.run(&spool, objects, reading)? {
                None => break fold,
                Some((place, found)) => {
                    spool.places.truncate(place);
                    damage = Some(found);
                }
            }
        };
        let mut outside = fold.verifier.walk.judge_each();
        let given = outside.len().min(reading.trust.receipts.len() + reading.trust.checkpoints.len());
        let damage = damage.or(outside.drain(given..).find_map(Result::err));
        let damage = damage.or_else(|| match &name {
            _ if known_end == 0 => Some(Fault::Missing { name: objects.full_name(&object_name(0)), first: 0 }.into()),
            _ if fold.checkpoint.is_none() => Some(Fault::NoCheckpoint(objects.full_name("")).into()),
            Some(name) if !fold.names.contains(&name.gateway) => Some(Fault::Misnamed(name.gateway.clone()).into()),
            _ => fold.verifier.require_trusted(reading.trust).err(),
        });
        let Fold { verifier, state, checkpoint, cosigned, .. } = fold;
        let (beyond, erased) = (known_end.saturating_sub(verifier.walk.tail.next), verifier.erased.iter().copied());
        let (erased, ignore_erasures) = (erased.collect(), reading.ignore_erasures);
        Ok(Self {
            name,
            damage,
            outside,
            state,
            checkpoint,
            cosigned,
            beyond,
            erased,
            ignore_erasures,
            spool,
            verifier,
        })
    }

    pub fn tail(&self) -> &Tail {
        &self.verifier.walk.tail
    }

    pub fn epochs(&self) -> &[Epoch] {
        &self.verifier.walk.epochs
    }

    /// Whether the last epoch has this key, or one that this key has handed over to.
    pub fn is_vouched_for_by(&self, key: &VerifierKey) -> bool {
        self.verifier.walk.require_key(key).is_ok()
    }

    pub fn has_had_key(&self, key: &VerifierKey) -> bool {
        self.epochs().iter().any(|epoch| epoch.key.parse().is_ok_and(|own| key.same_key_as(&own)))
    }

    /// Nothing is wrong with it but that no checkpoint has been copied yet.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.damage, Some(Damage::Archive(Fault::NoCheckpoint(_))))
    }

    /// Reads all content, and keeps none.
    pub fn verify(
        &self,
        objects: &dyn Objects,
        trust: &Trust,
        progress: Progress<'_>,
    ) -> Result<Verification, ReadError> {
        let mut events = self.events(objects, &|_| true, progress).checking_erased();
        if self.damage.is_none() {
            events.try_for_each(|event| event.map(drop))?;
        }
        Ok(self.report(trust, &events.found))
    }

    pub(super) fn report(&self, trust: &Trust, found: &super::content::Findings) -> Verification {
        let damage = self.damage.clone().or_else(|| found.fault.clone().map(Damage::from));
        let (ends_at, segments) = (self.tail().time, self.spool.places.len() as u64);
        let holdings = Holdings { ends_at, segments, ..found.holdings };
        Verification {
            gateway: self.name.as_ref().map(ToString::to_string),
            erased_bodies: if damage.is_none() { found.erased_bodies } else { 0 },
            unsigned_events: if damage.is_none() { self.beyond } else { 0 },
            outside_records: self.outside.iter().filter(|judged| judged.is_ok()).count(),
            archive: damage.is_none().then_some(holdings),
            ..self.verifier.report(trust, damage.map_or(Ok(self.tail().next), Err))
        }
    }
}

impl Spool {
    fn new() -> Result<Self, ReadError> {
        Ok(Self { file: tempfile::tempfile().map_err(ReadError::scratch)?, places: Vec::new() })
    }

    /// Stops at the first object that does not follow from the one before. Gives how far the log is known to go.
    fn fill(
        &mut self,
        objects: &dyn Objects,
        log: &mut Option<LogName>,
        progress: Progress<'_>,
    ) -> Result<(Seq, Option<Fault>), ReadError> {
        let listed = objects.segments().map_err(ReadError::store)?;
        let mut listed: Vec<_> =
            listed.into_iter().filter_map(|(name, bytes)| Some((first_in(&name)?, bytes))).collect();
        listed.sort_unstable();
        let at_least = listed.last().map_or(0, |(first, _)| first.saturating_add(1));
        let (mut out, mut left, mut next, mut offset) = (BufWriter::new(&self.file), &listed[..], 0, 0);
        let fault = 'objects: loop {
            let (batch, rest) = left.split_at(batch_size(left.iter().map(|(_, bytes)| *bytes)));
            if batch.is_empty() {
                break None;
            }
            let names: Vec<_> = batch.iter().map(|(first, _)| object_name(*first)).collect();
            for (&(first, _), bytes) in batch.iter().zip(objects.fetch(&names).map_err(ReadError::store)?) {
                let Some(bytes) = bytes.filter(|_| first <= next) else {
                    break 'objects Some(Fault::Missing { name: objects.full_name(&object_name(next)), first: next });
                };
                let name = objects.full_name(&object_name(first));
                let segment = match Segment::parse(&bytes, first, &name) {
                    Ok(segment) => segment,
                    Err(fault) => break 'objects Some(fault),
                };
                let written_for = segment.writer.log.parse().ok();
                if first < next || written_for.is_none_or(|meant: LogName| *log.get_or_insert(meant.clone()) != meant) {
                    break 'objects Some(Fault::Misplaced { name, first });
                }
                out.write_all(&bytes).map_err(ReadError::scratch)?;
                let content_bytes =
                    segment.content.iter().flatten().fold(0, |sum, told| told.bytes.saturating_add(sum));
                let is_signed = segment.checkpoint.is_some();
                self.places.push(Place { first, offset, bytes: bytes.len(), is_signed, content_bytes });
                (next, offset) = (segment.end(), offset + bytes.len() as u64);
                progress(next, at_least.saturating_mul(2));
            }
            left = rest;
        };
        out.flush().map_err(ReadError::scratch)?;
        Ok((at_least.max(next), fault))
    }

    pub fn read(&self, place: &Place) -> Result<Segment, ReadError> {
        let mut bytes = vec![0; place.bytes];
        self.file.read_exact_at(&mut bytes, place.offset).map_err(ReadError::scratch)?;
        Segment::parse(&bytes, place.first, "in the copy")
            .map_err(|fault| ReadError::scratch(std::io::Error::other(fault)))
    }
}

impl Place {
    pub fn bytes_with_content(&self) -> u64 {
        self.content_bytes.saturating_add(self.bytes as u64)
    }
}

/// How many of these to take at once: at least one, if there is any.
pub(super) fn batch_size(sizes: impl Iterator<Item = u64>) -> usize {
    let mut total = 0u64;
    let fitting = sizes.take(BATCH_OBJECTS).enumerate().take_while(|(index, bytes)| {
        total = total.saturating_add(*bytes);
        *index == 0 || total <= BATCH_BYTES
    });
    fitting.count()
}

#[derive(Default)]
struct Fold {
    verifier: Verifier,
    state: State,
    checkpoint: Option<String>,
    cosigned: Cosigned,
    /// All that the gateway has been called in any archive.
    names: Vec<String>,
}

impl Fold {
    /// Gives the first segment that does not hold, and why.
    fn run(
        &mut self,
        spool: &Spool,
        objects: &dyn Objects,
        reading: Reading<'_>,
    ) -> Result<Option<(usize, Damage)>, ReadError> {
        self.verifier.expect_outside(reading.trust).map_err(|damage| ReadError::Outside(Box::new(damage)))?;
        if let Some(last) = spool.places.last() {
            self.cosigned = spool.read(last)?.cosigned;
            self.verifier
                .expect_cosigned(&self.cosigned, reading.trust)
                .map_err(|damage| ReadError::Outside(Box::new(damage)))?;
        }
        let (name, mut unsigned_from) = (|first| objects.full_name(&object_name(first)), 0);
        for (index, place) in spool.places.iter().enumerate() {
            let (segment, first) = (spool.read(place)?, place.first);
            let damaged = |cause| Fault::Damaged { name: name(first), cause: Box::new(cause) };
            let fault = match self.take(&segment, reading.ignore_erasures) {
                Err(Damage::Log(error @ LogError::NewerFormat(_))) => return Err(error.into()),
                Err(cause) => damaged(cause),
                Ok(true) if place.is_signed => {
                    (unsigned_from, self.checkpoint) = (segment.end(), segment.checkpoint);
                    continue;
                }
                Ok(true) => continue,
                Ok(false) if unsigned_from == first => {
                    damaged(Damage::Differs { first, last: segment.end() - 1, record: Record::Segment })
                }
                Ok(false) => Fault::NotSigned { from: name(unsigned_from), to: name(first), first: unsigned_from },
            };
            return Ok(Some((index, fault.into())));
        }
        Ok(None)
    }

    /// False if the segment has a checkpoint, and that is of other events.
    fn take(&mut self, segment: &Segment, ignore_erasures: bool) -> Result<bool, Damage> {
        for event in &segment.events {
            let header = self.verifier.step(event)?;
            let is_read = State::reads_body(header.kind) && !(ignore_erasures && header.kind == Kind::Erased);
            let body = is_read.then(|| event.body(&header)).transpose().map_err(LogError::event(event.seq))?;
            if let Some(Body::ArchiveSet(set)) = &body {
                self.names.push(set.archive.name.clone());
            }
            self.state.apply(&header, body.as_ref());
        }
        // Every call's content lies elsewhere, so this would list it all.
        self.verifier.bodiless.clear();
        let (Some(note), Some(key)) = (&segment.checkpoint, self.verifier.walk.key()) else { return Ok(true) };
        let text = key.open(note).map_err(|cause| Damage::Note { record: Record::Segment, cause })?;
        let tree = &self.verifier.walk.tail.tree;
        let here = Checkpoint { origin: key.name().into(), tree: tree.receipt() };
        Ok(text == here.to_string())
    }
}
