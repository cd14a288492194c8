//! What a log sends to a witness.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use sshledger_events::{Digest, Hash, Sha256};

const LONGEST_PROOF: usize = 63;

/// The body of `add-checkpoint`.
pub(crate) struct Submission<'a> {
    pub old: u64,
    pub proof: Vec<Hash>,
    pub note: &'a str,
}

impl<'a> Submission<'a> {
    pub fn text(&self) -> String {
        let proof: String = self.proof.iter().map(|hash| BASE64.encode(hash) + "\n").collect();
        format!("old {}\n{proof}\n{}", self.old, self.note)
    }

    pub fn parse(body: &'a str) -> Option<Self> {
        let (head, note) = body.split_once("\n\n")?;
        let mut lines = head.split('\n');
        let digits = lines.next()?.strip_prefix("old ")?;
        let old = digits.parse().ok().filter(|old: &u64| old.to_string() == digits)?;
        let proof: Vec<Hash> = lines.map(|line| BASE64.decode(line).ok()?.try_into().ok()).collect::<Option<_>>()?;
        (proof.len() <= LONGEST_PROOF).then_some(Self { old, proof, note })
    }
}

/// The body of `add-epochs`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Epochs {
    /// Oldest first, from one that the witness knows.
    pub epochs: Vec<EpochProof>,
    /// Of the last.
    pub checkpoint: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EpochProof {
    /// Of its first event, as stored.
    #[serde(with = "hex")]
    pub header: Vec<u8>,
    /// The same event's salt, then its body.
    #[serde(with = "hex")]
    pub body: Vec<u8>,
    /// To the epoch's whole tree, from the tree that the witness has, or else from that first event.
    pub proof: Vec<Digest>,
}

/// How a URL names a log.
pub(crate) fn origin_hash(origin: &str) -> String {
    hex::encode(Sha256::of(&[origin.as_bytes()]))
}
