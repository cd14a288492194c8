//! PostgreSQL and Vault, each on a loopback port of its own.

use std::{
    fs,
    net::TcpStream,
    os::unix::fs::chown,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Gateway, succeeds, tool, wait_until};

const NOBODY: u32 = 65_534;

pub struct Service {
    pub address: String,
    pub client: PathBuf,
    process: Child,
    _directory: TempDir,
}

impl Service {
    /// With the user `app`, who needs `password`.
    pub fn postgres(password: &str) -> Option<Self> {
        let (client, directory) = (tool("services/bin/psql")?, TempDir::new().unwrap());
        let (address, here) = (Gateway::stopped().address.clone(), directory.path());
        fs::write(here.join("password"), password).unwrap();
        // It refuses to run as root, and another user may need a capability to enter the checkout.
        let program = |name: &str| {
            let mut command = Command::new(client.with_file_name(name));
            if geteuid().is_root() {
                chown(here, Some(NOBODY), None).unwrap();
                command = Command::new("setpriv");
                let may_read = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override", "--clear-groups"];
                command.args(may_read).args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
                command.arg(client.with_file_name(name));
            }
            command.current_dir(here).env("LC_ALL", "C").args(["-D", "data"]);
            command
        };
        succeeds(program("initdb").args(["--no-sync", "--username=app", "--auth=scram-sha-256", "--pwfile=password"]));
        let mut server = program("postgres");
        server.args(["-h", "127.0.0.1", "-k", "", "-F", "-p", address.rsplit(':').next().unwrap()]);
        let service = Self::start(server, address, client.clone(), directory);
        let mut is_ready = Command::new(client.with_file_name("pg_isready"));
        is_ready.args(["-q", "-h", "127.0.0.1", "-p", service.port()]);
        wait_until("PostgreSQL is ready", || is_ready.status().unwrap().success());
        Some(service)
    }

    /// With the token `root`, and version 2 of the KV store at `secret/`.
    pub fn vault() -> Option<Self> {
        let (client, directory) = (tool("services/bin/vault")?, TempDir::new().unwrap());
        let (address, mut server) = (Gateway::stopped().address.clone(), Command::new(&client));
        server.args(["server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root"]);
        server.arg(format!("-dev-listen-address={address}")).env("HOME", directory.path());
        let service = Self::start(server, address, client, directory);
        let is_ready = || service.vault_command(&["kv", "put", "secret/ready", "is=yes"]).output().unwrap().status;
        wait_until("Vault is ready", || is_ready().success());
        Some(service)
    }

    pub fn vault_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.client);
        command.args(arguments).env("VAULT_ADDR", format!("http://{}", self.address)).env("VAULT_TOKEN", "root");
        command
    }

    pub fn port(&self) -> &str {
        self.address.rsplit(':').next().unwrap()
    }

    fn start(mut server: Command, address: String, client: PathBuf, directory: TempDir) -> Self {
        let process = server.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let service = Self { address, client, process, _directory: directory };
        wait_until("it listens", || TcpStream::connect(&service.address).is_ok());
        service
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::INT);
        let _ = self.process.wait();
    }
}
