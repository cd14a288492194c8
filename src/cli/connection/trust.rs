//! `connection trust`.

use std::path::PathBuf;

use anyhow::{Context as _, bail};
use sshledger_admin::{
    operator::{ConnectionView, OfferedKey},
    requests, text_file,
};
use sshledger_events::HostKey;
use sshledger_keys as keys;

use crate::cli::{Context, input, output::note};

pub fn run(
    context: &Context,
    name: String,
    fingerprint: Option<String>,
    authority: Option<PathBuf>,
) -> anyhow::Result<()> {
    let (connection, key) = match authority {
        Some(file) => {
            let key = keys::parse_host_key(&text_file(&file)?, true).with_context(|| file.display().to_string())?;
            (context.door.ask(requests::ShowConnection(name))?, key)
        }
        None => {
            let OfferedKey { connection, offered } = context.door.ask(requests::FetchHostKey(name))?;
            match fingerprint {
                Some(expected) => compare(&offered, &expected)?,
                None if connection.host_keys.contains(&offered) => {}
                None => ask(&connection, &offered)?,
            }
            (connection, offered)
        }
    };
    let message = format!("{} is trusted with the key {}.", connection.name, key.fingerprint);
    if connection.host_keys.contains(&key) {
        return Ok(context.out.done(&connection, &message)?);
    }
    let trust =
        requests::Trust { connection: connection.name, address: (connection.host, connection.port), keys: vec![key] };
    Ok(context.out.done(&context.door.ask::<ConnectionView>(trust)?, &message)?)
}

fn compare(offered: &HostKey, expected: &str) -> anyhow::Result<()> {
    let digest =
        |fingerprint: &str| fingerprint.trim().rsplit(':').next().unwrap_or_default().trim_end_matches('=').to_owned();
    // It may be a whole line of `ssh-keygen -l`.
    let expected = expected.split_whitespace().find(|word| word.starts_with("SHA256:")).unwrap_or(expected);
    if digest(expected) != digest(&offered.fingerprint) {
        bail!(
            "the host offers the {} key {}, and not the one given. Nothing was trusted",
            algorithm(offered),
            offered.fingerprint
        );
    }
    Ok(())
}

fn ask(connection: &ConnectionView, offered: &HostKey) -> anyhow::Result<()> {
    for old in &connection.host_keys {
        note(&format!("The key has CHANGED. Trusted until now: {} {}", algorithm(old), old.fingerprint));
    }
    let role = if offered.authority { "a certificate from the authority" } else { "the key" };
    note(&format!(
        "{}:{} offers {role} {} {}",
        connection.host,
        connection.port,
        algorithm(offered),
        offered.fingerprint
    ));
    note("On the host, this lists its own: for key in /etc/ssh/ssh_host_*_key.pub; do ssh-keygen -lf \"$key\"; done");
    if !input::confirm("Trust it?")? {
        bail!("nothing was trusted. To trust a key without a question, give --fingerprint");
    }
    Ok(())
}

fn algorithm(key: &HostKey) -> &str {
    key.key.split(' ').next().unwrap_or_default()
}
