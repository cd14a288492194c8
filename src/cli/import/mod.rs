//! `connection import`. Files are read here, as the person who asks; the gateway is given only what they say.

mod axle;
mod identity;
mod known_hosts;
mod openssh;
mod ssh_config;
mod upload;

use std::path::PathBuf;

use anyhow::{Context as _, bail};

use self::identity::Identities;
pub use self::upload::read_upload;
use super::{
    Context, input,
    output::{note, visible},
};
use crate::{
    address::address,
    control::Operation,
    gateway::operator::{ImportOutcome, ImportResult, ImportedHost},
};

const MOST_HOSTS: usize = 5000;
/// So many, with their keys, fit into one request to the gateway.
const HOSTS_AT_ONCE: usize = 200;

#[derive(clap::Args)]
pub struct Import {
    /// An OpenSSH client config, such as ~/.ssh/config, or an .axle file
    file: PathBuf,
    /// Give this tag to the connections that are added; may be repeated
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Read a passphrase for the encrypted keys from standard input
    #[arg(long)]
    passphrase_stdin: bool,
}

/// What a file holds. A jump host comes before the hosts behind it.
#[derive(Default)]
struct Found {
    hosts: Vec<ImportedHost>,
    skipped: Vec<ImportResult>,
}

impl Import {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let text = input::text_file(&self.file)?;
        let mut identities = Identities::new(self.passphrase_stdin.then(|| input::secret("Passphrase")).transpose()?);
        let is_axle = text.trim_start().starts_with(['{', '['])
            || text.contains("\"skill_configs\"")
            || self.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("axle"));
        let read = if is_axle { axle::read } else { ssh_config::read };
        let Found { mut hosts, skipped } = read(&self.file, &text, &mut identities)
            .with_context(|| format!("cannot import {}", self.file.display()))?;
        hosts.iter_mut().for_each(|host| host.tags.clone_from(&self.tag));

        let mut results: Vec<ImportResult> = Vec::new();
        for some in hosts.chunks(HOSTS_AT_ONCE) {
            results.extend(context.door.list(Operation::ImportConnections(some.to_vec()))?);
        }
        results.extend(skipped);
        for result in &results {
            context.out.show(result, describe)?;
        }
        let imported = || results.iter().filter(|result| result.outcome != ImportOutcome::Skipped);
        if imported().next().is_none() {
            bail!("{} has no host that can be imported", self.file.display());
        }
        if imported().any(|result| !result.host_key_trusted) {
            note("To check a host key that is not trusted: sshledger connection trust NAME");
        }
        if imported().any(|result| result.login.as_deref() == Some("none")) {
            note("To give a connection a login: sshledger connection edit NAME --key FILE");
        }
        Ok(())
    }
}

fn check_count(hosts: usize) -> anyhow::Result<()> {
    if hosts > MOST_HOSTS {
        bail!("it names {hosts} hosts, and the limit is {MOST_HOSTS}. Split the file");
    }
    Ok(())
}

fn describe(result: &ImportResult) -> String {
    let mut text = format!("{:<10}{}", result.outcome.word(), visible(&result.name));
    if let (Some(user), Some(host), Some(port), Some(login)) = (&result.user, &result.host, result.port, &result.login)
    {
        let jump = result.jump.as_ref().map(|jump| format!(" via {jump}")).unwrap_or_default();
        let trust = if result.host_key_trusted { "trusted" } else { "not trusted" };
        text += &visible(&format!(": {}{jump}, login {login}, host key {trust}", address(user, host, port)));
    }
    text.extend(result.notes.iter().map(|note| format!("\n{:10}{}", "", visible(note))));
    text
}
