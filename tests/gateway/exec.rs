//! `exec` and `exec_output`.

use base64::{Engine, prelude::BASE64_STANDARD};
use sshledger_test_hosts::{KeyType, Relay};

use crate::support::*;

fn pages(scene: &Scene, of: &Value, stream: &str, mut offset: Value, limit: u64) -> Vec<u8> {
    let mut joined = Vec::new();
    while !offset.is_null() {
        let arguments = json!({"outputId": of["outputId"], "stream": stream, "offset": offset, "limit": limit});
        let page = scene.agent.on_host("exec_output", arguments);
        let content = page["content"].as_str().unwrap();
        joined.extend(if page["encoding"] == "base64" {
            BASE64_STANDARD.decode(content).unwrap()
        } else {
            content.into()
        });
        offset = page["nextOffset"].clone();
    }
    joined
}

#[test]
fn a_command_runs_as_written_and_is_recorded_before_and_after() {
    let Some(scene) = Scene::new("auto") else { return };
    let command = "cat <<'END'\n\"double\" 'single' $HOME `date`\nEND\necho \"$PWD $GREETING\" >&2; exit 7";
    let reason = "one line\n$(touch m)";
    let result = scene
        .agent
        .on_host("exec", json!({"command": command, "cwd": "/usr", "env": {"GREETING": "hi there"}, "reason": reason}));
    let expected = json!({
        "status": "done", "isError": false, "exitCode": 7, "timedOut": false, "stderrMerged": false, "truncated": null,
        "stdout": "\"double\" 'single' $HOME `date`\n", "stderr": "/usr hi there\n",
    });
    assert_fields(&result, expected);
    assert!(!scene.host.home().join("m").exists());

    let record = scene.gateway.row(&["show", id(&result)]);
    assert_fields(
        &record,
        json!({"command": command, "reason": reason, "decision": "allow", "decidedBy": "mode auto"}),
    );
    let kinds: Vec<_> =
        record["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds[..5], ["requested", "decided", "dispatched", "ssh_login", "started"]);
    assert_eq!(kinds.last(), Some(&"finished"));
    let port = &record["events"][3]["body"]["sourcePort"];
    assert!(scene.host.log().contains(&format!("port {port} ssh2: ED25519 {}", scene.host.key().fingerprint())));
    assert_eq!(scene.gateway.cli(&["show", id(&result), "--stderr"]), "/usr hi there\n");
}

#[test]
fn nothing_runs_in_a_directory_that_cannot_be_entered() {
    let Some(scene) = Scene::new("auto") else { return };
    let result = scene.agent.on_host("exec", json!({"command": "echo ran > ~/m", "cwd": "~/missing"}));
    assert_refused(&result, "cwd_not_entered", "missing");
    assert_eq!(scene.file("m"), "");
}

#[test]
fn a_timeout_gives_the_output_so_far() {
    let Some(scene) = Scene::new("auto") else { return };
    let result =
        scene.agent.on_host("exec", json!({"command": "echo so far; sleep 302", "timeoutSec": "3", "sudo": "false"}));
    assert_fields(&result, json!({"status": "timed_out", "timedOut": true, "stdout": "so far\n", "mayStillRun": null}));
    assert_refused(&result, "timed_out", "Timed out after 3 seconds");
    assert!(!scene.host.is_running("sleep 302"));
}

#[test]
fn there_is_no_hidden_cap_on_time() {
    let Some(scene) = Scene::new("auto") else { return };
    let running = scene.agent.exec("sleep 70; echo ok");
    assert_fields(&running, json!({"status": "running"}));
    assert_fields(&scene.agent.outcome(&running), json!({"status": "done", "stdout": "ok\n"}));
}

#[test]
fn many_calls_at_once_each_get_their_own_output() {
    let Some(host) = Host::builder().config("MaxSessions 2").start() else { return };
    let scene = Scene::on(host, "auto");
    let calls: Vec<_> =
        (0..30).map(|_| scene.agent.exec_in_background(json!({"command": "echo ran >> count; printf x"}))).collect();
    for call in calls {
        assert_fields(&call.join().unwrap().unwrap(), json!({"status": "done", "stdout": "x"}));
    }
    assert_eq!(scene.file("count").lines().count(), 30);
}

#[test]
fn cancel_call_stops_a_running_command() {
    let Some(scene) = Scene::new("auto") else { return };
    let call = scene.agent.exec_in_background(json!({"command": "echo so far; sleep 303"}));
    wait_until("it runs", || scene.host.is_running("sleep 303"));
    let running = scene.gateway.row(&["history"]);
    assert_fields(
        &scene.agent.call("await_call", json!({"callId": id(&running), "waitSec": 0})),
        json!({"status": "running"}),
    );
    scene.agent.call("cancel_call", json!({"callId": id(&running)}));
    assert_fields(
        &call.join().unwrap().unwrap(),
        json!({"status": "cancelled", "cancelled": true, "stdout": "so far\n", "isError": true}),
    );
    assert!(!scene.host.is_running("sleep 303"));
}

#[test]
fn a_dropped_link_is_reported_and_nothing_is_sent_again() {
    let Some(scene) = Scene::new("auto") else { return };
    let relay = Relay::to(scene.host.port());
    scene.gateway.cli(&[
        "connection",
        "edit",
        "web",
        "--address",
        &format!("{}@127.0.0.1:{}", scene.host.user(), relay.port()),
    ]);
    assert_refused(&scene.agent.exec("true"), "unknown_host_key", "Unknown host key, confirm it in the UI");
    scene.gateway.cli_with_input(&["connection", "trust", "web"], "yes\n");

    let call = scene.agent.exec_in_background(json!({"command": "echo ran >> count; sleep 304"}));
    wait_until("it runs", || scene.host.is_running("sleep 304"));
    relay.cut();
    assert_refused(&call.join().unwrap().unwrap(), "connection_dropped", "Connection dropped, no exit status");
    assert_fields(&scene.agent.exec("cat count"), json!({"stdout": "ran\n"}));
}

#[test]
fn a_changed_host_key_is_a_mismatch_also_after_a_restart() {
    let Some(mut scene) = Scene::new("auto") else { return };
    for kind in [KeyType::Ed25519, KeyType::Ecdsa] {
        scene.gateway.kill_and_restart();
        scene.host.change_host_key(kind);
        assert_refused(&scene.agent.exec("true"), "host_key_mismatch", "Host key mismatch");
    }
    assert!(!scene.host.log().contains("publickey"));
    assert_eq!(
        scene.gateway.events("host_key_refused").last().unwrap()["body"]["fingerprint"],
        scene.host.host_key().fingerprint()
    );
    assert!(scene.gateway.cli_fails(1, &["connection", "trust", "web"]).contains("CHANGED"));
}

#[test]
fn output_that_is_not_text_comes_as_base64() {
    let Some(scene) = Scene::new("auto") else { return };
    let result = scene.agent.exec("printf '\\377\\376'; printf text >&2");
    assert_fields(
        &result,
        json!({"stdout": "//4=", "stdoutEncoding": "base64", "stderr": "text", "stderrEncoding": null}),
    );
}

#[test]
fn a_cut_breaks_no_character_and_the_pages_join_exactly() {
    let Some(scene) = Scene::new("auto") else { return };
    let whole = "€".repeat(4000) + "the end";
    let result = scene
        .agent
        .on_host("exec", json!({"command": format!("printf '{whole}'; printf oops >&2"), "maxOutput": 1025}));
    let expected = json!({
        "truncated": true, "stdout": "€".repeat(340), "stdoutNextOffset": 1020, "stdoutBytes": whole.len(),
        "stdoutTail": "€".repeat(680) + "the end", "stderr": "oops", "stderrBytes": 4, "stderrNextOffset": null,
    });
    assert_fields(&result, expected);
    assert_eq!(pages(&scene, &result, "stdout", json!(1020), 1000), whole.as_bytes()[1020..]);
    assert_eq!(pages(&scene, &result, "stdout", json!(1), 5000), whole.as_bytes()[1..]);

    scene.gateway.connect("other", &scene.host, "auto");
    let elsewhere = scene.agent.on_host("exec_output", json!({"connection": "other", "outputId": id(&result)}));
    assert_refused(&elsewhere, "unknown_call", "Unknown call");
}

#[test]
fn a_client_preset_lowers_the_result_limit() {
    let Some(scene) = Scene::new("auto") else { return };
    let added = scene.gateway.row(&["agent", "add", "small", "--client", "cursor"]);
    let result = Agent::new(&scene.gateway.url(), added["token"].as_str().unwrap()).exec("seq 100000; seq 100000 >&2");
    let size = result.to_string().replace(r#","isError":false"#, "").len();
    assert!((20_000..=24 * 1024).contains(&size), "{size}");
    assert!(result["stdoutNextOffset"].as_u64().unwrap().abs_diff(result["stderrNextOffset"].as_u64().unwrap()) < 9);
}

#[test]
fn output_past_the_kept_limit_is_dropped_and_counted() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["settings", "set", "execStoredOutputLimitBytes", "16MiB"]);
    let result =
        scene.agent.on_host("exec", json!({"command": "yes | head -c 17000000; echo end >&2", "maxOutput": 2048}));
    assert_fields(&result, json!({"stdoutCut": true, "stdoutBytes": 16 << 20, "stderr": "end\n", "stderrCut": null}));
    let last = scene.agent.on_host("exec_output", json!({"outputId": id(&result), "offset": (16 << 20) - 2}));
    assert_fields(&last, json!({"content": "y\n", "nextOffset": null, "cut": true}));
    assert_eq!(scene.gateway.events("finished")[0]["body"]["result"]["stdoutDropped"], 17_000_000 - (16 << 20));
}

#[test]
fn a_flood_leaves_memory_flat_and_other_calls_working() {
    let Some(scene) = Scene::new("auto") else { return };
    let flood = scene.agent.exec_in_background(json!({"command": "yes", "timeoutSec": 5, "maxOutput": 1024}));
    while !flood.is_finished() {
        assert_fields(&scene.agent.exec("printf x"), json!({"stdout": "x"}));
    }
    assert_fields(&flood.join().unwrap().unwrap(), json!({"timedOut": true}));
    assert!(scene.gateway.peak_memory_mib() < 150, "{} MiB", scene.gateway.peak_memory_mib());
}

#[test]
fn an_idempotency_key_gives_the_first_result_also_after_a_restart() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let request = json!({"command": "echo ran >> count; echo $$", "idempotencyKey": "deploy-7", "env": {"A": "1"}});
    let racers: Vec<_> = (0..6).map(|_| scene.agent.exec_in_background(request.clone())).collect();
    let results: Vec<_> = racers.into_iter().map(|racer| racer.join().unwrap().unwrap()).collect();
    scene.gateway.kill_and_restart();
    for result in results.iter().chain([&scene.agent.on_host("exec", request.clone())]) {
        assert_fields(
            result,
            json!({"callId": results[0]["callId"], "stdout": results[0]["stdout"], "status": "done"}),
        );
    }
    assert_eq!((scene.file("count").as_str(), scene.gateway.events("repeated").len()), ("ran\n", 6));

    let mut changed = request.clone();
    changed["env"]["A"] = "2".into();
    assert_refused(&scene.agent.on_host("exec", changed), "idempotency_conflict", "other arguments");
    assert_ne!(id(&scene.gateway.add_agent("other").on_host("exec", request)), id(&results[0]));
}

#[test]
fn rules_and_guards_say_why() {
    let Some(scene) = Scene::new("locked") else { return };
    scene.gateway.cli(&["rule", "add", "allow", "echo *", "--connection", "web"]);
    let rule = scene.gateway.row(&["rule", "add", "deny", "echo forbidden"]);
    assert_fields(&scene.agent.exec("echo fine"), json!({"stdout": "fine\n"}));
    assert_refused(&scene.agent.exec("echo forbidden"), "denied_by_policy", "`echo forbidden`");
    assert_refused(&scene.agent.exec("echo a; touch m"), "denied_by_policy", "`touch m`");
    assert_eq!(scene.gateway.events("dispatched").len(), 1);
    assert_fields(&scene.gateway.row(&["rule", "test", "web", "echo forbidden"]), json!({"decision": "deny"}));

    scene.gateway.cli(&["rule", "remove", &rule["id"].as_str().unwrap()[..6]]);
    assert_fields(&scene.agent.exec("echo forbidden"), json!({"status": "done"}));
    let listed = &scene.agent.call("list_connections", json!({}))["connections"][0];
    assert_fields(
        listed,
        json!({"name": "web", "mode": "locked", "allowRules": ["echo *"], "hostKeyTrusted": true, "sudoAvailable": false}),
    );
}

#[test]
fn a_halt_ends_what_runs_and_holds_what_waits() {
    let Some(mut scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    let other = scene.gateway.add_agent("other");
    let waiting = scene.agent.exec("rm -rf old; echo ran >> count");
    let running = scene.agent.exec_in_background(json!({"command": "sleep 305"}));
    wait_until("it runs", || scene.host.is_running("sleep 305"));

    scene.gateway.cli(&["halt", "--agent", "coder"]);
    assert_fields(&running.join().unwrap().unwrap(), json!({"status": "cancelled", "code": "halted"}));
    assert!(!scene.host.is_running("sleep 305"));
    assert_fields(&scene.gateway.row(&["approve", id(&waiting)]), json!({"status": "awaiting_approval"}));
    scene.gateway.kill_and_restart();
    assert_refused(&scene.agent.exec("true"), "halted", "halted");
    assert_fields(&other.exec("cat count"), json!({"status": "done", "exitCode": 1}));

    scene.gateway.cli(&["resume"]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "done"}));
    assert_eq!(scene.file("count"), "ran\n");
}
