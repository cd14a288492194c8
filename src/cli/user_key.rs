//! `user key`.

use std::path::Path;

use clap::Subcommand;
use sshledger_admin::{
    operator::{KeysView, NewPersonalKey, PersonView},
    requests, text_file,
};
use sshledger_signing::{KeyChange, Namespace, personal_key};

use super::{Context, input, output, signing::SignWith};
use crate::control::DoorError;

#[derive(Subcommand)]
pub enum Command {
    /// Add a key, after which each of the person's approvals must be signed
    ///
    /// If they have one already, it must sign for this one.
    Add {
        /// The person's name
        name: String,
        /// The public key's file, or its text
        #[arg(value_name = "FILE.pub")]
        key: String,
        /// It is the passkey with this id, as the account page says
        #[arg(long, value_name = "ID", allow_hyphen_values = true)]
        passkey: Option<String>,
        #[command(flatten)]
        signer: SignWith,
    },
    /// List keys and passkeys
    List {
        /// Only this person's
        name: Option<String>,
        /// As an allowed_signers file, for `verify --signers` and ssh-keygen
        #[arg(long, conflicts_with = "json")]
        signers: bool,
    },
    /// Remove a key, signed with that one or another of the person's
    Remove {
        /// The person's name
        name: String,
        /// Its fingerprint, or the start of that
        fingerprint: String,
        #[command(flatten)]
        signer: SignWith,
    },
    /// Remove all of a person's keys without their signature; this is an exception in `review`
    Reset {
        /// The person's name
        name: String,
    },
}

#[derive(serde::Serialize)]
struct Row {
    person: String,
    kind: &'static str,
    fingerprint: String,
    key: String,
}

impl Command {
    pub(super) fn run(self, context @ Context { door, out }: &Context) -> anyhow::Result<()> {
        let (done, view): (String, KeysView) = match self {
            Self::List { name, signers } => return list(context, name, signers),
            Self::Add { name, key, passkey, signer } => {
                let is_text = key.contains(" AAAA") && !Path::new(&key).exists();
                let key = personal_key(&if is_text { key } else { text_file(Path::new(&key))? }, passkey)?;
                let before: KeysView = door.ask(requests::ShowKeys(name.clone()))?;
                let sign = || signer.sign(Namespace::Key, &before.statement(&KeyChange::Add(&key)));
                let signature = if before.keys.is_empty() { None } else { sign()? };
                let new = NewPersonalKey { key: key.key, passkey: key.passkey, signature, ..Default::default() };
                let view = match door.ask(requests::AddKey(name.clone(), new.clone())) {
                    Err(DoorError::CodeRequired) => door.ask(requests::AddKey(
                        name,
                        NewPersonalKey { code: Some(input::secret("TOTP code")?), ..new },
                    ))?,
                    outcome => outcome?,
                };
                (format!("Added {}", key.fingerprint), view)
            }
            Self::Remove { name, fingerprint, signer } => {
                let before: KeysView = door.ask(requests::ShowKeys(name.clone()))?;
                let key = before.find(&fingerprint)?.fingerprint.clone();
                let signature = signer.sign(Namespace::Key, &before.statement(&KeyChange::Remove(&key)))?;
                (format!("Removed {key}"), door.ask(requests::RemoveKey { name, key, signature })?)
            }
            Self::Reset { name } => ("Removed all keys".into(), door.ask(requests::ResetKeys(name))?),
        };
        let demand = if view.keys.is_empty() {
            "need no signature now, unless a connection demands one"
        } else {
            "must be signed"
        };
        Ok(out.done(&view, &format!("{done}. The approvals of {} {demand}.", view.person))?)
    }
}

fn list(Context { door, out }: &Context, name: Option<String>, as_signers: bool) -> anyhow::Result<()> {
    let people = match name {
        Some(name) => vec![door.ask(requests::ShowKeys(name)).map(|view: KeysView| (view.person, view.keys))?],
        None => door.list::<PersonView>(requests::ListPeople)?.into_iter().map(|view| (view.name, view.keys)).collect(),
    };
    let mut rows = Vec::new();
    for (person, keys) in people {
        rows.extend(keys.into_iter().map(|key| {
            let kind = if key.passkey.is_some() { "passkey" } else { "ssh" };
            Row { person: person.clone(), kind, fingerprint: key.fingerprint, key: key.key }
        }));
    }
    if as_signers {
        return Ok(rows.iter().try_for_each(|row| output::line(&format!("{} {}", row.person, row.key)))?);
    }
    let if_empty = "No keys. Add one with `sshledger user key add`, or a passkey on the console's account page.";
    Ok(out.table(&rows, if_empty, ["PERSON", "KIND", "FINGERPRINT"], |row| {
        [row.person.clone(), row.kind.into(), row.fingerprint.clone()]
    })?)
}
