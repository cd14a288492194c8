//! `connection import`, with the real `ssh` and `ssh-keygen`.

use std::{collections::BTreeMap, process::Command};

use sshledger_test_hosts::{KeyPair, KeyType};

use crate::support::*;

/// By name. The SSH agent and the known hosts of whoever runs the tests stay out of it.
pub fn import(gateway: &Gateway, file: &str) -> BTreeMap<String, Value> {
    let mut command = gateway.command(&["connection", "import", file, "--json"]);
    let output = command.env_remove("SSH_AUTH_SOCK").env("HOME", gateway.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap);
    rows.map(|row| (row["name"].as_str().unwrap().to_owned(), row)).collect()
}

pub fn config(gateway: &Gateway, hosts: &str, known_hosts: &str) -> String {
    let known_hosts = gateway.write("known hosts", known_hosts);
    let defaults = format!("UserKnownHostsFile \"{known_hosts}\"\nGlobalKnownHostsFile none\nIdentityFile ~/absent");
    gateway.write("config", format!("{hosts}\nHost *\n{defaults}\n"))
}

pub fn entry(alias: &str, host: &Host) -> String {
    let (user, port, key) = (host.user(), host.port(), host.key().file.display());
    format!("Host {alias}\n  HostName 127.0.0.1\n  User {user}\n  Port {port}\n  IdentityFile {key}\n")
}

pub fn known(host: &Host) -> String {
    format!("[127.0.0.1]:{} {}\n", host.port(), host.host_key().public())
}

#[track_caller]
fn assert_noted(row: &Value, outcome: &str, text: &str) {
    assert!(row["outcome"] == outcome && row["notes"].to_string().contains(text), "{row}");
}

pub fn key(gateway: &Gateway, name: &str) -> KeyPair {
    KeyPair::generate(&gateway.path(name), KeyType::Ed25519, &[])
}

#[test]
fn an_alias_behind_an_include_and_a_jump_host_runs_commands_and_a_second_import_changes_nothing() {
    let Some(_) = require_program("ssh") else { return };
    let (Some(bastion), Some(inner)) = (Host::builder().start(), Host::builder().start()) else { return };
    let gateway = Gateway::start();
    gateway.write("wörk.conf", entry("web web.example", &inner) + "  ProxyJump bastion\n");
    let hosts = format!("\u{feff}Include {}\r\n{}", gateway.path("*.conf").display(), entry("bastion", &bastion));
    let file = config(&gateway, &hosts, &(known(&bastion) + &known(&inner)));
    assert!(Command::new("ssh-keygen").arg("-Hf").arg(gateway.path("known hosts")).output().unwrap().status.success());

    let rows = import(&gateway, &file);
    assert_fields(&rows["web"], json!({"outcome": "added", "jump": "bastion", "login": "key", "hostKeyTrusted": true}));
    assert_noted(&rows["web.example"], "skipped", "another name for web");
    let changes = gateway.rows(&["events"]).len();
    assert_fields(&import(&gateway, &file)["web"], json!({"outcome": "unchanged"}));
    assert_eq!(gateway.rows(&["events"]).len(), changes);

    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    let result = gateway.add_agent("coder").exec("echo ${SSH_CONNECTION##* }");
    assert_fields(&result, json!({"stdout": format!("{}\n", inner.port())}));
    assert!(bastion.log().contains("Accepted publickey"), "{}", bastion.log());
}

#[test]
fn what_cannot_be_imported_is_named_with_its_cause() {
    let Some(_) = require_program("ssh") else { return };
    let gateway = Gateway::stopped();
    gateway.cli(&["connection", "add", "taken", "me@old.test", "--agent-auth"]);
    let late = gateway.write("late", "Host hidden\n HostName hidden.test\n");
    let hosts = format!(
        "Host *.prod\n User ops\nHost passed\n ProxyCommand nc -F %h %p\n ProxyUseFdpass yes\nHost forge\n User git\n\
         Host a\n ProxyJump b\nHost b\n ProxyJump a\nHost taken\n HostName new.test\nHost behind\n ProxyJump taken\n\
         Host older\n ProxyCommand ssh -W %h:%p me@gate.test\nHost far\n ProxyJump one.test,me@[::1]:2\n\
         Host last\nInclude {late}"
    );
    let rows = import(&gateway, &config(&gateway, &hosts, ""));
    for (name, why) in [
        ("*.prod", "pattern"),
        ("passed", "ProxyUseFdpass"),
        ("forge", "no shell"),
        ("a", "circle"),
        ("taken", "leads elsewhere"),
        ("behind", "jump host was skipped"),
        ("hidden", "Move its Include"),
    ] {
        assert_noted(&rows[name], "skipped", why);
    }
    assert_fields(&rows["older"], json!({"jump": "me@gate.test", "login": "none", "hostKeyTrusted": false}));
    let second_hop = &rows[rows["far"]["jump"].as_str().unwrap()];
    assert_fields(second_hop, json!({"user": "me", "host": "::1", "port": 2, "jump": "one.test"}));
    assert_fields(&gateway.row(&["connection", "show", "taken"]), json!({"host": "old.test"}));

    let broken = gateway.write("broken", "Host a\n Prot 22\n");
    let said = gateway.cli_fails(1, &["connection", "import", &broken]);
    assert!(said.contains(&format!("{broken}: line 2")), "{said}");
}

#[test]
fn revoked_keys_are_not_trusted_and_authorities_are() {
    let Some(_) = require_program("ssh") else { return };
    let gateway = Gateway::stopped();
    let [good, stolen, authority] = ["good", "stolen", "authority"].map(|name| key(&gateway, name));
    let hosts = "Host two.test\nHost signed.corp\n Port 2222\nHost doubted.corp\nHost aliased\n HostKeyAlias two.test";
    let mut known_hosts = format!(
        "two.test {}\ntwo.test {}\n@cert-authority *.corp {}\n@revoked doubted.corp {1}\n",
        good.public(),
        stolen.public(),
        authority.public()
    );
    let trusted = |name: &str| {
        let keys = gateway.row(&["connection", "show", name])["hostKeys"].as_array().unwrap().clone();
        keys.iter()
            .map(|key| (key["fingerprint"].as_str().unwrap().to_owned(), key["authority"] == true))
            .collect::<Vec<_>>()
    };
    let rows = import(&gateway, &config(&gateway, hosts, &known_hosts));
    assert_eq!(trusted("aliased"), [(good.fingerprint(), false), (stolen.fingerprint(), false)]);
    assert_eq!(trusted("signed.corp"), [(authority.fingerprint(), true)]);
    assert_eq!(trusted("doubted.corp"), []);
    assert_noted(&rows["doubted.corp"], "added", "@revoked");

    known_hosts += &format!("@revoked two.test {}\n", stolen.public());
    assert_noted(&import(&gateway, &config(&gateway, hosts, &known_hosts))["two.test"], "updated", "@revoked");
    assert_eq!(trusted("two.test"), [(good.fingerprint(), false)]);
}

#[test]
fn an_encrypted_key_and_its_certificate_come_in_once_there_is_a_passphrase() {
    let Some(_) = require_program("ssh") else { return };
    let gateway = Gateway::stopped();
    let own = KeyPair::generate(&gateway.path("me@web"), KeyType::Ed25519, &["-N", "open sesame", "-a", "1"]);
    let certificate = gateway.path("certificate");
    std::fs::rename(key(&gateway, "authority").certify(&own, &["-n", "me"]), &certificate).unwrap();
    let (key_file, certificate) = (gateway.path("%r@%n"), certificate.display());
    let hosts = format!("Host web\n User me\n IdentityFile {}\n CertificateFile {certificate}", key_file.display());
    let file = config(&gateway, &hosts, "");
    assert_noted(&import(&gateway, &file)["web"], "added", "--passphrase-stdin");

    gateway.cli_with_input(&["connection", "import", &file, "--passphrase-stdin"], "open sesame\n");
    let expected = json!({"login": "certificate", "keyFingerprint": own.fingerprint()});
    assert_fields(&gateway.row(&["connection", "show", "web"]), expected);
}

#[test]
fn an_axle_file_gives_connections_and_its_passwords_stay_secret() {
    let Some(host) = Host::builder().password().start() else { return };
    let gateway = Gateway::start();
    std::fs::create_dir(gateway.path(".ssh")).unwrap();
    gateway.write(".ssh/known_hosts", known(&host));
    let value = json!({"host": "127.0.0.1", "port": host.port(), "user_name": host.user(), "auth_type": "Password", "pass": PASSWORD});
    let items = json!([{"name": "web", "value": value}, {"name": "odd", "value": {"host": "h", "user_name": "u", "port": PASSWORD}}]);
    let axle =
        json!({"skill_configs": [{"skill": "mail", "config_items": 1}, {"skill": "ssh", "config_items": items}]});
    let file = gateway.write("hosts.axle", format!("\u{feff}{axle:#}").replace('\n', "\r\n"));

    let rows = import(&gateway, &file);
    assert_fields(&rows["web"], json!({"outcome": "added", "login": "password", "hostKeyTrusted": true}));
    assert_noted(&rows["odd"], "skipped", "`port`");
    assert!(!rows["odd"].to_string().contains(PASSWORD));
    assert_fields(&import(&gateway, &file)["web"], json!({"outcome": "unchanged"}));
    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    assert_fields(&gateway.add_agent("coder").exec("echo in"), json!({"stdout": "in\n"}));
    assert_eq!(gateway.places_holding(PASSWORD), [""; 0]);
}
