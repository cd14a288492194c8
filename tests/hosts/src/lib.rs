//! Real SSH servers on loopback, for tests. Every failure here is a panic.
//!
//! ```ignore
//! let Some(host) = Host::builder().config("MaxSessions 2").start() else { return };
//! ```
//!
//! With root, a server runs in a mount namespace of its own, where private account files hold the user `tester`.
//! Without, it lets the present user in by key, and a host that needs more is skipped.

mod builder;
mod host;
mod keys;
mod machine;
mod processes;
mod relay;

use std::{
    io::Write,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

pub use builder::{Builder, LoginShell};
pub use host::Host;
pub use keys::{KeyPair, KeyType};
pub use machine::PASSWORD;
pub use processes::status_mib;
pub use relay::Relay;

/// The shells that a connection can have, as far as Debian has them. `scripts/test` installs them.
pub const SHELLS: &[&str] = &["bash", "dash", "zsh", "mksh", "ksh93", "yash", "busybox sh"];

/// Whether the test can go on. If not, says so past the harness's capture; with `CI=true` it fails instead.
#[must_use]
pub fn require(met: bool, what: &str) -> bool {
    if !met {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {what}, and CI skips nothing");
        let thread = std::thread::current();
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: it needs {what}", thread.name().unwrap_or("a test"));
    }
    met
}

/// The path of a program, or a skip as by [`require`].
pub fn require_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    let found = directories.map(|directory| directory.join(name)).find(|path| path.is_file());
    require(found.is_some(), &format!("the program `{name}`")).then_some(found?)
}

/// Blocks until the condition holds, and panics if a minute is not enough.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The standard output of a command that must succeed.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
