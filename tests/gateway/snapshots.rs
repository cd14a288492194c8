//! What programs are written against, kept as files so that a change shows. To accept one:
//!
//!     UPDATE_SNAPSHOTS=1 cargo test --workspace --test gateway snapshots::

use std::{fs, process::Command};

use crate::support::*;

#[track_caller]
fn assert_unchanged(name: &str, now: &str) {
    let file = in_repository("tests/snapshots").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&file, now).unwrap();
    }
    let kept = fs::read_to_string(&file).unwrap();
    let difference = similar::TextDiff::from_lines(kept.as_str(), now).unified_diff().to_string();
    let advice = "If that breaks no program: UPDATE_SNAPSHOTS=1 cargo test --workspace --test gateway snapshots::";
    assert!(kept == now, "{name} has changed:\n{difference}\n{advice}");
}

/// The help of a command and of all below it. Only the first has the options that they share.
fn help_from(words: &[&str]) -> String {
    let help = succeeds(Command::new(binary()).args(words).arg("--help").env_clear());
    let (mut kept, mut section, mut below) = (String::new(), "", Vec::new());
    for line in help.lines().map(str::trim_end) {
        if line.starts_with(|letter| letter != ' ') {
            section = line;
        }
        if section != "Common options:" || words.is_empty() {
            kept.extend([line, "\n"]);
        }
        let name = line.strip_prefix("  ").and_then(|line| line.split(' ').next());
        let lists_commands = section == "Commands:" || (words.is_empty() && section != "Common options:");
        below.extend(name.filter(|name| lists_commands && !["", "help"].contains(name)));
    }
    let below: String = below.into_iter().map(|name| help_from(&[words, &[name]].concat())).collect();
    format!("==== {}\n{}\n\n{below}", [&["sshledger"], words].concat().join(" "), kept.trim_end())
}

#[test]
fn the_help_of_every_command() {
    let help = help_from(&[]);
    assert!(help.contains("==== sshledger connection trust\n"), "{help}");
    assert_unchanged("help.txt", &help);
}

#[test]
fn the_list_of_tools() {
    let gateway = Gateway::start();
    let answer = gateway.add_agent("coder").post(&Agent::request("tools/list", json!({}))).send().unwrap();
    assert_unchanged("tools.json", &format!("{:#}\n", answer.json::<Value>().unwrap()["result"]["tools"]));
}
