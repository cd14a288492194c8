//! The log alone: many writers, each of which waits until its event is hashed, in the tree and synced.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fjall::{Database, PersistMode};
use sshledger_events::{Body, Chunk, Labels, Log, Sealed, Signer, Time};
use tempfile::TempDir;
use tokio::{runtime::Runtime, task::JoinSet};

use crate::{judged_row, row, support::open_log};

const DURATION: Duration = Duration::from_secs(2);
const RUNS: usize = 5;
const WRITERS: usize = 256;

pub fn run() {
    row("Durable appends of 300 bytes, 1 writer", format!("{:.0}/s", rates(|| rate(1))[RUNS / 2]), "");
    let [least, _, median, _, most] = rates(|| rate(WRITERS));
    let figures = format!("{median:.0}/s, in runs from {least:.0} to {most:.0}");
    let bare = rates(bare_rate)[RUNS / 2];
    let work = format!("The same with {WRITERS} writers");
    judged_row(&work, figures, format!("bare fjall {bare:.0}/s"), "Half of bare fjall's rate", median >= bare / 2.0);
}

/// The slowest first.
fn rates(rate: impl Fn() -> f64) -> [f64; RUNS] {
    let mut rates = [(); RUNS].map(|()| rate());
    rates.sort_by(f64::total_cmp);
    rates
}

/// Synced batches of a header and a body for each writer, in two keyspaces, with nothing encoded or hashed.
fn bare_rate() -> f64 {
    let directory = TempDir::new().unwrap();
    let database = Database::builder(directory.path()).open().unwrap();
    let [headers, bodies] = ["headers", "bodies"].map(|name| database.keyspace(name, Default::default).unwrap());
    let (header, body) = (rand::random::<[u8; 64]>(), rand::random::<[u8; 330]>());
    let (mut written, started) = (0_u64, Instant::now());
    while started.elapsed() < DURATION {
        let mut batch = database.batch().durability(Some(PersistMode::SyncData));
        for _ in 0..WRITERS {
            batch.insert(&headers, written.to_be_bytes(), header);
            batch.insert(&bodies, written.to_be_bytes(), body);
            written += 1;
        }
        batch.commit().unwrap();
    }
    written as f64 / started.elapsed().as_secs_f64()
}

fn rate(writers: usize) -> f64 {
    let home = TempDir::new().unwrap();
    Log::create(home.path(), Signer::new("bench", &[0; 32]), Time::now()).unwrap();
    let (log, started) = (Arc::new(open_log(home.path())), Instant::now());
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
