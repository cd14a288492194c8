//! `recover` and `key rotate`, which each start a new epoch of the log.

use std::path::PathBuf;

use anyhow::bail;
use serde_json::json;
use sshledger_admin::{
    operator::{NewKey, RepairView},
    requests,
};
use sshledger_ledger::{Home, Recovery, RecoveryRequest, recover};

use super::{
    Context, evidence,
    output::{fields, note, or_blank, visible},
};
use crate::control;

#[derive(clap::Subcommand)]
pub enum Key {
    /// Sign with a new key from now on; the old one vouches for it, and is then destroyed
    Rotate,
    /// End a home's protection by password, to run it as a service: write the secret store's key to a new file
    Unlock {
        /// Give it in --secret-key-file from then on, and keep it from the agents' OS user
        file: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Recover {
    /// A checkpoint kept elsewhere, so that the whole loss is recorded; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// This home is a backup that was put back: start a new epoch even though it verifies
    #[arg(long)]
    restored: bool,
}

impl Key {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        if let Self::Unlock { file } = self {
            door.end_protection(&file)?;
            let message = format!(
                "The home now opens with --secret-key-file {}. Changes ask for a password until `requireSignIn` is turned off.",
                file.display()
            );
            return Ok(out.done(&json!({"keyFile": file}), &message)?);
        }
        out.show(&door.ask(requests::RotateKey)?, |new: &NewKey| visible(&new.key))?;
        note("The log goes on in a new epoch under this key. Give it to those who verify, and back up the home again.");
        Ok(())
    }
}

/// Without a terminal there is no one to ask, and the damaged files are kept in any case.
fn accepts_loss(kept: u64, lost: u64) -> bool {
    let question = format!(
        "This keeps {kept} events and gives up at least {lost}. An archive or a backup may have more. Go ahead?"
    );
    !std::io::IsTerminal::is_terminal(&std::io::stdin()) || super::input::confirm(&question).unwrap_or(false)
}

impl Recover {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let checkpoints = self.checkpoint.iter().map(|file| evidence::note_in(file)).collect::<Result<_, _>>()?;
        Home::existing(&door.home)?;
        let Some(home) = door.take_home()? else {
            if self.restored || !self.checkpoint.is_empty() {
                bail!("a gateway is running on {}. Stop it first", door.home.display());
            }
            let repair: RepairView = door.ask(requests::Repair)?;
            return Ok(out.show(&repair, account_of_repair)?);
        };
        let by = control::actor(rustix::process::getuid().as_raw());
        let request = RecoveryRequest { by, checkpoints, restored: self.restored, accepts_loss };
        let Some(recovery) = recover(&home, &door.store_key()?.0, request)? else {
            let message = "The log verifies, so nothing was changed. If this home came from a backup, add --restored.";
            return Ok(out.done(&json!({"damage": null}), message)?);
        };
        out.show(&recovery, account)?;
        if recovery.lost_events > 0 || self.restored {
            note(
                "\nWhat ran or was changed in the lost part is not known. Check hosts, rules, agents and holds, and repeat \
              the erasures made in it, then start the gateway. If an archive has the lost events, `sshledger restore` \
              into a new home brings them back.",
            );
        }
        Ok(())
    }
}

fn account_of_repair(RepairView { damage, kept_events, set_aside }: &RepairView) -> String {
    let Some((damage, set_aside)) = damage.as_ref().zip(set_aside.as_ref()) else {
        return "The log verifies, so nothing was changed.".into();
    };
    let kept = format!("all {kept_events} events");
    let fields = fields([("damage", damage.clone()), ("kept", kept), ("set aside", set_aside.display().to_string())]);
    format!("The running gateway wrote the log again, and it verifies\n{fields}")
}

fn account(recovery: &Recovery) -> String {
    let count = |number: u64, what: &str| or_blank((number > 0).then(|| format!("{number} {what}")));
    let lines = |calls: &[_]| calls.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    let halted = "lost events may have changed the configuration; `sshledger resume` lets agents work again";
    let fields = fields([
        ("damage", or_blank(recovery.damage.as_ref())),
        ("kept", format!("{} events", recovery.kept_events)),
        ("unconfirmed", count(recovery.unconfirmed_events, "of them follow the last checkpoint that holds")),
        ("LOST", count(recovery.lost_events, "later events, or more")),
        ("LOST", count(recovery.lost_bodies, "bodies of kept events")),
        ("erased", lines(&recovery.erased)),
        ("interrupted", lines(&recovery.interrupted)),
        ("halted", or_blank(recovery.halted.then_some(halted))),
        ("set aside", recovery.set_aside.display().to_string()),
        (
            "secrets",
            or_blank(recovery.secrets_set_aside.as_ref().map(|path| format!("unused ones are in {}", path.display()))),
        ),
        ("key", recovery.key.clone()),
    ]);
    format!("Recovered into a new epoch\n{fields}")
}
