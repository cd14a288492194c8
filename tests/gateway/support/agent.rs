use std::thread::{self, JoinHandle};

use reqwest::blocking::{Client, RequestBuilder};

use super::{Value, http_client, id, json, wait_until};

/// An MCP client that speaks plain HTTP, so that a test can send what no SDK would.
#[derive(Clone)]
pub struct Agent {
    pub url: String,
    pub token: String,
    pub http: Client,
}

impl Agent {
    pub fn new(url: &str, token: &str) -> Self {
        let http = http_client().tls_certs_only([]).build().unwrap();
        Self { url: format!("{url}/mcp"), token: token.into(), http }
    }

    pub fn post(&self, message: &Value) -> RequestBuilder {
        self.http
            .post(&self.url)
            .bearer_auth(&self.token)
            .header("Accept", "application/json, text/event-stream")
            .json(message)
    }

    /// A `tools/call` in the first revision in which hanging up cancels.
    pub fn post_in_revision_2026(&self, mut message: Value) -> RequestBuilder {
        message["params"]["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {},
        });
        let request = self.post(&message).header("MCP-Protocol-Version", "2026-07-28");
        request.header("Mcp-Method", "tools/call").header("Mcp-Name", message["params"]["name"].as_str().unwrap())
    }

    pub fn request(method: &str, params: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    }

    /// The structured result with `isError` added, or None if the gateway gave no answer.
    pub fn try_call(&self, tool: &str, arguments: Value) -> Option<Value> {
        let request = Self::request("tools/call", json!({"name": tool, "arguments": arguments}));
        let mut answer: Value = self.post(&request).send().ok()?.json().ok()?;
        assert!(answer["result"].is_object(), "{answer}");
        let mut result = answer["result"]["structuredContent"].take();
        result["isError"] = answer["result"]["isError"].take();
        Some(result)
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments).expect("an answer")
    }

    /// `arguments`, with the connection `web` and a reason unless it has its own.
    pub fn on_web(mut arguments: Value) -> Value {
        for (name, default) in [("connection", "web"), ("reason", "a test")] {
            arguments.as_object_mut().unwrap().entry(name).or_insert(default.into());
        }
        arguments
    }

    #[track_caller]
    pub fn on_host(&self, tool: &str, arguments: Value) -> Value {
        self.call(tool, Self::on_web(arguments))
    }

    #[track_caller]
    pub fn exec(&self, command: &str) -> Value {
        self.on_host("exec", json!({"command": command}))
    }

    pub fn exec_in_background(&self, arguments: Value) -> JoinHandle<Option<Value>> {
        let agent = self.clone();
        thread::spawn(move || agent.try_call("exec", Self::on_web(arguments)))
    }

    /// The final result of the call that gave `open`.
    pub fn outcome(&self, open: &Value) -> Value {
        let mut result = Value::Null;
        wait_until("the call ends", || {
            result = self.call("await_call", json!({"callId": id(open), "waitSec": 5}));
            result["receipt"].is_string()
        });
        result
    }
}
