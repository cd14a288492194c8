//! Reading the hosts out of an OpenSSH client config or an `.axle` file.

mod axle;
mod identity;
mod known_hosts;
mod logins;
mod openssh;
mod ssh_config;
mod upload;

use std::path::Path;

use anyhow::bail;
use sshledger_ledger::Secret;

use self::identity::Identities;
pub use self::{openssh::Entry, upload::read_upload};
use crate::operator::{ImportResult, ImportedHost};

const MOST_HOSTS: usize = 5000;

/// What a file holds. A jump host comes before the hosts behind it.
#[derive(Default)]
pub struct Found {
    pub hosts: Vec<ImportedHost>,
    pub skipped: Vec<ImportResult>,
}

/// Asks a person for the passphrase of a key file.
type Ask = fn(&Path) -> Option<Secret>;

/// Also reads the key files that `file` names. `passphrase` is tried on each that is encrypted.
pub fn read(file: &Path, text: &str, passphrase: Option<Secret>, ask: Ask) -> anyhow::Result<Found> {
    let is_axle = text.trim_start().starts_with(['{', '['])
        || text.contains("\"skill_configs\"")
        || file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("axle"));
    let identities = &mut Identities::new(passphrase, ask);
    if is_axle {
        axle::read(file, text, identities)
    } else {
        ssh_config::read(&openssh::Config::before_system_wide(file, text)?, identities)
    }
}

fn check_count(hosts: usize) -> anyhow::Result<()> {
    if hosts > MOST_HOSTS {
        bail!("it names {hosts} hosts, and the limit is {MOST_HOSTS}. Split the file");
    }
    Ok(())
}
