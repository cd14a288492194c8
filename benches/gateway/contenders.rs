//! The ways to run a command on the test host: this gateway, OpenSSH, and the peers that `scripts/bench` installs.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use sshledger_test_hosts::status_mib;
use tempfile::TempDir;

use crate::{stdio::Server, support::*};

type Run = Box<dyn Fn(&str) -> Result<(), String> + Sync>;

pub struct Contender {
    pub name: &'static str,
    pub pid: u32,
    /// An error unless the command ran and exited with 0.
    pub run: Run,
}

/// A gateway whose connection `web` leads to this port of the host, and whose rules allow what is measured.
pub fn gateway_to(host: &Host, port: u16) -> (Gateway, Agent) {
    let mut gateway = Gateway::stopped();
    gateway.launch(gateway.command(&["serve"]));
    gateway.cli(&["settings", "set", "agentCallsPerMinute", "100000000"]);
    let (address, key) = (format!("{}@127.0.0.1:{port}", host.user()), host.key().file.to_str().unwrap());
    gateway.cli(&["connection", "add", "web", &address, "--key", key]);
    gateway.cli(&["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
    for pattern in ["true", "uname -a", "cat *", "upload /**", "download /**"] {
        gateway.cli(&["rule", "add", "allow", pattern]);
    }
    // Like the SDKs, and unlike the tests' client, it keeps its connection.
    let agent = gateway.add_agent("coder");
    let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
    (gateway, Agent { http, ..agent })
}

fn all_recorded(result: &Value) -> Result<(), String> {
    let whole = result["exitCode"] == 0 && result["receipt"].is_string() && result["stdoutCut"].is_null();
    if whole { Ok(()) } else { Err(format!("{:.500}", result.to_string())) }
}

pub fn exec(agent: &Agent, command: &str) -> Result<(), String> {
    all_recorded(&agent.call("exec", exec_arguments(command)))
}

fn exec_arguments(command: &str) -> Value {
    Agent::on_web(json!({"command": command, "maxOutput": 24 * 1024}))
}

impl Contender {
    fn new(name: &'static str, pid: u32, run: impl Fn(&str) -> Result<(), String> + Sync + 'static) -> Self {
        Self { name, pid, run: Box::new(run) }
    }

    pub fn over_http(gateway: &Gateway, agent: &Agent) -> Self {
        let agent = agent.clone();
        Self::new("sshledger", gateway.pid(), move |command| exec(&agent, command))
    }

    pub fn over_stdio(gateway: &Gateway, agent: &Agent) -> Self {
        let mut bridge = gateway.command(&["mcp"]);
        let server = Server::start(bridge.env("SSHLEDGER_URL", gateway.url()).env("SSHLEDGER_TOKEN", &agent.token));
        Self::new("over stdio", server.pid(), move |command| server.call("exec", exec_arguments(command)).map(drop))
    }

    pub fn control_master(host: &Host, port: u16) -> Self {
        let socket = host.path(&format!("master-{port}"));
        let mut ssh = open_ssh("ssh", host, port);
        let master = Master(ssh.args(["-MNS".as_ref(), socket.as_os_str(), "host".as_ref()]).spawn().unwrap());
        wait_until("the master is up", || socket.exists());
        Self::new("ControlMaster", master.0.id(), move |command| {
            let _alive = &master;
            let mut ssh = Command::new("ssh");
            ssh.args(["-F", "/dev/null", "-n", "-S"]).arg(&socket).args(["127.0.0.1", command]);
            let status = ssh.stdout(Stdio::null()).status().unwrap();
            if status.success() { Ok(()) } else { Err(status.to_string()) }
        })
    }

    /// Those that are installed, ready for this many callers at once.
    pub fn peers(host: &Host, port: u16, callers: usize) -> Vec<Self> {
        [execkit(host, port, callers), ssh_mcp(host, port), mcp_ssh_manager(host, port)].into_iter().flatten().collect()
    }

    pub fn status_mib(&self, field: &str) -> u64 {
        status_mib(self.pid, field)
    }
}

struct Master(Child);

impl Drop for Master {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `ssh` or `scp`, with its default algorithms, for which `host` names the test host.
pub fn open_ssh(program: &str, host: &Host, port: u16) -> Command {
    let (known, config) = (host.path(&format!("known-{port}")), host.path(&format!("config-{port}")));
    fs::write(&known, format!("[127.0.0.1]:{port} {}\n", host.host_key().public())).unwrap();
    let (user, key, known) = (host.user(), host.key().file.display(), known.display());
    let lines = format!("HostName 127.0.0.1\nPort {port}\nUser {user}\nIdentityFile {key}\nUserKnownHostsFile {known}");
    fs::write(&config, lines).unwrap();
    let mut command = Command::new(program);
    command.arg("-F").arg(config);
    command
}

/// A peer's program, with a home of its own that holds the key at `.ssh/key`.
fn peer(program: &str, host: &Host) -> Option<(Command, TempDir, PathBuf)> {
    let program = in_repository("target/peers").join(program);
    require(program.exists(), &format!("{}, which scripts/bench installs", program.display())).then_some(())?;
    let home = TempDir::new().unwrap();
    let key = home.path().join(".ssh/key");
    fs::create_dir(home.path().join(".ssh")).unwrap();
    fs::copy(&host.key().file, &key).unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path()).current_dir(&home);
    Some((command, home, key))
}

fn succeeded(text: &str, field: &str) -> Result<(), String> {
    let result: Value = serde_json::from_str(text).unwrap_or_default();
    if result[field] == 0 { Ok(()) } else { Err(format!("{text:.500}")) }
}

/// A session is one shell, so each caller gets its own.
fn execkit(host: &Host, port: u16, callers: usize) -> Option<Contender> {
    let (mut command, home, key) = peer("venv/bin/execkit-mcp", host)?;
    let server = Server::start(&mut command);
    let login = json!({"transport": "ssh", "host": "127.0.0.1", "port": port, "user": host.user(), "key_path": key});
    let create = |_| serde_json::from_str::<Value>(&server.call("session_create", login.clone()).unwrap()).unwrap();
    let idle = Mutex::new((0..callers).map(create).collect::<Vec<_>>());
    Some(Contender::new("execkit", server.pid(), move |command| {
        let _kept = &home;
        let session = idle.lock().unwrap().pop().unwrap();
        let result = server.call("session_exec", json!({"session_id": session["session_id"], "command": command}));
        idle.lock().unwrap().push(session);
        succeeded(&result?, "exit_code")
    }))
}

fn ssh_mcp(host: &Host, port: u16) -> Option<Contender> {
    let (mut command, home, key) = peer("node/node_modules/.bin/ssh-mcp", host)?;
    let directory = home.path().join(".config/ssh-mcp");
    let (file, user) = (directory.join("config.toml"), host.user());
    let profile = toml::toml! {
        [defaults]
        defaultProfile = "dev"
        [[profiles]]
        name = "dev"
        host = "127.0.0.1"
        port = port
        user = user
        auth = "key"
        keyRef = (key.to_str().unwrap())
        role = "admin"
        approvalPolicy = "auto"
    };
    fs::create_dir_all(&directory).and_then(|()| fs::write(&file, profile.to_string())).unwrap();
    for (path, mode) in [(directory, 0o700), (file, 0o600)] {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    let server = Server::start(&mut command);
    Some(Contender::new("ssh-mcp", server.pid(), move |command| {
        let _kept = &home;
        server.call("run-command", json!({"command": command})).map(drop)
    }))
}

fn mcp_ssh_manager(host: &Host, port: u16) -> Option<Contender> {
    let (mut command, home, key) = peer("node/node_modules/.bin/mcp-ssh-manager", host)?;
    command.env("SSH_SERVER_WEB_HOST", "127.0.0.1").env("SSH_SERVER_WEB_PORT", port.to_string());
    let server = Server::start(command.env("SSH_SERVER_WEB_USER", host.user()).env("SSH_SERVER_WEB_KEYPATH", key));
    Some(Contender::new("mcp-ssh-manager", server.pid(), move |command| {
        let _kept = &home;
        succeeded(&server.call("ssh_execute", json!({"server": "web", "command": command}))?, "code")
    }))
}
