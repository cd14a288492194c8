//! Tests against real servers, and the rig that they share.

mod backoff;
mod commands;
mod faults;
mod keys;
mod logins;
mod pool;
mod sudo;
mod trust;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sshledger_events::{CallId, Connection, ConnectionId, HostKey, Login, Seq, SshLogin, Stream};
use sshledger_keys::parse_host_key;
use sshledger_ledger::{
    Permit,
    hosts::{Command, End, Exit, Hosts, Keeping, LinkRecorder, LoginSecret, Progress, SshError, Target},
};
use sshledger_test_hosts::{Builder, Host, KeyPair, Relay};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::*;

/// A [`Rig`] on this kind of host, or else the test is skipped.
macro_rules! rig {
    ($builder:expr) => {
        match Rig::new($builder) {
            Some(rig) => rig,
            None => return,
        }
    };
}
pub(super) use rig;

#[derive(Default)]
pub(super) struct Record {
    pub logins: Mutex<Vec<SshLogin>>,
    pub refused: Mutex<Vec<HostKey>>,
    pub broken: Mutex<bool>,
}

impl LinkRecorder for Record {
    fn logged_in(&self, _: ConnectionId, login: SshLogin) -> Option<Seq> {
        let mut logins = self.logins.lock();
        logins.push(login);
        (!*self.broken.lock()).then_some(logins.len() as Seq)
    }

    fn host_key_refused(&self, _: ConnectionId, offered: HostKey) {
        self.refused.lock().push(offered);
    }
}

pub(super) struct Rig {
    pub hosts: SshHosts,
    pub target: Target,
    pub record: Arc<Record>,
    pub host: Host,
}

#[derive(Debug)]
pub(super) struct Ran {
    pub exit: Exit,
    pub login: Option<Seq>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Rig {
    pub fn new(builder: Builder) -> Option<Self> {
        let (host, record) = (builder.start()?, Arc::<Record>::default());
        Some(Self { hosts: SshHosts::with_agent(record.clone(), None), target: target(&host), record, host })
    }

    /// Puts a relay between us and the host.
    pub fn relay(&mut self) -> Relay {
        let relay = Relay::to(self.host.port());
        self.target.connection.port = relay.port();
        relay
    }

    pub async fn run(&self, command: Command) -> Result<Ran, SshError> {
        self.run_until(command, std::future::pending()).await
    }

    /// Stops the command once `cue` is done.
    pub async fn run_until(&self, command: Command, cue: impl Future<Output = ()>) -> Result<Ran, SshError> {
        const MOST_KEPT: usize = 8 << 20;
        let (progress, mut updates) = mpsc::channel(4);
        let stop = CancellationToken::new();
        let (mut login, mut stdout, mut stderr) = (None, Vec::new(), Vec::new());
        let listening = async {
            while let Some(update) = updates.recv().await {
                match update {
                    Progress::Started { login: seq } => assert_eq!(login.replace(seq), None),
                    Progress::Output(stream, bytes) => {
                        assert!(login.is_some(), "output came before the start");
                        let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                        kept.extend_from_slice(&bytes[..bytes.len().min(MOST_KEPT - kept.len())]);
                    }
                }
            }
        };
        let running = self.hosts.run(Permit::for_test(self.target.clone(), command), progress, stop.clone());
        let (exit, ()) = tokio::select! {
            biased;
            () = async { cue.await; stop.cancel(); tokio::time::sleep(Duration::from_secs(60)).await } => panic!("no stop"),
            () = tokio::time::sleep(Duration::from_secs(180)) => panic!("the call hangs"),
            both = async { tokio::join!(running, listening) } => both,
        };
        assert!(exit.is_ok() || login.is_none(), "an error after the start");
        Ok(Ran { exit: exit?, login, stdout, stderr })
    }

    /// The output of a command that must exit with 0.
    pub async fn output(&self, command: Command) -> String {
        let ran = self.run(command).await.unwrap();
        assert_eq!(ran.exit.end, exited(0), "{}{}", ran.out(), ran.err());
        ran.out()
    }

    pub async fn error(&self, command: Command) -> SshError {
        self.run(command).await.unwrap_err()
    }

    pub async fn until_running(&self, command_lines: &[&str]) {
        eventually("the commands run", || command_lines.iter().all(|line| self.host.is_running(line))).await;
    }

    /// Runs a command, and waits for the shells that follow it.
    pub async fn warm_up(&self) {
        let pool = self.hosts.pool(&self.target);
        for _ in 0..10 {
            self.output(sh("true")).await;
            eventually("no shell is starting", || pool.ready_shells().1 == 0).await;
            if pool.ready_shells().0 > 0 {
                return;
            }
        }
        panic!("no shell gets ready");
    }

    /// Closes our links, and waits until nothing but the server is left of them.
    pub async fn hang_up(&self) {
        self.hosts.disconnect(self.target.connection.id);
        // The server, and the process that ends it with the test.
        eventually("the host is idle", || self.host.processes().len() <= 2).await;
    }

    pub fn has(&self, file: &str) -> bool {
        self.host.home().join(file).exists()
    }

    pub fn logins(&self) -> usize {
        self.record.logins.lock().len()
    }
}

impl Ran {
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }
}

pub(super) fn target(host: &Host) -> Target {
    let id = ConnectionId(host.port().into());
    Target {
        connection: Connection::new(
            id,
            "test".into(),
            host.user().into(),
            "127.0.0.1".into(),
            host.port(),
            Login::Unset,
        ),
        trusted: vec![parse_host_key(&host.host_key().public(), false).unwrap()],
        credentials: key_login(host.key(), None),
        sudo_password: None,
        jump: None,
    }
}

pub(super) fn key_login(key: &KeyPair, passphrase: Option<&str>) -> LoginSecret {
    LoginSecret::Key { key: key.private().into(), passphrase: passphrase.map(Into::into), certificate: None }
}

pub(super) fn sh(text: &str) -> Command {
    let keeping = Keeping { job: CallId::fresh(|_| false), bytes: 1 << 20, leave: CancellationToken::new() };
    Command { text: text.into(), keeping: Some(keeping), ..Command::default() }
}

pub(super) fn exited(code: i32) -> End {
    End::Exited { code: Some(code), signal: None }
}

pub(super) async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
