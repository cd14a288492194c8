//! A gateway on a throw-away home, and the ways to talk to it.

mod agent;
mod forge;
mod gateway;
mod long_log;
mod person;
pub mod provider;
mod s3;
pub mod services;
mod ssh_client;
mod terminal;
mod tools;
mod witness;

pub use agent::Agent;
pub use forge::{Event, marker};
pub use gateway::{Gateway, binary};
pub use long_log::*;
pub use person::{Browser, PERSONS_PASSWORD, http_client};
pub use s3::{S3, elements};
pub use serde_json::{Value, json};
pub use ssh_client::SshClient;
pub use sshledger_test_hosts::{Host, PASSWORD, require, require_program, wait_until};
pub use terminal::Terminal;
pub use tools::{in_repository, python, python_signatures, python_verdict, succeeds, tool};
pub use witness::Witness;

/// A running gateway with a trusted connection `web` to a real sshd, and an agent `coder`.
pub struct Scene {
    pub gateway: Gateway,
    pub host: Host,
    pub agent: Agent,
}

impl Scene {
    /// None if this machine cannot run the host.
    pub fn new(mode: &str) -> Option<Self> {
        Some(Self::on(Host::builder().start()?, mode))
    }

    pub fn on(host: Host, mode: &str) -> Self {
        let gateway = Gateway::start();
        gateway.connect("web", &host, mode);
        let agent = gateway.add_agent("coder");
        Self { gateway, host, agent }
    }

    /// In mode `ask`, with calls that return `awaiting_approval` at once.
    pub fn asking() -> Option<Self> {
        Self::new("ask").inspect(|scene| drop(scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"])))
    }

    /// With a stored sudo password, and calls that return `awaiting_approval` at once.
    pub fn with_sudo(mode: &str) -> Option<Self> {
        let scene = Self::on(Host::builder().sudo().start()?, mode);
        scene.gateway.cli_with_input(&["connection", "sudo-password", "web"], PASSWORD);
        scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
        Some(scene)
    }

    /// The content of a file in the host account's home, or nothing if there is none.
    pub fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.host.home().join(name)).unwrap_or_default()
    }
}

/// Checks the fields that `expected` names, and no others.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[name], value, "`{name}` of {:.2000}", actual.to_string());
    }
}

/// Checks that a result is an error with this code, whose sentence holds `text`.
#[track_caller]
pub fn assert_refused(result: &Value, code: &str, text: &str) {
    assert_fields(result, json!({"isError": true, "code": code}));
    assert!(result["error"].as_str().unwrap().contains(text), "{result}");
}

#[track_caller]
pub fn assert_says(said: impl AsRef<str>, text: &str) {
    assert!(said.as_ref().contains(text), "`{text}` is not in: {:.4000}", said.as_ref());
}

pub fn id(result: &Value) -> &str {
    result["callId"].as_str().unwrap_or_else(|| panic!("no callId in {result}"))
}

/// How much a test does: `long` with `SSHLEDGER_LONG=1`, and otherwise `short`.
pub fn extent<T>(short: T, long: T) -> T {
    if std::env::var("SSHLEDGER_LONG").is_ok_and(|value| value == "1") { long } else { short }
}

/// Shows a measurement past the harness's capture.
pub fn report(figures: &str) {
    use std::io::Write;

    let _ = writeln!(std::io::stderr(), "{}: {figures}", std::thread::current().name().unwrap());
}
