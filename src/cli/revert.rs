//! `revert`.

use anyhow::bail;
use sshledger_admin::{operator::Reverted, requests};
use sshledger_events::Status;

use super::{Context, Reported};

#[derive(clap::Args)]
pub struct Revert {
    /// The id of a write_file, edit_file or revert_file call, or the start of it
    call: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Revert {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let reverted: Reverted = door.ask(requests::Revert { call: self.call, reason: self.reason })?;
        out.done(&reverted, &reverted.message())?;
        if reverted.status == Status::Done { Ok(()) } else { bail!(Reported) }
    }
}
