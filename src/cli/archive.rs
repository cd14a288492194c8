//! `archive`.

use std::path::PathBuf;

use anyhow::bail;
use sshledger_admin::{
    operator::{ArchiveSpec, ArchiveView},
    requests,
};
use sshledger_events::Location;

use super::{
    Context, Reported,
    bucket::{Access, Bucket},
    output,
    output::{note, or_blank, visible},
};
use crate::control::DoorError;

const NONE_YET: &str = "There are no archives. Add one with `sshledger archive add s3://BUCKET/PREFIX`.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the whole log there, and go on as it grows
    Add {
        /// s3://BUCKET/PREFIX, or a directory
        address: PathBuf,
        /// What this gateway is called there, which cannot be changed later [default: taken from the name of its log]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        bucket: Bucket,
    },
    /// List the archives, and how far behind each is
    List,
    /// Copy what is left now, and wait for it; also on a stopped home
    Sync {
        /// Its id or its address [default: all]
        archive: Option<String>,
    },
    /// Replace a bucket's credentials
    Credentials {
        /// Its id or its address, if there are several
        archive: Option<String>,
        #[command(flatten)]
        access: Access,
    },
    /// Stop copying there; what it has stays
    Remove {
        /// Its id or its address, if there are several
        archive: Option<String>,
    },
}

impl Command {
    pub(super) fn run(self, context @ Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add { address, name, bucket } => {
                let (location, credentials) = bucket.open(&address)?;
                let added: ArchiveView = door.ask(requests::AddArchive(ArchiveSpec { location, name, credentials }))?;
                out.done(&added, &format!("Added the archive {}: {}", added.status.id, added.status.address))?;
                if !added.gateway_is_running {
                    note("The log is copied once the gateway runs, or with `sshledger archive sync`.");
                }
                note(
                    "It gets no keys or credentials. Back up secrets/ and secret.lock or secret.key from the home, and keep `sshledger key` elsewhere.",
                );
            }
            Self::List => list(context)?,
            Self::Sync { archive } => sync(context, archive)?,
            Self::Credentials { archive, access } => {
                let ArchiveView { status, location, .. } = door.ask(requests::ShowArchive(archive))?;
                if matches!(location, Location::Directory { .. }) {
                    bail!("this archive is a directory, and has no credentials");
                }
                let operation = requests::SetArchiveCredentials(status.id.to_string(), access.credentials(&location)?);
                out.done(&door.ask::<ArchiveView>(operation)?, &format!("{location} takes the new credentials."))?;
            }
            Self::Remove { archive } => {
                let removed: ArchiveView = door.ask(requests::RemoveArchive(archive))?;
                let (address, lag) = (&removed.status.address, removed.status.lag_events);
                let lacks = or_blank((lag > 0).then(|| format!(", and lacks the last {lag} events")));
                out.done(&removed, &format!("Removed the archive. What is in {address} stays{lacks}."))?;
            }
        }
        Ok(())
    }
}

fn list(Context { door, out }: &Context) -> anyhow::Result<()> {
    let archives: Vec<ArchiveView> = door.list(requests::ListArchives)?;
    out.table(&archives, NONE_YET, ["ARCHIVE", "ADDRESS", "GATEWAY", "STATE", "BEHIND BY", "CHECKPOINT"], |view| {
        let status = &view.status;
        let lag = (status.lag_events > 0).then(|| format!("{} events, {} s", status.lag_events, status.lag_seconds));
        [
            status.id.to_string(),
            view.location.to_string(),
            view.gateway.clone(),
            status.state().into(),
            lag.unwrap_or_else(|| "nothing".into()),
            status.anchor.as_ref().map_or("none yet".into(), |anchor| output::time(anchor.at)),
        ]
    })?;
    for status in archives.iter().map(|view| &view.status).filter(|_| !out.json) {
        if let Some(trouble) = &status.trouble {
            note(&visible(&format!("{}, since {}: {}", status.id, output::time(trouble.since), trouble.error)));
        }
    }
    Ok(())
}

/// One that fails does not keep the others waiting for another try.
fn sync(Context { door, out }: &Context, wanted: Option<String>) -> anyhow::Result<()> {
    let archives: Vec<ArchiveView> = match wanted {
        Some(one) => vec![door.ask(requests::ShowArchive(Some(one)))?],
        None => door.list(requests::ListArchives)?,
    };
    if archives.is_empty() {
        bail!(NONE_YET);
    }
    let mut all_done = true;
    for ArchiveView { status, .. } in archives {
        match door.ask::<ArchiveView>(requests::SyncArchive(status.id.to_string())) {
            Ok(view) => out.done(&view, &format!("{} has all {} events.", status.address, view.status.next))?,
            Err(error @ (DoorError::Refused(_) | DoorError::RefusedByGateway(_))) => {
                note(&visible(&format!("sshledger: the archive {} is not up to date: {error}", status.id)));
                all_done = false;
            }
            Err(error) => return Err(error.into()),
        }
    }
    if all_done { Ok(()) } else { bail!(Reported) }
}
