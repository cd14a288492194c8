//! Many calls of every kind, after which the gateway and its host hold no more than they did near the start.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::support::*;

const AGENTS: usize = 8;
const STAGES: usize = 10;
/// The store's memtables and cache fill and empty, and the allocator keeps some of what they free.
const SWING_MIB: u64 = 40;
/// How many links and ready shells there are depends on how calls happened to overlap.
const SPARE: usize = 6;

#[derive(Debug)]
struct Holdings {
    memory_mib: u64,
    /// Without the log's own files, of which the store keeps a bounded number open.
    descriptors: usize,
    log_files: usize,
    threads: usize,
    /// On the host: the processes other than sshd's own. Each channel has at least one.
    remote_processes: usize,
    remote_files: usize,
    secrets: usize,
}

struct Soak {
    scene: Scene,
    calls: AtomicUsize,
}

impl Soak {
    #[track_caller]
    fn expect(&self, status: &str, tool: &str, arguments: Value) -> Value {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let arguments = if arguments["callId"].is_null() { Agent::on_web(arguments) } else { arguments };
        let answer = self.scene.agent.call(tool, arguments);
        assert_eq!(answer["status"], status, "{tool}: {:.2000}", answer.to_string());
        answer
    }

    fn step(&self, number: usize) {
        let (file, gateway) = (format!("file-{}", number % 7), &self.scene.gateway);
        let held = || {
            let request = json!({"connection": "asks", "command": format!("printf {number}"), "env": {"A": "b"}});
            self.expect("awaiting_approval", "exec", request)
        };
        let exec = |status, command: &str| self.expect(status, "exec", json!({"command": command}));
        match number % 100 {
            0 => _ = self.expect("timed_out", "exec", json!({"command": "sleep 308 & sleep 308", "timeoutSec": 1})),
            10 => self.hang_up(),
            20 => {
                let call = held();
                gateway.cli(&["approve", id(&call)]);
                self.expect("done", "await_call", json!({"callId": id(&call), "waitSec": 60}));
            }
            30 => _ = gateway.cli(&["deny", id(&held())]),
            40 | 41 => _ = self.expect("cancelled", "cancel_call", json!({"callId": id(&held())})),
            50 => {
                let job = self.expect("done", "start_job", json!({"command": "echo a job"}))["jobId"].clone();
                self.expect("done", "job_logs", json!({"job": job}));
            }
            60 => {
                let job = self.expect("done", "start_job", json!({"command": "sleep 308"}))["jobId"].clone();
                self.expect("done", "cancel_job", json!({"job": job}));
            }
            70 => {
                let offer = self.expect("running", "download", json!({"remotePath": "fixed"}));
                let words: Vec<_> = offer["curl"].as_str().unwrap().split('\'').collect();
                let (name, value) = words.iter().find_map(|word| word.split_once(": ")).unwrap();
                let url = words.iter().find(|word| word.starts_with("http")).unwrap();
                assert_eq!(
                    self.scene.agent.http.get(*url).header(name, value).send().unwrap().text().unwrap(),
                    "fixed"
                );
            }
            80 => {
                let long = self.expect("done", "exec", json!({"command": "seq 20000", "maxOutput": 2048}));
                self.expect("done", "exec_output", json!({"outputId": id(&long), "stream": "stdout", "offset": 5000}));
            }
            90 => _ = self.expect("failed", "read_file", json!({"path": "absent"})),
            91..=95 => _ = exec("denied", "forbidden thing"),
            _ if number % 10 == 2 => _ = self.expect("done", "write_file", json!({"path": file, "content": file})),
            _ if number % 10 == 4 => _ = self.expect("done", "read_file", json!({"path": "fixed"})),
            _ if number % 20 == 6 => _ = self.expect("done", "list_dir", json!({"path": "/etc/ssh"})),
            _ if number % 20 == 7 => {
                self.expect("done", "exec", json!({"command": "exit 3", "idempotencyKey": number.to_string()}));
            }
            _ => assert_eq!(exec("done", &format!("echo {number}"))["stdout"], format!("{number}\n")),
        }
    }

    /// Cancels a command, at whichever stage it has reached by then.
    fn hang_up(&self) {
        let arguments = Agent::on_web(json!({"command": "sleep 308"}));
        let request = Agent::request("tools/call", json!({"name": "exec", "arguments": arguments}));
        let answer = self.scene.agent.post_in_revision_2026(request).timeout(Duration::from_millis(300)).send();
        assert!(answer.unwrap_err().is_timeout());
        self.calls.fetch_add(1, Ordering::Relaxed);
    }

    fn holdings_at_rest(&self) -> Holdings {
        let Scene { gateway, host, .. } = &self.scene;
        let entries = |path: std::path::PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
        let remote_files = || entries(host.home().join(".ssh-gateway/jobs")).count();
        wait_until("all has ended", || !host.is_running("sleep 308") && remote_files() == 0);
        let process = |name| entries(format!("/proc/{}/{name}", gateway.pid()).into());
        let open: Vec<_> = process("fd").filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let log_files = open.iter().filter(|path| path.starts_with(gateway.home().join("log"))).count();
        Holdings {
            memory_mib: gateway.status_mib("RssAnon:"),
            descriptors: open.len() - log_files,
            log_files,
            threads: process("task").count(),
            remote_processes: host.processes().iter().filter(|(_, line)| !line.contains("sshd")).count(),
            remote_files: entries(host.home()).count(),
            secrets: entries(gateway.home().join("secrets")).count(),
        }
    }
}

#[test]
fn memory_descriptors_channels_and_remote_processes_stay_flat() {
    let Some(mut scene) = Scene::asking() else { return };
    scene.gateway.cli(&["settings", "set", "agentCallsPerMinute", "100000000"]);
    scene.gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    scene.gateway.connect("asks", &scene.host, "ask");
    scene.gateway.cli(&["rule", "add", "deny", "forbidden *"]);
    scene.agent.exec("printf fixed > fixed");
    // Connections are kept, or the machine would run out of ports.
    scene.agent.http =
        reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
    let (soak, steps, began) = (Soak { scene, calls: AtomicUsize::new(0) }, AtomicUsize::new(0), Instant::now());

    let (total, mut first) = (extent(1000, 100_000), None);
    for stage in (1..=STAGES).filter(|stage| extent(stage % 5 == 0, true)) {
        let work = || {
            while soak.calls.load(Ordering::Relaxed) < total * stage / STAGES {
                soak.step(steps.fetch_add(1, Ordering::Relaxed));
            }
        };
        thread::scope(|scope| (0..AGENTS).for_each(|_| drop(scope.spawn(work))));
        let now = soak.holdings_at_rest();
        report(&format!("{now:?} after {:?} calls in {:.0?}", soak.calls, began.elapsed()));
        let Some(first) = &first else {
            first = Some(now);
            continue;
        };
        assert!(now.memory_mib <= first.memory_mib + SWING_MIB, "memory grows with the calls");
        assert!(now.log_files <= 48 && now.threads <= first.threads + 32 + AGENTS);
        // What has just ended may take a moment to go.
        wait_until("it holds no more than after the first stage", || {
            let now = soak.holdings_at_rest();
            now.descriptors <= first.descriptors + SPARE
                && now.remote_processes <= first.remote_processes + SPARE
                && now.remote_files <= first.remote_files
                && now.secrets <= first.secrets
        });
    }
    assert!(soak.scene.gateway.rows(&["history", "--status", "running"]).is_empty());
    soak.scene.gateway.cli(&["verify"]);
}
