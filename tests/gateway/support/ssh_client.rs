//! A shell in which OpenSSH's programs have nothing but what `ssh-config` printed.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::{Agent, Gateway, Value, binary, id, require_program, succeeds, wait_until};

pub struct SshClient {
    directory: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

pub struct Running {
    pub child: Child,
    output: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// Those that were approved on the way.
    pub cards: Vec<Value>,
}

impl SshClient {
    pub fn of(agent: &Agent) -> Option<Self> {
        Self::with(vec![("SSHLEDGER_URL", agent.url.clone()), ("SSHLEDGER_TOKEN", agent.token.clone())])
    }

    pub fn with(variables: Vec<(&'static str, String)>) -> Option<Self> {
        let client = Self { directory: TempDir::new().unwrap(), variables };
        let config = succeeds(Command::new(binary()).arg("ssh-config").envs(client.variables.clone()));
        fs::write(client.path("config"), config).unwrap();
        fs::create_dir(client.path("bin")).unwrap();
        for name in ["ssh", "scp", "sftp"] {
            let (program, own) = (require_program(name)?, client.path("bin").join(name));
            fs::write(
                &own,
                format!("#!/bin/sh\nexec {} -F {} \"$@\"\n", program.display(), client.path("config").display()),
            )
            .unwrap();
            fs::set_permissions(own, PermissionsExt::from_mode(0o755)).unwrap();
        }
        Some(client)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(self.path("")).env("PATH", path).env("HOME", self.path(""));
        shell.env("LC_ALL", "C.UTF-8").env_remove("SSH_AUTH_SOCK").envs(self.variables.clone());
        shell
    }

    /// Its standard input stays open, as it does in an agent's shell.
    pub fn start(&self, line: &str) -> Running {
        let output = TempDir::new().unwrap();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| fs::File::create(output.path().join(name)).unwrap());
        Running {
            child: self.command(line).stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().unwrap(),
            output,
        }
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).end()
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        self.run(line).expect(0).stdout
    }

    /// Approves whatever waits meanwhile, with these options.
    pub fn approving(&self, gateway: &Gateway, options: &[&str], line: &str) -> Ran {
        let (mut running, mut cards) = (self.start(line), Vec::new());
        let started = std::time::Instant::now();
        while running.child.try_wait().unwrap().is_none() {
            assert!(started.elapsed().as_secs() < 300, "{line} does not end: {}", running.said("stderr"));
            for card in gateway.rows(&["pending"]) {
                gateway.cli(&[&["approve", id(&card)], options].concat());
                cards.push(card);
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        Ran { cards, ..running.end() }
    }
}

impl Running {
    pub fn said(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into_owned()
    }

    pub fn end(mut self) -> Ran {
        wait_until("the client ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code().unwrap_or(-1);
        Ran { status, stdout: self.said("stdout"), stderr: self.said("stderr"), cards: Vec::new() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Ran {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{:.6000}", format!("{self:?}"));
        self
    }

    #[track_caller]
    pub fn expect_refusal(self, text: &str) {
        assert!(
            self.status != 0 && (self.stderr.contains(text) || self.stdout.contains(text)),
            "no `{text}` in {:.6000}",
            format!("{self:?}")
        );
    }
}
