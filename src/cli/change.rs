//! `change`.

use sshledger_admin::{
    operator::{ApprovedChange, ProposalView},
    requests,
};

use super::{
    Context, output,
    output::{fields, note},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the changes that wait, oldest first
    List,
    /// Make a change that another admin proposed
    Approve {
        /// Its id, or the start of it
        id: String,
    },
    /// Drop a change, also your own
    Deny {
        /// Its id, or the start of it
        id: String,
    },
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::List => {
                let proposals: Vec<ProposalView> = door.list(requests::ListChanges)?;
                if proposals.is_empty() {
                    note("No change waits for a second admin.");
                }
                proposals.iter().try_for_each(|proposal| out.show(proposal, describe))?;
            }
            Self::Approve { id } => {
                let approved: ApprovedChange = door.ask(requests::ApproveChange(id))?;
                let ProposalView { by, changes, .. } = &approved.proposal;
                out.done(&approved, &format!("Made the change that {by} proposed: {}", changes.join(". ")))?;
                output::warn(&approved.warnings);
                if let Some((what, secret)) = approved.to_pass_on().filter(|_| !out.json) {
                    note(what);
                    output::line(secret.expose())?;
                }
            }
            Self::Deny { id } => {
                let denied: ProposalView = door.ask(requests::DenyChange(id))?;
                out.done(&denied, &format!("Denied the change {}.", denied.id))?;
            }
        }
        Ok(())
    }
}

fn describe(ProposalView { id, by, changes, expires_at }: &ProposalView) -> String {
    let lead = ("change", format!("{id}, proposed by {by}, expires {}", output::time(*expires_at)));
    fields([lead].into_iter().chain(changes.iter().map(|change| ("", change.clone()))))
}
