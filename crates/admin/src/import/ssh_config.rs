//! The hosts of an OpenSSH client config, with a connection for each jump host on the way to them.

use std::{collections::HashSet, path::Path};

use anyhow::{Context, bail, ensure};

use super::{
    Found, Identities, check_count, known_hosts,
    openssh::{Config, Entry, Resolved},
};
use crate::operator::{ImportResult, ImportedHost, LoginChange};

const MOST_JUMPS: usize = 7;

struct Reading<'a> {
    config: &'a Config,
    entries: &'a [Entry],
    identities: &'a mut Identities,
    hosts: Vec<ImportedHost>,
}

pub fn read(file: &Path, text: &str, identities: &mut Identities) -> anyhow::Result<Found> {
    let config = Config::new(file, text)?;
    let entries = config.entries()?;
    let patterns = entries.iter().flat_map(|entry| &entry.patterns);
    let mut seen = HashSet::new();
    let named: Vec<&String> =
        patterns.filter(|name| *name != "*" && !name.starts_with('!') && seen.insert(*name)).collect();
    check_count(named.len())?;

    let mut reading = Reading { config: &config, entries: &entries, identities, hosts: Vec::new() };
    let mut skipped = Vec::new();
    for alias in named {
        let why = match reading.alias(alias) {
            Ok(name) if name == *alias => continue,
            Ok(name) => format!("it is another name for {name}"),
            Err(why) => format!("{why:#}"),
        };
        skipped.push(ImportResult::skipped(alias.clone(), why));
    }
    Ok(Found { hosts: reading.hosts, skipped })
}

impl Reading<'_> {
    /// Gives the name of the connection that stands for the alias.
    fn alias(&mut self, alias: &str) -> anyhow::Result<String> {
        ensure!(!alias.contains(['*', '?']), "it is a pattern; its options hold for the hosts that it matches");
        let resolved = self.config.resolve(&[], alias)?;
        ensure!(
            self.entries_of(alias).any(|entry| resolved.uses(entry)),
            "ssh does not use this entry. Move its Include above the first Host line"
        );
        ensure!(resolved.get("user") != Some("git"), "its user is `git`, which has no shell");
        let jump = self.jump_of(&resolved, 0)?;
        self.add(alias, alias, &resolved, jump)
    }

    fn entries_of(&self, alias: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.patterns.iter().any(|pattern| pattern == alias))
    }

    /// As in ssh, the first hop is reached in its own way, and each further one through the hop before it.
    fn jump_of(&mut self, resolved: &Resolved, depth: usize) -> anyhow::Result<Option<String>> {
        let hops = match (resolved.get("proxyjump"), resolved.get("proxycommand")) {
            (Some(hops), _) => hops,
            (None, Some(command)) => jump_in(command).context("its ProxyCommand is more than `ssh -W %h:%p HOST`")?,
            (None, None) => return Ok(None),
        };
        ensure!(depth < MOST_JUMPS, "its jump hosts form a circle, or are more than {MOST_JUMPS}");
        hops.split(',').try_fold(None, |before, hop| {
            let added = self.hop(hop.trim_start_matches("ssh://"), before, depth + 1).map(Some);
            if depth == 0 { added.with_context(|| format!("its jump host {hop}")) } else { added }
        })
    }

    /// `hop` is `[USER@]HOST[:PORT]`. It keeps the host's name only if it means the same as that name does alone.
    fn hop(&mut self, hop: &str, before: Option<String>, depth: usize) -> anyhow::Result<String> {
        let (user, place) = hop.rsplit_once('@').map_or((None, hop), |(user, place)| (Some(user), place));
        let with_port = place.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        let (host, port) = with_port.map_or((place, None), |(host, port)| (host, Some(port)));
        let host = host.trim_matches(['[', ']']);
        let options: Vec<&str> =
            user.iter().flat_map(|user| ["-l", user]).chain(port.iter().flat_map(|port| ["-p", port])).collect();
        let alone = self.config.resolve(&[], host)?;
        let resolved = if options.is_empty() { alone.clone() } else { self.config.resolve(&options, host)? };

        let mut name =
            if resolved.address() == alone.address() { host.to_owned() } else { hop.replace(['[', ']'], "") };
        if !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            name.insert_str(0, "jump-");
        }
        let jump = match before {
            None => self.jump_of(&resolved, depth)?,
            Some(before) => {
                if resolved.get("proxyjump") != Some(&before) {
                    name += &format!("-via-{before}");
                }
                Some(before)
            }
        };
        self.add(&name, host, &resolved, jump)
    }

    fn add(&mut self, name: &str, alias: &str, resolved: &Resolved, jump: Option<String>) -> anyhow::Result<String> {
        let Some((user, address, port)) = resolved.address() else { bail!("ssh gave no address for it") };
        let shares_a_line = |other: &String| self.entries_of(name).any(|entry| entry.patterns.contains(other));
        let is_same = |known: &&ImportedHost| {
            (&*known.user, &*known.host, known.port, &known.jump) == (user, address, port, &jump)
                && (known.name == name || shares_a_line(&known.name))
        };
        if let Some(known) = self.hosts.iter().find(is_same) {
            return Ok(known.name.clone());
        }
        let mut host = ImportedHost {
            name: name.into(),
            user: user.into(),
            host: address.into(),
            port,
            jump,
            ..Default::default()
        };
        self.choose_login(&mut host, alias, resolved);
        if resolved.get("revokedhostkeys").is_some() {
            host.notes.push("known_hosts was not used, since RevokedHostKeys may overrule it".into());
        } else {
            known_hosts::look_up(&mut host, resolved.get("hostkeyalias"), &resolved.known_hosts_files());
        }
        self.hosts.push(host);
        Ok(name.into())
    }

    /// ssh tries every key, and a connection has one: the first that can be opened, or else the SSH agent.
    fn choose_login(&mut self, host: &mut ImportedHost, alias: &str, resolved: &Resolved) {
        if resolved.get("pubkeyauthentication") == Some("false") {
            return;
        }
        let (named, certificates) = (resolved.files("identityfile", alias), resolved.files("certificatefile", alias));
        let keys: Vec<_> = named.iter().filter(|file| named.len() == 1 || file.exists()).collect();
        for (index, file) in keys.iter().enumerate() {
            match self.identities.log_in(host, file, None, &certificates) {
                Ok(()) if index + 1 == keys.len() => return,
                Ok(()) => return host.notes.push(format!("of several keys, it uses {}", file.display())),
                Err(why) => host.notes.push(why.to_string()),
            }
        }
        let has_agent = std::env::var_os("SSH_AUTH_SOCK").is_some_and(|socket| !socket.is_empty());
        if resolved.get("identityagent").map_or(has_agent, |agent| agent != "none") {
            host.login = Some(LoginChange::Agent);
            host.notes.push("it logs in through the SSH agent at the gateway's SSH_AUTH_SOCK".into());
        }
    }
}

/// The host in the `ProxyCommand` that people wrote before there was `ProxyJump`.
fn jump_in(command: &str) -> Option<&str> {
    match command.split_whitespace().filter(|word| *word != "-q").collect::<Vec<_>>()[..] {
        ["ssh", "-W", "%h:%p", host] | ["ssh", host, "-W", "%h:%p"] => Some(host),
        _ => None,
    }
}
