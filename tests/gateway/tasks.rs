//! Calls as MCP tasks.

use crate::support::*;

/// As a client that declares the extension.
fn ask(agent: &Agent, method: &str, mut params: Value) -> Value {
    let name = params.get("taskId").unwrap_or(&params["name"]).as_str().unwrap().to_owned();
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
    });
    let request = agent.post(&Agent::request(method, params)).header("MCP-Protocol-Version", "2026-07-28");
    let mut answer: Value =
        request.header("Mcp-Method", method).header("Mcp-Name", name).send().unwrap().json().unwrap();
    answer.get("error").cloned().unwrap_or_else(|| answer["result"].take())
}

fn call(agent: &Agent, tool: &str, arguments: Value) -> Value {
    ask(agent, "tools/call", json!({"name": tool, "arguments": Agent::on_web(arguments)}))
}

fn end(agent: &Agent, task: &Value) -> Value {
    let get = || ask(agent, "tasks/get", json!({"taskId": task["taskId"]}));
    wait_until("the task ends", || get()["status"] != "working");
    get()
}

#[test]
fn a_task_outlives_a_crash_while_it_waits_and_while_it_runs() {
    let Some(Scene { gateway, host, agent }) = &mut Scene::asking() else { return };
    let task =
        call(agent, "exec", json!({"command": "echo ran >> count; until [ -e go ]; do sleep 0.1; done; echo done"}));
    assert_fields(&task, json!({"resultType": "task", "status": "working", "statusMessage": "awaiting approval"}));
    let named = json!({"taskId": task["taskId"]});
    assert_says(
        ask(&gateway.add_agent("other"), "tasks/get", named.clone())["message"].as_str().unwrap(),
        "no such task",
    );

    gateway.kill_and_restart();
    gateway.cli(&["approve", task["taskId"].as_str().unwrap()]);
    wait_until("it runs", || host.home().join("count").exists());
    gateway.kill_and_restart();
    assert_fields(&ask(agent, "tasks/get", named), json!({"status": "working", "statusMessage": "running"}));
    std::fs::write(host.home().join("go"), "").unwrap();
    let ended = end(agent, &task);
    assert_eq!(ended["status"], "completed");
    assert_fields(&ended["result"]["structuredContent"], json!({"stdout": "done\n", "exitCode": 0}));
    assert_eq!(std::fs::read_to_string(host.home().join("count")).unwrap(), "ran\n");
}

#[test]
fn a_task_can_be_denied_or_cancelled_and_some_calls_are_none() {
    let Some(Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    let [denied, cancelled] = ["touch a", "touch b"].map(|command| call(agent, "exec", json!({"command": command})));
    gateway.cli(&["deny", denied["taskId"].as_str().unwrap(), "--message", "not today"]);
    let result = end(agent, &denied)["result"].take();
    assert!(result["isError"] == true && result["content"][0]["text"].as_str().unwrap().contains("not today"));
    ask(agent, "tasks/cancel", json!({"taskId": cancelled["taskId"]}));
    assert_eq!((end(agent, &cancelled)["status"].as_str(), gateway.rows(&["pending"]).len()), (Some("cancelled"), 0));

    for (tool, arguments) in
        [("exec", json!({"command": "touch c", "waitSec": 0})), ("upload", json!({"remotePath": "d"}))]
    {
        assert_eq!(call(agent, tool, arguments)["structuredContent"]["status"], "awaiting_approval");
    }
}
