//! What is particular to each tool. To add one, give it an [`Action`], a folder here with its [`Tool`], and a schema in
//! the MCP crate. It has no recording, approval or masking of its own.

pub(crate) mod calls;
pub(crate) mod command;
pub(crate) mod connections;
pub(crate) mod files;
pub(crate) mod group;
pub(crate) mod jobs;
pub(crate) mod plan;
pub(crate) mod script;
pub(crate) mod terminals;
pub(crate) mod work_sessions;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use sshledger_events::{Action, AgentId, CallId, ConnectionId, FileFacts, Finished, LogError, RequestContext};
use sshledger_ledger::{
    Authorization, Env, LedgerGuard, Live, Secret,
    hosts::{Progress, Target},
};
use sshledger_masking::Masker;
use sshledger_projections::Configuration;
use sshledger_replay::Timeline;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    Answer, Attachment, CallError, Caller, Engine, Submission, admission::Assessment, answer::RecordedCall,
    deadline::Deadline, masking::Given, payload::Payload, pipeline::Admitted, unmasking::Seen,
};

pub(crate) enum Kind<'a> {
    Host(Box<dyn HostTool + 'a>),
    Local(Box<dyn LocalTool + 'a>),
}

/// There is no wildcard arm, so a new action does not compile until it has a tool.
pub(crate) fn of(action: &Action) -> Kind<'_> {
    use Kind::{Host, Local};

    match action {
        Action::Exec(exec) => Host(Box::new(command::ExecTool(exec))),
        Action::ExecuteCommand(command) => Host(Box::new(command::ExecuteCommand(command))),
        Action::ExecuteFile(script) => Host(Box::new(script::ExecuteFile(script))),
        Action::File(request) => Host(Box::new(files::FileTool(request))),
        Action::StartJob(command) => Host(Box::new(jobs::StartJobTool(command))),
        Action::CancelJob { job, command: Some(_) } => Host(Box::new(jobs::JobTool { action, job: *job })),
        Action::WorkSessionCreate(request) => Host(Box::new(work_sessions::Create(request))),

        // A job that has ended needs no cancelling, and so no decision.
        Action::CancelJob { job, command: None } | Action::JobStatus { job } | Action::JobLogs { job, .. } => {
            Local(Box::new(jobs::JobTool { action, job: *job }))
        }
        Action::ExecuteCommandMultiServer(group) => Local(Box::new(group::GroupTool(group))),
        Action::RunPlan(plan) => Local(Box::new(plan::PlanTool(plan))),
        Action::TerminalOpen(open) => Host(Box::new(terminals::Open(open))),
        Action::TerminalSend(send) => Host(Box::new(terminals::Type(send))),
        &Action::TerminalRead { call_id, screen } => Local(Box::new(terminals::Read { terminal: call_id, screen })),
        Action::WorkSessionClose => Local(Box::new(work_sessions::Close)),
        Action::ListConnections { name, tag } => {
            Local(Box::new(connections::ListConnections { name: name.as_deref(), tag: tag.as_deref() }))
        }
        &Action::ListCommands { limit } => Local(Box::new(calls::ListCommands { limit })),
        &Action::ExecOutput { output_id, stream, offset, limit } => {
            Local(Box::new(calls::ExecOutput { call: output_id, stream, offset, limit }))
        }
        &Action::AwaitCall { call_id, wait_sec } => Local(Box::new(calls::AwaitCall { call: call_id, wait_sec })),
        &Action::CancelCall { call_id } => Local(Box::new(calls::CancelCall(call_id))),
        &Action::StateCommandPurpose { command_id } => Local(Box::new(calls::StatePurpose(command_id))),
        Action::Malformed { .. } => Local(Box::new(Malformed)),
    }
}

impl Kind<'_> {
    pub fn tool(&self) -> &dyn Tool {
        match self {
            Self::Host(tool) => &**tool,
            Self::Local(tool) => &**tool,
        }
    }
}

/// The steps that every tool has, in their order.
#[async_trait]
pub(crate) trait Tool: Send + Sync {
    /// Completes the request before it is judged.
    async fn prepare(&self, _: &Engine, _: AgentId, _: &mut Submission) -> Result<(), LogError> {
        Ok(())
    }

    /// What in the history stands in the request's way. It is asked under the lock that records the request.
    fn check(&self, _: &LedgerGuard, _: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        Ok(())
    }

    /// Keeps the client waiting for as long as it should be. By default, a client that cancels stops its call.
    async fn wait(&self, engine: &Arc<Engine>, admitted: Admitted, asked: &CallContext) -> Result<CallId, CallError> {
        let id = admitted.call();
        let time_limit = asked.deadline.for_call(engine, id);
        if let Admitted::Repeat(_) = admitted {
            asked.left.run_until_cancelled(engine.wait_for_end(id, Some(time_limit))).await;
            return Ok(id);
        }
        engine.wait_as_requester(asked, id, time_limit).await
    }

    /// Whether its answers repeat the call's id as `command_id`.
    fn names_a_command_id(&self) -> bool {
        false
    }

    /// Adds to the answer for a call that is still open.
    fn add_progress(&self, _: &RecordedCall, _: &mut Answer) -> Result<(), LogError> {
        Ok(())
    }

    /// Adds to the answer for a call that has ended, well or not.
    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError>;
}

/// A tool that the judge decides on, and that acts only with an [`Authorization`].
#[async_trait]
pub(crate) trait HostTool: Tool {
    /// Whether the decision depends on something that only the host knows.
    fn needs_look_up(&self, _: &Assessment) -> bool {
        false
    }

    /// Only reads.
    async fn look_up(&self, _: LookUp<'_>) -> Result<Found, CallError> {
        Ok(Found::default())
    }

    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError>;
}

/// A tool that needs no decision, since it only concerns the gateway's own records.
#[async_trait]
pub(crate) trait LocalTool: Tool {
    /// None if the call stays open, and something else will end it.
    async fn serve(&self, engine: &Arc<Engine>, id: CallId, asked: &CallContext)
    -> Result<Option<Finished>, CallError>;
}

/// A request as its door handed it in, but for its action.
pub(crate) struct CallContext {
    pub caller: Caller,
    pub context: RequestContext,
    pub env: Env,
    /// Of a plan.
    pub steps: Vec<Submission>,
    pub deadline: Deadline,
    /// Fires when no one waits for the answer any more, whether or not the request was cancelled.
    pub left: CancellationToken,
}

pub(crate) struct LookUp<'a> {
    pub engine: &'a Engine,
    pub configuration: &'a Configuration,
    pub agent: AgentId,
    pub connection: ConnectionId,
    pub submission: &'a Submission,
}

impl LookUp<'_> {
    pub fn target(&self) -> Result<Target, CallError> {
        Ok(self.engine.ledger.target(self.configuration, self.connection, self.agent)?)
    }
}

#[derive(Default)]
pub(crate) struct Found {
    pub facts: Option<FileFacts>,
    pub diff: Option<Secret>,
    pub warning: Option<Secret>,
}

/// A call that was dispatched.
pub(crate) struct RunningCall {
    pub engine: Arc<Engine>,
    pub id: CallId,
    /// The call up to its dispatch.
    pub timeline: Arc<Timeline>,
    pub payload: Payload,
    /// The configuration under which it was let through.
    pub configuration: Arc<Configuration>,
    pub given: Given,
    pub masker: Masker,
    /// Takes what is masked, if a person has let the agent see it.
    pub seen: Option<Seen>,
    pub live: Arc<Live>,
    /// These two are there for a call of an SSH client. The tool takes the first.
    pub attachment: Mutex<Option<Attachment>>,
    pub to_client: Option<mpsc::Sender<Progress>>,
    /// Why its last check refused it, if that did.
    pub refused: Arc<OnceLock<CallError>>,
}

impl RunningCall {
    /// `recorded` with its secrets, where it has masks for any.
    pub fn exact_input(&self, recorded: String) -> String {
        self.payload.input.as_ref().map_or(recorded, |exact| exact.expose().to_owned())
    }
}

/// A request that its door could not read. It comes with its error, and is only recorded.
struct Malformed;

impl Tool for Malformed {
    fn add_result(&self, _: &RecordedCall, _: &mut Answer) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
impl LocalTool for Malformed {
    async fn serve(&self, _: &Arc<Engine>, _: CallId, _: &CallContext) -> Result<Option<Finished>, CallError> {
        Ok(Some(CallError::Withdrawn.into()))
    }
}
