//! `action`: one JSON object in, one result out, for agents that have no MCP. It is an agent like any other.

mod calls;
pub(crate) mod payload;
mod transfer;

use std::{io, io::Read, path::PathBuf};

use serde_json::{Value, json};
use sshledger_admin::lenient;
use sshledger_mcp::client::LinkError;

use self::{
    calls::Calls,
    payload::{Operation, Payload, PayloadError},
};
use super::{
    Reported, Usage,
    link::AsAgent,
    output,
    output::{note, visible},
};

const INPUT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Action {
    #[command(flatten)]
    agent: AsAgent,
    /// Let a download replace a local file
    #[arg(long)]
    overwrite: bool,
}

/// What goes wrong on this side. The gateway's refusals are results.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("Standard input cannot be read as UTF-8 text: {0}.")]
    Input(io::Error),
    #[error("The action is over the limit of 1 MiB. Send less.")]
    TooLarge,
    #[error(transparent)]
    Payload(#[from] PayloadError),
    #[error("{0:#}. Ask the user to set this up.")]
    Setup(anyhow::Error),
    #[error("The local file {} cannot be {verb}: {cause}. Check `localPath`.", path.display())]
    Local { path: PathBuf, verb: &'static str, cause: io::Error },
    #[error("The local file {} exists, and was kept. Choose another `localPath`, or ask the user about --overwrite.", .0.display())]
    WouldOverwrite(PathBuf),
    #[error(
        "The link to the gateway broke, and the action was not sent again. It may have run: check before you repeat it."
    )]
    Broken,
    #[error(transparent)]
    Link(LinkError),
    #[error("The transfer did not go through: {0}. Send the action again.")]
    Transfer(String),
    #[error("Timed out after {0} seconds, and the transfer was ended. Raise `timeout`, up to 120.")]
    TimedOut(u64),
    #[error("Cancelled by a signal. Check what was done before you send the action again.")]
    Signalled,
}

impl From<LinkError> for Failure {
    fn from(error: LinkError) -> Self {
        if matches!(error, LinkError::Broken) { Self::Broken } else { Self::Link(error) }
    }
}

impl Failure {
    fn result(&self, call: Option<String>) -> Value {
        let (status, code) = match self {
            Self::Input(_) | Self::TooLarge | Self::Payload(_) => ("failed", "invalid_action"),
            Self::Setup(_) => ("failed", "not_set_up"),
            Self::Local { .. } => ("failed", "local_file"),
            Self::WouldOverwrite(_) => ("failed", "local_file_exists"),
            Self::Link(LinkError::Refused(_)) => ("failed", "gateway_refused"),
            Self::Broken | Self::Link(_) => ("failed", "gateway_unreachable"),
            Self::Transfer(_) => ("failed", "transfer_broken"),
            Self::TimedOut(_) => ("timed_out", "timed_out"),
            Self::Signalled => ("cancelled", "cancelled"),
        };
        json!({"callId": call, "status": status, "error": self.to_string(), "code": code})
    }
}

impl Action {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let object = read_object();
        let prompt = object.as_ref().ok().and_then(payload::prompt);
        let outcome = object.and_then(|object| {
            note(&visible(&payload::masked(&object).to_string()));
            self.carry_out(Payload::read(&object)?)
        });
        let mut result = outcome.as_ref().map_or_else(|failure| failure.result(None), Value::clone);
        if let Some(prompt) = prompt {
            result["sequential"] = json!({"prompt": prompt});
        }
        output::json(&result)?;
        match outcome {
            Err(wrong @ (Failure::Input(_) | Failure::TooLarge | Failure::Payload(_) | Failure::Setup(_))) => {
                Err(Usage(wrong.to_string()).into())
            }
            _ if result["status"] == "done" => Ok(()),
            _ => Err(Reported.into()),
        }
    }

    fn carry_out(&self, Payload { host, reason, timeout_sec, operation }: Payload) -> Result<Value, Failure> {
        let calls = Calls::new(self.agent.link().map_err(Failure::Setup)?, host, reason);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Failure::Setup(error.into()))?;
        // The local side is checked first, so that no one approves a transfer that cannot take place.
        Ok(match operation {
            Operation::Exec { command, max_output, allow_destructive } => {
                let arguments = json!({
                    "command": command, "timeoutSec": timeout_sec, "maxOutput": max_output, "allowDestructive": allow_destructive,
                });
                runtime.block_on(calls.attend(async { calls.start("exec", arguments).await.map(in_own_words) }))
            }
            Operation::Upload { local, remote } => {
                let source = transfer::Source::open(local)?;
                runtime.block_on(calls.attend(source.upload(&calls, remote, timeout_sec)))
            }
            Operation::Download { local, remote } => {
                let destination = transfer::Destination::prepare(local, self.overwrite)?;
                runtime.block_on(calls.attend(destination.download(&calls, remote, timeout_sec)))
            }
        })
    }
}

fn read_object() -> Result<Value, Failure> {
    let mut text = String::new();
    if io::stdin().take(INPUT_BYTES + 1).read_to_string(&mut text).map_err(Failure::Input)? as u64 > INPUT_BYTES {
        return Err(Failure::TooLarge);
    }
    Ok(payload::object(&text)?)
}

/// The gateway's advice speaks of parameters and tools that the action does not have.
fn in_own_words(mut result: Value) -> Value {
    let hint = match result["code"].as_str() {
        Some("timed_out") => "In this action, raise `timeout`, up to 120, or run the command in the background.",
        Some("command_inline_credential") => {
            "This action has no `env`. Let the command read the secret from a file on the host."
        }
        _ if result["truncated"] == true && result["hint"].is_null() => {
            "The output was cut. Raise `maxOutput`, or narrow the command."
        }
        _ => return result,
    };
    result["hint"] = hint.into();
    result
}
