//! Masking text that comes in packets. Only what may yet turn out to be a secret is held back.

use crate::{Masker, Originals};

/// What is kept of the text that has gone out, since it may hold the name of the secret that follows.
const CONTEXT: usize = 1024;

pub struct MaskedStream {
    masker: Masker,
    held: Vec<u8>,
    /// How much of `held` has gone out already.
    covered: usize,
}

impl MaskedStream {
    pub(crate) fn new(masker: Masker) -> Self {
        Self { masker, held: Vec::new(), covered: 0 }
    }

    /// Adds to `out` all that is decided by now.
    pub fn feed(&mut self, bytes: &[u8], originals: Option<&mut Originals>, out: &mut Vec<u8>) {
        self.held.extend_from_slice(bytes);
        let (findings, at_least) = (self.masker.find(&self.held), self.held.len().saturating_sub(self.masker.margin()));
        let mut end = self.masker.undecided(&self.held).max(at_least);
        if let Some(cut) = findings.iter().find(|finding| finding.range.start < end && end < finding.range.end) {
            end = if cut.range.start < at_least { cut.range.end } else { cut.range.start };
        }
        self.masker.write(&self.held, &findings, self.covered..end, originals, out);
        self.covered = self.covered.max(end);
        let context = CONTEXT.min(self.masker.margin());
        self.covered -= self.held.drain(..end.saturating_sub(context)).len();
    }

    pub fn finish(&mut self, originals: Option<&mut Originals>, out: &mut Vec<u8>) {
        let findings = self.masker.find(&self.held);
        self.masker.write(&self.held, &findings, self.covered..self.held.len(), originals, out);
        self.covered = self.covered.saturating_sub(std::mem::take(&mut self.held).len());
    }

    /// Lets out what is held back, for a prompt that no more will follow until it is answered. It still counts as the
    /// start of what comes next.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        self.masker.write(&self.held, &self.masker.find(&self.held), self.covered..self.held.len(), None, out);
        self.covered = self.held.len();
    }

    pub fn holds_back(&self) -> bool {
        self.covered < self.held.len()
    }

    /// From the next bytes on.
    pub fn use_masker(&mut self, masker: Masker) {
        self.masker = masker;
    }

    /// The most that `pending` asks to be fed again.
    pub fn most_held(&self) -> usize {
        self.masker.margin() + CONTEXT
    }

    /// What another stream needs in order to go on: how many of the last bytes it must be fed again, and what to
    /// `resume` it with. Neither holds any of the text.
    pub fn pending(&self) -> (u64, u64) {
        (self.held.len() as u64, self.covered as u64)
    }

    /// The next `covered` bytes are read, and do not go out.
    pub fn resume(&mut self, covered: u64) {
        self.covered = covered.try_into().unwrap_or(usize::MAX);
    }
}
