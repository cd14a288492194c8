//! A file that came through the console. Its sender need not have this machine's account, so it runs nothing here, and
//! none of this machine's keys is read for it.

use std::path::Path;

use anyhow::bail;

use super::{Found, Identities, axle, openssh::Config, ssh_config};
use crate::operator::{ImportResult, ImportedHost};

const KEPT_KEYWORDS: [&str; 7] = ["host", "hostname", "hostkeyalias", "user", "port", "proxyjump", "proxycommand"];

/// Gives the hosts, and what was skipped.
pub fn read_upload(text: &str) -> anyhow::Result<(Vec<ImportedHost>, Vec<ImportResult>)> {
    let (text, identities) = (text.trim_start_matches('\u{feff}'), &mut Identities::out_of_reach());
    let Found { hosts, skipped } = if text.trim_start().starts_with(['{', '[']) {
        axle::read(Path::new("the file"), text, identities)?
    } else {
        ssh_config::read(&Config::alone(Path::new("the file"), &addresses_only(text)?)?, identities)?
    };
    Ok((hosts, skipped))
}

fn addresses_only(config: &str) -> anyhow::Result<String> {
    let mut kept = String::new();
    for (index, line) in config.lines().enumerate() {
        let keyword = line.trim_start().split([' ', '\t', '=']).next().unwrap_or_default().to_ascii_lowercase();
        if keyword.contains('"') || ["match", "include"].contains(&keyword.as_str()) {
            bail!("line {} can run commands or read files, so only `sshledger connection import` takes it", index + 1);
        }
        // A blank line in its place keeps the numbers in ssh's complaints right.
        kept += if KEPT_KEYWORDS.contains(&keyword.as_str()) { line } else { "" };
        kept.push('\n');
    }
    Ok(kept + "Host *\nPubkeyAuthentication no\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_keeps_only_addresses() {
        let kept = addresses_only("Host web\r\n  IdentityFile /etc/key\r\n  HOSTNAME=192.0.2.1\r\nKnownHostsCommand x")
            .unwrap();
        assert_eq!(kept, "Host web\n\n  HOSTNAME=192.0.2.1\n\nHost *\nPubkeyAuthentication no\n");
        for line in ["Match exec true", " \tinclude=other", "\"Match\" all"] {
            assert!(addresses_only(&format!("Host web\n{line}")).unwrap_err().to_string().starts_with("line 2"));
        }
    }
}
