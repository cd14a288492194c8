//! How fast the log is exported, and what sinks that are down cost the calls.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    process::Stdio,
    thread,
    time::Instant,
};

use crate::{
    Times,
    calls::{PAUSE, host},
    contenders::{exec, gateway_to},
    judged_row,
    support::*,
};

const CALLS: u64 = 100_000;
/// Twice what one thread did on the machine of docs/performance.md.
const LEAST_OCSF_RATE: f64 = 268_000.0;
const TURNS: usize = 5;
const CALLS_IN_A_TURN: usize = 30;

pub fn formats() {
    let host = host();
    let (mut gateway, agent) = gateway_to(&host, host.port());
    let model = agent.exec("uname -a");
    gateway.stop();
    gateway.repeat_call(&model, CALLS);
    gateway.launch(gateway.command(&["serve"]));
    for format in ["ocsf", "cef", "jsonl"] {
        let started = Instant::now();
        let mut export = gateway.command(&["export", "--format", format]).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::with_capacity(1 << 20, export.stdout.take().unwrap());
        let sizes = std::iter::from_fn(|| Some(lines.skip_until(b'\n').unwrap()).filter(|bytes| *bytes > 0));
        let (records, bytes) = sizes.fold((0, 0), |(records, bytes), size| (records + 1, bytes + size));
        assert!(export.wait().unwrap().success() && records as u64 > CALLS);
        let rate = records as f64 / started.elapsed().as_secs_f64();
        let figure = format!("{rate:.0} records/s, of {} bytes each", bytes / records);
        let least = if format == "ocsf" { LEAST_OCSF_RATE } else { 100_000.0 };
        judged_row(
            &format!("`export --format {format}` of {CALLS} calls"),
            figure,
            "",
            &format!("{least}/s"),
            rate >= least,
        );
    }
}

/// Two gateways take turns. One has a sink whose port is closed, and one whose receiver never answers.
pub fn dead_sinks() {
    let host = host();
    let pair = [(); 2].map(|()| gateway_to(&host, host.port()));
    let [(with, _), (without, _)] = &pair;
    let (closed, silent) = (Gateway::stopped(), TcpListener::bind("127.0.0.1:0").unwrap());
    with.cli(&["sink", "add", "closed", "syslog", &format!("tcp://{}", closed.address)]);
    with.cli(&["sink", "add", "silent", "otlp", &format!("http://{}", silent.local_addr().unwrap())]);

    let mut times = [Times::default(), Times::default()];
    for _ in 0..TURNS {
        for ((_, agent), times) in pair.iter().zip(&mut times) {
            // These make the backlog.
            (0..10 * CALLS_IN_A_TURN).for_each(|_| drop(agent.call("list_connections", json!({}))));
            for _ in 0..CALLS_IN_A_TURN {
                thread::sleep(PAUSE);
                times.add(|| exec(agent, "true").unwrap());
            }
        }
    }
    let [memory, usual] = [with, without].map(|gateway| gateway.status_mib("RssAnon:"));
    let behind = with.rows(&["sink", "list"]).iter().map(|sink| sink["lagEvents"].as_u64().unwrap()).min().unwrap();
    judged_row(
        &format!("Warm `true` with two dead sinks {behind} events behind, median / p99"),
        times[0].median_and_p99(),
        format!("without them {}", times[1].median_and_p99()),
        "A median within a tenth",
        times[0].ratio_to(&times[1]) <= 1.1,
    );
    let (ours, theirs) = (format!("{memory} MiB"), format!("without them {usual} MiB"));
    judged_row("The gateway's own memory after those", ours, theirs, "Within 2 MiB", memory <= usual + 2);
}
