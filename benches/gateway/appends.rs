//! The log alone: many writers, each of which waits until its event is hashed, in the tree and synced.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sshledger_events::{Anchors, Body, Chunk, Labels, Log, Reader, Sealed, Signer, Time};
use tempfile::TempDir;
use tokio::{runtime::Runtime, task::JoinSet};

use crate::{judged_row, row};

const DURATION: Duration = Duration::from_secs(2);
const RUNS: usize = 5;

pub fn run() {
    row("Durable appends of 300 bytes, 1 writer", format!("{:.0}/s", rates(1)[RUNS / 2]), "");
    let [least, _, median, _, most] = rates(256);
    let figures = format!("{median:.0}/s, in runs from {least:.0} to {most:.0}");
    judged_row("The same with 256 writers", figures, "", "100,000/s", median >= 100_000.0);
}

/// The slowest first.
fn rates(writers: usize) -> [f64; RUNS] {
    let mut rates = [writers; RUNS].map(rate);
    rates.sort_by(f64::total_cmp);
    rates
}

/// Goes on with the log of a home that no gateway is writing. Its checkpoints are signed with a key of no use.
pub fn open(home: &std::path::Path) -> Log {
    let scratch = TempDir::new().unwrap();
    let reader = Reader::of_stopped(home, scratch.path()).unwrap();
    let rebuilt = sshledger_replay::rebuild(&reader, &Anchors::read(home).unwrap()).unwrap();
    Log::open(home, rebuilt.tail, Signer::new(&rebuilt.epochs[0].origin, &[0; 32])).unwrap()
}

fn rate(writers: usize) -> f64 {
    let home = TempDir::new().unwrap();
    Log::create(home.path(), Signer::new("bench", &[0; 32]), Time::now()).unwrap();
    let (log, started) = (Arc::new(open(home.path())), Instant::now());
    let writer = |log: Arc<Log>| async move {
        let (mut written, body) = (0, Body::Stdout(Chunk { data: rand::random::<[u8; 300]>().to_vec().into() }));
        while started.elapsed() < DURATION {
            log.append(Labels::default(), Sealed::new(&body), Time::now()).unwrap();
            log.sync().await.unwrap();
            written += 1;
        }
        written
    };
    let written: Vec<u64> = Runtime::new()
        .unwrap()
        .block_on(async { (0..writers).map(|_| writer(Arc::clone(&log))).collect::<JoinSet<_>>().join_all().await });
    written.iter().sum::<u64>() as f64 / started.elapsed().as_secs_f64()
}
