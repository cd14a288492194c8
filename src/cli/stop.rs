//! `stop`.

use anyhow::bail;
use sshledger_admin::{operator::Stopped, requests};

use super::{Context, Reported};

#[derive(clap::Args)]
pub struct Stop {
    /// The call's id, or the start of it
    call: String,
}

impl Stop {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let stopped: Stopped = door.ask(requests::Stop(self.call))?;
        out.done(&stopped, &stopped.message())?;
        if stopped.may_still_run { bail!(Reported) } else { Ok(()) }
    }
}
