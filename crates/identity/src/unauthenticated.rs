//! Requests without a valid token. They are counted and recorded once a minute, so they cannot fill the log.

use std::{net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{Labels, StrangersRefused, Time};
use sshledger_ledger::Entry;
use tokio_util::sync::CancellationToken;

use crate::Identity;

const INTERVAL: Duration = Duration::from_secs(60);
const ADDRESSES_KEPT: usize = 16;

#[derive(Default)]
pub(crate) struct Unauthenticated(Mutex<Option<StrangersRefused>>);

impl Identity {
    pub fn count_unauthenticated(&self, address: IpAddr) {
        let mut summary = self.unauthenticated.0.lock();
        let summary =
            summary.get_or_insert_with(|| StrangersRefused { count: 0, since: Time::now(), addresses: Vec::new() });
        summary.count += 1;
        let address = address.to_string();
        if summary.addresses.len() < ADDRESSES_KEPT && !summary.addresses.contains(&address) {
            summary.addresses.push(address);
        }
    }

    /// Runs until `closing` fires.
    pub async fn record_unauthenticated(self: Arc<Self>, closing: CancellationToken) {
        while !closing.is_cancelled() {
            closing.run_until_cancelled(tokio::time::sleep(INTERVAL)).await;
            let summary = self.unauthenticated.0.lock().take();
            if summary.is_some_and(|summary| {
                self.ledger.lock().record(Labels::default(), Entry::StrangersRefused(summary)).is_err()
            }) {
                return;
            }
        }
    }
}
