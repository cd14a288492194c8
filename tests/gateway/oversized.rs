//! Input that is too deep, too wide or too large is refused by a process with little memory and processor time.

use std::{
    fs,
    process::{Command, Output},
};

use sshledger_events::{Digest, Header, Kind, Labels, Time};

use crate::support::*;

const MIB: usize = 1 << 20;

/// The kernel ends it past either cap. Processor time, unlike the clock, does not depend on the machine's load.
fn capped(gateway: &Gateway, arguments: &[&str]) -> Option<Command> {
    let mut command = Command::new(require_program("prlimit")?);
    command.args([&format!("--data={}", 320 * MIB), "--cpu=20", "--core=0"]).arg(binary()).args(arguments);
    // The stacks of threads count, and their number would follow that of the cores.
    command.env("SSHLEDGER_HOME", gateway.home()).envs(gateway.key_file_variable()).env("TOKIO_WORKER_THREADS", "2");
    Some(command)
}

#[track_caller]
fn assert_ends(output: Output, status: i32, text: &str) {
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.code() == Some(status) && said.contains(text), "{}, no `{text}`: {said:.600}", output.status);
}

/// A call of `exec` with this JSON as one more argument.
fn call_with(json: &str) -> String {
    Agent::request("tools/call", json!({"name": "exec", "arguments": {"x": "HERE"}}))
        .to_string()
        .replace("\"HERE\"", json)
}

fn nested(open: &str, close: &str, bytes: usize) -> String {
    let depth = bytes / (open.len() + close.len());
    format!("{}0{}", open.repeat(depth), close.repeat(depth))
}

fn wide(item: &str, bytes: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(bytes / (item.len() + 1)))
}

#[test]
fn mcp_messages_and_commands() {
    let Some(host) = Host::builder().start() else { return };
    let mut gateway = Gateway::stopped();
    let Some(serve) = capped(&gateway, &["serve"]) else { return };
    gateway.serve_with(serve);
    gateway.connect("web", &host, "locked");
    let agent = gateway.add_agent("coder");
    for (json, status, text) in [
        (nested("[", "]", 100_000), 400, "recursion limit"),
        (nested("{\"a\":", "}", 15 * MIB), 413, "100,000 JSON values"),
        (wide("0", 15 * MIB), 413, "100,000 JSON values"),
        (wide("{\"a\":0}", 390_000), 200, "invalid_parameters"),
        (format!("\"{}\"", "x".repeat(15 * MIB)), 200, "invalid_parameters"),
        (format!("\"{}\"", "x".repeat(40 * MIB)), 413, "16 MiB"),
    ] {
        let answer = agent.post(&Value::Null).body(call_with(&json)).send().unwrap();
        let (found, answer) = (answer.status(), answer.text().unwrap());
        assert!(found == status && answer.contains(text), "{json:.20}: {found} {answer:.600}");
    }
    for (open, close) in [("$(", ")"), ("( ", " )"), ("${a:-", "}"), ("{a,", "}"), ("sh -c ", ""), ("if ", "")] {
        assert_refused(&agent.exec(&nested(open, close, 119 << 10)), "denied_by_policy", "");
    }
    assert_refused(&agent.exec(&nested("$(", ")", 8 * MIB)), "limit_exceeded", "120 KiB");

    let mut bridge = capped(&gateway, &["mcp"]).unwrap();
    let messages = gateway.write("messages", call_with(&wide("0", 15 * MIB)) + "\n" + &call_with("0"));
    bridge.env("SSHLEDGER_URL", gateway.url()).env("SSHLEDGER_TOKEN", &agent.token);
    let answers = succeeds(bridge.stdin(fs::File::open(messages).unwrap()));
    let [refused, answered] = answers.lines().collect::<Vec<_>>().try_into().unwrap();
    assert!(refused.contains("\"id\":1") && refused.contains("100,000 JSON values"), "{refused}");
    assert!(answered.contains("invalid_parameters"), "{answered}");
    gateway.stop();
}

#[test]
fn actions() {
    let gateway = Gateway::stopped();
    for (json, text) in [
        (nested("{\"a\":", "}", MIB - 99), "recursion limit"),
        (format!("{{\"action\": \"ssh\", \"properties\": {}}}", wide("[0]", MIB - 99)), "must be a list of objects"),
        (wide("0", 64 * MIB), "1 MiB"),
    ] {
        let Some(mut action) = capped(&gateway, &["action"]) else { return };
        assert_ends(action.stdin(fs::File::open(gateway.write("action", json)).unwrap()).output().unwrap(), 2, text);
    }
}

#[test]
fn configuration_files() {
    let gateway = Gateway::stopped();
    for (toml, text) in [
        (format!("a = {}", nested("[", "]", 300_000)), "recurs"),
        (format!("{}a = 1", "a.".repeat(100_000)), "recurs"),
        (format!("a = {}", wide("{a=0}", 590_000)), "unknown field"),
        (format!("a = {}", wide("{a=0}", 4 * MIB - 99)), "200,000 keys and values"),
        ("#".repeat(64 * MIB), "4 MiB"),
    ] {
        let Some(mut apply) = capped(&gateway, &["config", "apply", &gateway.write("file.toml", toml)]) else { return };
        assert_ends(apply.output().unwrap(), 1, text);
    }
}

fn record(tag: u8, payload: &[u8]) -> Vec<u8> {
    [&[tag][..], &u32::try_from(payload.len()).unwrap().to_be_bytes(), payload].concat()
}

/// Event 1, whose digest is right and whose connection has this CBOR in its `login`.
fn event_with(cbor: &[u8]) -> Vec<u8> {
    let salted = [&[0; 16][..], b"\xa1\x6aconnection\xa1\x65login\xa1\x61x", cbor].concat();
    let digest = Digest::from(blake3::hash(&salted));
    let header = Header { seq: 1, time: Time(1 << 60), kind: Kind::ConnectionSet, labels: Labels::default(), digest };
    [record(b'E', &header.encode()), record(b'B', &salted)].concat()
}

#[test]
fn bundles_and_the_bodies_in_them() {
    let gateway = Gateway::stopped();
    gateway.add_agent("coder");
    let genuine = gateway.run(&["bundle", "-o", "-"], "").stdout;
    // The first line, the selection, the checkpoint, and event 0 with its body.
    let length_at = |at: usize| u32::from_be_bytes(genuine[at + 1..at + 5].try_into().unwrap()) as usize;
    let opening = &genuine[..(0..4).fold("sshledger bundle 1\n".len(), |at, _| at + 5 + length_at(at))];
    let list = |count: usize| [&[0x9a][..], &u32::try_from(count).unwrap().to_be_bytes(), &vec![0; count]].concat();
    for (rest, text) in [
        (b"E\xff\xff\xff\xff".to_vec(), "damaged or cut short"),
        (record(b'T', &[255; 33]), "no subtree of the stated height"),
        (record(b'E', &vec![0x81; 32 * MIB]), "damaged or cut short"),
        (event_with(&vec![0x81; MIB]), "NOT VERIFIED"),
        (event_with(&list(32 * MIB)), "NOT VERIFIED"),
        (event_with(b"\x9b\x0f\xff\xff\xff\xff\xff\xff\xff"), "NOT VERIFIED"),
        (event_with(b"\x5b\x0f\xff\xff\xff\xff\xff\xff\xff"), "NOT VERIFIED"),
    ] {
        let file = gateway.write("bundle", [opening, &rest].concat());
        let Some(mut verify) = capped(&gateway, &["verify", "--from", &file]) else { return };
        assert_ends(verify.output().unwrap(), 1, text);
    }
}
