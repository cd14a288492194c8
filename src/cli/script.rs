//! `script`.

use clap::Subcommand;
use sshledger_admin::{operator::ScriptView, requests};
use sshledger_policy as policy;

use super::{Context, output};

/// Enough to compare by eye. `--json` has the whole.
const SHA256_DIGITS: usize = 12;

#[derive(Subcommand)]
pub enum Command {
    /// List the standing approvals
    List,
    /// End a standing approval, by its id or the start of it
    Revoke {
        /// The standing approval's id, from `script list`
        id: String,
    },
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::List => out.table(
                &door.list::<ScriptView>(requests::ListScripts)?,
                "No standing approvals. Give one to a waiting script with: sshledger approve ID --standing",
                ["ID", "CONNECTION", "AS", "SCRIPT", "SHA-256", "BY", "UNTIL"],
                |script| {
                    [
                        script.id.to_string(),
                        script.connection.clone(),
                        if script.run_as.is_set() { script.run_as.account() } else { "the login".into() },
                        line(script),
                        script.sha256.chars().take(SHA256_DIGITS).collect(),
                        script.approved_by.clone(),
                        if script.applies { output::time(script.expires_at) } else { "the connection changed".into() },
                    ]
                },
            )?,
            Self::Revoke { id } => {
                let script: ScriptView = door.ask(requests::RevokeScript(id))?;
                out.done(&script, &format!("Revoked {}", describe(&script)))?;
            }
        }
        Ok(())
    }
}

pub fn describe(script: &ScriptView) -> String {
    let ScriptView { id, connection, expires_at, .. } = script;
    format!("standing approval {id}: `{}` on {connection}, until {}", line(script), output::time(*expires_at))
}

fn line(script: &ScriptView) -> String {
    let words = [&script.interpreter, &script.path].into_iter().chain(&script.args);
    words.map(|word| policy::quote(word)).collect::<Vec<_>>().join(" ")
}
