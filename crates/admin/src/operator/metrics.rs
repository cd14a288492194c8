//! The figures that a monitoring system is given, and the token that it needs for them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, CommitTimes, LogError, MetricsTokenSet, Status, Time};
use sshledger_ledger::Secret;
use sshledger_outlets::OutletStatus;

use super::{Operator, OperatorError};
use crate::Gateway;

#[derive(Debug, Serialize, Deserialize)]
pub struct MetricsToken {
    pub token: Option<Secret>,
}

pub struct Figures {
    pub is_recording: bool,
    pub events: u64,
    /// Since the gateway started.
    pub ended: BTreeMap<Status, u64>,
    pub open: BTreeMap<Status, u64>,
    /// Calls that wait for a person, and the age of the oldest.
    pub pending: u64,
    pub longest_wait: Duration,
    pub commits: CommitTimes,
    pub free_bytes: Option<u64>,
    pub outlets: Vec<OutletStatus>,
}

impl Operator {
    /// Ends the present token, and with `anew` gives another. Only its hash is kept.
    pub async fn set_metrics_token(&self, anew: bool) -> Result<MetricsToken, OperatorError> {
        let mut change = self.change().await;
        let token = anew.then(|| Secret::from(format!("sshm_{}", hex::encode(rand::random::<[u8; 24]>()))));
        let hash = token.as_ref().map(|token| blake3::hash(token.expose().as_bytes()).to_hex());
        let stored = hash.map(|hash| self.gateway.ledger.secrets.put(&hash.as_str())).transpose()?;
        change.commit(None, None, Body::MetricsTokenSet(MetricsTokenSet { by: self.by(), token: stored })).await?;
        Ok(MetricsToken { token })
    }
}

impl Gateway {
    /// None while there is no such token.
    pub fn is_metrics_token(&self, token: Option<&str>) -> Option<bool> {
        let stored = self.ledger.configuration().metrics_token?;
        Some(token.is_some_and(|token| self.identity.is_hash_of(stored, token)))
    }

    pub async fn figures(self: &Arc<Self>) -> Result<Figures, LogError> {
        let mut figures = Figures {
            outlets: self.outlets.status_of_all().await?,
            is_recording: self.engine.health().is_ok(),
            events: self.ledger.synced(),
            ended: self.ledger.lock().ended().clone(),
            open: BTreeMap::new(),
            pending: 0,
            longest_wait: Duration::ZERO,
            commits: self.ledger.commit_times(),
            free_bytes: self.ledger.home.free_bytes().ok(),
        };
        let guard = self.ledger.lock();
        for call in guard.state().open_calls() {
            *figures.open.entry(call.status).or_default() += 1;
            if call.is_pending() {
                figures.pending += 1;
                figures.longest_wait = figures.longest_wait.max(Time::now().since(call.requested_at));
            }
        }
        Ok(figures)
    }
}
