//! A home with a long past: one real call, written again many times under new ids.

use std::{
    fs,
    io::Write,
    process::Command,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use crate::{
    Times,
    calls::{PAUSE, flood, host},
    contenders::{exec, gateway_to},
    judged_row, row, shown,
    support::*,
};

/// The calls, time and memory of the smallest log, against which a larger one is judged.
static FIRST_START: OnceLock<(u64, Duration, u64)> = OnceLock::new();

pub fn run(calls: u64) {
    let host = host();
    let (mut gateway, agent) = gateway_to(&host, host.port());
    let model = agent.exec("uname -a");
    let on_a_new_log = warm_calls(&agent);
    gateway.stop();
    let events = gateway.repeat_call(&model, calls);
    let work = |what: &str| format!("{calls} calls: {what}");

    let (time, peak) = start(&mut gateway);
    row(&work("start without a snapshot"), format!("{}, {peak} MiB at peak", shown(time)), "");
    gateway.wait_for_a_snapshot();
    gateway.stop();
    // The most that a start has to replay.
    gateway.pad_log(EVENTS_BETWEEN_SNAPSHOTS - 100);
    let (time, _) = start(&mut gateway);
    wait_until("the older events are checked", || gateway.trace().contains("before the snapshot match the tree"));
    let peak = gateway.peak_memory_mib();
    let figures = format!("{}, {peak} MiB at peak", shown(time));
    match *FIRST_START.get_or_init(|| (calls, time, peak)) {
        (fewer, its_time, its_peak) if fewer < calls => {
            let in_bounds = time <= its_time.mul_f64(1.5) && 2 * peak <= 3 * its_peak && peak < 80;
            judged_row(&work("start"), figures, "", &format!("1.5 × that of {fewer} calls, and 80 MiB"), in_bounds);
        }
        _ => judged_row(&work("start"), figures, "", "80 MiB", peak < 80),
    }

    let page = Agent::on_web(json!({"outputId": id(&model)}));
    let look_ups = [
        Times::of(9, || drop(gateway.cli(&["history"]))),
        Times::of(9, || drop(gateway.cli(&["show", id(&model)]))),
        Times::of(9, || assert!(agent.call("exec_output", page.clone())["content"].is_string())),
    ];
    judged_row(
        &work("`history`, `show` of the oldest, a page of its output"),
        look_ups.each_ref().map(Times::median).join(", "),
        "",
        "50 ms each",
        look_ups.iter().all(|times| times.percentile(50) <= Duration::from_millis(50)),
    );
    let (now, before) = (warm_calls(&agent).median(), on_a_new_log.median());
    row(&work("a warm `true`"), format!("{now}, and {before} on the new log"), "");

    let started = Instant::now();
    gateway.cli(&["verify"]);
    let rate = events as f64 / started.elapsed().as_secs_f64();
    judged_row(&work("`verify`"), format!("{rate:.0} events/s"), "", "500,000/s", rate >= 500_000.0);
}

fn start(gateway: &mut Gateway) -> (Duration, u64) {
    let started = Instant::now();
    gateway.launch(gateway.command(&["serve"]));
    (started.elapsed(), gateway.peak_memory_mib())
}

fn warm_calls(agent: &Agent) -> Times {
    let mut times = Times::default();
    for _ in 0..50 {
        thread::sleep(PAUSE);
        times.add(|| exec(agent, "true").unwrap());
    }
    times
}

/// `verify` on a log of 1 GiB of output, and `b3sum` on the same bytes in one file. Both are in the page cache.
pub fn verify_output() {
    let Some(b3sum) = require_program("b3sum") else { return };
    let host = host();
    let (flood, (gateway, agent)) = (flood(&host), gateway_to(&host, host.port()));
    let (part, mut file) = (fs::read(host.home().join("flood")).unwrap(), fs::File::create(host.path("all")).unwrap());
    for _ in 0..16 {
        exec(&agent, &flood).unwrap();
        file.write_all(&part).and_then(|()| file.sync_data()).unwrap();
    }
    let (mut ours, mut theirs) = (Times::default(), Times::default());
    for _ in 0..5 {
        ours.add(|| drop(gateway.cli(&["verify"])));
        theirs.add(|| assert!(Command::new(&b3sum).arg(host.path("all")).output().unwrap().status.success()));
    }
    let speed = theirs.ratio_to(&ours);
    judged_row(
        "`verify` of 1 GiB of output",
        format!("{} ({speed:.2} of the speed)", ours.median()),
        format!("b3sum {}", theirs.median()),
        "Half of b3sum's speed",
        speed >= 0.5,
    );
}
