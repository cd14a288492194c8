//! The hosts of an `.axle` file. No message here repeats a value, since the file holds passwords.

use std::path::Path;

use anyhow::{Context, bail};
use serde_json::Value;
use sshledger_ledger::Secret;

use super::{Found, Identities, check_count, identity::certificate_of, known_hosts};
use crate::{
    lenient::{field, from_home, text_field},
    operator::{ImportResult, ImportedHost, LoginChange},
};

const KNOWN_HOSTS: [&str; 2] = ["~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"];

pub fn read(file: &Path, text: &str, identities: &mut Identities) -> anyhow::Result<Found> {
    let root: Value = serde_json::from_str(text).context("it is not valid JSON")?;
    let skills = field(&root, "skill_configs").and_then(Value::as_array).context("it has no `skill_configs` list")?;
    let mut items = Vec::new();
    for skill in skills.iter().filter(|skill| text_field(skill, "skill").is_some_and(|name| is(&name, "ssh"))) {
        let listed = field(skill, "config_items").and_then(Value::as_array);
        items.extend(listed.context("its `ssh` skill has no `config_items` list")?);
    }
    check_count(items.len())?;
    let mut found = Found::default();
    for (index, item) in items.into_iter().enumerate() {
        let name = text_field(item, "name").map(|name| name.split_whitespace().collect::<Vec<_>>().join("-"));
        match host(name.clone(), item, file, identities) {
            Ok(host) => found.hosts.push(host),
            Err(why) => {
                let name = name.unwrap_or_else(|| format!("item {}", index + 1));
                found.skipped.push(ImportResult::skipped(name, format!("{why:#}")));
            }
        }
    }
    Ok(found)
}

fn host(name: Option<String>, item: &Value, file: &Path, identities: &mut Identities) -> anyhow::Result<ImportedHost> {
    let value = field(item, "value").filter(|value| value.is_object()).context("its `value` is not an object")?;
    let word = |name: &str| text_field(value, name).map(|text| text.trim().to_owned());
    let required = |name: &str| word(name).with_context(|| format!("it has no `{name}`"));
    let port = word("port").map_or(Some(22), |port| port.parse().ok().filter(|port| *port > 0));
    let mut host = ImportedHost {
        name: name.context("it has no `name`")?,
        user: required("user_name")?,
        host: required("host")?.trim_matches(['[', ']']).to_ascii_lowercase(),
        port: port.context("its `port` is not a number from 1 to 65535")?,
        ..ImportedHost::default()
    };
    let (auth_type, pass) = (required("auth_type")?, text_field(value, "pass").map(Secret::from));
    if is(&auth_type, "password") {
        host.notes.extend(pass.is_none().then(|| "its `pass` is empty".into()));
        host.login = pass.map(LoginChange::Password);
    } else if is(&auth_type, "key") {
        let key_file = file.parent().unwrap_or(file).join(from_home(&required("key_file")?));
        match identities.open(&key_file, pass) {
            Ok((login, fingerprint)) => {
                (host.login, host.certificate) = (Some(login), certificate_of(&key_file, &fingerprint, &[]));
            }
            Err(why) => host.notes.push(why.to_string()),
        }
    } else {
        bail!("its `auth_type` is neither `key` nor `password`");
    }
    known_hosts::look_up(&mut host, None, &KNOWN_HOSTS.map(from_home));
    Ok(host)
}

fn is(text: &str, word: &str) -> bool {
    text.trim().eq_ignore_ascii_case(word)
}
