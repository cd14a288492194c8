//! Hosts that `ssh` reaches with more than one key file and an address.

use std::{
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use sshledger_test_hosts::{KeyPair, KeyType, LoginShell};

use crate::{
    import::{config, entry, import, key, known},
    support::*,
};

/// The entry `web`, with these lines ahead of its own. It names no key.
fn web(host: &Host, lines: &str) -> String {
    format!("Host web\n{lines}\n HostName 127.0.0.1\n User {}\n Port {}\n", host.user(), host.port())
}

fn identity(key: &KeyPair, suffix: &str) -> String {
    format!("IdentityFile {}{suffix}\n", key.file.display())
}

/// An agent that may run anything on `web`.
fn agent(gateway: &Gateway) -> Agent {
    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    gateway.add_agent("coder")
}

#[track_caller]
fn assert_runs(agent: &Agent) {
    assert_fields(&agent.exec("echo in"), json!({"stdout": "in\n"}));
}

fn last_login(gateway: &Gateway) -> Value {
    gateway.events("ssh_login").pop().unwrap()["body"].take()
}

struct SshAgent(Child, PathBuf);

impl SshAgent {
    fn holding(socket: PathBuf, keys: &[&KeyPair]) -> Option<Self> {
        let mut program = Command::new(require_program("ssh-agent")?);
        let agent = Self(program.arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap(), socket);
        wait_until("the agent listens", || std::os::unix::net::UnixStream::connect(&agent.1).is_ok());
        succeeds(Command::new("ssh-add").args(keys.iter().map(|key| &key.file)).env("SSH_AUTH_SOCK", &agent.1));
        Some(agent)
    }
}

impl Drop for SshAgent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn every_identity_file_is_tried_also_after_a_restart() {
    let (Some(_), Some(host)) = (require_program("ssh"), Host::builder().start()) else { return };
    let mut gateway = Gateway::start();
    let lines = identity(&key(&gateway, "other"), "") + &identity(host.key(), "");
    import(&gateway, &config(&gateway, &web(&host, &lines), &known(&host)));
    let agent = agent(&gateway);
    gateway.kill_and_restart();
    assert_runs(&agent);
    assert_eq!(last_login(&gateway)["clientKeyFingerprint"], host.key().fingerprint());
    assert_says(gateway.cli(&["connection", "show", "web"]), &host.key().fingerprint());
}

#[test]
fn a_public_identity_file_picks_one_of_many_agent_keys() {
    let (Some(_), Some(host)) = (require_program("ssh"), Host::builder().start()) else { return };
    let mut gateway = Gateway::stopped();
    let others: Vec<_> = (0..8).map(|index| key(&gateway, &format!("other{index}"))).collect();
    let keys: Vec<_> = others.iter().chain([host.key()]).collect();
    let Some(ssh_agent) = SshAgent::holding(gateway.path("agent"), &keys) else { return };
    std::fs::remove_file(&host.key().file).unwrap();
    gateway.variables.push(("SSH_AUTH_SOCK", ssh_agent.1.display().to_string()));
    gateway.serve();

    import(&gateway, &config(&gateway, &web(&host, &identity(host.key(), ".pub")), &known(&host)));
    let agent = agent(&gateway);
    assert_runs(&agent);

    gateway.cli(&["connection", "edit", "web", "--agent-auth"]);
    assert_refused(&agent.exec("true"), "login_refused", "MaxAuthTries");
    let absent = key(&gateway, "absent");
    gateway.cli(&["connection", "edit", "web", "--agent-key", &format!("{}.pub", absent.file.display())]);
    assert_refused(&agent.exec("true"), "ssh_agent_unavailable", &absent.fingerprint());
}

#[test]
fn an_identity_agent_signs_for_an_encrypted_key_and_a_certificate_that_it_lacks() {
    let (Some(_), Some(host)) = (require_program("ssh"), Host::builder().start()) else { return };
    let gateway = Gateway::start();
    let (own, authority) = (KeyPair::generate(&gateway.path("own"), KeyType::Rsa, &[]), key(&gateway, "authority"));
    let Some(ssh_agent) = SshAgent::holding(gateway.path("agent"), &[&own]) else { return };
    succeeds(Command::new("ssh-keygen").args(["-p", "-a", "1", "-N", "a passphrase", "-f"]).arg(&own.file));
    authority.certify(&own, &["-n", host.user()]);
    std::fs::remove_file(gateway.path("own.pub")).unwrap();
    host.authorize(&format!("cert-authority {}", authority.public()));

    let lines = format!("IdentitiesOnly yes\nIdentityAgent {}\n{}", ssh_agent.1.display(), identity(&own, ""));
    import(&gateway, &config(&gateway, &web(&host, &lines), &known(&host)));
    assert_runs(&agent(&gateway));
    assert_says(host.log(), "RSA-CERT");
}

#[test]
fn a_password_joins_a_key_and_stays_secret() {
    let Some(host) = Host::builder().password().config("AuthenticationMethods publickey,password").start() else {
        return;
    };
    let Scene { gateway, host, agent } = Scene::on(host, "auto");
    assert_refused(&agent.exec("true"), "login_refused", "--add-login");
    for password in ["an earlier one", PASSWORD] {
        gateway.cli_with_input(&["connection", "edit", "web", "--add-login", "--password-stdin"], password);
    }
    std::fs::write(host.home().join("note"), PASSWORD).unwrap();
    assert_fields(&agent.exec("cat note"), json!({"stdout": "[REDACTED]"}));
    assert_eq!(last_login(&gateway)["method"], "publickey,password");

    let key = host.key().file.display().to_string();
    gateway.add_person("ada", &["--role", "admin"]);
    gateway.cli(&["connection", "edit", "web", "--personal"]);
    gateway.cli_with_input(&["connection", "credentials", "web", "--key", &key, "--password-stdin"], PASSWORD);
    assert_runs(&agent);
    assert_eq!(gateway.places_holding(PASSWORD), [""; 0]);
}

#[test]
fn a_host_certificate_may_name_the_host_key_alias() {
    let (Some(_), Some(mut host)) = (require_program("ssh"), Host::builder().start()) else { return };
    let gateway = Gateway::start();
    let authority = key(&gateway, "authority");
    let certificate = authority.certify(host.host_key(), &["-h", "-n", "web.corp"]);
    host.reconfigure(&format!("HostCertificate {}", certificate.display()));
    let hosts = entry("web", &host) + " HostKeyAlias web.corp";
    import(&gateway, &config(&gateway, &hosts, &format!("@cert-authority *.corp {}\n", authority.public())));
    let agent = agent(&gateway);
    assert_runs(&agent);
    for alias in ["db.corp", ""] {
        gateway.cli(&["connection", "edit", "web", "--host-key-alias", alias]);
        assert_refused(&agent.exec("true"), "host_key_mismatch", "does not name this host");
    }
}

#[test]
fn the_system_wide_config_fills_in_what_the_file_leaves_open() {
    let (Some(_), Some(host)) = (require_program("ssh"), Host::builder().password().start()) else { return };
    let gateway = Gateway::start();
    std::fs::create_dir_all(gateway.path("etc/more")).unwrap();
    gateway.write("etc/ssh_config", "Include more/*.conf\nHost system-only\n Port 2\nHost *\n User nobody\n");
    gateway.write("etc/more/web.conf", entry("web", &host).replace(host.user(), "overruled"));
    gateway.write("etc/ssh_known_hosts", known(&host));
    let file = gateway.write("config", format!("Host web\n User {}\n IdentitiesOnly yes\nHost last", host.user()));

    let import = gateway.command(&[]);
    let mut isolated = Command::new("unshare");
    isolated.args(["-m", "sh", "-c", r#"mount -n --bind "$0" /etc/ssh && exec "$@""#]).arg(gateway.path("etc"));
    isolated.arg(import.get_program()).args(["connection", "import", &file]).env("HOME", gateway.path(""));
    let said = succeeds(isolated.envs(import.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    assert!(said.contains("nobody@last") && !said.contains("system-only"), "{said}");
    assert_runs(&agent(&gateway));
}

#[test]
fn file_tools_skip_what_a_login_script_prints() {
    for builder in [Host::builder().sftp_program(), Host::builder().dropbear()] {
        let Some(host) = builder.login_shell(LoginShell::ChattyBash).start() else { return };
        let scene = Scene::on(host, "auto");
        std::fs::write(scene.host.home().join("note"), "text").unwrap();
        let read = || scene.agent.on_host("read_file", json!({"path": "note"}));
        assert_fields(&read(), json!({"content": "text"}));
        scene.gateway.cli(&["connection", "test", "web"]);

        std::fs::write(scene.host.home().join(".bashrc"), "echo Closed today; exit").unwrap();
        scene.gateway.cli(&["connection", "reconnect", "web"]);
        assert_refused(&read(), "no_sftp", "(Closed today)");
    }
}

/// Passes bytes to `%h` and `%p`, as `nc` would.
const RELAY: &str = "bash -c 'exec 3<>/dev/tcp/%h/%p; cat <&3 & exec cat >&3'";

#[test]
fn a_proxy_command_carries_calls_and_ends_with_its_link() {
    let (Some(_), Some(host)) = (require_program("ssh"), Host::builder().start()) else { return };
    let gateway = Gateway::start();
    let (seen, child) = (gateway.path("seen"), gateway.path("child"));
    let noting =
        format!("echo %n %r $SSHLEDGER_HOME >{}; sleep 600 >&- & echo $! >{}", seen.display(), child.display());
    let hosts = format!("{} ProxyCommand {noting}; {RELAY}", entry("web", &host));
    let file = config(&gateway, &hosts, &known(&host));
    import(&gateway, &file);
    assert_eq!(import(&gateway, &file)["web"]["outcome"], "unchanged");
    let agent = agent(&gateway);
    assert_eq!(agent.exec("yes | head -c 3000000")["stdout"].as_str().map(str::len), Some(3_000_000));
    assert_eq!(std::fs::read_to_string(seen).unwrap(), format!("web {}\n", host.user()));
    let exported = gateway.cli(&["config", "export"]);
    assert_says(&exported, "proxyCommand");

    let command_line = format!("/proc/{}/cmdline", std::fs::read_to_string(child).unwrap().trim());
    let is_running = || std::fs::read(&command_line).is_ok_and(|line| line.starts_with(b"sleep"));
    assert!(is_running());
    for (command, said) in [
        ("no-such-proxy %h", "not found"),
        ("echo 407 for %h >&2", "407 for 127.0.0.1"),
        ("false", "ended without a message"),
    ] {
        gateway.cli(&["connection", "edit", "web", "--proxy-command", command]);
        assert_refused(&agent.exec("true"), "proxy_command_failed", said);
    }
    wait_until("what the first command started has ended", || !is_running());
    gateway.cli(&["config", "apply", &gateway.write("exported.toml", exported)]);
    assert_runs(&agent);
}

#[test]
fn only_an_admin_at_the_home_sets_a_proxy_command_and_names_in_it_stay_text() {
    let (Some(_), Some(host)) = (require_program("ssh"), Host::builder().start()) else { return };
    let gateway = Gateway::start();
    gateway.connect("web", &host, "auto");
    gateway.add_person("ada", &["--role", "admin"]);
    let (remote, command) = (gateway.log_in("ada"), format!(": %r; {RELAY}"));
    let edit = ["connection", "edit", "web", "--proxy-command", &command];
    assert_says(remote.cli_fails(1, &edit), "only an admin there");
    assert_says(remote.cli_fails(1, &["connection", "edit", "web", "--agent-socket", "/x"]), "only an admin there");

    let hosts = format!("Host far\n ProxyCommand {RELAY}\nHost near\n IdentityAgent /x\n");
    assert_says(import(&remote, &config(&remote, &hosts, ""))["far"]["notes"].to_string(), "only an admin there");
    assert_fields(&gateway.row(&["connection", "show", "near"]), json!({"login": "agent", "agentSocket": null}));
    let page = gateway.browser_of("ada").post("/connection/import", &[("text", &hosts)]).text().unwrap();
    assert_says(page, "only an admin there");
    let file =
        remote.write("c.toml", "[[connections]]\nname = 'far'\nuser = 'me'\nhost = 'far'\nproxyCommand = 'true'");
    assert_says(remote.cli_fails(1, &["config", "apply", &file]), "only an admin there");
    assert!(gateway.rows(&["connection", "list"]).iter().all(|row| row["proxyCommand"].is_null()));

    gateway.cli(&edit);
    remote.cli(&["connection", "edit", "web", "--personal"]);
    assert_eq!(remote.row(&["connection", "show", "web"])["proxyCommand"], command);
    assert_says(remote.cli_fails(1, &["connection", "edit", "web", "--address", "me@$(id)"]), "%h would stand for");
    let key = host.key().file.display().to_string();
    let own = ["connection", "credentials", "web", "--key", &key, "--account", "a;id"];
    assert_says(remote.cli_fails(1, &own), "%r would stand for");

    for (option, value, why) in [
        ("--proxy-command", "sshpass -p hunter2hunter2 ssh -W %h:%p gate", "would stay in the log"),
        ("--proxy-command", "nc %Z", "%Z"),
        ("--jump", "near", "not both"),
    ] {
        assert_says(gateway.cli_fails(1, &["connection", "edit", "web", option, value]), why);
    }
}
