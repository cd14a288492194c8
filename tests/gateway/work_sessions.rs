//! Tool groups, work sessions, and what an agent is told when sudo does not go through.

use std::{io::Write, process::Stdio};

use crate::support::*;

fn tool_names(agent: &Agent) -> Vec<String> {
    let answer: Value = agent.post(&Agent::request("tools/list", json!({}))).send().unwrap().json().unwrap();
    answer["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

fn create(scene: &Scene, options: &[&str]) -> String {
    scene.gateway.cli(&[&["work-session", "create", "OPS-1", "--connection", "web"], options].concat()).trim().into()
}

fn exec_in(scene: &Scene, session: &str, command: &str) -> Value {
    scene.agent.on_host("exec", json!({"command": command, "workSessionId": session}))
}

#[test]
fn an_agent_sees_and_can_call_only_the_tools_of_its_groups() {
    let Some(scene) = Scene::asking() else { return };
    let token = scene.gateway.row(&["agent", "add", "narrow", "--tools", "Exec"])["token"].take();
    let agent = Agent::new(&scene.gateway.url(), token.as_str().unwrap());
    assert_eq!(
        tool_names(&agent),
        [
            "list_connections",
            "exec",
            "exec_output",
            "run_plan",
            "terminal_open",
            "terminal_send",
            "terminal_read",
            "await_call",
            "cancel_call"
        ]
    );
    let refused = agent.on_host("list_dir", json!({"path": "/"}));
    assert_refused(&refused, "tool_not_allowed", "list_dir");
    assert_fields(
        &scene.gateway.row(&["history", "--tool", "list_dir"]),
        json!({"callId": id(&refused), "status": "denied"}),
    );

    let waiting = agent.exec("echo ran > count");
    assert_fields(&scene.gateway.row(&["agent", "edit", "narrow", "--tools", "files"]), json!({"tools": ["files"]}));
    assert!(tool_names(&agent).contains(&"list_dir".into()) && !tool_names(&agent).contains(&"exec".into()));
    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_refused(&agent.outcome(&waiting), "tool_not_allowed", "exec");
    assert_eq!(scene.file("count"), "");
}

#[test]
fn an_agent_that_needs_a_work_session_asks_for_one_works_in_it_and_closes_it() {
    let Some(mut scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    scene.gateway.cli(&["agent", "edit", "coder", "--require-work-session", "--tools", "exec,files"]);
    assert_refused(&scene.agent.exec("echo ran >> count"), "work_session_required", "work_session_create");
    assert_refused(&scene.agent.on_host("list_dir", json!({"path": "/"})), "work_session_required", "names none");

    let request =
        json!({"description": "OPS-7", "server_ids": ["web"], "scopes": ["command"], "duration_minutes": "30"});
    let waiting = scene.agent.call("work_session_create", request);
    assert_fields(&waiting, json!({"status": "awaiting_approval", "workSessionId": null}));
    scene.gateway.kill_and_restart();
    let shown = json!({"reason": "OPS-7", "command": "work session of 30 minutes on web for command"});
    assert_fields(&scene.gateway.row(&["pending"]), shown);
    scene.gateway.cli(&["approve", id(&waiting)]);
    let opened = scene.agent.outcome(&waiting);
    let session = opened["workSessionId"].as_str().unwrap();
    scene.gateway.kill_and_restart();
    let listed = json!({"id": session, "description": "OPS-7", "agent": "coder", "fromCall": id(&waiting)});
    assert_fields(&scene.gateway.row(&["work-session", "list"]), listed);

    assert_fields(&exec_in(&scene, session, "echo ran >> count"), json!({"status": "done"}));
    let listing = scene.agent.on_host("list_dir", json!({"path": "/", "workSessionId": session}));
    assert_refused(&listing, "work_session_required", "scope `files`");
    let other = scene.gateway.add_agent("other");
    assert_refused(&other.call("work_session_close", json!({"work_session_id": session})), "unknown_work_session", "");
    assert_fields(&scene.agent.call("work_session_close", json!({"work_session_id": session})), json!({"open": false}));
    assert_refused(&exec_in(&scene, session, "echo ran >> count"), "work_session_required", "is closed");
    assert_eq!(scene.file("count"), "ran\n");

    let rows = scene.gateway.rows(&["history", "--work-session", &session[..5]]);
    let tools: Vec<_> = rows.iter().map(|row| row["tool"].as_str().unwrap()).collect();
    assert_eq!(tools, ["exec", "work_session_close", "list_dir", "exec", "work_session_create"]);
    assert!(rows.iter().all(|row| row["workSessionId"] == session));
}

#[test]
fn a_work_session_replaces_no_rule_and_holds_only_where_and_while_it_should() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.connect("db", &scene.host, "auto");
    let session = create(&scene, &[]);
    let elsewhere = json!({"connection": "db", "command": "true", "workSessionId": session});
    assert_refused(&scene.agent.on_host("exec", elsewhere.clone()), "work_session_required", "this connection");
    scene.gateway.cli(&["work-session", "update", &session, "--connection", "db"]);
    assert_fields(&scene.agent.on_host("exec", elsewhere), json!({"status": "done"}));
    assert_refused(
        &scene.agent.call("work_session_close", json!({"work_session_id": session})),
        "invalid_parameters",
        "person",
    );

    let waiting = exec_in(&scene, &session, "echo ran > count");
    assert_fields(&waiting, json!({"status": "awaiting_approval", "pendingApproval": null}));
    scene.gateway.cli(&["work-session", "revoke", &session]);
    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_refused(&scene.agent.outcome(&waiting), "work_session_required", "is closed");
    assert_eq!(scene.file("count"), "");
    assert!(scene.gateway.cli_fails(1, &["work-session", "update", &session, "--sudo", "id"]).contains("has ended"));

    let brief = create(&scene, &["--expires", "5s"]);
    wait_until("it expires", || scene.gateway.rows(&["work-session", "list"]).is_empty());
    assert_refused(&exec_in(&scene, &brief, "true"), "work_session_required", "has expired");
}

#[test]
fn sudo_patterns_allow_only_the_calls_of_their_work_session_and_yield_to_deny_rules() {
    let Some(scene) = Scene::with_sudo("ask") else { return };
    let session = create(&scene, &["--agent", "coder", "--sudo", "id *"]);
    let ran = exec_in(&scene, &session, "sudo id -u");
    assert!(ran["stdout"].as_str().unwrap().ends_with("0\n"), "{ran}");
    assert_fields(&scene.gateway.row(&["show", id(&ran)]), json!({"decidedBy": format!("work session {session}")}));

    for waiting in [scene.agent.exec("sudo id -u"), exec_in(&scene, &session, "sudo whoami")] {
        assert_eq!(waiting["pendingApproval"]["category"], "SUDO_APPROVAL_REQUIRED", "{waiting}");
        assert!(waiting["pendingApproval"]["nextAction"].as_str().unwrap().contains("await_call"));
    }
    scene.gateway.cli(&["rule", "add", "deny", "id *"]);
    let denied = exec_in(&scene, &session, "sudo id -g");
    assert_fields(&denied, json!({"status": "denied", "pendingApproval": null}));
    assert!(denied["hint"].as_str().unwrap().starts_with("SUDO_RISK_DENIED"), "{denied}");
}

#[test]
fn a_required_work_session_needs_a_pattern_for_sudo_even_in_auto_mode() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    scene.gateway.cli(&["agent", "edit", "coder", "--require-work-session"]);
    let session = create(&scene, &[]);
    for pattern in ["uptime", "sudo id -u"] {
        let denied = exec_in(&scene, &session, "true && sudo id -u");
        assert_eq!(denied["pendingApproval"]["category"], "SUDO_NO_WORKSESSION_POLICY", "{denied}");
        assert!(!denied.to_string().contains("sshledger") && !denied.to_string().contains("--sudo"), "{denied}");
        scene.gateway.cli(&["work-session", "update", &session, "--sudo", pattern]);
    }
    let as_root = json!({"command": "id -u", "sudo": true, "workSessionId": session});
    assert_fields(&scene.agent.on_host("exec", as_root.clone()), json!({"status": "done", "exitCode": 0}));
    scene.gateway.cli(&["work-session", "update", &session, "--remove-sudo", "id -u"]);
    assert_refused(&scene.agent.on_host("exec", as_root), "no_sudo_pattern", "Ask the user");
}

#[test]
fn the_approver_is_warned_of_a_wide_pattern_and_a_bad_request_waits_for_no_one() {
    let Some(scene) = Scene::asking() else { return };
    let ask = |servers: &[&str], pattern: &str| {
        scene
            .agent
            .call("work_session_create", json!({"description": "x", "server_ids": servers, "sudo_patterns": [pattern]}))
    };
    scene.gateway.connect("vault", &scene.host, "locked");
    assert_refused(&ask(&["web", "absent"], "id"), "unknown_connection", "");
    assert_refused(&ask(&["web", "vault"], "id"), "denied_by_policy", "locked");
    assert_refused(&ask(&["web"], "grant any"), "invalid_parameters", "grant");
    assert_refused(&ask(&["web"], "mysql --password=hunter2222"), "invalid_parameters", "credential");
    assert_eq!(scene.gateway.places_holding("hunter2222"), [""; 0]);

    let waiting = ask(&["web"], "bash *");
    let card = scene.gateway.cli(&["pending"]);
    assert!(card.contains("allow sudo bash *") && card.contains("run any command"), "{card}");
    scene.gateway.cli(&["deny", id(&waiting)]);
    assert_eq!(scene.gateway.rows(&["work-session", "list", "--all"]), [Value::Null; 0]);
}

#[test]
fn the_bridge_gives_calls_the_work_session_of_its_environment() {
    let Some(scene) = Scene::new("auto") else { return };
    let session = create(&scene, &[]);
    let mut bridge = scene.gateway.command(&["mcp"]);
    bridge.envs([
        ("SSHLEDGER_URL", &scene.gateway.url()),
        ("SSHLEDGER_TOKEN", &scene.agent.token),
        ("SSHLEDGER_WORK_SESSION", &session),
    ]);
    let mut bridge = bridge.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let call =
        Agent::request("tools/call", json!({"name": "exec", "arguments": Agent::on_web(json!({"command": "true"}))}));
    writeln!(bridge.stdin.take().unwrap(), "{call}").unwrap();
    assert!(bridge.wait().unwrap().success());
    assert_fields(&scene.gateway.row(&["history"]), json!({"status": "done", "workSessionId": session}));
}
