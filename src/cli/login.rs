//! `login` and `logout`.

use std::path::PathBuf;

use sshledger_admin::{operator::PersonView, requests, text_file};
use sshledger_http::outbound;
use sshledger_identity::SignInAttempt;

use super::{Context, Usage, input, output::note};
use crate::control::{DoorError, Remote};

#[derive(clap::Args)]
pub struct Login {
    /// The gateway's address, such as https://gate.example.com
    url: String,
    /// Trust only this certificate authority, in PEM
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl Login {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let advice = "the address must start with https://, or with http:// for this machine";
        let url = outbound::private_url(&self.url).ok_or_else(|| Usage(advice.into()))?;
        let authority = self.ca_cert.as_deref().map(text_file).transpose()?;
        let name = door.person.clone().map_or_else(|| input::answer("Name:"), Ok)?;
        let mut given = SignInAttempt { name, password: input::secret("Password")?, code: None };
        let remote = match Remote::sign_in(&door.home, &url, authority.clone(), &given) {
            Err(DoorError::CodeRequired) => {
                given.code = Some(input::secret("TOTP code")?);
                Remote::sign_in(&door.home, &url, authority, &given)
            }
            outcome => outcome,
        }?;
        let person: PersonView = door.ask(requests::ShowAccount)?;
        let message =
            format!("Commands now go to {} as {} ({}), until you log out.", remote.url, person.name, person.role);
        Ok(out.done(&person, &message)?)
    }
}

pub(super) fn logout(Context { door, .. }: &Context) -> anyhow::Result<()> {
    let told = Remote::of(&door.home).and_then(|remote| remote.map(|_| door.list::<()>(requests::SignOut)).transpose());
    note(if Remote::forget(&door.home)? { "Logged out." } else { "You were not logged in." });
    match told {
        Ok(_) | Err(DoorError::SignedOut(_)) => Ok(()),
        Err(error) => Err(anyhow::Error::from(error).context("the gateway keeps the sign-in until it is idle")),
    }
}
