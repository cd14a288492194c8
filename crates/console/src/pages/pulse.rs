//! The event stream. It holds nothing back for a browser: one that is slow gets the latest pulse when it next reads.

use std::{convert::Infallible, time::Duration};

use axum::{
    response::{IntoResponse, Sse, sse::Event},
    routing::get,
};
use serde::Serialize;
use sshledger_admin::operator::Pulse;
use tokio::time::{Instant, sleep};

use super::{Routes, SignedIn};

const GATHER_TIME: Duration = Duration::from_millis(100);
/// Shows that the link is alive, and lets pages catch up with what changes without an event.
const BEAT_SECONDS: u64 = 5;

#[derive(Serialize)]
struct Message {
    #[serde(flatten)]
    pulse: Pulse,
    beat: u64,
}

pub fn routes() -> Routes {
    Routes::new().route("/pulse", get(stream))
}

/// It ends with the sign-in, or with the gateway.
async fn stream(SignedIn { operator, .. }: SignedIn) -> impl IntoResponse {
    let start = Instant::now();
    let pulses = futures::stream::unfold((operator, None), move |(operator, sent)| async move {
        let beat = || start.elapsed().as_secs() / BEAT_SECONDS;
        while sent.is_some() {
            sleep(GATHER_TIME).await;
            if sent != Some((operator.counts()?, beat())) {
                break;
            }
        }
        let message = Message { pulse: operator.pulse().await.ok()?, beat: beat() };
        let event = Event::default().json_data(&message).ok()?;
        Some((Ok::<_, Infallible>(event), (operator, Some((message.pulse.counts, message.beat)))))
    });
    // nginx would otherwise gather the events.
    ([("x-accel-buffering", "no")], Sse::new(pulses))
}
