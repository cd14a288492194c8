//! `sshledger mcp`: passes each message from standard input to a running gateway, and its answers back.
//!
//! It holds no connection that matters, so it outlives a restart. It sends nothing twice.

use std::{collections::HashMap, io, sync::Arc};

use futures::StreamExt;
use parking_lot::Mutex;
use reqwest::Response;
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_MCP_METHOD, HEADER_MCP_NAME, HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID,
};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    REQUEST_BYTES, STDIO_HEADER,
    client::{Link, LinkError},
    values,
};

/// Above the gateway's own limit on open calls, so that its refusal is the one that is seen.
const MESSAGES_IN_FLIGHT: usize = 2000;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("The message is over the limit of 16 MiB. Send less.")]
    TooLarge,
    #[error("{}", values::REFUSAL)]
    TooManyValues,
    #[error("The message is not JSON.")]
    NotJson,
    #[error("{MESSAGES_IN_FLIGHT} requests are open, which is the limit. Let some end.")]
    TooMany,
}

struct Bridge {
    link: Link,
    /// What `initialize` settled, as headers.
    session: Mutex<Vec<(&'static str, String)>>,
    open: Mutex<HashMap<String, CancellationToken>>,
    out: tokio::sync::Mutex<Stdout>,
}

/// Ends when standard input does and all answers are out.
pub async fn run(link: Link) -> io::Result<()> {
    let out = tokio::io::stdout().into();
    let bridge = Arc::new(Bridge { link, session: Mutex::default(), open: Mutex::default(), out });
    let (mut input, tasks) = (BufReader::new(tokio::io::stdin()), TaskTracker::new());
    loop {
        let mut line = Vec::new();
        if (&mut input).take(REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
            break;
        }
        if line.len() > REQUEST_BYTES && !line.ends_with(b"\n") {
            bridge.report(&skip_oversized(&mut input, &line).await?, &Failure::TooLarge).await;
        } else if values::are_too_many(&line) {
            bridge.report(&skip_oversized(&mut input, &line).await?, &Failure::TooManyValues).await;
        } else if !line.trim_ascii().is_empty() {
            bridge.accept(line, &tasks).await;
        }
    }
    tasks.close();
    tasks.wait().await;
    Ok(())
}

/// Reads to the end of the line, and finds the request's id at either end of it, where the SDKs put it.
async fn skip_oversized(input: &mut (impl AsyncBufReadExt + Unpin), start: &[u8]) -> io::Result<Value> {
    const EDGE: usize = 128;
    let mut end = start[start.len() - EDGE..].to_vec();
    while !end.ends_with(b"\n") {
        end.drain(..end.len().saturating_sub(EDGE));
        if (&mut *input).take(1 << 20).read_until(b'\n', &mut end).await? == 0 {
            break;
        }
    }
    let id_in = |edge: &[u8]| {
        let after = edge.get(memchr::memmem::rfind(edge, b"\"id\":")? + 5..)?;
        serde_json::Deserializer::from_slice(after).into_iter().next()?.ok()
    };
    Ok(id_in(&start[..EDGE]).or_else(|| id_in(&end[end.len().saturating_sub(EDGE)..])).unwrap_or_default())
}

impl Bridge {
    async fn accept(self: &Arc<Self>, line: Vec<u8>, tasks: &TaskTracker) {
        let Ok(message) = serde_json::from_slice::<Value>(&line) else {
            return self.report(&Value::Null, &Failure::NotJson).await;
        };
        match message["method"].as_str() {
            // The `initialize` revisions cancel by this message, and the later ones by hanging up.
            Some("notifications/cancelled") => {
                let Some(open) = self.open.lock().remove(&message["params"]["requestId"].to_string()) else { return };
                open.cancel();
                if !self.session.lock().is_empty() {
                    let bridge = Arc::clone(self);
                    tasks.spawn(async move { bridge.pass_on(&message, line).await });
                }
            }
            // What follows depends on its answer.
            Some("initialize") => self.pass_on(&message, line).await,
            _ if tasks.len() >= MESSAGES_IN_FLIGHT => self.report(&message["id"], &Failure::TooMany).await,
            _ => {
                let (bridge, cancelled, id) = (Arc::clone(self), CancellationToken::new(), message["id"].to_string());
                self.open.lock().insert(id.clone(), cancelled.clone());
                tasks.spawn(async move {
                    cancelled.run_until_cancelled(bridge.pass_on(&message, line)).await;
                    bridge.open.lock().remove(&id);
                });
            }
        }
    }

    async fn pass_on(self: &Arc<Self>, message: &Value, line: Vec<u8>) {
        let answered = async { self.relay_answer(message, self.post(message, line).await?).await };
        if let (Err(failure), Some(id), Some(_)) = (answered.await, message.get("id"), message.get("method")) {
            self.report(id, &failure).await;
        }
    }

    async fn post(&self, message: &Value, line: Vec<u8>) -> Result<Response, Failure> {
        let mut headers = self.session.lock().clone();
        if let Some(version) = message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
            headers = vec![(HEADER_MCP_PROTOCOL_VERSION, version.to_owned())];
        } else if message["method"] == "initialize" {
            headers.clear();
        }
        let subject = message["params"].get("taskId").unwrap_or(&message["params"]["name"]);
        for (name, value) in [(HEADER_MCP_METHOD, &message["method"]), (HEADER_MCP_NAME, subject)] {
            headers.extend(
                value
                    .as_str()
                    .filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
                    .map(|text| (name, text.to_owned())),
            );
        }
        headers.push((STDIO_HEADER, "1".into()));
        Ok(self.link.post(&headers, line.into()).await?)
    }

    async fn relay_answer(self: &Arc<Self>, request: &Value, response: Response) -> Result<(), Failure> {
        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let (status, session) = (response.status(), header(HEADER_SESSION_ID));
        if request.get("id").is_none() {
            return Ok(());
        }
        if header("content-type").is_some_and(|kind| kind.starts_with(EVENT_STREAM_MIME_TYPE)) {
            let mut events = SseStream::from_bytes_stream(response.bytes_stream());
            while let Some(Ok(event)) = events.next().await {
                let Some(message) = event.data.and_then(|data| serde_json::from_str::<Value>(&data).ok()) else {
                    continue;
                };
                let is_answer = message.get("method").is_none();
                self.write(message).await;
                if is_answer {
                    return Ok(());
                }
            }
            return Err(LinkError::Broken.into());
        }
        let body = response.bytes().await.map_err(|_| LinkError::Broken)?;
        let mut answer: serde_json::Map<String, Value> =
            serde_json::from_slice(&body).map_err(|_| LinkError::NotMcp(status))?;
        // A refusal at the HTTP level does not know the request's id.
        answer.insert("id".into(), request["id"].clone());
        let answer = Value::Object(answer);
        if let Some(version) =
            answer["result"]["protocolVersion"].as_str().filter(|_| request["method"] == "initialize")
        {
            let session = session.map(|session| (HEADER_SESSION_ID, session));
            *self.session.lock() =
                session.into_iter().chain([(HEADER_MCP_PROTOCOL_VERSION, version.to_owned())]).collect();
        }
        self.write(answer).await;
        Ok(())
    }

    async fn report(self: &Arc<Self>, id: &Value, failure: &Failure) {
        let code = if matches!(failure, Failure::NotJson) { -32700 } else { -32603 };
        self.write(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": failure.to_string()}})).await;
    }

    /// In a task of its own, so that a cancellation cannot cut a line in half.
    async fn write(self: &Arc<Self>, message: Value) {
        let bridge = Arc::clone(self);
        let written = tokio::spawn(async move {
            let mut out = bridge.out.lock().await;
            out.write_all(format!("{message}\n").as_bytes()).await?;
            out.flush().await
        });
        // A client that has closed its end will close standard input too.
        let _ = written.await;
    }
}
