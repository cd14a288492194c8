//! The release archive, unpacked and installed outside the checkout.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::support::*;

/// Bare numbers, with no account behind them.
const SERVICE: u32 = 61_100;
const AGENT: u32 = 61_101;

/// A release under a root of its own, beside a gateway that is not started yet.
struct Installed {
    gateway: Gateway,
    unpacked: PathBuf,
}

impl Installed {
    fn new() -> Self {
        let gateway = Gateway::stopped();
        let here = gateway.path("");
        fs::set_permissions(&here, Permissions::from_mode(0o755)).unwrap();
        let mut release = Command::new(in_repository("scripts/release"));
        let archive = succeeds(release.arg(&here).env("SSHLEDGER_BIN", binary()));
        let archive = archive.trim();
        succeeds(Command::new("sha256sum").args(["--check", &format!("{archive}.sha256")]).current_dir(&here));
        succeeds(Command::new("tar").args(["-xzf", archive]).current_dir(&here));
        let installed = Self { unpacked: archive.trim_end_matches(".tar.gz").into(), gateway };
        succeeds(&mut installed.installer());
        installed
    }

    fn installer(&self) -> Command {
        let mut installer = Command::new(self.unpacked.join("install.sh"));
        installer.env("DESTDIR", self.path(""));
        installer
    }

    fn path(&self, path: &str) -> PathBuf {
        self.gateway.path("root").join(path)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("usr/local/bin/sshledger"));
        command.args(arguments).env_clear().env("SSHLEDGER_HOME", self.gateway.home());
        command.current_dir("/").stdin(Stdio::null());
        command
    }

    fn run_as(&self, user: u32, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.uid(user).gid(user);
        command
    }

    fn row(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&succeeds(self.command(arguments).arg("--json"))).unwrap()
    }

    fn unit(&self) -> String {
        fs::read_to_string(self.path("usr/local/lib/systemd/system/sshledger.service")).unwrap()
    }

    fn unit_says(&self, setting: &str) -> String {
        self.unit().lines().find_map(|line| line.strip_prefix(setting)?.strip_prefix('=')).unwrap().into()
    }
}

/// All that a command says, which must fail.
#[track_caller]
fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?}");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

fn own_directory(path: &Path, user: u32) {
    fs::create_dir(path).unwrap();
    chown(path, Some(user), Some(user)).unwrap();
}

#[test]
fn the_archive_does_the_main_job_and_brings_its_manual_and_unit() {
    let Some(host) = Host::builder().start() else { return };
    let mut installed = Installed::new();
    let key_file = installed.gateway.home().join("secret.key");
    installed.gateway.serve_with(installed.command(&["serve", "--secret-key-file", key_file.to_str().unwrap()]));
    installed.row(&["connection", "add", "web", &host.address(), "--key", host.key().file.to_str().unwrap()]);
    installed.row(&["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
    installed.row(&["settings", "set", "approvalWaitSec", "0"]);
    let agent =
        Agent::new(&installed.gateway.url(), installed.row(&["agent", "add", "coder"])["token"].as_str().unwrap());
    let waiting = agent.exec("echo ran | tee -a count");
    installed.row(&["approve", id(&waiting)]);
    let result = agent.outcome(&waiting);
    assert_fields(&result, json!({"status": "done", "stdout": "ran\n"}));
    assert_eq!(installed.row(&["verify", "--receipt", result["receipt"].as_str().unwrap()])["ok"], true);
    assert!(agent.http.get(format!("{}/sign-in", installed.gateway.url())).send().unwrap().status().is_success());

    for (file, text) in [
        ("bash-completion/completions/sshledger", "--fingerprint"),
        ("zsh/site-functions/_sshledger", "#compdef sshledger"),
        ("fish/vendor_completions.d/sshledger.fish", "complete -c sshledger"),
        ("doc/sshledger/LICENSE", "Apache License"),
        ("doc/sshledger/docs/install.md", "install.sh"),
        ("doc/sshledger/skills/sshledger/SKILL.md", "sshledger action"),
    ] {
        assert!(fs::read_to_string(installed.path("usr/local/share").join(file)).unwrap().contains(text), "{file}");
    }
    let manual = installed.path("usr/local/share/man");
    let Some(man) = require_program("man") else { return };
    let page = |name: &str| succeeds(Command::new(&man).arg(name).env("MANPATH", &manual).env("LC_ALL", "C"));
    assert!(page("sshledger").contains("sshledger-connection(1)"));
    assert!(page("sshledger-connection-trust").contains("--fingerprint"));

    let Some(analyze) = require_program("systemd-analyze") else { return };
    let moved = installed.unit().replace("=/usr/local/", &format!("={}", installed.path("usr/local/").display()));
    let unit = installed.gateway.write("sshledger.service", moved);
    // It only warns of a setting that it does not know.
    let verdict = Command::new(analyze).args(["verify", &unit]).env("MANPATH", &manual).output().unwrap();
    assert!(verdict.status.success() && !String::from_utf8_lossy(&verdict.stderr).contains("sshledger"), "{verdict:?}");
}

#[test]
fn under_a_user_of_its_own_an_agent_can_ask_and_cannot_approve_or_read() {
    if !require(rustix::process::geteuid().is_root(), "root") || require_program("systemd-sysusers").is_none() {
        return;
    }
    let Some(host) = Host::builder().start() else { return };
    let mut installed = Installed::new();
    fs::create_dir(installed.path("etc")).unwrap();
    succeeds(installed.installer().arg("--service"));
    let accounts = fs::read_to_string(installed.path("etc/passwd")).unwrap();
    assert!(accounts.lines().any(|line| line.starts_with(&format!("{}:", installed.unit_says("User")))), "{accounts}");
    let credential = installed.unit_says("LoadCredential");
    let (name, key_file) = credential.split_once(":/").unwrap();
    let key = fs::read(installed.path(key_file)).unwrap();
    succeeds(installed.installer().arg("--service"));
    assert_eq!(fs::read(installed.path(key_file)).unwrap(), key);
    assert_eq!(fs::metadata(installed.path(key_file)).unwrap().mode() & 0o777, 0o640);

    // What systemd does for the unit.
    let (home, credentials) = (installed.gateway.home(), installed.gateway.path("credentials"));
    own_directory(&home, SERVICE);
    own_directory(&credentials, SERVICE);
    fs::set_permissions(&credentials, Permissions::from_mode(0o500)).unwrap();
    fs::write(credentials.join(name), key).unwrap();
    let start = installed.unit_says("ExecStart");
    let mut serve = installed.run_as(SERVICE, &start.split(' ').skip(1).collect::<Vec<_>>());
    serve.env("CREDENTIALS_DIRECTORY", &credentials);
    installed.gateway.serve_with(serve);
    assert!(!home.join("secret.key").exists());

    installed.gateway.connect("web", &host, "ask");
    let agent = installed.gateway.add_agent("coder");
    let action = json!({"action": "ssh", "thinking": "a test", "properties": [
        {"name": "host", "value": "web"}, {"name": "command", "value": "echo ran | tee count"},
    ]});
    let mut asking = installed.run_as(AGENT, &["action"]);
    asking.env("SSHLEDGER_URL", installed.gateway.url()).env("SSHLEDGER_TOKEN", &agent.token);
    asking.stdin(fs::File::open(installed.gateway.write("action", action.to_string())).unwrap());
    let asking = asking.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let waiting = installed.gateway.wait_for_pending();

    for arguments in [&["approve", id(&waiting)][..], &["rule", "add", "allow", "*"], &["user", "link"], &["history"]] {
        let said = fails(installed.run_as(AGENT, arguments).env("SSHLEDGER_TOKEN", &agent.token));
        assert!(said.contains("cannot use the home"), "{arguments:?}: {said}");
    }
    let environment = format!("/proc/{}/environ", installed.gateway.pid()).into();
    for file in installed.gateway.files().into_iter().chain([installed.path(key_file), environment]) {
        let said = fails(Command::new("cat").arg(&file).env("LC_ALL", "C").uid(AGENT).gid(AGENT));
        assert!(said.contains("Permission denied"), "{said}");
    }
    let console = agent.http.get(installed.gateway.url()).bearer_auth(&agent.token).send().unwrap();
    assert_says(console.headers()["location"].to_str().unwrap(), "/sign-in");
    assert!(!host.home().join("count").exists());

    succeeds(&mut installed.run_as(SERVICE, &["approve", id(&waiting)]));
    let result: Value = serde_json::from_slice(&asking.wait_with_output().unwrap().stdout).unwrap();
    assert_fields(&result, json!({"status": "done", "stdout": "ran\n"}));
    assert_eq!(installed.gateway.events("approved")[0]["body"]["by"]["uid"], SERVICE);

    installed.gateway.stop();
    let key_file = credentials.join(name);
    let change = ["rule", "add", "allow", "ls", "--secret-key-file", key_file.to_str().unwrap()];
    assert!(fails(&mut installed.command(&change)).contains("sudo -u '#61100'"));
    succeeds(&mut installed.run_as(SERVICE, &change));
    assert_eq!(installed.row(&["verify"])["ok"], true);
}

/// `cargo install --git` looks at every `Cargo.toml` in the repository, and gives up if several have programs.
#[test]
fn no_package_stands_outside_the_workspace_or_has_a_second_program() {
    if !require(in_repository(".git").exists(), "a git checkout") {
        return;
    }
    let at_top = |program: &str, arguments: &[&str]| {
        succeeds(Command::new(program).args(arguments).current_dir(in_repository("")))
    };
    let metadata = at_top(env!("CARGO"), &["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let targets = packages.iter().flat_map(|package| package["targets"].as_array().unwrap());
    let programs: Vec<_> = targets.filter(|target| target["kind"][0] == "bin").map(|target| &target["name"]).collect();
    assert_eq!(programs, ["sshledger"]);
    assert_eq!(at_top("git", &["ls-files", "*Cargo.toml"]).lines().count(), packages.len());
}
