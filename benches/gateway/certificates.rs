//! What logging in with a certificate costs a warm call.

use crate::{
    calls::{host, warm_calls},
    contenders::gateway_to,
    judged_row,
};

pub fn run() {
    let host = host();
    let all = [(); 2].map(|()| gateway_to(&host, host.port()));
    let [_, (certified, _)] = &all;
    host.authorize(certified.row(&["ca"])["authorizedKeys"].as_str().unwrap());
    certified.cli(&["connection", "edit", "web", "--ca"]);
    let [by_key, by_certificate] = warm_calls(&all);
    judged_row(
        "Warm `true` on a connection with `--ca`, median / p99",
        by_certificate.median_and_p99(),
        format!("with a key {}", by_key.median_and_p99()),
        "A median within a tenth",
        by_certificate.ratio_to(&by_key) <= 1.1,
    );
}
