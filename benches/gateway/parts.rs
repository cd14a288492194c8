//! The steps that every event goes through, each alone on one thread.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use sshledger_events::{
    AgentId, Body, CallId, Chunk, Header, Kind, Labels, Sealed, SessionId, Signer, Status, Time, Tool, Tree,
};
use sshledger_projections::State;

use crate::row;

const DURATION: Duration = Duration::from_millis(500);

pub fn run() {
    let chunk = |length| Body::Stdout(Chunk { data: rand::random_iter().take(length).collect::<Vec<u8>>().into() });
    let (small, large) = (chunk(300), chunk(256 << 10));
    let sealing = [each(|| Sealed::new(&small)), each(|| Sealed::new(&large))];
    row("Encoding, salting and hashing a body of 300 bytes, and of 256 KiB", sealing.join(", "), "");

    let (agent, session) = (Some(AgentId(1)), Some(SessionId(1)));
    let labels =
        Labels { agent, session, tool: Some(Tool::Exec), outcome: Some(Status::Done), last: true, ..Labels::default() };
    let mut header =
        Header { seq: 0, time: Time::now(), kind: Kind::Requested, labels, digest: Sealed::new(&small).digest() };
    let (bytes, mut tree) = (header.encode(), Tree::default());
    let steps = [each(|| header.encode()), each(|| Header::decode(&bytes).unwrap()), each(|| tree.push(&bytes))];
    row("Encoding a header, decoding it, adding it to the tree", steps.join(", "), "");

    let mut state = State::default();
    let folding = each(|| {
        (header.seq, header.labels.call) = (header.seq + 1, Some(CallId::fresh(|_| false)));
        state.apply(&header, None);
    });
    assert!(state.outline(header.labels.call.unwrap()).is_some());
    row("Folding a call's first event", folding, "");

    let signer = Signer::new("bench", &[0; 32]);
    row("Signing a checkpoint", each(|| signer.sign("bench\n1\nAAAA\n")), "");
}

/// The mean time of the work.
fn each<T>(mut work: impl FnMut() -> T) -> String {
    const RUNS_BETWEEN_LOOKS: u32 = 100;
    let (started, mut runs) = (Instant::now(), 0);
    while started.elapsed() < DURATION {
        (0..RUNS_BETWEEN_LOOKS).for_each(|_| drop(black_box(work())));
        runs += RUNS_BETWEEN_LOOKS;
    }
    format!("{:.2} µs", started.elapsed().as_secs_f64() * 1e6 / f64::from(runs))
}
