//! A gateway with a long past, which starts from its snapshot.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use sshledger_events::ExportFormat;
use sshledger_replay::{Damage, Evidence, Exporter, StoppedHome};

use crate::support::*;

const CHECKED: &str = "the events before the snapshot match the tree";

/// Running, with a snapshot. Also gives its first call, which has the idempotency key `first`.
fn scene_with(calls: u64) -> Option<(Scene, Value)> {
    let mut scene = Scene::new("auto")?;
    let first = scene.agent.on_host("exec", json!({"command": "echo ran >> ran; seq 3", "idempotencyKey": "first"}));
    let model = scene.agent.exec("uname");
    scene.gateway.stop();
    scene.gateway.repeat_call(&model, calls);
    scene.gateway.launch(scene.gateway.command(&["serve"]));
    scene.gateway.wait_for_a_snapshot();
    Some((scene, first))
}

#[test]
fn a_long_history_is_answered_from_disk_in_bounded_memory() {
    let Some((mut scene, first)) = scene_with(120_000) else { return };
    scene.gateway.kill();
    scene.gateway.launch(scene.gateway.command(&["serve"]));
    let Scene { gateway, agent, .. } = &scene;
    wait_until("the older events are checked", || gateway.trace().contains(CHECKED));

    gateway.cli(&["user", "add", "first", "--role", "admin"]);
    gateway.cli(&["user", "add", "other", "--role", "member"]);
    let token = gateway.row(&["agent", "add", "newcomer", "--owner", "other"])["token"].take();
    let newcomer = Agent::new(&gateway.url(), token.as_str().unwrap());
    gateway.cli(&["settings", "set", "agentCallsPerMinute", "100000000"]);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    assert_ne!(newcomer.call("list_commands", json!({}))["status"], "failed");
                }
            });
        }
        let answers = Vec::from_iter((0..10).map(|_| agent.exec("true")["status"].clone()));
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(answers, ["done"; 10]);
    });
    assert_fields(&newcomer.call("list_commands", json!({})), json!({"commands": []}));

    let again = agent.on_host("exec", json!({"command": "echo ran >> ran; seq 3", "idempotencyKey": "first"}));
    assert_eq!((id(&again), again["stdout"].as_str(), &*scene.file("ran")), (id(&first), Some("1\n2\n3\n"), "ran\n"));
    assert_says(gateway.cli(&["show", &id(&first)[..10]]), "seq 3");
    assert_says(gateway.cli_fails(1, &["show", &id(&first)[..1]]), "more than one call");
    let memory = gateway.status_mib("RssAnon:");
    report(&format!("memory: {memory} MiB, and {} MiB at peak", gateway.peak_memory_mib()));
    assert!(memory < 80, "{memory} MiB");
}

#[test]
fn a_damaged_snapshot_changes_no_answer_and_none_holds_what_was_erased() {
    let Some((mut scene, first)) = scene_with(4000) else { return };
    let secret = marker();
    let erased = scene.agent.exec(&format!("echo {secret}"));
    scene.gateway.stop();
    scene.gateway.pad_log(EVENTS_BETWEEN_SNAPSHOTS);
    let directory = scene.gateway.home().join("snapshot");
    fs::remove_dir_all(&directory).unwrap();
    scene.gateway.serve();
    scene.gateway.wait_for_a_snapshot();
    scene.gateway.cli(&["erase", id(&erased), "--reason", "a test"]);
    assert!(scene.gateway.files_holding(&secret).is_empty());

    let answers = |gateway: &Gateway| {
        let [first, erased] = [&first, &erased].map(|call| gateway.rows(&["history", "--call", id(call)]));
        (first, erased, gateway.rows(&["history", "--limit", "5000"]), gateway.cli(&["config", "export"]))
    };
    let before = answers(&scene.gateway);
    for name in ["neither", "root", "pages"] {
        scene.gateway.stop();
        for file in fs::read_dir(&directory).unwrap().flatten() {
            if file.file_name().to_str().unwrap().starts_with(name) {
                let changed = fs::read(file.path())
                    .unwrap()
                    .into_iter()
                    .enumerate()
                    .map(|(at, byte)| byte ^ u8::from(at % 99_999 == 50));
                fs::write(file.path(), Vec::from_iter(changed)).unwrap();
            }
        }
        scene.gateway.serve();
        if name != "pages" {
            scene.gateway.wait_for_a_snapshot();
        }
        assert!(answers(&scene.gateway) == before, "with damage to {name}");
    }
    assert_says(scene.gateway.trace(), "its content is made again from the log");
    assert_eq!(scene.agent.exec("true")["status"], "done");
}

#[test]
fn a_long_export_has_each_event_once_in_order_and_as_a_sink_would_tell_it() {
    let Some((Scene { gateway, .. }, _)) = &mut scene_with(4000) else { return };
    gateway.stop();
    let home = StoppedHome::open(&gateway.home()).unwrap();
    let (mut exporter, mut expected) = (Exporter::new(&home, 0, true).unwrap(), Vec::new());
    let advanced = exporter.advance(&home, home.reader().end().unwrap(), |record| {
        let mut line = Vec::new();
        record.write(ExportFormat::Ocsf, usize::MAX, &mut line);
        expected.push(String::from_utf8(line).unwrap());
        Ok::<_, Damage>(true)
    });
    advanced.unwrap();
    let exported = gateway.cli(&["export", "--format", "ocsf", "--with-output"]);
    assert!(expected.len() > 20_000 && exported.lines().count() == expected.len() + 1);
    assert_eq!(exported.lines().zip(&expected).find(|(line, expected)| line != expected), None);
}

#[test]
fn a_waiting_request_that_was_changed_before_the_snapshot_is_refused_before_anything_is_served() {
    let Some(Scene { gateway, agent, .. }) = &mut Scene::asking() else { return };
    let [first, second] = ["echo harmless", "echo other"].map(|command| agent.exec(command));
    let [first, second] = [first, second].map(|call| gateway.seq_of(&call, "requested"));
    gateway.stop();
    gateway.pad_log(EVENTS_BETWEEN_SNAPSHOTS);
    gateway.serve();
    gateway.wait_for_a_snapshot();
    gateway.stop();
    gateway.tamper(|events| {
        (events[first].0.digest, events[first].1) = (events[second].0.digest, events[second].1.clone())
    });
    let refused = gateway.cli_fails(1, &["serve", "--listen", "127.0.0.1:0"]);
    assert!(refused.contains("the log is damaged, and nothing was changed") && !refused.contains("listening"));
}

#[test]
fn a_changed_event_before_the_snapshot_stops_the_gateway_and_then_keeps_it_from_starting() {
    let Some((Scene { mut gateway, .. }, _)) = scene_with(4000) else { return };
    gateway.stop();
    gateway.tamper(|events| events[5000].0.digest.0[0] ^= 1);
    assert_says(
        gateway.copy().cli_fails(1, &["rule", "add", "deny", "id"]),
        "the log is damaged, and nothing was changed",
    );
    let serve = ["serve", "--listen", "127.0.0.1:0"];
    let stopped = gateway.cli_fails(1, &serve);
    assert_says(&stopped, "the gateway has stopped, since its log is damaged: events 4096 to 5119 are not the ones");
    let refused = gateway.cli_fails(1, &serve);
    assert!(refused.contains("the log is damaged, and nothing was changed") && !refused.contains("listening"));
    gateway.cli(&["recover"]);
    gateway.serve();
}
