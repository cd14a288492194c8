//! One view of a call: every interface says the same of it.

use crate::support::*;

fn exported(gateway: &Gateway, format: &str) -> Vec<Value> {
    gateway.cli(&["export", "--format", format]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_killed_command_a_failed_job_and_a_failed_group_are_failures_everywhere() {
    let Some(scene) = Scene::new("auto") else { return };
    let Scene { gateway, agent, host } = &scene;
    gateway.connect("db", host, "auto");
    gateway.add_person("ops", &[]);
    let (done, killed) = (agent.exec("true"), agent.exec("kill -KILL $$"));
    let job = agent.on_host("start_job", json!({"command": "exit 4"}));
    wait_until("the job ends", || !gateway.events("job_ended").is_empty());
    let group = json!({"server_ids": ["web", "db"], "command": "false", "purpose": "a test"});
    let group = agent.outcome(&agent.call("execute_command_multi_server", group));

    let (table, csv, browser) =
        (gateway.cli(&["history"]), gateway.cli(&["history", "--csv"]), gateway.browser_of("ops"));
    for (call, outcome, succeeded, exit_code) in [
        (&done, "done", true, json!(0)),
        (&killed, "killed by KILL", false, json!(null)),
        (&job, "job exit 4", false, json!(4)),
        (&group, "failed on 2 of 2 hosts", false, json!(null)),
    ] {
        let (call, expected) = (id(call), json!({"outcome": outcome, "succeeded": succeeded, "exitCode": exit_code}));
        let line_of = |text: &str| text.lines().find(|line| line.starts_with(call)).unwrap().to_owned();
        assert_fields(&gateway.row(&["show", call]), expected.clone());
        assert_fields(gateway.rows(&["history"]).iter().find(|row| row["callId"] == call).unwrap(), expected);
        assert_says(line_of(&table), outcome);
        assert_says(line_of(&csv), &format!(",{outcome},{succeeded},"));
        assert_says(gateway.cli(&["show", call]), outcome);
        assert_says(browser.page(&format!("/calls/{call}")), outcome);
        assert_says(browser.page("/history"), outcome);
    }
    let is_end = |record: &&Value| {
        record["metadata"]["event_code"] == "finished" && record["metadata"]["correlation_uid"] == id(&group)
    };
    let end = exported(gateway, "ocsf").iter().find(is_end).unwrap().clone();
    assert_fields(&end, json!({"status": "Failure", "status_detail": "failed on 2 of 2 hosts"}));
}

#[test]
fn a_call_says_who_where_and_why_and_once_erased_does_not_guess() {
    let Some(scene) = Scene::asking() else { return };
    let Scene { gateway, agent, host } = &scene;
    gateway.add_person("ops", &[]);
    std::os::unix::fs::symlink("real", host.home().join("link")).unwrap();
    let session = agent.call("work_session_create", json!({"description": "OPS-7", "server_ids": ["web"]}));
    gateway.cli(&["approve", id(&session)]);
    let within = agent.outcome(&session)["workSessionId"].take();
    let write = agent.on_host("write_file", json!({"path": "~/link", "content": "a", "workSessionId": within}));
    gateway.cli(&["approve", id(&write)]);
    agent.outcome(&write);
    gateway.cli(&["connection", "edit", "web", "--rename", "www"]);
    let later = agent.on_host("exec", json!({"connection": "www", "command": "id", "cwd": "/tmp"}));

    let shown = gateway.row(&["show", id(&write)]);
    assert_fields(
        &shown,
        json!({"owner": "ops", "agent": "coder", "connection": "web", "account": host.address(), "path": "~/link",
            "resolvedPath": host.home().join("real"), "ticket": "OPS-7", "sudo": false, "succeeded": true}),
    );
    assert_fields(&gateway.row(&["show", id(&later)]), json!({"connection": "www", "cwd": "/tmp", "succeeded": null}));
    for name in ["web", "WWW"] {
        let found = gateway.rows(&["history", "--connection", name]);
        assert!([&write, &later].iter().all(|call| found.iter().any(|row| row["callId"] == id(call))), "{name}");
    }

    gateway.cli(&["erase", id(&session), "--reason", "a test"]);
    assert_fields(&gateway.row(&["show", id(&write)]), json!({"ticket": null, "path": "~/link"}));
    gateway.cli(&["erase", id(&write), "--reason", "a test"]);
    assert_fields(&gateway.row(&["show", id(&write)]), json!({"sudo": false, "path": null, "connection": "web"}));
}

#[test]
fn one_person_has_one_name_and_id_at_the_home_and_from_elsewhere() {
    let Some(scene) = Scene::asking() else { return };
    let Scene { gateway, agent, .. } = &scene;
    gateway.add_person("ops", &[]);
    let (ops, remote) = (gateway.row(&["user", "list"])["id"].take(), gateway.log_in("ops"));
    assert!(ops.is_string());
    let [first, second, denied] = ["true", "id", "date"].map(|command| agent.exec(command));
    gateway.cli(&["approve", id(&first)]);
    remote.cli(&["approve", id(&second)]);
    gateway.cli(&["deny", id(&denied)]);

    assert_eq!(gateway.rows(&["history", "--decided-by", "ops"]).len(), 3);
    for call in [&first, &second] {
        assert_fields(&gateway.row(&["show", id(call)])["approvals"][0], json!({"by": "ops", "personId": ops}));
    }
    let os_user = succeeds(std::process::Command::new("id").arg("-un"));
    assert_fields(&gateway.events("denied")[0]["body"]["by"], json!({"name": "ops", "osUser": os_user.trim()}));
    let reviewers = gateway.row(&["report"])["findings"]["reviewers"].take();
    assert_eq!(Vec::from_iter(reviewers.as_object().unwrap().keys()), ["ops"]);
    assert_fields(&reviewers["ops"], json!({"approved": 2, "denied": 1}));
    let records = exported(gateway, "jsonl");
    let approvers = records.iter().filter(|record| record["kind"] == "approved").map(|record| &record["byId"]);
    assert_eq!(Vec::from_iter(approvers), [&ops; 2]);
}

#[test]
fn a_rule_that_overrules_an_approval_is_the_decider_and_an_erased_job_keeps_its_end() {
    let Some(scene) = Scene::asking() else { return };
    let Scene { gateway, agent, .. } = &scene;
    let job = agent.on_host("start_job", json!({"command": "false"}));
    gateway.cli(&["approve", id(&job)]);
    wait_until("the job is closed", || !gateway.events("job_closed").is_empty());
    gateway.cli(&["erase", id(&job), "--reason", "a test"]);
    assert_fields(&gateway.row(&["show", id(&job)]), json!({"outcome": "job exit 1", "succeeded": false}));
    assert!(gateway.row(&["job", "list"])["finishedAt"].is_string());
    let end = exported(gateway, "ocsf").into_iter().find(|record| record["metadata"]["event_code"] == "job_ended");
    assert_fields(&end.unwrap(), json!({"status": "Failure", "exit_code": 1}));

    let blocker = agent.exec("id");
    let later = crate::fleet::execute(agent, json!({"command": "date", "run_after": [id(&blocker)]}));
    gateway.cli(&["approve", id(&later)]);
    let rule = gateway.row(&["rule", "add", "deny", "date"])["id"].take();
    gateway.cli(&["approve", id(&blocker)]);
    assert_eq!(agent.outcome(&later)["status"], "denied");
    assert_eq!(gateway.row(&["show", id(&later)])["decidedBy"], format!("rule {}", rule.as_str().unwrap()));
}
