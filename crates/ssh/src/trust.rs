//! Whether a host is the one that was trusted, and which algorithms to offer it.

use russh::{
    Preferred, cipher, kex,
    keys::{Algorithm, Certificate, EcdsaCurve, HashAlg, PublicKey, PublicKeyOrCertificate},
    mac,
};
use sshledger_events::HostKey;
use sshledger_ledger::hosts::{SshError, Target};

const SHA1_RSA: Algorithm = Algorithm::Rsa { hash: None };

pub(super) fn judge(target: &Target, presented: &PublicKeyOrCertificate, now: u64) -> Result<(), SshError> {
    let fingerprint = sshledger_keys::fingerprint(presented.public_key().key_data());
    if trusted(target, false).any(|key| key.key_data() == presented.public_key().key_data()) {
        return Ok(());
    }
    match presented.certificate() {
        Some(certificate) => match flaw_of(certificate, target, now) {
            Some(flaw) => Err(SshError::HostCertificate { flaw }),
            None => Ok(()),
        },
        None if target.trusted.is_empty() => Err(SshError::UnknownHostKey { fingerprint }),
        None => Err(SshError::HostKeyMismatch { fingerprint }),
    }
}

fn flaw_of(certificate: &Certificate, target: &Target, now: u64) -> Option<&'static str> {
    let authorities: Vec<_> = trusted(target, true).map(|key| key.fingerprint(HashAlg::Sha256)).collect();
    let name = target.connection.host_key_alias.as_ref().unwrap_or(&target.connection.host);
    let names_host = |principal: &String| {
        let pattern = globset::GlobBuilder::new(principal).case_insensitive(true).build();
        pattern.is_ok_and(|pattern| pattern.compile_matcher().is_match(name))
    };
    if !authorities.contains(&certificate.signature_key().fingerprint(HashAlg::Sha256)) {
        Some("is not from a trusted authority")
    } else if certificate.validate_at(now, &authorities).is_err() {
        Some("has expired, is not valid yet, or has a bad signature")
    } else if certificate.signature().algorithm() == SHA1_RSA && !target.connection.old_algorithms {
        Some("is signed with SHA-1")
    } else if !certificate.cert_type().is_host() || !certificate.critical_options().is_empty() {
        Some("is not a plain host certificate")
    } else if !certificate.valid_principals().iter().any(names_host) {
        Some("does not name this host, or the connection's host key alias if it has one")
    } else {
        None
    }
}

/// Those of the trusted keys come first. The others follow, so that a mismatch can show what the host has now.
pub(super) fn algorithms(target: &Target) -> Preferred {
    let mut key = vec![Algorithm::Ed25519];
    key.extend(
        [EcdsaCurve::NistP256, EcdsaCurve::NistP384, EcdsaCurve::NistP521].map(|curve| Algorithm::Ecdsa { curve }),
    );
    key.extend([HashAlg::Sha512, HashAlg::Sha256].map(|hash| Algorithm::Rsa { hash: Some(hash) }));
    let mut kex = Preferred::DEFAULT.kex.into_owned();
    kex.extend([kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521]);
    kex.extend([kex::DH_G16_SHA512, kex::DH_G18_SHA512]);
    let mut cipher = vec![cipher::AES_256_GCM, cipher::AES_128_GCM, cipher::CHACHA20_POLY1305];
    cipher.extend([cipher::AES_256_CTR, cipher::AES_192_CTR, cipher::AES_128_CTR]);
    let mut mac = Preferred::DEFAULT.mac.into_owned();
    if target.connection.old_algorithms {
        key.push(SHA1_RSA);
        kex.extend([kex::DH_G14_SHA1, kex::DH_GEX_SHA1, kex::DH_G1_SHA1]);
        cipher.extend([cipher::AES_256_CBC, cipher::AES_192_CBC, cipher::AES_128_CBC]);
        mac.extend([mac::HMAC_SHA1_ETM, mac::HMAC_SHA1]);
    }
    let known: Vec<Algorithm> = trusted(target, false).map(|key| key.algorithm()).collect();
    key.sort_by_key(|ours| !known.iter().any(|its| its == ours || its.clone().is_rsa() && ours.clone().is_rsa()));
    let certificates = if trusted(target, true).next().is_some() { key.clone() } else { Vec::new() };
    Preferred {
        kex: kex.into(),
        key: key.into(),
        host_key_certificates: certificates.into(),
        cipher: cipher.into(),
        mac: mac.into(),
        ..Preferred::DEFAULT
    }
}

fn trusted(target: &Target, authority: bool) -> impl Iterator<Item = PublicKey> {
    let parse = |trusted: &HostKey| PublicKey::from_openssh(&trusted.key).ok();
    target.trusted.iter().filter(move |key| key.authority == authority).filter_map(parse)
}
