//! Mounts that only one test sees.

use std::{path::Path, process::Command, thread};

use crate::support::*;

const INSIDE: &str = "SSHLEDGER_TEST_HAS_ITS_OWN_MOUNTS";

/// Runs the present test again in a mount namespace, where a mount ends with the test. True for that second run.
pub fn has_its_own_mounts() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let can = Command::new("unshare").args(["--mount", "true"]).output().is_ok_and(|output| output.status.success());
    if require(can, "the right to make a mount namespace") {
        let mut again = Command::new("unshare");
        again.arg("--mount").arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
        let output = again.args(["--exact", thread::current().name().unwrap()]).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
        let own = format!("{}: ", thread::current().name().unwrap());
        said.lines().filter_map(|line| line.split_once(&own)).for_each(|(_, figures)| report(figures));
    }
    false
}

/// Otherwise the directory under it could not be removed.
pub fn unmount(directory: &Path) {
    let _ = Command::new("umount").args(["-n", "--lazy"]).arg(directory).output();
}
