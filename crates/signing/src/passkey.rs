//! Passkeys as OpenSSH knows them (`PROTOCOL.u2f`): the key is an `sk-ecdsa` key whose application is the site's name, and
//! the challenge is what any other key would sign. So `ssh-keygen -Y verify` checks these signatures too.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use serde::Deserialize;
use ssh_key::PublicKey;
use sshledger_events::{PersonalKey, Sha256};

use crate::{KeyError, Namespace, key, personal_key, wire};

pub(crate) const ALGORITHM: &[u8] = b"webauthn-sk-ecdsa-sha2-nistp256@openssh.com";
/// The DER of a P-256 public key, up to its point.
const P256_KEY_PREFIX: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";

/// What a browser's `navigator.credentials.get` gave, each in base64url.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assertion {
    pub id: String,
    authenticator_data: String,
    client_data: String,
    signature: String,
}

/// For `navigator.credentials.get`, in base64url.
pub fn challenge(namespace: Namespace, statement: &str) -> String {
    BASE64URL.encode(namespace.signed_data(statement))
}

/// `public_key` is what the browser's `getPublicKey` gave, in base64url, and `site` the host name of the page.
pub fn new_passkey(id: &str, public_key: &str, site: &str) -> Result<PersonalKey, KeyError> {
    let line = || {
        let der = BASE64URL.decode(public_key).ok()?;
        let point = der.strip_prefix(&hex::decode(P256_KEY_PREFIX).ok()?[..])?;
        let fields = wire::strings(&[b"sk-ecdsa-sha2-nistp256@openssh.com", b"nistp256", point, site.as_bytes()]);
        key::line(&PublicKey::from_bytes(&fields).ok()?)
    };
    personal_key(&line().ok_or(KeyError::UnsupportedPasskey)?, Some(id.into()))
}

impl Assertion {
    /// As a signature that holds only if one of `keys` made it on a page of `origin`.
    pub fn signature(&self, namespace: Namespace, keys: &[PersonalKey], origin: &str) -> Option<String> {
        let key = keys.iter().find(|key| key.passkey.as_ref() == Some(&self.id))?;
        let [data, client_data, signature] =
            [&self.authenticator_data, &self.client_data, &self.signature].map(|part| BASE64URL.decode(part).ok());
        let data = data?;
        let (flags_and_counter, extensions) = data.get(32..)?.split_at_checked(5)?;
        let signature = [
            &wire::strings(&[ALGORITHM, &wire::strings(&numbers_in(&signature?)?)]),
            flags_and_counter,
            &wire::strings(&[origin.as_bytes(), &client_data?, extensions]),
        ];
        Some(namespace.armored(&key::parse(&key.key)?.to_bytes().ok()?, &signature.concat()))
    }
}

/// The two integers of an ECDSA signature in DER, whose bytes are those of SSH's `mpint`.
fn numbers_in(signature: &[u8]) -> Option<[&[u8]; 2]> {
    const INTEGER: u8 = 2;
    let [0x30, _, INTEGER, length, rest @ ..] = signature else { return None };
    let (r, [INTEGER, _, s @ ..]) = rest.split_at_checked((*length).into())? else { return None };
    Some([r, s])
}

/// Gives the authenticator's flags. `signature` is what follows the algorithm's name.
pub(crate) fn verify(key: &PublicKey, challenge: &[u8], mut signature: &[u8]) -> Option<u8> {
    let key = key.key_data().sk_ecdsa_p256()?;
    let [mut numbers] = wire::take(&mut signature)?;
    let (flags_and_counter, mut rest) = signature.split_first_chunk::<5>()?;
    let [origin, client_data, extensions] = wire::take(&mut rest)?;

    // WebAuthn fixes the order of these three, so that they can be checked without parsing.
    let (challenge, origin) = (BASE64URL.encode(challenge), str::from_utf8(origin).ok()?);
    let expected = format!(r#"{{"type":"webauthn.get","challenge":"{challenge}","origin":"{origin}""#);
    client_data.strip_prefix(expected.as_bytes()).filter(|_| rest.is_empty() && !origin.contains('"'))?;

    let mut fixed = [0; 64];
    for (number, place) in wire::take::<2>(&mut numbers)?.into_iter().zip(fixed.chunks_mut(32)) {
        let digits = number.strip_prefix(&[0]).unwrap_or(number);
        place.get_mut(32usize.checked_sub(digits.len())?..)?.copy_from_slice(digits);
    }
    let site = Sha256::of(&[key.application().as_bytes()]);
    let signed = [&site[..], flags_and_counter, extensions, &Sha256::of(&[client_data])].concat();
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key.ec_point().as_bytes()).verify(&signed, &fixed).ok()?;
    flags_and_counter.first().copied()
}

#[cfg(test)]
mod tests {
    use ring::{
        rand::SystemRandom,
        signature::{ECDSA_P256_SHA256_ASN1_SIGNING as ES256, EcdsaKeyPair, KeyPair},
    };

    use super::*;
    use crate::SignatureError::{Untouched, Wrong};

    const PAGE: &str = "https://gate.example.com";

    fn check(site: &str, page: &str, statement: &str, flags: u8) -> Result<bool, crate::SignatureError> {
        let random = SystemRandom::new();
        let pair =
            EcdsaKeyPair::from_pkcs8(&ES256, EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap().as_ref(), &random)
                .unwrap();
        let public = [&hex::decode(P256_KEY_PREFIX).unwrap(), pair.public_key().as_ref()].concat();
        let key = new_passkey("id", &BASE64URL.encode(public), "gate.example.com").unwrap();
        let challenge = challenge(Namespace::Approval, statement);
        let client =
            format!(r#"{{"type":"webauthn.get","challenge":"{challenge}","origin":"{page}","crossOrigin":false}}"#);
        let data = [&Sha256::of(&[site.as_bytes()])[..], &[flags, 0, 0, 0, 0]].concat();
        let signature = pair.sign(&random, &[&data[..], &Sha256::of(&[client.as_bytes()])].concat()).unwrap();
        let [authenticator_data, client_data, signature] =
            [&data, client.as_bytes(), signature.as_ref()].map(|it| BASE64URL.encode(it));
        let assertion = Assertion { id: "id".into(), authenticator_data, client_data, signature };
        let signature = assertion.signature(Namespace::Approval, &[key], PAGE).unwrap();
        crate::verify(Namespace::Approval, "yes", &signature).map(|signer| signer.verified_user)
    }

    #[test]
    fn it_is_bound_to_the_site_the_page_and_the_statement() {
        // One number in 256 is a byte shorter.
        (0..600).for_each(|_| assert_eq!(check("gate.example.com", PAGE, "yes", 5), Ok(true)));
        assert_eq!(check("gate.example.com", PAGE, "yes", 4), Err(Untouched));
        assert_eq!(check("gate.example.com", PAGE, "no", 5), Err(Wrong));
        assert_eq!(check("example.com", PAGE, "yes", 5), Err(Wrong));
        assert_eq!(check("gate.example.com", "https://gate.example.com:8443", "yes", 5), Err(Wrong));
    }
}
