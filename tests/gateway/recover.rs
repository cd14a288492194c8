//! New epochs: after damage, after a backup was put back, and for a new key.

use std::{fs, path::Path};

use crate::support::*;

fn key(gateway: &Gateway) -> String {
    gateway.cli(&["key"]).trim().into()
}

#[track_caller]
fn assert_refuses_to_serve(gateway: &Gateway) {
    let said = gateway.cli_fails(1, &["serve", "--listen", &gateway.address]);
    assert!(said.contains("sshledger recover"), "{said}");
}

#[test]
fn after_a_lost_tail_a_call_that_looks_approved_or_waiting_never_runs_again() {
    let Some(mut scene) = Scene::asking() else { return };
    let request = |name: &str| json!({"command": format!("echo {name} >> count"), "idempotencyKey": name});
    let calls = ["a", "b"].map(|name| scene.agent.on_host("exec", request(name)));
    for call in &calls {
        scene.gateway.cli(&["approve", id(call)]);
        scene.agent.outcome(call);
    }
    scene.gateway.stop();
    let (old_key, old) = (key(&scene.gateway), scene.gateway.row(&["checkpoint"]));
    let cut = scene.gateway.seq_of(&calls[0], "dispatched");
    let lost = old["size"].as_u64().unwrap() - cut as u64;
    scene.gateway.tamper(|events| events.truncate(cut));
    assert_refuses_to_serve(&scene.gateway);

    let recovery = scene.gateway.row(&["recover"]);
    let open = calls.each_ref().map(id);
    assert_fields(&recovery, json!({"keptEvents": cut, "lostEvents": lost, "interrupted": open, "halted": true}));
    let aside = Path::new(recovery["setAside"].as_str().unwrap());
    assert_eq!(fs::read_to_string(aside.join("checkpoint")).unwrap(), old["checkpoint"]);
    assert!(aside.join("log/volume-000000/version").exists());
    let epoch = &scene.gateway.events("epoch_started")[1];
    assert_eq!(epoch["seq"], cut);
    assert_fields(
        &epoch["body"]["previous"],
        json!({"cause": "recover", "lost": lost, "checkpoint": old["checkpoint"]}),
    );

    scene.gateway.serve();
    for name in ["a", "b"] {
        assert_refused(&scene.agent.on_host("exec", request(name)), "interrupted", "may have run");
    }
    scene.gateway.cli(&["resume"]);
    let next = scene.agent.on_host("exec", request("c"));
    scene.gateway.cli(&["approve", id(&next)]);
    scene.agent.outcome(&next);
    assert_eq!(scene.file("count"), "a\nb\nc\n");
    assert_fields(&scene.gateway.row(&["verify", "--key", &old_key]), json!({"ok": true, "lostEvents": lost}));
    scene.gateway.cli_fails(1, &["verify", "--receipt", old["receipt"].as_str().unwrap()]);
    assert!(scene.gateway.cli_fails(1, &["recover", "--restored"]).contains("Stop it first"));
    if let Some(theirs) = python_verdict(&scene.gateway, &old_key, &[]) {
        assert_eq!(theirs["ok"], true);
    }
}

#[test]
fn a_damaged_body_costs_only_its_own_call_and_a_later_erasure_lists_what_was_set_aside() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let secret = marker();
    let calls = ["one", "two", &secret].map(|word| scene.agent.exec(&format!("echo {word}")));
    scene.gateway.stop();
    let gateway = &scene.gateway;
    let (chunk, request) = (gateway.seq_of(&calls[0], "stdout"), gateway.seq_of(&calls[1], "requested"));
    let events = gateway.tamper(|events| {
        events[chunk].1.as_mut().unwrap()[0] ^= 1;
        events[request].1 = None;
    });

    let recovery = gateway.row(&["recover"]);
    assert_fields(&recovery, json!({"keptEvents": events.len(), "lostEvents": 0, "lostBodies": 2}));
    assert_fields(
        &gateway.row(&["verify", "--receipt", calls[2]["receipt"].as_str().unwrap()]),
        json!({"lostEvents": 2}),
    );
    let rows = calls.each_ref().map(|call| gateway.row(&["show", id(call)]));
    assert_eq!((&rows[0]["command"], &rows[0]["erased"]["outputOnly"]), (&json!("echo one"), &json!(true)));
    assert_eq!((&rows[1]["command"], &rows[1]["erased"]["reason"]), (&json!(""), &json!("lost to damage")));
    assert_eq!(gateway.cli(&["show", id(&calls[2]), "--stdout"]).trim(), secret);

    let erased = gateway.row(&["erase", id(&calls[2]), "--reason", "a leak"]);
    assert_eq!(erased["notReached"], json!([{"kind": "setAside", "path": recovery["setAside"]}]));
    let (left, aside) = (gateway.files_holding(&secret), recovery["setAside"].as_str().unwrap());
    assert!(!left.is_empty() && left.iter().all(|file| file.starts_with(aside)), "{left:?}");
}

/// Stopped, with one rule for each of the events 1 to 4, and a checkpoint after each.
fn with_rules() -> Gateway {
    let gateway = Gateway::stopped();
    (1..=4).for_each(|number| drop(gateway.cli(&["rule", "add", "deny", &format!("tool-{number} *")])));
    gateway
}

#[test]
fn a_changed_header_is_not_signed_into_the_new_epoch_and_lost_configuration_halts_the_gateway() {
    let gateway = with_rules();
    gateway.tamper(|events| events[3].0.time.0 += 1);
    let expected = json!({"keptEvents": 3, "unconfirmedEvents": 0, "lostEvents": 2, "halted": true});
    assert_fields(&gateway.row(&["recover"]), expected);
    assert_eq!((gateway.rows(&["rule", "list"]).len(), gateway.events("halted").len()), (2, 1));
    gateway.cli(&["verify"]);
}

#[test]
fn whichever_file_is_lost_or_garbled_the_gateway_goes_on() {
    let original = with_rules();
    let original_key = key(&original);
    let losses =
        [("head", 5), ("checkpoint", 5), ("log/manifest.json", 5), ("log/volume-000000/version", 0), ("log", 0)];
    for (name, kept) in losses {
        let mut gateway = original.copy();
        let path = gateway.home().join(name);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::write(path, b"\xff?") }.unwrap();
        assert_refuses_to_serve(&gateway);
        assert_fields(&gateway.row(&["recover"]), json!({"keptEvents": kept, "lostEvents": 5 - kept}));
        gateway.serve();
        assert_fields(&gateway.row(&["verify", "--key", &original_key]), json!({"lostEvents": 5 - kept}));
    }
}

#[test]
fn a_recovery_that_was_cut_short_before_its_anchors_loses_nothing_more() {
    let gateway = with_rules();
    gateway.tamper(|events| events.truncate(3));
    let aside = gateway.row(&["recover"])["setAside"].as_str().unwrap().to_owned();
    for name in ["head", "checkpoint"] {
        fs::copy(Path::new(&aside).join(name), gateway.home().join(name)).unwrap();
    }
    assert_refuses_to_serve(&gateway);
    assert_fields(&gateway.row(&["recover"]), json!({"keptEvents": 5, "lostEvents": 0}));
    assert_fields(&gateway.row(&["verify"]), json!({"lostEvents": 2}));
}

#[test]
fn a_sound_log_is_left_alone_unless_it_is_a_backup() {
    let gateway = with_rules();
    let backup = gateway.copy();
    gateway.cli(&["halt"]);
    let later = gateway.write("later", gateway.cli(&["checkpoint"]));
    let foreign = gateway.write("foreign", with_rules().cli(&["checkpoint"]));
    assert_eq!(backup.row(&["recover"]), json!({"damage": null}));
    assert!(backup.cli_fails(1, &["recover", "--checkpoint", &foreign]).contains("nothing was changed"));
    assert_eq!(backup.rows(&["events"]).len(), 5);

    assert_fields(&backup.row(&["recover", "--restored", "--checkpoint", &later]), json!({"lostEvents": 1}));
    assert_eq!(backup.row(&["verify"])["epochs"][1]["cause"], "restore");
    assert!(Gateway::stopped().cli_fails(1, &["recover"]).contains("there is no gateway"));
}

#[test]
fn a_rotated_key_is_vouched_for_by_the_old_one_and_calls_go_on_meanwhile() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let (first_key, first_seed) = (key(&scene.gateway), scene.gateway.signing_seed());
    let before = scene.agent.exec("echo before");
    let command = "touch begun; until [ -e go ]; do echo more; sleep 0.01; done";
    let running = scene.agent.exec_in_background(json!({"command": command}));
    wait_until("the command runs", || scene.host.home().join("begun").exists());
    let second_key = scene.gateway.cli(&["key", "rotate"]).trim().to_owned();
    assert_eq!(key(&scene.gateway), second_key);
    fs::write(scene.host.home().join("go"), "").unwrap();
    let across = running.join().unwrap().unwrap();
    assert_eq!(across["exitCode"], 0);

    scene.gateway.kill();
    let third_key = scene.gateway.cli(&["key", "rotate"]).trim().to_owned();
    assert_ne!(scene.gateway.signing_seed(), first_seed);
    scene.gateway.serve();
    let after = scene.agent.exec("echo after");
    let receipts = [&before, &across, &after].map(|call| call["receipt"].as_str().unwrap());
    for key in [&first_key, &second_key, &third_key] {
        let arguments = ["verify", "--key", key].into_iter().chain(receipts.into_iter().flat_map(|r| ["--receipt", r]));
        let found = scene.gateway.row(&arguments.collect::<Vec<_>>());
        assert_eq!((found["epochs"].as_array().unwrap().len(), &found["lostEvents"]), (3, &json!(0)));
    }
    if let Some(theirs) = python_verdict(&scene.gateway, &first_key, &receipts) {
        assert_eq!(theirs["ok"], true);
    }
}

#[test]
fn a_changed_byte_in_the_journal_costs_only_what_follows_and_no_secret_is_deleted() {
    let (mut gateway, pattern) = (Gateway::start(), marker());
    gateway.cli(&["rule", "add", "deny", "kept"]);
    gateway.cli(&["rule", "add", "deny", &pattern]);
    gateway.add_agent("lost");
    gateway.stop();
    let kept = gateway.events("rule_added")[1]["seq"].take();
    gateway.damage_journal_at(&pattern);
    assert_refuses_to_serve(&gateway);

    let recovery = gateway.row(&["recover"]);
    assert_eq!(recovery["keptEvents"], kept);
    gateway.serve();
    assert_eq!(gateway.row(&["rule", "list"])["pattern"], "kept");
    assert_eq!(fs::read_dir(recovery["secretsSetAside"].as_str().unwrap()).unwrap().count(), 1);
    gateway.cli(&["verify"]);
}

#[test]
fn a_volume_that_has_lost_a_part_counts_as_damage() {
    let mut gateway = with_rules();
    fs::remove_file(gateway.home().join("log/volume-000000/keyspaces/0/current")).unwrap();
    assert_refuses_to_serve(&gateway);
    gateway.cli(&["recover"]);
    gateway.serve();
}

#[test]
fn damage_under_a_running_gateway_is_found_and_it_writes_a_sound_copy() {
    let damages: [fn(&Gateway); 5] = [
        |gateway| gateway.damage_journal_at("echo kept"),
        |gateway| fs::remove_file(gateway.journal()).unwrap(),
        |gateway| fs::remove_dir_all(gateway.home().join("log")).unwrap(),
        |gateway| fs::write(gateway.home().join("head"), "spoiled").unwrap(),
        |gateway| fs::remove_file(gateway.home().join("checkpoint")).unwrap(),
    ];
    for (nth, damage) in damages.into_iter().enumerate() {
        let Some(mut scene) = Scene::new("auto") else { return };
        scene.gateway.add_person("ops", &[]);
        let (mut browser, call) = (scene.gateway.browser_of("ops"), scene.agent.exec("echo kept"));
        let gateway = &scene.gateway;
        gateway.cli(&["checkpoint"]);
        assert_fields(&gateway.row(&["recover"]), json!({"damage": null}));

        damage(gateway);
        assert_says(format!("{nth}: {}", gateway.cli_fails(1, &["verify"])), "do not stop it first");
        assert_says(gateway.cli_fails(1, &["doctor"]), "do not verify");
        assert_eq!(browser.get("/evidence").status(), 200, "{nth}");
        assert_says(browser.post("/evidence/verify", &[]).text().unwrap(), "Not verified");

        let since = scene.agent.exec("echo since");
        let repair = gateway.row(&["recover"]);
        assert_eq!(gateway.events("log_rewritten").len(), usize::from(repair["damage"].is_string()), "{nth}");
        assert!(repair["damage"].is_string() || nth > 2, "{nth}: {repair}");
        scene.agent.exec("echo later");
        scene.gateway.kill_and_restart();
        for (call, said) in [(call, "kept\n"), (since, "since\n")] {
            scene.gateway.cli(&["verify", "--receipt", call["receipt"].as_str().unwrap()]);
            assert_eq!(scene.gateway.cli(&["show", id(&call), "--stdout"]), said);
        }
        assert_eq!(scene.gateway.events("epoch_started").len(), 1);
    }
}

#[test]
fn a_gateway_that_cannot_repair_its_log_takes_no_calls_and_the_loss_counts_every_epoch() {
    let Some(mut scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["erase", id(&scene.agent.exec("true")), "--reason", "closes a volume"]);
    scene.gateway.cli(&["key", "rotate"]);
    scene.gateway.kill_and_restart();
    let events = scene.gateway.row(&["verify"])["events"].as_u64().unwrap();
    scene.gateway.volumes().iter().for_each(|volume| fs::remove_dir_all(volume).unwrap());

    assert_says(scene.gateway.cli_fails(1, &["recover"]), "takes no calls");
    assert_fields(&scene.agent.exec("touch ran"), json!({"code": "log_unavailable"}));
    scene.gateway.kill();
    // The attempt at a repair is one more.
    assert_fields(&scene.gateway.row(&["recover"]), json!({"keptEvents": 0, "lostEvents": events + 1}));
}
