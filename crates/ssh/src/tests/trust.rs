//! Host keys, host certificates and algorithms.

use sshledger_keys::parse_host_key;
use sshledger_ledger::hosts::SshError;
use sshledger_test_hosts::KeyType;

use super::*;

#[tokio::test]
async fn an_unknown_host_is_sent_no_credential() {
    let mut rig = rig!(Host::builder());
    rig.target.trusted.clear();
    let offered = rig.hosts.offered_key(&rig.target).await.unwrap();
    assert_eq!(offered.fingerprint, rig.host.host_key().fingerprint());
    assert!(rig.record.refused.lock().is_empty());

    assert!(rig.error(sh("true")).await.to_string().starts_with("Unknown host key, confirm it in the UI"));
    assert_eq!(*rig.record.refused.lock(), std::slice::from_ref(&offered));
    rig.target.trusted.push(offered.clone());
    assert_eq!(rig.hosts.offered_key(&rig.target).await.unwrap(), offered);
    assert!(!rig.host.log().contains(&format!("user {}", rig.host.user())) && !rig.host.log().contains("Accepted"));
    rig.output(sh("true")).await;
}

#[tokio::test]
async fn a_new_key_or_algorithm_is_a_mismatch() {
    let mut rig = rig!(Host::builder());
    for kind in [KeyType::Ed25519, KeyType::Ecdsa] {
        rig.host.change_host_key(kind);
        assert!(rig.error(sh("true")).await.to_string().starts_with("Host key mismatch"));
        assert_eq!(rig.record.refused.lock().pop().unwrap().fingerprint, rig.host.host_key().fingerprint());
    }
    assert_eq!(rig.logins(), 0);
}

#[tokio::test]
async fn the_trusted_algorithm_is_asked_for() {
    let mut rig = rig!(Host::builder().host_key(KeyType::Ed25519).host_key(KeyType::Ecdsa).host_key(KeyType::Rsa));
    for key in rig.host.host_keys().to_vec() {
        rig.target.trusted = vec![parse_host_key(&key.public(), false).unwrap()];
        rig.output(sh("true")).await;
        assert_eq!(rig.record.logins.lock().last().unwrap().host_key_fingerprint, key.fingerprint());
    }
}

#[tokio::test]
async fn a_host_certificate_is_trusted_through_its_authority() {
    let mut rig = rig!(Host::builder());
    let [authority, stranger] =
        ["ca", "stranger"].map(|name| KeyPair::generate(&rig.host.path(name), KeyType::Ed25519, &[]));
    rig.target.trusted = vec![parse_host_key(&authority.public(), true).unwrap()];
    assert_eq!(rig.error(sh("true")).await.code(), "host_key_mismatch");

    let file = authority.certify(rig.host.host_key(), &["-h"]);
    rig.host.reconfigure(&format!("HostCertificate {}", file.display()));
    let cases: [(&KeyPair, &[&str], Option<&str>); 6] = [
        (&authority, &["-h", "-n", "web,127.0.0.1"], None),
        (&authority, &["-h", "-n", "127.0.0.*", "-V", "-1h:+1h"], None),
        (&authority, &["-h", "-n", "web"], Some("does not name")),
        (&authority, &["-h"], Some("does not name")),
        (&authority, &["-h", "-n", "127.0.0.1", "-V", "-2h:-1h"], Some("expired")),
        (&stranger, &["-h", "-n", "127.0.0.1"], Some("trusted authority")),
    ];
    for (signer, options, flaw) in cases {
        signer.certify(rig.host.host_key(), options);
        rig.hosts.disconnect(rig.target.connection.id);
        rig.host.restart();
        match (rig.run(sh("true")).await, flaw) {
            (Ok(_), None) => {}
            (Err(SshError::HostCertificate { flaw }), Some(expected)) if flaw.contains(expected) => {}
            (outcome, _) => panic!("{options:?}: {outcome:?}"),
        }
    }
}

#[tokio::test]
async fn old_algorithms_are_opt_in() {
    for (config, offered) in [
        ("KexAlgorithms diffie-hellman-group14-sha1", "diffie-hellman-group14-sha1"),
        ("Ciphers aes128-cbc", "aes128-cbc"),
        ("Ciphers aes128-ctr\nMACs hmac-sha1", "hmac-sha1"),
        ("HostKeyAlgorithms ssh-rsa", "ssh-rsa"),
    ] {
        let kind = if offered == "ssh-rsa" { KeyType::Rsa } else { KeyType::Ed25519 };
        let mut rig = rig!(Host::builder().config(config).host_key(kind));
        let error = rig.error(sh("true")).await;
        assert!(error.code() == "no_common_algorithm" && error.to_string().contains(offered), "{error}");
        rig.target.connection.old_algorithms = true;
        assert_eq!(rig.output(sh("echo ok")).await, "ok\n");
    }
}

#[tokio::test]
async fn aes_gcm_is_preferred_and_a_link_outlives_new_keys() {
    let rig = rig!(Host::builder().config("LogLevel DEBUG1\nRekeyLimit 1M"));
    assert_eq!(rig.output(sh("head -c 5000000 /dev/zero")).await.len(), 5_000_000);
    assert!(rig.host.log().matches("server->client cipher: aes256-gcm").count() > 1);
}
