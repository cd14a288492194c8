//! The command line's conventions, and managing connections, rules and settings.

use std::{os::unix::fs::PermissionsExt, process::Stdio};

use crate::support::*;

fn add(gateway: &Gateway, name: &str, options: &[&str]) {
    gateway.cli(&[&["connection", "add", name, "deploy@127.0.0.1:9", "--agent-auth"], options].concat());
}

#[test]
fn a_home_is_private_and_can_be_set_up_before_the_first_serve() {
    let mut gateway = Gateway::stopped();
    assert!(gateway.cli_fails(1, &["history"]).contains("there is no gateway at"));
    assert!(!gateway.home().exists());
    let agent = gateway.add_agent("coder");
    assert_eq!(gateway.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    gateway.serve();
    assert_fields(&agent.call("list_connections", json!({})), json!({"status": "done", "connections": []}));
}

#[test]
fn a_home_with_a_very_long_path_still_has_a_socket() {
    let mut gateway = Gateway::stopped();
    let home = gateway.path(&"long".repeat(40));
    let home = home.to_str().unwrap();
    gateway.serve_with(gateway.command(&["--home", home, "serve", "--secret-key-file", &format!("{home}/secret.key")]));
    assert_eq!(gateway.row(&["--home", home, "agent", "add", "coder"])["url"], format!("{}/mcp", gateway.url()));
}

#[test]
fn wrong_usage_is_2_and_a_closed_pipe_is_no_error() {
    let gateway = Gateway::start();
    gateway.cli_fails(2, &["history", "--since", "tuesday"]);
    gateway.cli_fails(2, &["connection", "add", "web", "deploy@127.0.0.1"]);
    assert!(gateway.cli_fails(2, &["serve", "--listen", "0.0.0.0:0"]).contains("--behind-proxy"));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = gateway.command(&["events"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_setting_out_of_range_is_refused_with_the_range() {
    let gateway = Gateway::start();
    assert_eq!(gateway.cli(&["settings", "get", "execOutputLimitBytes"]), "8388608\n");
    assert!(
        gateway.cli_fails(1, &["settings", "set", "execOutputLimitBytes", "13MiB"]).contains("from 64 KiB to 12 MiB")
    );
    assert_eq!(gateway.row(&["settings", "set", "execoutputlimitbytes", "1 MiB"])["value"], 1 << 20);
    assert_eq!(gateway.row(&["settings", "set", "approvalExpirySec", "2h"])["value"], 7200);
}

#[test]
fn a_tag_applies_a_change_to_many() {
    let gateway = Gateway::start();
    add(&gateway, "web-1", &["--tag", "Web,eu"]);
    add(&gateway, "web-2", &["--tag", "web"]);
    add(&gateway, "db", &["--jump", "web-1"]);
    gateway.cli(&["connection", "edit", "--tag", "WEB", "--mode", "locked", "--guard", "tunnel=deny"]);
    let modes: Vec<_> = gateway
        .rows(&["connection", "list"])
        .iter()
        .map(|row| json!([row["name"], row["mode"], row["guards"]["tunnel"]]))
        .collect();
    assert_eq!(
        modes,
        [json!(["db", "ask", "ask"]), json!(["web-1", "locked", "deny"]), json!(["web-2", "locked", "deny"])]
    );

    assert!(gateway.cli_fails(1, &["connection", "edit", "web-1", "--jump", "db"]).contains("leads back"));
    assert!(gateway.cli_fails(1, &["connection", "remove", "web-1"]).contains("jump host of `db`"));
    assert!(gateway.cli_fails(1, &["connection", "edit", "db", "--rename", "WEB-2"]).contains("exists already"));
    gateway.cli(&["connection", "remove", "db"]);
    assert_eq!(gateway.rows(&["connection", "list"]).iter().find(|row| row["name"] == "db"), None);
    assert!(gateway.cli_fails(1, &["connection", "show", "missing"]).contains("connection list"));
}

#[test]
fn a_key_is_trusted_only_by_a_yes_or_the_right_fingerprint() {
    let Some(host) = Host::builder().start() else { return };
    let gateway = Gateway::start();
    let key = gateway.write("key-from-windows", format!("\u{feff}{}", host.key().private().replace('\n', "\r\n")));
    gateway.cli(&["connection", "add", "web", &host.address(), "--key", &key]);
    assert!(gateway.cli_fails(1, &["connection", "trust", "web"]).contains(&host.host_key().fingerprint()));
    gateway.cli_fails(1, &["connection", "trust", "web", "--fingerprint", &host.key().fingerprint()]);
    assert!(gateway.cli_fails(1, &["connection", "test", "web"]).contains("key   FAILED"));
    assert!(!host.log().contains("publickey"));

    gateway.cli_with_input(&["connection", "trust", "web"], "Y\r\n");
    assert!(gateway.run(&["connection", "test", "web"], "").stdout.windows(8).any(|text| text == b"login ok"));
    let public = format!("{}.pub", host.key().file.display());
    assert!(gateway.cli_fails(1, &["connection", "edit", "web", "--key", &public]).contains("public key"));
}

#[test]
fn rule_add_warns_of_a_shell_and_refuses_a_credential() {
    let gateway = Gateway::start();
    add(&gateway, "web", &[]);
    assert!(gateway.row(&["rule", "add", "allow", "python3 *"])["warning"].is_string());
    let said = gateway.cli_fails(1, &["rule", "add", "allow", "mysql -phunter2 shop"]);
    assert!(said.contains("credential") && !said.contains("hunter2"), "{said}");

    let decision = |command| gateway.row(&["rule", "test", "web", command])["decision"].clone();
    assert_eq!(decision("df -h | grep sda"), "ask");
    for _ in 0..2 {
        gateway.cli(&["rule", "preset", "read-only", "--connection", "web"]);
    }
    assert_eq!([decision("df -h | grep sda"), decision("mysql -phunter2")], ["allow", "refuse"]);
    assert_eq!(gateway.rows(&["rule", "list"]).len(), 2);
}

#[test]
fn pending_watch_decides_by_key_at_a_terminal() {
    use std::io::Write;

    let Some((scene, script)) = Scene::asking().zip(require_program("script")) else { return };
    let screen = scene.gateway.path("screen");
    let mut terminal = std::process::Command::new(script);
    terminal.args(["--quiet", "--flush", "--command", "\"$SSHLEDGER\" pending --watch"]).arg(&screen);
    terminal.env("SSHLEDGER", binary()).env("SSHLEDGER_HOME", scene.gateway.home()).env("SHELL", "/bin/sh");
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut keyboard = terminal.stdin.take().unwrap();
    let mut press = |prompt: &str, count: usize, keys: &str| {
        wait_until(prompt, || std::fs::read_to_string(&screen).unwrap_or_default().matches(prompt).count() >= count);
        keyboard.write_all(keys.as_bytes()).unwrap();
    };

    press("Waiting for calls", 1, "a");
    wait_until("the early key is echoed", || std::fs::read_to_string(&screen).unwrap().ends_with('a'));
    let first = scene.agent.exec("echo first");
    press("[q]uit", 1, "d");
    press("Message for the agent", 1, "not now\n");
    assert_refused(&scene.agent.outcome(&first), "denied_by_person", "not now");
    let second = scene.agent.exec("echo second");
    press("[q]uit", 2, "a");
    assert_fields(&scene.agent.outcome(&second), json!({"stdout": "second\n"}));
    let script = json!({"server_id": "web", "path": "/srv/x.sh", "content": "true", "purpose": "a test"});
    scene.agent.call("execute_file", script);
    press("[t]his script for 30 days", 1, "t");
    press("Added standing approval", 1, "");
    scene.agent.exec("echo third");
    press("[q]uit", 4, "q");
    assert!(terminal.wait().unwrap().success());
}

#[test]
fn stop_ends_one_call_under_the_name_of_the_person() {
    let Some(scene) = Scene::new("auto") else { return };
    let caller = scene.agent.exec_in_background(json!({"command": "echo > started; sleep 317"}));
    wait_until("it runs", || !scene.file("started").is_empty());
    let call = scene.gateway.row(&["history"]);
    assert_fields(&scene.gateway.row(&["stop", &id(&call)[..8]]), json!({"status": "cancelled", "mayStillRun": false}));
    assert_refused(&caller.join().unwrap().unwrap(), "cancelled", "A person stopped");
    assert!(!scene.host.is_running("sleep 317"));
    assert_eq!(scene.gateway.events("stop_requested")[0]["body"]["by"]["via"], "cli");
    assert!(scene.gateway.cli_fails(1, &["stop", id(&call)]).contains("has ended already"));
}
