//! What sinks and archives have in common: each takes the log's events, in order, to a place outside the gateway.

use serde::{Deserialize, Serialize};
use sshledger_events::{Archive, Location, OutletId, Seq, Sink, SinkKind};

use crate::Configuration;

#[derive(Clone, Debug, PartialEq)]
pub struct Outlet {
    pub id: OutletId,
    /// `sink` or `archive`, which is also the command that lists it.
    pub kind: &'static str,
    pub name: String,
    pub address: String,
    /// The first event that it gets.
    pub first: Seq,
    pub takes_output: bool,
    /// The URL of its server. None for a file, a directory, and Amazon's S3.
    pub server: Option<String>,
    /// It is a file or a directory on this machine.
    pub is_path: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownSink {
    pub sink: Sink,
    /// The event that last added or resumed it.
    pub set_at: Seq,
}

impl From<&Sink> for Outlet {
    fn from(sink: &Sink) -> Self {
        Self {
            id: sink.id,
            kind: "sink",
            name: sink.name.clone(),
            address: sink.address.clone(),
            first: sink.first,
            takes_output: sink.output,
            server: (sink.kind != SinkKind::File).then(|| sink.address.clone()),
            is_path: sink.kind == SinkKind::File,
        }
    }
}

impl From<&Archive> for Outlet {
    fn from(archive: &Archive) -> Self {
        Self {
            id: archive.id,
            kind: "archive",
            name: archive.id.to_string(),
            address: format!("{}/{}", archive.location, archive.name),
            first: 0,
            takes_output: true,
            server: if let Location::S3 { endpoint, .. } = &archive.location { endpoint.clone() } else { None },
            is_path: matches!(archive.location, Location::Directory { .. }),
        }
    }
}

impl Configuration {
    pub fn outlets(&self) -> Vec<Outlet> {
        let mut outlets: Vec<Outlet> = self.sinks.values().map(|known| (&known.sink).into()).collect();
        outlets.sort_by(|one, other| one.name.cmp(&other.name));
        outlets.extend(self.archives.iter().map(Outlet::from));
        outlets
    }
}
