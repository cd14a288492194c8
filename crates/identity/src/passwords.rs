//! What people prove themselves with: passwords, kept as Argon2id hashes, and TOTP codes.

use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, Version};
use secrecy::zeroize::Zeroizing;
use serde::{Deserialize, Serialize};
use sshledger_events::{SecretId, Time};
use sshledger_ledger::{Secret, SecretError, blocking};
use tokio::sync::Semaphore;

use crate::{Identity, IdentityError};

pub const SHORTEST_PASSWORD: usize = 8;
const LONGEST_PASSWORD: usize = 1024;
/// Each takes 19 MiB and a core.
static HASHES_AT_ONCE: Semaphore = Semaphore::const_new(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hashed {
    memory_kib: u32,
    passes: u32,
    #[serde(with = "hex")]
    salt: [u8; 16],
    #[serde(with = "hex")]
    argon2id: [u8; 32],
}

impl Hashed {
    /// Matches no password, and takes as long to find that out as any other.
    fn blank() -> Self {
        Self { memory_kib: 19 * 1024, passes: 2, salt: rand::random(), argon2id: rand::random() }
    }

    async fn hash(&self, password: Secret) -> Option<[u8; 32]> {
        let (params, salt) = (Params::new(self.memory_kib, self.passes, 1, None).ok()?, self.salt);
        let turn = HASHES_AT_ONCE.acquire().await.ok()?;
        blocking(move || {
            let (argon2, mut hash, _turn) = (Argon2::new(Algorithm::Argon2id, Version::V0x13, params), [0; 32], turn);
            argon2.hash_password_into(password.expose().as_bytes(), &salt, &mut hash).ok().map(|()| hash)
        })
        .await
    }
}

impl Identity {
    pub async fn store_password(self: &Arc<Self>, password: Secret) -> Result<SecretId, IdentityError> {
        if !(SHORTEST_PASSWORD..=LONGEST_PASSWORD).contains(&password.expose().chars().count()) {
            return Err(IdentityError::PasswordLength);
        }
        let blank = Hashed::blank();
        let hashed = Hashed { argon2id: blank.hash(password).await.ok_or(IdentityError::PasswordLength)?, ..blank };
        let identity = Arc::clone(self);
        Ok(blocking(move || identity.ledger.secrets.put(&hashed)).await?)
    }

    /// Takes as long where there is no stored password, so that the time does not tell who exists.
    pub(crate) async fn is_password(&self, stored: Option<SecretId>, given: Secret) -> Result<bool, SecretError> {
        let hashed = stored.map_or_else(|| Ok(Hashed::blank()), |id| self.ledger.secrets.read(id))?;
        // Hashes of this type compare in constant time.
        Ok(hashed.hash(given).await.is_some_and(|hash| blake3::Hash::from(hash) == hashed.argon2id))
    }
}

/// In base32, as authenticator apps take it.
pub(crate) fn seed(material: &[u8; 32]) -> Secret {
    let bytes = Zeroizing::new(material.iter().copied().take(20).collect::<Vec<_>>());
    totp_rs::Secret::new(bytes.as_slice().into()).to_base32().into()
}

/// The 30-second step that `code` belongs to, if it is that of `now` or next to it.
pub(crate) fn step_of(code: &Secret, seed: &Secret, now: Time) -> Option<u64> {
    let secret = totp_rs::Secret::try_from_base32(seed.expose()).ok()?;
    let totp = totp_rs::Builder::new().with_secret(secret).with_skew(1).build().ok()?;
    // Apps show a code as two groups of three.
    totp.check(&code.expose().replace(char::is_whitespace, ""), now.since(Time(0)).as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_holds_for_its_own_step_and_the_two_beside_it() {
        // The first vector of RFC 6238, cut to six digits.
        let seed = seed(b"12345678901234567890............");
        let step = |code: &str, second: u64| step_of(&code.to_owned().into(), &seed, Time(second * 1_000_000));
        assert_eq!([0, 59, 89, 90].map(|second| step("287 082", second)), [Some(1), Some(1), Some(1), None]);
        assert_eq!([step("287083", 59), step("", 59)], [None, None]);
    }
}
