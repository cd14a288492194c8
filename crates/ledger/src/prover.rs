//! Consistency proofs for one epoch. The roots of whole subtrees come from the snapshot, so a proof reads few headers.

use std::{collections::HashMap, ops::Range};

use sshledger_events::{Hash, LogError, Reader, Seq, Tree, consistency_ranges};
use sshledger_replay::SUBTREE_HEIGHT;

use crate::Ledger;

const SUBTREE: u64 = 1 << SUBTREE_HEIGHT;

pub struct Prover {
    reader: Reader,
    /// The epoch's first event.
    first: Seq,
    /// The root of each whole subtree, in order.
    subtrees: Vec<Hash>,
    /// The leaves that the last proof read, by their subtree. The next one starts where that one ended.
    leaves: HashMap<u64, Vec<Hash>>,
}

impl Ledger {
    /// For the epoch that begins with the event `first`. It blocks.
    pub fn prover(&self, first: Seq) -> Prover {
        let next = self.epoch_starts().into_iter().find(|start| *start > first).unwrap_or(Seq::MAX);
        let known = self.snapshots.subtrees().into_iter().filter(|(end, _)| (first + 1..=next).contains(end));
        Prover {
            reader: self.reader().clone(),
            first,
            subtrees: known.map(|(_, root)| root.0).collect(),
            leaves: HashMap::new(),
        }
    }
}

impl Prover {
    /// That the epoch's first `new` events begin with its first `old`. It blocks.
    pub fn prove(&mut self, old: u64, new: u64) -> Result<Vec<Hash>, LogError> {
        let proof = consistency_ranges(old, new).into_iter().map(|range| self.root(range)).collect();
        self.leaves.retain(|subtree, _| *subtree == new / SUBTREE);
        proof
    }

    fn root(&mut self, leaves: Range<u64>) -> Result<Hash, LogError> {
        let subtree = leaves.start / SUBTREE;
        match leaves.end - leaves.start {
            1 => self.leaf(leaves.start),
            SUBTREE => {
                for whole in self.subtrees.len() as u64..=subtree {
                    let mut tree = Tree::default();
                    self.read(whole * SUBTREE..(whole + 1) * SUBTREE)?
                        .into_iter()
                        .for_each(|leaf| tree.push_leaf(leaf));
                    self.subtrees.push(tree.root());
                }
                self.subtrees.get(subtree as usize).copied().ok_or(LogError::Closed)
            }
            _ => {
                let middle = Tree::split(&leaves);
                Ok(Tree::node(&self.root(leaves.start..middle)?, &self.root(middle..leaves.end)?))
            }
        }
    }

    fn leaf(&mut self, index: u64) -> Result<Hash, LogError> {
        let (subtree, place) = (index / SUBTREE, (index % SUBTREE) as usize);
        let mut known = self.leaves.remove(&subtree).unwrap_or_default();
        if known.len() <= place {
            known.extend(self.read(subtree * SUBTREE + known.len() as u64..(subtree + 1) * SUBTREE)?);
        }
        let leaf = known.get(place).copied();
        self.leaves.insert(subtree, known);
        leaf.ok_or(LogError::Event { seq: self.first + index, cause: sshledger_events::EventError::Missing })
    }

    /// As many of them as there are.
    fn read(&self, leaves: Range<u64>) -> Result<Vec<Hash>, LogError> {
        let mut read = Vec::new();
        self.reader.scan_headers(self.first + leaves.start..self.first + leaves.end, |event| {
            read.push(event.leaf());
            Ok::<_, LogError>(())
        })?;
        Ok(read)
    }
}
