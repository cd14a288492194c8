//! Finding the request that a `notifications/cancelled` means.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rmcp::model::RequestId;
use sshledger_events::AgentId;
use tokio_util::sync::CancellationToken;

use super::handler::Visitor;

/// A cancellation travels on a connection of its own, and so can arrive before its request.
const EARLY_FOR: Duration = Duration::from_secs(5);
const EARLY_KEPT: usize = 256;

/// Request ids are unique only within a client. It is a hash, since a client chooses the length of its ids.
type RequestKey = (AgentId, blake3::Hash);

#[derive(Default)]
pub(super) struct InFlight(Mutex<Requests>);

#[derive(Default)]
struct Requests {
    open: HashMap<u64, (RequestKey, CancellationToken)>,
    /// Cancellations that found no request, oldest first.
    early: VecDeque<(RequestKey, Instant)>,
}

pub(super) struct Tracked<'a>(&'a InFlight, u64);

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        self.0.0.lock().open.remove(&self.1);
    }
}

fn key(visitor: &Visitor, request: &RequestId) -> RequestKey {
    (visitor.agent, blake3::hash(serde_json::json!([visitor.session, request]).to_string().as_bytes()))
}

impl InFlight {
    /// Does nothing if two clients without a session use the same id, since it could end the wrong command.
    pub fn cancel(&self, visitor: &Visitor, request: RequestId) {
        let (wanted, Requests { open, early }) = (key(visitor, &request), &mut *self.0.lock());
        let mut matching = open.values().filter(|(key, _)| *key == wanted);
        match (matching.next(), matching.next()) {
            (Some((_, cancelled)), None) => cancelled.cancel(),
            (None, _) if visitor.session.is_some() => {
                early.drain(..early.len().saturating_sub(EARLY_KEPT - 1));
                early.push_back((wanted, Instant::now()));
            }
            _ => {}
        }
    }

    pub fn track(&self, visitor: &Visitor, request: RequestId, cancelled: CancellationToken) -> Tracked<'_> {
        let (entry, key, mut requests) = (rand::random(), key(visitor, &request), self.0.lock());
        if let Some(place) = requests.early.iter().position(|(early, at)| *early == key && at.elapsed() < EARLY_FOR) {
            requests.early.remove(place);
            cancelled.cancel();
        }
        requests.open.insert(entry, (key, cancelled));
        Tracked(self, entry)
    }
}
