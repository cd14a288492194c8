//! The agents' door: MCP over HTTP, and the bridge that brings stdio clients to it.
//!
//! rmcp runs without sessions, so a client goes on working after a restart. `endpoint` adds back the two things that
//! the `initialize` revisions need of one: the client's name, and `notifications/cancelled`.

mod arguments;
pub mod bridge;
mod catalog;
pub mod client;
mod endpoint;
mod files;
mod fleet;
mod handler;
mod in_flight;
mod jobs;
mod memory;
mod names;
mod plans;
mod result;
mod tasks;
mod terminals;
mod transfer;
mod values;
mod work_sessions;

use std::sync::Arc;

use sshledger_engine::Engine;
use sshledger_identity::Identity;

/// The largest request.
const REQUEST_BYTES: usize = 16 << 20;
/// Sent by the bridge, whose clients take smaller messages than those on HTTP.
const STDIO_HEADER: &str = "sshledger-stdio";
/// The work session of a call that names none.
const WORK_SESSION_HEADER: &str = "sshledger-work-session";
/// Sent by the JSON action.
const ACTION_HEADER: &str = "sshledger-action";

/// All that this door reaches.
struct Backend {
    engine: Arc<Engine>,
    identity: Arc<Identity>,
}

/// The MCP endpoint, and the URLs of uploads and downloads.
pub fn router(engine: Arc<Engine>, identity: Arc<Identity>) -> axum::Router {
    let backend = Arc::new(Backend { engine, identity });
    endpoint::router(Arc::clone(&backend)).merge(transfer::router(backend))
}
