//! Errors and kills that `strace` injects into system calls.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread::JoinHandle,
};

use rustix::process::{Pid, Signal, kill_process_group};

use super::load::Load;
use crate::support::*;

const EIO: &str = "Input/output error";

pub fn start_endless_command(scene: &Scene) -> JoinHandle<Option<Value>> {
    let command = "sleep 307 & while kill -0 $!; do seq 500; sleep 0.1; done";
    let running = scene.agent.exec_in_background(json!({"command": command}));
    wait_until("the command runs", || scene.host.is_running("sleep 307"));
    running
}

/// It has ended what ran, takes nothing new, and tells everyone why.
#[track_caller]
pub fn assert_fails_closed(scene: &Scene, running: JoinHandle<Option<Value>>, cause: &str) {
    assert_refused(&running.join().unwrap().unwrap(), "log_unavailable", cause);
    wait_until("the command is stopped", || !scene.host.is_running("sleep 307"));
    assert_refused(&scene.agent.exec("touch unrecorded"), "log_unavailable", cause);
    assert!(!scene.host.home().join("unrecorded").exists());

    let health = scene.agent.http.get(format!("{}/health", scene.gateway.url())).send().unwrap();
    assert_eq!(health.status(), 503);
    let trace = scene.gateway.trace();
    let traced = trace.lines().rfind(|line| line.contains("the log cannot be written")).unwrap().to_owned();
    for said in [health.text().unwrap(), traced, scene.gateway.cli_fails(1, &["halt"])] {
        assert!(said.contains(cause) && said.contains("restart"), "{said}");
    }
}

/// Lets one call fail, once. None, and a loud skip, if this machine does not allow it.
fn inject(gateway: &Gateway, call: &str, error: &str, file: &Path) -> Option<Child> {
    let (mut strace, said) = (Command::new(require_program("strace")?), gateway.path("strace"));
    strace.args(["-f", "-o", "/dev/null", "-e", &format!("trace={call}"), "-p", &gateway.pid().to_string()]);
    strace.args(["-e", &format!("inject={call}:error={error}:when=2"), "-P"]).arg(file);
    let tracer = strace.stderr(fs::File::create(&said).unwrap()).spawn().unwrap();
    wait_until("strace has started", || !fs::read_to_string(&said).unwrap().is_empty());
    require(fs::read_to_string(&said).unwrap().contains("attached"), "the right to trace another process")
        .then_some(tracer)
}

#[test]
fn one_failed_write_or_sync_of_any_file_of_the_log_is_final_and_loses_nothing() {
    let Some(mut load) = Load::on(Gateway::start()) else { return };
    let faults = [
        ("write", "ENOSPC", "journal"),
        ("fdatasync", "EIO", "journal"),
        ("pwrite64", "EIO", "head"),
        ("write", "ENOSPC", "checkpoint.new"),
        ("fsync", "EIO", "checkpoint.new"),
        ("/^rename", "EIO", "checkpoint.new"),
    ];
    for (call, error, name) in faults.into_iter().cycle().take(extent(1, 5) * faults.len()) {
        let running = start_endless_command(&load.scene);
        let mut tracer = None;
        load.during(false, |Scene { gateway, .. }, traffic| {
            traffic.wait_for_answers(5);
            let failures = || gateway.trace().matches("the log cannot be written").count();
            let (before, file) =
                (failures(), if name == "journal" { gateway.journal() } else { gateway.home().join(name) });
            tracer = inject(gateway, call, error, &file);
            wait_until(&format!("{call} of {name} fails"), || tracer.is_none() || failures() > before);
        });
        let Some(mut tracer) = tracer else { return };
        assert_fails_closed(&load.scene, running, if error == "EIO" { EIO } else { "No space left on device" });
        load.scene.gateway.kill_and_restart();
        tracer.wait().unwrap();
    }
    report(&load.audit());
}

/// Runs a command whose `nth` use of `call` in each thread meets `fault`. None if no thread came that far.
fn with_fault(gateway: &Gateway, arguments: &[&str], call: &str, fault: &str, nth: usize) -> Option<ExitStatus> {
    let (mut strace, calls, stderr) = (Command::new("strace"), gateway.path("calls"), gateway.path("stderr"));
    strace.args(["-f", "-e", &format!("trace={call}"), "-e", &format!("inject={call}:{fault}:when={nth}"), "-o"]);
    strace.arg(&calls).arg(binary()).args(arguments).env("SSHLEDGER_HOME", gateway.home()).process_group(0);
    strace.envs(gateway.key_file_variable());
    strace.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(&stderr).unwrap());
    let (mut tracer, said) = (strace.spawn().unwrap(), || fs::read_to_string(&stderr).unwrap());

    // tokio wakes its threads with a write that no disk can fail, and hangs if it does. That step gets a kill instead.
    let hit_a_wake_up = || said().contains("failed to wake I/O driver");
    wait_until("it ends", || tracer.try_wait().unwrap().is_some() || hit_a_wake_up());
    if tracer.try_wait().unwrap().is_none() {
        let _ = kill_process_group(Pid::from_child(&tracer), Signal::KILL);
    }
    let status = tracer.wait().unwrap();
    println!("{fault} at {call} {nth}: {status}: {}", said());
    assert!(hit_a_wake_up() || !said().contains("panicked"));
    let calls = fs::read_to_string(calls).unwrap();
    (calls.contains("(INJECTED)") || calls.contains("killed by SIGKILL")).then_some(status)
}

/// Tries `arguments` on a fresh home from `prepare` with a fault at one step after another, and gives each to `check`.
fn at_each_step(prepare: impl Fn() -> Gateway, arguments: &[&str], check: impl Fn(&Gateway, ExitStatus)) {
    let Some(_) = require_program("strace") else { return };
    let (all, mut tried) = (["fsync", "fdatasync", "/^rename", "/^unlink", "/^mkdir", "write", "ftruncate"], 0);
    for (call, fault) in extent(&all[..1], &all).iter().flat_map(|call| [(call, "error=EIO"), (call, "signal=KILL")]) {
        for nth in (extent(4, 1)..).step_by(extent(23, 1)) {
            let gateway = prepare();
            let Some(status) = with_fault(&gateway, arguments, call, fault, nth) else { break };
            check(&gateway, status);
            assert_fields(&gateway.row(&["verify"]), json!({"ok": true}));
            tried += 1;
        }
    }
    assert!(tried > 0);
    report(&format!("{tried} faults"));
}

#[test]
fn a_home_whose_making_fails_at_any_step_is_made_at_the_next_try() {
    at_each_step(Gateway::stopped, &["rule", "add", "deny", "first *"], |gateway, status| {
        gateway.cli(&["rule", "add", "deny", "second *"]);
        assert!(!status.success() || gateway.rows(&["rule", "list"]).len() == 2);
    });
}

/// A stopped home with one ended call, which has this text in it.
fn home_with_a_call(text: &str) -> Option<(Gateway, Value)> {
    let mut scene = Scene::new("auto")?;
    let call = scene.agent.exec(&format!("echo {text}"));
    scene.gateway.kill_and_restart();
    scene.gateway.stop();
    Some((scene.gateway, call))
}

#[test]
fn an_erasure_that_fails_at_any_step_is_either_not_begun_or_finished_later() {
    let secret = marker();
    let Some((original, call)) = home_with_a_call(&secret) else { return };
    at_each_step(
        || original.copy(),
        &["erase", id(&call), "--reason", "a leak"],
        |gateway, status| {
            let is_erased = gateway.row(&["show", id(&call)])["erased"].is_object();
            assert!(!status.success() || (is_erased && gateway.files_holding(&secret).is_empty()));
            gateway.cli(&["expire"]);
            assert_eq!(gateway.files_holding(&secret).is_empty(), is_erased);
            gateway.cli(&["verify", "--receipt", call["receipt"].as_str().unwrap()]);
        },
    );
}

#[test]
fn a_rotation_that_fails_at_any_step_leaves_a_key_that_signs() {
    let original = Gateway::stopped();
    original.cli(&["rule", "add", "deny", "first *"]);
    let key = original.cli(&["key"]);
    at_each_step(
        || original.copy(),
        &["key", "rotate"],
        |gateway, status| {
            gateway.cli(&["rule", "add", "deny", "second *"]);
            assert!(!status.success() || gateway.cli(&["key"]) != key);
            assert_fields(&gateway.row(&["verify", "--key", key.trim()]), json!({"lostEvents": 0}));
        },
    );
}

#[test]
fn a_recovery_that_fails_at_any_step_can_be_run_again_and_still_reports_the_loss() {
    let original = Gateway::stopped();
    ["first *", "second *"].iter().for_each(|pattern| drop(original.cli(&["rule", "add", "deny", pattern])));
    original.tamper(|events| events.truncate(2));
    at_each_step(
        || original.copy(),
        &["recover"],
        |gateway, _| {
            gateway.cli(&["recover"]);
            assert_eq!(
                (gateway.rows(&["rule", "list"]).len(), &gateway.row(&["verify"])["lostEvents"]),
                (1, &json!(1))
            );
        },
    );
}
