//! The encryption of traditional PEM keys. russh reads only AES-128, `pem-rfc7468` refuses their headers, and OpenSSL
//! would be a C dependency for these few lines.

use aes::{
    Aes128, Aes192, Aes256,
    cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::{SecretString, zeroize::Zeroizing};
use sshledger_ledger::hosts::KeyError;

const HEADER: &str = "DEK-Info:";

pub(super) fn is_encrypted(text: &str) -> bool {
    text.lines().any(|line| line.starts_with(HEADER))
}

/// The same key as unencrypted PEM. A wrong passphrase may also show only when that is read.
pub(super) fn decrypt(text: &str, passphrase: &str) -> Result<SecretString, KeyError> {
    let mut lines = text.lines().skip_while(|line| !line.contains("PRIVATE KEY-----"));
    let begin = lines.next().ok_or(KeyError::Unreadable)?;
    let header = lines.find_map(|line| line.strip_prefix(HEADER)?.trim().split_once(','));
    let (cipher, iv) = header.ok_or(KeyError::Unreadable)?;
    let body: String = lines.take_while(|line| !line.starts_with("-----")).collect();
    let mut body = Zeroizing::new(BASE64_STANDARD.decode(body).map_err(|_| KeyError::Unreadable)?);
    let iv = hex::decode(iv).map_err(|_| KeyError::Unreadable)?;

    // OpenSSL's EVP_BytesToKey, with one round.
    let salted = Zeroizing::new([passphrase.as_bytes(), iv.get(..8).ok_or(KeyError::Unreadable)?].concat());
    let first = md5::compute(&salted).0;
    let key = Zeroizing::new([first, md5::compute(Zeroizing::new([&first, &salted[..]].concat())).0].concat());
    let plain = match cipher {
        "AES-128-CBC" => unpadded::<cbc::Decryptor<Aes128>>(&key, &iv, &mut body),
        "AES-192-CBC" => unpadded::<cbc::Decryptor<Aes192>>(&key, &iv, &mut body),
        "AES-256-CBC" => unpadded::<cbc::Decryptor<Aes256>>(&key, &iv, &mut body),
        _ => return Err(KeyError::OldEncryption),
    };
    let encoded = Zeroizing::new(BASE64_STANDARD.encode(plain.ok_or(KeyError::WrongPassphrase)?));
    Ok(format!("{begin}\n{}\n{}", *encoded, begin.replace("BEGIN", "END")).into())
}

fn unpadded<'a, D: KeyIvInit + BlockModeDecrypt>(key: &[u8], iv: &[u8], body: &'a mut [u8]) -> Option<&'a [u8]> {
    D::new_from_slices(key.get(..D::key_size())?, iv).ok()?.decrypt_padded::<Pkcs7>(body).ok()
}
