//! Reading keys and certificates as people save them.

pub mod authority;
mod pem;

use russh::keys::{Certificate, HashAlg, PrivateKey, PublicKey, ssh_key::public::KeyData};
use secrecy::{ExposeSecret, SecretString};
use sshledger_events::HostKey;
use sshledger_ledger::hosts::KeyError;

/// Checks a private key file, and gives the fingerprint of its public half.
pub fn key_fingerprint(key: &SecretString, passphrase: Option<&SecretString>) -> Result<String, KeyError> {
    Ok(fingerprint(private_key(key, passphrase)?.public_key().key_data()))
}

/// The fingerprint of a public key, or of the key in a user certificate.
pub fn public_fingerprint(text: &str) -> Result<String, KeyError> {
    match user_certificate(text) {
        Ok(certificate) => Ok(fingerprint(certificate.public_key())),
        Err(_) => Ok(parse_host_key(text, false).map_err(|_| KeyError::NotPublicKey)?.fingerprint),
    }
}

/// The public half of a private key in OpenSSH's format, which no passphrase hides.
pub fn public_half(key: &SecretString) -> Option<String> {
    PrivateKey::from_openssh(without_bom(key.expose_secret())).ok()?.public_key().to_openssh().ok()
}

/// Reads `<algorithm> <base64> [comment]`.
pub fn parse_host_key(line: &str, authority: bool) -> Result<HostKey, KeyError> {
    let key = PublicKey::from_openssh(&without_comment(line)).map_err(|_| KeyError::NotHostKey)?;
    // A certificate would pass for a key of an algorithm unknown to us.
    if key.algorithm().as_str().contains("-cert-") {
        return Err(KeyError::NotHostKey);
    }
    host_key(key.key_data(), authority)
}

/// Checks that this is a user certificate for the key with that fingerprint.
pub fn check_certificate(certificate: &str, key_fingerprint: &str) -> Result<(), KeyError> {
    let certified = fingerprint(user_certificate(certificate)?.public_key());
    if certified == key_fingerprint { Ok(()) } else { Err(KeyError::CertificateOfOtherKey(certified)) }
}

/// Takes as long as the key's owner chose to make it: not for an async thread.
pub fn private_key(key: &SecretString, passphrase: Option<&SecretString>) -> Result<PrivateKey, KeyError> {
    let lines: Vec<&str> = without_bom(key.expose_secret()).split(['\r', '\n']).map(str::trim_start).collect();
    // PuTTY's checksum covers its comment line, trailing spaces included.
    let lines = lines.into_iter().map(|line| if line.starts_with("Comment:") { line } else { line.trim_end() });
    let text = SecretString::from(lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
    let text = text.expose_secret();

    let passphrase = passphrase.map(ExposeSecret::expose_secret).ok_or(KeyError::NeedsPassphrase);
    let decoded = match russh::keys::decode_secret_key(text, None) {
        Ok(key) => key,
        Err(_) if is_public(text) => return Err(KeyError::PublicKey),
        Err(_) if pem::is_encrypted(text) => {
            let plain = pem::decrypt(text, passphrase?)?;
            russh::keys::decode_secret_key(plain.expose_secret(), None).map_err(|_| KeyError::WrongPassphrase)?
        }
        Err(error) if matches!(error, russh::keys::Error::KeyIsEncrypted) || declares_encryption(text) => {
            russh::keys::decode_secret_key(text, Some(passphrase?)).map_err(|_| KeyError::WrongPassphrase)?
        }
        Err(_) => return Err(KeyError::Unreadable),
    };
    match decoded.algorithm().as_str() {
        name if name.starts_with("sk-") => Err(KeyError::OnToken),
        "ssh-dss" => Err(KeyError::Unreadable),
        _ => Ok(decoded),
    }
}

pub fn user_certificate(text: &str) -> Result<Certificate, KeyError> {
    let certificate = Certificate::from_openssh(&without_comment(text)).ok();
    certificate.filter(|certificate| certificate.cert_type().is_user()).ok_or(KeyError::NotUserCertificate)
}

pub fn host_key(key: &KeyData, authority: bool) -> Result<HostKey, KeyError> {
    let line = PublicKey::new(key.clone(), "").to_openssh().map_err(|_| KeyError::NotHostKey)?;
    Ok(HostKey { key: line, fingerprint: fingerprint(key), authority })
}

pub fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

fn without_comment(line: &str) -> String {
    without_bom(line).split_whitespace().take(2).collect::<Vec<_>>().join(" ")
}

fn is_public(text: &str) -> bool {
    let line = without_comment(text);
    PublicKey::from_openssh(&line).is_ok()
        || Certificate::from_openssh(&line).is_ok()
        || text.lines().next().is_some_and(|first| first.contains("PUBLIC KEY") || first.contains("CERTIFICATE"))
}

fn declares_encryption(text: &str) -> bool {
    text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("\nEncryption: aes")
}
