//! What a person takes back is taken back at once: from calls that wait, calls that run, and jobs.

use reqwest::StatusCode;

use crate::{
    fleet::{execute, gate, open_gate},
    support::*,
};

const CALLS: usize = 24;
/// The most that the gateway opens to one host.
const LINKS: usize = 16;

fn start_job(agent: &Agent, scene: &Scene, command: &str) -> String {
    let started = agent.on_host("start_job", json!({"command": format!("exec {command}")}));
    wait_until("the job runs", || scene.host.is_running(command));
    started["jobId"].as_str().unwrap().into()
}

/// Lets calls pass every rule and wait for the host, then makes `change`, and lets the host go on.
fn assert_none_starts(scene: &Scene, change: &[&str], release: impl FnOnce()) {
    let before = scene.gateway.events("dispatched").len();
    let send = |_| scene.agent.exec_in_background(json!({"command": "tee -a started <text"}));
    let calls: Vec<_> = (0..CALLS).map(send).collect();
    wait_until("all wait for the host", || scene.gateway.events("dispatched").len() == before + CALLS);
    scene.gateway.cli(change);
    release();
    for call in calls {
        assert_fields(&call.join().unwrap().unwrap(), json!({"isError": true, "exitCode": null}));
    }
    assert!(!scene.at("started").exists(), "{change:?}");
    scene.gateway.cli(&["verify"]);
}

const CHANGES: [&[&str]; 4] = [
    &["agent", "revoke", "coder"],
    &["rule", "add", "deny", "tee *"],
    &["rule", "add", "ask", "tee *"],
    &["connection", "edit", "web", "--mode", "locked"],
];

#[test]
fn no_call_starts_that_lost_its_right_during_a_slow_login() {
    for change in CHANGES {
        let Some(scene) = Scene::new("auto") else { return };
        scene.put("text", "ran\n");
        scene.host.freeze();
        assert_none_starts(&scene, change, || scene.host.thaw());
    }
}

#[test]
fn no_call_starts_that_lost_its_right_while_it_waited_for_a_free_session() {
    for change in &CHANGES[..2] {
        let Some(host) = Host::builder().config("MaxSessions 1").start() else { return };
        let scene = Scene::on(host, "auto");
        scene.put("text", "ran\n");
        let other = scene.gateway.add_agent("other");
        let busy = format!("echo >> busy; {}", gate("go"));
        let occupants: Vec<_> = (0..LINKS).map(|_| other.exec_in_background(json!({"command": busy}))).collect();
        wait_until("every session is taken", || scene.file("busy").len() == LINKS);
        assert_none_starts(&scene, change, || open_gate(&scene, "go"));
        occupants.into_iter().for_each(|call| assert_eq!(call.join().unwrap().unwrap()["exitCode"], 0));
    }
}

#[test]
fn losing_access_stops_a_running_command_ends_waiting_calls_and_cancels_jobs() {
    let ways: [&[&str]; 3] = [
        &["agent", "revoke", "helper"],
        &["user", "disable", "dev"],
        &["user", "edit", "dev", "--remove-connection", "web"],
    ];
    for change in ways {
        let Some(scene) = Scene::new("auto") else { return };
        let gateway = &scene.gateway;
        gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
        gateway.cli(&["rule", "add", "ask", "uname"]);
        gateway.add_person("ops", &[]);
        gateway.add_person("dev", &["--connection", "web"]);
        let token = gateway.log_in("dev").row(&["agent", "add", "helper"]);
        let agent = Agent::new(&gateway.url(), token["token"].as_str().unwrap());
        scene.put("private", "what it may no longer see");

        let running = agent.exec_in_background(json!({"command": "cat private; sleep 601; touch went-on"}));
        let waiting = agent.exec("uname");
        start_job(&agent, &scene, "sleep 602");
        let spared = start_job(&scene.agent, &scene, "sleep 603");
        wait_until("the command runs", || scene.host.is_running("sleep 601"));

        gateway.cli(change);
        assert!(!scene.host.is_running("sleep 602"), "{change:?}");
        let answer = running.join().unwrap().unwrap();
        assert!(answer["isError"] == true && !answer.to_string().contains("no longer see"), "{change:?}: {answer}");
        wait_until("the command has ended", || !scene.host.is_running("sleep 601"));
        wait_until("no call waits", || gateway.rows(&["pending"]).is_empty());
        assert_says(gateway.row(&["show", id(&waiting)])["error"].to_string(), "revoked");
        assert_eq!(gateway.row(&["job", "list", "--running"])["jobId"], spared);
        assert!(!scene.at("went-on").exists());
    }
}

#[test]
fn an_approved_call_that_waits_for_its_turn_needs_an_approval_that_still_counts() {
    let ways: [&[&str]; 3] = [
        &["user", "disable", "on-call"],
        &["user", "edit", "on-call", "--role", "auditor"],
        &["connection", "edit", "web", "--two-approvers"],
    ];
    for change in ways {
        let Some(mut scene) = Scene::asking() else { return };
        scene.gateway.add_person("ops", &[]);
        scene.gateway.add_person("on-call", &["--role", "approver", "--all-connections"]);
        scene.gateway.cli(&["rule", "add", "allow", "cat *"]);
        succeeds(std::process::Command::new("mkfifo").args(["-m", "666"]).arg(scene.at("turn")));
        let first =
            execute(&scene.agent, json!({"command": "cat turn", "scheduled_at": crate::schedules::in_seconds(1)}));
        let second = execute(&scene.agent, json!({"command": "echo ran >> count", "run_after": [id(&first)]}));
        scene.gateway.log_in("on-call").cli(&["approve", id(&second)]);
        assert_eq!(scene.gateway.rows(&["pending"]), [Value::Null; 0]);

        scene.gateway.cli(change);
        assert_eq!(scene.gateway.wait_for_pending()["callId"], id(&second), "{change:?}");
        std::fs::write(scene.at("turn"), "").unwrap();
        scene.agent.outcome(&first);
        scene.gateway.kill_and_restart();
        assert_eq!(scene.gateway.wait_for_pending()["callId"], id(&second));
        assert_eq!(scene.file("count"), "");

        scene.gateway.cli(&["approve", id(&second)]);
        assert_fields(&scene.agent.outcome(&second), json!({"exitCode": 0}));
        assert_eq!(scene.file("count"), "ran\n");
    }
}

#[test]
fn halt_ends_jobs_even_on_a_host_that_lets_the_gateway_in_only_later() {
    let Some(mut scene) = Scene::new("auto") else { return };
    start_job(&scene.agent, &scene, "sleep 604");
    scene.gateway.cli(&["halt"]);
    assert!(!scene.host.is_running("sleep 604"));

    scene.gateway.cli(&["resume"]);
    start_job(&scene.agent, &scene, "sleep 605");
    scene.gateway.stop();
    let (keys, aside) = (scene.at(".ssh/authorized_keys"), scene.at("keys"));
    std::fs::rename(&keys, &aside).unwrap();
    assert_says(scene.gateway.cli_fails(1, &["halt"]), "may still run");
    std::fs::rename(aside, keys).unwrap();
    scene.gateway.serve();
    wait_until("the job is ended", || !scene.host.is_running("sleep 605"));
}

#[test]
fn wrong_passwords_on_the_sign_in_page_keep_no_one_at_the_socket_from_acting() {
    let Some(scene) = Scene::new("auto") else { return };
    let gateway = &scene.gateway;
    gateway.add_person("ops", &[]);
    gateway.cli(&["settings", "set", "requireSignIn", "true"]);
    let running = scene.agent.exec_in_background(json!({"command": "sleep 606"}));
    wait_until("it runs", || scene.host.is_running("sleep 606"));
    let mut browser = Browser::new(&gateway.url());
    (0..5).for_each(|_| assert_eq!(browser.sign_in("ops", "a wrong guess", ""), StatusCode::UNAUTHORIZED));
    assert_eq!(browser.sign_in("ops", PERSONS_PASSWORD, ""), StatusCode::TOO_MANY_REQUESTS);

    gateway.cli(&["stop", id(&gateway.row(&["history"]))]);
    assert_fields(&running.join().unwrap().unwrap(), json!({"status": "cancelled"}));
    gateway.cli(&["halt"]);
    gateway.cli(&["agent", "revoke", "coder"]);
    assert_says(gateway.cli_fails(1, &["resume"]), "asks for a person's password");
    gateway.cli_with_input(&["resume"], PERSONS_PASSWORD);
}

#[test]
fn a_connection_with_jobs_is_neither_removed_nor_pointed_elsewhere() {
    let Some(scene) = Scene::new("auto") else { return };
    let (gateway, job) = (&scene.gateway, start_job(&scene.agent, &scene, "sleep 607"));
    let (host, account) = (
        format!("{}@localhost:{}", scene.host.user(), scene.host.port()),
        format!("other@127.0.0.1:{}", scene.host.port()),
    );
    let empty = gateway.write("empty.toml", "connections = []");
    let changes: [&[&str]; 5] = [
        &["connection", "remove", "web"],
        &["connection", "edit", "web", "--address", &host],
        &["connection", "edit", "web", "--address", &account],
        &["connection", "edit", "web", "--plain-exec"],
        &["config", "apply", &empty, "--prune"],
    ];
    for change in changes {
        assert_says(gateway.cli_fails(1, change), &format!("sshledger job cancel {job}"));
    }
    gateway.cli(&["connection", "edit", "web", "--add-tag", "prod"]);
    assert_fields(&gateway.row(&["job", "cancel", &job]), json!({"state": "cancelled"}));
    gateway.cli(changes[0]);
}

#[test]
fn a_job_on_a_host_that_is_gone_can_be_given_up() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let job = start_job(&scene.agent, &scene, "sleep 608");
    scene.host.stop();
    assert_says(scene.gateway.cli_fails(1, &["job", "cancel", &job]), "may still run");
    assert_fields(&scene.gateway.row(&["job", "cancel", &job, "--abandon"]), json!({"state": "lost"}));
    assert_eq!(scene.gateway.events("job_closed")[0]["body"]["abandoned"], true);
    scene.gateway.cli(&["connection", "remove", "web"]);
}

#[test]
fn a_rule_for_a_name_that_was_given_again_is_not_listed_and_the_person_is_told() {
    let Some(scene) = Scene::new("auto") else { return };
    let gateway = &scene.gateway;
    let told = |arguments: &[&str]| String::from_utf8(gateway.run(arguments, "").stderr).unwrap();
    gateway.cli(&["rule", "add", "deny", "uname", "--connection", "web"]);
    gateway.cli(&["rule", "add", "deny", "id", "--agent", "coder"]);

    assert_says(told(&["connection", "remove", "web"]), "deny rule `uname` ends");
    assert_says(told(&["connection", "add", "web", &scene.host.address(), "--personal"]), "had the deny rule `uname`");
    assert_eq!(gateway.row(&["rule", "list"])["pattern"], "id");
    gateway.cli(&["halt", "--agent", "coder"]);
    assert_says(told(&["agent", "revoke", "coder"]), "deny rule `id` ends");
    let added = told(&["agent", "add", "coder"]);
    assert!(added.contains("had the deny rule `id`") && added.contains("was halted"), "{added}");
    assert_eq!(gateway.rows(&["rule", "list"]), [Value::Null; 0]);
    assert!(!gateway.cli(&["config", "export"]).contains("deny"));
}
