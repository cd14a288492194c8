//! `/metrics`, `doctor`, and sinks on the Evidence page.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
};

use reqwest::StatusCode;

use crate::{export::fed, support::*};

fn level(gateway: &Gateway, check: &str) -> Value {
    let said = gateway.run(&["doctor", "--json"], "");
    let findings: Vec<Value> = serde_json::Deserializer::from_slice(&said.stdout).into_iter().flatten().collect();
    assert_eq!(said.status.success(), findings.iter().all(|finding| finding["level"] != "problem"));
    findings.iter().find(|finding| finding["check"] == check).unwrap()["level"].clone()
}

#[test]
fn metrics_count_calls_the_queue_commits_and_lag() {
    let Some(scene) = Scene::asking() else { return };
    let (gateway, closed) = (&scene.gateway, Gateway::stopped());
    gateway.cli(&["sink", "add", "dead", "syslog", &format!("tcp://{}", closed.address)]);
    gateway.cli(&["deny", id(&scene.agent.exec("uptime"))]);
    scene.agent.exec("hostname");
    wait_until("the sink fails", || level(gateway, "sink dead") == "problem");

    let page = scene.agent.http.get(format!("{}/metrics", gateway.url())).send().unwrap().text().unwrap();
    let Some(parser) = python("tests/siem/read_metrics.py") else { return };
    let samples: Value = serde_json::from_slice(&fed(gateway, parser, &page).stdout).unwrap();
    let events = gateway.rows(&["events"]).len() as f64;
    assert_fields(
        &samples,
        json!({"sshledger_calls_total denied": 1.0, "sshledger_calls_total done": 0.0, "sshledger_queue_length": 1.0,
            "sshledger_open_calls awaiting_approval": 1.0, "sshledger_events_total": events, "sshledger_recording": 1.0,
            "sshledger_sink_lag_events sink dead": events, "sshledger_sink_up sink dead": 0.0}),
    );
    for name in ["sshledger_commit_seconds_bucket +Inf", "sshledger_commit_seconds_sum", "sshledger_free_bytes"] {
        assert!(samples[name].as_f64() > Some(0.0), "{name} in {page}");
    }
}

#[test]
fn metrics_need_their_token_once_there_is_one_or_a_proxy() {
    let mut gateway = Gateway::start();
    let (agent, url) = (gateway.add_agent("coder"), format!("{}/metrics", gateway.url()));
    let opens = |token: &str| agent.http.get(&url).bearer_auth(token).send().unwrap().status() == StatusCode::OK;
    assert!(opens("none"));
    assert_eq!(agent.http.get(&url).header("Host", "other.example").send().unwrap().status(), 401);
    let [old, token] = [(); 2].map(|()| gateway.cli(&["metrics", "token"]).trim().to_owned());
    assert_eq!([&token, &old, &agent.token].map(|token| opens(token)), [true, false, false]);
    assert_eq!(gateway.places_holding(&token), [""; 0]);

    gateway.stop();
    gateway.serve_with(gateway.command(&["serve", "--behind-proxy"]));
    assert!(opens(&token));
    gateway.cli(&["metrics", "revoke"]);
    assert!(!opens(&token));
}

#[test]
fn doctor_finds_what_is_wrong_with_a_home() {
    let mut gateway = Gateway::start();
    let levels = |gateway: &Gateway| ["gateway", "permissions", "disk", "clock"].map(|check| level(gateway, check));
    gateway.cli(&["settings", "set", "freeSpaceReserveBytes", "16MiB"]);
    assert_eq!(levels(&gateway), ["ok"; 4]);
    gateway.cli(&["settings", "set", "freeSpaceReserveBytes", "900TiB"]);
    gateway.stop();
    fs::set_permissions(gateway.home().join("secret.key"), Permissions::from_mode(0o644)).unwrap();
    gateway.rewrite(&gateway.signing_seed(), |events| events.last_mut().unwrap().0.time.0 += 3_600_000_000);
    assert_eq!(levels(&gateway), ["warning", "problem", "problem", "problem"]);
}

#[test]
fn doctor_and_the_console_tell_of_the_outside_anchor_and_of_a_sink_that_fails() {
    let mut gateway = Gateway::start();
    fs::create_dir(gateway.path("logs")).unwrap();
    gateway.cli(&["sink", "add", "copy", "file", &gateway.write("logs/copy", "")]);
    wait_until("the file has a checkpoint", || gateway.row(&["sink", "list"])["anchor"].is_object());
    assert_eq!(level(&gateway, "anchor"), "warning");

    gateway.add_person("ada", &["--role", "admin"]);
    let browser = gateway.browser_of("ada");
    let page = || browser.page("/evidence");
    assert!(page().contains("none known"));

    // Its kernel takes what little is sent.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    gateway.cli(&["sink", "add", "siem", "syslog", &format!("tcp://{}", server.local_addr().unwrap())]);
    wait_until("it has a checkpoint", || gateway.rows(&["sink", "list"]).iter().all(|sink| sink["anchor"].is_object()));
    assert!(level(&gateway, "anchor") == "warning" && page().contains("none known"));

    // No test reaches another machine, so this says that one was reached.
    gateway.stop();
    let cursor = gateway.home().join("cursors").join(gateway.rows(&["sink", "list"])[1]["id"].as_str().unwrap());
    fs::write(&cursor, fs::read_to_string(&cursor).unwrap().replace("\"outside\":false", "\"outside\":true")).unwrap();
    assert_eq!([level(&gateway, "anchor"), level(&gateway, "retention")], ["ok", "ok"]);
    gateway.cli(&["settings", "set", "retentionDays", "90", "--yes"]);
    assert_eq!(level(&gateway, "retention"), "warning");
    gateway.serve();
    gateway.cli(&["sink", "remove", "siem"]);
    fs::rename(gateway.path("logs"), gateway.path("moved")).unwrap();
    gateway.cli(&["halt"]);
    wait_until("the page shows the failure", || page().contains("cannot write the file"));
    assert!(page().contains("Try again"));
}
