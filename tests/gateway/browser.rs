//! The console in a real Chromium. Each scenario is a script under `tests/browser`.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use sshledger_test_hosts::KeyType;

use crate::support::*;

/// Runs the script, and does for it what it asks for on its standard output. None if it cannot run here.
fn play(scenario: &str, gateway: &mut Gateway, host: &mut Host) -> Option<()> {
    let mut node = Command::new(require_program("node")?);
    node.arg(in_repository(&format!("tests/browser/{scenario}.mjs")))
        .env("CHROMIUM", require_program("chromium")?)
        .env("NODE_PACKAGES", tool("node/node_modules/playwright-core")?)
        .env("SSHLEDGER_BIN", binary())
        .env("SSHLEDGER_HOME", gateway.home())
        .env_remove("SSHLEDGER_SECRET_KEY_FILE")
        .env("SSHLEDGER_URL", gateway.url().replace("127.0.0.1", "localhost"))
        .envs((scenario == "first-steps").then(|| ("GREETING", gateway.cli(&["user", "link"]))))
        .env("HOST_ADDRESS", host.address())
        .env("HOST_HOME", host.home())
        .env("HOST_FINGERPRINT", host.host_key().fingerprint())
        .env("HOST_PASSWORD", PASSWORD)
        .env("USER_KEY", &host.key().file);
    let mut process = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for order in BufReader::new(process.stdout.take().unwrap()).lines() {
        match order.unwrap().as_str() {
            "kill" => gateway.kill(),
            "stop" => gateway.stop(),
            "serve" => gateway.serve(),
            "change the host key" => host.change_host_key(KeyType::Ed25519),
            other => panic!("the script asked for `{other}`"),
        }
        writeln!(process.stdin.as_ref().unwrap()).unwrap();
    }
    assert!(process.wait().unwrap().success(), "{scenario} failed; its error is above");
    Some(())
}

fn on_a_trusted_host(scenario: &str) -> Option<Gateway> {
    let Scene { mut gateway, mut host, .. } = Scene::on(Host::builder().sudo().start()?, "ask");
    gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    play(scenario, &mut gateway, &mut host).map(|()| gateway)
}

#[test]
fn from_the_first_link_to_history() {
    let Some(mut host) = Host::builder().start() else { return };
    let mut gateway = Gateway::start();
    let Some(()) = play("first-steps", &mut gateway, &mut host) else { return };
    let [approved] = gateway.events("approved").try_into().unwrap();
    assert_fields(&approved["body"]["by"], json!({"name": "admin", "via": "console"}));
    // Following, reloading and playing back were one reading.
    let [read] = gateway.events("output_read").try_into().unwrap();
    assert_eq!((&read["parentId"], &read["body"]["by"]["name"]), (&approved["callId"], &json!("admin")));
    let key = std::fs::read_to_string(&host.key().file).unwrap();
    assert_eq!(gateway.places_holding(key.lines().nth(3).unwrap()), [""; 0]);
}

#[test]
fn a_key_approves_only_the_card_that_was_meant() {
    on_a_trusted_host("keys");
}

#[test]
fn a_person_watches_a_terminal_and_types_its_password() {
    let Some(gateway) = on_a_trusted_host("terminal") else { return };
    assert_eq!(gateway.places_holding("a persons own"), [""; 0]);
}

#[test]
fn a_client_leads_through_single_sign_on_to_an_approved_command() {
    let Some(Scene { mut gateway, mut host, .. }) = Scene::asking() else { return };
    let Some(_provider) = crate::sso::set_up(&gateway) else { return };
    let Some(()) = play("sso", &mut gateway, &mut host) else { return };
    assert_eq!(gateway.events("approved")[0]["body"]["signIn"]["account"]["subject"], "id-ops");
}

#[test]
fn hostile_text_stays_text() {
    on_a_trusted_host("hostile");
}

#[test]
fn a_large_output_and_a_stalled_browser_hold_up_nothing() {
    on_a_trusted_host("large");
}

#[test]
fn live_recovers_after_a_restart() {
    on_a_trusted_host("restart");
}

#[test]
fn every_page_works_and_keeps_to_the_role() {
    on_a_trusted_host("pages");
}

#[test]
fn stricter_approvals_and_personal_credentials() {
    let Some(Scene { mut gateway, mut host, .. }) = Scene::with_sudo("ask") else { return };
    play("safeguards", &mut gateway, &mut host);
}

#[test]
fn a_passkey_approves_signs_in_and_vouches_for_other_keys() {
    let Some(Scene { mut gateway, mut host, .. }) = Scene::with_sudo("ask") else { return };
    let Some(()) = play("passkeys", &mut gateway, &mut host) else { return };
    let approved = gateway.events("approved");
    for event in &approved {
        assert!(
            crate::signing::openssh_accepts(&gateway, &gateway.row(&["show", id(event), "--approvals"])),
            "{event}"
        );
    }
    let signers = gateway.cli(&["user", "key", "list", "--signers"]);
    assert_eq!(
        gateway.row(&["verify", "--signers", &gateway.write("signers", &signers)])["approvals"]["proven"],
        approved.len()
    );
    let Some(found) = python_signatures(&gateway, &signers, &[]) else { return };
    assert_fields(&found, json!({"ok": true, "passkey": 4, "ssh": 1}));
}

#[test]
fn a_decision_is_the_one_that_was_shown() {
    on_a_trusted_host("decisions");
}

#[test]
fn a_form_changes_only_what_was_edited() {
    on_a_trusted_host("forms");
}

#[test]
fn an_outcome_is_told_as_it_was() {
    on_a_trusted_host("outcomes");
}

#[test]
fn calls_and_changes_are_found() {
    on_a_trusted_host("finding");
}
