//! Measures the release build and its contenders, taking turns on one real sshd. `scripts/bench` runs it.
//!
//! Arguments choose sections. Without any, all of them run.

// A benchmark that cannot go on has nothing better to do than to panic.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod appends;
mod calls;
mod certificates;
mod contenders;
mod export;
mod fleet;
mod log;
mod parts;
mod ssh_door;
mod stdio;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;
mod times;
mod transfers;
mod witnesses;

use std::io::Write;

use times::{Times, shown};

const SECTIONS: &[(&str, fn())] = &[
    ("latency", calls::latency),
    ("relay", calls::latency_through_a_relay),
    ("crowd", calls::crowd),
    ("output", calls::output),
    ("transfers", transfers::run),
    ("ssh", ssh_door::run),
    ("appends", appends::run),
    ("parts", parts::run),
    ("log", || log::run(100_000)),
    ("million", || log::run(1_000_000)),
    ("hashing", log::verify_output),
    ("fleet", fleet::run),
    ("export", export::formats),
    ("sinks", export::dead_sinks),
    ("witnesses", witnesses::run),
    ("certificates", certificates::run),
];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no section `{unknown}`. Choose among: {}", names.join(", "));
        std::process::exit(2);
    }
    println!("| Work | sshledger | Others | Target |\n|---|---|---|---|");
    row("One sync on this disk, median / p99", sync_time().median_and_p99(), "");
    for (_, run) in SECTIONS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
        run();
    }
}

fn row(work: &str, ours: impl AsRef<str>, others: impl AsRef<str>) {
    println!("| {work} | {} | {} | |", ours.as_ref(), others.as_ref());
}

fn judged_row(work: &str, ours: impl AsRef<str>, others: impl AsRef<str>, target: &str, met: bool) {
    let verdict = if met { "met" } else { "**missed**" };
    println!("| {work} | {} | {} | {target}: {verdict} |", ours.as_ref(), others.as_ref());
}

fn sync_time() -> Times {
    let mut file = tempfile::tempfile().unwrap();
    Times::of(200, || file.write_all(&[0; 512]).and_then(|()| file.sync_data()).unwrap())
}
