//! Commands outlive the gateway and their link, and the rest of them is recorded.

use std::fs;

use sshledger_test_hosts::Host;

use crate::{jobs::faults::behind_a_relay, support::*};

/// Prints a line, waits for the file `go` in the login account's home, and goes on with `rest`.
fn in_two_parts(rest: &str) -> String {
    format!("echo before; until [ -e ~tester/go ]; do sleep 0.05; done; {rest}")
}

/// Gives the call, once its first line is on record.
fn start(scene: &Scene, mut arguments: Value) -> Value {
    arguments["waitSec"] = 0.into();
    let call = scene.agent.on_host("exec", arguments);
    let page = || scene.agent.on_host("exec_output", json!({"outputId": id(&call)}));
    wait_until("its first line is recorded", || page()["content"] == "before\n");
    call
}

fn go(scene: &Scene) {
    fs::write(scene.host.home().join("go"), "").unwrap();
}

fn ended(scene: &Scene, call: &Value) -> Value {
    scene.agent.call("await_call", json!({"callId": id(call)}))
}

fn leaves_nothing(scene: &Scene) {
    let jobs = scene.host.home().join(".ssh-gateway/jobs");
    wait_until("its directory is removed", || fs::read_dir(&jobs).unwrap().count() == 0);
}

#[test]
fn a_root_task_outlives_its_wait_and_a_kill_with_its_whole_output_and_exit_code() {
    for arguments in [
        json!({"command": in_two_parts("id -un; echo $TOKEN >&2; exit 7"), "sudo": true}),
        json!({"command": in_two_parts("sudo id -un; echo $TOKEN; exit 7")}),
    ] {
        let Some(mut scene) = Scene::with_sudo("auto") else { return };
        let mut arguments = arguments;
        arguments["env"] = json!({"TOKEN": "plain words only"});
        let call = start(&scene, arguments);
        scene.gateway.kill();
        go(&scene);
        wait_until("it has ended", || !scene.host.is_running("sleep 0.05"));
        scene.gateway.serve();

        let result = ended(&scene, &call);
        assert_fields(&result, json!({"status": "interrupted", "exitCode": 7, "isError": false, "mayStillRun": null}));
        assert_fields(&result["afterwards"], json!({"state": "exited", "gaps": [{"offset": 7, "bytes": null}]}));
        let shown = scene.gateway.cli(&["show", id(&call), "--stdout"]);
        assert!(shown.starts_with("before\nroot\n[") && shown.lines().count() == 3, "{shown}");
        assert_eq!(scene.gateway.places_holding("plain words only"), Vec::<String>::new());
        let row = scene.gateway.rows(&["history"]).into_iter().find(|row| row["callId"] == id(&call)).unwrap();
        assert_fields(&row, json!({"exitCode": 7, "outcome": "interrupted, then exit 7", "mayStillRun": false}));
        assert_says(scene.gateway.cli(&["show", id(&call)]), "output may be missing at byte 7");
        leaves_nothing(&scene);
        scene.gateway.cli(&["verify"]);
    }
}

#[test]
fn a_command_that_ends_before_its_output_is_taken_over_shows_only_its_own_output() {
    let Some(mut scene) = Scene::new("auto") else { return };
    // The watcher is held until the command has ended. The server goes first, or it would read the last output.
    let command = format!(
        "watcher=$(pgrep -s 0 '^sl'); server=$(ps -o ppid= -p $(ps -o sid= -p $$)); kill -STOP $watcher; {}",
        in_two_parts(
            "while kill -0 $server 2>/dev/null; do sleep 0.05; done; echo after; \
             (while kill -0 $$; do sleep 0.05; done; sleep 0.2; kill -CONT $watcher; : >~/over) >/dev/null 2>&1 & exit 7"
        )
    );
    let call = start(&scene, json!({"command": command}));
    scene.gateway.kill();
    go(&scene);
    wait_until("it has ended", || scene.host.home().join("over").exists());
    scene.gateway.serve();
    assert_fields(&ended(&scene, &call), json!({"stdout": "before\nafter\n", "stderr": "", "exitCode": 7}));
    leaves_nothing(&scene);
}

#[test]
fn a_stop_of_the_gateway_leaves_it_running_on_every_kind_of_host() {
    for builder in [Host::builder().sudo(), Host::builder().sudo().dropbear().busybox()] {
        let Some(host) = builder.start() else { return };
        let mut scene = Scene::on(host, "auto");
        let call = start(&scene, json!({"command": in_two_parts("seq 30000 >&2; seq 30000 | tail -n 1")}));
        scene.gateway.stop();
        scene.gateway.serve();
        let waiting = || scene.agent.call("await_call", json!({"callId": id(&call), "waitSec": 1}));
        wait_until("it is found", || waiting()["afterwards"]["state"] == "running");
        go(&scene);
        assert_fields(&ended(&scene, &call), json!({"status": "interrupted", "exitCode": 0}));
        assert_eq!(scene.gateway.cli(&["show", id(&call), "--stdout"]).lines().count(), 30002);
        leaves_nothing(&scene);
    }
}

#[test]
fn a_lost_link_loses_no_command_even_if_the_server_has_not_noticed() {
    for server_notices in [true, false] {
        let Some((scene, relay)) = behind_a_relay() else { return };
        let call = start(&scene, json!({"command": in_two_parts("echo after; exit 3")}));
        if server_notices {
            relay.cut()
        } else {
            relay.cut_for_the_client()
        }
        let waiting = || scene.agent.call("await_call", json!({"callId": id(&call), "waitSec": 1}));
        wait_until("it is found", || waiting()["afterwards"]["state"] == "running");
        go(&scene);
        assert_fields(
            &ended(&scene, &call),
            json!({"code": "connection_dropped", "stdout": "before\nafter\n", "exitCode": 3}),
        );
    }
}

#[test]
fn it_can_still_be_stopped_by_its_agent_a_person_and_its_time_limit() {
    let Some(mut scene) = Scene::with_sudo("auto") else { return };
    let by_agent = start(&scene, json!({"command": "echo before; sudo sleep 701"}));
    let by_person = start(&scene, json!({"command": "echo before; sleep 702", "sudo": true}));
    let by_time = start(&scene, json!({"command": "echo before; sleep 703", "timeoutSec": 8}));
    scene.gateway.kill_and_restart();
    assert!(scene.host.is_running("sleep 701") && scene.host.is_running("sleep 702"));

    let cancelled = scene.agent.call("cancel_call", json!({"callId": id(&by_agent)}));
    assert_fields(&cancelled["afterwards"], json!({"state": "cancelled"}));
    scene.gateway.cli(&["stop", id(&by_person)]);
    for (call, line) in [(by_agent, "sleep 701"), (by_person, "sleep 702"), (by_time, "sleep 703")] {
        assert_fields(&ended(&scene, &call)["afterwards"], json!({"state": "cancelled"}));
        assert_fields(&ended(&scene, &call), json!({"timedOut": line == "sleep 703"}));
        assert!(!scene.host.is_running(line));
    }
}

#[test]
fn a_stop_of_the_gateway_ends_a_command_whose_host_could_not_keep_its_output() {
    let Some(host) = Host::builder().without_proc().start() else { return };
    let mut scene = Scene::on(host, "auto");
    start(&scene, json!({"command": "echo before; sleep 704"}));
    scene.gateway.stop();
    assert!(!scene.host.is_running("sleep 704"));
}
