//! Links that are slow, cut or frozen, and hosts that flood.

use sshledger_ledger::hosts::{Command, End, SshError};

use super::*;

#[tokio::test]
async fn a_frozen_host_is_noticed_and_then_reconnected() {
    let (rig, other) = (rig!(Host::builder()), rig!(Host::builder()));
    let freezing = async {
        rig.until_running(&["sleep 400"]).await;
        rig.host.freeze();
        let frozen_at = Instant::now();
        let elsewhere = collect::collect(&rig.hosts.pool(&other.target), &other.target, &sh("true"), 0).await;
        assert!(elsewhere.unwrap().succeeded());
        frozen_at
    };
    let (ran, frozen_at) = tokio::join!(rig.run(sh("sleep 400")), freezing);
    assert_eq!(ran.unwrap().exit.end, End::LinkLost);
    assert!(frozen_at.elapsed() < Duration::from_secs(30));
    rig.host.thaw();
    assert_eq!(rig.run(sh("true")).await.unwrap().login, Some(3));
}

#[tokio::test]
async fn a_cut_link_leaves_the_command_running_and_nothing_after_it() {
    let mut rig = rig!(Host::builder());
    let relay = rig.relay();
    let cutting = async {
        rig.until_running(&["sleep 401"]).await;
        relay.cut();
    };
    let (ran, ()) = tokio::join!(rig.run(sh("echo once >>~/runs; exec sleep 401")), cutting);
    assert_eq!(ran.unwrap().exit.end, End::LinkLost);
    assert_eq!(rig.output(sh("cat ~/runs")).await, "once\n");
    assert_eq!(rig.host.kill("sleep 401"), 1);
    rig.hang_up().await;
}

#[tokio::test]
async fn nothing_runs_of_a_long_command_until_it_is_whole() {
    let mut rig = rig!(Host::builder());
    let relay = rig.relay();
    rig.warm_up().await;
    relay.cut_after(70_000);
    // No shell has had all of it, so a new link can send it again.
    rig.output(sh(&format!("echo x >>~/m\n# {}\ntouch ~/n", "x".repeat(100_000)))).await;
    rig.hang_up().await;
    assert_eq!((std::fs::read_to_string(rig.host.home().join("m")).unwrap().as_str(), rig.logins()), ("x\n", 2));
}

#[tokio::test]
async fn a_watcher_passes_on_no_part_of_a_line() {
    let rig = rig!(Host::builder());
    rig.warm_up().await;
    let (mut shell, was_ready) = rig.hosts.pool(&rig.target).shell(&rig.target).await.unwrap();
    shell.send_bytes(r"send touch ~/m\n".into());
    shell.end_input();
    while shell.await_mark().await.unwrap().is_some() {}
    assert!(was_ready && !rig.has("m"));
}

#[tokio::test]
async fn nothing_runs_if_its_input_was_cut_off() {
    let mut rig = rig!(Host::builder());
    let relay = rig.relay();
    relay.cut_after(200_000);
    let input = Some("touch ~/n\n".repeat(100_000).into());
    assert_eq!(rig.error(Command { input, ..sh("touch ~/m") }).await, SshError::Dropped);
    rig.hang_up().await;
    assert!(!rig.has("m") && !rig.has("n"));
}

#[tokio::test]
async fn input_that_cannot_be_stored_is_not_run_as_a_script() {
    let rig = rig!(Host::builder().config("ForceCommand ulimit -f 8; eval \"$SSH_ORIGINAL_COMMAND\""));
    let input = Some("touch ~/n\n".repeat(100_000).into());
    assert_eq!(rig.error(Command { input, ..sh("touch ~/m") }).await.code(), "input_not_stored");
    rig.hang_up().await;
    assert!(!rig.has("m") && !rig.has("n"));
}

#[tokio::test]
async fn output_still_in_flight_at_the_exit_all_arrives() {
    let mut rig = rig!(Host::builder());
    let relay = rig.relay();
    relay.set_speed(1_500_000);
    let ran = rig.run(sh("sleep 402 & head -c 2300000 /dev/zero; head -c 60000 /dev/zero >&2")).await.unwrap();
    assert_eq!((ran.stdout.len(), ran.stderr.len(), ran.exit.end), (2_300_000, 60_000, exited(0)));
}

#[tokio::test]
async fn a_flood_is_stopped_and_other_calls_move_off_its_link() {
    let rig = rig!(Host::builder());
    let others = async {
        rig.until_running(&["yes"]).await;
        while rig.run(sh("true")).await.unwrap().login == Some(1) {}
    };
    let ran = rig.run_until(sh("yes"), others).await.unwrap();
    assert_eq!(ran.exit.end, End::Stopped { confirmed: true });
    assert!(ran.stdout.starts_with(b"y\ny\n") && !rig.host.is_running("yes"));
}

#[tokio::test]
async fn a_listener_that_takes_nothing_holds_up_neither_the_stop_nor_other_calls() {
    let rig = rig!(Host::builder());
    let (progress, unread) = mpsc::channel(1);
    let stop = CancellationToken::new();
    let flood = rig.hosts.run(Permit::for_test(rig.target.clone(), sh("yes")), progress, stop.clone());
    let meanwhile = async {
        rig.until_running(&["yes"]).await;
        assert_eq!(rig.output(sh("echo quick")).await, "quick\n");
        stop.cancel();
        eventually("the flood ends", || !rig.host.is_running("yes")).await;
        drop(unread);
    };
    assert_eq!(tokio::join!(flood, meanwhile).0.unwrap().end, End::Stopped { confirmed: true });
}

#[tokio::test]
async fn a_stop_that_the_host_cannot_confirm_says_so() {
    let rig = rig!(Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: ALL"));
    let ran = rig.run_until(sh("sudo -u other sh -c 'trap \"\" TERM; sleep 404'"), async {
        rig.until_running(&["sleep 404"]).await;
    });
    assert_eq!(ran.await.unwrap().exit.end, End::Stopped { confirmed: false });
    assert!(rig.host.is_running("sleep 404"));
}
