//! A background job, read from the log.

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, CallId, Header, JobEnded, JobGap, JobState, Kind, LogError, Reader, SecretId, Seq, ShellCommand, Time,
};
use sshledger_projections::{Job, State};

/// Where in the log a job's events are, other than its output.
#[derive(Clone, Debug)]
pub struct JobOutline {
    pub job: Job,
    /// That of the call which started it.
    pub request: Seq,
    pub steps: Vec<Seq>,
    /// Only its headers are left.
    pub erased: bool,
    agent: String,
    connection: String,
}

#[derive(Clone, Debug)]
pub struct JobTimeline {
    pub outline: JobOutline,
    pub command: Option<ShellCommand>,
    pub events: Vec<(Header, Body)>,
    /// All that is left of its end once it is erased.
    erased_end: Option<Header>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRow {
    /// Set in what comes from an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub job_id: CallId,
    /// The call that started it.
    pub call_id: CallId,
    pub agent: String,
    pub connection: String,
    pub command: Option<String>,
    pub state: JobState,
    pub exit_code: Option<i32>,
    pub pid: Option<u32>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub output_bytes: u64,
    /// Output past the kept limit.
    pub skipped_bytes: u64,
    /// Where in the output an unknown amount may be missing, as after a lost link.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_gaps: Vec<u64>,
}

impl JobRow {
    /// From `start` to its end, if it has ended by itself or by a cancellation.
    pub fn milliseconds_since(&self, start: Time) -> Option<u64> {
        self.finished_at.filter(|_| self.state != JobState::Lost)?.since(start).as_millis().try_into().ok()
    }
}

impl JobOutline {
    pub fn of(state: &State, job: &Job) -> Option<Self> {
        let call = state.history.get(job.call)?;
        let request = *state.history.steps(&call).first()?;
        let known = state.configuration.connections_ever().get(&job.connection);
        Some(Self {
            job: *job,
            erased: call.erased,
            request,
            steps: state.jobs.steps(job),
            agent: state.configuration.agent_name(job.agent),
            connection: known.map_or_else(|| job.connection.to_string(), |known| known.name_at(request).into()),
        })
    }

    pub fn read(self, reader: &Reader) -> Result<JobTimeline, LogError> {
        if self.erased {
            let headers = self.steps.iter().map(|seq| reader.header(*seq)).collect::<Result<Vec<_>, _>>()?;
            let erased_end = headers.into_iter().find(|header| header.kind == Kind::JobEnded);
            return Ok(JobTimeline { outline: self, command: None, events: Vec::new(), erased_end });
        }
        let command = match reader.event(self.request)? {
            (_, Body::Requested(request)) => request.action.command().cloned(),
            _ => None,
        };
        let events = self.steps.iter().map(|seq| reader.event(*seq)).collect::<Result<_, _>>()?;
        Ok(JobTimeline { outline: self, command, events, erased_end: None })
    }
}

impl JobTimeline {
    /// Where the values are kept that its output must not show, until it has ended.
    pub fn env(&self) -> Option<SecretId> {
        self.events.iter().find_map(|(_, body)| if let Body::JobCreated(created) = body { created.env } else { None })
    }

    pub fn ends_at(&self) -> Option<Time> {
        self.events
            .iter()
            .find_map(|(_, body)| if let Body::JobCreated(created) = body { created.ends_at } else { None })
    }

    pub fn gaps(&self) -> impl Iterator<Item = &JobGap> {
        self.events.iter().filter_map(|(_, body)| if let Body::JobGap(gap) = body { Some(gap) } else { None })
    }

    pub fn row(&self) -> JobRow {
        let JobOutline { job, agent, connection, .. } = self.outline.clone();
        let mut row = JobRow {
            gateway: None,
            job_id: job.id,
            call_id: job.call,
            agent,
            connection,
            command: self.command.as_ref().map(|command| command.text.clone()),
            state: job.state,
            exit_code: self.erased_end.and_then(|end| end.labels.exit_code).map(u32::cast_signed),
            pid: None,
            started_at: job.started_at,
            finished_at: self.erased_end.map(|end| end.time),
            output_bytes: job.output_bytes,
            skipped_bytes: self.gaps().filter_map(|gap| gap.bytes).fold(0, u64::saturating_add),
            unknown_gaps: self.gaps().filter(|gap| gap.bytes.is_none()).map(|gap| gap.offset).collect(),
        };
        for (header, body) in &self.events {
            match *body {
                Body::JobStarted(ref started) => row.pid = Some(started.pid),
                Body::JobEnded(JobEnded { exit_code, seconds_ago, .. }) => {
                    let ended = Time(header.time.0.saturating_sub(seconds_ago.saturating_mul(1_000_000)));
                    (row.exit_code, row.finished_at) = (exit_code, Some(ended.max(job.started_at)));
                }
                _ => {}
            }
        }
        row
    }
}
