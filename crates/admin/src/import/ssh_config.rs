//! The hosts of an OpenSSH client config, with a connection for each jump host on the way to them.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};

use super::{
    Found, Identities, check_count, known_hosts, logins,
    openssh::{Config, Entry, Resolved},
};
use crate::operator::{ImportResult, ImportedHost};

const MOST_JUMPS: usize = 7;
const PROXY_NOTE: &str = "the gateway runs its ProxyCommand, which `connection show` prints, as the gateway's user";

struct Reading<'a> {
    config: &'a Config,
    entries: &'a [Entry],
    identities: &'a mut Identities,
    hosts: Vec<ImportedHost>,
}

pub fn read(config: &Config, identities: &mut Identities) -> anyhow::Result<Found> {
    let entries = config.entries()?;
    let patterns = entries.iter().flat_map(|entry| &entry.patterns);
    let mut seen = HashSet::new();
    let named: Vec<&String> =
        patterns.filter(|name| *name != "*" && !name.starts_with('!') && seen.insert(*name)).collect();
    check_count(named.len())?;

    let mut reading = Reading { config, entries: &entries, identities, hosts: Vec::new() };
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
        let Some(hops) = resolved.get("proxyjump").or_else(|| jump_in(resolved.get("proxycommand")?)) else {
            return Ok(None);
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
        let proxy_command = resolved.get("proxycommand").filter(|_| jump.is_none()).map(str::to_owned);
        if let Some(command) = &proxy_command {
            ensure!(
                resolved.get("proxyusefdpass") != Some("yes"),
                "its ProxyCommand passes a socket back (ProxyUseFdpass). Use one that passes the bytes on"
            );
            ensure!(
                name == alias || !(command.contains("%n") || command.contains("%k")),
                "its ProxyCommand has %n or %k, which would stand for {name}. Give the jump host a Host entry of its own"
            );
        }
        let shares_a_line = |other: &String| self.entries_of(name).any(|entry| entry.patterns.contains(other));
        let is_same = |known: &&ImportedHost| {
            (&*known.user, &*known.host, known.port, &known.jump) == (user, address, port, &jump)
                && known.proxy_command == proxy_command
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
            notes: Vec::from_iter(proxy_command.as_ref().map(|_| PROXY_NOTE.into())),
            proxy_command,
            host_key_alias: resolved.get("hostkeyalias").map(str::to_owned),
            ..Default::default()
        };
        logins::choose(&mut host, alias, resolved, self.identities);
        if resolved.get("revokedhostkeys").is_some() {
            host.notes.push("known_hosts was not used, since RevokedHostKeys may overrule it".into());
        } else {
            known_hosts::look_up(&mut host, resolved.get("hostkeyalias"), &resolved.known_hosts_files());
        }
        self.hosts.push(host);
        Ok(name.into())
    }
}

/// The host in the `ProxyCommand` that people wrote before there was `ProxyJump`.
fn jump_in(command: &str) -> Option<&str> {
    match command.split_whitespace().filter(|word| *word != "-q").collect::<Vec<_>>()[..] {
        ["ssh", "-W", "%h:%p", host] | ["ssh", host, "-W", "%h:%p"] => Some(host),
        _ => None,
    }
}
