//! What follows a refused login, against a server that shuts addresses out.

use futures::future::join_all;
use sshledger_test_hosts::{KeyType, require_program};

use super::*;

fn refusals(rig: &Rig) -> usize {
    rig.host.log().matches("Failed publickey").count()
}

fn stranger(rig: &Rig, name: &str) -> KeyPair {
    KeyPair::generate(&rig.host.path(name), KeyType::Ed25519, &[])
}

fn recent() -> Builder {
    Host::builder().recent_openssh().config("LogLevel VERBOSE")
}

#[tokio::test]
async fn refused_credentials_are_paused_until_a_test_or_the_end_of_the_pause() {
    let mut rig = rig!(recent());
    let key = stranger(&rig, "stranger");
    rig.target.credentials = key_login(&key, None);
    assert_eq!(rig.error(sh("true")).await.code(), "login_refused");
    for _ in 0..10 {
        let error = rig.error(sh("true")).await.to_string();
        assert!(
            error.contains(&key.fingerprint()) && error.contains("will not try these credentials again"),
            "{error}"
        );
    }
    assert_eq!(refusals(&rig), 1);
    rig.hosts.check(&rig.target).await;
    assert_eq!(refusals(&rig), 2);

    rig.host.authorize(&key.public());
    let deadline = Instant::now() + Duration::from_secs(60);
    while rig.run(sh("true")).await.is_err() {
        assert!(Instant::now() < deadline, "the pause does not end");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn many_connections_with_wrong_keys_do_not_shut_a_good_one_out() {
    let rig = rig!(recent());
    let wrong = (1..=5).map(|id| {
        let mut target =
            Target { credentials: key_login(&stranger(&rig, &format!("key{id}")), None), ..rig.target.clone() };
        target.connection.id = ConnectionId(id);
        target
    });
    let wrong: Vec<_> = wrong.collect();
    for outcome in join_all(wrong.iter().map(|target| rig.hosts.home(target))).await {
        assert_eq!(outcome.unwrap_err().code(), "login_refused");
    }
    rig.output(sh("true")).await;
    assert!(!rig.host.log().contains("drop connection"), "{}", rig.host.log());
}

#[tokio::test]
async fn calls_to_a_host_that_is_not_trusted_do_not_shut_the_gateway_out() {
    let mut rig = rig!(recent());
    rig.target.trusted.clear();
    for _ in 0..18 {
        assert_eq!(rig.error(sh("true")).await.code(), "unknown_host_key");
    }
    assert!(!rig.host.log().contains("drop connection"), "{}", rig.host.log());
}

#[tokio::test]
async fn a_penalty_that_another_client_earned_is_named() {
    let (Some(ssh), rig) = (require_program("ssh"), rig!(recent())) else { return };
    let key = stranger(&rig, "stranger");
    eventually("the host shuts the address out", || {
        let mut ssh = std::process::Command::new(&ssh);
        ssh.args(["-Fnone", "-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-i"]);
        ssh.arg(&key.file).args(["-oIdentitiesOnly=yes", &format!("ssh://{}", rig.host.address())]).output().unwrap();
        rig.host.log().contains("drop connection")
    })
    .await;
    let error = rig.error(sh("true")).await.to_string();
    assert!(error.contains("PerSourcePenalties"), "{error}");
}

#[test]
fn penalties_are_expected_from_openssh_9_8_on() {
    let gives = |name: &str| crate::backoff::gives_penalties(format!("SSH-2.0-{name}\r").as_bytes());
    assert!(["OpenSSH_9.8", "OpenSSH_10.0p2 Debian-7", "OpenSSH_for_Windows_9.8", "OpenSSH"].into_iter().all(gives));
    assert!(!["OpenSSH_9.2p1 Debian-2+deb12u10", "dropbear_2022.83"].into_iter().any(gives));
}
