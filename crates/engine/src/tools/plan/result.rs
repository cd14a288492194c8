//! What became of each step of a plan.

use std::ops::Not;

use serde::Serialize;
use sshledger_events::{CallId, LogError, Plan, Status, Stream};
use sshledger_projections::Outline;
use sshledger_replay::Timeline;

use crate::{
    CallError,
    answer::{Budget, RecordedCall},
    fitting::json_size,
    revocation::has_access,
    tools::{command::result::CommandResult, group::result::share_of},
    unmasking::OutputText,
};

/// Kept clear of output for the other fields of a command's result.
const JSON_BYTES_PER_COMMAND: usize = 100;

#[derive(Debug, Serialize)]
pub(crate) struct PlanResult {
    /// Those of the rollback come last.
    steps: Vec<Step>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    step: usize,
    #[serde(skip_serializing_if = "Not::not")]
    rollback: bool,
    connection: String,
    call_id: CallId,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacements: Option<u64>,
    #[serde(flatten)]
    result: Option<CommandResult>,
}

impl PlanResult {
    pub fn output_texts(&mut self) -> Vec<OutputText<'_>> {
        self.steps.iter_mut().flat_map(|step| &mut step.result).flat_map(CommandResult::output_texts).collect()
    }

    /// Also gives the place of the first step that did not fit. Steps may take half of the room, and output the rest.
    pub fn read(record: &RecordedCall, plan: &Plan) -> Result<(Self, Option<usize>), LogError> {
        let RecordedCall { reader, sources, .. } = record;
        let (budget, configuration) = (sources.budget, &sources.configuration);
        let (mut listed, mut used, mut next) = (Vec::new(), 0, None);
        for (index, outline) in sources.others.iter().enumerate().skip(budget.first_entry) {
            if used > budget.json_bytes / 2 {
                next = Some(index);
                break;
            }
            let call = &outline.call;
            let withheld = match &outline.erasure {
                _ if !has_access(configuration, sources.agent, call.connection) => Some(CallError::AccessEnded),
                erasure => erasure.as_ref().map(|erasure| CallError::Erased(erasure.at)),
            };
            let timeline = withheld.is_none().then(|| Timeline::read(reader, &outline.steps)).transpose()?;
            let finished = withheld.map(Into::into).or_else(|| timeline.as_ref()?.finished().cloned());
            let failure = finished.as_ref().and_then(|finished| finished.error.clone());
            let named = call.connection.map(|id| configuration.connection_name(id));
            let place = plan.step(record.outline.call.id, index);
            let step = Step {
                step: place.number,
                rollback: place.rollback,
                connection: named.or_else(|| timeline.as_ref()?.request.context.connection.clone()).unwrap_or_default(),
                call_id: call.id,
                status: if call.is_pending() { Status::AwaitingApproval } else { call.status },
                code: failure.as_ref().map(|failure| failure.code.clone()),
                // The plan's own error says why steps were skipped.
                error: failure.filter(|failure| failure.code != "step_skipped").map(|failure| failure.message),
                replacements: finished.as_ref().and_then(|finished| finished.file_end()?.replacements),
                result: None,
            };
            let ran = finished.filter(|_| timeline.is_some() && call.dispatched && call.tool.runs_a_command());
            used += json_size(&step) + ran.as_ref().map_or(0, |_| JSON_BYTES_PER_COMMAND);
            listed.push((step, outline, ran));
        }

        let size = |outline: &Outline| outline.output_bytes(Stream::Stdout) + outline.output_bytes(Stream::Stderr);
        let sizes = listed.iter().filter(|(.., ran)| ran.is_some()).map(|(_, outline, _)| size(outline)).collect();
        let share = share_of(Budget { json_bytes: budget.json_bytes.saturating_sub(used), ..budget }, sizes);
        let mut steps = Vec::new();
        for (step, outline, ran) in listed {
            let result =
                ran.map(|finished| CommandResult::read(reader, outline, Some(&finished), share)).transpose()?;
            steps.push(Step { result: result.flatten(), ..step });
        }
        Ok((Self { steps }, next))
    }
}
