//! What is read from the commands of rsync, git and Ansible.

use std::process::Command;

use proptest::prelude::*;

use crate::{TransferError, ansible, quote, runs_its_input, transfer};

#[test]
fn a_transfer_is_told_in_words() {
    for (command, writes, words) in [
        (
            "rsync --server -vlogDtpre.iLsfxCIvu --delete-during . /srv/app/",
            true,
            "rsync: may write any files at or below /srv/app/, and DELETES those that the sender lacks",
        ),
        ("rsync --server --sender -e.LsfxCIvu . a\\ b logs/*", false, "rsync: may read a b, logs/*"),
        (
            "rsync --server --sender -Lre.iLsfxC --remove-source-files . x",
            false,
            "rsync: may read any files at or below x, and DELETES those that it has sent; it follows symbolic links, wherever they lead",
        ),
        (
            "sudo /usr/bin/rsync --server -be.Ls --backup-dir /etc . .",
            true,
            "rsync: may write any files at or below ~; it also writes to /etc",
        ),
        ("git-upload-pack '/srv/app.git'", false, "git fetch: may read all of the repository /srv/app.git"),
        ("scp -r -f -- logs", false, "scp: may read any files at or below logs"),
    ] {
        let found = transfer(command).unwrap().unwrap();
        assert_eq!((found.writes, &*found.words), (writes, words));
    }
}

#[test]
fn a_server_is_a_transfer_only_by_itself() {
    for command in ["rsync -a a b", "git status", "scp a b", "echo git-upload-pack"] {
        assert_eq!(transfer(command), Ok(None), "{command}");
    }
    for command in [
        "./rsync --server -e.L . x",
        "cat key; git-upload-pack x",
        "A=b rsync --server . x",
        "rsync --server . $(id)",
        "rsync --server /etc x",
        "scp -f x > y",
    ] {
        assert_eq!(transfer(command), Err(TransferError::NotPlain), "{command}");
    }
    for command in ["rsync --server -sre.iLsfxC", "rsync --server --daemon ."] {
        assert_eq!(transfer(command), Err(TransferError::HiddenPaths), "{command}");
    }
}

#[test]
fn no_option_hides_what_a_transfer_does() {
    for command in [
        "scp -oProxyCommand=id -i -f a h:b",
        "scp -t -if /srv",
        "scp -t -f /srv",
        "scp -f a -oProxyCommand=id",
        "rsync --server --sender --rsh . /etc shadow",
        "rsync --server --sender --log-format . /etc shadow",
        "rsync --server --sender -e . /etc shadow",
        "rsync --server -e.L --sender . /srv",
        "rsync --server --write-batch=/etc/x . /srv",
        "rsync --server --partial-dir ../../x . /srv",
        "git-upload-pack '~deploy/app.git'",
    ] {
        assert!(transfer(command).is_err(), "{command}");
    }
    assert!(transfer("rsync --server --log-format --sender -e.LsfxC . /srv").unwrap().unwrap().writes);
    assert_eq!(transfer("scp -f *").unwrap().unwrap().line, "scp -f ./*");
}

#[test]
fn a_move_escapes_a_rule_only_if_something_below_it_would() {
    for (pattern, from, to, escapes) in [
        ("/srv/*/secret", "/srv/app", "/tmp/x", true),
        ("/srv/*/secret", "/srv/app", "/srv/old", false),
        ("/srv/**/secret", "/srv/a/b", "/tmp/x", true),
        ("/srv/**/conf/secret", "/srv/a/conf", "/srv/a/c", true),
        ("/**/.env", "/srv/a", "/tmp/b", false),
        ("/srv/app/private/**", "/tmp/x", "/srv", true),
    ] {
        let pattern = crate::pattern::Pattern::parse(&format!("download {pattern}")).unwrap();
        assert_eq!(crate::restrict::is_escaped_by_a_move(&pattern, from, to, "/home/a"), escapes, "{from} {to}");
    }
}

#[test]
fn only_a_program_that_runs_its_input_is_waited_for() {
    for command in [
        "bash",
        "cat | sh",
        "/usr/libexec/platform-python",
        "sudo sh -s -- a",
        "cd /srv && python3 -",
        "/bin/sh -c '/usr/bin/python3 && sleep 0'",
        "sudo su - app",
    ] {
        assert!(runs_its_input(command), "{command}");
    }
    for command in [
        "bash -c id",
        "bash deploy.sh",
        "bash --version",
        "python3 -V",
        "echo id | sh",
        "sh < deploy.sh",
        "sh <<E\nid\nE",
        "cat",
    ] {
        assert!(!runs_its_input(command), "{command}");
    }
}

#[test]
fn only_ansibles_own_directory_is_removed_without_a_question() {
    let line = |path: &str| format!("/bin/sh -c 'rm -f -r {path}/ > /dev/null 2>&1 && sleep 0'");
    for path in [
        "/home/a.b/.ansible/tmp/ansible-tmp-17.5-42-99",
        "/home/a/.tmp/ansible-tmp-1",
        "/var/tmp/ansible-tmp-17.5-42-99",
    ] {
        assert!(ansible::is_clean_up(&line(path)), "{path}");
    }
    for path in
        ["/srv", "/srv /tmp/ansible-tmp-1", "/tmp/ansible-tmp-1/..", "/tmp/ansible-tmp-*", "/$(id)/ansible-tmp-1"]
    {
        assert!(!ansible::is_clean_up(&line(path)), "{path}");
    }
}

#[test]
fn a_task_is_read_from_the_modules_of_older_releases_too() {
    let file = r#"runpy.run_module(mod_name='ansible.modules.systemd')
    ANSIBALLZ_PARAMS = '{"ANSIBLE_MODULE_ARGS": {"name": "it\'s", "state": "stopped", "enabled": false}}'"#;
    assert_eq!(ansible::task(file).unwrap().equivalent, r"systemctl stop 'it'\''s'; systemctl disable 'it'\''s'");
    assert_eq!(ansible::task("print('{\"ANSIBLE_MODULE_ARGS\"')"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_login_shell_gives_a_transfer_the_path_that_was_judged(path in "[ -~é]{1,16}") {
        let line = transfer(&format!("git-upload-pack {}", quote(&path))).unwrap().unwrap().line;
        for shell in ["sh", "zsh", "tcsh", "fish"].into_iter().filter_map(sshledger_test_hosts::require_program) {
            let home = tempfile::tempdir().unwrap();
            let printing = line.replacen("git-upload-pack", "printf %s", 1);
            let printed = Command::new(&shell).args(["-c", &printing]).env("HOME", home.path()).env("LC_ALL", "C.UTF-8").output().unwrap();
            prop_assert_eq!(String::from_utf8_lossy(&printed.stdout), &*path, "{:?}", shell);
        }
    }
}
