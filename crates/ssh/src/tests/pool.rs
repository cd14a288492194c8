//! Sharing links, and ready shells.

use futures::future::join_all;
use sshledger_ledger::hosts::{End, LoginSecret, SshError};

use super::*;

#[tokio::test]
async fn a_crowd_gets_through_a_narrow_host() {
    let narrow = |sessions| Host::builder().config(sessions).config("MaxStartups 2");
    for builder in [narrow("MaxSessions 1"), narrow("MaxSessions 2"), Host::builder().dropbear()] {
        let rig = rig!(builder);
        let outputs = join_all((0..30).map(|n| rig.output(sh(&format!("sleep 0.2; echo {n} | tee -a ~/runs"))))).await;
        assert_eq!(outputs, (0..30).map(|n| format!("{n}\n")).collect::<Vec<_>>());
        assert_eq!(rig.output(sh("wc -l <~/runs")).await.trim(), "30");
    }
}

#[tokio::test]
async fn long_calls_get_more_links() {
    let rig = rig!(Host::builder().config("MaxSessions 2"));
    let meeting = "touch ~/in.$$; until [ $(ls ~/in.* | wc -l) -ge 7 ]; do sleep 0.1; done";
    join_all((0..7).map(|_| rig.output(sh(meeting)))).await;
    assert!((4..=7).contains(&rig.logins()), "{}", rig.logins());
    assert!(!rig.host.log().contains("MaxStartups"));
}

#[tokio::test]
async fn many_connections_to_one_server_do_not_crowd_its_door() {
    let rig = rig!(Host::builder());
    let calls = (0..30).map(async |id| {
        let mut target = rig.target.clone();
        target.connection.id = ConnectionId(id);
        collect::collect(&rig.hosts.pool(&target), &target, &sh("true"), 0).await.unwrap().succeeded()
    });
    assert_eq!(join_all(calls).await, [true; 30]);
    assert!(!rig.host.log().contains("MaxStartups"));
}

#[tokio::test]
async fn a_link_that_is_never_idle_is_replaced_in_the_end() {
    let rig = rig!(Host::builder());
    let pool = rig.hosts.pool(&rig.target);
    let held = pool.channel(&rig.target).await.unwrap();
    for _ in 0..crate::link::CHANNELS_IN_A_LIFE {
        drop(pool.channel(&rig.target).await.unwrap());
        tokio::task::yield_now().await;
    }
    let next = pool.channel(&rig.target).await.unwrap();
    assert!(held.link().is_alive() && !std::ptr::eq(held.link(), next.link()));
}

#[tokio::test]
async fn a_host_that_allows_no_session_is_given_up_on() {
    let rig = rig!(Host::builder().config("MaxSessions 0"));
    assert_eq!(rig.error(sh("true")).await, SshError::NoSession);
}

#[tokio::test]
async fn a_ready_shell_takes_the_next_command() {
    let rig = rig!(Host::builder());
    rig.warm_up().await;
    let waiting = rig.host.processes();
    let pid: u32 = rig.output(sh("printf $$")).await.parse().unwrap();
    assert!(waiting.contains(&(pid, "sh".into())));
}

#[tokio::test]
async fn a_ready_shell_that_died_neither_loses_nor_repeats_a_command() {
    for builder in [Host::builder(), Host::builder().dropbear()] {
        let mut rig = rig!(builder);
        let relay = rig.relay();
        // Without a delay we hear of the death first. With one, the command is on its way by then.
        for (runs, round_trip_ms) in [(1, 0), (2, 200)] {
            rig.warm_up().await;
            relay.set_round_trip(Duration::from_millis(round_trip_ms));
            assert!(rig.host.kill("sh") > 0);
            assert_eq!(rig.output(sh("echo >>~/runs; cat ~/runs")).await, "\n".repeat(runs));
        }
    }
}

#[tokio::test]
async fn a_ready_shell_gives_way_to_other_uses_of_its_room() {
    let rig = rig!(Host::builder().config("MaxSessions 1"));
    rig.warm_up().await;
    assert!(rig.hosts.pool(&rig.target).subsystem(&rig.target, "sftp").await.unwrap().is_some());
    assert_eq!(rig.logins(), 1);
}

#[tokio::test]
async fn the_next_call_after_a_restart_reconnects() {
    let mut rig = rig!(Host::builder());
    rig.warm_up().await;
    rig.host.restart();
    eventually("the link is known to be dead", || !rig.hosts.pool(&rig.target).sweep(tokio::time::Instant::now()))
        .await;
    assert_eq!(rig.run(sh("true")).await.unwrap().login, Some(2));
}

#[tokio::test]
async fn idle_shells_and_then_idle_links_are_retired() {
    let rig = rig!(Host::builder());
    rig.warm_up().await;
    let pool = rig.hosts.pool(&rig.target);
    let after = |seconds| tokio::time::Instant::now() + Duration::from_secs(seconds);
    assert!(pool.sweep(after(61)));
    eventually("the shells are gone", || !rig.host.is_running("sh")).await;
    eventually("the link is let go", || !pool.sweep(after(301))).await;
    eventually("the host is told", || rig.host.log().contains("Received disconnect")).await;
}

#[tokio::test]
async fn changed_settings_get_new_links_and_other_changes_do_not() {
    let mut rig = rig!(Host::builder());
    rig.warm_up().await;
    rig.target.connection.description = "new".into();
    assert_eq!(rig.run(sh("true")).await.unwrap().login, Some(1));
    rig.target.connection.shell = Some("/bin/sh".into());
    assert_eq!(rig.run(sh("true")).await.unwrap().login, Some(2));
    eventually("the first link closes", || rig.host.log().contains("Received disconnect")).await;

    let good = std::mem::replace(&mut rig.target.credentials, LoginSecret::Password("other".into()));
    assert_eq!(rig.error(sh("true")).await.code(), "login_refused");
    rig.target.credentials = good;
    rig.target.trusted.clear();
    assert_eq!(rig.error(sh("true")).await.code(), "unknown_host_key");
}

#[tokio::test]
async fn disconnecting_lets_a_running_call_finish() {
    let rig = rig!(Host::builder());
    let disconnecting = async {
        rig.until_running(&["sleep 500"]).await;
        rig.hosts.disconnect(rig.target.connection.id);
        assert_eq!(rig.run(sh("true")).await.unwrap().login, Some(2));
        rig.host.kill("sleep 500");
    };
    assert_eq!(tokio::join!(rig.output(sh("sleep 500; echo done")), disconnecting).0, "done\n");
    eventually("the first link closes", || rig.host.log().contains("Received disconnect")).await;
}

#[tokio::test]
async fn a_dedicated_subsystem_has_a_link_that_closes_with_it() {
    let rig = rig!(Host::builder());
    rig.warm_up().await;
    let stream = rig.hosts.dedicated_pool().subsystem(&rig.target, "sftp").await.unwrap().unwrap();
    let sftp = russh_sftp::client::RawSftpSession::new(stream);
    assert_eq!((sftp.init().await.unwrap().version, rig.logins()), (3, 2));
    drop(sftp);
    eventually("its link closes", || rig.host.log().contains("Received disconnect")).await;
}

#[tokio::test]
async fn a_script_that_prints_too_much_is_cut_and_stopped() {
    let rig = rig!(Host::builder());
    let collected = collect::collect(&rig.hosts.pool(&rig.target), &rig.target, &sh("yes"), 5).await.unwrap();
    assert_eq!((&collected.stdout[..], collected.cut), (&b"y\ny\ny"[..], true));
    assert_eq!(collected.end, End::Stopped { confirmed: true });
}

#[tokio::test]
async fn only_a_link_with_a_certificate_has_a_greatest_age() {
    let mut rig = rig!(Host::builder());
    let (private, public) = sshledger_keys::authority::generate().unwrap();
    rig.host.authorize(&format!("cert-authority {}", public.key));
    let certified = LoginSecret::Authority { keys: vec![private], key_id: "test".into(), forward: false };
    for (credentials, stays) in [(rig.target.credentials.clone(), true), (certified, false)] {
        rig.target.credentials = credentials;
        let pool = rig.hosts.pool(&rig.target);
        let in_use = pool.channel(&rig.target).await.unwrap();
        let after = |minutes: u64| tokio::time::Instant::now() + Duration::from_secs(60 * minutes);
        assert_eq!((pool.sweep(after(14)), pool.sweep(after(15))), (true, stays));
        assert!(in_use.link().is_alive());
    }
}
