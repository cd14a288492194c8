//! Bundles of a real gateway's log, checked by the product and by two other verifiers.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::support::*;

/// Calls on `web` and on `db`, whose output is in no command.
struct Case {
    scene: Scene,
    first: Value,
    on_db: Value,
    last: Value,
    key: String,
}

impl Case {
    fn new() -> Option<Self> {
        let scene = Scene::new("auto")?;
        scene.gateway.connect("db", &scene.host, "auto");
        scene.gateway.cli(&["rule", "add", "deny", "rm *"]);
        let first = scene.agent.exec("printf '%s-%s\\n' first output");
        let on_db = scene.agent.on_host("exec", json!({"connection": "db", "command": "printf '%s-%s\\n' db output"}));
        let last = scene.agent.exec("printf '%s-%s\\n' last output");
        let key = scene.gateway.cli(&["key"]).trim().to_owned();
        Some(Self { scene, first, on_db, last, key })
    }

    fn bundle(&self, name: &str, selection: &[&str]) -> String {
        let path = self.scene.gateway.path(name).display().to_string();
        self.scene.gateway.cli(&[&["bundle", "-o", &path], selection].concat());
        path
    }

    fn requested_at(&self, call: &Value) -> String {
        self.scene.gateway.row(&["show", id(call)])["requestedAt"].as_str().unwrap().into()
    }

    fn python_verdict(&self, bundle: &str) -> Option<Value> {
        let key = self.scene.gateway.write("key", &self.key);
        let mut verifier = python("tests/verifier/verify_bundle.py")?;
        let output = verifier.args([&key, bundle]).env("PYTHONDONTWRITEBYTECODE", "1").output().unwrap();
        Some(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
    }
}

fn holds(path: &str, text: &str) -> bool {
    memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes()).is_some()
}

fn outputs(path: &str) -> Vec<&'static str> {
    ["first", "db", "last"].into_iter().filter(|name| holds(path, &format!("{name}-output"))).collect()
}

#[test]
fn a_call_is_proved_on_a_machine_with_no_home_and_nothing_else_is_disclosed() {
    let Some(case) = Case::new() else { return };
    let file = case.bundle("call", &["--call", &id(&case.first)[..8]]);
    assert_eq!(outputs(&file), ["first"]);
    assert!(!holds(&file, "last output") && !holds(&file, "rm *"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let [read] = case.scene.gateway.events("output_read").try_into().unwrap();
    assert_eq!((read["parentId"].as_str(), &read["body"]["command"]), (Some(id(&case.first)), &json!("bundle")));

    let elsewhere = Gateway::stopped();
    let found = elsewhere.row(&["verify", "--from", &file, "--key", &case.key]);
    assert_fields(&found, json!({"ok": true, "keyGiven": true}));
    assert_eq!(found["bundle"]["selection"]["calls"], json!([id(&case.first)]));
    assert_eq!(
        elsewhere.row(&["--from", &file, "show", id(&case.first)]),
        case.scene.gateway.row(&["show", id(&case.first)])
    );
    assert_eq!(elsewhere.cli(&["show", "--from", &file, id(&case.first), "--stdout"]), "first-output\n");
    let state = elsewhere.row(&["state", "--from", &file]);
    assert_eq!((&state["partial"], state["connections"].as_array().unwrap().len()), (&json!(true), 1));
    assert!(elsewhere.cli_fails(1, &["show", "--from", &file, id(&case.last)]).contains("no call"));
    assert!(elsewhere.cli_fails(2, &["rule", "add", "allow", "ls", "--from", &file]).contains("can only be examined"));
    assert!(!elsewhere.home().exists());

    let other_key = Gateway::start().cli(&["key"]);
    assert!(elsewhere.cli_fails(1, &["verify", "--from", &file, "--key", other_key.trim()]).contains("does not vouch"));
}

#[test]
fn periods_and_connections_hold_their_calls_and_the_python_verifier_agrees() {
    let Some(case) = Case::new() else { return };
    let (db_time, last_time) = (case.requested_at(&case.on_db), case.requested_at(&case.last));
    for (selection, expected) in [
        (vec!["--call", id(&case.first), "--call", id(&case.last)], vec!["first", "last"]),
        (vec!["--connection", "WEB"], vec!["first", "last"]),
        (vec!["--connection", "web", "--since", &db_time], vec!["last"]),
        (vec!["--since", &db_time, "--until", &last_time], vec!["db"]),
        (vec![], vec!["first", "db", "last"]),
    ] {
        let file = case.bundle("bundle", &selection);
        assert_eq!(outputs(&file), expected, "{selection:?}");
        assert_eq!(case.scene.gateway.rows(&["history", "--from", &file]).len(), expected.len());
        let found = case.scene.gateway.row(&["verify", "--from", &file, "--key", &case.key]);
        let Some(second) = case.python_verdict(&file) else { continue };
        assert_fields(&second, json!({"ok": true, "events": found["events"], "calls": expected.len()}));
    }
}

#[test]
fn erased_calls_and_a_new_key_are_told_as_such_in_a_bundle() {
    let Some(case) = Case::new() else { return };
    let gateway = &case.scene.gateway;
    gateway.cli(&["erase", id(&case.first), "--reason", "a leak"]);
    gateway.cli(&["key", "rotate"]);
    let file = case.bundle("bundle", &["--connection", "web"]);
    assert_eq!(outputs(&file), ["last"]);
    let found = gateway.row(&["verify", "--from", &file, "--key", &case.key]);
    assert!(found["erasedBodies"].as_u64().unwrap() > 0 && found["epochs"].as_array().unwrap().len() == 2, "{found}");
    if let Some(second) = case.python_verdict(&file) {
        assert_fields(&second, json!({"ok": true, "erasedBodies": found["erasedBodies"]}));
    }
    assert_eq!(gateway.row(&["history", "--from", &file, "--call", id(&case.first)])["erased"]["reason"], "a leak");
    assert!(gateway.cli(&["replay", "--from", &file, id(&case.first)]).contains("a leak"));
    assert!(gateway.cli_fails(1, &["grep", "--from", &file, "first"]).contains("could not be searched: 1"));
    assert!(gateway.cli(&["report"]).contains("Erased the content of 1 call"));
}

#[test]
fn a_job_comes_with_the_call_that_started_it() {
    let Some(case) = Case::new() else { return };
    let (gateway, agent) = (&case.scene.gateway, &case.scene.agent);
    let started = agent.on_host("start_job", json!({"command": "printf '%s-%s\\n' job output"}));
    wait_until("the job has ended", || !gateway.events("job_ended").is_empty());
    let file = case.bundle("bundle", &["--call", id(&started)]);
    assert!(outputs(&file).is_empty());
    assert_eq!(gateway.row(&["grep", "--from", &file, "job-output"])["callId"], id(&started));
    case.python_verdict(&file).inspect(|second| assert_fields(second, json!({"ok": true, "calls": 1})));
}

#[test]
fn a_group_comes_with_the_calls_of_its_hosts() {
    let Some(case) = Case::new() else { return };
    let (gateway, agent) = (&case.scene.gateway, &case.scene.agent);
    let request = json!({"server_ids": ["web", "db"], "command": "exit 3", "purpose": "a test"});
    let group = agent.outcome(&agent.call("execute_command_multi_server", request));
    let file = case.bundle("group", &["--call", id(&group)]);
    let members = gateway.row(&["show", id(&group), "--from", &file])["members"].take();
    assert_fields(&members[0], json!({"connection": "web", "exitCode": 3}));
    assert_fields(&members[1], json!({"connection": "db", "exitCode": 3}));
    assert!(gateway.cli(&["show", id(&group)]).contains("db  exit 3"));
    assert_eq!(outputs(&file), [""; 0]);
}

#[test]
fn a_changed_bundle_fails_and_shows_nothing() {
    let Some(case) = Case::new() else { return };
    let (gateway, file) = (&case.scene.gateway, case.bundle("bundle", &["--call", id(&case.on_db)]));
    let bytes = fs::read(&file).unwrap();
    let output = memchr::memmem::find(&bytes, b"db-output").unwrap();
    for at in [0, 17, 70, 200, output, bytes.len() - 1] {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        let file = gateway.write("changed", changed);
        assert!(gateway.cli_fails(1, &["verify", "--from", &file]).starts_with("NOT VERIFIED"));
        let said = gateway.cli_fails(1, &["history", "--from", &file]);
        assert!(said.contains("does not verify") && !said.contains("printf"), "{said}");
        case.python_verdict(&file).inspect(|second| assert_eq!(second["ok"], false, "byte {at}"));
    }
    assert!(gateway.cli_fails(1, &["verify", "--from", &gateway.write("empty", "")]).contains("not a bundle"));
    assert!(gateway.cli_fails(1, &["verify", "--from", "no-such-file"]).contains("cannot read no-such-file"));
}

#[test]
fn a_bundle_that_cannot_be_made_leaves_the_old_file_as_it_was() {
    let gateway = Gateway::start();
    let file = gateway.write("bundle", "old");
    assert!(gateway.cli_fails(1, &["bundle", "-o", &file, "--connection", "nowhere"]).contains("no connection"));
    assert!(gateway.cli_fails(2, &["bundle", "-o", &file, "--since", "1h", "--until", "2h"]).contains("is empty"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "old");
    assert!(
        fs::read_dir(gateway.path("")).unwrap().all(|entry| entry.unwrap().file_name().as_encoded_bytes()[0] != b'.')
    );
}

#[test]
fn the_go_checksum_database_packages_accept_the_checkpoints_and_proofs() {
    const GOPATH: &str = "/usr/share/gocode";
    let Some(go) = require_program("go") else { return };
    if !require(Path::new(GOPATH).join("src/golang.org/x/mod").exists(), "Debian's golang-golang-x-mod-dev") {
        return;
    }
    let Some(case) = Case::new() else { return };
    let (gateway, program) = (&case.scene.gateway, case.scene.gateway.path("sumdb"));
    let mut build = Command::new(go);
    build.args(["build", "-o"]).arg(&program).arg(in_repository("tests/verifier/sumdb/main.go"));
    build.env("GO111MODULE", "off").env("GOPATH", GOPATH).env("GOCACHE", in_repository("target/tools/go"));
    assert!(build.status().unwrap().success());

    let earlier = gateway.write("checkpoint", gateway.cli(&["checkpoint"]));
    (0..3).for_each(|_| drop(case.scene.agent.exec("true")));
    let file = case.bundle("bundle", &["--call", id(&case.on_db), "--checkpoint", &earlier]);
    let found = gateway.row(&["verify", "--from", &file, "--checkpoint", &earlier]);
    let counts = [&found["events"], &found["bundle"]["contextEvents"], &found["bundle"]["otherHeaders"]];
    let shown: u64 = counts.iter().map(|count| count.as_u64().unwrap()).sum();
    let run = |file: &str| Command::new(&program).args([&case.key, file, &earlier]).output().unwrap();
    let output = run(&file);
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), shown.to_string(), "{output:?}");

    let mut changed = fs::read(&file).unwrap();
    let subtree = memchr::memmem::rfind(&changed, b"T\0\0\0\x21").unwrap();
    changed[subtree + 10] ^= 1;
    assert!(!run(&gateway.write("changed", changed)).status.success());
}

#[test]
fn a_bundle_is_not_overwritten_by_what_is_made_from_it() {
    let gateway = Gateway::start();
    let file = gateway.path("all.bundle").display().to_string();
    gateway.cli(&["bundle", "-o", &file]);
    for command in ["report", "bundle"] {
        assert_says(gateway.cli_fails(1, &[command, "--from", &file, "-o", &file]), "is being read");
    }
    gateway.cli(&["verify", "--from", &file]);
}
