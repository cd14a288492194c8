//! Damage to the journal of a gateway that was killed under load.

use std::{fs, os::unix::fs::FileExt};

use rand::RngExt;

use super::{dice, load::Load};
use crate::support::*;

/// True if it starts. Otherwise it has said what to do.
fn starts(gateway: &Gateway) -> bool {
    // As `serve` does, this replays the log and opens it for writing.
    let output = gateway.run(&["rule", "add", "deny", "another *"], "");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || said.contains("`sshledger recover`"), "{said}");
    output.status.success()
}

#[test]
fn a_journal_that_is_changed_or_cut_anywhere_loses_nothing_in_silence() {
    let Some(mut load) = Load::on(Gateway::start()) else { return };
    // After a restart the journal ends where its records do.
    load.scene.gateway.kill_and_restart();
    load.during(false, |scene, traffic| {
        traffic.wait_for_answers(20);
        scene.gateway.kill();
    });
    let (receipts, mut dice, mut refused) = (load.receipts(), dice(), 0);
    let verify = Vec::from_iter(["verify"].into_iter().chain(receipts.iter().map(String::as_str)));
    let rounds = extent(6, 200);
    for round in 0..rounds {
        let gateway = load.scene.gateway.copy();
        let journal = fs::File::options().read(true).write(true).open(gateway.journal()).unwrap();
        // Near the start it is all small records, and further on mostly output.
        let length = journal.metadata().unwrap().len();
        let (place, mut byte) = (dice.random_range(0..if round % 2 == 0 { length } else { length.min(8000) }), [0]);
        journal.read_exact_at(&mut byte, place).unwrap();
        match round % 3 {
            0 => journal.write_all_at(&[byte[0] ^ (1 << dice.random_range(0..8))], place),
            1 => journal.write_all_at(&[0; 512], place),
            _ => journal.set_len(place),
        }
        .unwrap();
        println!("round {round}, at byte {place} of {length}");

        if starts(&gateway) {
            gateway.cli(&verify);
            continue;
        }
        refused += 1;
        gateway.cli_fails(1, &verify);
        gateway.cli(&["recover"]);
        assert!(starts(&gateway));
        // The kill may have come between a commit and its head. No one was told of that commit.
        if gateway.row(&["verify"])["lostEvents"] == 0 {
            gateway.cli(&verify);
        }
    }
    assert!(refused > 0);
    report(&format!("{rounds} damaged journals, of which {refused} were refused and recovered"));
}

#[test]
fn damage_to_a_commit_that_the_head_does_not_cover_loses_nothing_that_was_told() {
    let gateway = Gateway::stopped();
    gateway.cli(&["rule", "add", "deny", "told *"]);
    let before = gateway.copy();
    gateway.cli(&["rule", "add", "deny", "in-flight *"]);
    for anchor in ["head", "checkpoint", "trail"] {
        fs::copy(before.home().join(anchor), gateway.home().join(anchor)).unwrap();
    }
    gateway.damage_journal_at("in-flight");

    assert!(!starts(&gateway));
    gateway.cli(&["recover"]);
    assert_eq!(gateway.row(&["rule", "list"])["pattern"], "told *");
    assert!(starts(&gateway));
    let checkpoint = before.home().join("checkpoint");
    assert_fields(&gateway.row(&["verify", "--checkpoint", checkpoint.to_str().unwrap()]), json!({"lostEvents": 0}));
}

#[test]
fn a_journal_that_is_deleted_under_a_running_gateway_is_missed_at_the_next_start() {
    let Some(mut scene) = Scene::new("auto") else { return };
    fs::remove_file(scene.gateway.journal()).unwrap();
    let told = scene.agent.exec("echo told");
    scene.gateway.stop();
    assert!(!starts(&scene.gateway));
    scene.gateway.cli(&["recover"]);
    assert_ne!(scene.gateway.row(&["verify"])["lostEvents"], 0);
    scene.gateway.cli_fails(1, &["verify", "--receipt", told["receipt"].as_str().unwrap()]);
}

#[test]
fn a_record_whose_two_lengths_differ_is_refused_without_a_panic() {
    let gateway = Gateway::stopped();
    gateway.cli(&["rule", "add", "deny", "first *"]);
    gateway.cli(&["rule", "add", "deny", "second *"]);
    // A record has the length of its value twice, as it is and as it is stored.
    let mut journal = fs::read(gateway.journal()).unwrap();
    let are_lengths = |bytes: &[u8]| matches!(bytes, [1..=255, _, 0, 0, ..]) && bytes[..4] == bytes[4..];
    let lengths = journal.windows(8).rposition(are_lengths).unwrap();
    journal[lengths + 4..lengths + 8].fill(0);
    fs::write(gateway.journal(), journal).unwrap();

    assert!(!starts(&gateway));
    gateway.cli(&["recover"]);
    assert!(starts(&gateway));
}
