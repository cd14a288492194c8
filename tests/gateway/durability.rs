//! What is left after a kill, a stop, a failing disk or tampering, and what the two verifiers say of it.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use crate::support::*;

const ENDLESS: &str = "echo ran >> count; echo so far; sleep 306";

fn wait_for_output(scene: &Scene) {
    // A command would cause a sync. Reading the files does not, and the line end tells the output from the request.
    wait_until("the output is on disk", || !scene.gateway.files_holding("so far\n").is_empty());
}

fn contents(gateway: &Gateway) -> BTreeMap<PathBuf, blake3::Hash> {
    gateway.files().into_iter().map(|file| (file.clone(), blake3::hash(&fs::read(file).unwrap()))).collect()
}

#[test]
fn kill_9_leaves_the_request_the_output_so_far_and_interrupted() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let request = json!({"command": ENDLESS, "idempotencyKey": "once"});
    let call = scene.agent.exec_in_background(request.clone());
    wait_for_output(&scene);
    scene.gateway.kill_and_restart();
    assert_eq!(call.join().unwrap(), None);

    let row = scene.gateway.row(&["history"]);
    assert_fields(&row, json!({"command": ENDLESS, "status": "interrupted"}));
    assert_eq!(scene.gateway.cli(&["show", id(&row), "--stdout"]), "so far\n");
    scene.gateway.kill_and_restart();
    let again = scene.agent.on_host("exec", request);
    assert_fields(
        &again,
        json!({"callId": id(&row), "status": "interrupted", "stdout": "so far\n", "mayStillRun": true}),
    );
    assert_eq!((scene.gateway.events("interrupted").len(), scene.file("count").as_str()), (1, "ran\n"));
    scene.gateway.cli(&["verify"]);
}

#[test]
fn sigterm_leaves_the_command_tells_the_agent_and_signs_everything() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let call = scene.agent.exec_in_background(json!({"command": ENDLESS}));
    wait_for_output(&scene);
    scene.gateway.stop();
    assert_fields(
        &call.join().unwrap().unwrap(),
        json!({"status": "interrupted", "stdout": "so far\n", "mayStillRun": true}),
    );
    assert!(scene.host.is_running("sleep 306"));
    assert_fields(&scene.gateway.row(&["verify"]), json!({"ok": true, "unsignedEvents": 0}));
    assert_eq!(scene.gateway.rows(&["events"]).last().unwrap()["kind"], "gateway_stopped");
}

#[test]
fn a_checkpoint_follows_a_change_by_itself() {
    let Some(scene) = Scene::new("auto") else { return };
    let result = scene.agent.exec("true");
    let (size, root) = result["receipt"].as_str().unwrap().split_once(':').unwrap();
    let signed = || fs::read_to_string(scene.gateway.home().join("checkpoint")).unwrap();
    wait_until("the call's last event is signed", || signed().contains(&format!("\n{size}\n{root}\n\n")));
}

#[test]
fn when_a_sync_fails_nothing_runs_and_what_ran_is_stopped() {
    let Some((mut scene, strace)) = Scene::new("auto").zip(require_program("strace")) else { return };
    let running = scene.agent.exec_in_background(json!({"command": ENDLESS}));
    wait_for_output(&scene);
    let mut tracer = Command::new(strace);
    tracer.args(["-f", "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO", "-o", "/dev/null", "-p"]);
    let said = scene.gateway.path("strace");
    let mut tracer =
        tracer.arg(scene.gateway.pid().to_string()).stderr(fs::File::create(&said).unwrap()).spawn().unwrap();
    wait_until("strace has started", || !fs::read_to_string(&said).unwrap().is_empty());
    if require(fs::read_to_string(&said).unwrap().contains("attached"), "the right to trace another process") {
        for _ in 0..2 {
            assert_refused(&scene.agent.exec("touch m"), "log_unavailable", "Input/output error");
        }
        assert_refused(&running.join().unwrap().unwrap(), "log_unavailable", "stopped what was running");
        wait_until("the command is stopped", || !scene.host.is_running("sleep 306"));
        assert_eq!(scene.agent.http.get(format!("{}/health", scene.gateway.url())).send().unwrap().status(), 503);
    }
    scene.gateway.kill();
    tracer.wait().unwrap();
    scene.gateway.serve();
    assert!(scene.gateway.rows(&["history"]).iter().all(|row| row["status"] == "interrupted"));
    assert!(!scene.host.home().join("m").exists());
}

#[test]
fn below_the_reserve_new_calls_are_refused_and_open_ones_finish() {
    let Some(scene) = Scene::asking() else { return };
    let health = || scene.agent.http.get(format!("{}/health", scene.gateway.url())).send().unwrap().status();
    let waiting = scene.agent.exec("echo late");
    assert_eq!(health(), 200);
    scene.gateway.cli(&["settings", "set", "freeSpaceReserveBytes", "1000TiB"]);
    assert_refused(&scene.agent.exec("true"), "disk_reserve", "free space");
    assert_eq!(health(), 503);
    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"stdout": "late\n"}));
}

#[test]
fn a_log_that_lost_synced_events_is_refused_and_left_as_it_is() {
    let damages: [fn(&Gateway); 3] = [
        |gateway| fs::remove_file(gateway.journal()).unwrap(),
        |gateway| fs::OpenOptions::new().write(true).open(gateway.journal()).unwrap().set_len(900).unwrap(),
        |gateway| fs::remove_dir_all(gateway.home().join("log")).unwrap(),
    ];
    for damage in damages {
        let mut gateway = Gateway::start();
        for name in ["a", "b", "c", "d"] {
            gateway.add_agent(name);
        }
        let missing = format!("to {} are missing", gateway.rows(&["events"]).len() - 1);
        gateway.kill();
        damage(&gateway);
        let before = contents(&gateway);
        let said = gateway.cli_fails(1, &["serve", "--listen", "127.0.0.1:0"]);
        assert!(said.contains(&missing), "{said}");
        assert!(gateway.cli_fails(1, &["verify"]).contains(&missing));
        assert_eq!(contents(&gateway), before);
    }
}

#[test]
fn a_second_serve_on_one_home_is_refused() {
    let gateway = Gateway::start();
    assert!(gateway.cli_fails(1, &["serve", "--listen", "127.0.0.1:0"]).contains("already running"));
    gateway.add_agent("still-works");
}

#[test]
fn reading_a_stopped_home_changes_nothing_in_it() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let result = scene.agent.exec("echo kept");
    let live = scene.gateway.cli(&["show", id(&result)]);
    scene.gateway.kill();
    let before = contents(&scene.gateway);
    assert_eq!(scene.gateway.cli(&["show", id(&result)]), live);
    assert_eq!(scene.gateway.cli(&["show", id(&result), "--stdout"]), "kept\n");
    for command in ["history", "events", "checkpoint", "key", "verify"] {
        scene.gateway.cli(&[command]);
    }
    assert_eq!(contents(&scene.gateway), before);
}

#[test]
fn both_verifiers_accept_the_log_and_reject_a_changed_removed_or_reordered_event() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let result = scene.agent.exec("echo evidence");
    let receipt = result["receipt"].as_str().unwrap();
    scene.gateway.stop();
    let gateway = &scene.gateway;
    let key = gateway.cli(&["key"]);
    let Some(theirs) = python_verdict(gateway, &key, &[receipt]) else { return };
    assert_fields(&gateway.row(&["verify", "--key", key.trim(), "--receipt", receipt]), theirs);

    let other_key = Gateway::start().cli(&["key"]);
    assert_eq!(python_verdict(gateway, &other_key, &[]).unwrap()["ok"], false);
    gateway.cli_fails(1, &["verify", "--key", other_key.trim()]);

    let chunk = gateway.events("stdout")[0]["seq"].as_u64().unwrap();
    let (this, next) = (chunk.to_be_bytes(), (chunk + 1).to_be_bytes());
    let get = |keyspace: &fjall::Keyspace, key| keyspace.get(key).unwrap().unwrap().to_vec();
    type Tampering<'a> = &'a dyn Fn(&fjall::Keyspace, &fjall::Keyspace);
    let tamperings: [Tampering; 4] = [
        &|_, bodies| bodies.insert(this, [&get(bodies, this)[..], b"!"].concat()).unwrap(),
        &|_, bodies| bodies.remove(this).unwrap(),
        &|headers, bodies| [headers, bodies].iter().for_each(|keyspace| keyspace.remove(this).unwrap()),
        &|headers, bodies| {
            for keyspace in [headers, bodies] {
                let (first, second) = (get(keyspace, this), get(keyspace, next));
                keyspace.insert(this, second).and_then(|()| keyspace.insert(next, first)).unwrap();
            }
        },
    ];
    for tamper in tamperings {
        let copy = Gateway::stopped();
        assert!(Command::new("cp").arg("-a").args([gateway.home(), copy.home()]).status().unwrap().success());
        let volume = fjall::Database::builder(copy.home().join("log/volume-000000")).open().unwrap();
        let [headers, bodies] = ["headers", "bodies"].map(|name| volume.keyspace(name, Default::default).unwrap());
        tamper(&headers, &bodies);
        drop((headers, bodies, volume));

        let ours: Value = serde_json::from_str(&copy.cli_fails(1, &["verify", "--json"])).unwrap();
        assert_fields(&ours, json!({"ok": false, "firstDamagedSeq": chunk}));
        let theirs = python_verdict(&copy, &key, &[]).unwrap();
        assert!(theirs["damage"].as_str().unwrap().starts_with(&format!("event {chunk}:")), "{theirs}");
    }
}
