//! Telling a sink of its own removal, so that its receiver does not just fall silent.

use std::{sync::Arc, time::Duration};

use sshledger_events::{Body, SinkClosed, Time};
use sshledger_projections::KnownSink;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{SHUTDOWN_TIMEOUT, delivery};
use crate::Outlets;

const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
const GIVEN_UP_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(super) async fn run(outlets: Arc<Outlets>, removed: KnownSink, closing: CancellationToken) {
    let mut retry = FIRST_RETRY;
    while !notify(&outlets, &removed).await && closing.run_until_cancelled(sleep(retry)).await.is_some() {
        retry = LAST_RETRY.min(2 * retry);
    }
}

/// One attempt. True if no other is needed.
pub async fn notify(outlets: &Arc<Outlets>, KnownSink { sink, set_at }: &KnownSink) -> bool {
    let attempt = |first, time_limit| timeout(time_limit, delivery::once(Arc::clone(outlets), sink, first..set_at + 1));
    // What led up to the removal gets as long as it does when the gateway stops. The removal itself is sent regardless.
    let notified = match attempt(0, SHUTDOWN_TIMEOUT).await {
        Ok(outcome) => outcome.is_ok(),
        Err(_) => attempt(*set_at, NOTICE_TIMEOUT).await.is_ok_and(|outcome| outcome.is_ok()),
    };
    let ledger = outlets.ledger();
    if !notified && ledger.reader().header(*set_at).is_ok_and(|it| Time::now().since(it.time) < GIVEN_UP_AFTER) {
        return false;
    }
    let closed = SinkClosed { sink: sink.id, name: sink.name.clone(), notified };
    // If the log has failed or is closed, the next start tells the sink again.
    let _ = ledger.change().await.commit(Body::SinkClosed(closed)).await;
    true
}
