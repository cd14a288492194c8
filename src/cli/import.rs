//! `connection import`. Files are read here, as the person who asks; the gateway is given only what they say.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use sshledger_admin::{
    address::address,
    operator::{ImportOutcome, ImportResult},
    requests, text_file,
};
use sshledger_ledger::Secret;

use super::{
    Context, input,
    output::{note, visible},
};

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

impl Import {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let text = text_file(&self.file)?;
        let passphrase = self.passphrase_stdin.then(|| input::secret("Passphrase")).transpose()?;
        let found = sshledger_admin::import::read(&self.file, &text, passphrase, ask_for_passphrase);
        let sshledger_admin::import::Found { mut hosts, skipped } =
            found.with_context(|| format!("cannot import {}", self.file.display()))?;
        hosts.iter_mut().for_each(|host| host.tags.clone_from(&self.tag));

        let mut results: Vec<ImportResult> = Vec::new();
        for some in hosts.chunks(HOSTS_AT_ONCE) {
            results.extend(context.door.list(requests::ImportConnections(some.to_vec()))?);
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

fn ask_for_passphrase(file: &Path) -> Option<Secret> {
    let prompt = format!("Passphrase of {}, or Enter to go without", visible(&file.display().to_string()));
    std::io::stdin().is_terminal().then(|| input::secret(&prompt).ok())?
}
