//! MCP requests, turned into calls of the gateway.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use axum::http::request::Parts;
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
        ProgressNotificationParam, RequestId, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use sshledger_engine::{CallError, Caller};
use sshledger_events::{AgentId, Client};
use tokio_util::sync::CancellationToken;

use super::{arguments, catalog, result, result::Carrier};
use crate::Backend;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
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
}

/// Request ids are unique only within a client.
type RequestKey = (AgentId, Option<String>, RequestId);

#[derive(Clone)]
pub(super) struct Handler {
    pub backend: Arc<Backend>,
    in_flight: Arc<Mutex<HashMap<u64, (RequestKey, CancellationToken)>>>,
}

struct InFlight<'a>(&'a Handler, u64);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.lock().remove(&self.1);
    }
}

pub(super) fn client_name(client: &Implementation) -> String {
    shortened(format!("{} {}", client.name, client.version).trim())
}

fn shortened(name: &str) -> String {
    name.chars().take(LONGEST_CLIENT_NAME).collect()
}

impl Handler {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self { backend, in_flight: Arc::default() }
    }

    /// Does nothing if two clients without a session use the same id, since it could end the wrong command.
    pub fn cancel(&self, visitor: &Visitor, request: RequestId) {
        let (wanted, in_flight) = ((visitor.agent, visitor.session.clone(), request), self.in_flight.lock());
        let mut matching = in_flight.values().filter(|(key, _)| *key == wanted);
        if let (Some((_, cancelled)), None) = (matching.next(), matching.next()) {
            cancelled.cancel();
        }
    }

    fn track(&self, visitor: &Visitor, request: RequestId, cancelled: CancellationToken) -> InFlight<'_> {
        let entry = rand::random();
        self.in_flight.lock().insert(entry, ((visitor.agent, visitor.session.clone(), request), cancelled));
        InFlight(self, entry)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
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
            .filter(|spec| self.backend.engine.has_tool(agent, spec.tool))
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
        // rmcp fires its token on a disconnect, and `cancel` fires this child of it on a notification.
        let cancelled = context.ct.child_token();
        let _in_flight = self.track(visitor, context.id.clone(), cancelled.clone());
        let name =
            context.meta.client_info().map(|client| client_name(&client)).or(visitor.client.as_deref().map(shortened));
        let caller =
            Caller { agent: visitor.agent, client: Client { name, address: visitor.address.to_string() }, cancelled };
        let given = request.arguments.unwrap_or_default();
        let mut submission = arguments::submission(&request.name, given, visitor.work_session.as_deref());
        if visitor.is_action {
            self.backend.engine.take_as_json_action(caller.agent, &mut submission);
        }
        let unknown_tool = submission.error.clone().filter(|refusal| matches!(refusal, CallError::UnknownTool(_)));

        let mut carrier = if visitor.over_stdio { Carrier::Stdio } else { Carrier::Http };
        let call = tokio::select! {
            call = self.backend.engine.call(caller, submission) => call,
            never = report_progress(&context, &mut carrier) => match never {},
        };
        let answer = self.backend.engine.answer(visitor.agent, call, carrier.room()).await;
        match unknown_tool {
            // The protocol wants this one as an error of its own.
            Some(refusal) => Err(ErrorData::invalid_params(refusal.to_string(), None)),
            None => Ok(result::render(&answer).into()),
        }
    }
}

fn visitor(context: &RequestContext<RoleServer>) -> Result<&Visitor, ErrorData> {
    let visitor = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Visitor>());
    visitor.ok_or_else(|| ErrorData::internal_error("the request did not come through the endpoint", None))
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
