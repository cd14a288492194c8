//! `ssh HOST COMMAND`.

use std::io::Write;

use super::{history, last, scene, with_client};
use crate::{files::noise, support::*};

#[test]
fn a_command_is_a_call_with_its_streams_status_signal_and_reason() {
    let Some((Scene { gateway, .. }, client)) = &scene("auto") else { return };
    let ran = client
        .run("SSHLEDGER_REASON='to look' SSHLEDGER_SESSION_LABEL=OPS-7 ssh web 'echo out; echo err >&2; exit 3'")
        .expect(3);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("out\n", "err\n"));
    let call = last(gateway, "exec");
    assert_fields(
        &call,
        json!({"agent": "coder", "connection": "web", "exitCode": 3, "reason": "to look", "sessionLabel": "OPS-7"}),
    );
    assert_eq!(gateway.cli(&["show", id(&call), "--stdout"]), "out\n");

    client.run("ssh web 'kill -KILL $$'").expect(255);
    assert_eq!(last(gateway, "exec")["signal"], "KILL");
    assert_eq!(client.succeeds("echo 'echo $((6 * 7))' | ssh -T web"), "42\n");
    client.run("ssh root@web id").expect_refusal("This connection logs in as");
    client.run("SSHLEDGER_TOKEN=wrong ssh web id").expect_refusal("wrong, expired or revoked");
    client.run("SSHLEDGER_WORK_SESSION=0000000a ssh web id").expect_refusal("Unknown work session");
    client.run(r"ssh web $(printf 'echo \377')").expect_refusal("not UTF-8");
}

#[test]
fn a_wait_is_told_and_so_is_a_denial_and_a_client_that_leaves_takes_its_call_along() {
    let Some((mut scene, client)) = scene("ask") else { return };
    let Scene { gateway, host, .. } = &mut scene;
    let waiting = client.start("exec ssh web touch denied");
    let card = gateway.wait_for_pending();
    wait_until("it says so", || waiting.said("stderr").contains(id(&card)));
    assert_fields(&card, json!({"inputIsStreamed": true, "agentWaiting": true}));
    gateway.cli(&["deny", id(&card), "--message", "not today"]);
    waiting.end().expect(126).expect_refusal("not today");

    let leaving = client.start("exec ssh web touch left");
    gateway.wait_for_pending();
    drop(leaving);
    wait_until("it is withdrawn", || last(gateway, "exec")["status"] == "cancelled");

    // Its input is more than the command takes, so the stop cannot go the same way.
    std::fs::write(client.path("noise"), noise(8 << 20)).unwrap();
    let running = client.start("exec ssh web sleep 4711 < noise");
    gateway.cli(&["approve", id(&gateway.wait_for_pending())]);
    wait_until("it runs", || host.is_running("sleep 4711"));
    drop(running);
    wait_until("it is stopped", || last(gateway, "exec")["outcome"] == "cancelled" && !host.is_running("sleep 4711"));

    let orphan = client.start("exec ssh web touch orphan");
    gateway.wait_for_pending();
    gateway.kill_and_restart();
    orphan.end().expect(255);
    assert_eq!((last(gateway, "exec")["status"].as_str(), gateway.rows(&["pending"]).len()), (Some("cancelled"), 0));
    assert!(["denied", "left", "orphan"].iter().all(|name| !host.home().join(name).exists()));
}

#[test]
fn input_is_judged_recorded_and_streamed() {
    let Some((scene @ Scene { gateway, host, .. }, client)) = &scene("auto") else { return };
    gateway.cli(&["rule", "add", "deny", "crontab *"]);
    for line in [
        "echo 'crontab -r' | ssh web sh",
        "(echo true; sleep 0.3; printf cron; sleep 0.3; echo tab -r) | ssh web bash -s",
    ] {
        client.run(line).expect(126).expect_refusal("crontab *");
    }

    let mut talk = client.start("ssh web 'while read -r line; do echo \"got $line\"; done'");
    wait_until("it runs", || last(gateway, "exec")["status"] == "running");
    for line in ["one", "DB_PASSWORD=hunter2hunter2"] {
        writeln!(talk.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        wait_until("it answers", || talk.said("stdout").contains(&format!("got {}", &line[..3])));
    }
    drop(talk.child.stdin.take());
    assert_says(talk.end().expect(0).stderr, "are masked");
    assert_eq!(gateway.events("input_sent")[0]["body"]["text"], "one\n");
    assert_eq!(gateway.places_holding("hunter2hunter2"), [""; 0]);
    client.succeeds("(printf 'a\\nDB_PASSWORD=Zq8'; sleep 0.5; printf 'hunter3hunter\\npass') | ssh web 'wc -c'");
    assert_eq!(gateway.places_holding("=Zq8"), [""; 0]);
    assert!(gateway.events("input_sent").pop().unwrap()["body"]["text"].as_str().unwrap().ends_with("pass"));
    assert_eq!(client.succeeds("echo kept | ssh web \"sh -c 'cat && sleep 0'\""), "kept\n");

    let content = noise(24 << 20);
    std::fs::write(client.path("noise"), &content).unwrap();
    client.succeeds("ssh web 'cat > copy' < noise");
    assert!(std::fs::read(host.home().join("copy")).unwrap() == content);
    let sha256 = hex::encode(sshledger_events::Sha256::of(&[&content]));
    assert_fields(&last(gateway, "exec"), json!({"bytes": content.len(), "sha256": sha256}));
    // Both ways at once, and with input that is never read.
    assert_eq!(
        client.succeeds("seq 2000000 | ssh web cat | tail -n 1; ssh web 'echo early' < noise"),
        "2000000\nearly\n"
    );
    assert_eq!(scene.host.home().join(".ssh-gateway/jobs").read_dir().map_or(0, Iterator::count), 0);
}

#[test]
fn a_rule_without_input_allows_an_idle_input_and_no_more() {
    let Some((scene @ Scene { gateway, .. }, client)) = &scene("ask") else { return };
    gateway.cli(&["rule", "add", "allow", "tee late"]);
    gateway.cli(&["rule", "preset", "read-only"]);
    client.succeeds("ssh web uptime");
    let running = client.start("ssh web tee late");
    wait_until("it runs", || scene.host.is_running("tee late"));
    writeln!(running.child.stdin.as_ref().unwrap()).unwrap();
    client.succeeds("ssh web uptime");
    writeln!(running.child.stdin.as_ref().unwrap(), "smuggled").unwrap();
    running.end().expect_refusal("input_not_allowed");
    assert_eq!(scene.file("late"), "");
}

#[test]
fn masked_binary_output_is_a_failure_and_output_past_the_stored_limit_arrives() {
    let Some((Scene { gateway, host, .. }, client)) = &scene("auto") else { return };
    std::fs::write(host.home().join("settings"), "DB_PASSWORD=hunter2hunter2\n").unwrap();
    client.run("ssh web tar c settings").expect(255).expect_refusal("damaged");
    gateway.cli(&["settings", "set", "execStoredOutputLimitBytes", "16MiB"]);
    assert_eq!(client.succeeds("ssh web seq 3000000 | tail -n 1"), "3000000\n");
    assert!(last(gateway, "exec")["droppedBytes"].as_u64() > Some(0));
}

#[test]
fn sudo_and_streamed_input_work_on_each_kind_of_host() {
    for builder in [Host::builder().sudo(), Host::builder().sudo().dropbear(), Host::builder().sudo().busybox()] {
        let Some((Scene { gateway, .. }, client)) =
            &builder.start().and_then(|host| with_client(Scene::on(host, "auto")))
        else {
            return;
        };
        gateway.cli_with_input(&["connection", "sudo-password", "web"], PASSWORD);
        assert_eq!(client.succeeds("seq 300000 | ssh web 'sudo wc -l && sudo id -u'"), "300000\n0\n");
    }
}

#[test]
fn a_run_is_one_connection_and_a_replaced_token_ends_it() {
    let Some((Scene { gateway, .. }, client)) = &scene("ask") else { return };
    let mut master = client.start("exec ssh -N -M -S control web");
    wait_until("the master listens", || client.path("control").exists());
    let ran = client
        .approving(gateway, &["--run"], "ssh -S control web touch a && ssh -S control web touch b && ssh web touch c")
        .expect(0);
    assert_eq!(Vec::from_iter(ran.cards.iter().map(|card| card["command"].clone())), ["touch a", "touch c"]);
    assert_says(history(gateway, "exec")[1]["decidedBy"].as_str().unwrap(), "rule");
    assert_says(gateway.cli(&["rule", "list"]), "SSH client");
    assert!(!gateway.cli(&["config", "export"]).contains("grant any"));
    assert_eq!(client.approving(gateway, &[], "ssh -S control web rm -r a").expect(0).cards.len(), 1);

    gateway.cli(&["agent", "rotate", "coder"]);
    client.run("ssh -S control web touch d").expect_refusal("revoked");
    assert!(master.child.try_wait().unwrap().is_none());
}

#[test]
fn every_kind_of_forwarding_is_refused_and_recorded() {
    let Some((Scene { gateway, host, .. }, client)) = &scene("auto") else { return };
    client.run(&format!("ssh -W 127.0.0.1:{} web", host.port())).expect_refusal("prohibited");
    client.run("ssh -o ExitOnForwardFailure=yes -R 0:127.0.0.1:1 web true").expect_refusal("forwarding failed");
    assert_eq!(client.succeeds("ssh-agent ssh -A web 'echo \"[$SSH_AUTH_SOCK]\"'"), "[]\n");
    assert_eq!(client.succeeds("DISPLAY=:99 ssh -Y -o XAuthLocation=/none web 'echo \"[$DISPLAY]\"'"), "[]\n");
    let refused = Vec::from_iter(gateway.events("action_refused").iter().map(|event| event["body"]["action"].clone()));
    assert_eq!(
        refused,
        ["forward a port to the host", "forward a port from the host", "forward an SSH agent", "forward X11"]
    );
}

#[test]
fn another_gateway_at_the_same_address_is_not_believed() {
    let Some((_scene, client)) = &scene("auto") else { return };
    let other = Gateway::start();
    let agent = other.add_agent("coder");
    let config = std::fs::read_to_string(client.path("config")).unwrap().replace(&client.variables[0].1, &agent.url);
    std::fs::write(client.path("config"), config).unwrap();
    client.run(&format!("SSHLEDGER_TOKEN={} ssh web true", agent.token)).expect_refusal("Host key verification failed");
}
