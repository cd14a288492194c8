//! `ca`.

use clap::Subcommand;
use sshledger_admin::{operator::AuthorityView, requests};

use super::{Context, output::note};

#[derive(Subcommand)]
pub enum Command {
    /// Make a new key; the old one goes on signing until it is retired
    Rotate,
    /// Delete the old key, if every host takes the new one
    Retire {
        /// Do not try the hosts first
        #[arg(long)]
        force: bool,
    },
}

pub(super) fn run(command: Option<Command>, Context { door, out }: &Context) -> anyhow::Result<()> {
    let view: AuthorityView = match command {
        None => door.list(requests::ShowAuthority)?.pop().map_or_else(|| door.ask(requests::MakeAuthority), Ok)?,
        Some(Command::Rotate) => door.ask(requests::RotateAuthority)?,
        Some(Command::Retire { force }) => {
            let view = door.ask(requests::RetireAuthority { force })?;
            return Ok(
                out.done(&view, &format!("Only {} signs now. Remove the old key from the hosts.", view.fingerprint))?
            );
        }
    };
    out.show(&view, |view| view.key.clone())?;
    note(&format!(
        "\nFor one account, add this line to its ~/.ssh/authorized_keys:\n  {}\nFor every account of a host, root too, add the key to /etc/ssh/sshledger_ca.pub, and this to sshd_config:\n  TrustedUserCAKeys /etc/ssh/sshledger_ca.pub",
        view.authorized_keys
    ));
    if let Some(old) = view.old_fingerprint {
        note(&format!("The old key {old} still signs too. Once every host has the new one: sshledger ca retire"));
    }
    Ok(())
}
