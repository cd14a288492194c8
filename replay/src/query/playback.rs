//! A call or a session as a sequence of timed frames.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, SessionId, Stream, Time};
use sshledger_projections::Lookup;

use super::{QueryError, Rows, show::outline, the_one};
use crate::{Evidence, Filter, HistoryRow, Order, calls::ROWS_PER_LOCK, each_call, visit_output};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Frame {
    /// The frames up to the next of these are this call's.
    Call(Box<HistoryRow>),
    Output {
        time: Time,
        stream: Stream,
        base64: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Played {
    Call(CallId),
    Session(SessionId),
}

impl Played {
    pub fn call(self) -> Option<CallId> {
        if let Self::Call(id) = self { Some(id) } else { None }
    }
}

pub fn find(evidence: &impl Evidence, prefix: &str) -> Result<Played, QueryError> {
    let (call, calls) = evidence.look(|state| (state.call_by_prefix(prefix.trim()), state.history.calls().len()))?;
    let mut found = match call {
        Lookup::Several => return Ok(the_one("call or session", prefix, Lookup::Several)?),
        Lookup::One(id) => BTreeSet::from([Played::Call(id)]),
        Lookup::None => BTreeSet::new(),
    };
    if let Some(wanted) = SessionId::with_prefix(prefix.trim()) {
        for first in (0..calls).step_by(ROWS_PER_LOCK) {
            evidence.look(|state| {
                let sessions = state.history.calls().range(first..first + ROWS_PER_LOCK).map(|call| call.session);
                found.extend(sessions.filter(|id| wanted.contains(id)).map(Played::Session));
            })?;
        }
    }
    Ok(the_one("call or session", prefix, found.into_iter().collect())?)
}

/// Calls that ran side by side come one after the other, so that their output is not mixed.
pub fn frames(evidence: &impl Evidence, played: Played, rows: &Rows) -> Result<(), QueryError> {
    let filter = match played {
        Played::Call(id) => Filter { call: vec![id.to_string()], ..Filter::default() },
        Played::Session(id) => Filter { session: vec![id.to_string()], ..Filter::default() },
    };
    each_call(evidence, &filter, Order::OldestFirst, &mut |_, _| Ok(()), |found| {
        let (outline, reader) = (outline(evidence, found.call.id)?, evidence.reader());
        rows.send(&Frame::Call(Box::new(found.row)))?;
        if outline.erasure.is_some() {
            return Ok(());
        }
        let of = |stream| outline.chunks(stream).iter().map(move |chunk| (*chunk, stream));
        let mut chunks: Vec<_> = of(Stream::Stdout).chain(of(Stream::Stderr)).collect();
        chunks.sort_by_key(|(chunk, _)| chunk.seq);
        chunks.into_iter().try_for_each(|(chunk, stream)| {
            let time = reader.header(chunk.seq)?.time;
            visit_output(reader, &[chunk], 0..u64::MAX, |bytes| {
                Ok(rows.send(&Frame::Output { time, stream, base64: BASE64.encode(bytes) })?)
            })
        })
    })
    .map(drop)
}
