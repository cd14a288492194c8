//! What expiry, `doctor`, the metrics and the console are told of a sink, an archive or a witness.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::{LogError, OutletId, Seq, Time};
use sshledger_ledger::blocking;
use sshledger_projections::Outlet;

use crate::Outlets;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutletStatus {
    pub id: OutletId,
    /// `sink`, `archive` or `witness`.
    pub kind: String,
    pub name: String,
    pub address: String,
    pub local: bool,
    pub output: bool,
    /// Every event before this one is known to have arrived.
    pub next: Seq,
    /// Events that are still to be sent, and the age of the oldest.
    pub lag_events: u64,
    pub lag_seconds: u64,
    pub anchor: Option<Anchor>,
    pub trouble: Option<Trouble>,
    pub rejected: Option<Rejections>,
    /// A witness has cosigned events that this log does not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fork: bool,
}

/// The latest checkpoint that was delivered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub origin: String,
    pub size: u64,
    pub at: Time,
    /// Its receiver is not this machine.
    #[serde(default)]
    pub outside: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub error: String,
    pub since: Time,
    /// A person must act.
    pub paused: bool,
}

/// Records that the receiver refused for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejections {
    pub count: u64,
    pub last_id: String,
    pub last_error: String,
    /// Of the latest hundred, oldest first.
    #[serde(default)]
    pub ids: Vec<String>,
}

impl OutletStatus {
    pub fn state(&self) -> &'static str {
        match &self.trouble {
            _ if self.fork => "FORK",
            Some(trouble) if trouble.paused => "paused",
            Some(_) => "failing",
            None => "ok",
        }
    }

    /// The latest checkpoint that has left this machine.
    pub fn outside_anchor(outlets: &[Self]) -> Option<(&Self, &Anchor)> {
        let anchors = outlets.iter().filter_map(|outlet| Some((outlet, outlet.anchor.as_ref()?)));
        anchors.filter(|(_, anchor)| anchor.outside).max_by_key(|(_, anchor)| anchor.at)
    }
}

impl Outlets {
    /// Of the sinks and archives.
    pub async fn status(self: &Arc<Self>) -> Result<Vec<OutletStatus>, LogError> {
        let (outlets, all) = (Arc::clone(self), self.ledger.configuration().outlets());
        blocking(move || all.into_iter().map(|outlet| outlets.status_of(outlet)).collect()).await
    }

    pub async fn status_of_witnesses(self: &Arc<Self>) -> Result<Vec<OutletStatus>, LogError> {
        let (outlets, configuration) = (Arc::clone(self), self.ledger.configuration());
        blocking(move || configuration.witnesses.iter().map(|witness| outlets.status_of_witness(witness)).collect())
            .await
    }

    pub async fn status_of_all(self: &Arc<Self>) -> Result<Vec<OutletStatus>, LogError> {
        Ok([self.status().await?, self.status_of_witnesses().await?].concat())
    }

    /// How many events there are from `next` on, and the age of the first in seconds.
    pub(crate) fn lag(&self, next: Seq) -> Result<(u64, u64), LogError> {
        let events = self.ledger.synced().saturating_sub(next);
        let oldest = (events > 0).then(|| self.ledger.reader().header(next)).transpose()?;
        Ok((events, oldest.map_or(0, |oldest| Time::now().since(oldest.time).as_secs())))
    }

    fn status_of(&self, outlet: Outlet) -> Result<OutletStatus, LogError> {
        let progress = self.progress_of(&outlet)?;
        let (lag_events, lag_seconds) = self.lag(progress.sent)?;
        Ok(OutletStatus {
            id: outlet.id,
            kind: outlet.kind.into(),
            name: outlet.name,
            address: outlet.address,
            local: outlet.is_path,
            output: outlet.takes_output,
            next: progress.next,
            lag_events,
            lag_seconds,
            fork: false,
            anchor: progress.anchor,
            trouble: progress.trouble,
            rejected: progress.rejected,
        })
    }
}
