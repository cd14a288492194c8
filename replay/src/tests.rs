//! The verifier against logs built in memory, where any byte can be changed.

use sshledger_events::*;

use crate::{Trust, Verification, verify::Verifier};

struct Built {
    events: Vec<(Header, Option<Vec<u8>>)>,
    signer: Signer,
    epoch_start: usize,
}

fn person() -> Actor {
    Actor::os_user("root", 0)
}

impl Built {
    /// An epoch, then one call of five chunks.
    fn new() -> Self {
        let mut log = Self { events: Vec::new(), signer: Signer::new("log/1", &[1; 32]), epoch_start: 0 };
        log.start_epoch(log.signer.clone(), None);
        for seq in 1..=5 {
            let labels = Labels {
                call: Some(CallId(9)),
                previous: (seq > 1).then(|| seq - 1),
                last: seq == 5,
                ..Labels::default()
            };
            log.push(labels, &Body::Stdout(Chunk { data: format!("chunk {seq}").into() }));
        }
        log
    }

    fn push(&mut self, labels: Labels, body: &Body) {
        let (sealed, seq) = (Sealed::new(body), self.events.len() as u64);
        let header = Header { seq, time: Time(10 * seq), kind: body.kind(), labels, digest: sealed.digest() };
        self.events.push((header, Some(sealed.bytes().to_vec())));
    }

    fn start_epoch(&mut self, signer: Signer, previous: Option<PreviousEpoch>) {
        let key = signer.verifier();
        let epoch = EpochStarted { format: FORMAT, origin: key.name().into(), key: key.to_string(), previous };
        (self.epoch_start, self.signer) = (self.events.len(), signer);
        self.push(Labels::default(), &Body::EpochStarted(epoch));
    }

    fn next_epoch(&mut self, seed: u8, hand_over: bool, lost: u64) {
        let signer = Signer::new("log/2", &[seed; 32]);
        let handover = self.signer.sign(&PreviousEpoch::handover_text(&self.head(), &signer.verifier().to_string()));
        let (kept, handover) = (self.head().to_string(), hand_over.then_some(handover));
        let previous = PreviousEpoch { cause: "rotate".into(), by: person(), kept, checkpoint: None, lost, handover };
        self.start_epoch(signer, Some(previous));
    }

    fn erase(&mut self, ranges: &[(Seq, Seq)]) {
        let (by, reason, ranges) = (Some(person()), "leak".into(), ranges.to_vec());
        self.push(Labels::default(), &Body::Erased(Erased { by, reason, calls: vec![], output_only: true, ranges }));
    }

    fn head(&self) -> Checkpoint {
        let mut tree = Tree::default();
        self.events[self.epoch_start..].iter().for_each(|(header, _)| tree.push(&header.encode()));
        Checkpoint { origin: self.signer.verifier().name().into(), tree: tree.receipt() }
    }

    fn anchors(&self) -> Anchors {
        Anchors {
            head: Some(self.head()),
            checkpoint: Some(self.signer.sign(&self.head().to_string())),
            ..Anchors::default()
        }
    }

    fn verify(&self, anchors: &Anchors, trust: &Trust) -> Verification {
        let mut verifier = Verifier::default();
        let outcome = verifier.expect(anchors, trust).and_then(|()| {
            for (seq, (header, body)) in (0..).zip(&self.events) {
                verifier.step(&StoredEvent::new(seq, &header.encode(), body.as_deref()))?;
            }
            verifier.finish(trust)
        });
        verifier.report(trust, outcome)
    }

    fn self_check(&self) -> Verification {
        self.verify(&self.anchors(), &Trust::default())
    }
}

#[track_caller]
fn assert_damage(found: &Verification, seq: Option<Seq>, text: &str) {
    assert!(!found.ok && found.first_damaged_seq == seq && found.damage.as_ref().unwrap().contains(text), "{found:?}");
}

fn after_tampering(tamper: impl FnOnce(&mut Vec<(Header, Option<Vec<u8>>)>)) -> Verification {
    let mut log = Built::new();
    let anchors = log.anchors();
    tamper(&mut log.events);
    log.verify(&anchors, &Trust::default())
}

#[test]
fn an_untouched_log_verifies_and_its_unsigned_end_is_counted() {
    let mut log = Built::new();
    let anchors = log.anchors();
    log.erase(&[]);
    let found = log.verify(&anchors, &Trust::default());
    assert_eq!((found.ok, found.events, found.unsigned_events), (true, 7, 1));
}

#[test]
fn tampering_is_caught_and_placed() {
    assert_damage(&after_tampering(|events| events[3].1.as_mut().unwrap()[20] ^= 1), Some(3), "does not match");
    assert_damage(&after_tampering(|events| events[3].1 = None), Some(3), "no erasure");
    assert_damage(&after_tampering(|events| drop(events.remove(2))), Some(2), "it is event 3");
    assert_damage(&after_tampering(|events| events.swap(2, 4)), Some(2), "it is event 4");
    assert_damage(&after_tampering(|events| events.truncate(4)), Some(4), "events 4 to 5 are missing");
    assert_damage(&after_tampering(|events| events[4].0.time = Time(0)), Some(4), "time");
    assert_damage(&after_tampering(|events| events[4].0.labels.previous = Some(2)), Some(4), "previous event");
    assert_damage(&after_tampering(|events| events[4].0.time.0 += 1), Some(0), "not the ones");
}

#[test]
fn only_a_later_erasure_accounts_for_a_missing_body() {
    let mut log = Built::new();
    log.erase(&[(2, 2), (7, 7)]);
    log.push(Labels::default(), &Body::Stdout(Chunk { data: "later".into() }));
    log.erase(&[(3, 4), (0, 0)]);
    for seq in 2..=4 {
        log.events[seq].1 = None;
    }
    assert_eq!((log.self_check().ok, log.self_check().erased_bodies), (true, 3));
    for seq in [7, 5, 0] {
        log.events[seq].1 = None;
        assert_damage(&log.self_check(), Some(seq as u64), "no erasure");
    }
}

#[test]
fn a_rewrite_with_the_real_key_is_exposed_by_an_outside_record() {
    let mut log = Built::new();
    let (receipt, note) = (log.head().tree, log.anchors().checkpoint.unwrap());
    log.events[4].0.time.0 += 1;
    assert!(log.self_check().ok);
    let trust = Trust { receipts: vec![receipt], ..Trust::default() };
    assert_damage(&log.verify(&log.anchors(), &trust), Some(0), "the given receipt");
    log.events.truncate(3);
    let trust = Trust { checkpoints: vec![note], ..Trust::default() };
    assert_damage(&log.verify(&log.anchors(), &trust), Some(3), "missing: the given checkpoint");
}

#[test]
fn a_checkpoint_by_another_key_is_refused() {
    let mut log = Built::new();
    log.signer = Signer::new("log/1", &[2; 32]);
    assert_damage(&log.self_check(), None, "no valid signature");
}

#[test]
fn trust_follows_the_same_key_or_a_handover_into_a_new_epoch() {
    for (seed, hand_over, trusted) in [(1, false, true), (2, true, true), (2, false, false)] {
        let mut log = Built::new();
        let trust =
            Trust { keys: vec![log.signer.verifier().clone()], receipts: vec![log.head().tree], ..Trust::default() };
        log.next_epoch(seed, hand_over, 3);
        let found = log.verify(&log.anchors(), &trust);
        assert_eq!((found.ok, found.lost_events, found.epochs.len()), (trusted, 3, 2), "{found:?}");
    }
}

#[test]
fn a_new_epoch_pins_the_one_before_it() {
    let mut log = Built::new();
    log.next_epoch(1, false, 0);
    log.events[4].0.time.0 += 1;
    assert_damage(&log.self_check(), Some(0), "0 to 5 are not the ones that the next epoch");
}

#[test]
fn signed_checkpoints_in_the_trail_narrow_the_range_and_others_do_not() {
    let mut log = Built::new();
    let mut anchors = log.anchors();
    let note_at = |size: usize, seed: u8| {
        let start = Built { events: log.events[..size].to_vec(), signer: log.signer.clone(), epoch_start: 0 };
        Signer::new("log/1", &[seed; 32]).sign(&start.head().to_string())
    };
    anchors.trail = vec![note_at(2, 1), "torn".into(), note_at(3, 2), note_at(4, 2), note_at(5, 1)];
    log.events[3].0.time.0 += 1;
    assert_damage(&log.verify(&anchors, &Trust::default()), Some(2), "events 2 to 4 are not");
}
