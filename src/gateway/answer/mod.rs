//! What an agent is told. It is read back from the log, so nothing is shown that is not recorded.

mod command;
mod commands;
mod connections;
mod erased;
mod file;
mod group;
mod job;
mod work_session;

use serde::Serialize;
use sshledger_events::{
    Action, AgentId, CallId, Finished, LogError, Reader, Receipt, Schedule, Setting, Status, Time, Tool,
};
use sshledger_projections::{Configuration, Outline, State};
use sshledger_replay::Story;

pub use self::commands::MOST_LISTED;
pub(super) use self::erased::erased_subject;
use self::{
    command::{CommandResult, Page},
    commands::Listed,
    connections::AgentConnection,
    file::FileResult,
    group::GroupResult,
    job::{JobResult, JobSource},
    work_session::{PendingApproval, WorkSessionResult},
};
use super::{Gateway, Refusal, TRANSFER_PATH, files::Ticket};
use crate::policy;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// Null only where the call could not be recorded.
    call_id: Option<CallId>,
    /// The same, for the tools that call it so.
    #[serde(rename = "command_id", skip_serializing_if = "Option::is_none")]
    command_id: Option<CallId>,
    pub status: Status,
    #[serde(skip)]
    pub is_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pending_approval: Option<PendingApproval>,
    #[serde(flatten)]
    detail: Option<Detail>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Detail {
    Waiting { why: String, expires_at: Time },
    Command(Box<CommandResult>),
    Scheduled(Schedule),
    Group(GroupResult),
    Commands { commands: Vec<Listed> },
    Page(Page),
    WorkSession(WorkSessionResult),
    File(Box<FileResult>),
    Job(JobResult),
    Connections { connections: Vec<AgentConnection> },
}

/// How much output one result may hold.
#[derive(Clone, Copy)]
struct Budget {
    bytes: u64,
    /// The same output once it is encoded, which is what a transport limits.
    json_bytes: usize,
}

impl Budget {
    fn at_most(self, bytes: Option<u64>) -> Self {
        Self { bytes: self.bytes.min(bytes.unwrap_or(u64::MAX)), ..self }
    }
}

/// What an answer is made from, beside the call's own story.
struct Sources {
    agent: AgentId,
    configuration: std::sync::Arc<Configuration>,
    budget: Budget,
    /// The call whose output is being paged.
    parent: Option<Outline>,
    /// The members of a group, or the calls to list.
    others: Vec<Outline>,
    /// Of a transfer that is ready, with its URL.
    ticket: Option<(Ticket, String)>,
    job: Option<JobSource>,
}

impl Gateway {
    /// `json_bytes` is the most that the door can carry of encoded output.
    pub async fn answer(&self, agent: AgentId, call: Result<CallId, Refusal>, json_bytes: usize) -> Answer {
        let id = call.as_ref().ok().copied();
        let answer = async {
            let id = call?;
            // Asked second, so that it also holds for a call that was erased while it was being read.
            let read = self.read_answer(agent, id, json_bytes).await;
            // Asked after the reading too. Its request may have come before the revocation.
            let connection = self.ledger.lock().state().history.get(id).and_then(|call| call.connection);
            if !super::revocation::has_access(&self.ledger.configuration(), agent, connection) {
                return read.map(Answer::without_content);
            }
            let Some(erased) = Answer::if_erased(self.ledger.lock().state(), id) else { return read };
            self.ledger.sync().await?;
            Ok(erased)
        };
        answer.await.unwrap_or_else(|refusal| Answer::new(id, Some(&refusal.into()), Status::Failed))
    }

    /// For a transfer that was claimed.
    pub async fn final_answer(&self, agent: AgentId, id: CallId) -> Answer {
        self.wait_for_end(id, None).await;
        self.answer(agent, Ok(id), 0).await
    }

    async fn read_answer(&self, agent: AgentId, id: CallId, json_bytes: usize) -> Result<Answer, Refusal> {
        let (outline, cancelled_as_asked, sources) = {
            let mut desk = self.ledger.lock();
            let (outline, cancelled_as_asked) = answered_call(desk.state(), id).ok_or(Refusal::UnknownCall)?;
            let configuration = desk.state().configuration.clone();
            let budget = Budget { bytes: configuration.settings.number(Setting::ExecOutputLimitBytes), json_bytes };
            let budget = budget.at_most(configuration.agents.get(&agent).and_then(|known| known.agent.output_limit));
            let parent = outline.call.parent.and_then(|parent| desk.state().outline(parent));
            let others = match outline.call.tool {
                Tool::ListCommands => commands::latest(desk.state(), &outline.call),
                _ => desk
                    .state()
                    .fleet
                    .members(outline.call.id)
                    .iter()
                    .filter_map(|id| desk.state().outline(*id))
                    .collect(),
            };
            let job = JobSource::of(desk.state(), &outline.call);
            let ticket = desk.collect_ticket(outline.call.id, agent)?;
            drop(desk);
            let ticket =
                ticket.map(|ticket| (ticket, format!("{}{TRANSFER_PATH}{}", self.base_url(), outline.call.id)));
            (outline, cancelled_as_asked, Sources { agent, configuration, budget, parent, others, ticket, job })
        };
        if let Some(failure) = self.ledger.log.failure().filter(|_| !outline.call.status.is_final()) {
            return Err(failure.into());
        }
        let started_a_job = outline.call.tool == Tool::StartJob && outline.call.status == Status::Done;
        let tell = move |reader: &Reader, outline, story, receipt| {
            let mut answer = Answer::tell(reader, &outline, &story, receipt, &sources)?;
            answer.explain_sudo(&outline.call, &story);
            Ok(answer)
        };
        let mut answer = self.ledger.read(outline, tell).await?;
        if cancelled_as_asked && answer.status == Status::Cancelled {
            (answer.is_error, answer.hint, answer.code) = (false, answer.error.take(), None);
        } else if cancelled_as_asked && started_a_job {
            answer.hint = Some("cancel_call does not end a job. Use cancel_job with its jobId.".into());
        }
        Ok(answer)
    }
}

/// Some tools answer with the call that they are about. Also tells whether it was `cancel_call`.
fn answered_call(state: &State, id: CallId) -> Option<(Outline, bool)> {
    use sshledger_events::Tool::{AwaitCall, CancelCall, StateCommandPurpose};

    let asked = state.history.get(id)?;
    let forwards = |call: &&sshledger_projections::Call| {
        state.history.get(call.parent.filter(|_| matches!(call.tool, AwaitCall | CancelCall | StateCommandPurpose))?)
    };
    let answered = std::iter::successors(Some(asked), forwards).last()?;
    Some((state.outline(answered.id)?, asked.tool == CancelCall))
}

impl Answer {
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// For an agent that was revoked, or has lost the call's connection.
    fn without_content(self) -> Self {
        let refusal = Self::new(self.call_id, Some(&Refusal::AccessEnded.into()), self.status);
        let (error, code) = if self.is_error { (self.error, self.code) } else { (refusal.error, refusal.code) };
        Self { error, code, is_error: true, hint: None, pending_approval: None, detail: None, ..self }
    }

    fn about_file(self, result: Option<FileResult>) -> Self {
        let hint = result.as_ref().and_then(FileResult::hint).or(self.hint);
        Self { hint, detail: result.map(|result| Detail::File(Box::new(result))), ..self }
    }

    fn new(call_id: Option<CallId>, finished: Option<&Finished>, open_status: Status) -> Self {
        let error = finished.and_then(|finished| finished.error.clone());
        Self {
            call_id,
            command_id: None,
            status: finished.map_or(open_status, |finished| finished.status),
            is_error: error.is_some(),
            code: error.as_ref().map(|error| error.code.clone()),
            error: error.map(|error| error.message),
            hint: finished.and_then(|finished| finished.hint.clone()),
            pending_approval: None,
            detail: None,
            receipt: None,
        }
    }

    fn tell(
        reader: &Reader,
        outline: &Outline,
        story: &Story,
        receipt: Receipt,
        sources: &Sources,
    ) -> Result<Self, LogError> {
        let (call, finished) = (&outline.call, story.finished());
        let mut answer = Self::new(Some(call.id), finished, call.status);
        answer.receipt = finished.map(|_| receipt.to_string());
        if let Some(request) = story.request.action.file() {
            if let Some((ticket, url)) = &sources.ticket {
                return Ok(answer.about_file(Some(FileResult::offer(story, request, url, ticket))));
            } else if finished.is_some() {
                return Ok(answer.about_file(FileResult::read(
                    reader,
                    outline,
                    story,
                    request,
                    sources.budget.json_bytes,
                )?));
            }
        }
        let is_for_a_fleet =
            matches!(call.tool, Tool::ExecuteCommand | Tool::ExecuteCommandMultiServer | Tool::ExecuteFile);
        answer.command_id = is_for_a_fleet.then_some(call.id);
        if call.tool == Tool::ExecuteCommandMultiServer && !sources.others.is_empty() {
            if finished.is_none() {
                answer.status = group::open_status(&sources.others);
                answer.hint = Some(next_step(answer.status, answer.status == Status::AwaitingApproval));
            }
            let result = GroupResult::read(reader, &sources.others, &sources.configuration, sources.budget)?;
            return Ok(Self { detail: Some(Detail::Group(result)), ..answer });
        }
        if finished.is_none() {
            answer.hint = Some(next_step(call.status, call.is_pending()));
            answer.detail = story.decided().filter(|_| call.is_pending()).and_then(|decided| {
                Some(Detail::Waiting {
                    why: policy::explain(&decided.decision),
                    expires_at: decided.queued.as_ref()?.expires_at,
                })
            });
            let schedule = story.request.action.schedule().filter(|_| call.status == Status::Scheduled);
            answer.detail = answer.detail.or(schedule.cloned().map(Detail::Scheduled));
            return Ok(answer);
        }
        if let Some(job) = &sources.job {
            // Also beside an error, which may leave the job running.
            answer.detail = Some(Detail::Job(job.result(reader, &story.request.action, finished, sources.budget)?));
            return Ok(answer);
        }
        answer.detail = match (&story.request.action, &sources.parent) {
            (action, _) if call.tool.runs_a_command() => {
                let max_output = if let Action::Exec(exec) = action { exec.max_output } else { None };
                let result = CommandResult::read(reader, outline, finished, sources.budget.at_most(max_output))?;
                answer.hint = answer.hint.or_else(|| result.as_ref()?.hint(action));
                result.map(|result| Detail::Command(Box::new(result)))
            }
            _ if answer.is_error => None,
            (&Action::ListCommands { limit }, _) => Some(Detail::Commands {
                commands: Listed::read(reader, &sources.others, limit, &sources.configuration, sources.budget)?,
            }),
            (&Action::ExecOutput { stream, offset, limit, .. }, Some(parent)) => {
                Some(Detail::Page(Page::read(reader, parent, stream, offset, sources.budget.at_most(limit))?))
            }
            (Action::WorkSessionCreate(_) | Action::WorkSessionClose, _) => {
                WorkSessionResult::read(&sources.configuration, call, story).map(Detail::WorkSession)
            }
            (Action::ListConnections, _) => {
                Some(Detail::Connections { connections: AgentConnection::list(&sources.configuration, sources.agent) })
            }
            _ => None,
        };
        Ok(answer)
    }
}

/// For a call that is still open.
fn next_step(status: Status, needs_approval: bool) -> String {
    let state = match (status, needs_approval) {
        (Status::PurposeRequired, _) => {
            return "Say now what this is for: call state_command_purpose with this command_id.".into();
        }
        (Status::Scheduled, true) => "This call runs when it is due, if a person approves it",
        (Status::Scheduled, false) => "This call runs when it is due",
        (_, true) => "A person must approve this call",
        (_, false) => "This call goes on",
    };
    format!("{state}. Do not send it again: get its result from await_call with this callId.")
}
