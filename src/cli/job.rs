//! `job list` and `job cancel`.

use clap::Subcommand;
use sshledger_admin::{operator::JobCancellation, requests, requests::inquiries};
use sshledger_events::JobState;
use sshledger_replay::JobRow;

use super::{
    Context, Examining, Reported, output,
    output::{note, or_blank},
};

/// A table is laid out whole, so it has a limit unless one is given. JSON has none.
const TABLE_ROWS: usize = 50;

#[derive(Subcommand)]
pub enum Command {
    /// List jobs as they were last fetched, newest first
    List(Examining<List>),
    /// End a job and its descendants: TERM, and KILL 5 seconds later
    Cancel {
        /// The job's id, or the start of it
        id: String,
        /// If the host does not confirm the end, give the job up as lost: for a host that is gone
        #[arg(long)]
        abandon: bool,
    },
}

#[derive(clap::Args)]
pub struct List {
    /// Only those that have not ended
    #[arg(long)]
    running: bool,
    /// The most jobs to list [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::List(options) => options.examine(context, list),
            Self::Cancel { id, abandon } => cancel(context, requests::CancelJob { job: id, abandon }),
        }
    }
}

fn list(List { running, limit }: List, Context { door, out, .. }: &Context) -> anyhow::Result<()> {
    if out.json {
        return Ok(door.stream(inquiries::Jobs { running, limit, visibility: None }, |row: JobRow| output::json(&row))?);
    }
    let rows: Vec<JobRow> =
        door.list(inquiries::Jobs { running, limit: limit.or(Some(TABLE_ROWS)), visibility: None })?;
    let if_empty = if running { "No job is running." } else { "No jobs yet. Agents start them with start_job." };
    out.table_by_gateway(
        &rows,
        if_empty,
        ["JOB", "STARTED", "AGENT", "CONNECTION", "STATE", "EXIT", "BYTES", "COMMAND"],
        |row| {
            let cells = [
                row.job_id.to_string(),
                output::time(row.started_at),
                row.agent.clone(),
                row.connection.clone(),
                row.state.to_string(),
                or_blank(row.exit_code),
                row.output_bytes.to_string(),
                row.command.clone().unwrap_or_else(|| "(erased)".into()),
            ];
            (row.gateway.clone(), cells)
        },
    )?;
    if limit.is_none() && rows.len() == TABLE_ROWS {
        note(&format!("These are the newest {TABLE_ROWS}. For more, give --limit."));
    }
    Ok(())
}

/// Fails if any of the jobs may still run.
pub(super) fn cancel(context: &Context, operation: impl requests::Answers<JobCancellation>) -> anyhow::Result<()> {
    let cancellations: Vec<JobCancellation> = context.door.list(operation)?;
    for cancellation in &cancellations {
        let JobRow { job_id, state, connection, .. } = &cancellation.job;
        let message = match &cancellation.error {
            Some(error) if state.has_ended() => format!("The job {job_id} on {connection} may still run. {error}"),
            Some(error) => {
                format!("The job {job_id} on {connection} may still run. {error} The gateway goes on trying to end it.")
            }
            None if *state == JobState::Cancelled => format!("The job {job_id} on {connection} is cancelled."),
            None if *state == JobState::Lost => {
                format!("The job {job_id} on {connection} is lost, so nothing was stopped. Look for it on the host.")
            }
            None => format!("The job {job_id} on {connection} had already ended: {state}."),
        };
        context.out.done(cancellation, &message)?;
    }
    if cancellations.is_empty() {
        note("No job was running.");
    }
    if cancellations.iter().any(|cancellation| cancellation.error.is_some()) { Err(Reported.into()) } else { Ok(()) }
}

/// One line for a call's timeline.
pub(super) fn summary(job: &JobRow) -> String {
    let details = [
        job.exit_code.map(|code| format!(", exit code {code}")),
        job.pid.map(|pid| format!(", process {pid}")),
        (job.skipped_bytes > 0).then(|| format!(", {} bytes of output not kept", job.skipped_bytes)),
    ];
    format!("{} {}{}", job.job_id, job.state, details.into_iter().flatten().collect::<String>())
}
