//! Clocks that are wrong, and the zones of people.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

fn libfaketime() -> Option<PathBuf> {
    let directories = std::fs::read_dir("/usr/lib").unwrap().flatten().map(|entry| entry.path());
    let found = directories.map(|directory| directory.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    require(found.is_some(), "libfaketime").then_some(found?)
}

/// Restarts the gateway with its wall clock this many days off.
pub fn set_clock(gateway: &mut Gateway, days: i64) {
    gateway.stop();
    gateway.variables = vec![
        ("LD_PRELOAD", libfaketime().unwrap().display().to_string()),
        ("FAKETIME", format!("{days:+}d")),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    gateway.variables.retain(|_| days != 0);
    gateway.serve();
}

fn scene() -> Option<Scene> {
    libfaketime().and_then(|_| Scene::new("auto"))
}

fn found(gateway: &Gateway, period: &[&str]) -> Vec<String> {
    let rows = gateway.rows(&[&["history"], period].concat());
    rows.iter().map(|row| row["command"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_start_with_the_clock_years_ahead_erases_nothing_and_later_events_have_their_true_times() {
    let Some(mut scene) = scene() else { return };
    let (key, first) = (scene.gateway.cli(&["key"]), scene.agent.exec("echo before"));
    set_clock(&mut scene.gateway, 800);
    wait_until("expiry has looked", || scene.gateway.trace().contains("due only by a clock that jumped"));
    assert_fields(&scene.gateway.row(&["expire"]), json!({"calls": 0, "outputs": 0, "doubted": 1}));
    assert_says(String::from_utf8(scene.gateway.run(&["doctor"], "").stdout).unwrap(), "--trust-clock");
    scene.agent.exec("echo during");

    set_clock(&mut scene.gateway, 0);
    let (start, last) = (Timestamp::now(), scene.agent.exec("echo after"));
    let (gateway, since) = (&scene.gateway, start.to_string());
    let time: Timestamp = gateway.row(&["show", id(&last)])["requestedAt"].as_str().unwrap().parse().unwrap();
    assert!(start <= time && time <= Timestamp::now(), "{time}");
    assert_fields(&gateway.row(&["expire"]), json!({"calls": 0, "outputs": 0, "doubted": 0, "doubt": null}));

    assert_eq!(found(gateway, &["--until", &since]), ["echo before"]);
    assert_eq!(found(gateway, &["--since", &since, "--until", "tomorrow"]), ["echo after"]);
    assert_eq!(found(gateway, &["--since", "+30d"]), ["echo during"]);
    let period = ["--since", &since, "--until", "tomorrow"];
    let exported = gateway.cli(&[&["export", "--format", "cef"], &period[..]].concat());
    assert!(exported.contains("echo after") && !exported.contains("echo during") && !exported.contains("echo before"));

    let bundle = gateway.path("period.bundle").display().to_string();
    gateway.cli(&[&["bundle", "-o", &bundle], &period[..]].concat());
    assert_eq!(found(gateway, &["--from", &bundle]), ["echo after"]);
    gateway.cli(&["verify", "--from", &bundle, "--key", key.trim()]);
    assert_eq!(gateway.cli(&["show", id(&first), "--stdout"]), "before\n");
    let receipt = first["receipt"].as_str().unwrap();
    gateway.cli(&["verify", "--key", key.trim(), "--receipt", receipt]);
    if let Some(theirs) = python_verdict(gateway, &key, &[receipt]) {
        assert_eq!(theirs["ok"], true, "{theirs}");
        succeeds(
            python("tests/verifier/verify_bundle.py")
                .unwrap()
                .arg(gateway.write("key", &key))
                .arg(&bundle)
                .env("PYTHONDONTWRITEBYTECODE", "1"),
        );
    }
}

#[test]
fn time_that_a_person_confirms_counts() {
    let Some(mut scene) = scene() else { return };
    let call = scene.agent.exec("echo old");
    set_clock(&mut scene.gateway, 91);
    assert_fields(&scene.gateway.row(&["expire", "--trust-clock", "--dry-run"]), json!({"calls": 0, "outputs": 1}));
    assert_fields(&scene.gateway.row(&["expire"]), json!({"outputs": 0, "doubted": 1}));
    assert_fields(&scene.gateway.row(&["expire", "--trust-clock"]), json!({"calls": 0, "outputs": 1}));
    // With nothing set, the record of a call outlasts its output.
    assert_fields(&scene.gateway.row(&["show", id(&call)]), json!({"command": "echo old"}));
    set_clock(&mut scene.gateway, 399);
    assert_fields(&scene.gateway.row(&["expire", "--trust-clock"]), json!({"calls": 0}));
    set_clock(&mut scene.gateway, 401);
    scene.gateway.cli(&["expire"]);
    assert_fields(
        &scene.gateway.row(&["show", id(&call)])["erased"],
        json!({"reason": "older than retentionDays (400)"}),
    );
}

#[test]
fn what_was_recorded_while_the_clock_was_years_behind_does_not_expire_when_it_is_set_right() {
    let Some(mut scene) = scene() else { return };
    set_clock(&mut scene.gateway, -800);
    let call = scene.agent.exec("echo young");
    set_clock(&mut scene.gateway, 0);
    assert_fields(&scene.gateway.row(&["expire", "--trust-clock"]), json!({"calls": 0, "outputs": 0}));
    assert_eq!(scene.gateway.cli(&["show", id(&call), "--stdout"]), "young\n");
    scene.gateway.cli(&["verify"]);
}

#[test]
fn times_are_read_and_shown_in_the_users_zone_and_json_and_csv_stay_in_utc() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let call = scene.agent.exec("echo timed");
    scene.gateway.variables = vec![("TZ", "<+0545>-5:45".into())];
    let gateway = &scene.gateway;
    let utc = gateway.row(&["history"])["requestedAt"].as_str().unwrap().to_owned();
    assert!(utc.ends_with('Z'), "{utc}");
    let local = |seconds: i64| {
        let then = utc.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(5 * 3600 + 45 * 60 + seconds);
        then.strftime("%Y-%m-%dT%H:%M:%S").to_string()
    };
    assert_eq!(found(gateway, &["--since", &local(0), "--until", &local(1)]), ["echo timed"]);
    assert_eq!(found(gateway, &["--since", &format!("{} UTC", local(0))]), [""; 0]);
    assert_says(gateway.cli(&["history"]), &format!("{}+05:45", local(0)));
    assert_says(gateway.cli(&["show", id(&call)]), &format!("{}{}+05:45", local(0), &utc[19..26]));
    assert_says(gateway.cli(&["history", "--csv"]), &utc[..19]);
    assert_says(gateway.cli_fails(2, &["history", "--since", "3M"]), "minutes or months");
}
