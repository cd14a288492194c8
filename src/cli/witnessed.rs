//! The witnesses that a verifier asks for, and what they say now. They are asked from here, and not by the gateway.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context as _, bail, ensure};
use sshledger_admin::{requests::inquiries, text_file};
use sshledger_events::{VerifierKey, WitnessKey};
use sshledger_replay::{Quorum, query::Outside};
use sshledger_witness::Client;

use super::{
    Usage,
    examining::keys_in,
    output::{note, visible},
};
use crate::control::Door;

#[derive(clap::Args)]
pub struct Witnessed {
    /// The key of a witness that must have cosigned, or a file with it; may be repeated
    #[arg(long, value_name = "VKEY")]
    witness: Vec<String>,
    /// Also ask that witness for its latest checkpoint, which shows a rollback; may be repeated
    #[arg(long, value_name = "URL")]
    witness_url: Vec<String>,
    /// A C2SP tlog-policy file with witnesses and a quorum; those with a URL are asked
    #[arg(long, value_name = "FILE", conflicts_with = "witness")]
    policy: Option<PathBuf>,
    /// Pass over the loss that a witness shows in this earlier epoch, to check the rest; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    known_loss: Vec<String>,
}

pub(super) fn witness_key(given: &str) -> anyhow::Result<WitnessKey> {
    Ok(keys_in(&[given.into()])?.parse()?)
}

impl Witnessed {
    pub(super) fn add_to(self, outside: &mut Outside, door: &Door) -> anyhow::Result<()> {
        let quorum = match &self.policy {
            Some(file) => text_file(file)?.parse::<Quorum>()?,
            None if self.witness.is_empty() && self.witness_url.is_empty() => return Ok(()),
            None if self.witness.is_empty() => {
                bail!(Usage("--witness-url needs that witness's key in --witness".into()))
            }
            None => {
                Quorum::all_of(keys_in(&self.witness)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
            }
        };
        let in_policy: Vec<_> = quorum.witnesses().filter_map(|(key, url)| Some((url?, Some(key)))).collect();
        let asked: Vec<_> = self.witness_url.iter().map(|url| (url, None)).chain(in_policy).collect();
        if !asked.is_empty() && door.bundle.is_some() && door.examination.archive.is_none() {
            note("A bundle ends where it was made, so no witness is asked what came later.");
        } else if !asked.is_empty() {
            // A log that cannot be read names none, and the verification then says why.
            let own = door.list::<String>(inquiries::Origins).unwrap_or_default();
            let is_known_loss = |origin: &str| self.known_loss.iter().any(|known| known.trim() == origin);
            if let Some(present) = own.last().filter(|origin| is_known_loss(origin)) {
                bail!(Usage(format!("{present} is the log's present epoch, so --known-loss would hide any rollback")));
            }
            let (origins, mut silent) = (origins(own, outside, &quorum), Vec::new());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            for (url, key) in asked {
                let is_its_own =
                    |note: &str| key.map_or_else(|| quorum.has_cosigned(note), |key| key.cosigned_at(note).is_some());
                match runtime
                    .block_on(latest_checkpoints(url, &origins, is_its_own))
                    .with_context(|| format!("the witness at {url}"))
                {
                    Ok(notes) => outside
                        .checkpoints
                        .extend(notes.into_iter().filter(|note| !note.lines().next().is_some_and(is_known_loss))),
                    Err(error) if key.is_none() => return Err(error),
                    Err(error) => {
                        note(&visible(&format!("Not counted is {error:#}")));
                        silent.extend(key);
                    }
                }
            }
            let advice = "To go by the cosignatures that come with the log, leave the URLs out of the policy";
            ensure!(
                quorum.is_met_by(|key| !silent.contains(&key)),
                "too few witnesses answered for the quorum. {advice}"
            );
        }
        outside.quorum = Some(quorum);
        Ok(())
    }
}

/// Those that the log names, and those of the keys that the person holds.
fn origins(own: Vec<String>, outside: &Outside, quorum: &Quorum) -> BTreeSet<String> {
    let keys = outside.key.iter().chain(&quorum.logs).flat_map(|keys| keys.split_whitespace());
    let of_keys = keys.filter_map(|key| key.parse::<VerifierKey>().ok()).map(|key| key.name().to_owned());
    own.into_iter().chain(of_keys).collect()
}

async fn latest_checkpoints(
    url: &str,
    origins: &BTreeSet<String>,
    is_its_own: impl Fn(&str) -> bool,
) -> anyhow::Result<BTreeSet<String>> {
    let (client, mut notes) = (Client::new(url)?, BTreeSet::new());
    for origin in origins {
        notes.extend(client.checkpoint(origin).await?);
        notes.extend(client.later_checkpoints(origin).await?);
    }
    ensure!(!notes.is_empty() || origins.is_empty(), "it serves no checkpoint of this log");
    ensure!(notes.iter().all(|note| is_its_own(note)), "its checkpoint is not cosigned with the given key");
    Ok(notes)
}
