//! A transfer's one-time secret. It lives in memory only, from when the agent collects it until it is shown.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use sshledger_events::{AgentId, CallId, LogError, Time, TransferClaimed, TransferOffered};
use sshledger_ledger::CallStep;
use sshledger_ledger::{Dispatch, LedgerGuard, Live, Secret};
use tokio::sync::{mpsc, oneshot};

use crate::Engine;

/// A transfer that is ready, and waits for its URL to be used.
pub(super) struct Offer {
    pub(crate) lifetime: Duration,
    pub(crate) max_bytes: u64,
    pub(crate) bytes: Option<u64>,
    pub(crate) ticket: Option<Ticket>,
    pub(crate) attempts: oneshot::Sender<(Attempt, Dispatch)>,
}

#[derive(Clone)]
pub struct Ticket {
    pub secret: Secret,
    pub terms: TransferOffered,
}

/// What the holder of a secret came to do.
pub enum Attempt {
    Upload {
        announced: Option<u64>,
        content: BoxStream<'static, std::io::Result<Bytes>>,
    },
    /// Dropped unused if the download cannot begin.
    Download(oneshot::Sender<Outflow>),
    Other,
}

/// The blocks stop at the end of the file and at a failure alike. Only the call's outcome tells which.
pub struct Outflow {
    /// Unknown for a file that reports none.
    pub size: Option<u64>,
    pub blocks: mpsc::Receiver<Bytes>,
}

/// The transfers that wait for their URL to be used. It is locked after the ledger, never before.
#[derive(Default)]
pub(crate) struct Offers(pub(super) Mutex<HashMap<CallId, Offer>>);

/// Takes an offer back when its call no longer waits for it.
pub(super) struct Standing<'a>(&'a Offers, CallId);

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Offers {
    pub(super) fn make(&self, id: CallId, offer: Offer) -> Standing<'_> {
        self.0.lock().insert(id, offer);
        Standing(self, id)
    }

    pub fn is_open(&self, id: CallId, live: &Live) -> bool {
        !live.stop.is_cancelled() && self.0.lock().contains_key(&id)
    }

    /// Makes the secret at the first asking, and gives the same one again while it is unused. Only the agent that
    /// made the call gets it.
    pub fn collect_ticket(
        &self,
        guard: &mut LedgerGuard,
        id: CallId,
        agent: AgentId,
    ) -> Result<Option<Ticket>, LogError> {
        let is_collectable = guard.open_call(id).is_some_and(|call| call.agent == agent) && !guard.is_told_to_stop(id);
        let mut offers = self.0.lock();
        let (true, Some(offer)) = (is_collectable, offers.get_mut(&id)) else { return Ok(None) };
        if offer.ticket.is_none() {
            let expires_at = Time::now().plus(offer.lifetime);
            let terms = TransferOffered { expires_at, max_bytes: offer.max_bytes, bytes: offer.bytes };
            guard.step(id, None, CallStep::TransferOffered(terms.clone()))?;
            offer.ticket = Some(Ticket { secret: hex::encode(rand::random::<[u8; 32]>()).into(), terms });
        }
        Ok(offer.ticket.clone())
    }
}

impl Engine {
    /// Spends the secret on this attempt, and gives the agent whose call it is. None if the secret is not in force.
    pub fn claim_transfer(&self, id: CallId, secret: &str, from: SocketAddr, attempt: Attempt) -> Option<AgentId> {
        let mut guard = self.ledger.lock();
        let (call, mut offers) = (guard.open_call(id)?, self.offers.0.lock());
        let ticket = offers.get(&id)?.ticket.as_ref()?;
        // Hashes of this type compare in constant time.
        let is_right = blake3::hash(ticket.secret.expose().as_bytes()) == blake3::hash(secret.as_bytes());
        if !is_right || Time::now() >= ticket.terms.expires_at {
            return None;
        }
        let offer = offers.remove(&id)?;
        let dispatch = Dispatch::record_claim(&mut guard, id, TransferClaimed { address: from.to_string() }).ok()??;
        // If the call is just being stopped, its outcome says so.
        let _ = offer.attempts.send((attempt, dispatch));
        Some(call.agent)
    }
}
