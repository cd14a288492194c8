//! The outside programs that `scripts/test` installs under `target/tools`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{Gateway, Value, require};

pub fn in_repository(path: &str) -> PathBuf {
    let mut packages = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    packages.find(|package| package.join("Cargo.lock").exists()).unwrap().join(path)
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}: {stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

/// None, and a loud skip, if it is not installed.
pub fn tool(path: &str) -> Option<PathBuf> {
    let path = in_repository("target/tools").join(path);
    require(path.exists(), &format!("{}, which scripts/test installs", path.display())).then_some(path)
}

pub fn python(script: &str) -> Option<Command> {
    let mut python = Command::new(tool("venv/bin/python")?);
    python.arg(in_repository(script));
    Some(python)
}

/// What the independent verifier says of a home's log, given this key and these receipts.
pub fn python_verdict(gateway: &Gateway, key: &str, receipts: &[&str]) -> Option<Value> {
    let files = [
        gateway.write("verifier-key", key),
        gateway.write("verifier-checkpoint", gateway.cli(&["checkpoint"])),
        gateway.write("verifier-events", gateway.cli(&["events", "--raw"])),
    ];
    let output = python("tests/verifier/verify.py")?.args(files).args(receipts).output().unwrap();
    let verdict: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(verdict["ok"], output.status.success());
    Some(verdict)
}

/// What the independent verifier says of a home's approvals and cosignatures.
pub fn python_signatures(gateway: &Gateway, signers: &str, witnesses: &[&str]) -> Option<Value> {
    let files = [
        gateway.write("verifier-key", gateway.cli(&["key"])),
        gateway.write("verifier-checkpoint", gateway.cli(&["checkpoint"])),
        gateway.write("verifier-events", gateway.cli(&["events", "--raw"])),
        gateway.write("verifier-signers", signers),
    ];
    let output = python("tests/verifier/verify_signatures.py")?.args(files).args(witnesses).output().unwrap();
    Some(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}
