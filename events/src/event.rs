//! An event as it is stored, and the salted digest that ties its body to its header.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Body, Hash, Header, Kind, Seq, Tree};

const SALT_BYTES: usize = 16;
const USUAL_BODY_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EventError {
    #[error("its header is malformed")]
    MalformedHeader,
    #[error("its header has the unknown {field} {code}: it is damaged, or a newer release wrote it")]
    UnknownCode { field: &'static str, code: u64 },
    #[error("its header says that it is event {0}")]
    Misplaced(Seq),
    #[error("it is missing")]
    Missing,
    #[error("its body is missing, and no erasure accounts for that")]
    BodyMissing,
    #[error("its body does not match the digest in its header")]
    BodyChanged,
    #[error("its body is not that of a `{0}` event")]
    MalformedBody(Kind),
}

/// 32 bytes of BLAKE3, in hex where it is text.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::str::FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A body that is encoded, salted and hashed. That is the costly part of appending, so it needs no lock.
pub struct Sealed {
    pub(crate) kind: Kind,
    pub(crate) digest: Digest,
    pub(crate) salted: fjall::Slice,
}

impl Sealed {
    pub fn new(body: &Body) -> Self {
        let mut salted = Vec::with_capacity(USUAL_BODY_BYTES + body.output().map_or(0, |output| output.len()));
        salted.extend(rand::random::<[u8; SALT_BYTES]>());
        body.encode(&mut salted);
        Self { kind: body.kind(), digest: blake3::hash(&salted).into(), salted: salted.into() }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The salt, then the body.
    pub fn bytes(&self) -> &[u8] {
        &self.salted
    }
}

/// The bytes found under one sequence number. Nothing about them has been checked.
#[derive(Clone, Debug)]
pub struct StoredEvent {
    pub seq: Seq,
    pub(crate) header: fjall::Slice,
    pub(crate) salted: Option<fjall::Slice>,
    /// The hashes of those two, if another thread has had time to work them out.
    leaf: Option<Hash>,
    digest: Option<Digest>,
}

impl StoredEvent {
    pub fn new(seq: Seq, header: &[u8], salt_and_body: Option<&[u8]>) -> Self {
        Self::of_slices(seq, header.into(), salt_and_body.map(Into::into))
    }

    pub(crate) fn of_slices(seq: Seq, header: fjall::Slice, salted: Option<fjall::Slice>) -> Self {
        Self { seq, header, salted, leaf: None, digest: None }
    }

    /// Does the costly part of `leaf` and `checked_body` now.
    pub(crate) fn hash_ahead(&mut self) {
        self.leaf = Some(self.leaf());
        self.digest = self.salted.as_ref().map(|salted| blake3::hash(salted).into());
    }

    pub fn without_body(self) -> Self {
        Self::of_slices(self.seq, self.header, None)
    }

    pub fn header_bytes(&self) -> &[u8] {
        &self.header
    }

    /// The header's hash in the tree.
    pub fn leaf(&self) -> Hash {
        self.leaf.unwrap_or_else(|| Tree::leaf(&self.header))
    }

    pub fn salt_and_body(&self) -> Option<(&[u8], &[u8])> {
        self.salted.as_ref().map(|salted| salted.split_at(SALT_BYTES.min(salted.len())))
    }

    pub fn header(&self) -> Result<Header, EventError> {
        let header = Header::decode(&self.header)?;
        if header.seq == self.seq { Ok(header) } else { Err(EventError::Misplaced(header.seq)) }
    }

    /// The body's CBOR, if it is the one that `header` commits to.
    pub fn checked_body(&self, header: &Header) -> Result<&[u8], EventError> {
        let salted = self.salted.as_ref().ok_or(EventError::BodyMissing)?;
        let digest = self.digest.unwrap_or_else(|| blake3::hash(salted).into());
        salted.get(SALT_BYTES..).filter(|_| digest == header.digest).ok_or(EventError::BodyChanged)
    }

    pub fn body(&self, header: &Header) -> Result<Body, EventError> {
        Body::decode(header.kind, self.checked_body(header)?)
    }
}
