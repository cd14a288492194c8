//! Two approvers, the bar on self-approval, and a TOTP code for sudo.

use crate::support::*;

/// The admin `ops`, who owns the agent, and the machine of the approver `on-call`.
fn staff(scene: &Scene, safeguard: &str) -> Gateway {
    scene.gateway.cli(&["connection", "edit", "web", safeguard]);
    scene.gateway.add_person("ops", &[]);
    scene.gateway.add_person("on-call", &["--role", "approver", "--all-connections"]);
    scene.gateway.log_in("on-call")
}

#[test]
fn two_different_people_must_approve() {
    let Some(mut scene) = Scene::asking() else { return };
    let approver = staff(&scene, "--two-approvers");
    let waiting = scene.agent.exec("mkdir once");
    let approve = ["approve", id(&waiting)];
    assert_says(approver.cli_fails(1, &["approve", id(&waiting), "--grant", "1h"]), "takes two approvers");
    assert_fields(&approver.row(&approve), json!({"status": "awaiting_approval", "needSecondApprover": 1}));
    scene.gateway.kill_and_restart();
    assert_says(approver.cli_fails(1, &approve), "waits for a second person");
    assert_says(scene.gateway.cli(&["pending"]), "two; so far on-call");
    assert!(scene.gateway.events("dispatched").is_empty());

    scene.gateway.cli(&approve);
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "done", "exitCode": 0}));
    assert_fields(&scene.gateway.events("endorsed")[0]["body"]["by"], json!({"name": "on-call", "via": "remote"}));
    assert_fields(&scene.gateway.row(&["history", "--decided-by", "on-call"]), json!({"firstApprover": "on-call"}));
    assert_says(scene.gateway.cli(&["show", id(&waiting)]), "on-call, then ");
    scene.gateway.cli(&["verify"]);

    let denied = scene.agent.exec("echo ran > count");
    scene.gateway.cli(&["approve", id(&denied)]);
    approver.cli(&["deny", id(&denied)]);
    assert_fields(&scene.agent.outcome(&denied), json!({"code": "denied_by_person"}));

    // A first approval counts only while its giver could still give it.
    let lapsed = scene.agent.exec("echo ran >> count");
    approver.cli(&["approve", id(&lapsed)]);
    scene.gateway.cli(&["user", "edit", "on-call", "--all-connections=false"]);
    assert_fields(&scene.gateway.row(&["approve", id(&lapsed)]), json!({"needSecondApprover": 1}));
    assert_eq!(scene.file("count"), "");
}

#[test]
fn an_owner_cannot_approve_by_any_door_nor_through_a_group_or_a_work_session() {
    let Some(scene) = Scene::asking() else { return };
    let (gateway, approver) = (&scene.gateway, staff(&scene, "--no-self-approval"));
    gateway.connect("staging", &scene.host, "ask");
    let waiting = scene.agent.exec("echo ran");
    let request = json!({"description": "OPS-7", "server_ids": ["staging", "web"], "sudo_patterns": ["id"]});
    let session = scene.agent.call("work_session_create", request);
    let mut browser = gateway.browser_of("ops");
    for call in [&waiting, &session] {
        assert_says(gateway.cli_fails(1, &["approve", id(call)]), "owner cannot approve");
        let card = gateway.rows(&["pending"]).into_iter().find(|card| id(card) == id(call)).unwrap();
        let fields = [("id", id(call)), ("shown", card["shown"].as_str().unwrap())];
        assert_says(browser.post("/approve", &fields).text().unwrap(), "owner cannot approve");
        approver.cli(&["approve", id(call)]);
        assert_fields(&scene.agent.outcome(call), json!({"status": "done"}));
    }

    let request = json!({"server_ids": ["staging", "web"], "command": "id", "purpose": "a test"});
    let group = scene.agent.call("execute_command_multi_server", request);
    gateway.wait_for_pending();
    assert_fields(&gateway.row(&["approve", id(&group)]), json!({"calls": 1}));
    assert_fields(&gateway.row(&["pending"]), json!({"connection": "web", "barred": "ops"}));
    gateway.cli(&["deny", id(&group)]);
}

#[test]
fn sudo_waits_for_a_fresh_code_whatever_the_rules_allow() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    let (gateway, approver) = (&scene.gateway, staff(&scene, "--sudo-totp"));
    gateway.cli(&["rule", "add", "allow", "sudo id -u"]);
    assert_fields(&scene.agent.exec("id -un"), json!({"status": "done"}));
    let waiting = scene.agent.on_host("exec", json!({"command": "id -u", "sudo": true}));
    let wrapped = scene.agent.exec("timeout 5 sh -c 'sudo -n id'");
    for call in [&waiting, &wrapped] {
        assert_eq!(call["pendingApproval"]["category"], "SUDO_PRESENCE_REQUIRED", "{call}");
    }

    let approve = ["approve", id(&waiting)];
    assert_says(approver.cli_fails(1, &approve), "needs TOTP");
    let mut app = gateway.browser_of("on-call").set_up_totp();
    assert_says(approver.cli_fails(1, &approve), "TOTP code for sudo");
    assert_says(approver.cli_fails_with_input(1, &approve, &app.last_code()), "was used before");
    approver.cli_with_input(&approve, &app.next_code());
    assert_fields(&scene.agent.outcome(&waiting), json!({"stdout": "0\n"}));
    assert_says(approver.cli_fails_with_input(1, &["approve", id(&wrapped)], &app.last_code()), "was used before");
    assert_eq!(gateway.events("approved").len(), 1);
}

#[test]
fn they_are_kept_in_the_configuration_file() {
    let (first, second) = (Gateway::stopped(), Gateway::stopped());
    let flags = ["--personal", "--two-approvers", "--no-self-approval", "--sudo-totp"];
    first.cli(&[&["connection", "add", "web", "deploy@web.test"], &flags[..]].concat());
    let (file, fields) = (first.cli(&["config", "export"]), ["personal", "twoApprovers", "noSelfApproval", "sudoTotp"]);
    for (text, is_on) in [(file.clone(), true), (file.replace(" = true", " = false"), false)] {
        second.cli(&["config", "apply", &second.write("config.toml", text)]);
        let shown = second.row(&["connection", "show", "web"]);
        assert_eq!(fields.map(|field| shown[field].as_bool()), [Some(is_on); 4]);
    }
}

#[test]
fn an_approval_of_several_hosts_says_which_started_and_which_need_a_second_person() {
    let Some(scene) = Scene::asking() else { return };
    let approver = staff(&scene, "--two-approvers");
    scene.gateway.connect("staging", &scene.host, "ask");
    let request = json!({"server_ids": ["web", "staging"], "command": "true", "purpose": "a test of mixed hosts"});
    let group = scene.agent.call("execute_command_multi_server", request);
    let hosts = approver.row(&["approve", id(&group)])["hosts"].take();
    assert_fields(&hosts[0], json!({"connection": "web", "result": "needs_second_approver"}));
    assert_fields(&hosts[1], json!({"connection": "staging", "result": "started"}));
}

#[test]
fn a_plan_names_both_of_its_approvers_and_is_shown_to_one_who_has_all_its_hosts() {
    let Some(scene) = Scene::asking() else { return };
    let approver = staff(&scene, "--two-approvers");
    scene.gateway.connect("staging", &scene.host, "ask");
    let steps = json!([{"connection": "staging", "command": "true"}, {"command": "true"}]);
    let plan = scene.agent.on_host("run_plan", json!({"steps": steps}));
    approver.cli(&["approve", id(&plan)]);
    assert_fields(&approver.row(&["show", id(&plan)]), json!({"outcome": "awaiting_approval"}));
    let live = scene.gateway.browser_of("on-call").get("/").text().unwrap();
    assert!(!live.contains("Approve the plan") && !live.contains("/approve"), "{live}");
    scene.gateway.cli(&["approve", id(&plan)]);
    scene.agent.outcome(&plan);
    assert_fields(&approver.row(&["show", id(&plan)]), json!({"firstApprover": "on-call", "decidedBy": "ops"}));
    scene.gateway.cli(&["user", "edit", "on-call", "--all-connections=false", "--connection", "web"]);
    assert_says(approver.cli_fails(1, &["show", id(&plan)]), "no call has");
}
