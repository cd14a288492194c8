//! No agent, and no stranger, can take the gateway from the others.

use std::{
    fmt::Write as _,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    thread,
};

use crate::support::*;

const MOST_MEMORY_MIB: u64 = 300;

/// Without tracing, which would copy every request.
fn quiet_scene(mode: &str) -> Option<(Scene, Agent)> {
    let mut scene = Scene::new(mode)?;
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    scene.gateway.stop();
    scene.gateway.launch(scene.gateway.command(&["serve"]));
    let other = scene.gateway.add_agent("other");
    Some((scene, other))
}

fn assert_memory_is_bounded(gateway: &Gateway) {
    let peak = gateway.peak_memory_mib();
    report(&format!("peak memory: {peak} MiB"));
    assert!(peak < MOST_MEMORY_MIB, "{peak} MiB");
}

#[test]
fn a_halted_agent_that_retries_adds_little_to_the_log_and_is_told_when_to_come_back() {
    let Some((mut scene, other)) = quiet_scene("auto") else { return };
    scene.gateway.cli(&["settings", "set", "agentCallsPerMinute", "400"]);
    scene.gateway.cli(&["halt", "--agent", "coder"]);
    let large = json!({"command": format!("cat # {}", "word ".repeat(10_000)), "data": "a line\n".repeat(140_000)});
    let answers: Vec<_> = (0..60).map(|_| scene.agent.on_host("exec", large.clone())).collect();
    let (limited, halted): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer["code"] == "rate_limited");
    assert!(halted.len() >= 10 && halted.iter().all(|answer| answer["code"] == "halted"), "{halted:?}");
    assert_says(limited[0]["error"].as_str().unwrap(), "Try again in ");
    assert_fields(&other.exec("echo fine"), json!({"stdout": "fine\n"}));

    scene.gateway.stop();
    let counted: u64 =
        scene.gateway.events("throttled").iter().map(|event| event["body"]["count"].as_u64().unwrap()).sum();
    assert_eq!(counted, limited.len() as u64);
    let digest = blake3::hash(large["data"].as_str().unwrap().as_bytes());
    let shown = scene.gateway.row(&["show", id(halted[0])]).to_string();
    assert_says(&shown, &format!("cut from 980000 bytes, whose BLAKE3 is {digest}"));
    assert!(shown.len() < 40_000, "{}", shown.len());
}

#[test]
fn many_large_requests_at_once_take_bounded_memory() {
    let Some((scene, other)) = quiet_scene("ask") else { return };
    scene.gateway.cli(&["settings", "set", "agentBytesPerMinute", "100GiB"]);
    let arguments = Agent::on_web(json!({"path": "large", "content": "a line of text\n".repeat(1_000_000)}));
    let request = Agent::request("tools/call", json!({"name": "write_file", "arguments": arguments}));
    let request = raw_request(&scene.gateway, &scene.agent, &request);
    thread::scope(|scope| {
        let send = || {
            let mut stream = TcpStream::connect(&scene.gateway.address).unwrap();
            stream.write_all(&request).unwrap();
            status_of(&mut stream)
        };
        let senders: Vec<_> = (0..100).map(|_| scope.spawn(send)).collect();
        assert_fields(&other.exec("true"), json!({"status": "awaiting_approval"}));
        let statuses: Vec<_> = senders.into_iter().map(|sender| sender.join().unwrap()).collect();
        assert!(statuses.contains(&200) && statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    });
    assert_memory_is_bounded(&scene.gateway);
}

#[test]
fn answers_that_no_one_reads_take_bounded_memory_and_hold_up_no_other_agent() {
    let Some((scene, other)) = quiet_scene("auto") else { return };
    let large = "yes 'a line of output' | head -c 8000000";
    let call = scene.agent.exec(large);
    let request = Agent::request("tools/call", json!({"name": "await_call", "arguments": {"callId": id(&call)}}));
    let request = raw_request(&scene.gateway, &scene.agent, &request);
    let connect = |_| {
        let mut stream = TcpStream::connect(&scene.gateway.address).unwrap();
        stream.write_all(&request).map(|()| stream).unwrap()
    };
    let deaf: Vec<_> = (0..200).map(connect).collect();
    let polls = || scene.gateway.rows(&["history", "--tool", "await_call", "--status", "done"]).len();
    wait_until("every request has been taken", || polls() == deaf.len());
    assert_eq!(other.exec(large)["stdout"].as_str().unwrap().len(), 8_000_000);
    assert_memory_is_bounded(&scene.gateway);

    drop(deaf);
    assert_eq!(scene.agent.exec(large)["stdout"].as_str().unwrap().len(), 8_000_000);
}

#[test]
fn idle_connections_leave_descriptors_for_the_log_and_room_for_agents() {
    const DESCRIPTORS: usize = 256;
    let Some(mut scene) = Scene::new("auto") else { return };
    scene.gateway.stop();
    let (serve, mut limited) = (scene.gateway.command(&["serve"]), Command::new("sh"));
    limited.args(["-c", &format!("ulimit -n {DESCRIPTORS} && exec \"$@\""), "sh"]).arg(serve.get_program());
    limited.args(serve.get_args()).envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    scene.gateway.launch(limited);

    let idle: Vec<_> = (0..2 * DESCRIPTORS).map(|_| TcpStream::connect(&scene.gateway.address).unwrap()).collect();
    assert_fields(&scene.agent.exec("echo served"), json!({"stdout": "served\n"}));
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0);
    scene.gateway.cli(&["halt"]);
    scene.gateway.cli(&["verify"]);
}

#[test]
fn a_large_fleet_is_listed_in_pages_with_each_rule_once() {
    let gateway = Gateway::start();
    let mut file = String::new();
    for host in 0..2000 {
        let tags = if host % 1000 < 2 { "['edge']" } else { "[]" };
        writeln!(
            file,
            "[[connections]]\nname = 'host-{host:04}'\nhost = 'h{host}.test'\nuser = 'deploy'\ntags = {tags}"
        )
        .unwrap();
    }
    for rule in 0..10_000 {
        writeln!(file, "[[rules]]\neffect = 'allow'\npattern = 'systemctl status unit-{rule}'").unwrap();
    }
    gateway.cli(&["config", "apply", &gateway.write("fleet.toml", file)]);
    gateway.cli(&["rule", "add", "allow", "uptime", "--tag", "edge"]);
    let agent = gateway.add_agent("coder");
    let list = |arguments| agent.call("list_connections", arguments);
    let count = |list: &Value| list.as_array().map_or(0, Vec::len);

    let (mut offset, mut listed) = (json!(0), 0);
    while !offset.is_null() {
        let mut page = list(json!({"offset": offset}));
        assert!(page.to_string().len() < 1 << 20);
        assert_eq!(page.to_string().matches("unit-9999").count(), 1);
        (offset, listed) = (page["nextOffset"].take(), listed + count(&page["connections"]));
    }
    assert_eq!(listed, 2000);
    assert_eq!(
        list(json!({}))["sharedAllowRules"][10_000],
        json!({"pattern": "uptime", "connections": ["host-0000", "host-0001"]})
    );
    assert_eq!(count(&list(json!({"tag": "Edge"}))["connections"]), 4);
    assert_eq!(count(&list(json!({"name": "HOST-1001"}))["connections"][0]["allowRules"]), 10_001);
    assert_memory_is_bounded(&gateway);
}

#[test]
fn the_queue_is_listed_without_reading_the_content_of_its_writes() {
    let Some((Scene { gateway, agent, .. }, _)) = &quiet_scene("ask") else { return };
    gateway.cli(&["settings", "set", "agentBytesPerMinute", "4000000000"]);
    let (writes, content) = (extent(4, 100), "a line of a file\n".repeat(470_000));
    for number in 0..writes {
        let asked = agent.on_host("write_file", json!({"path": format!("file-{number}"), "content": content}));
        assert_eq!(asked["status"], "awaiting_approval");
    }
    let bytes_read = || {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", gateway.pid())).unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    // Flushing the log reads too, but not for ever.
    wait_until("a listing reads less than one of them", || {
        let before = bytes_read();
        assert_eq!(gateway.rows(&["pending"]).len(), writes);
        bytes_read() - before < content.len()
    });
    assert_memory_is_bounded(gateway);
}

#[test]
fn a_command_among_many_other_processes_is_stopped_alone() {
    let Some(scene) = Scene::new("auto") else { return };
    let others = extent(200, 2000);
    let started = scene.agent.exec(&format!("for _ in $(seq {others}); do sleep 530 >/dev/null 2>&1 & done"));
    assert_fields(&started, json!({"exitCode": 0}));
    let call = scene.agent.on_host("exec", json!({"command": "sleep 531; sleep 532", "waitSec": 0}));
    wait_until("it runs", || scene.host.is_running("sleep 531"));

    let begun = std::time::Instant::now();
    scene.agent.call("cancel_call", json!({"callId": id(&call)}));
    assert_fields(&scene.agent.outcome(&call), json!({"status": "cancelled", "mayStillRun": null}));
    report(&format!("stopped and confirmed among {others} processes in {:.1?}", begun.elapsed()));
    assert!(!scene.host.is_running("sleep 531") && !scene.host.is_running("sleep 532"));
    assert_eq!(scene.host.kill("sleep 530"), others);
}

fn raw_request(gateway: &Gateway, agent: &Agent, message: &Value) -> Vec<u8> {
    let request = agent.post(message).build().unwrap();
    let body = request.body().unwrap().as_bytes().unwrap();
    let mut head = format!("POST /mcp HTTP/1.1\r\nhost: {}\r\ncontent-length: {}\r\n", gateway.address, body.len());
    for (name, value) in request.headers() {
        write!(head, "{name}: {}\r\n", value.to_str().unwrap()).unwrap();
    }
    [head.as_bytes(), b"\r\n", body].concat()
}

fn status_of(stream: &mut TcpStream) -> u16 {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}
