//! A person's public key, as they give it.

use ssh_key::{Algorithm, HashAlg, PublicKey, public::KeyData};
use sshledger_events::PersonalKey;

const SHORTEST_RSA_BITS: u32 = 2048;
const LONGEST_KEY: usize = 4096;
/// WebAuthn's 1,023 bytes, in base64.
const LONGEST_PASSKEY_ID: usize = 1364;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KeyError {
    #[error("that is a private key, which stays with its owner. Give the .pub file beside it")]
    Private,
    #[error("that is no OpenSSH public key. Give a .pub file, or one line of `ssh-add -L`")]
    Unreadable,
    #[error("there are several keys. Give them one at a time")]
    Several,
    #[error(
        "that kind of key cannot sign approvals. Use Ed25519, ECDSA, or RSA of 2048 bits or more, and no certificate"
    )]
    Unsupported,
    #[error("that passkey cannot be used, since its authenticator does not offer ES256. Try another")]
    UnsupportedPasskey,
}

/// `text` is a `.pub` file's, and `passkey` the credential id if that is one.
pub fn personal_key(text: &str, passkey: Option<String>) -> Result<PersonalKey, KeyError> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let key = match lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect::<Vec<_>>()[..] {
        _ if text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key-File") => return Err(KeyError::Private),
        [line] => parse(line).ok_or(KeyError::Unreadable)?,
        [first, ..] if parse(first).is_some() => return Err(KeyError::Several),
        _ => return Err(KeyError::Unreadable),
    };
    let is_id = |id: &String| {
        (1..=LONGEST_PASSKEY_ID).contains(&id.len())
            && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    match key.key_data() {
        _ if passkey.as_ref().is_some_and(|id| !is_id(id) || key.algorithm() != Algorithm::SkEcdsaSha2NistP256) => {
            Err(KeyError::UnsupportedPasskey)
        }
        KeyData::Rsa(rsa) if rsa.key_size() < SHORTEST_RSA_BITS => Err(KeyError::Unsupported),
        KeyData::Rsa(_)
        | KeyData::Ed25519(_)
        | KeyData::Ecdsa(_)
        | KeyData::SkEd25519(_)
        | KeyData::SkEcdsaSha2NistP256(_) => {
            let line = line(&key).filter(|line| line.len() <= LONGEST_KEY).ok_or(KeyError::Unsupported)?;
            Ok(PersonalKey { fingerprint: fingerprint(&line), key: line, passkey })
        }
        _ => Err(KeyError::Unsupported),
    }
}

/// Empty for what is no key.
pub fn fingerprint(line: &str) -> String {
    parse(line).map(|key| key.fingerprint(HashAlg::Sha256).to_string()).unwrap_or_default()
}

/// Leaves out any comment.
pub(crate) fn parse(line: &str) -> Option<PublicKey> {
    PublicKey::from_openssh(&line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")).ok()
}

pub(crate) fn line(key: &PublicKey) -> Option<String> {
    key.to_openssh().ok()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn key(seed: u8) -> String {
        line(&ssh_key::private::Ed25519Keypair::from_seed(&[seed; 32]).public.into()).unwrap()
    }

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let clean = personal_key(&key(1), None).unwrap();
        for saved in
            [format!("\u{feff}{} me@laptop\r\n", key(1)), format!("# mine\n\n  {}\t\n", key(1).replace(' ', "\t"))]
        {
            assert_eq!(personal_key(&saved, None).unwrap(), clean);
        }
        assert_eq!(personal_key(&format!("{}\n{}", key(1), key(2)), None), Err(KeyError::Several));
        assert_eq!(personal_key("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA", None), Err(KeyError::Private));
        assert_eq!(personal_key(&key(1), Some("id".into())), Err(KeyError::UnsupportedPasskey));
    }
}
