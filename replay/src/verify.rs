//! Recomputing everything: digests, chains, the tree and the signatures.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Anchors, Body, CallId, Cosigned, EventError, Fork, Header, Kind, LogError, Reader, Receipt, Seq, StoredEvent,
    VerifierKey, WitnessRemoved,
};

use crate::{
    Contents, Damage, Epoch, Evidence, Pinned, Progress, Quorum,
    archive::Holdings,
    walk::{Record, Walk},
};

/// What is known of the log from outside it.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Any one of them will do.
    pub keys: Vec<VerifierKey>,
    pub checkpoints: Vec<String>,
    pub receipts: Vec<Receipt>,
    /// The witnesses that must have cosigned.
    pub quorum: Option<Quorum>,
}

impl Trust {
    fn is_cosigned(&self, note: &str) -> bool {
        self.quorum.as_ref().is_some_and(|quorum| quorum.has_cosigned(note))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub ok: bool,
    /// How many were read before the end, or before the damage.
    pub events: u64,
    pub erased_bodies: u64,
    /// Events that follow the newest checkpoint.
    pub unsigned_events: u64,
    /// Events that a later epoch admits to be lost.
    pub lost_events: u64,
    pub epochs: Vec<Epoch>,
    /// False if the only key was the one that the log itself names.
    pub key_given: bool,
    pub outside_records: usize,
    /// Present where witnesses were asked for, and it verifies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,
    /// What witnesses have reported, by the log's own record, and have not taken back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forks: Vec<Fork>,
    pub damage: Option<String>,
    pub first_damaged_seq: Option<Seq>,
    /// Present for a bundle that verifies, and then `events` counts the chosen ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Contents>,
    /// Present for an archived log that verifies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Holdings>,
}

pub fn verify(evidence: &impl Evidence, trust: &Trust) -> Verification {
    verify_with_progress(evidence, trust, &mut |_, _| {})
}

/// A bundle or an archive was verified when it was opened, with the trust that was given then.
pub fn verify_with_progress(evidence: &impl Evidence, trust: &Trust, progress: Progress<'_>) -> Verification {
    if let Some(verification) = evidence.verified() {
        return verification.clone();
    }
    match evidence.snapshot() {
        Ok(None) => check(evidence.reader(), evidence.anchors(), trust, progress),
        Ok(Some(files)) => {
            let found = check(&files.reader, Ok(files.anchors.clone()), trust, progress);
            Verification { damage: found.damage.as_deref().map(|damage| files.about_the_home(damage)), ..found }
        }
        Err(error) => check(evidence.reader(), Err(error), trust, progress),
    }
}

fn check(reader: &Reader, anchors: Result<Anchors, LogError>, trust: &Trust, progress: Progress<'_>) -> Verification {
    let mut verifier = Verifier::default();
    let outcome = anchors.map_err(Damage::from).and_then(|anchors| {
        verifier.expect(&anchors, trust)?;
        // Damage at the end is for the scan to find, since that names the first.
        let end = reader.end().unwrap_or(0);
        reader.scan(0..Seq::MAX, |event| {
            progress(event.seq, end);
            verifier.step(&event).map(drop)
        })?;
        verifier.finish(trust)
    });
    verifier.report(trust, outcome)
}

#[derive(Default)]
pub(crate) struct Verifier {
    pub walk: Walk,
    /// The latest event of each open call.
    pub chains: HashMap<CallId, Seq>,
    /// Runs of events without a body, as first and last.
    pub bodiless: Vec<(Seq, Seq)>,
    pub erased: Vec<(Seq, Seq)>,
    forks: Vec<Fork>,
}

impl Verifier {
    pub fn expect(&mut self, anchors: &Anchors, trust: &Trust) -> Result<(), Damage> {
        self.walk.expect_anchors(anchors)?;
        self.expect_outside(trust)?;
        self.expect_cosigned(&anchors.cosigned, trust)
    }

    /// For those that come with the log. What no trusted witness has cosigned proves nothing, and is passed over.
    pub fn expect_cosigned(&mut self, cosigned: &Cosigned, trust: &Trust) -> Result<(), Damage> {
        let mut trusted = cosigned.notes().iter().filter(|note| trust.is_cosigned(note));
        trusted.try_for_each(|note| self.walk.expect_note(Record::Witness, note))
    }

    pub fn require_trusted(&self, trust: &Trust) -> Result<(), Damage> {
        self.walk.require_any_key(&trust.keys)?;
        let lacks = |quorum: &Quorum| {
            !quorum.is_met_by(|_| false) && quorum.pinned(&self.walk.notes(), self.walk.tail.next).is_none()
        };
        if trust.quorum.as_ref().is_some_and(lacks) { Err(Damage::NotWitnessed) } else { Ok(()) }
    }

    pub fn expect_outside(&mut self, trust: &Trust) -> Result<(), Damage> {
        trust.receipts.iter().for_each(|receipt| self.walk.expect_receipt(*receipt));
        let record = |note| if trust.is_cosigned(note) { Record::Witness } else { Record::OutsideCheckpoint };
        trust.checkpoints.iter().try_for_each(|note| self.walk.expect_note(record(note), note))
    }

    pub fn step(&mut self, event: &StoredEvent) -> Result<Header, Damage> {
        let body = |header: &Header| event.body(header).map_err(LogError::event(event.seq));
        let header = self.walk.step(event, body)?;
        let seq = header.seq;
        match event.checked_body(&header) {
            Err(EventError::BodyMissing) if header.kind.is_erasable() => match self.bodiless.last_mut() {
                Some((_, last)) if *last + 1 == seq => *last = seq,
                _ => self.bodiless.push((seq, seq)),
            },
            checked => drop(checked.map_err(LogError::event(seq))?),
        }
        if header.kind == Kind::Erased
            && let Body::Erased(erasure) = body(&header)?
        {
            // An erasure accounts only for what came before it.
            self.erased.extend(erasure.ranges.into_iter().filter(|(_, last)| *last < seq));
        }
        if matches!(header.kind, Kind::ForkReported | Kind::ForkCleared | Kind::WitnessRemoved) {
            match body(&header)? {
                Body::ForkReported(fork) => self.forks.push(fork),
                Body::ForkCleared(Fork { witness, .. }) | Body::WitnessRemoved(WitnessRemoved { witness, .. }) => {
                    self.forks.retain(|fork| fork.witness != witness)
                }
                _ => {}
            }
        }
        let Some(call) = header.labels.call else { return Ok(header) };
        let previous = if header.labels.last { self.chains.remove(&call) } else { self.chains.insert(call, seq) };
        if previous != header.labels.previous {
            return Err(Damage::Inconsistent { seq, problem: "it does not follow the previous event of its call" });
        }
        Ok(header)
    }

    /// Gives the event after the last signed one.
    pub fn finish(&mut self, trust: &Trust) -> Result<Seq, Damage> {
        if let Some(seq) = self.first_unaccounted() {
            return Err(LogError::Event { seq, cause: EventError::BodyMissing }.into());
        }
        let signed = self.walk.finish()?;
        self.require_trusted(trust)?;
        Ok(signed)
    }

    fn first_unaccounted(&mut self) -> Option<Seq> {
        self.erased.sort_unstable();
        let mut erased = self.erased.iter().peekable();
        // Every event from the start of the current run up to here is accounted for.
        let mut covered = 0;
        self.bodiless.iter().find_map(|&(first, last)| {
            covered = covered.max(first);
            while let Some((_, erased_last)) = erased.next_if(|(erased_first, _)| *erased_first <= covered) {
                covered = covered.max(erased_last + 1);
            }
            (covered <= last).then_some(covered)
        })
    }

    pub fn report(&self, trust: &Trust, outcome: Result<Seq, Damage>) -> Verification {
        let events = self.walk.tail.next;
        let damage = outcome.as_ref().err();
        let bodiless: u64 = self.bodiless.iter().map(|(first, last)| last - first + 1).sum();
        Verification {
            ok: damage.is_none(),
            events,
            erased_bodies: if damage.is_none() { bodiless } else { 0 },
            unsigned_events: outcome.as_ref().map_or(0, |signed| events - signed),
            lost_events: self.walk.epochs.iter().fold(0, |sum, epoch| epoch.lost.saturating_add(sum)),
            epochs: self.walk.epochs.clone(),
            key_given: !trust.keys.is_empty(),
            outside_records: trust.checkpoints.len() + trust.receipts.len(),
            pinned: trust
                .quorum
                .as_ref()
                .filter(|_| damage.is_none())
                .and_then(|quorum| quorum.pinned(&self.walk.notes(), self.walk.tail.next)),
            forks: self.forks.clone(),
            damage: damage.map(ToString::to_string),
            gateway: None,
            bundle: None,
            archive: None,
            // A volume that cannot be read is damaged from where reading stopped.
            first_damaged_seq: damage
                .and_then(|damage| damage.seq().or(matches!(damage, Damage::Log(_)).then_some(events))),
        }
    }
}
