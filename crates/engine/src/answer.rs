//! What an agent is told. It is read back from the log, so nothing is shown that is not recorded.

use std::sync::Arc;

use serde::Serialize;
use sshledger_events::{
    AgentId, CallId, Decided, Finished, JobState, LogError, Reader, Receipt, Schedule, Setting, Status, Stream, Time,
    Tool, explain,
};
use sshledger_projections::{Configuration, Outline, State};
use sshledger_replay::Timeline;

pub(crate) use crate::fitting::Budget;
use crate::{
    CallError, Engine, Portion,
    revocation::has_access,
    tools::{
        calls::list::{Listed, latest_commands},
        command::result::{CommandResult, Page},
        connections::ConnectionPage,
        files::{TRANSFER_PATH, Ticket, result::FileResult},
        group::result::GroupResult,
        jobs::{
            left::Afterwards,
            result::{JobResult, JobSource},
        },
        plan::result::PlanResult,
        terminals::TerminalResult,
        work_sessions::result::{PendingApproval, WorkSessionResult},
    },
    unmasking::OutputText,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// Null only where the call could not be recorded.
    pub(crate) call_id: Option<CallId>,
    /// The same, for the tools that call it so.
    #[serde(rename = "command_id", skip_serializing_if = "Option::is_none")]
    pub(crate) command_id: Option<CallId>,
    pub status: Status,
    #[serde(skip)]
    pub is_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pending_approval: Option<PendingApproval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) afterwards: Option<Afterwards>,
    /// How many masks its output has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) masked: Option<usize>,
    #[serde(flatten)]
    pub(crate) detail: Option<Detail>,
    /// Where its list goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next_offset: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) receipt: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Detail {
    Waiting { why: String, expires_at: Time },
    Command(Box<CommandResult>),
    Scheduled(Schedule),
    Group(GroupResult),
    Plan(PlanResult),
    Commands { commands: Vec<Listed> },
    Page(Page),
    WorkSession(WorkSessionResult),
    File(Box<FileResult>),
    Job(JobResult),
    Terminal(TerminalResult),
    Connections(ConnectionPage),
}

impl Detail {
    pub fn output_texts(&mut self) -> Vec<OutputText<'_>> {
        match self {
            Self::Command(result) => result.output_texts(),
            Self::Group(result) => result.output_texts(),
            Self::Plan(result) => result.output_texts(),
            Self::Commands { commands } => commands.iter_mut().flat_map(Listed::output_texts).collect(),
            Self::Terminal(result) => result.output_texts(),
            Self::Page(page) => vec![page.output_text()],
            Self::File(result) => result.output_text().into_iter().collect(),
            Self::Job(result) => result.output_text().into_iter().collect(),
            Self::Waiting { .. } | Self::Scheduled(_) | Self::WorkSession(_) | Self::Connections(_) => Vec::new(),
        }
    }
}

/// What an answer is made from, beside the call's own timeline. It is gathered under the ledger's lock.
pub(crate) struct Sources {
    pub agent: AgentId,
    pub configuration: Arc<Configuration>,
    pub budget: Budget,
    /// The call whose output is being paged.
    pub parent: Option<Outline>,
    /// The members of a group, or the calls to list.
    pub others: Vec<Outline>,
    /// Of a transfer that is ready, with its URL.
    pub ticket: Option<(Ticket, String)>,
    pub job: Option<JobSource>,
}

/// A call as the log has it.
pub(crate) struct RecordedCall<'a> {
    pub reader: &'a Reader,
    pub outline: &'a Outline,
    pub timeline: &'a Timeline,
    pub sources: &'a Sources,
}

/// The most output that one answer to this agent holds.
fn output_limit(configuration: &Configuration, agent: AgentId) -> u64 {
    let own = configuration.agents.get(&agent).and_then(|known| known.agent.output_limit);
    configuration.settings.number(Setting::ExecOutputLimitBytes).min(own.unwrap_or(u64::MAX))
}

impl Engine {
    pub(crate) async fn answer_once(
        &self,
        agent: AgentId,
        call: Result<CallId, CallError>,
        portion: Portion,
    ) -> Answer {
        let id = call.as_ref().ok().copied();
        let answer = async {
            let id = call?;
            // Asked second, so that it also holds for a call that was erased while it was being read.
            let read = self.read_answer(agent, id, portion).await;
            // Asked after the reading too. Its request may have come before the revocation.
            let connection = self.ledger.state().history.get(id).and_then(|call| call.connection);
            if !has_access(&self.ledger.configuration(), agent, connection) {
                return read.map(Answer::without_content);
            }
            let Some(erased) = Answer::if_erased(&self.ledger.state(), id) else { return read };
            self.ledger.sync().await?;
            Ok(erased)
        };
        answer.await.unwrap_or_else(|error| Answer::new(id, Some(&error.into()), Status::Failed))
    }

    /// About how much output the answer to this call holds.
    pub fn answer_size(&self, agent: AgentId, id: CallId) -> usize {
        let guard = self.ledger.lock();
        let state = guard.state();
        let Some((Outline { call, .. }, _)) = answered_call(state, id) else { return 0 };
        let read_from = call.parent.filter(|_| !call.tool.can_be_a_member()).map(|parent| state.call_behind(parent));
        let sources = [call.id].into_iter().chain(read_from).chain(state.fleet.members(call.id));
        let output = sources
            .filter_map(|id| state.outline(id))
            .map(|outline| outline.output_bytes(Stream::Stdout) + outline.output_bytes(Stream::Stderr));
        usize::try_from(output.sum::<u64>().min(output_limit(&state.configuration, agent))).unwrap_or(usize::MAX)
    }

    /// For a transfer that was claimed.
    pub async fn final_answer(&self, agent: AgentId, id: CallId) -> Answer {
        self.wait_for_end(id, None).await;
        self.answer(agent, Ok(id), Portion::within(0)).await
    }

    async fn read_answer(&self, agent: AgentId, id: CallId, portion: Portion) -> Result<Answer, CallError> {
        let (outline, cancelled_as_asked, mut sources) = {
            let mut guard = self.ledger.lock();
            let (outline, cancelled_as_asked) = answered_call(guard.state(), id).ok_or(CallError::UnknownCall)?;
            let configuration = guard.state().configuration.clone();
            let Portion { json_bytes, first_entry, .. } = portion;
            let bytes = output_limit(&configuration, agent).min(json_bytes as u64);
            let budget = Budget { bytes, json_bytes, first_entry };
            let parent = outline.call.parent.and_then(|parent| guard.state().outline(parent));
            let members = guard.state().fleet.members(outline.call.id);
            let others = members.iter().filter_map(|id| guard.state().outline(*id)).collect();
            let job = JobSource::of(guard.state(), &outline.call);
            let ticket = self.offers.collect_ticket(&mut guard, outline.call.id, agent)?;
            drop(guard);
            let ticket = ticket
                .map(|ticket| (ticket, format!("{}{TRANSFER_PATH}{}", self.endpoint.base_url(), outline.call.id)));
            (outline, cancelled_as_asked, Sources { agent, configuration, budget, parent, others, ticket, job })
        };
        if outline.call.tool == Tool::ListCommands {
            sources.others = latest_commands(&self.ledger, &outline.call).await;
        }
        if let Some(failure) = self.ledger.failure().filter(|_| !outline.call.status.is_final()) {
            return Err(failure.into());
        }
        let started_a_job = outline.call.tool == Tool::StartJob && outline.call.status == Status::Done;
        let paged = outline.call.parent.filter(|_| outline.call.tool == Tool::ExecOutput);
        let seen = self.unmasking.of(paged.unwrap_or(outline.call.id), agent);
        let tell = move |reader: &Reader, outline, timeline, receipt| {
            let mut answer = Answer::tell(
                &RecordedCall { reader, outline: &outline, timeline: &timeline, sources: &sources },
                receipt,
            )?;
            answer.explain_sudo(&outline.call, &timeline);
            answer.settle_masks(seen.as_ref());
            Ok(answer)
        };
        let mut answer = self.ledger.read(outline, tell).await?;
        let was_stopped_later = answer.afterwards.as_ref().is_some_and(|later| later.state == JobState::Cancelled);
        if cancelled_as_asked && was_stopped_later {
            (answer.is_error, answer.error) = (false, None);
        } else if cancelled_as_asked && answer.status == Status::Cancelled {
            (answer.is_error, answer.hint, answer.code) = (false, answer.error.take(), None);
        } else if cancelled_as_asked && started_a_job {
            answer.hint = Some("cancel_call does not end a job. Use cancel_job with its jobId.".into());
        }
        Ok(answer)
    }
}

/// Some tools answer with the call that they are about. Also tells whether it was `cancel_call`.
pub(crate) fn answered_call(state: &State, id: CallId) -> Option<(Outline, bool)> {
    use sshledger_events::Tool::{AwaitCall, CancelCall, StateCommandPurpose};

    let asked = state.history.get(id)?;
    let forwards = |call: &sshledger_projections::Call| {
        state.history.get(call.parent.filter(|_| matches!(call.tool, AwaitCall | CancelCall | StateCommandPurpose))?)
    };
    let answered = std::iter::successors(Some(asked), forwards).last()?;
    Some((state.outline(answered.id)?, asked.tool == CancelCall))
}

impl Answer {
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    fn tell(record: &RecordedCall, receipt: Receipt) -> Result<Self, LogError> {
        let (call, timeline) = (&record.outline.call, record.timeline);
        let kind = crate::tools::of(&timeline.request.action);
        let mut answer = Self::new(Some(call.id), timeline.finished(), call.status);
        answer.command_id = kind.tool().names_a_command_id().then_some(call.id);
        if timeline.finished().is_some() {
            answer.receipt = Some(receipt.to_string());
            kind.tool().add_result(record, &mut answer)?;
            return Ok(answer);
        }
        answer.hint = Some(next_step(call.status, call.is_pending()));
        answer.detail = match (timeline.decided(), timeline.request.action.schedule()) {
            (Some(Decided { decision, queued: Some(queued), .. }), _) if call.is_pending() => {
                Some(Detail::Waiting { why: explain(decision), expires_at: queued.expires_at })
            }
            (_, Some(schedule)) if call.status == Status::Scheduled => Some(Detail::Scheduled(schedule.clone())),
            _ => None,
        };
        kind.tool().add_progress(record, &mut answer)?;
        Ok(answer)
    }

    /// For an agent that was revoked, or has lost the call's connection.
    fn without_content(self) -> Self {
        let error = Self::new(self.call_id, Some(&CallError::AccessEnded.into()), self.status);
        let (error, code) = if self.is_error { (self.error, self.code) } else { (error.error, error.code) };
        Self {
            error,
            code,
            is_error: true,
            hint: None,
            pending_approval: None,
            afterwards: None,
            masked: None,
            detail: None,
            ..self
        }
    }

    pub(crate) fn new(call_id: Option<CallId>, finished: Option<&Finished>, open_status: Status) -> Self {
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
            afterwards: None,
            masked: None,
            detail: None,
            next_offset: None,
            receipt: None,
        }
    }
}

/// For a call that is still open.
pub(crate) fn next_step(status: Status, needs_approval: bool) -> String {
    let state = match (status, needs_approval) {
        (Status::PurposeRequired, _) => {
            return "Say now what this is for: send the same call again with `reason`, or call state_command_purpose."
                .into();
        }
        (Status::Scheduled, true) => "This call runs when it is due, if a person approves it",
        (Status::Scheduled, false) => "This call runs when it is due",
        (_, true) => "A person must approve this call",
        (Status::AwaitingApproval, false) => "This call is approved, and starts as soon as no halt covers it",
        (_, false) => "This call goes on",
    };
    format!("{state}. Do not send it again: get its result from await_call with this callId.")
}
