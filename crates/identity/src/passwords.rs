//! What people prove themselves with: passwords, kept as Argon2id hashes, and TOTP codes.

use std::sync::Arc;

use secrecy::zeroize::Zeroizing;
use sshledger_events::{SecretId, Time};
use sshledger_ledger::{HashParameters, PasswordHash, Secret, SecretError, blocking};
use tokio::sync::Semaphore;

use crate::{Identity, IdentityError};

pub const SHORTEST_PASSWORD: usize = 8;
const LONGEST_PASSWORD: usize = 1024;
/// Each takes 19 MiB and a core.
static HASHES_AT_ONCE: Semaphore = Semaphore::const_new(2);

async fn hash(parameters: HashParameters, password: Secret) -> Option<PasswordHash> {
    let turn = HASHES_AT_ONCE.acquire().await.ok()?;
    blocking(move || {
        let _turn = turn;
        parameters.hash(&password)
    })
    .await
}

pub fn check_password_length(password: &Secret) -> Result<(), IdentityError> {
    let fits = (SHORTEST_PASSWORD..=LONGEST_PASSWORD).contains(&password.expose().chars().count());
    if fits { Ok(()) } else { Err(IdentityError::PasswordLength) }
}

impl Identity {
    pub async fn store_password(self: &Arc<Self>, password: Secret) -> Result<SecretId, IdentityError> {
        check_password_length(&password)?;
        let hashed = hash(HashParameters::fresh(), password).await.ok_or(IdentityError::PasswordLength)?;
        let identity = Arc::clone(self);
        Ok(blocking(move || identity.ledger.secrets.put(&hashed)).await?)
    }

    /// Without one, a hash that matches no password and takes as long to try, so that the time does not tell who exists.
    pub(crate) fn stored_hash(&self, stored: Option<SecretId>) -> Result<PasswordHash, SecretError> {
        let blank = || PasswordHash { parameters: HashParameters::fresh(), argon2id: rand::random() };
        stored.map_or_else(|| Ok(blank()), |id| self.ledger.secrets.read(id))
    }
}

pub(crate) async fn is_password(stored: PasswordHash, given: Secret) -> bool {
    // Hashes of this type compare in constant time.
    hash(stored.parameters, given).await.is_some_and(|given| blake3::Hash::from(given.argon2id) == stored.argon2id)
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
