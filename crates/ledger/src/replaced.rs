//! What a call replaced in a file. It has the file's secrets, so it is in the log under a key of the secret store.

use bytes::Bytes;
use secrecy::zeroize::Zeroizing;
use serde::{Deserialize, Serialize};
use sshledger_events::{Body, CallId, Digest, LogError, Replaced, Sealed};

use crate::{
    Ledger, blocking,
    secrets::{decrypt, encrypt},
};

/// A larger file is replaced without being kept.
pub const LARGEST_KEPT: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Replacement {
    /// None if there was no file.
    pub before: Option<Bytes>,
    /// Absent where it had no secret. It is masked at the time of the call, since a password may be changed later.
    pub masked: Option<Bytes>,
    /// Masked too.
    pub diff: String,
    /// A keyed hash of the file as the call leaves it.
    pub after: Digest,
}

impl Replacement {
    /// The content as a person may see it.
    pub fn masked_before(&self) -> Option<&Bytes> {
        self.masked.as_ref().or(self.before.as_ref())
    }
}

impl Ledger {
    /// If it cannot be encrypted, nothing is kept.
    pub async fn keep_replacement(&self, call: CallId, replacement: &Replacement) -> Result<(), LogError> {
        let mut plain = Zeroizing::new(Vec::new());
        // Plain data into a vector: neither side can fail.
        let _ = ciborium::into_writer(replacement, &mut *plain);
        let Ok(encrypted) = encrypt(&self.replacement_key(), &call.to_string(), &plain) else { return Ok(()) };
        let length = encrypted.len() as u32;
        let sealed = Sealed::new(&Body::Replaced(Replaced { encrypted: encrypted.into() }));
        self.room().await?;
        self.lock().output(call, sealed, length)
    }

    /// None if nothing was kept, if it is erased, or if it was kept under another secret store.
    pub async fn replacement(&self, call: CallId) -> Result<Option<Replacement>, LogError> {
        let place = || self.state().outline(call).filter(|outline| outline.erasure.is_none())?.replaced;
        let Some(seq) = place() else { return Ok(None) };
        self.sync().await?;
        let reader = self.reader().clone();
        match blocking(move || reader.event(seq)).await {
            // It was erased while it was being read.
            _ if place().is_none() => Ok(None),
            Ok((_, Body::Replaced(replaced))) => Ok(self.open_replacement(call, &replaced)),
            other => other.map(|_| None),
        }
    }

    pub fn open_replacement(&self, call: CallId, replaced: &Replaced) -> Option<Replacement> {
        ciborium::from_reader(&decrypt(&self.replacement_key(), &call.to_string(), &replaced.encrypted)?[..]).ok()
    }

    fn replacement_key(&self) -> Zeroizing<[u8; 32]> {
        self.secrets.keyed_hash(&"replaced files").0.into()
    }
}
