//! `secret`.

use clap::Subcommand;
use sshledger_admin::{
    operator::{GivenSource, SecretName, SecretView},
    requests,
};
use sshledger_events::VaultEntry;

use super::{Context, input, output::note};

#[derive(Subcommand)]
pub enum Command {
    /// Store a secret, from a prompt or standard input, or say where it is read at each use
    #[command(group = clap::ArgGroup::new("place").required(true).args(["connection", "tag"]))]
    Set {
        #[command(flatten)]
        which: Which,
        /// Read it from this path of Vault's KV store, such as secret/shop; the prompt asks for the token
        #[arg(long, value_name = "PATH", requires = "field", requires = "vault_address")]
        vault: Option<String>,
        /// The field of Vault's entry
        #[arg(long, value_name = "NAME", requires = "vault")]
        field: Option<String>,
        /// Where Vault listens
        #[arg(long, value_name = "URL", env = "VAULT_ADDR", hide_env_values = true)]
        vault_address: Option<String>,
        /// Take what this shell command prints on the gateway's machine
        #[arg(long, value_name = "COMMAND", conflicts_with = "vault")]
        command: Option<String>,
    },
    /// List their names, places and sources
    List,
    /// Remove one
    Remove(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The name by which agents use it
    name: String,
    /// The connection that has it
    #[arg(long, value_name = "NAME", conflicts_with = "tag")]
    connection: Option<String>,
    /// Every connection with this tag has it
    #[arg(long)]
    tag: Option<String>,
}

impl From<Which> for SecretName {
    fn from(Which { name, connection, tag }: Which) -> Self {
        Self { name, connection, tag }
    }
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Set { which, vault, field, vault_address, command } => {
                let source = match (vault.zip(field).zip(vault_address), command) {
                    (Some(((path, field), address)), _) => GivenSource::Vault {
                        entry: VaultEntry { address, path, field },
                        token: input::secret("Vault token")?,
                    },
                    (None, Some(command)) => GivenSource::Command(command.into()),
                    (None, None) => GivenSource::Value(input::whole_secret("Value", door)?),
                };
                let set: SecretView = door.ask(requests::SetSecret(which.into(), source))?;
                let (name, place) = (&set.name, set.place());
                let usage = format!(r#"An agent uses it as "secrets": {{"VARIABLE": "{name}"}}"#);
                out.done(&set, &format!("Set the secret {name} on {place}. {usage}."))?;
                if set.connections.is_empty() {
                    note("Warning: no connection has it yet. Give one the tag with `sshledger connection edit`.");
                }
            }
            Self::List => {
                let if_empty = "No secrets. Add one with: sshledger secret set db --connection NAME";
                let row = |secret: &SecretView| [secret.name.clone(), secret.place(), secret.source.clone()];
                out.table(&door.list(requests::ListSecrets)?, if_empty, ["NAME", "ON", "SOURCE"], row)?;
            }
            Self::Remove(which) => {
                let removed: SecretView = door.ask(requests::RemoveSecret(which.into()))?;
                out.done(&removed, &format!("Removed the secret {} from {}.", removed.name, removed.place()))?;
            }
        }
        Ok(())
    }
}
