//! `ssh-config` and `ssh-proxy`: what makes OpenSSH's programs go through the gateway.

use std::{io, os::fd::AsFd};

use anyhow::{Context as _, ensure};
use serde::Deserialize;
use serde_json::json;
use sshledger_mcp::client::Link;
use sshledger_policy::quote;
use tokio::{
    io::{BufReader, copy_buf},
    net::unix::pipe,
};

use super::{
    link::AsAgent,
    output::{self, note, visible},
};

const BUFFER_BYTES: usize = 256 * 1024;
/// Stands for every host in `known_hosts`, since the key is the gateway's.
const KEY_ALIAS: &str = "sshledger-gateway";

#[derive(clap::Args)]
pub struct Config {
    /// Put this before each connection's name, where a host of your own has the same
    #[arg(long, default_value = "")]
    prefix: String,
    #[command(flatten)]
    agent: AsAgent,
}

#[derive(clap::Args)]
pub struct Proxy {
    /// The connection's name
    connection: String,
    #[command(flatten)]
    agent: AsAgent,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    user: String,
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// No character of it means anything to OpenSSH or to a shell.
fn is_plain(text: &str, others: &str) -> bool {
    text.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter) || others.contains(letter))
}

impl Config {
    pub(super) fn run(self) -> anyhow::Result<()> {
        ensure!(is_plain(&self.prefix, ""), super::Usage("a prefix has letters, digits, `-`, `_` and `.`".into()));
        let link = self.agent.link()?;
        let (key, connections) =
            runtime()?.block_on(async { anyhow::Ok((link.ssh_host_key().await?, list(&link).await?)) })?;
        ensure!(is_plain(&key, " +/="), "the gateway's host key is malformed");
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        let start = [
            program.to_str().context("this program's path is not UTF-8")?,
            "ssh-proxy",
            "--url",
            self.agent.url.trim(),
        ];
        ensure!(!start.concat().contains(char::is_control), "this program's path or the URL has a control character");
        let proxy = start.map(quote).join(" ").replace('%', "%%");

        let mut text = "# Hosts behind sshledger. The agent's token must be in SSHLEDGER_TOKEN.\n".to_owned();
        if connections.is_empty() {
            note("This agent has no connections.");
        }
        for Listed { name, user } in connections {
            if !(is_plain(&name, "") && is_plain(&user, "@$+")) {
                note(&visible(&format!("Left out {name}: its account, {user}, cannot be written for OpenSSH.")));
                continue;
            }
            let prefix = &self.prefix;
            text += &format!(
                "
Host {prefix}{name}
    User {user}
    ProxyCommand {proxy} -- {name}
    HostKeyAlias {KEY_ALIAS}
    KnownHostsCommand /bin/echo {KEY_ALIAS} {key}
    UserKnownHostsFile /dev/null
    StrictHostKeyChecking yes
    SendEnv SSHLEDGER_REASON SSHLEDGER_WORK_SESSION SSHLEDGER_SESSION_LABEL
"
            );
        }
        Ok(output::bytes(text.as_bytes())?)
    }
}

async fn list(link: &Link) -> anyhow::Result<Vec<Listed>> {
    let (mut all, mut offset) = (Vec::new(), Some(0));
    while offset.is_some() {
        let mut page = link.call_as_action("list_connections", json!({"offset": offset})).await?;
        ensure!(page["error"].is_null(), "{}", page["error"].as_str().unwrap_or_default());
        offset = page["nextOffset"].as_u64();
        all.extend(serde_json::from_value::<Vec<Listed>>(page["connections"].take())?);
    }
    Ok(all)
}

impl Proxy {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let link = self.agent.link()?;
        runtime()?.block_on(async {
            let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?);
            let output = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?);
            let (input, mut output) = input
                .and_then(|input| Ok((input, output?)))
                .context("ssh starts this command, with pipes. Run `sshledger ssh-config`")?;
            let (from_gateway, mut to_gateway) = tokio::io::split(link.ssh(&self.connection).await?);
            let (mut input, mut from_gateway) =
                (BufReader::with_capacity(BUFFER_BYTES, input), BufReader::with_capacity(BUFFER_BYTES, from_gateway));
            // ssh itself says so if this ends too early.
            tokio::select! {
                _ = copy_buf(&mut input, &mut to_gateway) => Ok(()),
                _ = copy_buf(&mut from_gateway, &mut output) => Ok(()),
            }
        })
    }
}
