//! What `known_hosts` files say of a host. `ssh-keygen` searches them, as it knows hashed names and wildcards.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, bail};
use sshledger_events::HostKey;
use sshledger_keys as keys;

use crate::operator::ImportedHost;

#[derive(Default)]
struct Listed {
    keys: Vec<HostKey>,
    revoked: Vec<String>,
}

/// Fills in the host's keys, or a note on why it has none. `alias` is a `HostKeyAlias`.
pub fn look_up(host: &mut ImportedHost, alias: Option<&str>, files: &[PathBuf]) {
    let Listed { mut keys, revoked } = match listed(host, alias, files) {
        Ok(listed) => listed,
        Err(why) => return host.notes.push(format!("known_hosts was not used: {why:#}")),
    };
    // The gateway keeps no list of revoked keys, so it would accept one that came with a certificate.
    let may_be_certified =
        |fingerprint: &String| !keys.iter().any(|key| key.authority && key.fingerprint == *fingerprint);
    let doubts_authorities = revoked.iter().any(may_be_certified);
    keys.retain(|key| {
        let objection = if revoked.contains(&key.fingerprint) {
            Some("known_hosts marks it @revoked")
        } else {
            (key.authority && doubts_authorities).then_some("it may have certified a key that is marked @revoked")
        };
        host.notes.extend(objection.map(|why| format!("{} is not trusted: {why}", key.fingerprint)));
        objection.is_none()
    });
    (host.host_keys, host.revoked) = (keys, revoked);
}

fn listed(host: &ImportedHost, alias: Option<&str>, files: &[PathBuf]) -> anyhow::Result<Listed> {
    let without_port = search(alias.unwrap_or(&host.host), files)?;
    if alias.is_some() || host.port == 22 {
        return Ok(without_port);
    }
    let mut listed = search(&format!("[{}]:{}", host.host, host.port), files)?;
    // An authority and a revocation hold for every port. The key of port 22 may be another server's.
    if listed.keys.is_empty() {
        listed.keys.extend(without_port.keys.into_iter().filter(|key| key.authority));
    }
    listed.revoked.extend(without_port.revoked);
    Ok(listed)
}

fn search(name: &str, files: &[PathBuf]) -> anyhow::Result<Listed> {
    let mut listed = Listed::default();
    for file in files.iter().filter(|file| file.is_file()) {
        let mut command = Command::new("ssh-keygen");
        let found = command.args(["-F", name, "-f"]).arg(file).stdin(Stdio::null()).output();
        let found = found.context("cannot run ssh-keygen")?;
        // 1 means that the host is not there.
        if !matches!(found.status.code(), Some(0 | 1)) {
            bail!("{}", String::from_utf8_lossy(&found.stderr).trim());
        }
        for line in String::from_utf8_lossy(&found.stdout).lines().filter(|line| !line.starts_with('#')) {
            let mut words = line.split_whitespace().peekable();
            let marker = words.next_if(|word| word.starts_with('@'));
            let key = keys::parse_host_key(&words.skip(1).collect::<Vec<_>>().join(" "), marker.is_some());
            match (marker, key) {
                (Some("@revoked"), Ok(key)) => listed.revoked.push(key.fingerprint),
                (Some("@revoked"), Err(_)) => bail!("{} has a @revoked line that is no plain key", file.display()),
                (None | Some("@cert-authority"), Ok(key)) if !listed.keys.contains(&key) => listed.keys.push(key),
                _ => {}
            }
        }
    }
    Ok(listed)
}
