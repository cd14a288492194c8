//! `halt` and `resume`.

use sshledger_admin::{operator::HaltView, requests};

use super::{Context, output::note};
use crate::control::DoorError;

#[derive(clap::Args)]
pub struct Scope {
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this connection
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
}

#[derive(clap::Args)]
pub struct Halt {
    #[command(flatten)]
    scope: Scope,
    /// Cancel background jobs too; --jobs=false spares them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value_t = true, action = clap::ArgAction::Set)]
    jobs: bool,
}

impl Halt {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let scope = || HaltView { agent: self.scope.agent.clone(), connection: self.scope.connection.clone() };
        match context.door.list(requests::Halt(scope())) {
            // Cancelling its jobs is to wait with it.
            Err(DoorError::Queued) if self.jobs => {}
            halts => report(context, &halts?)?,
        }
        if self.jobs { super::job::cancel(context, requests::CancelJobs(scope())) } else { Ok(()) }
    }
}

impl Scope {
    pub(super) fn resume(self, context: &Context) -> anyhow::Result<()> {
        let left = context.door.list(requests::Resume(HaltView { agent: self.agent, connection: self.connection }))?;
        note(if left.is_empty() {
            "Resumed. Nothing is halted."
        } else {
            "These halts are not within what you named, and stay. `sshledger resume` alone lifts them all."
        });
        report(context, &left)
    }
}

fn report(context: &Context, halts: &[HaltView]) -> anyhow::Result<()> {
    for halt in halts {
        let (agent, connection) =
            (halt.agent.as_deref().unwrap_or("all agents"), halt.connection.as_deref().unwrap_or("all connections"));
        context.out.done(halt, &format!("Halted: {agent} on {connection}."))?;
    }
    Ok(())
}
