//! What people sign with their own keys, and how that is checked. It does no I/O.

mod allowed_signers;
mod key;
mod passkey;
mod signature;
mod statement;
mod wire;

pub use self::{
    allowed_signers::{AllowedSigners, SignersError},
    key::{KeyError, fingerprint, personal_key},
    passkey::{Assertion, challenge, new_passkey},
    signature::{Namespace, SignatureError, Signer, verify},
    statement::{Addition, CallFacts, KeyChange, Mismatch, Part, Statement, check, digest},
};
