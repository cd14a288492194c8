//! The commands that an agent's owner has run lately.

use std::collections::BTreeSet;

use serde::Serialize;
use sshledger_events::{AgentId, CallId, LogError, Reader, Status, Stream, Time, Tool};
use sshledger_ledger::Ledger;
use sshledger_projections::{Call, Configuration, Outline};
use sshledger_replay::{HistoryRow, Timeline, read_output};

use crate::{
    answer::Budget,
    excerpt::{Encoding, Excerpt, shortened},
    unmasking::OutputText,
};

pub const MOST_LISTED: u64 = 100;
/// Of a command, and of each stream.
const START_BYTES: u64 = 512;
const LEAST_START_BYTES: u64 = 32;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listed {
    #[serde(rename = "command_id")]
    command_id: CallId,
    #[serde(rename = "server_id")]
    server_id: Option<String>,
    tool: Tool,
    command: String,
    status: Status,
    exit_code: Option<i32>,
    requested_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    scheduled_at: Option<Time>,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    stdout: String,
    #[serde(skip_serializing_if = "Encoding::is_text")]
    stdout_encoding: Encoding,
    stderr: String,
    #[serde(skip_serializing_if = "Encoding::is_text")]
    stderr_encoding: Encoding,
    /// There is more output than this.
    truncated: bool,
}

/// What the `list_commands` call `asking` may be shown, newest first.
pub(crate) async fn latest_commands(ledger: &Ledger, asking: &Call) -> Vec<Outline> {
    const CALLS_PER_LOCK: usize = 1024;
    let configuration = ledger.configuration();
    let has_same_owner = |agent: &&AgentId| configuration.owner(**agent) == configuration.owner(asking.agent);
    let agents: BTreeSet<_> = configuration.agents.keys().filter(has_same_owner).collect();
    let (mut found, mut end) = (Vec::new(), ledger.state().history.calls().len());
    while end > 0 && found.len() < MOST_LISTED as usize {
        let start = end.saturating_sub(CALLS_PER_LOCK);
        {
            let state = ledger.state();
            let is_listed = |call: &Call| {
                agents.contains(&call.agent)
                    && call.tool.runs_a_command()
                    && call.connection.is_some()
                    && asking.connection.is_none_or(|connection| call.connection == Some(connection))
                    && !call.output_erased()
            };
            let calls = state.history.calls().range(start..end).rev().filter(is_listed);
            found.extend(calls.take(MOST_LISTED as usize - found.len()).filter_map(|call| state.outline(call.id)));
        }
        end = start;
        tokio::task::yield_now().await;
    }
    found
}

impl Listed {
    pub fn output_texts(&mut self) -> [OutputText<'_>; 2] {
        [(&mut self.stdout, self.stdout_encoding), (&mut self.stderr, self.stderr_encoding)]
    }

    pub fn read(
        reader: &Reader,
        outlines: &[Outline],
        limit: u64,
        configuration: &Configuration,
        budget: Budget,
    ) -> Result<Vec<Self>, LogError> {
        let start_bytes = START_BYTES.min(budget.bytes / (2 * limit.max(1))).max(LEAST_START_BYTES);
        let row = |outline: &Outline| {
            let timeline = Timeline::read(reader, &outline.steps)?;
            let row = HistoryRow::new(&outline.call, &timeline, configuration);
            let start = |stream| {
                let more = outline.output_bytes(stream) > start_bytes;
                let bytes = read_output(reader, outline.chunks(stream), 0..start_bytes)?;
                Ok::<_, LogError>((Excerpt::head(&bytes, more, usize::MAX), more))
            };
            let ((stdout, more_stdout), (stderr, more_stderr)) = (start(Stream::Stdout)?, start(Stream::Stderr)?);
            Ok(Self {
                command_id: row.call_id,
                server_id: row.connection,
                tool: row.tool,
                command: shortened(&row.command, START_BYTES as usize),
                status: row.status,
                exit_code: row.exit_code,
                requested_at: row.requested_at,
                scheduled_at: timeline.request.action.schedule().and_then(|schedule| schedule.scheduled_at),
                started_at: row.started_at,
                finished_at: row.finished_at,
                stdout: stdout.content,
                stdout_encoding: stdout.encoding,
                stderr: stderr.content,
                stderr_encoding: stderr.encoding,
                truncated: more_stdout || more_stderr,
            })
        };
        outlines.iter().take(limit as usize).map(row).collect()
    }
}
