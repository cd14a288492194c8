//! `revert`.

use anyhow::bail;
use sshledger_admin::{operator::Reverted, requests};
use sshledger_events::Status;

use super::{Context, Reported, approvals, signing::SignWith};

#[derive(clap::Args)]
pub struct Revert {
    /// The id of a write_file, edit_file or revert_file call, or the start of it
    call: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    signer: SignWith,
}

impl Revert {
    pub(super) fn run(self, context @ Context { door, out }: &Context) -> anyhow::Result<()> {
        let reverted: Reverted = door.ask(requests::Revert { call: self.call, reason: self.reason })?;
        if self.signer.is_given() && reverted.status == Status::AwaitingApproval && reverted.error.is_some() {
            return approvals::sign_and_approve(
                context,
                reverted.call_id.to_string(),
                Default::default(),
                &self.signer,
            );
        }
        out.done(&reverted, &reverted.message())?;
        if reverted.status == Status::Done { Ok(()) } else { bail!(Reported) }
    }
}
