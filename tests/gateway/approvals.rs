//! Calls that wait for a person.

use crate::support::*;

const COUNTED: &str = "echo ran >> count; echo hello";

#[test]
fn an_approval_during_the_hold_lets_the_call_go_on() {
    let Some(scene) = Scene::new("ask") else { return };
    let call = scene.agent.exec_in_background(json!({"command": COUNTED}));
    wait_until("the agent waits for it", || scene.gateway.wait_for_pending()["agentWaiting"] == true);
    let pending = scene.gateway.wait_for_pending();
    assert_fields(&pending, json!({"command": COUNTED, "agent": "coder", "user": scene.host.user()}));
    assert_eq!(scene.file("count"), "");

    scene.gateway.cli(&["approve", &id(&pending)[..6]]);
    assert_fields(&call.join().unwrap().unwrap(), json!({"status": "done", "stdout": "hello\n", "isError": false}));
    let record = scene.gateway.row(&["show", id(&pending)]);
    let approval = record["events"].as_array().unwrap().iter().find(|event| event["kind"] == "approved").unwrap();
    assert_eq!(approval["body"]["by"]["uid"], rustix::process::getuid().as_raw());
    assert_eq!(record["decidedBy"], approval["body"]["by"]["name"]);
}

#[test]
fn an_approval_after_the_client_stopped_waiting_runs_once() {
    let Some(scene) = Scene::asking() else { return };
    let waiting = scene.agent.exec(COUNTED);
    assert_fields(&waiting, json!({"status": "awaiting_approval", "isError": false, "receipt": null}));
    assert!(waiting["why"].as_str().unwrap().contains("Not covered"), "{waiting}");
    let again = scene.agent.on_host("exec", json!({"command": COUNTED, "reason": "in other words"}));
    assert_eq!(id(&again), id(&waiting));
    assert_fields(&scene.gateway.row(&["pending"]), json!({"agentWaiting": false}));

    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"callId": id(&waiting), "stdout": "hello\n", "exitCode": 0}));
    assert!(scene.gateway.cli_fails(1, &["approve", id(&waiting)]).contains("approved it"));
    assert_fields(&scene.gateway.row(&["history", "--tool", "exec"]), json!({"status": "done", "exitCode": 0}));
    assert_eq!(scene.file("count"), "ran\n");
}

#[test]
fn a_waiting_call_survives_kill_9_and_sigterm_with_its_env_and_runs_once() {
    let Some(mut scene) = Scene::asking() else { return };
    let request = json!({"command": "echo \"$API_TOKEN\" >> count", "env": {"API_TOKEN": "a-long-secret-value"}});
    let waiting = scene.agent.on_host("exec", request.clone());
    scene.gateway.kill_and_restart();
    assert_eq!(id(&scene.agent.on_host("exec", request)), id(&waiting));
    assert_eq!(scene.gateway.places_holding("a-long-secret-value"), [""; 0]);
    let secrets = |scene: &Scene| std::fs::read_dir(scene.gateway.home().join("secrets")).unwrap().count();
    let with_env = secrets(&scene);

    scene.gateway.stop();
    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_eq!(scene.file("count"), "");
    scene.gateway.serve();
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "done"}));
    wait_until("the values are deleted", || secrets(&scene) == with_env - 1);
    scene.gateway.kill_and_restart();
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "done"}));
    assert_eq!(scene.file("count"), "a-long-secret-value\n");
}

#[test]
fn a_denial_carries_the_persons_message() {
    let Some(scene) = Scene::asking() else { return };
    let waiting = scene.agent.exec(COUNTED);
    scene.gateway.cli(&["deny", id(&waiting), "--message", "use the staging host"]);
    assert_refused(&scene.agent.outcome(&waiting), "denied_by_person", "use the staging host");
    assert!(scene.gateway.cli_fails(1, &["approve", id(&waiting)]).contains("denied it"));
    assert_eq!(scene.file("count"), "");
}

#[test]
fn of_racing_decisions_one_wins() {
    let Some(scene) = Scene::asking() else { return };
    let waiting = scene.agent.exec(COUNTED);
    let racers = ["approve", "deny", "approve", "deny"]
        .map(|verb| scene.gateway.command(&[verb, id(&waiting)]).stderr(std::process::Stdio::null()).spawn().unwrap());
    let won = racers.map(|mut racer| racer.wait().unwrap().success());
    assert_eq!(won.iter().filter(|won| **won).count(), 1);
    let (status, count) = if won[0] || won[2] { ("done", "ran\n") } else { ("denied", "") };
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": status}));
    assert_eq!(scene.file("count"), count);
}

#[test]
fn an_approval_does_not_outlive_what_it_was_given_for() {
    let Some(scene) = Scene::asking() else { return };
    let (watcher, other_account) =
        (scene.gateway.add_agent("watcher"), format!("other@127.0.0.1:{}", scene.host.port()));
    let changes: [(&[&str], &str); 3] = [
        (&["rule", "add", "deny", "touch 0"], "denied_by_policy"),
        (&["connection", "edit", "web", "--address", &other_account], "target_changed"),
        (&["agent", "revoke", "coder"], "agent_revoked"),
    ];
    for (index, (change, code)) in changes.into_iter().enumerate() {
        let waiting = scene.agent.exec(&format!("touch {index}"));
        scene.gateway.cli(change);
        // A revocation ends the call at once.
        if code != "agent_revoked" {
            assert!(scene.gateway.row(&["approve", id(&waiting)])["notStarted"].is_string());
        }
        assert_fields(&watcher.outcome(&waiting), json!({"status": "denied", "code": code}));
    }
    assert_eq!(scene.gateway.events("dispatched").len(), 0);
}

#[test]
fn a_call_that_no_one_decides_expires() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.cli(&["settings", "set", "approvalExpirySec", "1"]);
    let waiting = scene.agent.exec(COUNTED);
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "expired", "isError": true}));
    assert!(scene.gateway.cli_fails(1, &["approve", id(&waiting)]).contains("expired"));
}

#[test]
fn approved_work_that_outlasts_the_hold_returns_running() {
    let Some(scene) = Scene::new("ask") else { return };
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "8"]);
    let call = scene.agent.exec_in_background(json!({"command": "until [ -e go ]; do sleep 0.05; done; echo end"}));
    scene.gateway.cli(&["approve", id(&scene.gateway.wait_for_pending())]);
    let open = call.join().unwrap().unwrap();
    assert_fields(&open, json!({"status": "running", "isError": false}));
    std::fs::write(scene.host.home().join("go"), "").unwrap();
    assert_fields(&scene.agent.outcome(&open), json!({"stdout": "end\n"}));
}

#[test]
fn only_its_own_agent_withdraws_a_waiting_call() {
    let Some(scene) = Scene::asking() else { return };
    let waiting = scene.agent.exec(COUNTED);
    let target = json!({"callId": id(&waiting)});
    assert_refused(
        &scene.gateway.add_agent("other").call("cancel_call", target.clone()),
        "unknown_call",
        "Unknown call",
    );
    assert_fields(&scene.agent.call("cancel_call", target), json!({"status": "cancelled", "isError": false}));
    assert_eq!(scene.gateway.rows(&["pending"]).len(), 0);
}

#[test]
fn the_approver_sees_what_changes_the_run_and_no_secret() {
    let Some(scene) = Scene::asking() else { return };
    let env = json!({"PATH": "/tmp/first", "TOOL": "reboot", "DB_PASSWORD": "a-long-secret-value"});
    scene.agent.on_host(
        "exec",
        json!({"command": "$TOOL \u{202e}x\u{1b}[2K", "cwd": "/srv", "env": env, "reason": "a\nsudo  no"}),
    );
    let card = scene.gateway.cli(&["pending"]);
    for shown in
        ["PATH=/tmp/first", "TOOL=reboot", "DB_PASSWORD (hidden)", "/srv", "<U+202E>x<U+001B>[2K", "│ sudo  no"]
    {
        assert!(card.contains(shown), "{shown} in {card}");
    }
    for text in [
        card,
        scene.gateway.cli(&["pending", "--json"]),
        scene.gateway.cli(&["history"]),
        scene.gateway.cli(&["events"]),
    ] {
        assert!(!text.contains(['\u{202e}', '\u{1b}']) && !text.contains("a-long-secret-value"), "{text}");
    }
}

#[test]
fn an_approval_can_add_a_rule_or_a_grant() {
    let Some(scene) = Scene::asking() else { return };
    let review =
        scene.gateway.row(&["approve", id(&scene.agent.exec("uname -s && id -u")), "--rule", "--expires", "1h"]);
    assert_eq!(review["rules"].as_array().unwrap().len(), 2);
    assert_fields(&scene.agent.exec("id -u"), json!({"status": "done"}));

    let waiting = scene.agent.exec("echo $((1 + 1))");
    assert!(scene.gateway.cli_fails(1, &["approve", id(&waiting), "--rule"]).contains("nothing was approved"));
    scene.gateway.cli(&["approve", id(&waiting), "--grant", "30m"]);
    assert_fields(&scene.agent.exec("echo $((2 + 2))"), json!({"stdout": "4\n"}));
    assert_fields(&scene.agent.exec("rm -rf old"), json!({"status": "awaiting_approval"}));
    assert_fields(&scene.gateway.add_agent("other").exec("echo $((2 + 2))"), json!({"status": "awaiting_approval"}));
}

#[test]
fn a_rule_from_an_approval_lifts_a_guard_only_where_the_command_ran() {
    let Some(scene) = Scene::asking() else { return };
    let waiting = scene.agent.exec("cd /nowhere && rm -rf build");
    let proposed = &scene.gateway.row(&["pending"])["proposedRules"];
    assert_eq!([&proposed[0]["width"], &proposed[1]["width"]], ["in ~ and below", "in /nowhere and below"]);
    scene.gateway.cli(&["approve", id(&waiting), "--rule"]);
    let decision =
        |arguments: &[&str]| scene.gateway.row(&[&["rule", "test", "web"], arguments].concat())["decision"].take();
    assert_eq!(decision(&["cd /nowhere && rm -rf build"]), "allow");
    assert_eq!(decision(&["rm -rf build", "--cwd", "/srv"]), "ask");

    scene.gateway.cli(&["rule", "add", "deny", "write_file ~/app/*"]);
    assert_eq!([decision(&["write_file ~/app/a"]), decision(&["write_file ~/b"])], ["deny", "ask"]);
}

#[test]
fn a_halt_can_be_lifted_after_its_agent_is_revoked() {
    let gateway = Gateway::start();
    for agent in ["gone", "kept"] {
        gateway.add_agent(agent);
        gateway.cli(&["halt", "--agent", agent]);
    }
    gateway.cli(&["agent", "revoke", "gone"]);
    assert_eq!(gateway.rows(&["resume", "--agent", "gone"]), [json!({"agent": "kept", "connection": null})]);
}

#[test]
fn the_preset_searches_no_home_wherever_the_host_keeps_it() {
    let Some(mut scene) = Scene::new("locked") else { return };
    scene.gateway.cli(&["rule", "preset", "read-only", "--connection", "web"]);
    scene.make_directory("project");
    scene.put("project/notes", "PRIVATE notes\n");
    let home = scene.host.home();
    assert!(!home.starts_with("/home"));
    for _ in 0..2 {
        for place in [home.as_path(), home.parent().unwrap()] {
            let search = scene.agent.exec(&format!("grep -r PRIVATE {}", place.display()));
            assert_fields(&search, json!({"status": "denied", "stdout": null}));
        }
        let search = scene.agent.exec(&format!("grep -rh PRIVATE {}/project", home.display()));
        assert_fields(&search, json!({"stdout": "PRIVATE notes\n"}));
        scene.gateway.kill_and_restart();
    }
    assert_eq!(scene.gateway.events("home_learned").len(), 1);
}
