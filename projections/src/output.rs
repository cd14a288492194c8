//! Where each call's output is, so that a page of it is read without the rest.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use sshledger_events::{Header, Kind, Seq, Stream};

use crate::paged::{AnyPages, List, Lists, Table};

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ChunkRef {
    pub seq: Seq,
    pub length: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutputIndex {
    /// By the call's place in the history.
    streams: Table<Streams>,
    chunks: Lists<ChunkRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
struct Streams {
    stdout: List,
    stderr: List,
    /// What the call replaced in a file. It is apart, so nothing that reads output comes upon it.
    replaced: List,
}

impl OutputIndex {
    pub(crate) fn chunks(&self, slot: usize, stream: Stream) -> Vec<ChunkRef> {
        let Streams { stdout, stderr, .. } = self.streams.get(slot).unwrap_or_default();
        self.chunks.items(if stream == Stream::Stdout { stdout } else { stderr })
    }

    pub(crate) fn replaced(&self, slot: usize) -> Option<Seq> {
        self.chunks.items(self.streams.get(slot)?.replaced).last().map(|chunk| chunk.seq)
    }

    pub(crate) fn apply(&mut self, slot: usize, header: &Header) {
        if slot == self.streams.len() {
            self.streams.push(Streams::default());
        }
        let Some(length) = header.labels.length else { return };
        self.streams.change(slot, |streams| {
            let list = match header.kind {
                Kind::Replaced => &mut streams.replaced,
                Kind::Stderr => &mut streams.stderr,
                _ => &mut streams.stdout,
            };
            self.chunks.push(list, ChunkRef { seq: header.seq, length });
        });
    }

    pub(crate) fn pages(&self) -> [&dyn AnyPages; 2] {
        [&self.streams.pages, self.chunks.pages()]
    }
}
