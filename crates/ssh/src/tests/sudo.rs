//! The real sudo, under the rules that hosts really have.

use sshledger_ledger::hosts::{Command, End, SshError, Sudo, SudoUse, WrittenSudo};
use sshledger_test_hosts::{LoginShell, PASSWORD};

use super::{
    commands::{RUNAWAY_LINES, RUNAWAYS},
    *,
};

const ANYTHING: &str = "tester ALL=(ALL:ALL) ALL";

macro_rules! sudo_rig {
    ($builder:expr) => {{
        let mut rig = rig!($builder);
        rig.target.sudo_password = Some(PASSWORD.into());
        rig
    }};
}

fn sudo(text: &str) -> Command {
    Command { sudo: Some(Sudo::default()), ..sh(text) }
}

fn plain(text: &str) -> Command {
    Command {
        sudo: Some(Sudo { direct: Some(text.split(' ').map(Into::into).collect()), ..Sudo::default() }),
        ..sh(text)
    }
}

/// `uses` are the plain commands that the line gives to sudo.
fn written(text: &str, uses: &[&str]) -> Command {
    let exact = |line: &&str| SudoUse {
        words: line.split(' ').map(Into::into).collect(),
        is_exact: true,
        ..SudoUse::default()
    };
    Command { written_sudo: Some(WrittenSudo { uses: uses.iter().map(exact).collect(), as_whole: None }), ..sh(text) }
}

fn with_defaults(defaults: &str) -> Builder {
    Host::builder().sudoers(&format!("Defaults {defaults}\n{ANYTHING}"))
}

macro_rules! on_each_host {
    ($($name:ident: $builder:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            suite(&mut sudo_rig!($builder), 200_000).await;
        }
    )*};
}

on_each_host! {
    usual: with_defaults("use_pty");
    requiretty: with_defaults("requiretty, !use_pty");
    requiretty_with_a_second_terminal: with_defaults("requiretty, use_pty").login_shell(LoginShell::Fish);
    requiretty_on_dropbear: with_defaults("requiretty").dropbear();
    busybox: Host::builder().sudo().busybox();
    busybox_on_dropbear: Host::builder().sudo().dropbear().busybox();
}

/// When it logs output, sudo 1.9.13 drops what does not fit into its own pipe as the command ends.
#[tokio::test]
async fn with_io_logging() {
    suite(&mut sudo_rig!(with_defaults("log_output, log_input")), 16_000).await;
}

async fn suite(rig: &mut Rig, output_bytes: usize) {
    let ran = rig.run(sudo("id -un; echo err >&2; cat; exit 3")).await.unwrap();
    assert_eq!((ran.out().as_str(), ran.err().as_str()), ("root\nerr\n", ""));
    assert_eq!((ran.exit.end, ran.exit.stderr_merged), (exited(3), true));

    let killed = rig.run(sudo("kill -TERM $$")).await.unwrap();
    // `script` passes on a signal as a high exit code.
    let by_term = [End::Exited { code: None, signal: Some("TERM".into()) }, exited(143)];
    assert!(killed.out().is_empty() && by_term.contains(&killed.exit.end), "{killed:?}");

    assert!(
        matches!(rig.run(sudo("kill -KILL $PPID; sleep 1")).await.unwrap().exit.end, End::Exited { code, .. } if code != Some(0))
    );

    let lines: String = (1..=output_bytes / 4).map(|line| format!("{line}\n")).collect();
    assert!(rig.output(sudo(&format!("[ -t 0 ] || [ -t 1 ] || seq {}", output_bytes / 4))).await == lines);

    let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(output_bytes).collect();
    assert!(rig.run(Command { input: Some(bytes.clone().into()), ..sudo("cat") }).await.unwrap().stdout == bytes);

    let (cwd, env) =
        (Some("~/.ssh".into()), vec![("VALUE".into(), "it's\r\x03".into()), ("PATH".into(), "/no".into())]);
    let said = rig.output(Command { cwd, env, ..sudo("pwd; echo \"$VALUE${LC_ALL-}\"") }).await;
    assert_eq!(said, format!("{}/.ssh\nit's\r\x03\n", rig.host.home().display()));
    assert_eq!(rig.error(Command { cwd: Some("/no/such".into()), ..sudo("true") }).await.code(), "cwd_not_entered");

    let other = Sudo { user: Some("other".into()), group: Some("tester".into()), direct: None };
    assert_eq!(rig.output(Command { sudo: Some(other), ..sh("id -un; id -gn") }).await, "other\ntester\n");

    assert_eq!(rig.output(sudo("sleep 600 & echo started")).await, "started\n");

    let ran = rig.run_until(sudo(RUNAWAYS), rig.until_running(&RUNAWAY_LINES)).await.unwrap();
    assert_eq!((ran.out().as_str(), ran.exit.end), ("", End::Stopped { confirmed: true }));
    assert_eq!(RUNAWAY_LINES.iter().find(|line| rig.host.is_running(line)), None);

    let line = "cd /etc && sudo id -un; echo a | sudo tee /root/f; echo \"$(sudo -u other id -un)\"; (sh -c 'sudo cat /root/f'); \
                id -un; cat; script -V >/dev/null 2>&1 && head -c 1 /dev/tty; wait; exit 4";
    let ran = rig.run(written(line, &["id -un"])).await.unwrap();
    assert_eq!((ran.out().as_str(), ran.err().as_str(), ran.exit.end), ("root\na\nother\na\ntester\n", "", exited(4)));
    assert_eq!(rig.output(sh("sudo -n true 2>/dev/null || echo refused")).await, "refused\n");
    let ran = rig.run_until(written("sudo sleep 603; touch m", &[]), rig.until_running(&["sleep 603"])).await.unwrap();
    assert_eq!((ran.exit.end, rig.host.is_running("sleep 603")), (End::Stopped { confirmed: true }, false));

    rig.target.sudo_password = Some("wrong".into());
    assert_eq!(rig.error(written("sudo true; touch m", &[])).await, SshError::SudoAuthentication);
    assert!(rig.error(sudo("touch m")).await.to_string().starts_with("sudo authentication failed"));
    rig.target.sudo_password = None;
    assert_eq!(rig.error(sudo("true")).await, SshError::NoSudoPassword);
    rig.host.kill("sleep 600");
    rig.hang_up().await;
    assert!(!rig.has("m"));
}

#[tokio::test]
async fn fifty_calls_leak_no_channel() {
    let rig = sudo_rig!(Host::builder().sudo());
    for _ in 0..50 {
        assert_eq!(rig.output(sudo("id -u")).await, "0\n");
    }
    assert_eq!((rig.output(sh("id -un")).await.as_str(), rig.logins()), ("tester\n", 1));
}

#[tokio::test]
async fn a_wrong_password_is_one_attempt() {
    let mut rig = rig!(with_defaults("logfile=/var/log/sudo, loglinelen=0"));
    rig.target.sudo_password = Some("wrong".into());
    assert_eq!(rig.error(plain("id")).await, SshError::SudoAuthentication);
    eventually("sudo gives up", || !rig.host.processes().iter().any(|(_, line)| line.starts_with("sudo"))).await;
    rig.target.sudo_password = Some(PASSWORD.into());
    let log = rig.output(sudo("cat /var/log/sudo")).await;
    assert!(log.lines().count() == 2 && log.contains(" 1 incorrect password attempt "), "{log}");
    assert!(log.contains("sshledger-call-"), "{log}");
}

#[tokio::test]
async fn a_single_try_that_fails_is_an_authentication_failure_too() {
    let mut rig = rig!(with_defaults("passwd_tries=1"));
    rig.target.sudo_password = Some("wrong".into());
    assert_eq!(rig.error(sudo("true")).await, SshError::SudoAuthentication);
}

#[tokio::test]
async fn secrets_are_in_no_arguments() {
    let rig = sudo_rig!(Host::builder().sudo());
    let command = Command { env: vec![("TOKEN".into(), "very-secret".into())], ..sudo("sleep 601; echo ${#TOKEN}") };
    let watching = eventually("it sleeps", || {
        let lines: Vec<_> = rig.host.processes().into_iter().map(|(_, line)| line).collect();
        assert_eq!(lines.iter().find(|line| line.contains("very-secret") || line.contains("sesame")), None);
        lines.contains(&"sleep 601".into()) && rig.host.kill("sleep 601") == 1
    });
    assert!(tokio::join!(rig.output(command), watching).0.ends_with("11\n"));
}

#[tokio::test]
async fn a_password_that_is_not_asked_for_is_not_sent() {
    let rig = sudo_rig!(Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: ALL"));
    let said = rig.output(sudo("cat /proc/[0-9]*/cmdline 2>/dev/null | grep -a -e password%%; cat")).await;
    assert!(said.contains("sudo\0-k") && !said.contains("sesame"), "{said}");
}

#[tokio::test]
async fn a_wrapped_prompt_is_answered_and_a_notice_is_no_output() {
    let rig = sudo_rig!(Host::builder().sudo().config("ForceCommand PATH=$HOME:$PATH; eval \"$SSH_ORIGINAL_COMMAND\""));
    let wrapper = r#"printf '%s\n' '#!/bin/sh' 'echo "Mind the gap." >&2; prompt=$4; shift 4' \
        'exec /usr/bin/sudo -k -S -p "[sudo: $prompt] Password: " "$@"' >~/sudo; chmod +x ~/sudo"#;
    rig.output(sh(wrapper)).await;
    assert_eq!(rig.output(sudo("id -un; cat")).await, "root\n");
}

#[tokio::test]
async fn a_plain_command_goes_to_sudo_itself_if_a_shell_is_forbidden() {
    for (defaults, tag, password) in [
        ("!requiretty", "", true),
        ("requiretty", "", true),
        ("timestamp_timeout=0", "NOPASSWD:", true),
        ("!requiretty", "NOPASSWD:", false),
    ] {
        let rules = format!("Defaults {defaults}\ntester ALL=(ALL) {tag} /usr/bin/id, /usr/bin/cat, /usr/bin/ls");
        let mut rig = rig!(Host::builder().sudoers(&rules));
        rig.target.sudo_password = password.then(|| PASSWORD.into());
        assert_eq!(rig.output(plain("id -un")).await, "root\n", "{rules}");
        assert_eq!(rig.output(plain("cat")).await, "", "{rules}");
        assert_eq!(rig.output(Command { cwd: Some("~/.ssh".into()), ..plain("ls") }).await, "authorized_keys\n");
        assert_eq!(rig.run(plain("cat /no/such")).await.unwrap().exit.end, exited(1));
        assert_eq!(rig.error(plain("touch m")).await.code(), "sudo_refused", "{rules}");
        assert!(rig.run(sudo("id; id")).await.is_err());
        assert!(rig.run(Command { env: vec![("A".into(), "b".into())], ..plain("id") }).await.is_err());
        rig.hang_up().await;
    }
}

#[tokio::test]
async fn the_stop_of_a_direct_command_is_confirmed_only_if_it_worked() {
    let rig = sudo_rig!(Host::builder().sudoers("tester ALL=(ALL) /usr/bin/sleep"));
    let ran = rig.run_until(plain("sleep 602"), rig.until_running(&["sleep 602"])).await.unwrap();
    assert_eq!(ran.exit.end, End::Stopped { confirmed: !rig.host.is_running("sleep 602") });
}

#[tokio::test]
async fn an_account_without_rights_is_told_what_sudo_said() {
    let rig = sudo_rig!(Host::builder().sudoers(""));
    assert!(matches!(rig.error(sudo("true")).await, SshError::SudoRefused { said } if said.contains("sudoers")));
}

#[tokio::test]
async fn the_right_is_one_calls_alone() {
    let rig = sudo_rig!(Host::builder().sudo());
    let beside = async {
        rig.until_running(&["sleep 604"]).await;
        let said = rig.output(sh("sudo -n true 2>/dev/null || echo refused")).await;
        rig.host.kill("sleep 604");
        said
    };
    let line = "(while [ ! -e go ]; do sleep 0.05; done; sudo -n true 2>/dev/null; echo $? >later) & sudo true; sleep 604; true";
    assert_eq!(tokio::join!(rig.output(written(line, &[])), beside).1, "refused\n");
    rig.output(sh("touch go; until [ -s later ]; do sleep 0.05; done; grep -x 1 later")).await;
}

#[tokio::test]
async fn a_password_that_others_would_share_or_that_sudo_forgets_is_not_left_with_it() {
    for defaults in ["timestamp_type=global", "!tty_tickets", "timestamp_timeout=0", "timestamp_type=ppid"] {
        let rig = sudo_rig!(with_defaults(defaults));
        let command = written("touch m; sudo id -un || echo none", &["id -un"]);
        assert!(rig.hosts.check_sudo(&rig.target, &command).await.is_err(), "{defaults}");
        assert!(rig.error(command).await.to_string().contains("sudo: true"), "{defaults}");
        let as_whole = Some(("id -un".into(), Sudo::default()));
        let plain = Command { written_sudo: Some(WrittenSudo { uses: Vec::new(), as_whole }), ..sh("sudo id -un") };
        assert_eq!(rig.output(plain).await, "root\n");
        assert_eq!(rig.output(sh("sudo -n true 2>/dev/null || echo refused; ls")).await, "refused\n", "{defaults}");
    }
}

#[tokio::test]
async fn a_line_is_refused_whole_if_sudoers_forbids_a_part_of_it() {
    let some = "tester ALL=(ALL) NOPASSWD: /usr/bin/id, /usr/bin/ls /root";
    for (rules, password, refusal) in [
        (some.to_owned(), false, "sudo_refused"),
        (format!("Defaults requiretty\n{some}"), false, "sudo_refused"),
        (format!("{ANYTHING}\n{some}"), false, "no_sudo_password"),
        ("tester ALL=(ALL) /usr/bin/id, /usr/bin/ls /root".into(), true, "sudo_refused"),
        ("tester ALL=(ALL) ALL, !/usr/bin/ls /etc".into(), true, "sudo_refused"),
    ] {
        let mut rig = rig!(Host::builder().sudoers(&rules));
        rig.target.sudo_password = password.then(|| PASSWORD.into());
        let allowed = written("cd / && sudo id -un | cat", &["id -un"]);
        assert_eq!(rig.hosts.check_sudo(&rig.target, &allowed).await, Ok(()), "{rules}");
        assert_eq!(rig.output(allowed).await, "root\n", "{rules}");
        let forbidden = written("touch m; sudo ls /etc 2>/dev/null || echo none", &["ls /etc"]);
        assert_eq!(rig.hosts.check_sudo(&rig.target, &forbidden).await.unwrap_err().code(), refusal, "{rules}");
        assert_eq!((rig.error(forbidden).await.code(), rig.has("m")), (refusal, false), "{rules}");
    }
}
