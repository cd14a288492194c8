//! A call as an MCP task. Its id is the call's, and its state is read from the log, so nothing is kept for it.

use std::time::Duration;

use rmcp::{
    ErrorData,
    model::{CallToolResult, CreateTaskResult, DetailedTask, GetTaskResult, Task, TaskPayload, TaskStatus},
};
use sshledger_engine::{Engine, Progress};
use sshledger_events::{AgentId, CallId, Status, Tool};

/// A call that ends this soon is answered at once.
pub(super) const FIRST_WAIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL_MS: u64 = 1000;

/// Not those whose answer is about another call, or tells the agent what to do while its call is open.
pub(super) fn suits(tool: Tool) -> bool {
    use Tool::*;
    matches!(tool, Exec | RunPlan | StartJob | TerminalSend | ReadFile | WriteFile | EditFile | ListDir)
        || matches!(tool, ExecuteCommand | ExecuteCommandMultiServer | ExecuteFile | WorkSessionCreate)
}

/// None for a call that has ended, needs its agent, or is for later.
pub(super) fn begun(engine: &Engine, agent: AgentId, id: CallId) -> Option<CreateTaskResult> {
    let call =
        engine.progress(agent, id).filter(|call| matches!(call.status, Status::AwaitingApproval | Status::Running))?;
    Some(CreateTaskResult::new(task(&call)))
}

pub(super) fn find(engine: &Engine, agent: AgentId, id: &str) -> Result<Progress, ErrorData> {
    let call = id.parse().ok().and_then(|id| engine.progress(agent, id)).filter(|call| suits(call.tool));
    call.ok_or_else(|| ErrorData::invalid_params("This agent has no such task.", None))
}

pub(super) fn has_a_result(call: &Progress) -> bool {
    call.status.is_final() && call.status != Status::Cancelled
}

pub(super) fn state(call: &Progress, result: Option<CallToolResult>) -> GetTaskResult {
    let payload = match result.map(serde_json::to_value) {
        Some(Ok(serde_json::Value::Object(result))) => TaskPayload::Completed { result },
        _ if call.status.is_final() => TaskPayload::Cancelled,
        _ => TaskPayload::Working,
    };
    GetTaskResult::new(DetailedTask::new(task(call), payload))
}

fn task(call: &Progress) -> Task {
    let task =
        Task::new(call.id.to_string(), TaskStatus::Working, call.requested_at.to_string(), call.changed_at.to_string());
    task.with_status_message(call.status.name().replace('_', " ")).with_poll_interval_ms(POLL_INTERVAL_MS)
}
