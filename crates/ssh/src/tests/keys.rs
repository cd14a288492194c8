//! Key files as `ssh-keygen` writes them and as people then save them.

use sshledger_keys::{check_certificate, key_fingerprint, parse_host_key};
use sshledger_ledger::hosts::KeyError;
use sshledger_test_hosts::{KeyType, require_program};

use super::*;

fn read(text: &str, passphrase: Option<&str>) -> Result<String, KeyError> {
    key_fingerprint(&text.into(), passphrase.map(Into::into).as_ref())
}

#[test]
fn every_format_gives_the_fingerprint_that_ssh_keygen_does() {
    let (Some(_), directory) = (require_program("ssh-keygen"), tempfile::tempdir().unwrap()) else { return };
    for kind in [KeyType::Ed25519, KeyType::Ecdsa, KeyType::Rsa] {
        for format in ["RFC4716", "PEM", "PKCS8"] {
            let case = format!("{kind:?} {format}");
            let plain = KeyPair::generate(&directory.path().join("plain"), kind, &["-m", format]);
            let (text, expected) = (plain.private(), Ok(plain.fingerprint()));
            let saved =
                [format!("\u{feff}{}", text.replace('\n', "\r\n")), format!("\n  {}", text.replace('\n', " \n  "))];
            for text in saved.iter().chain([&text]) {
                assert_eq!(read(text, None), expected, "{case}");
            }
            assert_eq!(read(&text, Some("not needed")), expected, "{case}");
            assert_eq!(read(&text[..text.len() / 2], None), Err(KeyError::Unreadable), "{case}");
            assert_eq!(read(&plain.public(), None), Err(KeyError::PublicKey), "{case}");

            let locked =
                KeyPair::generate(&directory.path().join("locked"), kind, &["-m", format, "-N", "pass phrase"]);
            assert_eq!(read(&locked.private(), None), Err(KeyError::NeedsPassphrase), "{case}");
            assert_eq!(read(&locked.private(), Some("wrong")), Err(KeyError::WrongPassphrase), "{case}");
            assert_eq!(read(&locked.private(), Some("pass phrase")), Ok(locked.fingerprint()), "{case}");
        }
    }
}

#[test]
fn a_host_key_is_stored_without_its_comment() {
    let (Some(_), directory) = (require_program("ssh-keygen"), tempfile::tempdir().unwrap()) else { return };
    let key = KeyPair::generate(&directory.path().join("key"), KeyType::Ed25519, &[]);
    let parsed = parse_host_key(&format!("\u{feff} {} more\r\n", key.public().replace(' ', "\t ")), true).unwrap();
    let bare = key.public().replace(" test", "");
    assert_eq!(parsed, HostKey { key: bare, fingerprint: key.fingerprint(), authority: true });
    for bad in ["", "ssh-ed25519", "ssh-ed25519 AAAA", &key.private()] {
        assert_eq!(parse_host_key(bad, false), Err(KeyError::NotHostKey));
    }
    assert_eq!(check_certificate(&key.public(), &key.fingerprint()), Err(KeyError::NotUserCertificate));
}
