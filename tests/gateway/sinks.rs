//! Sinks, delivering to rsyslog, Tenzir and files.

mod liveness;
mod outages;
mod receivers;
mod refusals;

use std::{collections::HashSet, fs, path::Path};

use receivers::{Certificates, Receiver, TOKEN};

use crate::{export::records, support::*};

fn status(gateway: &Gateway) -> Value {
    gateway.row(&["sink", "list"])
}

fn trouble(gateway: &Gateway) -> Value {
    wait_until("the sink is in trouble", || status(gateway)["trouble"].is_object());
    status(gateway)["trouble"].take()
}

/// A call that needs no host, and is recorded with this text.
fn say(agent: &Agent, text: &str) -> Value {
    agent.on_host("exec", json!({"connection": "nowhere", "command": text}))
}

/// In either format of JSON.
fn id_of(record: &Value) -> &str {
    record["id"].as_str().or(record["metadata"]["uid"].as_str()).unwrap()
}

/// Waits until every event of the log has arrived, and checks that they first did so in order.
#[track_caller]
fn assert_all_arrive(gateway: &Gateway, received: impl Fn() -> Vec<Value>) {
    let events: Vec<Value> = records(gateway, &[])
        .into_iter()
        .filter(|record| record["seq"].is_u64() && record["kind"] != "sink_closed")
        .collect();
    let expected: Vec<&str> = events.iter().map(id_of).collect();
    let mut arrived = Vec::new();
    wait_until("every event has arrived", || {
        let mut awaited: HashSet<&str> = expected.iter().copied().collect();
        arrived = received().iter().filter_map(|record| awaited.take(id_of(record))).collect();
        awaited.is_empty()
    });
    assert_eq!(arrived, expected);
}

fn in_file(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap_or_default().lines().flat_map(serde_json::from_str).collect()
}

#[test]
fn syslog_over_tls_checks_both_ends_and_shortens_what_would_be_split() {
    let mut gateway = Gateway::start();
    let Some(certificates) = Certificates::new(&gateway) else { return };
    let Some(receiver) = Receiver::rsyslog(Some(&certificates)) else { return };
    say(&gateway.add_agent("coder"), &"echo \"é\"\n".repeat(5000));
    gateway.cli(&["sink", "add", "siem", "syslog", &receiver.url("tls"), "--format", "jsonl"]);
    assert!(trouble(&gateway)["error"].as_str().unwrap().contains("certificate"));
    assert!(gateway.cli_fails(1, &["sink", "test", "siem"]).contains("certificate"));

    let Certificates { authority, certificate, key } = &certificates;
    let key = fs::read_to_string(key).unwrap();
    let both = gateway.write("both", (fs::read_to_string(certificate).unwrap() + &key).replace('\n', "\r\n"));
    gateway.cli(&["sink", "resume", "siem", "--ca", authority, "--cert", &both, "--key", &both]);
    gateway.cli(&["sink", "test", "siem"]);
    wait_until("the sink is well", || status(&gateway)["trouble"].is_null());
    gateway.stop();
    assert_all_arrive(&gateway, || receiver.records());
    assert!(receiver.lines().iter().all(|line| line.len() < 8000 && serde_json::from_str::<Value>(line).is_ok()));
    let long = receiver.records().into_iter().find(|record| record["kind"] == "requested").unwrap();
    assert!(long["truncated"] == true && long["command"].as_str().unwrap().ends_with("…[cut]"), "{long}");
    assert_eq!(gateway.places_holding(key.lines().nth(1).unwrap()), [""; 0]);
}

#[test]
fn a_checkpoint_from_the_receiver_exposes_a_rolled_back_gateway() {
    let Some(receiver) = Receiver::rsyslog(None) else { return };
    let mut gateway = Gateway::stopped();
    gateway.cli(&["sink", "add", "siem", "syslog", &receiver.url("tcp")]);
    let mut rolled_back = gateway.copy();
    gateway.serve();
    say(&gateway.add_agent("coder"), "what is to be hidden");
    let (latest, mut note) = (gateway.row(&["checkpoint"]), None);
    wait_until("the receiver has the latest checkpoint", || {
        let mut notes = receiver.records().into_iter().map(|mut record| record["unmapped"]["checkpoint"].take());
        note = notes.find(|note| *note == latest["checkpoint"]);
        note.is_some()
    });
    let file = gateway.write("from-the-siem", note.unwrap().as_str().unwrap());
    gateway.cli(&["verify", "--checkpoint", &file]);

    rolled_back.cli(&["verify"]);
    assert!(rolled_back.cli_fails(1, &["verify", "--checkpoint", &file]).contains("are missing"));
    rolled_back.serve();
    let agent = rolled_back.add_agent("coder");
    (0..5).for_each(|_| drop(say(&agent, "something harmless")));
    assert!(rolled_back.cli_fails(1, &["verify", "--checkpoint", &file]).contains("are not the ones"));
}

#[test]
fn a_file_survives_rotation_and_half_a_line_and_hears_of_its_own_removal() {
    let gateway = Gateway::start();
    let (agent, [file, rotated]) = (gateway.add_agent("coder"), ["audit", "audit.1"].map(|name| gateway.path(name)));
    fs::write(&file, "{\"half\":").unwrap();
    gateway.cli(&["sink", "add", "copy", "file", file.to_str().unwrap()]);
    assert_all_arrive(&gateway, || in_file(&file));
    fs::rename(&file, &rotated).unwrap();
    say(&agent, "after the rotation");
    gateway.cli(&["sink", "remove", "COPY"]);
    assert_all_arrive(&gateway, || [in_file(&rotated), in_file(&file)].concat());
    assert!(fs::read_to_string(&file).unwrap().contains("sink_removed"));
}

#[test]
fn after_a_recovery_the_new_epoch_is_delivered_though_its_numbers_were_used_before() {
    let mut gateway = Gateway::start();
    let (agent, file) = (gateway.add_agent("coder"), gateway.path("audit"));
    gateway.cli(&["sink", "add", "copy", "file", file.to_str().unwrap(), "--format", "jsonl"]);
    let lost = say(&agent, "lost");
    gateway.stop();
    let (cut, reached) = (gateway.seq_of(&lost, "requested"), status(&gateway)["next"].as_u64().unwrap());
    gateway.tamper(|events| events.truncate(cut));
    gateway.cli(&["recover"]);
    // The log grows past the cursor again before the sink looks.
    for _ in cut as u64..reached {
        gateway.cli(&["settings", "set", "retentionDays", "91"]);
    }
    gateway.cli(&["key", "rotate"]);
    assert_eq!(status(&gateway)["next"], cut);
    gateway.serve();
    assert_all_arrive(&gateway, || in_file(&file));
    let twins: Vec<Value> = in_file(&file).into_iter().filter(|record| record["seq"] == cut).collect();
    assert!(twins.len() == 2 && twins[0]["id"] != twins[1]["id"], "{twins:?}");
}

#[test]
fn expiry_waits_for_a_sink_that_lags_and_erase_names_it() {
    let mut gateway = Gateway::start();
    let (agent, secret) = (gateway.add_agent("coder"), marker());
    let (_, leak) = (say(&agent, "an old call"), say(&agent, &secret));
    gateway.stop();
    gateway.age(401);
    let (directory, file) = (gateway.path("logs"), gateway.path("logs/audit"));
    fs::create_dir(&directory).unwrap();
    gateway.cli(&["sink", "add", "copy", "file", file.to_str().unwrap()]);
    fs::remove_dir(&directory).unwrap();
    gateway.cli(&["expire", "--trust-clock"]);
    gateway.serve();
    wait_until("expiry warns", || gateway.trace().contains("are kept because the sink copy lags"));
    assert_fields(&gateway.row(&["expire"]), json!({"calls": 0, "waiting": 2, "lagging": ["sink copy"]}));
    trouble(&gateway);
    assert!(status(&gateway)["lagSeconds"].as_u64().unwrap() > 99 * 24 * 3600);

    let erased = gateway.row(&["erase", id(&leak), "--reason", "a leak"]);
    assert_eq!(erased["notReached"], json!([{"kind": "sink", "name": "copy", "address": file}]));
    fs::create_dir(&directory).unwrap();
    gateway.cli(&["sink", "resume", "copy"]);
    wait_until("the sink has caught up", || status(&gateway)["lagEvents"] == 0);
    let delivered = fs::read_to_string(&file).unwrap();
    assert!(delivered.contains("an old call") && !delivered.contains(&secret));
    assert_fields(&gateway.row(&["expire"]), json!({"calls": 1, "waiting": 0}));
}

#[test]
fn a_sink_that_cannot_work_is_refused_with_the_cause() {
    // It never runs, so nothing is sent anywhere.
    let gateway = Gateway::stopped();
    let (inside, text) = (gateway.home().join("audit").display().to_string(), gateway.write("text", "no PEM"));
    let cases: [(&[&str], &str); 9] = [
        (&["syslog", "localhost:514"], "tls://HOST"),
        (&["syslog", "udp://localhost"], "tls://HOST"),
        (&["syslog", "tcp://localhost", "--token-stdin"], "a token does not go with"),
        (&["syslog", "tcp://localhost", "--ca", &text], "without TLS"),
        (&["syslog", "tls://localhost", "--ca", &text], "BEGIN CERTIFICATE"),
        (&["hec", "http://siem.invalid:8088"], "in clear"),
        (&["otlp", "https://me:hunter2@localhost"], "no user, password or query"),
        (&["otlp", "https://localhost", "--token-header", "a b"], "HTTP does not allow"),
        (&["file", &inside], "outside the gateway's home"),
    ];
    for (arguments, cause) in cases {
        let refused = gateway.run(&[&["sink", "add", "siem"], arguments].concat(), TOKEN);
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(
            !refused.status.success() && said.contains(cause) && !said.contains("hunter2"),
            "{arguments:?}: {said}"
        );
    }
    let add = ["sink", "add", "siem", "HEC", " https://localhost:8088/ ", "--since", "0s"];
    gateway.cli_with_input(&add, &format!("{TOKEN}\r\n"));
    let expected = json!({"address": "https://localhost:8088/services/collector/event", "next": 1, "lagEvents": 1});
    assert_fields(&status(&gateway), expected);
    assert!(gateway.cli_fails(1, &["sink", "add", "SIEM", "syslog", "tcp://localhost"]).contains("exists already"));
}
