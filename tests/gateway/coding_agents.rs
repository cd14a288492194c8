//! The real Codex and opencode, set up with nothing but what `agent add` prints, and a model that follows orders.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// Runs this test again with loopback as its only network, since the clients would call their makers. True in that run.
fn is_offline() -> bool {
    const MARK: &str = "SSHLEDGER_TEST_OFFLINE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let can_isolate = Command::new("unshare").args(["-n", "true"]).output().is_ok_and(|run| run.status.success());
    let Some(ip) = require_program("ip") else { return false };
    if require(can_isolate, "root, and leave to make a network namespace") && tool("agents/installed.json").is_some() {
        let mut again = Command::new("unshare");
        again.args(["-n", "sh", "-c", r#""$0" link set lo up && exec "$@""#]).arg(ip).env(MARK, "1");
        again.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
        assert_says(succeeds(&mut again), "1 passed");
    }
    false
}

/// Adds each block to the file that the sentence before it names.
fn follow(instructions: &str, home: &Path) {
    let paragraphs: Vec<_> = instructions.split("\n\n").collect();
    for (sentence, block) in paragraphs.iter().zip(&paragraphs[1..]) {
        let Some((_, file)) = sentence.split_once("In ~/") else { continue };
        let file = home.join(file.split([':', ',']).next().unwrap());
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        writeln!(std::fs::File::options().create(true).append(true).open(file).unwrap(), "{block}").unwrap();
    }
}

struct Conversation {
    model: Child,
    client: Option<Child>,
    shown: mpsc::Receiver<String>,
}

impl Conversation {
    fn start(gateway: &Gateway, client: &str, options: &[&str]) -> Option<Self> {
        let home = gateway.path("user");
        follow(&gateway.cli(&["agent", "add", client, "--client", client]), &home);
        let mut node = Command::new(require_program("node")?);
        node.arg(in_repository("tests/agents/model.mjs")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut model = node.spawn().unwrap();
        let ((sender, shown), lines) = (mpsc::channel(), BufReader::new(model.stdout.take().unwrap()).lines());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut conversation = Self { model, client: None, shown };
        let url = format!("http://127.0.0.1:{}/v1", conversation.read());

        let mut command = Command::new(tool(&format!("agents/node_modules/.bin/{client}"))?);
        command.env_clear().env("PATH", std::env::var_os("PATH")?).env("HOME", &home).current_dir(&home);
        if client == "codex" {
            let provider = format!("model_providers.mock = {{ name = 'mock', base_url = '{url}' }}");
            command.args(["exec", "--skip-git-repo-check", "-c", "model_provider=mock", "-c", &provider]);
        } else {
            let mock = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"m": {}}});
            let config = json!({"model": "mock/m", "provider": {"mock": mock}});
            command.arg("run").env("OPENCODE_CONFIG_CONTENT", config.to_string());
        }
        conversation.client = Some(command.args(options).arg("Look at web").stdin(Stdio::null()).spawn().unwrap());
        assert_eq!(conversation.read(), Value::Null);
        Some(conversation)
    }

    fn read(&mut self) -> Value {
        for _ in 0..400 {
            if let Ok(line) = self.shown.recv_timeout(Duration::from_secs(1)) {
                return serde_json::from_str(&line).unwrap();
            }
            for process in self.client.iter_mut().chain([&mut self.model]) {
                assert_eq!(process.try_wait().unwrap(), None, "the client or the model ended; its error is above");
            }
        }
        panic!("the client takes no further turn");
    }

    /// What the client shows the model of the result.
    fn call(&mut self, tool: &str, arguments: Value) -> String {
        writeln!(self.model.stdin.as_ref().unwrap(), "{}", json!({"tool": tool, "arguments": arguments})).unwrap();
        self.read().as_str().unwrap().to_owned()
    }

    /// The gateway's result, which must have reached the model whole.
    #[track_caller]
    fn result(&mut self, tool: &str, arguments: Value) -> Value {
        let shown = self.call(tool, arguments);
        // A cut from the middle of a string leaves valid JSON, and a note.
        assert!(!shown.contains(" truncated"), "the client cut a result to {} bytes", shown.len());
        let whole = shown.find('{').and_then(|start| serde_json::from_str::<Value>(&shown[start..]).ok());
        let whole = whole.unwrap_or_else(|| panic!("{} bytes that are no whole result: {shown:.600}", shown.len()));
        whole.get("structuredContent").unwrap_or(&whole).clone()
    }

    #[track_caller]
    fn exec(&mut self, command: &str) -> Value {
        self.result("exec", Agent::on_web(json!({"command": command})))
    }

    fn finish(mut self) {
        writeln!(self.model.stdin.as_ref().unwrap(), "{{}}").unwrap();
        let client = self.client.as_mut().unwrap();
        wait_until("the client ends", || client.try_wait().unwrap().is_some());
        assert!(self.client.take().unwrap().wait().unwrap().success());
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        // Codex's launcher passes TERM on, and could not pass KILL.
        for process in self.client.iter_mut().chain([&mut self.model]) {
            if matches!(process.try_wait(), Ok(None)) {
                let _ = kill_process(Pid::from_child(process), Signal::TERM);
            }
            let _ = process.wait();
        }
    }
}

fn works(client: &str, options: &[&str]) {
    if !is_offline() {
        return;
    }
    let Some(Scene { gateway, host: _host, .. }) = Scene::asking() else { return };
    let Some(mut conversation) = Conversation::start(&gateway, client, options) else { return };

    let waiting = conversation.exec("echo out; echo err >&2; exit 3");
    assert_eq!(waiting["status"], "awaiting_approval");
    gateway.cli(&["approve", id(&waiting)]);
    let done = conversation.result("await_call", json!({"callId": id(&waiting)}));
    assert_fields(&done, json!({"status": "done", "stdout": "out\n", "stderr": "err\n", "exitCode": 3}));

    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    assert_eq!(conversation.exec("echo k >> ~/.ssh/authorized_keys")["code"], "denied_by_policy");
    let large = conversation.exec("seq 100000 200000; seq 100000 200000 >&2");
    let printed: String = (100_000..=200_000).map(|number| format!("{number}\n")).collect();
    for stream in ["stdout", "stderr"] {
        let length = large[format!("{stream}NextOffset")].as_u64().unwrap() as usize;
        assert!(length >= 3000 && large[stream] == printed[..length], "{large}");
    }
    let rest = Agent::on_web(json!({"outputId": large["outputId"], "offset": large["stdoutNextOffset"]}));
    assert!(conversation.result("exec_output", rest)["nextOffset"].is_number());

    // With `SSHLEDGER_LONG=1`, longer than Codex waits by default.
    assert_eq!(conversation.exec(&format!("sleep {}; echo late", extent(0, 310)))["stdout"], "late\n");

    let own_shell = conversation.call("shell", json!({"command": "ssh -V", "description": "Shows the version"}));
    assert_says(own_shell, if client == "codex" { "policy forbids" } else { "rule which prevents" });
    conversation.finish();
}

#[test]
fn codex_with_its_default_model() {
    works("codex", &[]);
}

#[test]
fn codex_with_a_model_that_searches_for_tools() {
    works("codex", &["--model", "gpt-5.5"]);
}

#[test]
fn codex_with_a_model_that_it_does_not_know() {
    works("codex", &["--model", "local"]);
}

#[test]
fn opencode() {
    works("opencode", &[]);
}
