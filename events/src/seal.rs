//! Telling the events that a protected home's gateway appended from those that anyone with its OS user could.
//!
//! Checkpoints cannot do that alone: after a crash, the last events are covered by none.

use std::fmt;

use crate::{Header, Labels, Receipt, Seq};

#[derive(Clone, PartialEq)]
pub struct SealKey(pub [u8; 32]);

/// What the secret store knows of its log.
#[derive(Clone, Debug, PartialEq)]
pub struct Sealing {
    pub key: SealKey,
    /// This event and all after it have a seal.
    pub first: Seq,
    /// The tree before that event.
    pub before: Receipt,
    /// The log has reached at least this far.
    pub end: Seq,
}

impl SealKey {
    pub(crate) fn seal(&self, header: &Header) -> u64 {
        let unsealed = Header { labels: Labels { seal: None, ..header.labels }, ..*header };
        let [a, b, c, d, e, f, g, h, ..] = *blake3::keyed_hash(&self.0, &unsealed.encode()).as_bytes();
        u64::from_be_bytes([a, b, c, d, e, f, g, h])
    }

    pub fn has_sealed(&self, header: &Header) -> bool {
        header.labels.seal == Some(self.seal(header))
    }
}

impl fmt::Debug for SealKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SealKey")
    }
}
