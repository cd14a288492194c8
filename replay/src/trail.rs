//! Holding the tree against past checkpoints, to find between which two it began to differ.

use std::collections::{BTreeMap, HashMap};

use sshledger_events::{Checkpoint, Hash, Seq, Tree, VerifierKey};

#[derive(Default)]
pub(crate) struct Trail {
    /// By origin, then by size.
    later_epochs: HashMap<String, Marks>,
    ahead: Marks,
    /// In the order of the log.
    passed: Vec<Passed>,
}

type Marks = BTreeMap<u64, Vec<(Hash, String)>>;

struct Passed {
    /// The event after those that it covers.
    end: Seq,
    agrees: bool,
    note: String,
    key: VerifierKey,
}

impl Trail {
    /// What is no checkpoint is passed over.
    pub fn expect(&mut self, note: &str) {
        if let Ok(Checkpoint { origin, tree }) = note.parse() {
            self.later_epochs.entry(origin).or_default().entry(tree.size).or_default().push((tree.root, note.into()));
        }
    }

    pub fn step(&mut self, key: &VerifierKey, tree: &Tree, end: Seq) {
        if tree.size() == 1 {
            self.ahead = self.later_epochs.remove(key.name()).unwrap_or_default();
        }
        while let Some(marks) = self.ahead.first_entry().filter(|marks| *marks.key() <= tree.size()) {
            let (size, marks) = marks.remove_entry();
            for (root, note) in marks.into_iter().filter(|_| size == tree.size()) {
                self.passed.push(Passed { end, agrees: root == tree.root(), note, key: key.clone() });
            }
        }
    }

    /// The end of the last checkpoint that holds, among those that end no later than `limit`.
    pub fn intact_end(&self, limit: Seq) -> Seq {
        let mut agreeing = self.passed.iter().rev().filter(|passed| passed.agrees && passed.end <= limit);
        agreeing.find(|passed| passed.is_signed()).map_or(0, |passed| passed.end)
    }

    /// The end of the first checkpoint after `intact` that does not hold.
    pub fn damaged_end(&self, intact: Seq) -> Option<Seq> {
        let mut differing = self.passed.iter().filter(|passed| !passed.agrees && passed.end > intact);
        differing.find(|passed| passed.is_signed()).map(|passed| passed.end)
    }
}

impl Passed {
    /// Checked only when it matters, since an intact log never asks.
    fn is_signed(&self) -> bool {
        self.key.open(&self.note).is_ok()
    }
}
