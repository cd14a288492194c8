//! Lines mean what they mean over `ssh`.

use std::fs;

use sshledger_test_hosts::{Host, LoginShell};

use crate::support::*;

#[test]
fn bash_runs_the_line_where_it_is_the_login_shell_unless_the_connection_names_a_shell() {
    let Some(host) = Host::builder().login_shell(LoginShell::ChattyBash).start() else { return };
    let scene = Scene::on(host, "auto");
    let line = "mkdir -p d/{a,b}; ls d; ls no &>/dev/null && echo found";
    assert_fields(&scene.agent.exec(line), json!({"stdout": "a\nb\n", "stderr": "", "exitCode": 2}));
    scene.gateway.cli(&["connection", "edit", "web", "--shell", "dash"]);
    assert_fields(&scene.agent.exec("echo {a,b}"), json!({"stdout": "{a,b}\n"}));
}

#[test]
fn a_program_that_only_the_profile_finds_is_named() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.agent.exec("mkdir tools && printf '#!/bin/sh\\n' >tools/deploy && chmod +x tools/deploy");
    fs::write(scene.host.home().join(".profile"), "echo Welcome; PATH=$HOME/tools:$PATH\n").unwrap();
    for line in ["deploy now", "deploy | cat", "deploy 2>&1"] {
        assert_says(scene.agent.exec(line)["hint"].as_str().unwrap(), "/tools/deploy, which is not on PATH here");
    }
    assert_says(scene.agent.exec("chroot")["hint"].as_str().unwrap(), "/usr/sbin/chroot");
    assert_fields(&scene.agent.exec("no-such-program"), json!({"exitCode": 127, "hint": null}));
}

#[test]
fn a_server_in_the_background_survives_its_output() {
    let Some(scene) = Scene::new("auto") else { return };
    let server = "until [ -e go ]; do sleep 0.05; done; seq 100000; echo up >&2; touch wrote";
    assert_fields(&scene.agent.exec(&format!("nohup sh -ec '{server}' &")), json!({"exitCode": 0}));
    scene.agent.exec("touch go");
    wait_until("it has written", || scene.host.home().join("wrote").exists());
    assert!(!scene.host.home().join(".ssh-gateway").exists());
}
