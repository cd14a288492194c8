//! What witnesses cost a call.

use std::net::TcpListener;

use sshledger_events::Cosigner;

use crate::{
    calls::{host, warm_calls},
    contenders::gateway_to,
    judged_row, row,
    support::*,
};

pub fn run() {
    let host = host();
    let all = [(); 3].map(|()| gateway_to(&host, host.port()));
    let [_, (with, _), (demanding, _)] = &all;
    let (_live, _needed) = (Witness::of(with, "live"), Witness::of(demanding, "needed"));
    let (silent, key) = (TcpListener::bind("127.0.0.1:0").unwrap(), Cosigner::new("silent", &[1; 32]).public);
    with.cli(&[
        "witness",
        "add",
        "silent",
        &format!("http://{}", silent.local_addr().unwrap()),
        "--key",
        &key.to_string(),
    ]);
    demanding.cli(&["connection", "edit", "web", "--witnessed"]);

    let [without, with, demanding] = &warm_calls(&all);
    judged_row(
        "Warm `true` with one live witness and one that never answers, median / p99",
        with.median_and_p99(),
        format!("without them {}", without.median_and_p99()),
        "A median within a tenth",
        with.ratio_to(without) <= 1.1,
    );
    row("The same on a `--witnessed` connection, with its witness on this machine", demanding.median_and_p99(), "");
}
