//! MCP requests, turned into calls of the gateway.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::http::request::Parts;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, GetTaskParams,
        GetTaskResult, Implementation, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
        ProtocolVersion, ServerCapabilities, ServerConfig, UpdateTaskParams,
    },
    service::RequestContext,
};
use sshledger_engine::{CallError, Caller, Portion, Submission, Wait};
use sshledger_events::{AgentId, CallId, Client};
use tokio_util::sync::CancellationToken;

use super::{
    arguments, catalog,
    in_flight::InFlight,
    memory::{ALL_ANSWERS_BYTES, ALL_REQUESTS_BYTES, Memory, Slot},
    result,
    result::Carrier,
    tasks,
};
use crate::Backend;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// How long a cancellation is still heeded after its client has hung up on the request.
const CANCELLATION_GRACE: Duration = Duration::from_secs(3);
const LONGEST_CLIENT_NAME: usize = 100;

/// Who sent a request, as the endpoint found.
#[derive(Clone)]
pub(super) struct Visitor {
    pub agent: AgentId,
    pub address: SocketAddr,
    pub session: Option<String>,
    pub client: Option<String>,
    pub over_stdio: bool,
    pub is_action: bool,
    pub work_session: Option<String>,
    pub request_lease: Slot,
    pub answer_lease: Slot,
}

#[derive(Clone)]
pub(super) struct Handler {
    pub backend: Arc<Backend>,
    pub in_flight: Arc<InFlight>,
    pub requests: Arc<Memory>,
    pub answers: Arc<Memory>,
}

pub(super) fn client_name(client: &Implementation) -> String {
    shortened(format!("{} {}", client.name, client.version).trim())
}

fn shortened(name: &str) -> String {
    name.chars().take(LONGEST_CLIENT_NAME).collect()
}

impl Handler {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self {
            backend,
            in_flight: Arc::default(),
            requests: Memory::new(ALL_REQUESTS_BYTES),
            answers: Memory::new(ALL_ANSWERS_BYTES),
        }
    }

    /// Reads a call's answer from the log, once there is memory for it.
    async fn render(
        &self,
        context: &RequestContext<RoleServer>,
        call: Result<CallId, CallError>,
        portion: Portion,
    ) -> Result<CallToolResult, ErrorData> {
        let (engine, visitor) = (&self.backend.engine, visitor(context)?);
        let size = call.as_ref().map_or(0, |id| engine.answer_size(visitor.agent, *id));
        tokio::select! {
            biased;
            lease = self.answers.lease(visitor.agent, size) => visitor.answer_lease.put(lease),
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("the client hung up", None)),
        }
        Ok(result::render(|portion| engine.answer(visitor.agent, call.clone(), portion), portion).await)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
            .with_server_info(Implementation::new("sshledger", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalog::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let agent = visitor(&context)?.agent;
        let tools = catalog::TOOLS
            .iter()
            .filter(|spec| self.backend.engine.lists_tool(agent, spec.tool))
            .map(catalog::ToolSpec::describe)
            .collect();
        Ok(ListToolsResult::with_all_items(tools).with_ttl_ms(0).with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let visitor = visitor(&context)?;
        // Not a child of rmcp's token, which fires on any disconnect, and after the answer.
        let cancelled = CancellationToken::new();
        let _tracked = self.in_flight.track(visitor, context.id.clone(), cancelled.clone());
        let caller = caller(&context, visitor, cancelled.clone());
        let given = request.arguments.unwrap_or_default();
        let (mut submission, first_entry) =
            arguments::submission(&request.name, given, visitor.work_session.as_deref());
        submission.payload.lease = visitor.request_lease.take().map(|lease| Arc::new(lease) as _);
        if visitor.is_action {
            self.backend.engine.take_as_json_action(caller.agent, &mut submission);
        }
        let may_be_a_task = context.client_capabilities().is_some_and(|it| it.supports_tasks())
            && matches!(submission.wait, Wait::Usual)
            && tasks::suits(submission.action.tool());
        if may_be_a_task {
            submission.wait = Wait::AtMost(tasks::FIRST_WAIT);
        }
        let unknown_tool = submission.error.clone().filter(|refusal| matches!(refusal, CallError::UnknownTool(_)));

        let mut carrier = if visitor.over_stdio { Carrier::Stdio } else { Carrier::Http };
        let call = tokio::select! {
            call = self.backend.engine.call(caller, submission) => call,
            never = report_progress(&context, &mut carrier) => match never {},
            () = client_leaves(&context, visitor, &cancelled) => {
                return Err(ErrorData::internal_error("the client hung up, and its call goes on", None));
            }
        };
        if let Some(task) = call
            .as_ref()
            .ok()
            .filter(|_| may_be_a_task)
            .and_then(|id| tasks::begun(&self.backend.engine, visitor.agent, *id))
        {
            return Ok(task.into());
        }
        let result = self.render(&context, call, Portion { first_entry, ..Portion::within(carrier.room()) }).await?;
        match unknown_tool {
            // The protocol wants this one as an error of its own.
            Some(refusal) => Err(ErrorData::invalid_params(refusal.to_string(), None)),
            None => Ok(result.into()),
        }
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let visitor = visitor(&context)?;
        let call = tasks::find(&self.backend.engine, visitor.agent, &request.task_id)?;
        let carrier = if visitor.over_stdio { Carrier::Stdio } else { Carrier::Http };
        let result = if tasks::has_a_result(&call) {
            Some(self.render(&context, Ok(call.id), Portion::within(carrier.room())).await?)
        } else {
            None
        };
        Ok(tasks::state(&call, result))
    }

    /// No task asks its client for anything.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        tasks::find(&self.backend.engine, visitor(&context)?.agent, &request.task_id).map(drop)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        let visitor = visitor(&context)?;
        let call = tasks::find(&self.backend.engine, visitor.agent, &request.task_id)?;
        let given = [("callId".into(), call.id.to_string().into())].into_iter().collect();
        let submission =
            Submission { wait: Wait::AtMost(tasks::FIRST_WAIT), ..arguments::submission("cancel_call", given, None).0 };
        let cancelling = self.backend.engine.call(caller(&context, visitor, CancellationToken::new()), submission);
        cancelling.await.map(drop).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}

fn caller(context: &RequestContext<RoleServer>, visitor: &Visitor, cancelled: CancellationToken) -> Caller {
    let name =
        context.meta.client_info().map(|client| client_name(&client)).or(visitor.client.as_deref().map(shortened));
    Caller { agent: visitor.agent, client: Client { name, address: visitor.address.to_string() }, cancelled }
}

fn visitor(context: &RequestContext<RoleServer>) -> Result<&Visitor, ErrorData> {
    let visitor = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Visitor>());
    visitor.ok_or_else(|| ErrorData::internal_error("the request did not come through the endpoint", None))
}

/// Ends once the client has left without cancelling. From revision 2026-07-28 on, hanging up is how a client cancels.
/// The earlier revisions say that it is not, and have a notification. `sshledger action` hangs up on a signal.
async fn client_leaves(context: &RequestContext<RoleServer>, visitor: &Visitor, cancelled: &CancellationToken) {
    context.ct.cancelled().await;
    let revision = context.meta.protocol_version();
    if visitor.is_action || revision.is_some_and(|named| named.as_str() >= ProtocolVersion::V_2026_07_28.as_str()) {
        cancelled.cancel();
    }
    tokio::time::sleep(CANCELLATION_GRACE).await;
}

/// The first notification turns the response into an event stream.
async fn report_progress(context: &RequestContext<RoleServer>, carrier: &mut Carrier) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let mut waited = Duration::ZERO;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        waited += PROGRESS_INTERVAL;
        *carrier = Carrier::EventStream;
        let progress = ProgressNotificationParam::new(token.clone(), waited.as_secs_f64());
        // A client that has gone is noticed by its cancellation.
        let _ = context
            .peer
            .notify_progress(progress.with_message(format!("waiting or running for {} s", waited.as_secs())))
            .await;
    }
}
