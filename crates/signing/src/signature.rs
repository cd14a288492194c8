//! Signatures in OpenSSH's `SSHSIG` format.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ssh_key::{Algorithm, PublicKey, SshSig};

use crate::{key, passkey, wire};

const BEGIN: &str = "-----BEGIN SSH SIGNATURE-----";
const END: &str = "-----END SSH SIGNATURE-----";
const MAGIC: &[u8] = b"SSHSIG";
const VERSION: &[u8] = &[0, 0, 0, 1];
const HASH: &[u8] = b"sha512";
const LONGEST_SIGNATURE: usize = 16 << 10;
/// Flags of a security key or a passkey.
const TOUCHED: u8 = 1;
const USER_VERIFIED: u8 = 4;

/// What a signature is for. One made for any other purpose is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Namespace {
    Approval,
    Key,
    SignIn,
}

impl Namespace {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "sshledger-approval",
            Self::Key => "sshledger-key",
            Self::SignIn => "sshledger-sign-in",
        }
    }

    /// The bytes that a key signs for this statement.
    pub(crate) fn signed_data(self, statement: &str) -> Vec<u8> {
        let digest = ring::digest::digest(&ring::digest::SHA512, statement.as_bytes());
        [MAGIC, &wire::strings(&[self.name().as_bytes(), b"", HASH, digest.as_ref()])].concat()
    }

    /// Puts a key and its signature of `signed_data` in the form of `ssh-keygen -Y sign`.
    pub(crate) fn armored(self, key: &[u8], signature: &[u8]) -> String {
        let fields = wire::strings(&[key, self.name().as_bytes(), b"", HASH, signature]);
        let encoded: Vec<char> = BASE64.encode([MAGIC, VERSION, &fields].concat()).chars().collect();
        let lines: Vec<String> = encoded.chunks(70).map(String::from_iter).collect();
        format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature is not in OpenSSH's format")]
    Malformed,
    #[error("the signature is not for this statement")]
    Wrong,
    #[error("the security key signed without a touch")]
    Untouched,
}

/// Who made a signature that holds.
#[derive(Debug)]
pub struct Signer {
    /// `<algorithm> <base64>`.
    pub key: String,
    /// The authenticator checked a PIN or a fingerprint.
    pub verified_user: bool,
}

/// The caller decides whether the key is one to believe.
pub fn verify(namespace: Namespace, statement: &str, armored: &str) -> Result<Signer, SignatureError> {
    let bytes = unarmored(armored).ok_or(SignatureError::Malformed)?;
    let fields = bytes.strip_prefix(MAGIC).and_then(|rest| rest.strip_prefix(VERSION));
    let [public, named, _, hash, signature] =
        fields.and_then(|mut rest| wire::take(&mut rest)).ok_or(SignatureError::Malformed)?;
    let key = PublicKey::from_bytes(public).map_err(|_| SignatureError::Malformed)?;
    let flags = if let Some(signature) = signature.strip_prefix(&wire::strings(&[passkey::ALGORITHM])[..]) {
        let flags = passkey::verify(&key, &namespace.signed_data(statement), signature);
        Some(flags.filter(|_| named == namespace.name().as_bytes() && hash == HASH).ok_or(SignatureError::Wrong)?)
    } else {
        let parsed = SshSig::from_pem(armored).map_err(|_| SignatureError::Malformed)?;
        key.verify(namespace.name(), statement.as_bytes(), &parsed).map_err(|_| SignatureError::Wrong)?;
        // A security key's signature ends with its flags and a counter of four bytes.
        let is_on_a_token = matches!(key.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256);
        is_on_a_token.then(|| signature.last_chunk::<5>().map_or(0, |[flags, ..]| *flags))
    };
    if flags.is_some_and(|flags| flags & TOUCHED == 0) {
        return Err(SignatureError::Untouched);
    }
    let verified_user = flags.is_some_and(|flags| flags & USER_VERIFIED != 0);
    Ok(Signer { key: key::line(&key).ok_or(SignatureError::Malformed)?, verified_user })
}

fn unarmored(armored: &str) -> Option<Vec<u8>> {
    let encoded =
        armored.strip_prefix(BEGIN)?.trim_end().strip_suffix(END).filter(|_| armored.len() <= LONGEST_SIGNATURE)?;
    BASE64.decode(encoded.replace('\n', "")).ok()
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};
    use sshledger_events::Sha256;

    use super::*;

    /// As a security key with OpenSSH signs.
    fn by_a_token(namespace: Namespace, statement: &str, flags: u8) -> String {
        let (pair, name) = (Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap(), b"sk-ssh-ed25519@openssh.com");
        let trailer = [flags, 0, 0, 0, 9];
        let signed =
            [&Sha256::of(&[b"ssh:"])[..], &trailer, &Sha256::of(&[&namespace.signed_data(statement)])].concat();
        let signature = [&wire::strings(&[name, pair.sign(&signed).as_ref()])[..], &trailer].concat();
        namespace.armored(&wire::strings(&[name, pair.public_key().as_ref(), b"ssh:"]), &signature)
    }

    #[test]
    fn it_takes_the_statement_the_namespace_and_a_touch() {
        let check =
            |signature: String| verify(Namespace::Approval, "yes", &signature).map(|signer| signer.verified_user);
        assert_eq!(check(by_a_token(Namespace::Approval, "yes", TOUCHED)), Ok(false));
        assert_eq!(check(by_a_token(Namespace::Approval, "yes", TOUCHED | USER_VERIFIED)), Ok(true));
        assert_eq!(check(by_a_token(Namespace::Approval, "yes", 0)), Err(SignatureError::Untouched));
        assert_eq!(check(by_a_token(Namespace::Approval, "no", TOUCHED)), Err(SignatureError::Wrong));
        assert_eq!(check(by_a_token(Namespace::Key, "yes", TOUCHED)), Err(SignatureError::Wrong));
        assert_eq!(check("yes".into()), Err(SignatureError::Malformed));
    }
}
