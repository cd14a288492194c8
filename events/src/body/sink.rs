//! Sinks: receivers to which the log's events are delivered as they come. And who may fetch the metrics.

use serde::{Deserialize, Serialize};

use crate::{Actor, OutletId, SecretId, Seq, vocabulary::vocabulary};

vocabulary! {
    SinkKind {
        Syslog = 1 "syslog",
        Hec = 2 "hec",
        Otlp = 3 "otlp",
        File = 4 "file",
    }
}

vocabulary! {
    ExportFormat {
        Ocsf = 1 "ocsf",
        Cef = 2 "cef",
        Jsonl = 3 "jsonl",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sink {
    pub id: OutletId,
    pub name: String,
    pub kind: SinkKind,
    /// A URL, or the path of a file.
    pub address: String,
    pub format: ExportFormat,
    /// It gets the chunks of output too.
    pub output: bool,
    /// The first event that it gets.
    pub first: Seq,
    /// Where its token is kept.
    pub token: Option<SecretId>,
    /// The header that has the token as it is, in place of the receiver's usual `Authorization`.
    pub token_header: Option<String>,
    /// Certificates in PEM, which are trusted in place of the system's.
    pub authorities: Option<String>,
    /// The gateway's own chain in PEM, for a receiver that asks for one, and where its private key is kept.
    pub certificate: Option<String>,
    pub key: Option<SecretId>,
    /// Splunk's, where it is not the token's default.
    pub index: Option<String>,
}

/// A sink was added or resumed, and is now as given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkSet {
    pub by: Actor,
    pub sink: Sink,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkRemoved {
    pub by: Actor,
    pub sink: OutletId,
    pub name: String,
    /// Its secrets are kept, and this event is offered to it, until a `sink_closed`. False in format 1.
    #[serde(default)]
    pub notify: bool,
}

/// A removed sink is no longer contacted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkClosed {
    pub sink: OutletId,
    pub name: String,
    /// Otherwise it could not be reached, and does not know of its removal.
    pub notified: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MetricsTokenSet {
    pub by: Actor,
    /// Where its hash is kept. Absent where it was revoked.
    pub token: Option<SecretId>,
}
