//! Unchanged OpenSSH programs, and those built on them, through the gateway to a real sshd.

mod ansible;
mod commands;
mod sftp;
mod transfers;

use crate::support::*;

fn scene(mode: &str) -> Option<(Scene, SshClient)> {
    with_client(Scene::new(mode)?)
}

fn with_client(scene: Scene) -> Option<(Scene, SshClient)> {
    SshClient::of(&scene.agent).map(|client| (scene, client))
}

/// Oldest first.
fn history(gateway: &Gateway, tool: &str) -> Vec<Value> {
    let mut rows = gateway.rows(&["history", "--limit", "10000", "--tool", tool]);
    rows.sort_by_key(|row| row["requestedAt"].to_string());
    rows
}

fn last(gateway: &Gateway, tool: &str) -> Value {
    history(gateway, tool).pop().unwrap()
}
