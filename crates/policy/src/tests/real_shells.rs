//! Whatever the rules allow, every shell must split into the same commands and words.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use sshledger_test_hosts::{SHELLS, require_program};

use super::*;
use crate::shell::{
    line::Join,
    loops,
    word::{HOME, STATUS},
};

/// Writes its name and arguments to a file of its own. `ko` fails and `ok` succeeds.
const STAND_IN: &str = "#!/bin/sh\nprintf '%s\\0' \"${0##*/}\" \"$@\" > \"$CALLS/$$\"\n[ \"${0##*/}\" = ok ]\n";
const LINES: usize = 300;

/// Guards and deny rules see such loops on the reading that they are the same as their commands written out.
const LOOPS: &[&str] = &[
    "for x in a b/c ~/d; do ok $x \"$x\" '$x' ${x}y \\$x; done",
    "ko; for x in -a 'b'\ndo\n ko $x && ok 1 || ok $? | ko\ndone 2>&1; ok",
    "for x in do done; do ok $x done; done; for y in in; do ok for $y; done",
];

const PROGRAMS: &[&str] = &["ok ", "ko ", "ok", "'ok' ", "o\\k ", "\"k\"o\t"];
#[rustfmt::skip]
const JOINS: &[&str] = &[";", " ; ", "\n", "&&", " && ", " || ", "|", " | ", " &&\n", " |\n\n", " # c\n", " #\\\n", " & ", " |& "];
#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    " ", " ", " ", " ", " ", " ", " ", " ", "\t", "a", "a", "b", "ok", "1", "2", "-", "/", "=", ":", ",", ".", "..", "é",
    "#", "!", "%", "^", "+", "@", "~", "~/", "{", "}", "{}", "[", "]", "*", "?", "$", "$?", "$HOME", "${HOME}", "$a",
    "'", "\"", "''", "\"\"", "'a b'", "'$a;\n'", "'\\'", "\"a b\"", "\"$HOME\"", "\"$?\"", "\"a$\"", "\"$ $|$)$/\"",
    "\"\\$\\a\\\\\\\"\"", "\"'\"", "\"$\\|\"", "\\", "\\\\", "\\ ", "\\;", "\\'", "\\\"", "\\#", "\\~", "\\\n", " \\\n",
    "\r", "'\r\u{1}\u{7f}'", "\u{a0}", "\u{181}", " 2>&1", "2>&1", ">/dev/null", " >/dev/null", " 2> /dev/null", ">",
    "&>", "<", "(", ")", "`", "$'a'", "a=", "in", "do",
];

fn lines() -> impl Strategy<Value = String> {
    let step = (select(PROGRAMS), prop::collection::vec(select(SCRAPS), 0..7), select(JOINS));
    prop::collection::vec(step, 1..4).prop_map(|steps| {
        let mut parts: Vec<String> =
            steps.iter().flat_map(|(a, b, c)| [a.to_string(), b.concat(), c.to_string()]).collect();
        parts.pop();
        parts.concat()
    })
}

/// The calls that our reading predicts, sorted.
fn predicted(text: &str, home: &str) -> Vec<Vec<String>> {
    let (mut calls, mut status, mut status_before, mut runs) = (Vec::new(), 0, 0, true);
    for step in loops::unrolled(text).unwrap() {
        if step.join != Join::Pipe {
            runs = step.join == Join::Then || (step.join == Join::And) == (status == 0);
            status_before = status;
        }
        if runs {
            status = i32::from(step.words[0] != "ok");
            let fill = |word: &String| word.replace(HOME, home).replace(STATUS, &status_before.to_string());
            calls.push(step.words.iter().map(fill).collect());
        }
    }
    calls.sort();
    calls
}

/// None if zsh refuses the line, as it does for a lone `}` or `[`.
fn observed(shell: &[PathBuf], text: &str, home: &Path) -> Option<Vec<Vec<String>>> {
    let (calls, complaints) = run(shell, text, home);
    if complaints.contains("parse error near `}'") || complaints.contains("bad pattern: ") {
        return None;
    }
    assert!(complaints.lines().all(|line| line.contains("setlocale")), "{shell:?} {text:?}: {complaints}");
    Some(calls)
}

/// The calls of the stand-ins in `home`, sorted, and what the shell had to say.
pub fn run(shell: &[PathBuf], text: &str, home: &Path) -> (Vec<Vec<String>>, String) {
    let calls = tempfile::tempdir().unwrap();
    // ksh93 waits only for the last command of a pipeline. Each inherits descriptor 9, so `output` waits for them all.
    let mut process = std::process::Command::new("/bin/sh");
    process
        .args(["-c", "exec \"$@\" 9>&2", "sh"])
        .args(shell)
        .args(["-c", text])
        .env_clear()
        .env("PATH", home)
        .env("HOME", home)
        .env("CALLS", calls.path());
    let output = process.env("LC_ALL", "C.UTF-8").current_dir(home).stdin(Stdio::null()).output().unwrap();
    let read = |entry: std::io::Result<fs::DirEntry>| fs::read_to_string(entry.unwrap().path()).unwrap();
    let split = |call: String| call.split_terminator('\0').map(str::to_owned).collect();
    let mut calls: Vec<Vec<String>> = fs::read_dir(calls.path()).unwrap().map(read).map(split).collect();
    calls.sort();
    (calls, String::from_utf8_lossy(&output.stderr).into())
}

/// Each as its program and first arguments.
pub fn shells() -> Option<Vec<Vec<PathBuf>>> {
    let find = |shell: &&str| {
        let mut words = shell.split(' ');
        Some([require_program(words.next()?)?].into_iter().chain(words.map(Into::into)).collect())
    };
    SHELLS.iter().map(find).collect()
}

/// Each of these makes `m` in at least one real shell.
#[test]
fn what_any_shell_would_evaluate_is_covered_by_no_wildcard_and_no_preset() {
    let Some(shells) = shells() else { return };
    let setup = allowing(&[
        "[ *",
        "test *",
        "printf *",
        "echo *",
        "exit *",
        "ulimit *",
        "read *",
        "command *",
        "preset read-only",
    ]);
    for text in [
        "[ 'a[$(touch m)]' -eq 1 ]",
        "test 1 -lt 'a[$(touch m)]'",
        "command test -v 'a[$(touch m)]'",
        "test -t 'path[$(touch m)]'",
        "printf %d 'path[$(touch m)]'",
        "printf '%s %x' a 'path[$(touch m)]'",
        "printf -- '%*s' 'path[$(touch m)]' a",
        "printf -v 'a[$(touch m)]' a",
        "echo \"$HOME[path[\\$(touch m)]]\"",
        "exit 'path[$(touch m)]'",
        "ulimit -n 'a[$(touch m)]'",
        "read 'a[$(touch m)]'",
        "x='a[$(touch m)]'; [ \"$x\" -eq 1 ]",
        "[ \"$(echo 'a[$(touch m)]')\" -eq 1 ]",
        "x='-v a[$(touch${IFS}m)]'; [ $x ]",
        "x=$(echo -v); [ \"$x\" 'a[$(touch m)]' ]",
        "printf %d \"$(echo 'path[$(touch m)]')\"",
        "printf '%s %d' $(echo 'a path[$(:>m)]') 1",
        "OPTIND='a[$(touch m)]'",
        "PS4='$(touch m)'; set -x; true",
        "x='a[$(touch m)]'; echo $((x))",
    ] {
        let makes_it = |shell: &Vec<PathBuf>| {
            let scratch = tempfile::tempdir().unwrap();
            let mut process = std::process::Command::new(&shell[0]);
            process.args(&shell[1..]).args(["-c", text]).current_dir(&scratch).stdin(Stdio::null()).output().unwrap();
            scratch.path().join("m").exists()
        };
        assert!(shells.iter().any(makes_it), "{text} is harmless");
        setup.expect(Verdict::Ask, &[text]);
    }
    setup.expect(Verdict::Ask, &["echo 'a[$(touch m)]'; [ _ -eq 1 ]", "[ PATH=1 -eq 1 ]; ls", "find / $HOME:e-delete"]);
    setup.expect(
        Verdict::Allow,
        &["[ $? -eq 0 ]", "test -f 'a[1]'", "printf '%-8s %5.1f%%\\n' '$(a)' 2.5", "exit 1", "echo ${HOME}:a"],
    );
}

#[test]
fn a_line_for_a_login_shell_has_nothing_that_csh_or_fish_reads_differently() {
    let mut setup = allowing(&["echo *", "preset read-only"]);
    setup.connection.plain_exec = true;
    for (shell, text, made) in [
        ("fish", r"echo '\' '; touch m; #'", "m"),
        ("tcsh", r#"echo "\"; touch m; #""#, "m"),
        ("tcsh", "echo 2>&1", "1"),
    ] {
        let (Some(shell), scratch) = (require_program(shell), tempfile::tempdir().unwrap()) else { return };
        let mut process = std::process::Command::new(shell);
        process
            .args(["-c", text])
            .current_dir(&scratch)
            .env_clear()
            .env("HOME", scratch.path())
            .env("PATH", "/usr/bin")
            .output()
            .unwrap();
        assert!(scratch.path().join(made).exists(), "{text} is harmless");
        setup.expect(Verdict::Ask, &[text]);
    }
    setup.expect(
        Verdict::Ask,
        &["find / {-delete}", "grep -r x /data", "echo \"$(ps \"; touch m; \")\"", "(ls)", "x=a; ls $x"],
    );
    setup.expect(Verdict::Allow, &["docker ps --format '{{.Names}}' | head -3", "grep -r x /var/log", "ls *.log"]);
}

#[test]
fn what_is_allowed_runs_as_it_was_read() {
    let Some(shells) = shells() else { return };
    let home = tempfile::tempdir().unwrap();
    for name in ["ok", "ko"] {
        fs::write(home.path().join(name), STAND_IN).unwrap();
        fs::set_permissions(home.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let setup = allowing(&["ok *", "ko *"]);
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(2), ..Config::default() });
    let strategy = lines();
    let candidates = std::iter::repeat_with(|| strategy.new_tree(&mut runner).unwrap().current()).take(LINES * 50);
    let allowed: Vec<String> =
        candidates.filter(|text| setup.verdict(command(text)) == Verdict::Allow).take(LINES).collect();
    assert_eq!(allowed.len(), LINES);
    for text in allowed.iter().map(String::as_str).chain(LOOPS.iter().copied()) {
        let predicted = predicted(text, home.path().to_str().unwrap());
        for shell in &shells {
            let Some(observed) = observed(shell, text, home.path()) else { continue };
            assert_eq!(observed, predicted, "{shell:?} -c {text:?}");
        }
    }
}
