//! The gateway's own authority. Each login gets a new key with a certificate, and neither is kept.

use std::time::SystemTime;

use russh::keys::{
    Certificate, PrivateKey,
    ssh_key::{self, LineEnding, certificate::Builder, private::Ed25519Keypair},
};
use secrecy::SecretString;
use sshledger_events::HostKey;
use sshledger_ledger::hosts::KeyError;

/// Before and after the login, since a host's clock may be off either way.
const VALID_SECONDS: u64 = 5 * 60;

fn new_key() -> PrivateKey {
    Ed25519Keypair::from_seed(&rand::random()).into()
}

/// The private key of a new authority, and its public half.
pub fn generate() -> Result<(SecretString, HostKey), KeyError> {
    let key = new_key();
    let private = key.to_openssh(LineEnding::LF).map_err(|_| KeyError::Unreadable)?;
    Ok((private.as_str().into(), crate::host_key(key.public_key().key_data(), true)?))
}

/// For one account. With `forward`, the holder can reach further hosts through this one.
pub fn certify(
    authority: &SecretString,
    user: &str,
    key_id: &str,
    forward: bool,
) -> Result<(PrivateKey, Certificate), KeyError> {
    let (authority, key) = (crate::private_key(authority, None)?, new_key());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let sign = || -> ssh_key::Result<Certificate> {
        let (nonce, public) = (rand::random::<[u8; 32]>(), key.public_key().key_data().clone());
        let mut builder = Builder::new(nonce, public, now.saturating_sub(VALID_SECONDS), now + VALID_SECONDS)?;
        // A reader of JSON keeps 53 bits of a number.
        builder.serial(rand::random_range(1..1 << 53))?.key_id(key_id)?.valid_principal(user)?;
        for permission in
            ["permit-pty", "permit-user-rc"].into_iter().chain(forward.then_some("permit-port-forwarding"))
        {
            builder.extension(permission, "")?;
        }
        builder.sign(&authority)
    };
    let certificate = sign().map_err(|_| KeyError::Unreadable)?;
    Ok((key, certificate))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_lasts_minutes_and_is_for_one_account() {
        let (authority, public) = generate().unwrap();
        let (_, certificate) = certify(&authority, "deploy", "id", false).unwrap();
        assert_eq!(certificate.valid_before() - certificate.valid_after(), 600);
        assert_eq!(certificate.valid_principals(), ["deploy"]);
        assert!(certificate.cert_type().is_user() && !certificate.extensions().contains_key("permit-port-forwarding"));
        assert_eq!(crate::fingerprint(certificate.signature_key()), public.fingerprint);
    }
}
