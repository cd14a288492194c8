//! Each way of logging in, and `check`.

use std::process::Stdio;

use sshledger_keys::{check_certificate, parse_host_key};
use sshledger_ledger::hosts::{KeyError, LoginSecret, SshError, Target};
use sshledger_test_hosts::{KeyType, PASSWORD, require_program};

use super::*;

#[tokio::test]
async fn a_login_is_recorded_as_the_host_logs_it() {
    let rig = rig!(Host::builder());
    rig.output(sh("true")).await;
    let login = rig.record.logins.lock()[0].clone();
    let (address, port, key) = (login.source_address, login.source_port, login.client_key_fingerprint);
    let line = format!("Accepted {} for {} from {} port {}", login.method, login.user, address.unwrap(), port.unwrap());
    assert!(rig.host.log().contains(&format!("{line} ssh2: ED25519 {}", key.unwrap())));
}

#[tokio::test]
async fn a_link_whose_login_is_not_recorded_is_not_used() {
    let rig = rig!(Host::builder());
    *rig.record.broken.lock() = true;
    assert_eq!(rig.error(sh("touch ~/m")).await, SshError::NotRecorded);
    rig.hang_up().await;
    assert!(!rig.has("m"));
}

#[tokio::test]
async fn a_password_logs_in_and_a_wrong_one_is_tried_once_for_a_crowd() {
    for (builder, method, failure) in [
        (Host::builder().password(), "password", "Failed password"),
        (Host::builder().password().dropbear(), "password", "Bad password"),
        (Host::builder().keyboard_interactive_only(), "keyboard-interactive", "PAM: Authentication failure"),
    ] {
        let mut rig = rig!(builder);
        rig.target.credentials = LoginSecret::Password("wrong".into());
        for error in futures::future::join_all((0..10).map(|_| rig.error(sh("true")))).await {
            assert_eq!(error.code(), "login_refused");
        }
        assert_eq!(rig.host.log().matches(failure).count(), 1);
        rig.target.credentials = LoginSecret::Password(PASSWORD.into());
        rig.output(sh("true")).await;
        assert_eq!(rig.record.logins.lock()[0].method, method);
    }
}

#[tokio::test]
async fn each_kind_of_key_logs_in() {
    for builder in [Host::builder(), Host::builder().dropbear()] {
        let mut rig = rig!(builder);
        for kind in [KeyType::Ed25519, KeyType::Ecdsa, KeyType::Rsa] {
            let key = KeyPair::generate(&rig.host.path("another"), kind, &["-N", "pass phrase"]);
            rig.target.credentials = key_login(&key, None);
            assert_eq!(rig.error(sh("true")).await, SshError::Key(KeyError::NeedsPassphrase));
            rig.target.credentials = key_login(&key, Some("pass phrase"));
            assert_eq!(rig.error(sh("true")).await.code(), "login_refused");
            rig.host.authorize(&key.public());
            rig.hosts.disconnect(rig.target.connection.id);
            rig.output(sh("true")).await;
        }
        rig.target.credentials = LoginSecret::Unset;
        assert_eq!(rig.error(sh("true")).await, SshError::NoCredentials);
    }
}

#[tokio::test]
async fn a_certificate_logs_in() {
    let mut rig = rig!(Host::builder());
    let authority = KeyPair::generate(&rig.host.path("ca"), KeyType::Ed25519, &[]);
    rig.host.authorize(&format!("cert-authority {}", authority.public()));
    for kind in [KeyType::Ed25519, KeyType::Rsa] {
        let key = KeyPair::generate(&rig.host.path("certified"), kind, &[]);
        let certificate = std::fs::read_to_string(authority.certify(&key, &["-n", rig.host.user()])).unwrap();
        assert_eq!(check_certificate(&certificate, &key.fingerprint()), Ok(()));
        let other = check_certificate(&certificate, &authority.fingerprint());
        assert_eq!(other, Err(KeyError::CertificateOfOtherKey(key.fingerprint())));
        assert_eq!(parse_host_key(&certificate, false), Err(KeyError::NotHostKey));
        rig.target.credentials =
            LoginSecret::Key { key: key.private().into(), passphrase: None, certificate: Some(certificate) };
        rig.output(sh("true")).await;
    }
}

#[tokio::test]
async fn a_key_logs_in_where_its_certificate_does_not_and_an_expired_one_is_named() {
    let mut rig = rig!(Host::builder());
    let [authority, key] = ["ca", "own"].map(|name| KeyPair::generate(&rig.host.path(name), KeyType::Ed25519, &[]));
    rig.host.authorize(&format!("cert-authority {}", authority.public()));
    let certificate = std::fs::read_to_string(authority.certify(&key, &["-n", rig.host.user(), "-V", "-2h:-1h"])).ok();
    rig.target.credentials = LoginSecret::Key { key: key.private().into(), passphrase: None, certificate };
    assert!(rig.error(sh("true")).await.to_string().contains("expired certificate"));
    rig.host.authorize(&key.public());
    rig.hosts.disconnect(rig.target.connection.id);
    rig.output(sh("true")).await;
}

#[tokio::test]
async fn a_host_that_wants_several_methods_gets_each_or_is_quoted() {
    for methods in ["publickey,password", "password,publickey", "publickey,keyboard-interactive", "publickey,publickey"]
    {
        let config = format!("UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods {methods}");
        let mut rig = rig!(Host::builder().password().config(&config));
        let [stranger, second] =
            ["stranger", "second"].map(|name| KeyPair::generate(&rig.host.path(name), KeyType::Ed25519, &[]));
        rig.host.authorize(&second.public());
        let [stranger, first, second] = [&stranger, rig.host.key(), &second].map(|key| key_login(key, None));
        let password = |text: &str| LoginSecret::Password(text.into());

        let (step_one, step_two) = methods.split_once(',').unwrap();
        rig.target.credentials = if step_one == "password" { password(PASSWORD) } else { first.clone() };
        let error = rig.error(sh("true")).await.to_string();
        assert!(error.contains(&format!("it wants {step_two}")), "{error}");
        if step_two != "publickey" {
            rig.target.credentials = LoginSecret::Several(vec![first.clone(), password("wrong")]);
            let error = rig.error(sh("true")).await.to_string();
            assert!(error.contains("it accepted the key") && error.contains("but not the password"), "{error}");
        }
        rig.target.credentials = LoginSecret::Several(vec![password(PASSWORD), stranger, first, second]);
        rig.output(sh("true")).await;
        let login = rig.record.logins.lock()[0].clone();
        assert_eq!((&*login.method, login.client_key_fingerprint), (methods, Some(rig.host.key().fingerprint())));
    }
}

#[tokio::test]
async fn an_agent_logs_in_with_whichever_key_fits() {
    let (Some(program), mut rig) = (require_program("ssh-agent"), rig!(Host::builder())) else { return };
    rig.target.credentials = LoginSecret::Agent;
    assert_eq!(rig.error(sh("true")).await.code(), "ssh_agent_unavailable");

    let socket = rig.host.path("agent");
    let mut agent = tokio::process::Command::new(program);
    let _agent = agent.arg("-Da").arg(&socket).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually("the agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
    rig.hosts = SshHosts::with_agent(rig.record.clone(), Some(socket.clone()));
    let add = |key: &KeyPair| {
        let mut add = std::process::Command::new("ssh-add");
        assert!(add.arg("-q").arg(&key.file).env("SSH_AUTH_SOCK", &socket).status().unwrap().success());
    };
    add(&KeyPair::generate(&rig.host.path("unknown"), KeyType::Ed25519, &[]));
    assert_eq!(rig.error(sh("true")).await.code(), "login_refused");

    let key = KeyPair::generate(&rig.host.path("known"), KeyType::Rsa, &[]);
    rig.host.authorize(&key.public());
    add(&key);
    rig.hosts.disconnect(rig.target.connection.id);
    rig.output(sh("true")).await;
    assert_eq!(rig.record.logins.lock()[0].client_key_fingerprint, Some(key.fingerprint()));
}

#[tokio::test]
async fn jump_hosts_each_have_their_own_key_and_login() {
    let (mut rig, near, far) = (rig!(Host::builder()), rig!(Host::builder()), rig!(Host::builder()));
    rig.target.jump = Some(Box::new(Target { jump: Some(Box::new(near.target.clone())), ..far.target.clone() }));
    assert_eq!(rig.output(sh("head -c 5000000 /dev/zero")).await.len(), 5_000_000);
    let ports: Vec<_> =
        rig.record.logins.lock().iter().map(|login| (login.port, login.source_port.is_some())).collect();
    assert_eq!(ports, [(near.host.port(), true), (far.host.port(), false), (rig.host.port(), false)]);
    assert_eq!(rig.hosts.offered_key(&rig.target).await.unwrap(), rig.target.trusted[0]);
    rig.hang_up().await;
    near.hang_up().await;

    rig.target.jump = Some(Box::new(Target { trusted: far.target.trusted.clone(), ..near.target.clone() }));
    let error = rig.error(sh("true")).await;
    assert!(error.code() == "host_key_mismatch" && error.to_string().contains("jump host"), "{error}");

    let closed = rig!(Host::builder().config("AllowTcpForwarding no"));
    rig.target.jump = Some(Box::new(closed.target.clone()));
    assert!(rig.error(sh("true")).await.to_string().contains("does not allow forwarding"));
}

#[tokio::test]
async fn a_port_that_never_speaks_times_out() {
    let mut rig = rig!(Host::builder());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    rig.target.connection.port = silent.local_addr().unwrap().port();
    assert!(rig.error(sh("true")).await.to_string().contains("did not answer in time"));
}

async fn steps(rig: &Rig) -> String {
    let steps = rig.hosts.check(&rig.target).await.steps.into_iter();
    steps.map(|step| if step.ok { step.step } else { format!("!{}", step.step) }).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn check_names_the_step_that_fails() {
    let mut rig = rig!(Host::builder().without_sftp().sudoers(""));
    assert_eq!(steps(&rig).await, "name tcp key login shell !sftp sudo");
    rig.target.connection.shell = Some("no-such-shell".into());
    assert_eq!(steps(&rig).await, "name tcp key login !shell !sftp");
    rig.target.credentials = LoginSecret::Password("wrong".into());
    assert_eq!(steps(&rig).await, "name tcp key !login");
    rig.target.trusted.clear();
    assert_eq!(steps(&rig).await, "name tcp !key");
    rig.host.stop();
    assert_eq!(steps(&rig).await, "name !tcp");
    // Refused before any name server is asked.
    rig.target.connection.host = "nul\0".into();
    assert_eq!(steps(&rig).await, "!name");
}

#[tokio::test]
async fn check_finds_out_about_sudo() {
    for (rule, password, ok, passwordless) in [
        ("ALL", None, true, Some(false)),
        ("ALL", Some(PASSWORD), true, Some(false)),
        ("ALL", Some("wrong"), false, Some(false)),
        ("NOPASSWD: ALL", None, true, Some(true)),
        ("NOPASSWD: /usr/bin/id", None, true, Some(true)),
        ("/usr/bin/id", Some(PASSWORD), true, Some(false)),
    ] {
        let mut rig = rig!(Host::builder().sudoers(&format!("tester ALL=(ALL) {rule}")));
        rig.target.sudo_password = password.map(Into::into);
        let check = rig.hosts.check(&rig.target).await;
        assert_eq!((check.steps.iter().all(|step| step.ok), check.passwordless_sudo), (ok, passwordless), "{check:?}");
    }
}
