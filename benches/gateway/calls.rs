//! Commands: one at a time, many at once, and with much output.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use sshledger_test_hosts::Relay;

use crate::{
    Times,
    contenders::{Contender, gateway_to},
    judged_row, row,
    support::*,
};

/// Agents pause between calls, and what runs back to back has warmer caches than they ever see.
pub const PAUSE: Duration = Duration::from_millis(30);
pub const ROUND_TRIP: Duration = Duration::from_millis(40);
/// Each contender gets this many turns, so that a slow minute of the machine falls on all alike.
const TURNS: usize = 5;

pub fn host() -> Host {
    Host::builder().start().expect("an sshd")
}

/// Ours first, then OpenSSH, then the peers.
fn line_up(host: &Host, port: u16) -> (Gateway, Agent, Vec<Contender>) {
    let (gateway, agent) = gateway_to(host, port);
    let mut all = vec![Contender::over_http(&gateway, &agent), Contender::control_master(host, port)];
    all.extend(Contender::peers(host, port, 1));
    (gateway, agent, all)
}

fn in_turns(contenders: &[Contender], command: &str, calls_in_a_turn: usize) -> Vec<Times> {
    let mut times: Vec<Times> = contenders.iter().map(|_| Times::default()).collect();
    for _ in 0..TURNS {
        for (contender, times) in contenders.iter().zip(&mut times) {
            let run = |command| (contender.run)(command).unwrap_or_else(|error| panic!("{}: {error}", contender.name));
            run("true");
            for _ in 0..calls_in_a_turn {
                thread::sleep(PAUSE);
                times.add(|| run(command));
            }
        }
    }
    times
}

fn listed(contenders: &[Contender], figures: impl IntoIterator<Item = String>) -> String {
    let named = contenders.iter().zip(figures).map(|(contender, figure)| format!("{} {figure}", contender.name));
    named.collect::<Vec<_>>().join("; ")
}

fn memory(contenders: &[Contender], field: &str) -> String {
    listed(contenders, contenders.iter().map(|contender| format!("{} MiB", contender.status_mib(field))))
}

pub fn latency() {
    let host = host();
    let (gateway, agent, mut all) = line_up(&host, host.port());
    all.push(Contender::over_stdio(&gateway, &agent));
    let mut times = in_turns(&all, "true", 40);
    let (_, stdio) = all.pop().zip(times.pop()).unwrap();
    let (ours, ratio) = (&times[0], times[0].ratio_to(&times[1]));
    judged_row(
        "Warm `true`, 30 ms apart, median / p99",
        format!("{} ({ratio:.2} ×)", ours.median_and_p99()),
        listed(&all[1..], times[1..].iter().map(Times::median_and_p99)),
        "0.25 × ControlMaster, and p99 under its median",
        ratio <= 0.25 && ours.percentile(99) < times[1].percentile(50),
    );
    row("The same through `sshledger mcp`", stdio.median_and_p99(), "");
    let idle = all[0].status_mib("VmRSS:");
    judged_row("Memory, idle after those", format!("{idle} MiB"), memory(&all[2..], "VmRSS:"), "30 MiB", idle <= 30);
}

pub fn latency_through_a_relay() {
    let host = host();
    let relay = Relay::to(host.port());
    relay.set_round_trip(ROUND_TRIP);
    let (_gateway, _, all) = line_up(&host, relay.port());
    let times = in_turns(&all, "true", 10);
    let trips = times[0].percentile(50).div_duration_f64(ROUND_TRIP);
    judged_row(
        "Warm `true` over a 40 ms round trip, median",
        format!("{} ({trips:.2} round trips)", times[0].median()),
        listed(&all[1..], times[1..].iter().map(Times::median)),
        "1.1 round trips",
        trips <= 1.1,
    );
}

pub fn crowd() {
    const CALLERS: usize = 32;
    const CALLS_EACH: usize = 8;
    let host = host();
    let (gateway, agent) = gateway_to(&host, host.port());
    let (plain, its_agent) = gateway_to(&host, host.port());
    plain.cli(&["connection", "edit", "web", "--plain-exec"]);
    let mut all = vec![Contender::over_http(&gateway, &agent), Contender::over_http(&plain, &its_agent)];
    all.extend(Contender::peers(&host, host.port(), CALLERS));
    let mut totals = vec![(0, Duration::ZERO); all.len()];
    for turn in 0..=TURNS {
        for (contender, (done, time)) in all.iter().zip(&mut totals) {
            let started = Instant::now();
            let succeeded = at_once(CALLERS, || (0..CALLS_EACH).filter(|_| (contender.run)("true").is_ok()).count());
            // The first turn opens the links.
            if turn > 0 {
                (*done, *time) = (*done + succeeded, *time + started.elapsed());
            }
        }
    }
    let made = TURNS * CALLERS * CALLS_EACH;
    let rate = |(done, time): &(usize, Duration)| *done as f64 / time.as_secs_f64();
    let figure = |total: &(usize, Duration)| format!("{:.0}/s, {} of {made} failed", rate(total), made - total.0);
    let best_peer = totals[2..].iter().map(rate).fold(f64::NAN, f64::max);
    judged_row(
        "32 calls in flight on one host",
        format!("{} ({:.1} ×)", figure(&totals[0]), rate(&totals[0]) / best_peer),
        listed(&all[2..], totals[2..].iter().map(figure)),
        "2 × the best peer, with no error",
        rate(&totals[0]) >= 2.0 * best_peer && totals[0].0 == made,
    );
    row("The same with `--plain-exec`", format!("{} ({:.1} ×)", figure(&totals[1]), rate(&totals[1]) / best_peer), "");
}

/// The sum of what each thread gives.
fn at_once(threads: usize, work: impl Fn() -> usize + Sync) -> usize {
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(&work)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// A command that prints 64 MiB of lines of random text, which no store can compress much.
pub fn flood(host: &Host) -> String {
    let line = |_| format!("{:.127}\n", BASE64_STANDARD.encode(rand::random::<[u8; 96]>()));
    let file = host.home().join("flood");
    fs::write(&file, (0..(64 << 20) / 128).map(line).collect::<String>()).unwrap();
    format!("cat {}", file.display())
}

pub fn output() {
    let host = host();
    let (flood, (_gateway, _, all)) = (flood(&host), line_up(&host, host.port()));
    let times = in_turns(&all, &flood, 1);
    let ratio = times[0].ratio_to(&times[1]);
    judged_row(
        "64 MiB of output, median. The peers keep 1 MiB of it at most.",
        format!("{} ({ratio:.2} ×), all recorded and synced", times[0].median()),
        listed(&all[1..], times[1..].iter().map(Times::median)),
        "1.5 × ControlMaster",
        ratio <= 1.5,
    );
    row("Memory at peak, in those", format!("{} MiB", all[0].status_mib("VmHWM:")), memory(&all[2..], "VmHWM:"));

    let started = Instant::now();
    at_once(16, || (all[0].run)(&flood).map(|()| 1).unwrap());
    let (time, peak) = (crate::shown(started.elapsed()), all[0].status_mib("VmHWM:"));
    judged_row("16 such floods at once", format!("{time}, {peak} MiB at peak"), "", "150 MiB", peak <= 150);
}

/// The gateways take ten turns of 30 calls.
pub fn warm_calls<const N: usize>(gateways: &[(Gateway, Agent); N]) -> [Times; N] {
    let mut times = [(); N].map(|()| Times::default());
    for _ in 0..10 {
        for ((_, agent), times) in gateways.iter().zip(&mut times) {
            for _ in 0..30 {
                thread::sleep(PAUSE);
                times.add(|| crate::contenders::exec(agent, "true").unwrap());
            }
        }
    }
    times
}
