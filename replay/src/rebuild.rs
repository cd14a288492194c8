//! Folding a log into the projections.

use serde::{Deserialize, Serialize};
use sshledger_events::{Anchors, Body, Header, Reader, Sealing, Seq};
use sshledger_projections::State;

use crate::{
    Damage, Position,
    evidence::scan_headers,
    walk::{Record, Walk},
};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rebuilt {
    pub state: State,
    pub position: Position,
}

/// Reads headers and configuration, and no call's content. Fails unless the log extends its anchors.
pub fn rebuild(reader: &Reader, anchors: &Anchors) -> Result<Rebuilt, Damage> {
    Rebuilt::default().catch_up(reader, anchors, |_| ())
}

impl Rebuilt {
    /// As `rebuild`, for the events that follow. It fails too if an anchor is of fewer events than are folded already.
    pub fn catch_up(self, reader: &Reader, anchors: &Anchors, mut folded: impl FnMut(&State)) -> Result<Self, Damage> {
        let (Self { mut state, position }, mut walk) = (self, Walk::default());
        walk.expect_anchors(anchors)?;
        walk.resume(position);
        read(&mut walk, reader, Seq::MAX, |header, body| {
            state.apply(header, body);
            folded(&state);
            Ok::<_, Damage>(())
        })?;
        walk.finish()?;
        if let Some(sealing) = anchors.sealing.as_ref().filter(|sealing| walk.tail.next < sealing.end) {
            return Err(Damage::Short { first: walk.tail.next, last: sealing.end - 1, record: Record::SecretStore });
        }
        Ok(Self { state, position: walk.into_position() })
    }
}

impl Position {
    /// Walks on to the event `end`, and shows `visit` what the fold would take.
    pub fn advance<E: From<Damage>>(
        self,
        reader: &Reader,
        end: Seq,
        sealing: Option<Sealing>,
        visit: impl FnMut(&Header, Option<&Body>) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut walk = Walk::default();
        walk.sealing = sealing;
        walk.resume(self);
        read(&mut walk, reader, end, visit)?;
        if walk.tail.next < end {
            return Err(Damage::Short { first: walk.tail.next, last: end - 1, record: Record::Snapshot }.into());
        }
        Ok(walk.into_position())
    }
}

fn read<E: From<Damage>>(
    walk: &mut Walk,
    reader: &Reader,
    end: Seq,
    mut visit: impl FnMut(&Header, Option<&Body>) -> Result<(), E>,
) -> Result<(), E> {
    scan_headers(reader, walk.tail.next..end, |event| {
        let body = || reader.event(event.seq).map(|(_, body)| body);
        let header = walk.step(&event, |_| body())?;
        visit(&header, State::reads_body(header.kind).then(body).transpose().map_err(Damage::from)?.as_ref())
    })
}
