//! Real logs, cut into segments anywhere, and then read back with any object changed or gone.

use std::{collections::BTreeMap, io, ops::Range};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use sshledger_events::*;
use tempfile::TempDir;

use super::*;
use crate::{
    Evidence, Filter, Trust, Verification, history,
    rebuild_tests::{Live, Step, person, steps},
};

#[derive(Clone, Default)]
struct Memory(BTreeMap<String, Vec<u8>>);

impl Objects for Memory {
    fn segments(&self) -> io::Result<Vec<(String, u64)>> {
        let segments = self.0.iter().filter(|(name, _)| name.starts_with("log/"));
        Ok(segments.map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect())
    }

    fn fetch(&self, names: &[String]) -> io::Result<Vec<Option<Vec<u8>>>> {
        Ok(names.iter().map(|name| self.0.get(name).cloned()).collect())
    }

    fn full_name(&self, name: &str) -> String {
        name.into()
    }
}

impl Memory {
    fn survey(&self, trust: &Trust, ignore_erasures: bool) -> Survey {
        Survey::take(self, Reading { name: None, trust, ignore_erasures }, &mut |_, _| {}).unwrap()
    }

    fn verify(&self, trust: &Trust) -> Verification {
        self.survey(trust, false).verify(self, trust, &mut |_, _| {}).unwrap()
    }

    fn unpack(&self, ignore_erasures: bool) -> ArchivedLog {
        let trust = Trust::default();
        self.survey(&trust, ignore_erasures).unpack(self, &trust, &|_| true, &mut |_, _| {}).unwrap()
    }

    fn with(&self, change: impl FnOnce(&mut BTreeMap<String, Vec<u8>>)) -> Self {
        let mut copy = self.clone();
        change(&mut copy.0);
        copy
    }

    fn store(&mut self, reader: &Reader, events: Range<Seq>, name: &str, checkpoint: Option<&str>) -> Seq {
        let writer = Writer { log: name.into(), origin: "log/first".into(), recovered_at: None };
        let (goal, cut) = (events.end, Cut::read(reader, events, &Ranges::default()).unwrap());
        let end = cut.events.end;
        let (content, segment) = cut.seal(&writer, checkpoint.filter(|_| end == goal), &Default::default()).unwrap();
        self.0.extend(content.into_iter().chain([segment]));
        end
    }
}

struct Copied {
    live: Live,
    archive: Memory,
    next: Seq,
    /// Last, so that it goes after the log.
    _home: TempDir,
}

impl Copied {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut live = Live::new(home.path());
        let location = Location::Directory { path: "/archive".into() };
        let archive = Archive { id: OutletId(1), location, name: "one".into(), credentials: None };
        live.record(Labels::default(), Body::ArchiveSet(ArchiveSet { by: person(), archive }));
        Self { live, archive: Memory::default(), next: 0, _home: home }
    }

    /// Three calls with output, in two rounds.
    fn with_calls() -> Self {
        let mut copied = Self::new();
        for calls in [1, 2] {
            (0..calls).for_each(|_| copied.call("text".into()));
            copied.copy(3);
        }
        copied
    }

    fn call(&mut self, data: Vec<u8>) {
        let any = proptest::strategy::ValueTree::current(&any::<Index>().new_tree(&mut Default::default()).unwrap());
        self.live.take(Step::Request, any);
        let next = |live: &Live| live.state.history.calls().last().unwrap().next_labels();
        let labels = Labels { length: Some(data.len() as u32), ..next(&self.live) };
        self.live.record(labels, Body::Stdout(Chunk { data: data.into() }));
        let labels = Labels { outcome: Some(Status::Done), last: true, ..next(&self.live) };
        self.live.record(labels, Body::Finished(Finished::done(None)));
    }

    /// One round, in segments of at most this many events.
    fn copy(&mut self, stride: u64) {
        self.live.purge();
        let (reader, note) = (self.live.log.reader(), self.live.log.anchors().unwrap().checkpoint);
        let goal = reader.end().unwrap();
        while self.next < goal {
            let end = goal.min(self.next + stride);
            self.next = self.archive.store(reader, self.next..end, "one", note.as_deref().filter(|_| end == goal));
        }
    }

    fn against_its_checkpoint(&self) -> Trust {
        Trust { checkpoints: self.live.log.anchors().unwrap().checkpoint.into_iter().collect(), ..Trust::default() }
    }
}

fn bodies(reader: &Reader) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let events = (0..reader.end().unwrap()).map(|seq| reader.stored(seq).unwrap());
    events.map(|event| (event.header_bytes().into(), event.salt_and_body().map(|(_, body)| body.into()))).collect()
}

fn erased_calls(log: &ArchivedLog) -> Vec<Option<String>> {
    let mut reasons = Vec::new();
    let note = |row: crate::HistoryRow| {
        reasons.push(row.erased.map(|erased| erased.reason));
        Ok::<_, crate::Damage>(())
    };
    history(log, &Filter::default(), note).unwrap();
    reasons
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8, rng_seed: RngSeed::Fixed(7), max_shrink_iters: 50, ..ProptestConfig::default()
    })]

    #[test]
    fn however_a_log_is_cut_it_reads_back_the_same_with_its_erasures(steps in steps(), round in 9..60usize, stride in 1..30u64) {
        let mut copied = Copied::new();
        for part in steps.chunks(round) {
            for (step, pick) in part {
                copied.live.take(*step, *pick);
            }
            copied.copy(stride);
        }
        let first_key = Signer::new("log/first", &[0; 32]).verifier().clone();
        let found = copied.archive.verify(&Trust { keys: vec![first_key], ..copied.against_its_checkpoint() });
        prop_assert_eq!((found.damage, found.events, found.outside_records), (None, copied.next, 1));
        let log = copied.archive.unpack(false);
        prop_assert!(log.look(|state| *state == copied.live.state)?);
        prop_assert_eq!(bodies(log.reader()), bodies(copied.live.log.reader()));
        erased_calls(&copied.archive.unpack(true));
    }
}

#[test]
fn any_changed_byte_fails_and_names_its_object() {
    let Copied { archive, .. } = &Copied::with_calls();
    for (name, bytes) in &archive.0 {
        for place in (0..bytes.len()).step_by(23).chain([bytes.len() - 1]) {
            let found = archive.with(|all| all.get_mut(name).unwrap()[place] ^= 1).verify(&Trust::default());
            assert!(found.damage.as_ref().is_some_and(|damage| damage.contains(name)), "{name} at {place}: {found:?}");
        }
    }
}

#[test]
fn any_missing_object_is_named_but_the_newest_which_only_an_outside_record_shows() {
    let copied = Copied::with_calls();
    let newest = copied.archive.segments().unwrap().pop().unwrap().0;
    for name in copied.archive.0.keys() {
        let lacking = copied.archive.with(|all| drop(all.remove(name)));
        let found = lacking.verify(&Trust::default());
        if *name == newest {
            assert_eq!((found.ok, found.events, found.unsigned_events), (true, 5, 3));
            let survey = lacking.survey(&copied.against_its_checkpoint(), false);
            assert!(matches!(survey.outside[..], [Err(crate::Damage::Short { first: 5, last: 10, .. })]));
        } else {
            assert!(found.damage.as_ref().unwrap().contains(&format!("{name} is missing")), "{name}: {found:?}");
        }
    }
}

#[test]
fn a_segment_that_is_forged_with_a_fitting_hash_fails_at_the_next_checkpoint() {
    let copied = Copied::with_calls();
    let forged = |first: Seq, seq: Seq| {
        let (old, mut new) =
            (copied.live.log.reader().header(seq).unwrap(), copied.archive.0[&object_name(first)].clone());
        let place = memchr::memmem::find(&new, &old.digest.0).unwrap();
        new[place] ^= 1;
        new.truncate(new.len() - 32);
        new.extend(*blake3::hash(&new).as_bytes());
        copied.archive.with(|all| drop(all.insert(object_name(first), new))).verify(&Trust::default())
    };
    let (in_the_middle, at_the_end) = (forged(5, 6), forged(8, 9));
    let suspects = format!("from {} to {}", object_name(5), object_name(8));
    for found in [in_the_middle, at_the_end] {
        assert!(found.damage.unwrap().contains(&suspects) && found.events == 5);
    }
}

#[test]
fn a_log_cannot_be_passed_off_under_another_name_or_key() {
    let copied = Copied::with_calls();
    let (mut renamed, note) = (Memory::default(), copied.live.log.anchors().unwrap().checkpoint);
    renamed.store(copied.live.log.reader(), 0..copied.next, "two", note.as_deref());
    assert!(renamed.verify(&Trust::default()).damage.unwrap().contains("never gave itself the name two"));

    let (name, trust) = (LogName::first("two"), Trust::default());
    let reading = Reading { name: name.as_ref(), trust: &trust, ignore_erasures: false };
    let moved = Survey::take(&copied.archive, reading, &mut |_, _| {}).unwrap();
    assert!(matches!(moved.damage, Some(crate::Damage::Archive(Fault::Misplaced { first: 0, .. }))));
    let stranger = Trust { keys: vec![Signer::new("log/first", &[9; 32]).verifier().clone()], ..trust };
    assert!(copied.archive.verify(&stranger).damage.unwrap().contains("does not vouch"));
}

#[test]
fn content_may_expire_once_it_is_erased_and_before_that_costs_only_its_calls() {
    let mut copied = Copied::with_calls();
    let expired = |archive: &Memory| archive.with(|all| all.retain(|name, _| name.starts_with("log/")));
    let early = expired(&copied.archive).unpack(false);
    assert!(matches!(early.fault, Some(Fault::ContentMissing { seq: 2, .. })));
    assert_eq!(erased_calls(&early), vec![Some("not in the archive".to_owned()); 3]);

    copied.live.erase_all_that_may_go(false);
    copied.copy(3);
    let held = |archive: &Memory| {
        archive.verify(&Trust::default()).archive.map(|held| (held.erased_but_held, held.expired_objects))
    };
    assert_eq!((held(&copied.archive), held(&expired(&copied.archive))), (Some((9, 0)), Some((0, 7))));
    assert_eq!(erased_calls(&copied.archive.unpack(false)), vec![Some("old".to_owned()); 3]);
    assert_eq!(erased_calls(&copied.archive.unpack(true)), vec![None; 3]);
}

#[test]
fn a_segment_is_of_bounded_size_however_much_is_asked_for() {
    let mut copied = Copied::new();
    (0..20).for_each(|_| copied.call(vec![7; 1 << 20]));
    copied.copy(1000);
    assert_eq!(copied.archive.segments().unwrap().len(), 3);
    assert!(copied.archive.0.values().all(|bytes| bytes.len() < 9 << 20));
    assert_eq!(copied.archive.verify(&Trust::default()).events, 62);
}
