//! People's own keys, and what they sign with them.

use serde::{Deserialize, Serialize};

use crate::{Actor, Digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PersonalKey {
    /// `<algorithm> <base64>`, as in `allowed_signers`.
    pub key: String,
    /// `SHA256:…`, as `ssh-keygen -l` prints it.
    pub fingerprint: String,
    /// For a passkey: its WebAuthn credential id, in base64url.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passkey: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signed {
    pub statement: String,
    /// As `ssh-keygen -Y sign` writes it.
    pub signature: String,
    /// The signer's, as in [`PersonalKey`].
    pub key: String,
    /// Where the statement is about several calls: all that it says of this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
    /// From that text's hash up to the root that the statement has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Sibling>,
}

/// The hash beside one's own in a Merkle tree.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sibling {
    Left(Digest),
    Right(Digest),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyAdded {
    pub by: Actor,
    pub person: String,
    pub key: PersonalKey,
    /// By a key that they had. Absent for their first.
    pub signed: Option<Signed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeysRemoved {
    pub by: Actor,
    pub person: String,
    pub fingerprints: Vec<String>,
    /// By a key that they had. Absent for an admin's reset.
    pub signed: Option<Signed>,
}
