//! Erasure, expiry and holds.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::support::*;

/// A call with a marker of its own as its command and its output.
struct Marked {
    result: Value,
    marker: String,
}

impl Marked {
    fn on(scene: &Scene, connection: &str) -> Self {
        let marker = marker();
        let result =
            scene.agent.on_host("exec", json!({"connection": connection, "command": format!("echo {marker}")}));
        assert_eq!(result["exitCode"], 0, "{result}");
        Self { result, marker }
    }

    fn new(scene: &Scene) -> Self {
        Self::on(scene, "web")
    }

    fn id(&self) -> &str {
        id(&self.result)
    }

    #[track_caller]
    fn assert_whole(&self, gateway: &Gateway) {
        assert_eq!(gateway.cli(&["show", self.id(), "--stdout"]).trim(), self.marker);
    }

    #[track_caller]
    fn assert_on_disk(&self, gateway: &Gateway, expected: bool) {
        let files = gateway.files_holding(&self.marker);
        assert_eq!(!files.is_empty(), expected, "{files:?}");
    }
}

#[test]
fn an_erased_call_is_gone_from_every_file_and_leaves_a_stub_and_its_key() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let (kept, secret, large) = (Marked::new(&scene), marker(), marker());
    // Enough output for a blob file, and for the journal to have been flushed.
    std::fs::write(scene.host.home().join("large"), &large).unwrap();
    let command = format!("echo {secret} >> count; head -c 10000000 /dev/urandom; cat large");
    let request = json!({"command": command, "idempotencyKey": "once", "maxOutput": 1000});
    let call = scene.agent.on_host("exec", request.clone());
    assert_eq!(id(&scene.agent.on_host("exec", request.clone())), id(&call));
    assert!([&secret, &large].iter().all(|text| !scene.gateway.files_holding(text).is_empty()));

    assert_eq!(scene.gateway.row(&["erase", &id(&call)[..8], "--reason", "a leak"])["notReached"], json!([]));
    for restart in [false, true] {
        if restart {
            scene.gateway.kill_and_restart();
        }
        let Scene { gateway, agent, .. } = &scene;
        assert_eq!([&secret, &large].map(|text| gateway.places_holding(text)), [[""; 0]; 2]);
        let found = gateway.row(&["verify", "--receipt", call["receipt"].as_str().unwrap()]);
        assert!(found["erasedBodies"].as_u64().unwrap() > 5, "{found}");
        kept.assert_whole(gateway);

        let stub = &gateway.rows(&["history", "--tool", "exec"])[0];
        assert_fields(stub, json!({"callId": id(&call), "status": "done", "connection": "web", "command": ""}));
        assert_fields(&stub["erased"], json!({"reason": "a leak", "outputOnly": false}));
        assert!(gateway.cli(&["history"]).contains("a leak") && gateway.cli(&["show", id(&call)]).contains("a leak"));
        assert!(gateway.cli_fails(1, &["show", id(&call), "--stdout"]).contains("a leak"));
        for answer in [
            agent.on_host("exec_output", json!({"outputId": id(&call), "stream": "stdout"})),
            agent.call("await_call", json!({"callId": id(&call)})),
            agent.on_host("exec", request.clone()),
        ] {
            assert_refused(&answer, "output_erased", "was erased");
            assert!(!answer.to_string().contains("a leak"));
        }
    }
    assert_eq!(scene.file("count").lines().count(), 1);
    let repeats =
        |gateway: &Gateway| gateway.events("repeated").iter().filter(|event| !event["body"].is_null()).count();
    assert_eq!(repeats(&scene.gateway), 2);
    for bodies in [2, 0] {
        assert_eq!(scene.gateway.row(&["erase", id(&call), "--reason", "again"])["bodies"], bodies);
    }
    assert_eq!(repeats(&scene.gateway), 0);
    if let Some(theirs) = python_verdict(&scene.gateway, &scene.gateway.cli(&["key"]), &[]) {
        assert_eq!(theirs["ok"], true);
    }
}

#[test]
fn an_open_or_held_call_is_refused_and_a_rule_made_from_a_call_is_listed() {
    let Some(scene) = Scene::asking() else { return };
    let (gateway, call) = (&scene.gateway, scene.agent.exec("uname -s"));
    let erase = ["erase", id(&call), "--reason", "asked for"];
    assert!(gateway.cli_fails(1, &erase).contains("has not ended"));
    gateway.cli(&["approve", id(&call), "--rule"]);
    scene.agent.outcome(&call);

    let hold = gateway.row(&["hold", "add", "--call", id(&call), "--reason", "case 7"]);
    assert_eq!(gateway.row(&["hold", "list"]), hold);
    assert!(gateway.cli_fails(1, &erase).contains("case 7"));
    gateway.cli(&["hold", "release", &hold["id"].as_str().unwrap()[..4]]);
    assert!(gateway.cli_fails(1, &["erase", id(&call), "--reason", " "]).contains("a reason is needed"));
    assert_eq!(
        gateway.row(&erase)["notReached"],
        json!([{"kind": "rule", "id": gateway.row(&["rule", "list"])["id"]}])
    );

    assert!(gateway.cli_fails(1, &["hold", "add", "--call", id(&call), "--reason", "late"]).contains("was erased"));
    assert!(
        gateway.cli_fails(1, &["hold", "add", "--since", "1d", "--until", "2d ago", "--reason", "x"]).contains("ends")
    );
    gateway.cli_fails(2, &["hold", "add", "--reason", "all"]);
    assert!(gateway.cli_fails(1, &["settings", "set", "retentionDays", "36h"]).contains("whole days"));
}

#[test]
fn a_hold_until_a_span_reaches_ahead_and_one_that_misses_its_call_is_refused() {
    let Some(scene) = Scene::new("auto") else { return };
    let (gateway, call) = (&scene.gateway, Marked::new(&scene));
    gateway.connect("db", &scene.host, "auto");
    let hold = |scope: &[&'static str]| [&["hold", "add", "--reason", "a case"], scope].concat();
    for elsewhere in [["--connection", "db"], ["--until", "yesterday"]] {
        assert_says(
            gateway.cli_fails(1, &[&hold(&elsewhere)[..], &["--call", call.id()]].concat()),
            "would hold nothing",
        );
    }
    assert_says(String::from_utf8(gateway.run(&hold(&["--until", "30d"]), "").stderr).unwrap(), "covers 1 call so far");
    for call in [call, Marked::new(&scene)] {
        assert_says(gateway.cli_fails(1, &["erase", call.id(), "--reason", "x"]), "a case");
    }
    let listed = gateway.row(&["hold", "list"]);
    let until: jiff::Timestamp = listed["until"].as_str().unwrap().parse().unwrap();
    assert_eq!((until.duration_since(jiff::Timestamp::now()).as_hours(), &listed["calls"]), (30 * 24 - 1, &json!(2)));
}

#[test]
fn a_call_runs_after_one_that_was_erased_meanwhile() {
    let Some(mut scene) = Scene::asking() else { return };
    let after = |command, first: &Value| {
        crate::fleet::execute(&scene.agent, json!({"command": command, "run_after": [id(first)]}))
    };
    let [good, bad] = ["true", "false"].map(|command| scene.agent.exec(command));
    let waiting = [after("echo ran", &good), after("echo never", &bad)];
    for first in [&good, &bad] {
        scene.gateway.cli(&["approve", id(first)]);
        scene.agent.outcome(first);
        scene.gateway.cli(&["erase", id(first), "--reason", "x"]);
    }
    scene.gateway.kill_and_restart();
    scene.gateway.cli(&["approve", id(&waiting[0])]);
    assert_fields(&scene.agent.outcome(&waiting[0]), json!({"stdout": "ran\n"}));
    scene.gateway.run(&["approve", id(&waiting[1])], "");
    assert_fields(&scene.agent.outcome(&waiting[1]), json!({"code": "dependency_failed"}));
}

#[test]
fn expiry_takes_what_is_old_and_leaves_what_is_held_young_or_configuration() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let pass = |scene: &mut Scene, days| {
        scene.gateway.stop();
        scene.gateway.age(days);
        scene.gateway.cli(&["expire", "--trust-clock"]);
    };
    scene.gateway.connect("db", &scene.host, "auto");
    scene.gateway.cli(&["rule", "add", "deny", "reboot"]);
    scene.gateway.cli(&["settings", "set", "retentionDays", "365"]);
    assert_eq!(scene.gateway.row(&["settings", "get", "outputRetentionDays"])["value"], 90);
    scene.gateway.cli(&["settings", "set", "outputRetentionDays", "365"]);
    let in_period = Marked::new(&scene);
    pass(&mut scene, 100);
    scene.gateway.serve();
    let (old, by_call, by_connection) = (Marked::new(&scene), Marked::new(&scene), Marked::on(&scene, "db"));
    pass(&mut scene, 60);
    scene.gateway.serve();
    let output = marker();
    std::fs::write(scene.host.home().join("file"), &output).unwrap();
    let middling = scene.agent.exec("cat file");
    pass(&mut scene, 40);

    let gateway = &scene.gateway;
    gateway.cli(&["connection", "remove", "db"]);
    let scopes: [&[&str]; 3] =
        [&["--call", by_call.id()], &["--connection", "db"], &["--since", "201d", "--until", "199d ago"]];
    let holds = scopes.map(|scope| gateway.row(&[&["hold", "add", "--reason", "a case"], scope].concat()));
    assert_eq!(holds.each_ref().map(|hold| hold["calls"].as_u64()), [Some(1); 3]);
    let file = gateway.write("shorter.toml", "[settings]\nretentionDays = 90\n");
    for shorten in [&["settings", "set", "retentionDays", "90d"][..], &["config", "apply", &file]] {
        assert_says(gateway.cli_fails(1, shorten), "erases 1 of the calls, and the output of 0 more");
    }
    assert_eq!(gateway.row(&["settings", "get", "retentionDays"])["value"], 365);
    gateway.cli(&["settings", "set", "retentionDays", "90d", "--yes"]);
    assert_says(gateway.cli_fails(1, &["settings", "set", "outputRetentionDays", "30"]), "the output of 1 more");
    gateway.cli(&["settings", "set", "outputRetentionDays", "30", "--yes"]);
    assert_fields(&gateway.row(&["expire", "--dry-run"]), json!({"calls": 1, "outputs": 1, "held": 3}));
    old.assert_on_disk(gateway, true);
    assert!(!gateway.files_holding(&output).is_empty());

    scene.gateway.serve();
    let (gateway, young) = (&scene.gateway, Marked::new(&scene));
    wait_until("the start has expired calls", || gateway.trace().contains("expiry erased 1 calls"));
    old.assert_on_disk(gateway, false);
    assert_eq!(gateway.places_holding(&output), [""; 0]);
    assert_fields(
        &gateway.row(&["show", old.id()])["erased"],
        json!({"by": null, "reason": "older than retentionDays (90)"}),
    );
    assert_fields(&gateway.row(&["show", id(&middling)]), json!({"command": "cat file", "exitCode": 0}));
    assert_refused(&scene.agent.call("await_call", json!({"callId": id(&middling)})), "output_erased", "erased");
    assert_eq!(scene.agent.exec("reboot")["code"], "denied_by_policy");

    [&in_period, &by_call, &by_connection].iter().for_each(|call| call.assert_whole(gateway));
    holds.iter().for_each(|hold| drop(gateway.cli(&["hold", "release", hold["id"].as_str().unwrap()])));
    assert_fields(&gateway.row(&["expire"]), json!({"calls": 3, "outputs": 0, "held": 0}));
    [&in_period, &by_call, &by_connection].iter().for_each(|call| call.assert_on_disk(gateway, false));
    young.assert_whole(gateway);
    gateway.cli(&["verify"]);
}

#[test]
fn an_open_job_outlives_expiry_and_an_ended_one_goes_with_its_call() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let (text, wait) = (marker(), "cat text; until [ -e go ]; do sleep 0.05; done");
    std::fs::write(scene.host.home().join("text"), &text).unwrap();
    let started = scene.agent.on_host("start_job", json!({"command": wait}));
    let (job, agent) = (started["jobId"].as_str().unwrap(), scene.agent.clone());
    let ask = |tool| agent.on_host(tool, json!({"job": job}));
    wait_until("the job has written", || ask("job_logs")["content"] == text);
    scene.gateway.stop();
    scene.gateway.age(40);
    scene.gateway.cli(&["settings", "set", "retentionDays", "30"]);
    scene.gateway.cli(&["expire", "--trust-clock"]);
    assert!(scene.gateway.cli_fails(1, &["erase", job, "--reason", "x"]).contains("has not ended"));
    scene.gateway.cli(&["settings", "set", "retentionDays", "50"]);
    scene.gateway.serve();
    assert_eq!(ask("job_logs")["content"], text);

    let gateway = &scene.gateway;
    std::fs::write(scene.host.home().join("go"), "").unwrap();
    wait_until("the job is closed", || ask("job_status")["exitCode"] == 0 && !gateway.events("job_closed").is_empty());
    assert!(!gateway.files_holding(&text).is_empty());
    gateway.cli(&["settings", "set", "outputRetentionDays", "30", "--yes"]);
    assert_fields(&gateway.row(&["expire"]), json!({"calls": 0, "outputs": 1}));
    assert_eq!(gateway.places_holding(&text), [""; 0]);
    assert_refused(&ask("job_logs"), "output_erased", "erased");
    assert_fields(&ask("job_status"), json!({"command": wait, "exitCode": 0}));

    assert_eq!(gateway.row(&["erase", job, "--reason", "x"])["callId"], id(&started));
    assert_refused(&ask("job_status"), "output_erased", "erased");
    assert!(gateway.rows(&["events"]).iter().all(|event| event["callId"] != job || event["body"].is_null()));
    gateway.cli(&["verify"]);
}

#[test]
fn a_call_to_several_servers_is_erased_with_its_members() {
    let Some(scene) = Scene::new("auto") else { return };
    let (gateway, secret) = (&scene.gateway, marker());
    gateway.connect("db", &scene.host, "auto");
    let request = json!({"server_ids": ["web", "db"], "command": format!("echo {secret}"), "purpose": "a test"});
    let group = scene.agent.outcome(&scene.agent.call("execute_command_multi_server", request));
    assert_eq!(group["status"], "done", "{group}");
    let member = &gateway.rows(&["history", "--tool", "execute_command"])[0];
    let erased = gateway.row(&["erase", id(member), "--reason", "x"]);
    assert_eq!(erased["notReached"], json!([{"kind": "group", "id": id(&group)}]));
    assert!(!gateway.files_holding(&secret).is_empty());
    gateway.cli(&["erase", id(&group), "--reason", "x"]);
    assert_eq!(gateway.places_holding(&secret), [""; 0]);
}

#[test]
fn calls_and_readers_go_on_during_purges_and_volumes_do_not_pile_up() {
    let Some(scene) = Scene::new("auto") else { return };
    let done = AtomicBool::new(false);
    let until_done = |work: &dyn Fn()| {
        while !done.load(Ordering::Relaxed) {
            work();
        }
    };
    let (gateway, agent, calls) = (&scene.gateway, &scene.agent, [(); 6].map(|()| Marked::new(&scene)));
    thread::scope(|scope| {
        scope.spawn(|| until_done(&|| assert_eq!(agent.exec("echo on")["stdout"], "on\n")));
        scope.spawn(|| {
            until_done(&|| ["verify", "history", "events"].iter().for_each(|read| drop(gateway.cli(&[read]))))
        });
        let erasing =
            scope.spawn(|| calls.iter().for_each(|call| drop(gateway.cli(&["erase", call.id(), "--reason", "x"]))));
        let erased = erasing.join();
        done.store(true, Ordering::Relaxed);
        erased.unwrap();
    });
    calls.iter().for_each(|call| call.assert_on_disk(gateway, false));
    for _ in 0..3 {
        gateway.cli(&["erase", Marked::new(&scene).id(), "--reason", "x"]);
    }
    assert_eq!(gateway.volumes().len(), 2);
}

/// Every step of a purge ends in a sync, a rename or an unlink, and strace kills the process as it makes that call.
#[test]
fn a_kill_at_any_step_of_a_purge_loses_nothing_else_and_the_next_start_finishes_it() {
    let (Some(strace), Some(mut scene)) = (require_program("strace"), Scene::new("auto")) else { return };
    let (doomed, kept) = (Marked::new(&scene), Marked::new(&scene));
    scene.gateway.stop();
    let before = scene.gateway.rows(&["events", "--raw"]);
    let own = scene.gateway.rows(&["events"]).iter().filter(|event| event["callId"] == doomed.id()).count();
    let mut unfinished = 0;
    for (calls, step) in [("fdatasync", 1), ("/^rename", 1), ("unlinkat", 9)] {
        for nth in (1..).step_by(step) {
            let mut gateway = scene.gateway.copy();
            let mut erase = Command::new(&strace);
            erase.args([
                "-f",
                "-o/dev/null",
                &format!("-etrace={calls}"),
                &format!("-einject={calls}:signal=KILL:when={nth}"),
            ]);
            erase.arg(binary()).arg("--home").arg(gateway.home()).args(["erase", doomed.id(), "--reason", "x"]);
            let ended = erase.output().unwrap().status;
            if ended.success() {
                break;
            }
            assert_eq!(ended.code(), None, "it was to be killed");
            let recorded = !gateway.row(&["show", doomed.id()])["erased"].is_null();
            unfinished += usize::from(recorded && !gateway.files_holding(&doomed.marker).is_empty());

            gateway.serve();
            if recorded {
                let purged = || std::fs::read_to_string(gateway.home().join("log/manifest.json")).unwrap();
                wait_until("the purge is finished", || !purged().contains("\"purged\":0"));
            }
            doomed.assert_on_disk(&gateway, !recorded);
            gateway.cli(&["verify", "--receipt", kept.result["receipt"].as_str().unwrap()]);
            let after = gateway.rows(&["events", "--raw"]);
            let lost = before.iter().zip(&after).filter(|(before, after)| before != after).count();
            assert_eq!(lost, if recorded { own } else { 0 }, "{calls} {nth}");
        }
    }
    assert!(unfinished >= 3, "only {unfinished} kills fell inside the purge");
}
