//! Reading a named secret that is a reference: from Vault's KV store, or from a command's output.
//!
//! An error here is recorded and shown to the agent, so none quotes an answer.

use std::{process::Stdio, time::Duration};

use reqwest::{StatusCode, header::HeaderValue};
use serde_json::Value;
use sshledger_events::VaultEntry;
use sshledger_http::outbound;
use sshledger_ledger::Secret;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

pub const SECRET_BYTES: usize = 64 * 1024;
const VAULT_ANSWER_BYTES: usize = 1 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SourceError {
    #[error("Vault's address must start with https://, or with http:// on this machine")]
    Address,
    #[error("Vault could not be reached, or its certificate is not trusted")]
    Unreachable,
    #[error("Vault refused the token, which may have expired or lack a policy for that path")]
    Refused,
    #[error("Vault has nothing at that path")]
    NoEntry,
    #[error("Vault answered with the status {0}")]
    Status(u16),
    #[error("Vault's entry has no such field")]
    NoField,
    #[error("its command could not be started")]
    NotStarted,
    #[error("its command failed ({0})")]
    Failed(String),
    #[error("it did not come within {} s", TIME_LIMIT.as_secs())]
    TimedOut,
    #[error("a secret must be text of 1 byte to {} KiB, without NUL", SECRET_BYTES / 1024)]
    Unfit,
}

impl SourceError {
    /// Whether a variable can hold the value.
    pub fn check(value: &str) -> Result<(), Self> {
        if (1..=SECRET_BYTES).contains(&value.len()) && !value.contains('\0') { Ok(()) } else { Err(Self::Unfit) }
    }
}

pub async fn read_vault(entry: &VaultEntry, token: &Secret) -> Result<Secret, SourceError> {
    let reading = async {
        // As `vault kv get` does. Any token that may read the path may ask this.
        let mount = ask_vault(entry, token, &format!("sys/internal/ui/mounts/{}", entry.path)).await?;
        let data = match mount["path"].as_str().filter(|_| mount["options"]["version"] == "2") {
            Some(root) => {
                let within = entry.path.strip_prefix(root).ok_or(SourceError::NoEntry)?;
                ask_vault(entry, token, &format!("{root}data/{within}")).await?["data"].clone()
            }
            None => ask_vault(entry, token, &entry.path).await?,
        };
        match &data[&entry.field] {
            Value::String(text) => fit(text),
            Value::Number(number) => fit(&number.to_string()),
            Value::Null => Err(SourceError::NoField),
            _ => Err(SourceError::Unfit),
        }
    };
    timeout(TIME_LIMIT, reading).await.map_err(|_| SourceError::TimedOut)?
}

/// The `data` of the answer.
async fn ask_vault(entry: &VaultEntry, token: &Secret, path: &str) -> Result<Value, SourceError> {
    let mut url = outbound::private_url(&entry.address).ok_or(SourceError::Address)?;
    url.path_segments_mut().map_err(|()| SourceError::Address)?.pop_if_empty().push("v1").extend(path.split('/'));
    let mut token = HeaderValue::from_str(token.expose().trim()).map_err(|_| SourceError::Refused)?;
    token.set_sensitive(true);
    let client = outbound::client(&url).build().map_err(|_| SourceError::Unreachable)?;
    let answer = client.get(url).header("X-Vault-Token", token).send().await.map_err(|_| SourceError::Unreachable)?;
    match answer.status() {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Err(SourceError::Refused),
        StatusCode::NOT_FOUND => return Err(SourceError::NoEntry),
        other => return Err(SourceError::Status(other.as_u16())),
    }
    let body = outbound::read_body(answer, VAULT_ANSWER_BYTES)
        .await
        .map_err(|_| SourceError::Unreachable)?
        .ok_or(SourceError::Unfit)?;
    let answer: Value = serde_json::from_slice(&body).map_err(|_| SourceError::NoEntry)?;
    Ok(answer["data"].clone())
}

/// Its output, without the line ends that close it, as in a shell's `$(…)`.
pub async fn read_command(command: &Secret) -> Result<Secret, SourceError> {
    let reading = async {
        // In the environment, so that the text is no process argument.
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", r#"eval "unset SSHLEDGER_SOURCE; $SSHLEDGER_SOURCE""#])
            .env("SSHLEDGER_SOURCE", command.expose());
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut child = shell.spawn().map_err(|_| SourceError::NotStarted)?;
        let (mut output, most) = (String::new(), SECRET_BYTES + "\r\n".len());
        let mut stdout = child.stdout.take().ok_or(SourceError::NotStarted)?.take(most as u64 + 1);
        if stdout.read_to_string(&mut output).await.map_err(|_| SourceError::Unfit)? > most {
            return Err(SourceError::Unfit);
        }
        match child.wait().await.map_err(|_| SourceError::NotStarted)? {
            status if status.success() => fit(output.trim_end_matches(['\r', '\n'])),
            status => Err(SourceError::Failed(status.to_string())),
        }
    };
    timeout(TIME_LIMIT, reading).await.map_err(|_| SourceError::TimedOut)?
}

fn fit(value: &str) -> Result<Secret, SourceError> {
    SourceError::check(value).map(|()| value.to_owned().into())
}
