//! The MCP endpoint itself: who gets in, what the tools look like, and what is refused.

use std::collections::BTreeSet;

use crate::support::*;

fn tools(agent: &Agent) -> Vec<Value> {
    let answer: Value = agent.post(&Agent::request("tools/list", json!({}))).send().unwrap().json().unwrap();
    answer["result"]["tools"].as_array().unwrap().clone()
}

fn initialize(agent: &Agent, version: &str) -> (String, Value) {
    let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}});
    let response = agent.post(&Agent::request("initialize", params)).send().unwrap();
    (response.headers()["mcp-session-id"].to_str().unwrap().into(), response.json().unwrap())
}

#[test]
fn only_a_live_token_from_this_origin_gets_in() {
    let mut gateway = Gateway::start();
    let (agent, ping) = (gateway.add_agent("coder"), Agent::request("ping", json!({})));
    let status = |agent: &Agent| agent.post(&ping).send().unwrap().status().as_u16();
    assert_eq!(status(&agent), 200);
    assert_eq!(agent.http.post(&agent.url).json(&ping).send().unwrap().status(), 401);
    assert_eq!(status(&Agent::new(&gateway.url(), &format!("{}0", agent.token))), 401);
    for (name, value) in [("Origin", "https://other.example"), ("Host", "other.example")] {
        assert_eq!(agent.post(&ping).header(name, value).send().unwrap().status(), 403);
    }
    gateway.cli(&["settings", "set", "publicUrl", "https://other.example/"]);
    assert_eq!(agent.post(&ping).header("Host", "other.example").send().unwrap().status(), 200);

    let rotated = Agent::new(&gateway.url(), gateway.row(&["agent", "rotate", "coder"])["token"].as_str().unwrap());
    assert_eq!((status(&agent), status(&rotated)), (401, 200));
    gateway.cli(&["agent", "revoke", "coder"]);
    assert_eq!(status(&rotated), 401);

    gateway.stop();
    let summaries = gateway.events("strangers_refused");
    assert_eq!(summaries.iter().map(|summary| summary["body"]["count"].as_u64().unwrap()).sum::<u64>(), 3);
    assert!(summaries.len() <= 2);
    let named = gateway.events("action_refused");
    assert_eq!(named.iter().map(|event| event["body"]["count"].as_u64().unwrap()).sum::<u64>(), 3);
}

#[test]
fn a_token_stops_working_when_it_expires() {
    let gateway = Gateway::start();
    let agent = Agent::new(
        &gateway.url(),
        gateway.row(&["agent", "add", "brief", "--expires", "5s"])["token"].as_str().unwrap(),
    );
    wait_until("it has expired", || agent.post(&Agent::request("ping", json!({}))).send().unwrap().status() == 401);
    assert_eq!(gateway.row(&["agent", "list"])["state"], "expired");
}

#[test]
fn each_initialize_revision_is_served_and_begins_a_session() {
    let gateway = Gateway::start();
    let agent = gateway.add_agent("coder");
    for version in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        assert_eq!(initialize(&agent, version).1["result"]["protocolVersion"], version);
        agent.call("list_connections", json!({}));
        agent.call("list_connections", json!({}));
    }
    let sessions: BTreeSet<_> = gateway.rows(&["history"]).iter().map(|row| row["sessionId"].to_string()).collect();
    assert_eq!(sessions.len(), 3);
}

#[test]
fn a_cancellation_withdraws_its_own_clients_request_and_no_other() {
    let Some(scene) = Scene::new("ask") else { return };
    let calls = ["touch a", "touch b"].map(|command| {
        let (agent, (session, _)) = (scene.agent.clone(), initialize(&scene.agent, "2025-06-18"));
        let request = Agent::request(
            "tools/call",
            json!({"name": "exec", "arguments": Agent::on_web(json!({"command": command}))}),
        );
        let request = agent.post(&request).header("Mcp-Session-Id", &session);
        (session, std::thread::spawn(move || request.send().unwrap().json::<Value>().unwrap()))
    });
    wait_until("both wait", || scene.gateway.rows(&["pending"]).len() == 2);
    let [(session, first), (_, second)] = calls;
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    assert_eq!(scene.agent.post(&cancel).header("Mcp-Session-Id", session).send().unwrap().status(), 202);
    assert_eq!(first.join().unwrap()["result"]["structuredContent"]["status"], "cancelled");

    let left = scene.gateway.row(&["pending"]);
    assert_eq!(left["command"], "touch b");
    scene.gateway.cli(&["deny", id(&left)]);
    second.join().unwrap();
}

#[test]
fn schemas_are_flat_and_the_manual_lists_exactly_their_parameters() {
    let gateway = Gateway::start();
    let manual = std::fs::read_to_string(in_repository("docs/tools.md")).unwrap();
    // The first cell of each row in a section's table of parameters; bold marks a required one.
    let documented = |section: &str| -> BTreeSet<(String, bool)> {
        let rows = section
            .lines()
            .skip_while(|line| !line.starts_with("| Parameter"))
            .skip(2)
            .take_while(|line| line.starts_with('|'));
        let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split(','));
        names.map(|name| (name.trim().trim_matches(['*', '`']).into(), name.contains("**"))).collect()
    };
    let shared = documented(manual.split("\n## Parameters").nth(1).unwrap());
    let sections: Vec<_> = manual.split("\n### `").skip(1).map(|section| section.split_once('`').unwrap()).collect();
    let agent = gateway.add_agent("coder");
    let at_first = Value::from(tools(&agent)).to_string().len();
    assert!(at_first <= 18 * 1024, "a new agent's list has {at_first} bytes");
    gateway.cli(&["agent", "edit", "coder", "--tools", "exec,files,jobs,fleet"]);
    let tools = tools(&agent);
    let names = |names: &mut dyn Iterator<Item = &str>| names.map(str::to_owned).collect::<BTreeSet<_>>();
    assert_eq!(
        names(&mut sections.iter().map(|(name, _)| *name)),
        names(&mut tools.iter().map(|tool| tool["name"].as_str().unwrap()))
    );

    for tool in tools {
        let schema = &tool["inputSchema"];
        assert!(!["$ref", "anyOf", "\"type\":["].iter().any(|word| schema.to_string().contains(word)), "{schema}");
        assert!(
            tool["annotations"]["readOnlyHint"].is_boolean() && tool["annotations"]["destructiveHint"].is_boolean()
        );
        let properties = schema["properties"].as_object().unwrap();
        let served =
            properties.keys().map(|name| (name.clone(), schema["required"].as_array().unwrap().contains(&json!(name))));
        let mut expected = documented(sections.iter().find(|(name, _)| tool["name"] == *name).unwrap().1);
        expected.extend(shared.iter().filter(|_| properties.contains_key("sessionLabel")).cloned());
        assert_eq!(served.collect::<BTreeSet<_>>(), expected, "{}", tool["name"]);
    }
}

#[test]
fn bad_arguments_are_refused_with_the_cause_and_recorded_as_names_and_sizes() {
    let Some(scene) = Scene::new("auto") else { return };
    let many: serde_json::Map<_, _> = (0..257).map(|index| (format!("V{index}"), json!("1"))).collect();
    let long = "x".repeat(120 * 1024 + 1);
    let cases = [
        (json!({"cdw": "/tmp"}), "invalid_parameters", "takes: connection, reason,"),
        (json!({"reason": " \n"}), "invalid_parameters", "`reason` is required"),
        (json!({"cwd": "srv"}), "invalid_parameters", "absolute"),
        (json!({"timeoutSec": "soon"}), "invalid_parameters", "whole number"),
        (json!({"timeoutSec": -1}), "invalid_parameters", "whole number"),
        (json!({"sudo": "maybe"}), "invalid_parameters", "true or false"),
        (json!({"command": "touch m\u{0}"}), "invalid_parameters", "NUL"),
        (json!({"env": {"A": "\u{0}"}}), "invalid_parameters", "NUL"),
        (json!({"env": {"1A": "x"}}), "invalid_parameters", "must match"),
        (json!({"env": many}), "limit_exceeded", "256 entries"),
        (json!({"env": {"A": long}}), "limit_exceeded", "120 KiB"),
        (json!({"command": long}), "limit_exceeded", "120 KiB"),
        (json!({"reason": "é".repeat(2001)}), "limit_exceeded", "2000 characters"),
        (json!({"sessionLabel": "x".repeat(201)}), "limit_exceeded", "200 characters"),
        (json!({"connection": "nowhere"}), "unknown_connection", "Unknown connection. Call list_connections"),
    ];
    for (mut arguments, code, text) in cases.clone() {
        arguments.as_object_mut().unwrap().entry("command").or_insert("touch m".into());
        assert_refused(&scene.agent.on_host("exec", arguments), code, text);
    }
    let requests = scene.gateway.events("requested");
    assert_eq!((requests.len(), scene.gateway.events("dispatched").len()), (cases.len(), 0));
    assert_eq!(requests[0]["body"]["action"]["parameters"][0], json!({"name": "cdw", "bytes": 4}));

    let at_the_limits =
        json!({"command": format!(": {}", &long[3..]), "reason": "é".repeat(2000), "cwd": null, "timeoutSec": 30.0});
    assert_fields(&scene.agent.on_host("exec", at_the_limits), json!({"status": "done", "exitCode": 0}));
    let oversized = scene.agent.post(&Agent::request("ping", json!({"padding": "x".repeat(16 << 20)}))).send().unwrap();
    assert_eq!(oversized.status(), 413);
    assert!(oversized.text().unwrap().contains("16 MiB"));
}

#[test]
fn an_agent_has_at_most_a_thousand_open_calls() {
    let Some(scene) = Scene::asking() else { return };
    std::thread::scope(|threads| {
        for thread in 0..8 {
            let agent = &scene.agent;
            threads.spawn(move || {
                (0..125).for_each(|index| assert_eq!(agent.exec(&format!("touch {thread}-{index}"))["isError"], false))
            });
        }
    });
    assert_refused(&scene.agent.exec("touch more"), "limit_exceeded", "1000 open calls");
    let oldest = scene.gateway.wait_for_pending();
    assert_eq!(scene.agent.call("cancel_call", json!({"callId": id(&oldest)}))["status"], "cancelled");
    assert_eq!(scene.agent.exec("touch more")["status"], "awaiting_approval");
}

#[test]
fn the_bridge_reports_a_gateway_that_died_and_sends_nothing_again() {
    use std::{
        io::{BufRead, BufReader, Write},
        process::Stdio,
    };

    let Some(mut scene) = Scene::new("auto") else { return };
    let mut bridge = scene.gateway.command(&["mcp"]);
    bridge.env("SSHLEDGER_URL", scene.gateway.url()).env("SSHLEDGER_TOKEN", &scene.agent.token);
    let mut bridge = bridge.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut answers) =
        (bridge.stdin.take().unwrap(), BufReader::new(bridge.stdout.take().unwrap()).lines());
    let mut send = move |command: &str| {
        let arguments = Agent::on_web(json!({"command": command}));
        writeln!(input, "{}", Agent::request("tools/call", json!({"name": "exec", "arguments": arguments}))).unwrap();
    };
    let mut answer = || serde_json::from_str::<Value>(&answers.next().unwrap().unwrap()).unwrap();

    send("echo ran >> count; sleep 307");
    wait_until("it runs", || scene.host.is_running("sleep 307"));
    scene.gateway.kill_and_restart();
    assert!(answer()["error"]["message"].as_str().unwrap().contains("not sent again"));
    send(&"x".repeat(17 << 20));
    let refusal = answer();
    assert!(refusal["id"] == 1 && refusal["error"]["message"].as_str().unwrap().contains("16 MiB"), "{refusal}");
    send("cat count");
    assert_eq!(answer()["result"]["structuredContent"]["stdout"], "ran\n");
    drop(send);
    assert!(bridge.wait().unwrap().success());
}
