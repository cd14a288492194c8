//! Folding a log into the projections.

use sshledger_events::{Anchors, Reader, Seq, Tail};
use sshledger_projections::State;

use crate::{
    Damage, Epoch,
    walk::{Record, Walk},
};

pub struct Rebuilt {
    pub state: State,
    pub tail: Tail,
    /// Never empty.
    pub epochs: Vec<Epoch>,
}

/// Reads headers and configuration, and no call's content. Fails unless the log extends its anchors.
pub fn rebuild(reader: &Reader, anchors: &Anchors) -> Result<Rebuilt, Damage> {
    let (mut walk, mut state) = (Walk::default(), State::default());
    walk.expect_anchors(anchors)?;
    reader.scan_headers(0..Seq::MAX, |event| {
        let body = || reader.event(event.seq).map(|(_, body)| body);
        let header = walk.step(&event, |_| body())?;
        state.apply(&header, State::reads_body(header.kind).then(body).transpose()?.as_ref());
        Ok::<_, Damage>(())
    })?;
    walk.finish()?;
    if let Some(sealing) = anchors.sealing.as_ref().filter(|sealing| walk.tail.next < sealing.end) {
        return Err(Damage::Short { first: walk.tail.next, last: sealing.end - 1, record: Record::SecretStore });
    }
    Ok(Rebuilt { state, tail: walk.tail, epochs: walk.epochs })
}
