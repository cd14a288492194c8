//! A command that the gateway has left on its host, by a stop, a crash or a lost link. Its call ends there, and the rest
//! of it is followed as a job.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use sshledger_events::{
    Action, Body, CallId, JobCancelRequested, JobCreated, JobCursor, JobGap, JobState, Labels, LogError, SecretId,
    Setting, Status, StopRequested, Stream, Time, Tool,
};
use sshledger_ledger::{Entry, JobStep, LedgerGuard, blocking, hosts::Keeping};
use sshledger_projections::{Configuration, State};
use sshledger_replay::Timeline;

use super::{Jobs, fetch::Asker, result::Gap};
use crate::{Answer, CallError, answer::RecordedCall, tools::RunningCall};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What became of a command after its call had ended.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Afterwards {
    job_id: CallId,
    pub state: JobState,
    pub exit_code: Option<i32>,
    gaps: Vec<Gap>,
    #[serde(skip)]
    pub duration_ms: Option<u64>,
    #[serde(skip)]
    pub timed_out: bool,
}

/// The host must know the name before any event could give it, so it follows from the call's.
pub(crate) fn job_of(call: CallId) -> CallId {
    CallId(!call.0)
}

fn env_of(call: CallId) -> SecretId {
    SecretId(job_of(call).0)
}

fn sent_at(call: &Timeline) -> Option<Time> {
    call.events.iter().rfind(|(_, body)| matches!(body, Body::Dispatched(_))).map(|(header, _)| header.time)
}

fn has_variables(action: &Action) -> bool {
    action.command().is_some_and(|command| !command.env.is_empty() || !command.secrets.is_empty())
}

/// Where the call's output has got to, which is where a gap would be.
pub(super) fn recorded_bytes(state: &State, call: CallId) -> u64 {
    state.outline(call).map_or(0, |outline| outline.output_bytes(Stream::Stdout))
}

impl Jobs {
    pub(crate) fn keeping(&self, job: CallId, configuration: &Configuration) -> Keeping {
        let bytes = configuration.settings.number(Setting::JobStoredOutputLimitBytes);
        Keeping { job, bytes, leave: self.tasks.closing.clone() }
    }

    /// Before a command is sent: stores the values that its later output would have to be masked with.
    pub(crate) async fn store_given(&self, call: &RunningCall) -> Result<Option<SecretId>, CallError> {
        if !has_variables(&call.timeline.request.action) {
            return Ok(None);
        }
        let (ledger, id, given) = (Arc::clone(&self.ledger), env_of(call.id), call.given.0.clone());
        Ok(blocking(move || ledger.secrets.put_as(id, &given)).await.map(|()| Some(id))?)
    }

    /// For a call that is still open, and whose command may have been sent. Gives the job, which is yet to be followed.
    pub(crate) fn take_over(
        &self,
        guard: &mut LedgerGuard,
        id: CallId,
        timeline: &Timeline,
        stop: Option<&StopRequested>,
    ) -> Result<Option<CallId>, LogError> {
        let Some(call) = guard.open_call(id) else { return Ok(None) };
        let (action, job) = (&timeline.request.action, job_of(id));
        let env = has_variables(action).then(|| env_of(id));
        let known = call.connection.and_then(|connection| guard.state().configuration.connection(connection));
        let has_shell = known.is_some_and(|known| !known.connection.plain_exec);
        let runs_a_command = call.tool.runs_a_command() && !action.is_on_a_terminal() && action.transfer().is_none();
        if !(call.dispatched && runs_a_command && has_shell) || env.is_some_and(|env| !self.ledger.secrets.has(env)) {
            return Ok(None);
        }
        // A crash can come between any two of these events.
        if guard.state().jobs.get(job).is_none() {
            let timeout = if let Action::Exec(exec) = action { exec.timeout_sec } else { None };
            let ends_at = timeout.zip(sent_at(timeline)).map(|(seconds, sent)| sent.plus(Duration::from_secs(seconds)));
            let labels = Labels {
                call: Some(job),
                previous: None,
                parent: Some(id),
                tool: Some(Tool::StartJob),
                ..call.next_labels()
            };
            guard.record(labels, Entry::JobCreated(JobCreated { env, ends_at }))?;
        }
        if guard.open_job(job).is_some_and(|job| job.cursor.is_none()) {
            let gap = JobGap { offset: recorded_bytes(guard.state(), id), bytes: None, next: JobCursor::default() };
            guard.job_step(job, JobStep::JobGap(gap))?;
        }
        let cause = match stop {
            None | Some(StopRequested::Shutdown) => return Ok(Some(job)),
            Some(StopRequested::Client | StopRequested::Agent) => JobCancelRequested::Call { call: id },
            Some(StopRequested::Halt { by } | StopRequested::Person { by } | StopRequested::Revoked { by }) => {
                JobCancelRequested::Person { by: by.clone() }
            }
        };
        guard.request_cancelling(|each| each.id == job && !each.cancel_requested, &cause).map(|_| Some(job))
    }

    /// A command's time limit holds also once it is left.
    pub(super) async fn cancel_if_overdue(&self, id: CallId) -> Result<(), LogError> {
        if self.ledger.job_timeline(id).await?.and_then(|job| job.ends_at()).is_some_and(|end| end <= Time::now()) {
            let mut guard = self.ledger.lock();
            guard.request_cancelling(|job| job.id == id && !job.cancel_requested, &JobCancelRequested::Timeout)?;
        }
        Ok(())
    }

    fn still_runs(&self, call: CallId) -> bool {
        self.ledger.lock().open_job(job_of(call)).is_some_and(|job| !job.state.has_ended())
    }

    /// Returns at once unless the call's command was left running.
    pub(crate) async fn wait_for_left(&self, call: CallId) {
        let waiting = async {
            while self.still_runs(call) {
                // After a failure, the follower's longer pauses have to do.
                while self.fetch_job(job_of(call), Asker::Someone).await.is_ok() && self.still_runs(call) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                while self.still_runs(call) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        };
        self.tasks.closing.run_until_cancelled(waiting).await;
    }

    /// `by` is the `cancel_call`. If the host is away, the follower goes on trying.
    pub(crate) async fn cancel_left(&self, call: CallId, by: CallId) -> Result<(), LogError> {
        let cause = JobCancelRequested::Call { call: by };
        let jobs = self.ledger.lock().request_cancelling(|job| job.id == job_of(call), &cause)?;
        for job in jobs {
            let _ = self.carry_out_cancelling(job).await;
        }
        Ok(())
    }
}

impl Afterwards {
    pub fn read(RecordedCall { reader, sources, timeline: call, .. }: &RecordedCall) -> Result<Option<Self>, LogError> {
        let Some(job) = &sources.job else { return Ok(None) };
        let timeline = job.timeline(reader)?;
        let (row, gaps) = (timeline.row(), Gap::all(&timeline));
        let duration_ms = sent_at(call).and_then(|sent| row.milliseconds_since(sent));
        let is_timeout = |(_, body): &(_, Body)| *body == Body::JobCancelRequested(JobCancelRequested::Timeout);
        let timed_out = row.state == JobState::Cancelled && timeline.events.iter().any(is_timeout);
        Ok(Some(Self { job_id: row.job_id, state: row.state, exit_code: row.exit_code, gaps, duration_ms, timed_out }))
    }

    pub fn add_to(self, answer: &mut Answer) {
        let hint = match self.state {
            JobState::Starting | JobState::Running => {
                "The command goes on without its call. Do not send it again: await_call gives its later output and its \
                 exit code, and cancel_call stops it."
            }
            JobState::Exited => {
                "The command ran on to its end. Its later output is in stdout; some may be missing at gaps."
            }
            JobState::Cancelled if self.timed_out => "The command has since been stopped by its timeoutSec.",
            JobState::Cancelled => "The command has since been stopped.",
            JobState::Lost | JobState::NotStarted => "The host has kept no exit code of it.",
        };
        if self.state == JobState::Exited && answer.status != Status::Cancelled {
            (answer.is_error, answer.error) = (false, None);
        }
        (answer.hint, answer.afterwards) = (Some(hint.into()), Some(self));
    }
}
