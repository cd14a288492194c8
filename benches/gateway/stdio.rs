//! An MCP client on a server's standard streams, which many threads can call at once.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use crate::support::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    process: Child,
    input: Mutex<ChildStdin>,
    next_id: AtomicU64,
    waiting: Arc<Mutex<HashMap<u64, mpsc::Sender<Value>>>>,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (input, output) = (process.stdin.take().unwrap(), process.stdout.take().unwrap());
        let server = Self { process, input: input.into(), next_id: AtomicU64::new(1), waiting: Arc::default() };
        let waiting = Arc::clone(&server.waiting);
        thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(Result::ok);
            for message in lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()) {
                if let Some(caller) = message["id"].as_u64().and_then(|id| waiting.lock().unwrap().remove(&id)) {
                    let _ = caller.send(message);
                }
            }
        });
        let client = json!({"name": "bench", "version": "1"});
        server.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
        server.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        server
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The text of the result, or all of an answer that is an error.
    pub fn call(&self, tool: &str, arguments: Value) -> Result<String, String> {
        let answer = self.ask("tools/call", json!({"name": tool, "arguments": arguments}));
        let text = answer["result"]["content"][0]["text"].as_str().filter(|_| answer["result"]["isError"] != true);
        text.map(str::to_owned).ok_or_else(|| answer.to_string())
    }

    fn ask(&self, method: &str, params: Value) -> Value {
        let (id, (caller, answer)) = (self.next_id.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.waiting.lock().unwrap().insert(id, caller);
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        answer.recv_timeout(TIMEOUT).unwrap_or_default()
    }

    fn send(&self, message: &Value) {
        self.input.lock().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
