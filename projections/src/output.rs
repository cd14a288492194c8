//! Where each call's output is, so that a page of it is read without the rest.

use std::collections::HashMap;

use sshledger_events::{Header, Kind, Seq, Stream};

use crate::lists::{List, Lists};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkRef {
    pub seq: Seq,
    pub length: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutputIndex {
    /// Standard output and standard error, by the call's place in the history.
    streams: Vec<(List, List)>,
    chunks: Lists<ChunkRef>,
    /// What a call replaced in a file. It is in no stream, so nothing that reads output comes upon it.
    replaced: HashMap<usize, Seq>,
}

impl OutputIndex {
    pub(crate) fn chunks(&self, slot: usize, stream: Stream) -> Vec<ChunkRef> {
        let (stdout, stderr) = self.streams.get(slot).copied().unwrap_or_default();
        self.chunks.items(if stream == Stream::Stdout { stdout } else { stderr })
    }

    pub(crate) fn replaced(&self, slot: usize) -> Option<Seq> {
        self.replaced.get(&slot).copied()
    }

    pub(crate) fn apply(&mut self, slot: usize, header: &Header) {
        let Some(length) = header.labels.length else { return };
        if header.kind == Kind::Replaced {
            self.replaced.insert(slot, header.seq);
            return;
        }
        if self.streams.len() <= slot {
            self.streams.resize(slot + 1, Default::default());
        }
        let (stdout, stderr) = &mut self.streams[slot];
        let list = if header.kind == Kind::Stderr { stderr } else { stdout };
        self.chunks.push(list, ChunkRef { seq: header.seq, length });
    }
}
