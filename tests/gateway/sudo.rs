//! `sudo`, wherever an agent writes it.

use sshledger_test_hosts::Host;

use crate::support::*;

const FORMS: [(&str, &str); 9] = [
    ("sudo id -un", "root\n"),
    ("cd /etc && sudo pwd && id -un", "/etc\ntester\n"),
    ("echo x | sudo tee /mnt/f", "x\n"),
    ("sudo -u other id -un", "other\n"),
    ("echo \"$(sudo cat /mnt/f)\"", "x\n"),
    ("sudo grep x /mnt/f 2>/dev/null || echo none", "x\n"),
    ("for n in 1 2; do sudo id -u; done", "0\n0\n"),
    ("echo /mnt/f | xargs sudo cat; timeout 5 /usr/bin/sudo -n id -u", "x\n0\n"),
    ("sh -c 'true; sudo id -un' >own && stat -c %U own && cat own", "tester\nroot\n"),
];

fn every_form_works(scene: &Scene) {
    let private = json!({"command": "mount -t tmpfs -o mode=700 tmpfs /mnt", "sudo": true});
    assert_fields(&scene.agent.on_host("exec", private), json!({"exitCode": 0}));
    for (line, stdout) in FORMS {
        let result = scene.agent.exec(line);
        assert_fields(&result, json!({"stdout": stdout, "stderr": "", "exitCode": 0}));
    }
}

#[test]
fn it_works_in_every_form_and_every_tool() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    every_form_works(&scene);

    let content = "id -un\nsudo id -un\n";
    scene.agent.on_host("write_file", json!({"path": "s.sh", "content": content}));
    let path = scene.host.home().join("s.sh");
    let script = json!({"server_id": "web", "purpose": "test", "path": path, "content": content});
    assert_fields(&scene.agent.call("execute_file", script), json!({"stdout": "tester\nroot\n"}));

    let fleet = json!({"server_ids": ["web"], "purpose": "test", "command": "cd / && sudo id -un"});
    let group = scene.agent.outcome(&scene.agent.call("execute_command_multi_server", fleet));
    assert_fields(&group["outcomes"][0], json!({"stdout": "root\n"}));

    for (job, log) in [
        (json!({"command": "id -un; sudo id -un"}), "tester\nroot\n"),
        (json!({"command": "id -un >&2", "sudo": true}), "root\n"),
    ] {
        let job = json!({"job": scene.agent.on_host("start_job", job)["jobId"]});
        wait_until("the job ends", || scene.agent.on_host("job_status", job.clone())["exitCode"] == 0);
        assert_fields(&scene.agent.on_host("job_logs", job), json!({"content": log}));
    }
    assert_eq!(scene.gateway.places_holding(sshledger_test_hosts::PASSWORD), Vec::<String>::new());
}

#[test]
fn nopasswd_needs_no_set_up() {
    let Some(host) = Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: ALL").start() else { return };
    every_form_works(&Scene::on(host, "auto"));

    let Some(host) = Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: /usr/bin/id").start() else { return };
    let scene = Scene::on(host, "auto");
    assert_fields(&scene.agent.exec("cd / && sudo id -un | cat"), json!({"stdout": "root\n"}));
    assert_refused(&scene.agent.exec("sudo grep x /mnt/f 2>/dev/null || echo none"), "sudo_refused", "`grep x /mnt/f`");
    assert_refused(&scene.agent.exec("sudo grep x $HOME/* || echo none"), "sudo_refused", "`grep`");
}

#[test]
fn a_call_that_hides_its_sudo_gets_none() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    scene.agent.on_host("write_file", json!({"path": "hidden", "content": "sudo id -un\n"}));
    scene.agent.exec("sudo true");
    let hidden = scene.agent.exec("sh hidden");
    assert_fields(&hidden, json!({"stdout": "", "exitCode": 1}));
    assert_says(hidden["hint"].as_str().unwrap(), "execute_file");
}

#[test]
fn what_sudo_says_at_every_start_is_no_output() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    let wrapper = "#!/bin/sh\necho 'sudo: unable to resolve host web' >&2\nexec /usr/bin/sudo \"$@\"\n";
    scene.agent.on_host("write_file", json!({"path": "noisy", "content": wrapper}));
    let install = "mount -t tmpfs tmpfs /usr/local/bin && install ~tester/noisy /usr/local/bin/sudo";
    assert_fields(&scene.agent.on_host("exec", json!({"command": install, "sudo": true})), json!({"exitCode": 0}));
    assert_says(scene.agent.exec("\"$(echo su)do\" -V")["stderr"].as_str().unwrap(), "unable to resolve");
    let result = scene.agent.exec("sudo id -un 2>&1; sudo ls /no");
    assert_fields(&result, json!({"stdout": "root\n"}));
    assert!(result["stderr"].as_str().unwrap().starts_with("ls: "), "{result}");
}

#[test]
fn no_one_is_asked_about_a_sudo_that_cannot_work() {
    let Some(host) = Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: /usr/bin/id").start() else { return };
    let scene = Scene::on(host, "ask");
    for request in [json!({"command": "cd / && sudo touch f"}), json!({"command": "id; id", "sudo": true})] {
        assert_refused(&scene.agent.on_host("exec", request.clone()), "sudo_refused", "sudoers");
        assert_refused(&scene.agent.on_host("start_job", request), "sudo_refused", "sudoers");
    }
    let fleet = json!({"server_ids": ["web"], "purpose": "test", "command": "cd / && sudo touch f"});
    let group = scene.agent.outcome(&scene.agent.call("execute_command_multi_server", fleet));
    assert_fields(&group["counts"], json!({"failed": 1}));
    assert_eq!(scene.gateway.rows(&["pending"]), Vec::<Value>::new());
}

#[test]
fn a_rule_for_a_program_does_not_lend_it_the_sudo_of_its_line() {
    let Some(scene) = Scene::with_sudo("ask") else { return };
    for pattern in ["sudo id", "cd *", "./build"] {
        scene.gateway.cli(&["rule", "add", "allow", pattern]);
    }
    assert_fields(&scene.agent.exec("cd / && sudo id"), json!({"exitCode": 0}));
    assert_says(scene.agent.exec("./build && sudo id")["why"].as_str().unwrap(), "could use the sudo");
}

#[test]
fn a_server_that_sudo_starts_in_the_background_runs_and_outlives_the_call() {
    let Some(host) = Host::builder().sudoers("Defaults use_pty\ntester ALL=(ALL) ALL").start() else { return };
    let scene = Scene::on(host, "auto");
    scene.gateway.cli_with_input(&["connection", "sudo-password", "web"], sshledger_test_hosts::PASSWORD);
    for (index, start) in ["sudo nohup", "nohup sudo", "sudo"].into_iter().enumerate() {
        let server = format!("sh -c 'until [ -e go{index} ]; do sleep 0.05; done; echo up && id -un >ran{index}'");
        assert_fields(&scene.agent.exec(&format!("{start} {server} &")), json!({"exitCode": 0}));
        scene.agent.exec(&format!("touch go{index}"));
        wait_until("it runs as root", || scene.file(&format!("ran{index}")) == "root\n");
    }
}
