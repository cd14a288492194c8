//! Witnesses: our own as a process, and one by other authors.

use std::{
    fs,
    process::{Command, Stdio},
};

use reqwest::StatusCode;
use sshledger_events::{Checkpoint, Cosigner, Receipt, Signer, Tree};

use crate::support::*;

fn wait_until_cosigned(gateway: &Gateway) {
    let is_done = |witness: &Value| witness["lagEvents"] == 0 && witness["state"] == "ok";
    wait_until("every witness has cosigned all", || {
        let output = gateway.run(&["witness", "list", "--json"], "");
        output.status.success()
            && serde_json::Deserializer::from_slice(&output.stdout).into_iter().all(|row| is_done(&row.unwrap()))
    });
}

/// What a failed verification says.
fn failure(gateway: &Gateway, options: &[&str]) -> String {
    let output = gateway.run(&[&["verify"], options].concat(), "");
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn change(gateway: &Gateway, name: &str) {
    gateway.cli(&["rule", "add", "deny", name]);
}

/// What the witness has noted against logs.
fn evidence(witness: &Witness) -> String {
    let files = fs::read_dir(witness.place.home().join("witness/logs")).unwrap().flatten();
    let logs =
        files.filter(|file| file.path().extension().unwrap() == "json").map(|file| fs::read(file.path()).unwrap());
    logs.map(|log| serde_json::from_slice::<Value>(&log).unwrap()["evidence"].to_string()).collect()
}

#[test]
fn cosignatures_travel_with_checkpoints_bundles_archives_and_records() {
    let Some(Scene { gateway, agent, .. }) = &mut Scene::new("auto") else { return };
    let (mut first, second) = (Witness::of(gateway, "first"), Witness::of(gateway, "second"));
    let [archive, records, bundle] =
        ["archive", "records", "bundle"].map(|name| gateway.path(name).to_str().unwrap().to_owned());
    gateway.cli(&["sink", "add", "siem", "file", &records]);
    let call = agent.exec("echo pinned");
    gateway.cli(&["archive", "add", &archive]);
    gateway.cli(&["archive", "sync"]);
    gateway.cli(&["bundle", "--call", id(&call), "--output", &bundle]);

    let (auditor, both) = (Gateway::stopped(), ["--witness", &first.key.clone(), "--witness", &second.key]);
    for (place, from) in [(&*gateway, &[][..]), (&auditor, &["--from", &bundle]), (&auditor, &["--from", &archive])] {
        let pinned = place.row(&[&["verify"], from, &both].concat())["pinned"].take();
        assert!(
            pinned["through"].as_u64().unwrap() >= gateway.seq_of(&call, "finished") as u64
                && pinned["laterEvents"] == 0,
            "{pinned}"
        );
        assert_eq!(place.cli(&[&["checkpoint"], from].concat()).matches('\u{2014}').count(), 3, "{from:?}");
        assert_says(
            failure(place, &[from, &["--witness", &Cosigner::new("w", &[1; 32]).public.to_string()]].concat()),
            "have not cosigned",
        );
    }
    let name = second.key.split('+').next().unwrap();
    wait_until("a record has a cosignature", || {
        fs::read_to_string(&records).unwrap().contains(&format!("\u{2014} {name} "))
    });
    if let Some(mut python) = python("tests/verifier/verify_bundle.py") {
        succeeds(python.args([&gateway.write("key", gateway.cli(&["key"])), &bundle]));
        assert_eq!(
            python_signatures(gateway, "", &[&first.key, &second.key]).unwrap()["cosignedAt"].as_array().unwrap().len(),
            2
        );
        assert_eq!(
            python_signatures(gateway, "", &[&Cosigner::new(name, &[1; 32]).public.to_string()]).unwrap()["ok"],
            false
        );
    }

    // What a dead witness has cosigned still travels, and pins less.
    first.kill();
    let later = agent.exec("echo later");
    fs::remove_file(&bundle).unwrap();
    gateway.cli(&["bundle", "--call", id(&later), "--output", &bundle]);
    assert_says(auditor.cli(&[&["verify", "--from", &bundle], &both[..]].concat()), "later events");
    let policy = |count: &str, url: &str| {
        let text = format!(
            "\u{feff}witness a {} {url}\r\nwitness b {} {}\r\ngroup g {count} a b\r\nquorum g\r\n",
            first.key,
            second.key,
            second.url()
        );
        gateway.write("policy", text)
    };
    assert_eq!(gateway.row(&["verify", "--policy", &policy("any", &first.url())])["pinned"]["laterEvents"], 0);
    assert_ne!(gateway.row(&["verify", "--policy", &policy("2", "")])["pinned"]["laterEvents"], 0);
    assert_says(failure(gateway, &["--policy", &policy("2", &first.url())]), "too few witnesses answered");

    // It catches up over many subtrees and a restart of both, and gets the stop too.
    gateway.stop();
    gateway.pad_log(EVENTS_BETWEEN_SNAPSHOTS + 3000);
    first.start(&[]);
    gateway.serve();
    wait_until_cosigned(gateway);
    gateway.stop();
    assert_eq!(gateway.row(&[&["verify"], &both[..]].concat())["pinned"]["laterEvents"], 0);
}

#[test]
fn an_admin_who_rewrites_a_witnessed_event_is_caught() {
    let Some(Scene { gateway, agent, .. }) = &mut Scene::new("auto") else { return };
    let witness = Witness::of(gateway, "outside");
    let [hidden, other] = ["echo hidden", "echo other"].map(|command| agent.exec(command));
    let [hidden, other] = [hidden, other].map(|call| gateway.seq_of(&call, "requested"));
    let key = gateway.cli(&["key"]);
    gateway.stop();
    gateway.rewrite(&gateway.signing_seed(), |events| {
        (events[hidden].0.digest, events[hidden].1) = (events[other].0.digest, events[other].1.clone());
    });
    gateway.cli(&["verify", "--key", key.trim()]);
    let asked = ["--witness", &witness.key, "--witness-url", &witness.url()];
    assert_says(failure(gateway, &asked[..2]), "are not the ones that a witness's checkpoint covers");
    fs::remove_file(gateway.home().join("cosigned")).unwrap();
    assert_says(failure(gateway, &asked[..2]), "have not cosigned");
    assert_says(failure(gateway, &asked), "are not the ones that a witness's checkpoint covers");

    // A new key does not get it past the witness.
    let mut rotated = gateway.copy();
    rotated.cli(&["key", "rotate"]);
    rotated.serve();
    wait_until("the fork is reported", || !rotated.events("fork_reported").is_empty());
    assert_says(evidence(&witness), "leaves out cosigned events");

    gateway.serve();
    wait_until("the fork is reported", || !gateway.events("fork_reported").is_empty());
    gateway.add_person("admin", &[]);
    let said = |words: &[&str]| {
        let output = gateway.run(words, "");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let places = [
        said(&["witness", "list"]),
        said(&["doctor"]),
        said(&["review"]),
        said(&["pending"]),
        failure(gateway, &[]),
        gateway.browser_of("admin").page("/"),
    ];
    places.iter().for_each(|place| assert_says(place, "this log does not go on from them"));
    assert_says(Browser::new(&gateway.url()).page("/metrics"), "sshledger_forks 1");
    let exported = gateway.cli(&["export", "--format", "ocsf"]);
    assert_says(exported.lines().find(|line| line.contains("fork_reported")).unwrap(), r#""severity":"High""#);
    assert_eq!((agent.exec("true")["status"].as_str(), gateway.events("fork_reported").len()), (Some("done"), 1));
}

#[test]
fn a_witness_exposes_a_rollback_and_a_short_archive_and_keeps_the_evidence_of_a_loss() {
    let mut gateway = Gateway::start();
    let (witness, archive) = (Witness::of(&gateway, "outside"), gateway.path("archive"));
    gateway.cli(&["archive", "add", archive.to_str().unwrap()]);
    gateway.stop();
    let mut backup = gateway.copy();
    let short = backup.path("short");
    succeeds(Command::new("cp").arg("-a").args([&archive, &short]));
    gateway.serve();
    ["one", "two", "three"].into_iter().for_each(|name| change(&gateway, name));
    gateway.stop();

    let asked = ["--witness", &witness.key, "--witness-url", &witness.url()];
    gateway.cli(&[&["verify"], &asked[..]].concat());
    gateway.cli(&[&["verify", "--from", archive.to_str().unwrap()], &asked[..]].concat());
    for from in [&[][..], &["--from", short.to_str().unwrap()]] {
        backup.cli(&[&["verify"], from, &asked[..2]].concat());
        assert_says(failure(&backup, &[from, &asked].concat()), "are missing: a witness's checkpoint covers them");
    }

    backup.cli(&["archive", "remove"]);
    backup.serve();
    wait_until("the fork is reported", || !backup.events("fork_reported").is_empty());
    backup.stop();
    backup.cli(&["key", "rotate"]);
    backup.cli(&["recover", "--restored"]);
    backup.serve();
    wait_until_cosigned(&backup);
    assert_eq!(backup.events("fork_cleared").len(), 1);
    assert_says(evidence(&witness), "lost cosigned events in a recovery");
    assert_says(backup.cli(&[&["verify"], &asked[..2]].concat()), "went on after a loss");
    assert_says(failure(&backup, &asked), "a witness's checkpoint");

    let epochs = backup.row(&["verify"])["epochs"].take();
    let known_loss =
        |place: usize| [&["verify", "--known-loss", epochs[place]["origin"].as_str().unwrap()], &asked[..]].concat();
    backup.cli(&known_loss(0));
    assert_says(backup.cli_fails(2, &known_loss(2)), "present epoch");
}

#[test]
fn our_witness_follows_the_log_through_rotations_that_it_slept_through() {
    let mut gateway = Gateway::start();
    let mut witness = Witness::of(&gateway, "outside");
    gateway.stop();
    let mut before = gateway.copy();
    gateway.serve();
    gateway.cli(&["key", "rotate"]);
    wait_until_cosigned(&gateway);
    witness.kill();
    for name in ["one", "two"] {
        change(&gateway, name);
        gateway.cli(&["key", "rotate"]);
    }
    witness.start(&[]);
    wait_until_cosigned(&gateway);
    let asked = ["--witness", &witness.key, "--witness-url", &witness.url()];
    assert_eq!(gateway.row(&[&["verify"], &asked[..]].concat())["pinned"]["laterEvents"], 0);
    assert_eq!((evidence(&witness).contains("what"), gateway.events("fork_reported").len()), (false, 0));

    // A home from before the rotations has the old key, and is no use.
    assert_says(failure(&before, &asked), "a witness's checkpoint");
    before.serve();
    wait_until("the fork is reported", || !before.events("fork_reported").is_empty());
}

#[test]
fn our_witness_answers_as_the_protocol_says() {
    let (log, mut tree) = (Signer::new("example.com/log", &[1; 32]), Tree::default());
    let mut witness = Witness::of(&Gateway::start(), "outside");
    witness.kill();
    witness.start(&["--log", &log.verifier().to_string()]);
    let note = |signer: &Signer, tree: Receipt| {
        signer.sign(&Checkpoint { origin: signer.verifier().name().into(), tree }.to_string())
    };
    let [one, two] = [b"a", b"b"].map(|leaf| {
        tree.push(leaf);
        tree.receipt()
    });
    let (http, url) = (http_client().build().unwrap(), witness.url());
    let send = |head: &str, note: &str| {
        http.post(format!("{url}/add-checkpoint")).body(format!("{head}\n\n{note}")).send().unwrap()
    };
    let proof = |leaf: &[u8]| {
        format!("old 1\n{}", Receipt { size: 0, root: Tree::leaf(leaf) }.to_string().split_once(':').unwrap().1)
    };

    assert_eq!(send("old 0", &note(&log.renamed("other"), one)).status(), StatusCode::NOT_FOUND);
    assert_eq!(send("old 0", &note(&Signer::new("example.com/log", &[2; 32]), one)).status(), StatusCode::FORBIDDEN);
    for bad in ["old 2", "old 00", "old -1", "new 0", "old 0\nAAAA"] {
        assert_eq!(send(bad, &note(&log, one)).status(), StatusCode::BAD_REQUEST, "{bad}");
    }
    assert_eq!(send("old 0", &note(&log, one)).status(), StatusCode::OK);
    witness.kill();
    witness.start(&[]);
    let conflict = send("old 0", &note(&log, two));
    assert_eq!(
        (conflict.status(), conflict.headers()["content-type"].to_str().unwrap()),
        (StatusCode::CONFLICT, "text/x.tlog.size")
    );
    assert_eq!(conflict.text().unwrap(), "1\n");
    assert_eq!(send(&proof(b"c"), &note(&log, two)).status(), StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(send("old 1", &note(&log, Receipt { size: 1, ..two })).status(), StatusCode::UNPROCESSABLE_ENTITY);
    let cosigned = note(&log, two) + &send(&proof(b"b"), &note(&log, two)).text().unwrap();
    assert!(witness.key.parse::<sshledger_events::WitnessKey>().unwrap().cosigned_at(&cosigned).is_some());
    let hash = hex::encode(sshledger_events::Sha256::of(&[b"example.com/log"]));
    assert_eq!(http.get(format!("{url}/{hash}/checkpoint")).send().unwrap().text().unwrap(), cosigned);
}

#[test]
fn a_witnessed_connection_waits_for_a_witness_and_no_other_does() {
    let Some(scene) = Scene::new("auto") else { return };
    let Scene { gateway, agent, host } = &scene;
    assert_says(gateway.cli_fails(1, &["connection", "edit", "web", "--witnessed"]), "there is no witness");
    let mut witness = Witness::of(gateway, "outside");
    gateway.connect("db", host, "auto");
    gateway.cli(&["connection", "edit", "web", "--witnessed"]);
    assert_says(gateway.cli_fails(1, &["witness", "remove", "outside"]), "the last witness");

    // The command itself asks the witness how much it has.
    let hash =
        hex::encode(sshledger_events::Sha256::of(&[gateway.row(&["key"])["origin"].as_str().unwrap().as_bytes()]));
    let call = agent.exec(&format!("curl -s --noproxy '*' {}/{hash}/checkpoint", witness.url()));
    let seen: Checkpoint = call["stdout"].as_str().unwrap().parse().unwrap();
    assert!(seen.tree.size > gateway.seq_of(&call, "dispatched") as u64);

    witness.kill();
    let [stopped, waiting] = ["stopped", "waited"].map(|name| {
        let count = gateway.events("dispatched").len();
        let call = agent.exec_in_background(json!({"command": format!("echo ran > {name}")}));
        wait_until("it is dispatched", || gateway.events("dispatched").len() > count);
        (call, gateway.events("dispatched").pop().unwrap())
    });
    assert_eq!(agent.on_host("exec", json!({"connection": "db", "command": "ls stopped waited"}))["stdout"], "");
    gateway.cli(&["stop", id(&stopped.1)]);
    assert_eq!(stopped.0.join().unwrap().unwrap()["status"], "cancelled");
    witness.start(&[]);
    assert_eq!(agent.outcome(&waiting.0.join().unwrap().unwrap())["status"], "done");
    assert_eq!((&*scene.file("stopped"), &*scene.file("waited")), ("", "ran\n"));

    witness.kill();
    assert_refused(&agent.outcome(&agent.exec("echo ran > never")), "not_witnessed", "nothing ran");
    assert_eq!(scene.file("never"), "");

    let weakens = || {
        crate::export::records(gateway, &[])
            .iter()
            .filter(|it| it["kind"] == "witness_added" && it["weakens"] == true)
            .count()
    };
    assert_eq!(weakens(), 0);
    let _own = Witness::of(gateway, "own");
    assert_eq!(weakens(), 1);
}

#[test]
fn a_witness_by_other_authors_cosigns_our_checkpoints() {
    let Some(program) = tool("witness/bin/aics-witness") else { return };
    let (mut gateway, place) = (Gateway::start(), Gateway::stopped());
    let outside = |words: &[&str]| {
        let mut command = Command::new(&program);
        command.args(words).env("AICS_WITNESS_CONFIG", place.path("witness.json"));
        command
    };
    let said = succeeds(&mut outside(&["init", "--name", "witness.example.org/w1", "--listen", &place.address]));
    let key = said.split_whitespace().find(|word| word.starts_with("witness.example.org/w1+")).unwrap();
    let register_and_serve = |gateway: &Gateway| {
        let log = gateway.row(&["key"]);
        succeeds(&mut outside(&[
            "add-log",
            "--origin",
            log["origin"].as_str().unwrap(),
            "--vkey",
            log["key"].as_str().unwrap(),
        ]));
        Witness::adopt(outside(&["serve"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };

    let first_run = register_and_serve(&gateway);
    gateway.cli(&["witness", "add", "outside", &place.url(), "--key", key]);
    for name in ["one", "two", "three"] {
        change(&gateway, name);
        wait_until_cosigned(&gateway);
    }
    gateway.stop();
    gateway.pad_log(2500);
    gateway.serve();
    wait_until_cosigned(&gateway);
    assert_eq!(gateway.row(&["verify", "--witness", key, "--witness-url", &place.url()])["pinned"]["laterEvents"], 0);
    python_signatures(&gateway, "", &[key]).inspect(|found| assert_eq!(found["ok"], true, "{found}"));

    let advice = format!("Register this key with it: {}", gateway.row(&["key", "rotate"])["key"].as_str().unwrap());
    wait_until("it says what to register", || gateway.cli(&["witness", "list", "--json"]).contains(&advice));
    drop(first_run);
    let _second_run = register_and_serve(&gateway);
    wait_until_cosigned(&gateway);
    gateway.cli(&["verify", "--witness", key, "--witness-url", &place.url()]);
}
