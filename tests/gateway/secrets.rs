//! Passwords, sudo, and keeping every secret out of the record.

use sshledger_test_hosts::{KeyPair, KeyType};

use crate::support::*;

const NOWHERE: [&str; 0] = [];

fn with_sudo() -> Option<Scene> {
    let scene = Scene::on(Host::builder().sudo().start()?, "auto");
    scene.gateway.cli_with_input(&["connection", "sudo-password", "web"], &format!("{PASSWORD}\r\n"));
    Some(scene)
}

#[test]
fn no_secret_reaches_the_log_the_home_or_the_trace() {
    let Some(host) = Host::builder().password().sudo().start() else { return };
    let Scene { gateway, host, agent } = Scene::on(host, "auto");
    let (passphrase, value) = ("a passphrase of some length", "value-of-the-token-1234");
    gateway.cli_with_input(&["connection", "edit", "web", "--password-stdin"], PASSWORD);
    gateway.cli_with_input(&["connection", "sudo-password", "web"], PASSWORD);
    std::fs::write(host.home().join("leak"), format!("<{PASSWORD}>")).unwrap();
    let command =
        "cat leak; printf %s \"${API_TOKEN%-*}\"; sleep 0.3; printf '%s\\n' \"-${API_TOKEN##*-}\" \"$COLOUR\"";
    let request = json!({"command": command, "env": {"API_TOKEN": value, "COLOUR": "ultramarine"}, "reason": format!("use {value}")});
    assert_fields(&agent.on_host("exec", request), json!({"stdout": "<[REDACTED]>[REDACTED]\nultramarine\n"}));
    assert_fields(&agent.on_host("exec", json!({"command": "id -u", "sudo": true})), json!({"stdout": "0\n"}));

    let key = KeyPair::generate(&gateway.path("locked-key"), KeyType::Ed25519, &["-N", passphrase]);
    host.authorize(&key.public());
    let edit = ["connection", "edit", "web", "--key", key.file.to_str().unwrap(), "--passphrase-stdin"];
    assert!(gateway.cli_fails(1, &edit[..5]).contains("--passphrase-stdin"));
    gateway.cli_with_input(&edit, passphrase);
    assert_fields(&agent.exec("echo in"), json!({"stdout": "in\n"}));

    assert_refused(&agent.exec("DB_PASSWORD=typed-inline-99 ./migrate"), "command_inline_credential", "env");
    agent.on_host("exec", json!({"command": "DB_PASSWORD=typed-inline-99 ./migrate", "connection": "nowhere"}));
    agent.on_host("exec", json!({"command": "true", "password": "misplaced-value-77"}));
    agent.on_host("exec", json!({"command": "true", "env": {"TOKEN=misplaced-value-77": ""}}));
    assert_eq!(gateway.rows(&["history", "--status", "denied"])[0]["command"], "DB_PASSWORD=[REDACTED] ./migrate");

    assert_ne!(gateway.places_holding("ultramarine"), NOWHERE);
    let key_line = key.private().lines().nth(3).unwrap().to_owned();
    for secret in [PASSWORD, passphrase, value, &agent.token, &key_line, "typed-inline-99", "misplaced-value-77"] {
        assert_eq!(gateway.places_holding(secret), NOWHERE, "{secret}");
    }
}

#[test]
fn the_key_of_the_secret_store_can_be_kept_elsewhere() {
    let gateway = Gateway::stopped();
    let key = gateway.write("outside.key", "0123456789abcdef".repeat(2));
    gateway.cli(&["agent", "add", "coder", "--secret-key-file", &key]);
    assert!(!gateway.home().join("secret.key").exists());
    assert!(gateway.cli_fails(1, &["agent", "list"]).contains("secret.key"));
    let wrong = gateway.write("wrong.key", "x".repeat(32));
    assert!(
        gateway.cli_fails(1, &["agent", "list", "--secret-key-file", &wrong]).contains("does not open with this key")
    );
    assert_eq!(gateway.row(&["agent", "list", "--secret-key-file", &key])["name"], "coder");
    gateway.cli(&["verify"]);
}

#[test]
fn sudo_runs_as_root_with_both_streams_merged() {
    let Some(scene) = with_sudo() else { return };
    let result = scene.agent.on_host("exec", json!({"command": "id -u; echo err >&2; cat", "sudo": true}));
    assert_fields(&result, json!({"stderr": "", "stderrMerged": true, "exitCode": 0}));
    assert!(result["stdout"].as_str().unwrap().ends_with("0\nerr\n"), "{result}");
}

#[test]
fn a_missing_sudo_password_is_found_before_anyone_is_asked() {
    let Some(scene) = Scene::asking() else { return };
    for request in [json!({"command": "id", "sudo": true}), json!({"command": "sudo id"})] {
        assert_refused(
            &scene.agent.on_host("exec", request),
            "no_sudo_password",
            "This connection has no stored sudo password",
        );
    }
    assert_eq!(scene.gateway.rows(&["pending"]).len(), 0);
}

#[test]
fn a_wrong_sudo_password_fails() {
    let Some(scene) = with_sudo() else { return };
    scene.gateway.cli_with_input(&["connection", "sudo-password", "web"], "not the right one");
    let result = scene.agent.on_host("exec", json!({"command": "touch m", "sudo": true}));
    assert_refused(&result, "sudo_authentication_failed", "sudo authentication failed");
    assert!(!scene.host.home().join("m").exists());
    assert!(scene.gateway.cli_fails(1, &["connection", "test", "web"]).contains("sudo  FAILED"));
}

#[test]
fn connection_test_notes_a_host_whose_sudo_needs_no_password() {
    let Some(host) = Host::builder().sudoers("tester ALL=(ALL:ALL) NOPASSWD: ALL").start() else { return };
    let scene = Scene::on(host, "auto");
    let tested = scene.gateway.row(&["connection", "test", "web"]);
    let steps: Vec<_> = tested["steps"].as_array().unwrap().iter().map(|step| step["step"].as_str().unwrap()).collect();
    assert_eq!(steps, ["name", "tcp", "key", "login", "shell", "sftp", "sudo"]);
    assert_fields(&scene.agent.exec("sudo id -u"), json!({"stdout": "0\n"}));
}

#[test]
fn secrets_that_wait_for_their_log_are_not_replaced() {
    let (mut old, new) = (Gateway::start(), Gateway::stopped());
    old.add_agent("coder");
    old.stop();
    succeeds(std::process::Command::new("install").args(["-d", "-m", "700"]).arg(new.home()));
    let (key, store) = (old.home().join("secret.key"), old.home().join("secrets"));
    succeeds(std::process::Command::new("cp").arg("-a").args([&key, &store, &new.home()]));
    assert_says(new.cli_fails(1, &["rule", "add", "allow", "id"]), "sshledger restore");
    assert_eq!(std::fs::read(new.home().join("secret.key")).unwrap(), std::fs::read(key).unwrap());
}

#[test]
fn a_stored_password_that_an_agent_types_is_never_recorded() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    let (agent, command) = (&scene.agent, format!("echo '{PASSWORD}' > ran"));
    let refused = [
        agent.exec(&command),
        agent.on_host("start_job", json!({"command": command})),
        agent.on_host("exec", json!({"command": "touch ran", "cwd": format!("/{PASSWORD}")})),
        agent.on_host("list_dir", json!({"path": format!("/{PASSWORD}")})),
        crate::fleet::execute(agent, json!({"command": "cat > ran", "data": PASSWORD})),
        agent.call(
            "execute_command_multi_server",
            json!({"server_ids": ["web"], "command": command, "purpose": "a test"}),
        ),
    ];
    refused.iter().for_each(|result| assert_refused(result, "command_inline_credential", "has stored"));
    assert!(!scene.at("ran").exists());

    assert_eq!(agent.on_host("exec", json!({"command": "true", "reason": format!("it is {PASSWORD}")}))["exitCode"], 0);
    agent.on_host("exec", json!({"command": command, "misspelt": PASSWORD}));
    agent.on_host("exec", json!({"command": command, "connection": PASSWORD}));
    agent.on_host("write_file", json!({"path": "~/conf", "content": PASSWORD}));
    scene.gateway.connect("other", &scene.host, "auto");
    assert_eq!(agent.on_host("exec", json!({"connection": "other", "command": "cat conf"}))["stdout"], "[REDACTED]");
    let line = format!("echo '{}'", PASSWORD.replace('\'', r"'\''"));
    assert_says(scene.gateway.cli_fails(1, &["rule", "add", "allow", &line]), "holds a stored password");
    assert_says(String::from_utf8(scene.gateway.run(&["rule", "test", "web", &line], "").stdout).unwrap(), "Refused");
    assert_eq!(scene.gateway.places_holding(PASSWORD), [""; 0]);
}
