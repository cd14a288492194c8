//! A call or a session as a sequence of timed frames.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::{CallId, SessionId, Stream, Time};
use sshledger_projections::Lookup;

use super::{QueryError, Rows, show::outline, the_one};
use crate::{Evidence, Filter, HistoryRow, Order, each_call, visit_output};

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
    let (calls, sessions) = (CallId::with_prefix(prefix.trim()), SessionId::with_prefix(prefix.trim()));
    let found: Lookup<Played> = evidence.look(|state| {
        let mut found = BTreeSet::new();
        for call in state.history.calls() {
            found.extend(calls.as_ref().filter(|ids| ids.contains(&call.id)).map(|_| Played::Call(call.id)));
            let in_session = sessions.as_ref().filter(|ids| ids.contains(&call.session));
            found.extend(in_session.map(|_| Played::Session(call.session)));
        }
        if let Lookup::One(job) = state.jobs.by_prefix(prefix.trim()) {
            found.extend(state.jobs.get(job).map(|job| Played::Call(job.call)));
        }
        found.into_iter().collect()
    })?;
    Ok(the_one("call or session", prefix, found)?)
}

/// Calls that ran side by side come one after the other, so that their output is not mixed.
pub fn frames(evidence: &impl Evidence, played: Played, rows: &Rows) -> Result<(), QueryError> {
    let filter = match played {
        Played::Call(id) => Filter { call: Some(id.to_string()), ..Filter::default() },
        Played::Session(id) => Filter { session: Some(id.to_string()), ..Filter::default() },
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
}
