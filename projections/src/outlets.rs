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
    /// It is on this machine, so a checkpoint there is no outside anchor.
    pub is_local: bool,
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
            is_local: sink.kind == SinkKind::File,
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
            is_local: matches!(archive.location, Location::Directory { .. }),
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
