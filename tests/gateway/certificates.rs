//! Logging in with certificates from the gateway's own authority.

use std::fs;

use crate::support::*;

/// In the place of all that the account took.
fn trust_only(host: &Host, line: &Value) {
    fs::write(host.home().join(".ssh/authorized_keys"), format!("{}\n", line.as_str().unwrap())).unwrap();
}

fn connect(gateway: &Gateway, name: &str, host: &Host, options: &[&str]) {
    gateway.cli(&[&["connection", "add", name, &host.address(), "--ca", "--mode", "auto"], options].concat());
    gateway.cli(&["connection", "trust", name, "--fingerprint", &host.host_key().fingerprint()]);
}

#[test]
fn a_host_that_trusts_only_the_authority_tells_agents_apart() {
    let gateway = Gateway::start();
    gateway.add_person("ada", &[]);
    let trusted = gateway.write("ca.pub", gateway.cli(&["ca"]));
    let Some(host) = Host::builder().config(format!("TrustedUserCAKeys {trusted}").as_str()).start() else { return };
    trust_only(&host, &json!(""));
    connect(&gateway, "web", &host, &[]);
    let agents = ["coder", "deployer"].map(|name| gateway.add_agent(name));
    for agent in agents.iter().chain(&agents) {
        assert_eq!(agent.exec("echo in")["stdout"], "in\n");
    }
    let logins = gateway.events("ssh_login");
    assert_eq!(logins.len(), 2, "each agent keeps one link");
    for (login, name) in logins.iter().zip(["coder", "deployer"]) {
        assert_eq!(login["body"]["keyId"], format!("sshledger agent={name} owner=ada"));
        assert_says(host.log(), &format!("ID sshledger agent={name} owner=ada (serial {})", login["body"]["serial"]));
    }
    assert_eq!(agents[0].on_host("terminal_open", json!({"command": "test -t 0"}))["isError"], false);

    // Behind a jump host the gateway does not know its port, and these lines have no time.
    connect(&gateway, "inner", &host, &["--jump", "web"]);
    assert_eq!(agents[0].on_host("exec", json!({"connection": "inner", "command": "echo in"}))["stdout"], "in\n");
    let log = gateway.write("auth.log", host.log());
    assert_eq!(gateway.rows(&["reconcile", "web", &log]), [Value::Null; 0]);
    let serial = logins[0]["body"]["serial"].to_string();
    let log = gateway.write("auth.log", host.log().replace(&serial, "7"));
    assert_says(
        String::from_utf8(gateway.run(&["reconcile", "web", &log, "--json"], "").stdout).unwrap(),
        "\"serial\":7",
    );
    assert_eq!(gateway.places_holding("OPENSSH PRIVATE KEY"), [""; 0]);
}

#[test]
fn a_move_and_a_rotation_lock_no_one_out() {
    let Some(Scene { gateway, host, agent }) = &mut Scene::new("auto") else { return };
    let refusal = gateway.cli_fails(1, &["connection", "edit", "web", "--ca"]);
    let first = gateway.row(&["ca"]);
    assert_says(refusal, first["authorizedKeys"].as_str().unwrap());
    assert_eq!(gateway.row(&["connection", "show", "web"])["login"], "key");

    let file = gateway
        .write("ca.toml", gateway.cli(&["config", "export"]).replace("[[connections]]", "[[connections]]\nca = true"));
    assert_says(gateway.cli_fails(1, &["config", "apply", &file]), "untried");

    trust_only(host, &first["authorizedKeys"]);
    let moved = gateway.row(&["connection", "edit", "web", "--ca"]);
    assert_says(moved["warnings"][0].as_str().unwrap(), &host.key().fingerprint());
    assert_says(gateway.cli(&["config", "export"]), "ca = true");
    gateway.cli(&[
        "config",
        "apply",
        &gateway.write("old.toml", gateway.cli(&["config", "export"]).replace("ca = true", "")),
    ]);
    gateway.kill_and_restart();
    assert_eq!(agent.exec("true")["exitCode"], 0);

    let second = gateway.row(&["ca", "rotate"]);
    assert_eq!((&second["oldFingerprint"], &agent.exec("true")["exitCode"]), (&first["fingerprint"], &json!(0)));
    assert_says(gateway.cli_fails(1, &["ca", "rotate"]), "under way");
    assert_says(gateway.cli_fails(1, &["ca", "retire"]), "does not log in to: web");
    trust_only(host, &second["authorizedKeys"]);
    assert_eq!(gateway.row(&["ca", "retire"])["oldFingerprint"], Value::Null);
    assert_eq!(agent.exec("true")["exitCode"], 0);
    assert!(
        host.log()
            .lines()
            .rfind(|line| line.starts_with("Accepted publickey"))
            .unwrap()
            .contains(second["fingerprint"].as_str().unwrap())
    );

    trust_only(host, &first["authorizedKeys"]);
    gateway.cli(&["connection", "reconnect", "web"]);
    assert_says(agent.exec("true")["error"].as_str().unwrap(), "sshledger ca");
}
