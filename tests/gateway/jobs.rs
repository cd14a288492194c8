//! Background jobs, from the tools down to the host.

mod control;
pub(crate) mod faults;
mod hosts;
mod output;

use std::{fs, path::PathBuf};

use crate::support::*;

/// Shell code that waits until the test makes this file in the account's home.
fn gate(name: &str) -> String {
    format!("until [ -e ~/{name} ]; do sleep 0.1; done")
}

/// A job as its agent sees it.
struct Job {
    agent: Agent,
    id: String,
    started: Value,
    home: PathBuf,
}

impl Job {
    #[track_caller]
    fn start(scene: &Scene, command: &str) -> Self {
        Self::start_with(scene, json!({"command": command}))
    }

    #[track_caller]
    fn start_with(scene: &Scene, arguments: Value) -> Self {
        let started = scene.agent.on_host("start_job", arguments);
        assert_fields(&started, json!({"status": "done", "isError": false}));
        Self::of(scene, started)
    }

    #[track_caller]
    fn of(scene: &Scene, started: Value) -> Self {
        let id = started["jobId"].as_str().unwrap_or_else(|| panic!("no jobId in {started}")).into();
        Self { agent: scene.agent.clone(), id, started, home: scene.host.home() }
    }

    fn call(&self, tool: &str, mut arguments: Value) -> Value {
        arguments["job"] = self.id.as_str().into();
        self.agent.on_host(tool, arguments)
    }

    fn status(&self) -> Value {
        self.call("job_status", json!({}))
    }

    fn cancel(&self) -> Value {
        self.call("cancel_job", json!({}))
    }

    /// Its status, once it has ended.
    fn ended(&self) -> Value {
        wait_until("the job ends", || self.status()["finishedAt"].is_string());
        self.status()
    }

    /// All pages, joined.
    fn log(&self) -> String {
        let mut log = String::new();
        loop {
            let page = self.call("job_logs", json!({"offset": log.len()}));
            log.push_str(page["content"].as_str().unwrap_or_else(|| panic!("{page}")));
            assert_fields(&page, json!({"nextOffset": log.len(), "encoding": "utf8"}));
            if page["totalBytes"] == log.len() {
                return log;
            }
        }
    }

    fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log holds {text:?}"), || self.log().contains(text));
    }

    fn open(&self, gate: &str) {
        fs::write(self.home.join(gate), "").unwrap();
    }

    fn directory(&self) -> PathBuf {
        self.home.join(".ssh-gateway/jobs").join(&self.id)
    }
}

fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn the_gateway_records_a_job_that_no_one_asks_about_and_show_tells_its_story() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let job = Job::start(&scene, "echo unasked; exit 4");
    wait_until("the job's chain is closed", || !scene.gateway.events("job_closed").is_empty());
    assert!(!job.directory().exists());

    scene.gateway.stop();
    let expected =
        json!({"jobId": job.id, "callId": id(&job.started), "state": "exited", "exitCode": 4, "outputBytes": 8});
    assert_fields(&scene.gateway.row(&["job", "list"]), expected.clone());
    assert_eq!(scene.gateway.rows(&["job", "list", "--running"]), [Value::Null; 0]);
    assert!(scene.gateway.cli(&["job", "list"]).contains("echo unasked; exit 4"));
    for name in [&job.id[..8], id(&job.started)] {
        let record = scene.gateway.row(&["show", name]);
        assert_fields(&record["job"], expected.clone());
        let events = record["events"].as_array().unwrap().iter().filter(|event| event["callId"] == job.id);
        let kinds: Vec<_> = events.map(|event| event["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds, ["job_created", "job_started", "job_output", "job_ended", "job_closed"]);
        assert_eq!(scene.gateway.cli(&["show", name, "--stdout"]), "unasked\n");
        assert!(scene.gateway.cli(&["show", name]).contains("exited, exit code 4"));
    }
    scene.gateway.cli(&["verify"]);
}

#[test]
fn a_job_that_cannot_start_says_why_and_leaves_nothing() {
    let Some(scene) = Scene::new("auto") else { return };
    let start = |arguments| scene.agent.on_host("start_job", arguments);
    let missing = start(json!({"command": "touch ~/ran", "cwd": "/missing", "env": {"API_TOKEN": "0123456789"}}));
    assert_refused(&missing, "cwd_not_entered", "/missing");
    assert_fields(&missing, json!({"jobId": null}));
    assert_refused(&start(json!({"command": "id", "env": {"SSHLEDGER_TAG": "x"}})), "malformed_command", "own");
    assert_refused(&start(json!({"command": "x".repeat(120 * 1024 + 1)})), "limit_exceeded", "120 KiB");
    fs::remove_dir(scene.host.home().join(".ssh-gateway/jobs")).unwrap();
    fs::remove_dir(scene.host.home().join(".ssh-gateway")).unwrap();

    fs::write(scene.host.home().join(".ssh-gateway"), "").unwrap();
    assert_refused(&start(json!({"command": "touch ~/ran"})), "job_directory_not_made", "Nothing ran");
    assert!(!scene.host.home().join("ran").exists());
    assert!(scene.gateway.rows(&["job", "list"]).iter().all(|job| job["state"] == "not_started"));
    assert_eq!(scene.gateway.events("job_closed").len(), 3);
}

#[test]
fn the_largest_command_and_value_arrive_and_env_reaches_the_job_alone() {
    let Some(scene) = Scene::new("auto") else { return };
    let command = format!("echo \"$PATH $HOME ${{#BIG}}\"; # {}", "'".repeat(119 * 1024));
    let env = json!({"PATH": "/nowhere", "HOME": "/nobody", "BIG": "'".repeat(120 * 1024)});
    let job = Job::start_with(&scene, json!({"command": command, "env": env}));
    assert_fields(&job.ended(), json!({"state": "exited", "exitCode": 0, "command": command}));
    assert_eq!(job.log(), "/nowhere /nobody 122880\n");
}

#[test]
fn an_idempotency_key_starts_one_job() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let arguments = json!({"command": "echo ran >> ~/count", "idempotencyKey": "deploy-7"});
    let job = Job::start_with(&scene, arguments.clone());
    job.ended();
    scene.gateway.kill_and_restart();
    assert_eq!(Job::start_with(&scene, arguments).id, job.id);
    assert_eq!(scene.file("count"), "ran\n");
}

#[test]
fn a_job_is_known_to_its_owners_agents_on_its_own_connection() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.gateway.connect("other", &scene.host, "auto");
    let job = Job::start(&scene, "sleep 300");
    let colleague = scene.gateway.add_agent("colleague");
    assert_fields(&colleague.on_host("job_status", json!({"job": job.id})), json!({"state": "running"}));
    for tool in ["job_status", "job_logs", "cancel_job"] {
        assert_refused(&job.call(tool, json!({"connection": "other"})), "unknown_job", "Unknown job");
        assert_refused(&job.call(tool, json!({"connection": "none"})), "unknown_connection", "Unknown connection");
        for unknown in ["0123456789abcdef", "../..", id(&job.started)] {
            assert_refused(&scene.agent.on_host(tool, json!({"job": unknown})), "unknown_job", "Unknown job");
        }
    }
    assert_fields(&job.status(), json!({"state": "running"}));
}

#[test]
fn a_job_runs_in_the_connections_shell_and_needs_one() {
    let Some(scene) = require_program("bash").and_then(|_| Scene::new("auto")) else { return };
    scene.gateway.cli(&["connection", "edit", "web", "--shell", "bash"]);
    let job = Job::start(&scene, "words=(a b); echo \"${words[1]} $0\"; env | grep -c SSHLEDGER_JOB_");
    job.ended();
    assert_eq!(job.log(), "b bash\n0\n");

    scene.gateway.cli(&["connection", "edit", "web", "--plain-exec=true"]);
    let refused = scene.agent.on_host("start_job", json!({"command": "true"}));
    assert_refused(&refused, "unsupported_on_connection", "A background job");
}

#[test]
fn a_job_is_erased_with_its_call_and_never_while_it_runs() {
    let Some(scene) = Scene::new("auto") else { return };
    let marker = "Zq81xKv0Lm4TtY7w";
    let job = Job::start(&scene, &format!("echo {marker}; exec sleep 300"));
    job.wait_for_log(marker);
    let erase = ["erase", id(&job.started), "--reason", "a leak"];
    scene.gateway.cli_fails(1, &erase);
    assert_fields(&job.cancel(), json!({"state": "cancelled"}));
    assert_fields(&job.status(), json!({"state": "cancelled"}));
    assert!(!scene.gateway.places_holding(marker).is_empty());

    scene.gateway.cli(&erase);
    assert_eq!(scene.gateway.places_holding(marker), [""; 0]);
    for tool in ["job_status", "job_logs", "cancel_job"] {
        assert_refused(&job.call(tool, json!({})), "output_erased", "erased");
    }
    assert_fields(&scene.gateway.row(&["job", "list"]), json!({"state": "cancelled", "command": null}));
    assert!(scene.gateway.cli(&["show", &job.id]).contains("a leak"));
    scene.gateway.cli(&["verify"]);
}
