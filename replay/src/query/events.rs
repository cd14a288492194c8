//! The log itself.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::{
    AgentId, Body, CallId, ConnectionId, EventError, Header, Kind, LogError, Seq, SessionId, Status, StoredEvent, Time,
    Tool,
};

use super::{KeyRow, QueryError, Rows};
use crate::Evidence;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub seq: Seq,
    pub time: Time,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<CallId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_id: Option<ConnectionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Tool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// The size of a chunk of output, whose body is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u32>,
    pub body: serde_json::Value,
}

/// The stored bytes, in base64.
#[derive(Debug, Serialize, Deserialize)]
pub struct RawEventRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub seq: Seq,
    pub header: String,
    pub salt: Option<String>,
    pub body: Option<String>,
}

impl EventRow {
    pub fn new(header: &Header, body: Option<&Body>) -> Self {
        let labels = header.labels;
        Self {
            gateway: None,
            seq: header.seq,
            time: header.time,
            kind: header.kind,
            call_id: labels.call,
            parent_id: labels.parent,
            connection_id: labels.connection,
            agent_id: labels.agent,
            session_id: labels.session,
            tool: labels.tool,
            status: labels.outcome,
            bytes: labels.length,
            body: serde_json::to_value(body).unwrap_or_default(),
        }
    }

    fn of(event: &StoredEvent) -> Result<Self, EventError> {
        let header = event.header()?;
        let has_body = header.labels.length.is_none() && event.salt_and_body().is_some();
        Ok(Self::new(&header, has_body.then(|| event.body(&header)).transpose()?.as_ref()))
    }
}

pub fn list(evidence: &impl Evidence, raw: bool, rows: &mut Rows) -> Result<(), QueryError> {
    // On a running gateway this syncs what is pending. A damaged head must not stop the listing.
    let _ = evidence.anchors();
    evidence.reader().scan(0..Seq::MAX, |event| {
        let gateway = evidence.gateway();
        if !raw {
            return Ok(rows.send(&EventRow { gateway, ..EventRow::of(&event).map_err(LogError::event(event.seq))? })?);
        }
        let (salt, body) = event.salt_and_body().map(|(salt, body)| (BASE64.encode(salt), BASE64.encode(body))).unzip();
        Ok(rows.send(&RawEventRow {
            gateway,
            seq: event.seq,
            header: BASE64.encode(event.header_bytes()),
            salt,
            body,
        })?)
    })
}

/// That of the last epoch.
pub fn key(evidence: &impl Evidence) -> Result<KeyRow, QueryError> {
    let seq = evidence.look(|state| state.epoch_start)?;
    match evidence.reader().event(seq)? {
        (_, Body::EpochStarted(epoch)) => {
            Ok(KeyRow { gateway: evidence.gateway(), origin: epoch.origin, key: epoch.key })
        }
        (header, _) => Err(LogError::Event { seq, cause: EventError::MalformedBody(header.kind) }.into()),
    }
}
