//! Making a bundle of what a person named.

use std::{
    io,
    io::{BufWriter, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, Time};

use super::{LookupError, Outside, QueryError, Rows, find_call};
use crate::{Damage, Evidence, Filter, Selection, Verification, write_bundle};

const PIECE_BYTES: usize = 192 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct BundleOrder {
    pub calls: Vec<String>,
    pub connections: Vec<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub outside: Outside,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BundleRow {
    /// The next bytes of the file, in base64.
    Piece(String),
    Done(Box<Verification>),
}

impl BundleOrder {
    pub fn only_call(&self, evidence: &impl Evidence) -> Result<Option<CallId>, QueryError> {
        let [call] = &self.calls[..] else { return Ok(None) };
        find_call(evidence, call).map(Some)
    }

    pub fn fill(&self, evidence: &impl Evidence, rows: &Rows) -> Result<(), QueryError> {
        let (selection, trust) = (self.selection(evidence)?, self.outside.trust()?);
        let out = BufWriter::with_capacity(PIECE_BYTES, Pieces(rows));
        match write_bundle(evidence, &selection, &trust, out, &mut |done, all| Ok(rows.progress(done, all)?)) {
            Err(QueryError::Damage(damage @ Damage::Log(_))) if evidence.bundle().is_none() => Err(damage.into()),
            Err(QueryError::Damage(damage)) => Err(QueryError::Unbundlable(damage)),
            written => Ok(rows.send(&BundleRow::Done(Box::new(written?)))?),
        }
    }

    fn selection(&self, evidence: &impl Evidence) -> Result<Selection, QueryError> {
        let mut selection = Selection { since: self.since, until: self.until, ..Selection::default() };
        for named in &self.calls {
            let call = find_call(evidence, named)?;
            selection.calls.insert(call);
            // What a group ran, and who approved it, is in the calls of its hosts.
            evidence.look(|state| selection.calls.extend(state.fleet.members(call)))?;
        }
        let configuration = evidence.look(|state| state.configuration.clone())?;
        for wanted in &self.connections {
            // A name that was removed and given again stands for each connection that had it.
            let ids = Filter::connections_named(wanted, &configuration);
            if ids.is_empty() {
                return Err(LookupError::NotFound { kind: "connection", wanted: wanted.clone() }.into());
            }
            selection.connections.extend(ids);
        }
        Ok(selection)
    }
}

struct Pieces<'a, 'b>(&'a Rows<'b>);

impl Write for Pieces<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(&BundleRow::Piece(BASE64.encode(bytes))).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
