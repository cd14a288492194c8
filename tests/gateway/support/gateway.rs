use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process};
use sshledger_test_hosts::status_mib;
use tempfile::TempDir;

use super::{Agent, Host, Value, wait_until};

pub fn binary() -> PathBuf {
    let built = option_env!("CARGO_BIN_EXE_sshledger").map(Into::into);
    std::env::var_os("SSHLEDGER_BIN").or(built).expect("SSHLEDGER_BIN names the binary").into()
}

pub struct Gateway {
    directory: TempDir,
    process: Option<Child>,
    /// The same across restarts.
    pub address: String,
    /// For each of its commands.
    pub variables: Vec<(&'static str, String)>,
    /// Its home gets a password, and no key file.
    pub is_protected: bool,
}

/// It binds and does not listen. Another test's child inherits the socket until it execs, and a listener would keep the
/// port from the gateway for that long.
fn is_free(address: &str) -> bool {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    bind(&socket, &address.parse::<std::net::SocketAddr>().unwrap()).is_ok()
}

impl Gateway {
    /// Not running, and with no home yet.
    pub fn stopped() -> Self {
        static PORTS: AtomicU32 = AtomicU32::new(0);
        // Below the ephemeral range, so that no other socket takes the port while the gateway restarts.
        // Every second one, since Vault also takes the port after its own.
        let next = || {
            format!(
                "127.0.0.1:{}",
                10_000 + (std::process::id() * 211 + PORTS.fetch_add(2, Ordering::Relaxed)) % 20_000
            )
        };
        let address = std::iter::repeat_with(next).find(|address| is_free(address)).unwrap();
        Self { directory: TempDir::new().unwrap(), process: None, address, variables: Vec::new(), is_protected: false }
    }

    pub fn start() -> Self {
        let mut gateway = Self::stopped();
        gateway.serve();
        gateway
    }

    pub fn serve(&mut self) {
        self.serve_with(self.command(&["serve"]));
    }

    /// For a command line that ends in `serve` or its options.
    pub fn serve_with(&mut self, mut command: Command) {
        command.args(["--log", "trace"]);
        self.launch(command);
    }

    /// As `serve_with`, without tracing.
    pub fn launch(&mut self, mut command: Command) {
        let starts = |gateway: &Self| gateway.trace().matches("is listening on").count();
        let before = starts(self);
        let trace = fs::OpenOptions::new().create(true).append(true).open(self.path("trace")).unwrap();
        let mut process = command.args(["--listen", &self.address]).stderr(trace).spawn().unwrap();
        wait_until("the gateway listens", || {
            assert!(process.try_wait().unwrap().is_none(), "the gateway ended: {}", self.trace());
            starts(self) > before
        });
        self.process = Some(process);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn peak_memory_mib(&self) -> u64 {
        self.status_mib("VmHWM:")
    }

    pub fn status_mib(&self, field: &str) -> u64 {
        status_mib(self.pid(), field)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// SIGTERM, which must end it cleanly.
    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
        assert!(process.wait().unwrap().success(), "{}", self.trace());
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.serve();
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// As its links have it.
    pub fn console_url(&self) -> String {
        self.url().replace("127.0.0.1", "localhost")
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// A place beside the home for a test's own files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file beside the home, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).to_str().unwrap().into()
    }

    /// All that `serve` has written to standard error.
    pub fn trace(&self) -> String {
        fs::read_to_string(self.path("trace")).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        // A contributor's own credentials and endpoints stay out of it.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
            command.env_remove(name);
        }
        command
            .env("TZ", "UTC")
            .envs(self.variables.iter().cloned())
            .env("SSHLEDGER_HOME", self.home())
            .env_remove("SSHLEDGER_SECRET_KEY_FILE")
            .envs(self.key_file_variable())
            .env_remove("SSHLEDGER_USER")
            .args(arguments)
            .stdin(Stdio::null());
        command
    }

    /// The first command is given a key file in the home, where the later ones find it.
    pub fn key_file_variable(&self) -> Option<(&'static str, PathBuf)> {
        let is_new = !self.is_protected && !self.home().join("secrets/root").exists();
        is_new.then(|| ("SSHLEDGER_SECRET_KEY_FILE", self.home().join("secret.key")))
    }

    pub fn run(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.command(arguments);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command may end without reading.
        let _ = process.stdin.take().unwrap().write_all(input.as_bytes());
        process.wait_with_output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        self.cli_with_input(arguments, "")
    }

    #[track_caller]
    pub fn cli_with_input(&self, arguments: &[&str], input: &str) -> String {
        let output = self.run(arguments, input);
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{arguments:?}: {stdout}{}", String::from_utf8_lossy(&output.stderr));
        stdout
    }

    /// All that a command says, which must end with this exit status.
    #[track_caller]
    pub fn cli_fails(&self, status: i32, arguments: &[&str]) -> String {
        self.cli_fails_with_input(status, arguments, "")
    }

    #[track_caller]
    pub fn cli_fails_with_input(&self, status: i32, arguments: &[&str], input: &str) -> String {
        let output = self.run(arguments, input);
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(status), "{arguments:?}: {said}");
        said
    }

    /// The rows of a command with `--json`.
    #[track_caller]
    pub fn rows(&self, arguments: &[&str]) -> Vec<Value> {
        self.cli(&[arguments, &["--json"]].concat()).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn row(&self, arguments: &[&str]) -> Value {
        let [row] = self.rows(arguments).try_into().unwrap();
        row
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.rows(&["events"]).into_iter().filter(|event| event["kind"] == kind).collect()
    }

    /// Adds a connection that logs in by key, and trusts the host.
    pub fn connect(&self, name: &str, host: &Host, mode: &str) {
        let key = host.key().file.display().to_string();
        self.cli(&["connection", "add", name, &host.address(), "--key", &key, "--mode", mode]);
        self.cli(&["connection", "trust", name, "--fingerprint", &host.host_key().fingerprint()]);
    }

    pub fn add_agent(&self, name: &str) -> Agent {
        Agent::new(&self.url(), self.row(&["agent", "add", name])["token"].as_str().unwrap())
    }

    /// The oldest waiting call, once there is one.
    pub fn wait_for_pending(&self) -> Value {
        let mut pending = Vec::new();
        wait_until("a call waits", || {
            pending = self.rows(&["pending"]);
            !pending.is_empty()
        });
        pending.swap_remove(0)
    }

    /// Where `text` can be found: in the decoded log, in a file of the home, or in the trace.
    pub fn places_holding(&self, text: &str) -> Vec<String> {
        let holds = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
        let mut places: Vec<String> = files(&self.home())
            .into_iter()
            .chain([self.path("trace")])
            .filter(|file| fs::read(file).is_ok_and(|bytes| holds(&bytes)))
            .map(|file| file.display().to_string())
            .collect();
        for event in self.rows(&["events", "--raw"]) {
            if event["body"].as_str().is_some_and(|body| holds(&BASE64_STANDARD.decode(body).unwrap())) {
                places.push(format!("event {}", event["seq"]));
            }
        }
        places
    }

    /// Every regular file under the home.
    pub fn files(&self) -> Vec<PathBuf> {
        files(&self.home())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
    }
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_file() { vec![path] } else { files(&path) }).collect()
}
