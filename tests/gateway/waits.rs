//! How long a client waits for its answer, and what its leaving means.

use std::{
    io::Write,
    process::Stdio,
    time::{Duration, Instant},
};

use reqwest::blocking::RequestBuilder;
use sshledger_test_hosts::Relay;

use crate::{
    fleet::{gate, open_gate},
    support::*,
};

fn exec_request(command: &str) -> Value {
    Agent::request("tools/call", json!({"name": "exec", "arguments": Agent::on_web(json!({"command": command}))}))
}

fn in_revision_2025(agent: &Agent, message: &Value) -> RequestBuilder {
    agent.post(message).header("MCP-Protocol-Version", "2025-11-25").header("Mcp-Session-Id", "one")
}

fn cancellation() -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
}

fn hang_up_on(request: RequestBuilder) {
    assert!(request.timeout(Duration::from_secs(2)).send().unwrap_err().is_timeout());
}

fn wait_for_status(scene: &Scene, status: &str) {
    wait_until(status, || scene.gateway.rows(&["history"]).first().is_some_and(|row| row["status"] == status));
}

#[test]
fn a_command_outlasts_the_wait_and_the_wait_is_no_part_of_the_request() {
    let Some(scene) = Scene::new("auto") else { return };
    for (tool, wait) in [("exec", "waitSec"), ("execute_command", "timeout")] {
        let command = format!("echo ran >> {tool}.count; {}; echo end", gate(tool));
        let send = |seconds: u64| {
            scene.agent.on_host(tool, json!({"command": command, "idempotencyKey": tool, wait: seconds}))
        };
        let running = send(1);
        assert_fields(&running, json!({"status": "running", "isError": false}));
        open_gate(&scene, tool);
        assert_fields(&send(100), json!({"callId": id(&running), "status": "done", "stdout": "end\n"}));
        assert_eq!(scene.file(&format!("{tool}.count")), "ran\n");
    }
}

#[test]
fn the_wait_also_covers_an_approval_and_a_slow_look_up() {
    let Some(scene) = Scene::new("ask") else { return };
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "3600"]);
    assert_fields(
        &scene.agent.on_host("exec", json!({"command": "touch m", "waitSec": 0})),
        json!({"status": "awaiting_approval"}),
    );

    let relay = Relay::to(scene.host.port());
    let address = format!("{}@127.0.0.1:{}", scene.host.user(), relay.port());
    scene.gateway.cli(&["connection", "edit", "web", "--address", &address, "--mode", "auto"]);
    scene.gateway.cli_with_input(&["connection", "trust", "web"], "yes\n");
    relay.set_round_trip(Duration::from_secs(2));
    let started = Instant::now();
    let open = scene.agent.on_host("list_dir", json!({"path": "/", "waitSec": 1}));
    assert!(open["status"] == "running" && started.elapsed() < Duration::from_secs(10), "{open}");
    relay.set_round_trip(Duration::ZERO);
    assert_fields(&scene.agent.outcome(&open), json!({"status": "done"}));
}

#[test]
fn hanging_up_cancels_only_in_the_revision_that_says_so() {
    let Some(scene) = Scene::new("ask") else { return };
    hang_up_on(in_revision_2025(&scene.agent, &exec_request("echo unheard")));
    wait_until("no one waits for it", || scene.gateway.wait_for_pending()["agentWaiting"] == false);
    let left = scene.gateway.row(&["approve", id(&scene.gateway.wait_for_pending())]);
    assert_fields(&scene.agent.outcome(&left), json!({"stdout": "unheard\n"}));

    scene.gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    hang_up_on(scene.agent.post_in_revision_2026(exec_request("sleep 311")));
    wait_for_status(&scene, "cancelled");
    assert!(!scene.host.is_running("sleep 311"));
}

#[test]
fn a_cancellation_counts_just_after_a_hang_up_and_just_before_its_request() {
    let Some(scene) = Scene::new("auto") else { return };
    hang_up_on(in_revision_2025(&scene.agent, &exec_request("sleep 312")));
    in_revision_2025(&scene.agent, &cancellation()).send().unwrap();
    wait_for_status(&scene, "cancelled");

    let early = |message: &Value| scene.agent.post(message).header("Mcp-Session-Id", "two").send().unwrap();
    early(&cancellation());
    let answer: Value = early(&exec_request("sleep 312")).json().unwrap();
    assert_eq!(answer["result"]["structuredContent"]["status"], "cancelled");
    assert!(!scene.host.is_running("sleep 312"));
}

#[test]
fn the_bridge_passes_a_cancellation_on() {
    let Some(scene) = Scene::new("auto") else { return };
    let mut bridge = scene.gateway.command(&["mcp"]);
    bridge.env("SSHLEDGER_URL", scene.gateway.url()).env("SSHLEDGER_TOKEN", &scene.agent.token);
    let mut bridge = bridge.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = bridge.stdin.take().unwrap();
    let client = json!({"name": "raw", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    writeln!(input, "{}\n{}", Agent::request("initialize", hello), exec_request("sleep 313")).unwrap();
    wait_until("it runs", || scene.host.is_running("sleep 313"));
    writeln!(input, "{}", cancellation()).unwrap();
    wait_for_status(&scene, "cancelled");
    drop(input);
    assert!(bridge.wait().unwrap().success());
}
