//! Bundles of a log that is built by hand, and forgeries made from them.

use std::{collections::HashMap, io::Write};

use proptest::{prelude::*, test_runner::RngSeed};
use sshledger_events::*;

use super::{record, *};

const WEB: ConnectionId = ConnectionId(1);
const DB: ConnectionId = ConnectionId(2);

struct Built {
    events: Vec<(Header, Option<Vec<u8>>)>,
    signer: Signer,
    epoch_start: usize,
    latest: HashMap<CallId, Labels>,
}

struct Stored(ScratchLog, State, Anchors);

impl Evidence for Stored {
    fn reader(&self) -> &Reader {
        self.0.reader()
    }

    fn anchors(&self) -> Result<Anchors, LogError> {
        Ok(self.2.clone())
    }

    fn look<T>(&self, at: impl FnOnce(&State) -> T) -> Result<T, Damage> {
        Ok(at(&self.1))
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Damage(#[from] Damage),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn person() -> Actor {
    Actor::os_user("root", 0)
}

/// Each event happens at ten times its number.
impl Built {
    fn new() -> Self {
        let signer = Signer::new("log/0", &[1; 32]);
        let mut log = Self { events: Vec::new(), signer: signer.clone(), epoch_start: 0, latest: HashMap::new() };
        log.start_epoch(signer, None);
        log
    }

    fn push(&mut self, labels: Labels, kind: Kind, body: &Body) -> Seq {
        let (sealed, seq) = (Sealed::new(body), self.events.len() as u64);
        let header = Header { seq, time: Time(10 * seq), kind, labels, digest: sealed.digest() };
        self.events.push((header, Some(sealed.bytes().to_vec())));
        self.latest.extend(labels.call.map(|call| (call, Labels { previous: Some(seq), ..labels })));
        seq
    }

    /// Nothing here decodes a call's bodies, so each is a mark that says whose it is.
    fn content(&mut self, labels: Labels, kind: Kind) -> Seq {
        let data = format!("content of {}", labels.call.unwrap().0).into();
        self.push(labels, kind, &Body::Stdout(Chunk { data }))
    }

    fn request(&mut self, call: u64, connection: ConnectionId, tool: Tool) -> Seq {
        let (call, connection, tool) = (Some(CallId(call)), Some(connection), Some(tool));
        self.content(Labels { call, connection, tool, ..Labels::default() }, Kind::Requested)
    }

    fn job(&mut self, job: u64, call: u64) -> Seq {
        let (call, parent) = (Some(CallId(job)), Some(CallId(call)));
        self.content(Labels { call, parent, previous: None, ..self.latest[&parent.unwrap()] }, Kind::JobCreated)
    }

    fn step(&mut self, call: u64, last: bool) -> Seq {
        self.content(Labels { last, ..self.latest[&CallId(call)] }, if last { Kind::Finished } else { Kind::Stdout })
    }

    fn whole_call(&mut self, call: u64, connection: ConnectionId) {
        self.request(call, connection, Tool::Exec);
        self.step(call, false);
        self.step(call, true);
    }

    fn start_epoch(&mut self, signer: Signer, previous: Option<PreviousEpoch>) {
        let key = signer.verifier();
        let epoch = EpochStarted { format: FORMAT, origin: key.name().into(), key: key.to_string(), previous };
        (self.epoch_start, self.signer) = (self.events.len(), signer);
        self.push(Labels::default(), Kind::EpochStarted, &Body::EpochStarted(epoch));
    }

    fn rotate(&mut self) {
        let signer = Signer::new(&format!("log/{}", self.events.len()), &[self.events.len() as u8; 32]);
        let handover = self.signer.sign(&PreviousEpoch::handover_text(&self.head(), &signer.verifier().to_string()));
        let (kept, handover) = (self.head().to_string(), Some(handover));
        let previous =
            PreviousEpoch { cause: "rotate".into(), by: person(), kept, checkpoint: None, lost: 0, handover };
        self.start_epoch(signer, Some(previous));
    }

    fn erase(&mut self, call: u64, purge: bool) -> Seq {
        let mut ranges = Vec::new();
        for (header, body) in self.events.iter_mut().filter(|(header, _)| header.labels.call == Some(CallId(call))) {
            ranges.push((header.seq, header.seq));
            body.take_if(|_| purge);
        }
        let erased = Erased { by: None, reason: "old".into(), calls: vec![CallId(call)], output_only: false, ranges };
        self.push(Labels::default(), Kind::Erased, &Body::Erased(erased))
    }

    fn head(&self) -> Checkpoint {
        let mut tree = Tree::default();
        self.events[self.epoch_start..].iter().for_each(|(header, _)| tree.push(&header.encode()));
        Checkpoint { origin: self.signer.verifier().name().into(), tree: tree.receipt() }
    }

    fn stored(&self) -> Stored {
        let mut log = ScratchLog::new(&std::env::temp_dir()).unwrap();
        for (header, body) in &self.events {
            log.add(StoredEvent::new(header.seq, &header.encode(), body.as_deref())).unwrap();
        }
        log.flush().unwrap();
        let checkpoint = Some(self.signer.sign(&self.head().to_string()));
        let state = crate::past::fold(log.reader(), |_| true).unwrap().state;
        Stored(log, state, Anchors { checkpoint, ..Anchors::default() })
    }
}

/// Call 1 spans two epochs and others' calls, 3 is erased, 5 starts the job 6, and 7 is still open.
fn busy_log() -> Built {
    let mut log = Built::new();
    log.request(1, WEB, Tool::Exec);
    log.whole_call(2, DB);
    log.step(1, false);
    log.whole_call(3, WEB);
    log.rotate();
    log.whole_call(4, DB);
    log.step(1, true);
    log.request(5, WEB, Tool::StartJob);
    log.job(6, 5);
    log.step(5, true);
    log.request(7, DB, Tool::Exec);
    log.step(6, false);
    log.step(6, true);
    log.erase(3, true);
    log.whole_call(8, WEB);
    log.whole_call(9, DB);
    log
}

fn calls(ids: &[u64]) -> Selection {
    Selection { calls: ids.iter().copied().map(CallId).collect(), ..Selection::default() }
}

fn period(since: u64, until: u64) -> Selection {
    Selection { since: Some(Time(since)), until: Some(Time(until)), ..Selection::default() }
}

fn try_bundle(evidence: &impl Evidence, selection: &Selection, trust: &Trust) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    write_bundle(evidence, selection, trust, &mut bytes, &mut |_, _| Ok::<_, Failure>(())).map(|_| bytes)
}

fn bundle(log: &Built, selection: &Selection) -> Vec<u8> {
    try_bundle(&log.stored(), selection, &Trust::default()).unwrap()
}

fn verdict(bytes: &[u8], trust: &Trust) -> Verification {
    check(bytes, trust, &mut |_| {}, |_| Ok(())).0
}

fn disclosed(bytes: &[u8]) -> Vec<u64> {
    (1..10).filter(|call| memchr::memmem::find(bytes, format!("content of {call}").as_bytes()).is_some()).collect()
}

/// The same bundle with other pieces, or under another selection.
fn forged(bytes: &[u8], claim: Option<Selection>, change: impl Fn(Piece) -> Piece) -> Vec<u8> {
    let ((mut records, selection, note, cosigned), mut forged) = (Records::open(bytes).unwrap(), Vec::new());
    record::write_opening(&mut forged, &claim.unwrap_or(selection), &note, &cosigned).unwrap();
    while let Some(piece) = records.next_piece().unwrap() {
        record::write_piece(&mut forged, &change(piece)).unwrap();
    }
    forged
}

fn hiding(hidden: impl Fn(Header) -> bool) -> impl Fn(Piece) -> Piece {
    move |piece| match piece {
        Piece::Event { event, .. } if hidden(event.header().unwrap()) => {
            Piece::Subtree { height: 0, root: Tree::leaf(event.header_bytes()) }
        }
        piece => piece,
    }
}

#[track_caller]
fn assert_refused(bytes: &[u8], because: &str) {
    let found = verdict(bytes, &Trust::default());
    assert!(!found.ok && found.damage.as_ref().unwrap().contains(because), "{found:?}");
}

#[test]
fn a_bundle_holds_whole_calls_and_no_others_and_verifies_with_the_first_key() {
    let log = busy_log();
    let trust = Trust { keys: vec![Signer::new("log/0", &[1; 32]).verifier().clone()], ..Trust::default() };
    let on_db = Selection { connections: [DB].into(), ..Selection::default() };
    for (selection, contents, erased, open) in [
        (calls(&[1]), vec![1], 0, 0),
        (calls(&[3]), vec![], 3, 0),
        (calls(&[5]), vec![5, 6], 0, 0),
        (calls(&[2, 7]), vec![2, 7], 0, 1),
        (period(40, 60), vec![1, 2], 0, 0),
        (period(180, 190), vec![5, 6], 0, 0),
        (period(1000, 2000), vec![], 0, 0),
        (on_db, vec![2, 4, 7, 9], 0, 1),
        (Selection::default(), vec![1, 2, 4, 5, 6, 7, 8, 9], 3, 1),
    ] {
        let bytes = bundle(&log, &selection);
        let found = verdict(&bytes, &trust);
        assert!(found.ok, "{selection:?}: {found:?}");
        assert_eq!(
            (disclosed(&bytes), found.erased_bodies, found.bundle.unwrap().open_chains),
            (contents, erased, open)
        );
    }
    let stranger = Trust { keys: vec![Signer::new("log/0", &[2; 32]).verifier().clone()], ..Trust::default() };
    assert!(!verdict(&bundle(&log, &calls(&[1])), &stranger).ok);
}

#[test]
fn no_byte_can_be_changed_dropped_or_added() {
    let bytes = bundle(&busy_log(), &Selection { connections: [WEB].into(), ..period(55, 85) });
    let holds = |bytes: &[u8]| verdict(bytes, &Trust::default()).ok;
    assert!(holds(&bytes));
    for (at, &byte) in bytes.iter().enumerate() {
        // The other tags, for a byte that is one.
        let tags = b"SCEHBT".iter().filter(|_| b"SCEHBT".contains(&byte)).copied();
        for other in tags.chain([byte ^ 1, byte ^ 0x20]).filter(|other| *other != byte) {
            assert!(!holds(&[&bytes[..at], &[other], &bytes[at + 1..]].concat()), "byte {at} as {other}");
        }
        assert!(!holds(&bytes[..at]), "cut at {at}");
    }
    assert!((0..=255).all(|extra| !holds(&[&bytes[..], &[extra]].concat())));
}

#[test]
fn no_event_that_a_selection_asks_for_can_be_held_back() {
    let log = busy_log();
    for selection in [calls(&[1]), calls(&[3]), calls(&[5]), calls(&[7]), period(40, 110), period(180, 190)] {
        let (bytes, mut chosen) = (bundle(&log, &selection), Vec::new());
        let (mut records, ..) = Records::open(&bytes[..]).unwrap();
        while let Some(piece) = records.next_piece().unwrap() {
            if let Piece::Event { event, chosen: true } = piece {
                chosen.push(event.header().unwrap());
            }
        }
        assert!(!chosen.is_empty());
        for one in chosen {
            let its_tail = |header: Header| header.labels.call == one.labels.call && header.seq >= one.seq;
            assert_refused(&forged(&bytes, None, hiding(|header| header.seq == one.seq)), "");
            assert_refused(&forged(&bytes, None, hiding(its_tail)), "");
            let bare = |piece| match piece {
                Piece::Event { event, .. } if its_tail(event.header().unwrap()) => {
                    Piece::Event { event: event.without_body(), chosen: false }
                }
                piece => piece,
            };
            assert_refused(&forged(&bytes, None, bare), "");
        }
    }
}

#[test]
fn a_forgery_is_told_by_what_it_lacks() {
    let log = busy_log();
    let without = |selection, hidden: fn(Header) -> bool| forged(&bundle(&log, &selection), None, hiding(hidden));
    assert_refused(&without(calls(&[3]), |header| header.kind == Kind::Erased), "no erasure");
    assert_refused(&without(calls(&[5]), |header| header.labels.call == Some(CallId(6))), "may begin a job");
    assert_refused(&without(calls(&[7]), |header| header.seq == 22), "has not ended");
    assert_refused(&without(period(100, 130), |header| header.labels.call == Some(CallId(4))), "may lie in the period");
    let claiming = |made, claim| forged(&bundle(&log, &made), Some(claim), |piece| piece);
    assert_refused(&claiming(period(100, 130), period(100, 140)), "left out");
    assert_refused(&claiming(period(100, 130), period(10, 130)), "may lie in the period");
    assert_refused(&claiming(calls(&[1]), calls(&[1, 2])), "not among");
    assert_refused(&claiming(calls(&[1, 2]), calls(&[1])), "does not ask for");
}

#[test]
fn content_whose_purge_is_unfinished_stays_out() {
    let mut log = busy_log();
    log.erase(8, false);
    assert_eq!(disclosed(&bundle(&log, &calls(&[8, 9]))), [9]);
}

#[test]
fn a_body_that_is_missing_without_an_erasure_makes_no_bundle() {
    let mut log = busy_log();
    log.events[5].1 = None;
    let error = try_bundle(&log.stored(), &calls(&[1]), &Trust::default()).unwrap_err();
    assert!(error.to_string().contains("event 5: its body is missing"), "{error}");
}

#[test]
fn an_outside_receipt_can_be_tried_if_the_bundle_was_made_with_it() {
    let mut log = Built::new();
    (1..=2).for_each(|call| log.whole_call(call, WEB));
    let receipt = log.head().tree;
    (3..=5).for_each(|call| log.whole_call(call, WEB));
    let trust = |root| Trust { receipts: vec![Receipt { root, ..receipt }], ..Trust::default() };
    let without = verdict(&bundle(&log, &calls(&[5])), &trust(receipt.root));
    assert!(without.damage.unwrap().contains("Ask for a bundle made with"));
    let bytes = try_bundle(&log.stored(), &calls(&[5]), &trust(receipt.root)).unwrap();
    assert_eq!([receipt.root, [0; 32]].map(|root| verdict(&bytes, &trust(root)).ok), [true, false]);
}

#[test]
fn a_bundle_made_from_a_bundle_is_the_one_that_the_log_gives() {
    let (log, mut file) = (busy_log(), tempfile::tempfile().unwrap());
    file.write_all(&bundle(&log, &period(40, 130))).unwrap();
    file.rewind().unwrap();
    let opened = Bundle::open(file, &Trust::default(), &mut |_, _| {}).unwrap().unwrap();
    for selection in [calls(&[1]), calls(&[3]), period(60, 100)] {
        assert_eq!(try_bundle(&opened, &selection, &Trust::default()).unwrap(), bundle(&log, &selection));
    }
    assert!(try_bundle(&opened, &period(40, 250), &Trust::default()).is_err());
}

#[test]
fn the_proofs_grow_with_the_logarithm_of_the_log() {
    let mut log = Built::new();
    (1..=1000).for_each(|call| log.whole_call(call, WEB));
    assert!(bundle(&log, &calls(&[500])).len() < 2000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..ProptestConfig::default() })]

    #[test]
    fn a_period_holds_exactly_the_calls_with_an_event_in_it(
        moves in prop::collection::vec((1..10u64, 0..8u8), 1..60),
        since in 0..400u64,
        length in 1..200u64,
    ) {
        let mut log = Built::new();
        for (call, roll) in moves {
            match log.latest.get(&CallId(call)) {
                None => drop(log.request(call, WEB, Tool::Exec)),
                Some(labels) if !labels.last => drop(log.step(call, roll < 2)),
                Some(_) if roll < 2 => log.rotate(),
                Some(_) => {}
            }
        }
        let inside = log.events.iter().filter(|(header, _)| (since..since + length).contains(&header.time.0));
        let expected: std::collections::BTreeSet<_> = inside.filter_map(|(header, _)| Some(header.labels.call?.0)).collect();
        let bytes = bundle(&log, &period(since, since + length));
        prop_assert!(verdict(&bytes, &Trust::default()).ok);
        prop_assert_eq!(disclosed(&bytes), Vec::from_iter(expected));
    }
}
