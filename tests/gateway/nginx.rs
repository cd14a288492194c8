//! A task from start to end, with the preset on: a root-owned nginx configuration is mended, and put back.

use std::cell::Cell;

use sshledger_test_hosts::require_program;

use crate::support::*;

const BROKEN: &str = "pid /mnt/nginx.pid;\nerror_log stderr;\nuser other other;\nevents {}\nhttp {\n    access_log off;\n    \
    client_body_temp_path /mnt/a; proxy_temp_path /mnt/b; fastcgi_temp_path /mnt/c; uwsgi_temp_path /mnt/d; scgi_temp_path /mnt/e;\n    \
    server {\n        listen unix:/mnt/web.sock;\n        return 502 \"down\";\n    }\n}\n";

#[test]
fn a_configuration_is_mended_and_reverted_with_three_approvals() {
    let (Some(_), Some(scene)) = (require_program("nginx"), Scene::with_sudo("auto")) else { return };
    let set_up = "mount -t tmpfs -o mode=755 tmpfs /mnt && mount -t tmpfs -o mode=755 tmpfs /etc/nginx && \
                  cat >/etc/nginx/nginx.conf && /usr/sbin/nginx -e stderr 2>/dev/null";
    let started = scene.agent.call(
        "execute_command",
        json!({"server_id": "web", "purpose": "set up", "command": set_up, "username": "root", "data": BROKEN}),
    );
    assert_fields(&started, json!({"exitCode": 0}));
    scene.gateway.cli(&["connection", "edit", "web", "--mode", "ask"]);
    scene.gateway.cli(&["rule", "preset", "read-only"]);

    let approvals = Cell::new(0);
    let call = |tool, arguments| {
        let mut result = scene.agent.on_host(tool, arguments);
        if result["status"] == "awaiting_approval" {
            approvals.set(approvals.get() + 1);
            scene.gateway.cli(&["approve", id(&result)]);
            result = scene.agent.outcome(&result);
        }
        result
    };
    let answer = || {
        let socket = format!(
            "/proc/{}/root/mnt/web.sock",
            scene.host.processes().iter().find(|(_, line)| line.starts_with("nginx: master")).unwrap().0
        );
        let said =
            std::process::Command::new("curl").args(["-s", "--unix-socket", &socket, "http://localhost/"]).output();
        String::from_utf8(said.unwrap().stdout).unwrap()
    };
    assert_eq!(answer(), "down");

    let path = "/etc/nginx/nginx.conf";
    assert_says(
        call("exec", json!({"command": "cd /etc/nginx && grep -n 502 *.conf"}))["stdout"].as_str().unwrap(),
        "return 502",
    );
    assert_fields(&call("read_file", json!({"path": path})), json!({"content": BROKEN}));
    let mut edit = json!({"path": path, "oldText": "502 \"down\"", "newText": "200 \"up\""});
    assert_refused(&call("edit_file", edit.clone()), "permission_denied", "sudo");
    assert_eq!(approvals.get(), 0);

    edit["sudo"] = true.into();
    let edited = call("edit_file", edit);
    let reload = json!({"command": "cd /etc/nginx && sudo /usr/sbin/nginx -t && sudo /usr/sbin/nginx -s reload"});
    assert_fields(&call("exec", reload), json!({"exitCode": 0}));
    wait_until("nginx has the change", || answer() == "up");
    assert_says(scene.gateway.cli(&["show", id(&edited), "--diff"]), "+        return 200");

    assert_fields(&call("revert_file", json!({"callId": id(&edited)})), json!({"status": "done"}));
    assert_fields(
        &call("exec", json!({"command": format!("stat -c %U {path}; cat {path}")})),
        json!({"stdout": format!("root\n{BROKEN}")}),
    );
    assert_eq!(approvals.get(), 3);
    for (_, line) in scene.host.processes().iter().filter(|(_, line)| line.starts_with("nginx")) {
        scene.host.kill(line);
    }
}
