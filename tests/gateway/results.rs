//! What a model gets: the names that it may use, the size of a result, and text that it can read.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::*;

/// What a client that shows only the text block gives its model, and the size of that.
fn text_block(agent: &Agent, tool: &str, arguments: Value) -> (Value, usize) {
    let request = Agent::request("tools/call", json!({"name": tool, "arguments": Agent::on_web(arguments)}));
    let answer: Value = agent.post(&request).send().unwrap().json().unwrap();
    let text = answer["result"]["content"][0]["text"].as_str().unwrap();
    (serde_json::from_str(text).unwrap(), text.len())
}

fn limited(scene: &Scene, bytes: usize) -> Agent {
    let added = scene.gateway.row(&["agent", "add", "small", "--output-limit", &bytes.to_string()]);
    Agent::new(&scene.gateway.url(), added["token"].as_str().unwrap())
}

#[test]
fn every_tool_takes_either_name_and_what_clients_add_is_dropped() {
    let Some(scene) = Scene::new("auto") else { return };
    let call = |tool, arguments| scene.agent.call(tool, arguments);
    let ran = call("exec", json!({"server_id": "web", "purpose": "to see", "command": "cat", "data": "in\n"}));
    assert_fields(&ran, json!({"stdout": "in\n"}));
    assert_fields(&scene.gateway.row(&["show", id(&ran)]), json!({"connection": "web", "reason": "to see"}));
    for (tool, arguments) in [
        ("execute_command", json!({"command": "true"})),
        ("execute_command_multi_server", json!({"command": "true", "waitSec": 100})),
        ("await_call", json!({"command_id": id(&ran)})),
        ("list_connections", json!({"wait_for_previous": true})),
        ("list_dir", json!({"path": "/", "toolCallId": "call_1", "tool": "list_dir", "server_id": "web"})),
    ] {
        assert_fields(&scene.agent.on_host(tool, arguments), json!({"status": "done"}));
    }
    for (arguments, text) in [
        (json!({"command": "touch m", "server_id": "db"}), "differ here"),
        (json!({"command": "touch m", "tool": "exec"}), "Unknown parameter `tool`"),
    ] {
        assert_refused(&scene.agent.on_host("exec", arguments), "invalid_parameters", text);
    }
}

#[test]
fn exec_runs_as_another_user_with_input_that_the_approver_sees() {
    let Some(scene) = Scene::with_sudo("ask") else { return };
    let waiting = scene.agent.on_host("exec", json!({"command": "id -un; cat", "username": "other", "input": "in"}));
    assert_fields(&scene.gateway.row(&["pending"]), json!({"sudo": true, "username": "other", "data": "in"}));
    scene.gateway.cli(&["approve", id(&waiting)]);
    assert_says(scene.agent.outcome(&waiting)["stdout"].as_str().unwrap(), "other\nin");

    scene.gateway.cli(&["rule", "add", "deny", "touch *"]);
    let hidden = scene.agent.on_host("exec", json!({"command": "sh", "data": "touch m\n"}));
    assert_refused(&hidden, "denied_by_policy", "touch *");
}

#[test]
fn the_text_block_keeps_to_the_limit_and_its_offsets_skip_nothing() {
    let Some(scene) = Scene::new("auto") else { return };
    for (agent, limit, lines) in [(limited(&scene, 4096), 4096, 2000), (scene.agent.clone(), 256 << 10, 60_000)] {
        let whole: String = (1..=lines).map(|line| format!("\"{line}\u{1b}\n")).collect();
        let command = format!("seq {lines} | sed 's/.*/\"&\u{1b}/'");
        let (first, size) = text_block(&agent, "exec", json!({"command": command}));
        assert!(size <= limit && first["truncated"] == true, "{size}");
        let (mut joined, mut offset) =
            (first["stdout"].as_str().unwrap().to_owned(), first["stdoutNextOffset"].clone());
        while !offset.is_null() {
            let (page, size) =
                text_block(&agent, "exec_output", json!({"outputId": first["outputId"], "offset": offset}));
            assert!(size <= limit, "{size}");
            joined += page["content"].as_str().unwrap();
            offset = page["nextOffset"].clone();
        }
        assert!(joined == whole, "{} of {} bytes", joined.len(), whole.len());
    }
}

#[test]
fn a_list_that_is_over_the_limit_comes_in_pages() {
    let Some(scene) = Scene::new("auto") else { return };
    let names: Vec<_> = (0..12).map(|number| format!("host-{number:02}")).collect();
    names.iter().for_each(|name| scene.gateway.connect(name, &scene.host, "auto"));
    let agent = limited(&scene, 2048);
    let arguments = json!({"server_ids": names, "command": "echo $$", "reason": "a test", "waitSec": 100});
    let group = agent.call("execute_command_multi_server", arguments);
    for (tool, mut arguments, list, name, all) in [
        ("list_connections", json!({}), "connections", "name", 13),
        ("await_call", json!({"callId": id(&group)}), "commands", "server_id", 12),
        ("list_commands", json!({"connection": null}), "commands", "server_id", 12),
    ] {
        let (mut seen, mut pages) = (std::collections::BTreeSet::new(), 0);
        while pages == 0 || !arguments["offset"].is_null() {
            let (page, size) = text_block(&agent, tool, arguments.clone());
            assert!(size <= 2048, "{page}");
            assert!(page[list].as_array().unwrap().iter().all(|entry| seen.insert(entry[name].to_string())), "{page}");
            (arguments["offset"], pages) = (page["nextOffset"].clone(), pages + 1);
        }
        assert!(pages > 1 && seen.len() == all, "{tool}: {pages} pages of {seen:?}");
    }
}

#[test]
fn output_with_a_latin_1_byte_also_comes_as_text() {
    let Some(scene) = Scene::new("auto") else { return };
    let result = scene.agent.exec("printf 'caf\\351 is open\\n' | tee log; printf '\\377\\376' >&2");
    let (exact, text) = (BASE64_STANDARD.encode(b"caf\xe9 is open\n"), "caf\u{fffd} is open\n");
    assert_fields(
        &result,
        json!({"stdout": exact, "stdoutEncoding": "base64", "stdoutText": text, "stderrText": null}),
    );
    for (tool, arguments) in [("exec_output", json!({"outputId": id(&result)})), ("read_file", json!({"path": "log"}))]
    {
        assert_fields(&scene.agent.on_host(tool, arguments), json!({"content": exact, "contentText": text}));
    }
}
