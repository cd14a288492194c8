//! The real pipeline, projections and log among simulated agents, people, hosts and faults. `docs/testing.md` tells
//! what is checked.

#![cfg(test)]
// Clippy allows these in test functions, and not in the functions that those call.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agents;
mod audit;
mod clock;
mod dice;
mod disk;
mod host;
mod machine;
mod notes;
mod people;
mod rulebook;
mod run;
mod scheduler;

use std::{
    collections::BTreeMap,
    io::Write,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
};

use parking_lot::Mutex;
use sshledger_events::{Body, Time};
use sshledger_replay::StoppedHome;

use self::{
    audit::{Audit, Event},
    machine::Machine,
    notes::Notes,
};

const SEEDS: Range<u64> = 0..2000;
/// A simulation that never comes to one of these has stopped trying something.
const EXPECTED: [&str; 30] = [
    "WriteLost",
    "WriteKept",
    "Signing",
    "Hang",
    "a kill",
    "a kill during the start",
    "a stop",
    "done",
    "read_file",
    "write_file",
    "file_changed",
    "job exited",
    "job cancelled",
    "job lost",
    "an erasure",
    "agent_revoked",
    "approval_expired",
    "cancelled",
    "connection_dropped",
    "denied_by_person",
    "denied_by_policy",
    "dependency_failed",
    "dropped_before_start",
    "halted",
    "idempotency_conflict",
    "interrupted",
    "rollout_stopped",
    "schedule_overdue",
    "target_changed",
    "timed_out",
];

fn in_simulated_time<T>(seed: u64, start: Time, work: impl Future<Output = T>) -> thread::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    drop(notes::take());
    dice::seed(seed);
    clock::set(start);
    scheduler::start(dice::one_of([0, 5, 25]));
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(work)));
    scheduler::end();
    outcome
}

fn furnished_home() -> tempfile::TempDir {
    in_simulated_time(0, clock::DAWN, Machine::furnished_home()).unwrap()
}

/// An error tells all that happened.
fn simulate(seed: u64, home: &Path) -> Result<(Vec<Event>, Notes), String> {
    let machine = Machine::with_copy_of(home);
    let state = in_simulated_time(seed, clock::DAWN.plus(machine::EXPIRY), run::play(&machine));
    let (notes, home) = (notes::take(), machine.into_home());
    let stopped = StoppedHome::open(home.path()).unwrap();
    let events = audit::events(&stopped, &notes);
    let check = |state| catch_unwind(AssertUnwindSafe(|| Audit::of(&events, &notes).check(&stopped, &state)));
    match state.and_then(check) {
        Ok(()) => Ok((events, notes)),
        Err(_) => Err(notes.diary.into_iter().chain(events.iter().map(describe)).collect::<Vec<_>>().join("\n")),
    }
}

fn describe((header, body): &Event) -> String {
    let (call, seconds) = (header.labels.call.map(|id| id.to_string()), header.time.since(clock::DAWN).as_secs_f64());
    let body = serde_json::to_string(body).unwrap();
    format!("{:4} {seconds:9.3} s {:16} {} {body:.150}", header.seq, call.unwrap_or_default(), header.kind)
}

/// One seed, or a range such as `0..50000`.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SSHLEDGER_SEEDS").ok()?;
    let number = |text: &str| text.trim().parse::<u64>().expect("SSHLEDGER_SEEDS is a number, or FIRST..END");
    Some(
        text.split_once("..")
            .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end)),
    )
}

#[test]
fn the_promise_holds_for_every_seed() {
    let (home, seeds) = (furnished_home(), chosen_seeds().unwrap_or(SEEDS));
    let (next, has_failed) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    let met = Mutex::new(BTreeMap::<String, usize>::new());
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds.end);
        for seed in seeds.take_while(|_| !has_failed.load(Ordering::Relaxed)) {
            let (events, mut notes) = simulate(seed, home.path()).unwrap_or_else(|story| {
                has_failed.store(true, Ordering::Relaxed);
                panic!("{story}\nSeed {seed} failed. Again: SSHLEDGER_SEEDS={seed} cargo test --workspace --lib seed")
            });
            for (_, body) in &events {
                match body {
                    Body::Finished(end) | Body::Interrupted(end) => {
                        notes.met(end.error.as_ref().map_or("done", |error| &error.code))
                    }
                    Body::JobEnded(end) => notes.met(format!("job {}", end.state)),
                    Body::Erased(_) => notes.met("an erasure"),
                    _ => {}
                }
            }
            let counts =
                notes.met.into_iter().chain([("events".into(), events.len()), ("runs".into(), notes.ran.len())]);
            counts.for_each(|(what, count)| *met.lock().entry(what).or_default() += count);
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work))));
    let met = met.into_inner();
    writeln!(std::io::stderr(), "seeds {seeds:?}: {met:?}").unwrap();
    let missed: Vec<_> = EXPECTED.into_iter().filter(|what| !met.contains_key(*what)).collect();
    assert!(seeds != SEEDS || missed.is_empty(), "no seed came to {missed:?}");
}

/// If this fails, look for a `select!` without `biased`, a `tokio::spawn`, or an order that depends on random ids.
#[test]
fn a_seed_gives_the_same_run_every_time() {
    let homes = [furnished_home(), furnished_home()];
    for seed in chosen_seeds().unwrap_or(SEEDS).take(20) {
        let [first, second] = homes.each_ref().map(|home| {
            let (events, _) = simulate(seed, home.path()).unwrap_or_else(|_| panic!("seed {seed} failed"));
            Vec::from_iter(events.into_iter().map(|(header, _)| (header.time, header.kind, header.labels.previous)))
        });
        assert!(first == second, "seed {seed} gave two runs");
    }
}
