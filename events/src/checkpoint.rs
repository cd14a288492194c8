//! Statements about the tree: receipts, and checkpoints in the C2SP `tlog-checkpoint` and `signed-note` formats.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};

use crate::{
    Hash,
    note::{NoteKey, signature_lines, text_of},
};

const ED25519: u8 = 1;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoteError {
    #[error("a receipt is `<tree size>:<base64 root>`, as in a result's `receipt` field")]
    MalformedReceipt,
    #[error("a checkpoint starts with three lines: origin, tree size and base64 root")]
    MalformedCheckpoint,
    #[error("a verifier key is `name+hash+base64`, as `sshledger key` prints it at the gateway")]
    MalformedKey,
    #[error("a witness's key is `name+hash+base64`, as the witness prints it")]
    MalformedWitnessKey,
    #[error("that is no witness's key, which is for cosignatures by Ed25519 or ML-DSA-44. Is it the log's own?")]
    NoWitnessKey,
    #[error("it has no valid signature by the key {0}")]
    NotSigned(String),
}

/// A tree's size and root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Receipt {
    pub size: u64,
    pub root: Hash,
}

impl Receipt {
    fn from_parts(size: &str, root: &str) -> Option<Self> {
        Some(Self { size: size.parse().ok()?, root: BASE64.decode(root).ok()?.try_into().ok()? })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.size, BASE64.encode(self.root))
    }
}

impl FromStr for Receipt {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let parts = text.trim().split_once(':');
        parts.and_then(|(size, root)| Self::from_parts(size, root)).ok_or(NoteError::MalformedReceipt)
    }
}

/// A receipt that names its tree. As text, it is what a checkpoint's signature covers.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub tree: Receipt,
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n{}", self.origin, self.tree.size, BASE64.encode(self.tree.root))
    }
}

/// Reads the first three lines of a note, and checks no signature.
impl FromStr for Checkpoint {
    type Err = NoteError;

    fn from_str(note: &str) -> Result<Self, NoteError> {
        let mut lines = note.split('\n');
        let mut parse = || {
            let origin = lines.next().filter(|origin| !origin.is_empty())?.to_owned();
            Some(Self { origin, tree: Receipt::from_parts(lines.next()?, lines.next()?)? })
        };
        parse().ok_or(NoteError::MalformedCheckpoint)
    }
}

/// A public key under a name, which for sshledger is the origin that it signs for.
#[derive(Clone, Debug, PartialEq)]
pub struct VerifierKey {
    named: NoteKey,
    key: VerifyingKey,
}

impl VerifierKey {
    pub fn name(&self) -> &str {
        &self.named.name
    }

    /// True also across epochs, where one key goes by several names.
    pub fn same_key_as(&self, other: &Self) -> bool {
        self.key == other.key
    }

    /// The text of `note`, if this key signed it. Other keys' signatures are passed over.
    pub fn open<'a>(&self, note: &'a str) -> Result<&'a str, NoteError> {
        let signatures =
            signature_lines(note).filter_map(|line| Signature::from_slice(&self.named.signature(line)?).ok());
        let signatures: Vec<_> = signatures.collect();
        let is_signed = |text: &&str| signatures.iter().any(|it| self.key.verify_strict(text.as_bytes(), it).is_ok());
        text_of(note).filter(is_signed).ok_or_else(|| NoteError::NotSigned(self.to_string()))
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named.fmt(f)
    }
}

impl FromStr for VerifierKey {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let named = NoteKey::parse(text).filter(|named| named.algorithm == ED25519).ok_or(NoteError::MalformedKey)?;
        Ok(Self { key: VerifyingKey::try_from(&named.public[..]).map_err(|_| NoteError::MalformedKey)?, named })
    }
}

/// The private key of one origin.
#[derive(Clone)]
pub struct Signer {
    verifier: VerifierKey,
    key: SigningKey,
}

impl Signer {
    /// `origin` must hold no space and no `+`.
    pub fn new(origin: &str, seed: &[u8; 32]) -> Self {
        let key = SigningKey::from_bytes(seed);
        let named = NoteKey { name: origin.into(), algorithm: ED25519, public: key.verifying_key().as_bytes().into() };
        Self { verifier: VerifierKey { named, key: key.verifying_key() }, key }
    }

    /// The same key for another origin.
    pub fn renamed(&self, origin: &str) -> Self {
        Self::new(origin, &self.key.to_bytes())
    }

    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    /// `text` must end with a newline.
    pub fn sign(&self, text: &str) -> String {
        format!("{text}\n{}", self.verifier.named.line(&self.key.sign(text.as_bytes()).to_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checkpoint() -> Checkpoint {
        Checkpoint { origin: "sshledger/a".into(), tree: Receipt { size: 7, root: [0xfb; 32] } }
    }

    #[test]
    fn a_signed_checkpoint_opens_with_the_printed_key_alone() {
        let signer = Signer::new("sshledger/a", &[1; 32]);
        let note = signer.sign(&checkpoint().to_string());
        let key: VerifierKey = signer.verifier().to_string().parse().unwrap();
        assert_eq!(key.open(&note).unwrap().parse(), Ok(checkpoint()));
        assert!(Signer::new("sshledger/a", &[2; 32]).verifier().open(&note).is_err());
        assert!(key.open(&note.replace("\n7\n", "\n6\n")).is_err());
    }

    #[test]
    fn a_cosignature_does_not_get_in_the_way() {
        let (log, recorder) = (Signer::new("sshledger/a", &[1; 32]), Signer::new("witness", &[2; 32]));
        let text = checkpoint().to_string();
        let note = recorder.sign(&text) + log.sign(&text).rsplit("\n\n").next().unwrap();
        assert_eq!(log.verifier().open(&note), Ok(&text[..]));
    }

    #[test]
    fn a_key_whose_hash_is_for_another_name_is_refused() {
        let key = Signer::new("sshledger/a", &[1; 32]).verifier().to_string();
        assert_eq!(key.replace("/a+", "/b+").parse::<VerifierKey>(), Err(NoteError::MalformedKey));
    }
}
