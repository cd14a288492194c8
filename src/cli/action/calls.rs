//! One action's call, followed to its end. Its model cannot come back for the result, so nothing is left waiting.

use std::{cell::OnceCell, time::Duration};

use serde_json::{Value, json};
use sshledger_mcp::client::{Link, LinkError};
use tokio::signal::unix::{SignalKind, signal};

use super::Failure;
use crate::cli::output::{note, visible};

/// Each try waits some seconds for a gateway that is restarting.
const TRIES_TO_REJOIN: usize = 6;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Calls {
    link: Link,
    host: String,
    reason: String,
    /// Set once the gateway has named the call.
    id: OnceCell<String>,
}

impl Calls {
    pub fn new(link: Link, host: String, reason: String) -> Self {
        Self { link, host, reason, id: OnceCell::new() }
    }

    /// The result of `work`. If that fails here or a signal ends it, the call is withdrawn or stopped.
    pub async fn attend(&self, work: impl Future<Output = Result<Value, Failure>>) -> Value {
        let arrives = async |kind| match signal(kind) {
            Ok(mut signal) => signal.recv().await,
            Err(_) => std::future::pending().await,
        };
        // Dropping a request hangs up on it, which ends a call whose id is not known yet.
        let outcome = tokio::select! {
            biased;
            _ = arrives(SignalKind::interrupt()) => Err(Failure::Signalled),
            _ = arrives(SignalKind::terminate()) => Err(Failure::Signalled),
            outcome = work => outcome,
        };
        if let (Err(_), Some(id)) = (&outcome, self.id.get()) {
            let cancelled = self.link.call_as_action("cancel_call", json!({"callId": id}));
            if !matches!(tokio::time::timeout(CANCEL_TIMEOUT, cancelled).await, Ok(Ok(_))) {
                note(&format!("The call {} could not be cancelled, and may still run.", visible(id)));
            }
        }
        outcome.unwrap_or_else(|failure| failure.result(self.id.get().cloned()))
    }

    /// Returns once the call has ended, or offers a transfer's URL.
    pub async fn start(&self, tool: &str, mut arguments: Value) -> Result<Value, Failure> {
        (arguments["connection"], arguments["reason"]) = (self.host.as_str().into(), self.reason.as_str().into());
        let mut result = self.link.call_as_action(tool, arguments).await?;
        let id = self.id.get_or_init(|| result["callId"].as_str().unwrap_or_default().into());
        if result["status"] == "awaiting_approval" {
            note(&visible(&format!(
                "The call {id} waits for a person. {}",
                result["why"].as_str().unwrap_or_default()
            )));
        }
        while is_open(&result) && result["url"].is_null() {
            result = self.await_call(45).await?;
        }
        Ok(result)
    }

    /// Asking again runs nothing, so this may be repeated across a restart of the gateway.
    pub async fn await_call(&self, wait_sec: u64) -> Result<Value, Failure> {
        let ask = || self.link.call_as_action("await_call", json!({"callId": self.id.get(), "waitSec": wait_sec}));
        for _ in 0..TRIES_TO_REJOIN {
            match ask().await {
                Err(LinkError::Broken | LinkError::Unreachable(_)) => {}
                Ok(result) if result["code"] == "gateway_stopping" => {}
                answered => return Ok(answered?),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Err(Failure::Broken)
    }
}

pub fn is_open(result: &Value) -> bool {
    matches!(result["status"].as_str(), Some("awaiting_approval" | "running"))
}
