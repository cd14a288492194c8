use std::{collections::BTreeMap, path::Path};

use tempfile::TempDir;

use super::{manifest::Manifest, *};
use crate::{Body, Checkpoint, Chunk, Labels, Sealed, Signer, Time};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

fn signer() -> Signer {
    Signer::new("sshledger/test", &[7; 32])
}

fn new_home() -> TempDir {
    let home = TempDir::new().unwrap();
    assert!(!Log::exists(home.path()));
    Log::create(home.path(), signer(), Time(1_000)).unwrap();
    home
}

fn tail(home: &Path) -> Tail {
    let mut tail = Tail::default();
    let visit = |event: crate::StoredEvent| {
        let header = event.header().unwrap();
        assert_eq!(header.seq, tail.next);
        event.body(&header).unwrap();
        tail.tree.push(event.header_bytes());
        (tail.next, tail.time) = (header.seq + 1, header.time);
        Ok::<_, LogError>(())
    };
    Reader::of_stopped(home, &std::env::temp_dir()).unwrap().scan(0..Seq::MAX, visit).unwrap();
    tail
}

fn chunk(data: impl Into<bytes::Bytes>) -> Body {
    Body::Stdout(Chunk { data: data.into() })
}

fn append(log: &Log, body: &Body, now: u64) -> crate::Header {
    log.append(Labels::default(), Sealed::new(body), Time(now)).unwrap()
}

fn files(directory: &Path) -> BTreeMap<PathBuf, blake3::Hash> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.insert(path.clone(), blake3::hash(&fs::read(path).unwrap()));
        }
    }
    found
}

#[test]
fn more_output_than_memory_holds_is_read_back_in_order_and_a_long_scan_can_be_left() {
    let home = new_home();
    let log = Log::open(home.path(), tail(home.path()), signer()).unwrap();
    for fill in 1..=160 {
        block_on(log.room()).unwrap();
        append(&log, &chunk(vec![fill; 256 << 10]), 2_000);
    }
    block_on(log.sync()).unwrap();
    let mut seen = Vec::new();
    let left = log.reader().scan(1..Seq::MAX, |event| {
        seen.push(event.body(&event.header().unwrap()).unwrap().output().unwrap()[0]);
        assert_eq!(event.leaf(), crate::Tree::leaf(event.header_bytes()));
        if event.seq < 100 { Ok(()) } else { Err(LogError::Closed) }
    });
    assert!(matches!(left, Err(LogError::Closed)));
    assert_eq!(seen, (1..=100).collect::<Vec<u8>>());
    drop(log);
    assert_eq!(tail(home.path()).next, 161);
}

#[test]
fn a_synced_event_is_in_the_head_and_a_closed_log_is_signed() {
    let home = new_home();
    let log = Log::open(home.path(), tail(home.path()), signer()).unwrap();
    let header = append(&log, &chunk("hello"), 2_000);
    let receipt = block_on(log.sync()).unwrap();
    assert_eq!(log.reader().event(1).unwrap(), (header, chunk("hello")));
    assert_eq!(Anchors::read(home.path()).unwrap().head.unwrap().tree, receipt);

    append(&log, &chunk("never awaited"), 3_000);
    drop(log);
    let note = Anchors::read(home.path()).unwrap().checkpoint.unwrap();
    let signed: Checkpoint = signer().verifier().open(&note).unwrap().parse().unwrap();
    assert_eq!((signed.tree.size, signed.tree.root), (3, tail(home.path()).tree.root()));
}

#[test]
fn time_never_runs_backwards_even_across_a_restart() {
    let home = new_home();
    let log = Log::open(home.path(), tail(home.path()), signer()).unwrap();
    assert_eq!([5, 9_000, 10].map(|now| append(&log, &chunk("x"), now).time.0), [1_000, 9_000, 9_000]);
}

#[test]
fn equal_bodies_have_different_digests() {
    assert_ne!(Sealed::new(&chunk("yes")).digest(), Sealed::new(&chunk("yes")).digest());
}

#[test]
fn events_read_back_across_many_volumes_and_reading_changes_no_file() {
    let home = new_home();
    let log = Log::open_with_volumes_of(0, home.path(), tail(home.path()), signer()).unwrap();
    let bodies: Vec<Body> = (0..8).map(|n| chunk(vec![n; 3000 * usize::from(n)])).collect();
    for body in &bodies {
        append(&log, body, 0);
        block_on(log.sync()).unwrap();
    }
    for (seq, body) in (1..).zip(&bodies) {
        assert_eq!(&log.reader().event(seq).unwrap().1, body);
    }
    drop(log);
    assert_eq!(Manifest::read(home.path()).unwrap().volumes.len(), 9);

    let before = files(home.path());
    let tail = tail(home.path());
    assert_eq!((tail.next, files(home.path())), (9, before));
    assert_eq!(append(&Log::open(home.path(), tail, signer()).unwrap(), &chunk("more"), 0).seq, 9);
}

#[test]
fn a_log_that_failed_takes_no_more_events() {
    let home = new_home();
    let log = Log::open(home.path(), tail(home.path()), signer()).unwrap();
    fs::create_dir(home.path().join("checkpoint.new")).unwrap();
    append(&log, &chunk("x"), 0);
    assert!(block_on(log.failed()).to_string().contains("checkpoint"));
    assert!(log.close().is_err());
    assert!(log.append(Labels::default(), Sealed::new(&chunk("y")), Time(0)).is_err());
}

#[test]
fn a_newer_format_is_refused() {
    let home = new_home();
    let tail = tail(home.path());
    fs::write(Manifest::path(home.path()), r#"{"format": 99, "volumes": "elsewhere"}"#).unwrap();
    assert!(matches!(Log::open(home.path(), tail, signer()), Err(LogError::NewerFormat(99))));
}

#[test]
fn a_home_whose_volumes_were_deleted_is_not_taken_for_a_new_one() {
    let home = new_home();
    fs::remove_dir_all(home.path().join("log")).unwrap();
    assert!(Log::exists(home.path()));
}

/// Each large enough for a blob file, or small enough for a table, and with nothing to compress.
fn markers(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|n| (0..if n % 2 == 0 { 5000 } else { 64 }).map(|_| rand::random()).collect()).collect()
}

fn log_of(home: &Path, volume_bytes: u64, contents: &[Vec<u8>]) -> Log {
    let log = Log::open_with_volumes_of(volume_bytes, home, tail(home), signer()).unwrap();
    for content in contents {
        append(&log, &chunk(content.clone()), 0);
        block_on(log.sync()).unwrap();
    }
    log
}

fn with_bodies(reader: &Reader) -> Vec<Seq> {
    let mut found = Vec::new();
    let visit = |event: crate::StoredEvent| {
        found.extend(event.body(&event.header().unwrap()).ok().map(|_| event.seq));
        Ok::<_, LogError>(())
    };
    reader.scan(0..Seq::MAX, visit).unwrap();
    found
}

#[test]
fn a_purge_takes_only_the_named_content_and_merges_small_volumes() {
    let home = new_home();
    let log = log_of(home.path(), 0, &markers(6));
    log.purge(&[(0, 2), (5, 5)].into_iter().collect(), 7, &|| true).unwrap();
    assert_eq!(with_bodies(log.reader()), [0, 3, 4, 6]);
    assert!(manifest::entries_on_disk(home.path()).unwrap().len() <= 3);
    drop(log);
    assert_eq!(with_bodies(&Reader::of_stopped(home.path(), &std::env::temp_dir()).unwrap()), [0, 3, 4, 6]);
    assert_eq!(Manifest::read(home.path()).unwrap().purged, 7);
}

#[test]
fn a_purge_that_is_stopped_leaves_the_log_as_it_was_and_can_be_repeated() {
    let home = new_home();
    let (log, erased) = (log_of(home.path(), u64::MAX, &markers(3)), [(2, 2)].into_iter().collect());
    assert!(matches!(log.purge(&erased, 4, &|| false), Err(LogError::PurgeStopped)));
    assert_eq!((with_bodies(log.reader()), log.purged()), (vec![0, 1, 2, 3], 0));
    assert_eq!(manifest::entries_on_disk(home.path()).unwrap().len(), 2);
    log.purge(&erased, 4, &|| true).unwrap();
    assert_eq!((with_bodies(log.reader()), log.purged()), (vec![0, 1, 3], 4));
}

#[test]
fn a_scan_goes_on_through_a_purge_and_reaches_what_was_appended_before_it() {
    let home = new_home();
    let log = log_of(home.path(), u64::MAX, &vec![vec![7; 600_000]; 5]);
    let mut seen = Vec::new();
    let visit = |event: crate::StoredEvent| {
        if event.seq == 0 {
            append(&log, &chunk("stands for the erasure"), 0);
            block_on(log.sync()).unwrap();
            log.purge(&[(4, 4)].into_iter().collect(), 7, &|| true).unwrap();
        }
        seen.push(event.salt_and_body().is_some());
        Ok::<_, LogError>(())
    };
    log.reader().scan(0..Seq::MAX, visit).unwrap();
    assert_eq!(seen, [true, true, true, true, false, true, true]);
}

#[test]
fn a_manifest_that_cannot_be_written_fails_the_log_and_deletes_nothing() {
    let home = new_home();
    let log = log_of(home.path(), u64::MAX, &markers(3));
    let draft = Manifest::path(home.path()).with_added_extension("new");
    let block = || fs::create_dir_all(&draft).is_ok();
    assert!(log.purge(&[(2, 2)].into_iter().collect(), 4, &block).is_err());
    assert!(log.failure().is_some());
    drop(log);
    assert_eq!(tail(home.path()).next, 4);
}
