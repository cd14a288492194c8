//! One running server.

use std::{
    fs::{self, File},
    io::Write,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Builder, KeyPair, KeyType, machine, output_of, processes, require, wait_until};

static SSHD: LazyLock<Option<String>> = LazyLock::new(|| locate(&[]));
static SFTP_SERVER: LazyLock<Option<String>> = LazyLock::new(|| locate(&["--sftp-server"]));
const RECENT_SSHD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/openssh/bin/sshd");

/// Listens on 127.0.0.1. Dropping it kills the server and all that was started through it.
pub struct Host {
    options: Builder,
    directory: TempDir,
    user: String,
    port: u16,
    key: KeyPair,
    host_keys: Vec<KeyPair>,
    server: Option<Child>,
    namespaces: Vec<File>,
}

impl Host {
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// `USER@127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("{}@127.0.0.1:{}", self.user, self.port)
    }

    /// A key that the account accepts.
    pub fn key(&self) -> &KeyPair {
        &self.key
    }

    /// The first of the host's keys.
    pub fn host_key(&self) -> &KeyPair {
        &self.host_keys[0]
    }

    pub fn host_keys(&self) -> &[KeyPair] {
        &self.host_keys
    }

    /// The account's `$HOME`, at the same path for the test. Without root, commands start in the real home instead.
    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// A path for the test's own files, removed with the host.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Adds a line to `authorized_keys`.
    pub fn authorize(&self, line: &str) {
        let file = File::options().create(true).append(true).open(self.path("home/.ssh/authorized_keys"));
        writeln!(file.unwrap(), "{line}").unwrap();
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    /// The id and command line of each live process of this host, the server's own too.
    pub fn processes(&self) -> Vec<(u32, String)> {
        self.pids().into_iter().map(|pid| (pid, processes::command_line(pid))).collect()
    }

    /// Whether a process of this host has exactly this command line.
    pub fn is_running(&self, command_line: &str) -> bool {
        self.processes().iter().any(|(_, line)| line == command_line)
    }

    /// Kills those of this host's processes that have exactly this command line, and counts them.
    pub fn kill(&self, command_line: &str) -> usize {
        let found = self.processes().into_iter().filter(|(_, line)| line == command_line);
        let pids: Vec<u32> = found.map(|(pid, _)| pid).collect();
        processes::signal(&pids, Signal::KILL);
        pids.len()
    }

    /// Stops every process, so that links stay open and nothing answers.
    pub fn freeze(&self) {
        processes::signal(&self.pids(), Signal::STOP);
    }

    pub fn thaw(&self) {
        processes::signal(&self.pids(), Signal::CONT);
    }

    /// Kills every process, as a power cut would.
    pub fn stop(&mut self) {
        wait_until("the host's processes are gone", || {
            // Frozen first, so that none forks or is orphaned out of sight.
            self.freeze();
            let pids = self.pids();
            processes::signal(&pids, Signal::KILL);
            pids.is_empty()
        });
        if let Some(mut server) = self.server.take() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }

    /// Stops the host, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.stop();
        wait_until("the port is free again", || self.launch());
    }

    /// Restarts with a new host key as the only one.
    pub fn change_host_key(&mut self, kind: KeyType) {
        self.generate_host_keys(&[kind]);
        self.restart();
    }

    /// Restarts with one more line of `sshd_config`.
    pub fn reconfigure(&mut self, line: &str) {
        self.options.config.insert(0, line.to_owned());
        self.restart();
    }

    pub(crate) fn start(options: Builder) -> Option<Self> {
        let isolated = machine::can_isolate();
        // A server run by root drops its privileges into an account and a directory that its package makes.
        let can_serve = isolated || !rustix::process::geteuid().is_root() || Path::new("/run/sshd").exists();
        if !require(SSHD.is_some(), "an OpenSSH server (run scripts/sshd)")
            || !require(!options.recent || Path::new(RECENT_SSHD).exists(), "a recent OpenSSH (run scripts/test)")
            || !require(can_serve, "a user other than root, or leave to make a mount namespace")
        {
            return None;
        }
        // Not in $TMPDIR, which the account may be unable to reach.
        let directory = tempfile::Builder::new().prefix("sshledger-host-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir_all(directory.path().join("home/.ssh")).unwrap();
        let user = match (isolated, options.as_root) {
            (true, true) => "root".to_owned(),
            (true, false) => "tester".to_owned(),
            (false, _) => output_of(Command::new("id").arg("-un")),
        };
        let key = KeyPair::generate(&directory.path().join("key"), KeyType::Ed25519, &[]);
        let kinds = if options.host_keys.is_empty() { vec![KeyType::Ed25519] } else { options.host_keys.clone() };
        let mut host =
            Self { options, directory, user, port: 0, key, host_keys: vec![], server: None, namespaces: vec![] };
        host.generate_host_keys(&kinds);
        host.authorize(&host.key.public());
        if isolated {
            machine::furnish(host.directory.path(), &host.options);
        }
        if host.options.sftp_program {
            output_of(Command::new("cp").arg(SFTP_SERVER.as_ref().unwrap()).arg(host.path("sftp-server")));
        }
        if host.options.dropbear && !host.options.no_sftp {
            fs::create_dir(host.path("lib")).unwrap();
            output_of(Command::new("cp").arg(SFTP_SERVER.as_ref().unwrap()).arg(host.path("lib")));
        }
        wait_until("a free port stays free", || {
            host.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            host.launch()
        });
        Some(host)
    }

    fn generate_host_keys(&mut self, kinds: &[KeyType]) {
        let generate = |kind: &KeyType| KeyPair::generate(&self.path(&format!("host-{kind:?}")), *kind, &[]);
        self.host_keys = kinds.iter().map(generate).collect();
    }

    /// False if the port is taken.
    fn launch(&mut self) -> bool {
        let isolated = machine::can_isolate();
        let (server, listening) =
            if self.options.dropbear { (self.dropbear(), "Not backgrounding") } else { (self.sshd(), "listening on") };
        let log = File::create(self.path("log")).unwrap();
        let mut command = Command::new(if isolated { "unshare" } else { "env" });
        command.args(isolated.then_some("-m")).args(["sh", concat!(env!("CARGO_MANIFEST_DIR"), "/src/launch.sh")]);
        command.arg(self.directory.path()).args(server).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let mut exited = false;
        wait_until("the server listens", || {
            exited = child.try_wait().unwrap().is_some();
            exited || self.log().contains(listening)
        });
        if exited {
            assert!(self.log().contains("already in use"), "the server did not start: {}", self.log());
            return false;
        }
        if isolated {
            self.namespaces.push(File::open(format!("/proc/{}/ns/mnt", child.id())).unwrap());
        }
        self.server = Some(child);
        true
    }

    fn sshd(&self) -> Vec<String> {
        let (directory, port) = (self.directory.path().display(), self.port);
        let mut lines = self.options.config.clone();
        lines.extend(self.host_keys.iter().map(|key| format!("HostKey {}", key.file.display())));
        let sftp = if self.options.sftp_program { format!("{directory}/sftp-server") } else { "internal-sftp".into() };
        lines.extend((!self.options.no_sftp).then(|| format!("Subsystem sftp {sftp} -d {directory}/home")));
        lines.push(format!(
            "ListenAddress 127.0.0.1:{port}\nPidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\n\
             AuthorizedKeysFile {directory}/home/.ssh/authorized_keys\nKbdInteractiveAuthentication no\n\
             PasswordAuthentication {}\nSetEnv HOME={directory}/home {}={directory}\n",
            if self.options.password { "yes" } else { "no" },
            processes::MARK,
        ));
        fs::write(self.path("sshd_config"), lines.join("\n")).unwrap();
        let program = if self.options.recent { RECENT_SSHD.into() } else { SSHD.clone().unwrap() };
        vec![program, "-De".into(), "-f".into(), format!("{directory}/sshd_config")]
    }

    fn dropbear(&self) -> Vec<String> {
        let key = self.path("host-dropbear").display().to_string();
        output_of(Command::new("dropbearconvert").args(["openssh", "dropbear"]).arg(&self.host_key().file).arg(&key));
        let flags = if self.options.password { "-FEm" } else { "-FEms" };
        let address = format!("127.0.0.1:{}", self.port);
        ["dropbear", flags, "-P", "/run/dropbear.pid", "-r", &key, "-p", &address].map(String::from).into()
    }

    fn pids(&self) -> Vec<u32> {
        let mark = self.directory.path().to_string_lossy();
        processes::belonging_to(self.server.as_ref().map(Child::id), &self.namespaces, &mark)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
        self.stop();
    }
}

fn locate(arguments: &[&str]) -> Option<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/sshd");
    let output = Command::new(script).args(arguments).stderr(Stdio::inherit()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
