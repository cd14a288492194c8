//! `run_plan`.

use std::{future::IntoFuture, sync::mpsc, time::Duration};

use axum::{Json, Router, routing::post};

use crate::{
    fleet::{gate, open_gate},
    support::*,
};

fn run(scene: &Scene, steps: Value, rollback: Value) -> Value {
    scene.agent.on_host("run_plan", json!({"steps": steps, "rollback": rollback}))
}

/// A step that adds a line to the file `trail`.
fn mark(name: impl std::fmt::Display) -> Value {
    json!({"command": format!("echo {name} >> trail")})
}

fn held_at(name: &str) -> Value {
    json!({"command": format!("echo {name} >> trail; {}", gate("go"))})
}

fn statuses(plan: &Value) -> Vec<&str> {
    plan["steps"].as_array().unwrap().iter().map(|step| step["status"].as_str().unwrap()).collect()
}

#[test]
fn ten_steps_take_one_approval_and_nothing_starts_before_it() {
    let Some(mut scene) = Scene::with_sudo("ask") else { return };
    scene.gateway.connect("db", &scene.host, "ask");
    scene.gateway.cli(&["rule", "preset", "read-only"]);
    let steps = json!([
        {"command": "uname -s"},
        {"command": "mkdir -p app/etc"},
        {"command": "cat > app/etc/conf", "data": "port 80\nname a\n"},
        {"path": "app/etc/conf", "oldText": "port 80", "newText": "port 8080", "command": ""},
        {"path": "app/etc/conf", "oldText": "8080\nname a", "newText": "8080\nname b"},
        {"command": "id -un", "sudo": true},
        mark("same"),
        mark("same"),
        {"connection": "db", "command": "echo $WORD >> trail", "env": {"WORD": "db"}},
        {"command": "cat app/etc/conf"},
    ]);
    let waiting = run(&scene, steps.clone(), json!([mark("undone")]));
    assert_fields(&waiting, json!({"status": "awaiting_approval", "isError": false}));
    assert_eq!(id(&run(&scene, steps, json!([mark("undone")]))), id(&waiting));
    scene.gateway.kill_and_restart();

    let card = scene.gateway.row(&["pending"]);
    assert_fields(&card, json!({"callId": id(&waiting), "tool": "run_plan", "sudo": true}));
    assert_eq!([0, 1].map(|step| &card["plan"]["steps"][step]["state"]), ["allowed", "waits"]);
    let text = scene.gateway.cli(&["pending"]);
    let order =
        ["step 1: needs no", "uname -s", "-port 80", "+port 8080", "step 6", "as root", "db (", "rollback step 1"];
    let places = order.map(|part| text.find(part).unwrap_or_else(|| panic!("no `{part}` in {text}")));
    assert!(places.is_sorted(), "{text}");
    assert!(scene.gateway.events("dispatched").is_empty());
    assert_says(scene.gateway.cli_fails(1, &["approve", id(&waiting), "--grant", "5m"]), "nothing more");

    scene.gateway.cli(&["approve", id(&waiting)]);
    let done = scene.agent.outcome(&waiting);
    assert_fields(&done, json!({"status": "done", "isError": false}));
    assert_fields(&done["steps"][9], json!({"step": 10, "exitCode": 0, "stdout": "port 8080\nname b\n"}));
    assert_fields(&done["steps"][10], json!({"step": 1, "rollback": true, "code": "step_skipped"}));
    assert_says(done["steps"][5]["stdout"].as_str().unwrap(), "root");
    assert_eq!(scene.file("trail"), "same\nsame\ndb\n");
    let record = scene.gateway.row(&["show", id(&waiting)]);
    assert_eq!((&record["outcome"], record["members"].as_array().unwrap().len()), (&json!("done"), 11));
    scene.gateway.cli(&["verify"]);
}

#[test]
fn the_first_failure_stops_a_plan_and_starts_its_rollback() {
    let Some(scene) = Scene::new("auto") else { return };
    let failing = json!({"command": "echo why >&2; exit 3"});
    let failed = run(&scene, json!([mark(1), failing, mark(3)]), json!([mark("undo"), failing, mark("never")]));
    assert_refused(&failed, "plan_stopped", "step 2 exited with 3. The rollback stopped too: its step 2");
    assert_eq!(statuses(&failed), ["done", "done", "cancelled", "done", "done", "cancelled"]);
    assert_fields(&failed["steps"][1], json!({"exitCode": 3, "stderr": "why\n"}));

    let missing = json!({"path": "trail", "oldText": "absent", "newText": "x"});
    let failed = run(&scene, json!([mark(4), missing]), json!([mark("undo")]));
    assert_refused(&failed, "plan_stopped", "(old_text_not_found). The rollback ran to its end");
    assert_refused(&run(&scene, json!([missing]), json!([mark("never")])), "plan_stopped", "Nothing was changed");
    assert_eq!(scene.file("trail"), "1\nundo\n4\nundo\n");
}

#[test]
fn nothing_runs_if_one_step_is_refused_denied_or_withdrawn() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.cli(&["rule", "add", "allow", "touch first"]);
    scene.gateway.cli(&["rule", "add", "deny", "touch forbidden"]);
    let (first, none) = (json!({"command": "touch first"}), Value::Null);
    let refused = run(&scene, json!([first, mark(2)]), json!([{"command": "touch forbidden"}]));
    assert_refused(&refused, "plan_stopped", "rollback step 1 ended as denied (denied_by_policy)");
    assert_eq!(refused["status"], "denied");
    for (step, code, text) in [
        (json!({"connection": "nowhere", "command": "true"}), "plan_stopped", "unknown_connection"),
        (json!({"command": "true", "cdw": "/"}), "invalid_parameters", "In entry 2 of `steps`: Unknown parameter"),
        (json!({"command": "true", "path": "a"}), "invalid_parameters", "either `command`"),
    ] {
        assert_refused(&run(&scene, json!([first, step]), none.clone()), code, text);
    }
    assert_refused(&run(&scene, json!(vec![&first; 41]), none.clone()), "limit_exceeded", "40 steps");

    let waiting = run(&scene, json!([first, mark(2), mark(3)]), none.clone());
    scene.gateway.cli(&["approve", id(&waiting["steps"][1])]);
    scene.gateway.cli(&["deny", id(&waiting), "--message", "not today"]);
    let denied = scene.agent.outcome(&waiting);
    assert_eq!((&denied["status"], statuses(&denied)), (&json!("denied"), vec!["cancelled", "cancelled", "denied"]));
    assert_says(denied["steps"][2]["error"].as_str().unwrap(), "not today");

    let waiting = run(&scene, json!([first, mark(4)]), json!([mark("undo")]));
    scene.agent.call("cancel_call", json!({"callId": id(&waiting["steps"][2])}));
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "cancelled"}));
    assert!(scene.gateway.events("dispatched").is_empty() && scene.gateway.rows(&["pending"]).is_empty());
}

#[test]
fn no_step_runs_twice_across_kill_9_and_an_interrupted_one_starts_no_rollback() {
    let Some(mut scene) = Scene::asking() else { return };
    let request = json!({"steps": [mark(1), held_at("2"), mark(3)], "rollback": [mark("undo")], "idempotencyKey": "k"});
    let waiting = scene.agent.on_host("run_plan", request.clone());
    scene.gateway.cli(&["approve", id(&waiting)]);
    wait_until("the second step runs", || scene.file("trail") == "1\n2\n");
    scene.gateway.kill_and_restart();
    let ended = scene.agent.outcome(&waiting);
    open_gate(&scene, "go");
    assert_refused(&ended, "plan_stopped", "may still be running. The rollback did not run");
    assert_eq!(statuses(&ended), ["done", "interrupted", "cancelled", "cancelled"]);
    assert_fields(
        &scene.agent.on_host("run_plan", request.clone()),
        json!({"callId": id(&waiting), "status": "interrupted"}),
    );

    let mut changed = request;
    changed["steps"][2] = mark(4);
    assert_refused(&scene.agent.on_host("run_plan", changed), "idempotency_conflict", "other arguments");
    assert_eq!(scene.file("trail"), "1\n2\n");
}

#[test]
fn a_plan_that_is_killed_between_two_steps_goes_on_with_the_next() {
    let Some(mut scene) = Scene::asking() else { return };
    scene.gateway.connect("db", &scene.host, "ask");
    let on_db = json!({"connection": "db", "command": "echo 2 >> trail"});
    let waiting = run(&scene, json!([mark(1), on_db, mark(3)]), Value::Null);
    scene.gateway.cli(&["halt", "--connection", "db"]);
    scene.gateway.cli(&["approve", id(&waiting)]);
    wait_until("the second step has its turn", || scene.gateway.events("turn_came").len() == 2);
    scene.gateway.kill_and_restart();
    scene.gateway.cli(&["resume", "--connection", "db"]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "done"}));
    assert_eq!(scene.file("trail"), "1\n2\n3\n");
}

#[test]
fn each_step_is_judged_again_at_its_turn_and_a_cancelled_plan_is_not_rolled_back() {
    let Some(scene) = Scene::asking() else { return };
    let start = |steps: Value, trail: &str| {
        let waiting = run(&scene, steps, json!([mark("undo")]));
        scene.gateway.cli(&["approve", id(&waiting)]);
        wait_until("its first step runs", || scene.file("trail") == trail);
        waiting
    };
    let plan = start(json!([held_at("1"), mark(2)]), "1\n");
    let cancelled = scene.agent.call("cancel_call", json!({"callId": id(&plan)}));
    assert_eq!((&cancelled["status"], statuses(&cancelled)), (&json!("cancelled"), vec!["cancelled"; 3]));

    let plan = start(json!([held_at("3"), {"command": "touch late"}]), "1\n3\n");
    scene.gateway.cli(&["rule", "add", "deny", "touch late"]);
    open_gate(&scene, "go");
    assert_refused(&scene.agent.outcome(&plan), "plan_stopped", "step 2 ended as denied");
    assert!(scene.file("trail") == "1\n3\nundo\n" && !scene.host.home().join("late").exists());
}

#[test]
fn the_console_and_the_webhook_show_every_step_as_text() {
    let Some(scene) = Scene::with_sudo("ask") else { return };
    let (runtime, (sender, notices)) = (tokio::runtime::Runtime::new().unwrap(), mpsc::channel());
    let receive = move |Json(notice): Json<Value>| async move { sender.send(notice).unwrap() };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/notices", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route("/notices", post(receive))).into_future());
    let announce = |format: &str| {
        scene.gateway.cli_with_input(&["webhook", "set", "--format", format], &url);
        let steps = json!([
            {"command": format!("echo '<i>{format}'"), "sudo": true, "env": {"API_TOKEN": "a-long-secret-value"}},
            {"path": "conf", "oldText": "<b>old", "newText": "new\nDB_PASSWORD=another-long-secret\n"},
        ]);
        scene.agent.on_host("run_plan", json!({"steps": steps, "reason": "uses a-long-secret-value"}));
        notices.recv_timeout(Duration::from_secs(120)).unwrap()
    };

    let plain = announce("json");
    assert_fields(&plain["steps"][0], json!({"connection": "web", "command": "echo '<i>json'", "sudo": true}));
    assert_says(plain["steps"][1]["diff"].as_str().unwrap(), "-<b>old\n+new\n+DB_PASSWORD=[MASKED");
    let slack = announce("slack");
    let texts = [3, 4].map(|block| slack["blocks"][block]["text"]["text"].as_str().unwrap());
    assert_eq!(texts[0], "step 1 on web, with sudo (needs approval): echo '&lt;i&gt;slack'");
    assert_says(texts[1], "-&lt;b&gt;old\n+new");

    scene.gateway.add_person("ann", &["--role", "admin"]);
    let page = scene.gateway.browser_of("ann").page("/");
    for part in ["Step 2", "&lt;i&gt;json", "-&lt;b&gt;old", "sudo as root", "Approve the plan"] {
        assert_says(&page, part);
    }
    for secret in ["a-long-secret-value", "another-long-secret"] {
        assert!(![&page, &plain.to_string(), &slack.to_string()].iter().any(|shown| shown.contains(secret)));
        assert_eq!(scene.gateway.places_holding(secret), [""; 0]);
    }
}

#[test]
fn each_connection_keeps_its_own_approvers_and_safeguards() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.connect("db", &scene.host, "ask");
    scene.gateway.cli(&["connection", "edit", "web", "--two-approvers"]);
    scene.gateway.add_person("ops", &[]);
    scene.gateway.add_person("on-call", &["--role", "approver", "--connection", "web"]);
    let approver = scene.gateway.log_in("on-call");
    let waiting = run(&scene, json!([{"connection": "db", "command": "echo unseen >> trail"}, mark(2)]), Value::Null);
    let card = approver.cli(&["pending"]);
    assert!(card.contains("a connection that you do not have") && !card.contains("unseen"), "{card}");

    assert_fields(&scene.gateway.row(&["approve", id(&waiting)]), json!({"needSecondApprover": 1}));
    let open = scene.agent.call("await_call", json!({"callId": id(&waiting), "waitSec": 1}));
    assert_eq!(statuses(&open), ["scheduled", "awaiting_approval"]);
    approver.cli(&["approve", id(&waiting)]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "done"}));
    assert_eq!(scene.file("trail"), "unseen\n2\n");
}

#[test]
fn a_first_edit_whose_card_said_that_it_would_fail_writes_nothing() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.agent.exec("echo a > conf");
    scene.gateway.cli(&["connection", "edit", "web", "--mode", "ask"]);
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    let waiting = run(&scene, json!([{"path": "conf", "oldText": "typo", "newText": "unseen"}]), Value::Null);
    assert_says(scene.gateway.cli(&["pending"]), "WILL FAIL");
    std::fs::write(scene.host.home().join("conf"), "typo\n").unwrap();
    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_refused(&scene.agent.outcome(&waiting), "plan_stopped", "file_changed");
    assert_eq!(scene.file("conf"), "typo\n");
}
