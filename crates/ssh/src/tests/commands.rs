//! One suite of commands and stops, run on each kind of host.

use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::TestRunner,
};
use sshledger_ledger::hosts::{Command, End, SshError};
use sshledger_test_hosts::LoginShell;

use super::*;

macro_rules! on_each_host {
    ($($name:ident: $builder:expr, $shell:expr;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn commands_run() {
                let mut rig = rig!($builder);
                rig.target.connection.shell = $shell.map(|shell: &str| shell.into());
                results(&rig).await;
                exact_text(&rig).await;
                short_lines_in_ready_shells(&rig).await;
                directories(&rig).await;
                environment(&rig).await;
                input(&rig).await;
                background_children(&rig).await;
                rig.hang_up().await;
            }

            #[tokio::test]
            async fn commands_stop() {
                let mut rig = rig!($builder);
                rig.target.connection.shell = $shell.map(|shell: &str| shell.into());
                timeouts(&rig).await;
                runaways(&rig).await;
                rig.hang_up().await;
            }
        }
    )*};
}

on_each_host! {
    openssh: Host::builder(), None;
    openssh_as_root: Host::builder().root_account(), None;
    dropbear: Host::builder().dropbear(), None;
    busybox: Host::builder().busybox(), None;
    busybox_on_dropbear: Host::builder().dropbear().busybox(), None;
    bash_login: Host::builder().login_shell(LoginShell::ChattyBash), None;
    bash_for_commands: Host::builder().login_shell(LoginShell::ChattyBash), Some("bash");
    fish_login: Host::builder().login_shell(LoginShell::Fish), None;
    tcsh_login: Host::builder().login_shell(LoginShell::Tcsh), None;
    fish_on_dropbear: Host::builder().dropbear().login_shell(LoginShell::Fish), None;
    tcsh_on_dropbear: Host::builder().dropbear().login_shell(LoginShell::Tcsh), Some("/bin/bash --norc");
}

async fn results(rig: &Rig) {
    let ran = rig.run(sh("echo out; printf err >&2; exit 3")).await.unwrap();
    assert_eq!((ran.out().as_str(), ran.err().as_str()), ("out\n", "err"));
    assert_eq!((ran.exit.end, ran.exit.stderr_merged, ran.login), (exited(3), false, Some(1)));

    assert_eq!(rig.run(sh(r"printf '\377\376\0\036'")).await.unwrap().stdout, b"\xff\xfe\0\x1e");
    assert_eq!(rig.output(sh("cat; echo $#; wait; exec echo replaced")).await, "0\nreplaced\n");
    assert_eq!(rig.output(sh("")).await, "");
    assert_eq!(rig.output(sh("x=1; export y=2; cd /; exec >/dev/null 2>&1")).await, "");
    assert_eq!(rig.output(sh("echo \"$x$y\"")).await, "\n");
    assert_eq!(rig.output(sh("head -c 3000000 /dev/zero")).await.len(), 3_000_000);
    assert_eq!(rig.run(sh("no-such-program")).await.unwrap().exit.end, exited(127));
    assert_eq!(rig.run(sh("echo 'open")).await.unwrap().exit.end, exited(2));

    assert_eq!(rig.run(sh("exit 137")).await.unwrap().exit.end, exited(137));

    let killed = rig.run(sh("echo before; kill -KILL $$; echo after")).await.unwrap();
    assert_eq!(killed.out(), "before\n");
    assert_eq!(killed.exit.end, End::Exited { code: None, signal: Some("KILL".into()) });
}

async fn exact_text(rig: &Rig) {
    let mut runner = TestRunner::deterministic();
    let random = (0..5).map(|_| "([^\0]|['\"\\\\$`!\n{}]){0,300}".new_tree(&mut runner).unwrap().current());
    for text in random.chain(["it's \"$HOME\" `id` \\n !! }\r\n\ttab".into(), "'é ".repeat(28_000)]) {
        assert_eq!(rig.output(sh(&format!("cat <<'THE_END'\n{text}\nTHE_END"))).await, format!("{text}\n"));
    }
}

/// These go through the watcher, where there is one that stands by.
async fn short_lines_in_ready_shells(rig: &Rig) {
    let mut runner = TestRunner::deterministic();
    let random = (0..5).map(|_| "([ -~]|['\"\\\\$`!%{} ]){0,100}".new_tree(&mut runner).unwrap().current());
    for text in random.chain([r"  %s \n \c -e '  ".into(), ":".into()]) {
        rig.warm_up().await;
        let env = vec![("VALUE".into(), text.as_str().into())];
        let printing = sh(&format!("printf '%s|' {} \"$VALUE\"; cat; wait", script::quote(&text)));
        assert_eq!(rig.output(Command { env, ..printing }).await, format!("{text}|{text}|"));
    }
    rig.warm_up().await;
    let env = vec![("VALUE".into(), "private".into())];
    assert!(!rig.output(Command { env, ..sh("unset VALUE; set") }).await.contains("private"));
}

async fn directories(rig: &Rig) {
    let within = |cwd: &str, text: &str| Command { cwd: Some(cwd.into()), ..sh(text) };
    let home = rig.host.home().display().to_string();
    rig.output(within("~", "mkdir \"it's \\$x\"")).await;
    assert_eq!(rig.output(within("~/it's $x", "pwd")).await, format!("{home}/it's $x\n"));
    assert_eq!(rig.output(within("/", "pwd")).await, "/\n");
    let error = rig.error(within("/no/such", "touch ~/m")).await;
    assert!(matches!(&error, SshError::Cwd { said, .. } if said.contains("/no/such")), "{error}");
    assert!(!rig.has("m"));
}

async fn environment(rig: &Rig) {
    let value = "two\nlines 'and' \"$(touch ~/m)\" \\";
    let env = vec![("VALUE".into(), value.into()), ("PATH".into(), "/nowhere".into())];
    assert_eq!(rig.output(Command { env, ..sh("/bin/sh -c 'printf %s \"$VALUE\"'") }).await, value);
    let env = vec![("A;touch ~/m;B".into(), "".into())];
    assert_eq!(rig.error(Command { env, ..sh("true") }).await.code(), "malformed_command");
    assert_eq!(rig.error(sh("echo a\0b")).await.code(), "malformed_command");
    assert!(!rig.has("m"));
}

async fn input(rig: &Rig) {
    for length in [0, 1, 3_000_000] {
        let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(length).collect();
        let ran = rig.run(Command { input: Some(bytes.clone().into()), ..sh("cat") }).await.unwrap();
        assert!(ran.stdout == bytes, "{length}");
    }
    rig.output(Command { input: Some("touch ~/m\n".into()), ..sh("true") }).await;
    assert!(!rig.has("m"));
}

async fn background_children(rig: &Rig) {
    assert_eq!(rig.output(sh("sleep 300 & echo started")).await, "started\n");
    rig.until_running(&["sleep 300"]).await;
    assert_eq!(rig.host.kill("sleep 300"), 1);
}

async fn timeouts(rig: &Rig) {
    for text in ["echo so far; sleep 301; touch ~/m", "trap '' TERM HUP; echo so far; sleep 301; touch ~/m"] {
        rig.warm_up().await;
        let ran = rig.run(Command { timeout: Some(Duration::from_secs(1)), ..sh(text) }).await.unwrap();
        assert_eq!(ran.exit.end, End::TimedOut { confirmed: true });
        assert!(ran.exit.duration >= Duration::from_secs(1) && !rig.host.is_running("sleep 301") && !rig.has("m"));
    }
    let tidy = sh("trap 'echo tidied; exit' TERM; echo so far; sleep 302 & wait");
    let ran = rig.run_until(tidy, rig.until_running(&["sleep 302"])).await.unwrap();
    assert_eq!((ran.out().as_str(), ran.exit.end), ("so far\ntidied\n", End::Stopped { confirmed: true }));
}

/// Each of these can be found in one way only, where the host has the tools to hide it that well.
pub(super) const RUNAWAYS: &str = "
    setsid=$(command -v setsid); timeout=$(command -v timeout)
    bare=\"-i SSHLEDGER_TEST_HOST=$SSHLEDGER_TEST_HOST\"
    ${timeout:+timeout 600} sleep 311 &
    ($setsid sleep 312 >/dev/null 2>&1 &)
    (env $bare $setsid sleep 313 &)
    (env ${setsid:+$bare} sleep 314 >/dev/null 2>&1 &)
    env $bare $setsid sh -c 'trap \"\" TERM; sleep 315; :' >/dev/null 2>&1 &
    sleep 316";
pub(super) const RUNAWAY_LINES: [&str; 6] =
    ["sleep 311", "sleep 312", "sleep 313", "sleep 314", "sleep 315", "sleep 316"];

async fn runaways(rig: &Rig) {
    let neighbour = rig.output(sh("sleep 320; echo untouched"));
    let stopping = async {
        rig.until_running(&["sleep 320"]).await;
        let ran = rig.run_until(sh(RUNAWAYS), rig.until_running(&RUNAWAY_LINES)).await.unwrap();
        assert_eq!(ran.exit.end, End::Stopped { confirmed: true });
        assert_eq!(RUNAWAY_LINES.iter().find(|line| rig.host.is_running(line)), None);
        assert_eq!(rig.host.kill("sleep 320"), 1);
    };
    assert_eq!(tokio::join!(neighbour, stopping).0, "untouched\n");
}

#[tokio::test]
async fn without_proc_ps_finds_the_processes() {
    let rig = rig!(Host::builder().without_proc());
    let lines = ["sleep 330", "sleep 331", "sleep 332"];
    let ran = rig.run_until(sh("(sleep 330 &); setsid sleep 331 & sleep 332"), rig.until_running(&lines)).await;
    assert_eq!(ran.unwrap().exit.end, End::Stopped { confirmed: true });
    rig.hang_up().await;
}

#[tokio::test]
async fn output_is_never_lost_to_the_exit_status() {
    let rig = rig!(Host::builder());
    for _ in 0..500 {
        assert_eq!(rig.output(sh("printf x")).await, "x");
    }
    assert_eq!(rig.logins(), 1);
}

#[tokio::test]
async fn a_silent_command_has_no_hidden_time_limit() {
    let rig = rig!(Host::builder());
    assert_eq!(rig.output(sh("sleep 70; echo ok")).await, "ok\n");
}

#[tokio::test]
async fn a_command_cannot_claim_that_it_did_not_run() {
    let rig = rig!(Host::builder());
    let ran = rig
        .run(sh("_sl_mark cwd; _sl_mark badenv; _sl_mark 'exit 1'; _sl_mark stopped; echo ran; exit 4"))
        .await
        .unwrap();
    assert_eq!((ran.out().as_str(), ran.exit.end), ("ran\n", exited(4)));
}

#[tokio::test]
async fn a_stop_that_comes_first_sends_nothing() {
    let mut rig = rig!(Host::builder());
    rig.warm_up().await;
    for plain_exec in [false, true] {
        rig.target.connection.plain_exec = plain_exec;
        let ran = rig.run_until(sh("touch ~/m"), async {}).await.unwrap();
        assert_eq!((ran.exit.end, ran.login), (End::Stopped { confirmed: true }, None));
    }
    rig.hang_up().await;
    assert!(!rig.has("m"));
}

#[tokio::test]
async fn an_env_name_that_the_shell_refuses_runs_nothing() {
    let mut rig = rig!(Host::builder().login_shell(LoginShell::ChattyBash));
    rig.target.connection.shell = Some("bash".into());
    let error = rig.error(Command { env: vec![("UID".into(), "hidden".into())], ..sh("touch ~/m") }).await;
    assert!(error.code() == "not_started" && !error.to_string().contains("hidden") && !rig.has("m"), "{error}");
}

#[tokio::test]
async fn a_missing_shell_is_named() {
    let mut rig = rig!(Host::builder());
    rig.target.connection.shell = Some("no-such-shell".into());
    assert!(matches!(rig.error(sh("true")).await, SshError::NoShell { said } if said.contains("no-such-shell")));
}

#[tokio::test]
async fn a_forced_command_needs_plain_exec() {
    let mut rig = rig!(Host::builder().config("ForceCommand echo \"got $SSH_ORIGINAL_COMMAND\"; exit 5"));
    assert_eq!(rig.error(sh("show version")).await.code(), "no_shell");
    rig.target.connection.plain_exec = true;
    let ran = rig.run(sh("show version")).await.unwrap();
    assert_eq!((ran.out().as_str(), ran.exit.end), ("got show version\n", exited(5)));
    assert_eq!(rig.error(Command { cwd: Some("/".into()), ..sh("ls") }).await.code(), "unsupported_on_connection");
}

#[tokio::test]
async fn a_plain_exec_is_signalled_but_its_end_is_not_vouched_for() {
    let mut rig = rig!(Host::builder());
    rig.target.connection.plain_exec = true;
    let ran = rig.run_until(sh("cat; trap '' TERM; sleep 340"), rig.until_running(&["sleep 340"])).await.unwrap();
    assert_eq!(ran.exit.end, End::Stopped { confirmed: false });
    rig.hang_up().await;
}

#[tokio::test]
async fn a_command_that_kills_its_own_group_ends_alone() {
    for builder in [Host::builder(), Host::builder().dropbear()] {
        let rig = rig!(builder);
        let killing = async {
            rig.until_running(&["sleep 350"]).await;
            assert!(matches!(rig.run(sh("sleep 351 & kill 0")).await.unwrap().exit.end, End::Exited { .. }));
            assert_eq!(rig.host.kill("sleep 350"), 1);
        };
        assert_eq!(tokio::join!(rig.output(sh("sleep 350; echo untouched")), killing).0, "untouched\n");
    }
}
