//! File calls with sudo, and which rules speak for an edit or a revert.

use sshledger_events::{
    Tool::{EditFile, ReadFile, RevertFile, WriteFile},
    Verdict::{Allow, Ask, Deny},
};

use super::*;

const PATH: &str = "/etc/app.conf";

fn as_root(tool: Tool, path: &str) -> Subject<'_> {
    Subject::File(FileAccess { tool, sudo: true, requested: path, resolved: path, home: "/home/deploy", second: None })
}

/// Without sudo, and with it.
fn verdicts(setup: &Setup, tool: Tool) -> [Verdict; 2] {
    [setup.on_file(tool, PATH, PATH), decide(&as_root(tool, PATH), &setup.context()).decision]
}

#[test]
fn only_what_names_sudo_allows_it() {
    for (pattern, expected) in [
        ("read_file /etc/**", [Allow, Ask]),
        ("read_file /etc/app.conf", [Allow, Ask]),
        ("sudo read_file /etc/**", [Ask, Allow]),
        ("grant any", [Allow, Ask]),
        ("sudo grant any", [Allow, Allow]),
        ("preset read-only", [Allow, Ask]),
        ("sudo preset read-only", [Allow, Allow]),
        ("sudo *", [Ask, Ask]),
    ] {
        assert_eq!(verdicts(&allowing(&[pattern]), ReadFile), expected, "{pattern}");
    }
    assert_eq!(propose_rules(&as_root(EditFile, PATH), &allowing(&[]).context()), ["sudo edit_file /etc/app.conf"]);
}

#[test]
fn restrictions_guards_and_the_code_hold_for_sudo() {
    let denying = |pattern| mode(Mode::Auto).rule(Effect::Deny, pattern);
    assert_eq!(verdicts(&denying("read_file /etc/**"), ReadFile), [Deny, Deny]);
    assert_eq!(verdicts(&denying("sudo read_file *"), ReadFile), [Allow, Deny]);
    let mut setup = allowing(&["sudo grant any"]);
    assert_eq!(decide(&as_root(ReadFile, "/etc/shadow"), &setup.context()).decision, Ask);
    assert_eq!(decide(&as_root(EditFile, "/etc/ssh/sshd_config"), &setup.context()).decision, Deny);
    setup.connection.safeguards.sudo_totp = true;
    assert_eq!(verdicts(&setup, ReadFile), [Allow, Ask]);
}

#[test]
fn an_edit_reads_and_writes_and_a_revert_writes() {
    for (denied, expected) in
        [("write_file *", [Deny, Deny]), ("read_file *", [Deny, Allow]), ("upload *", [Allow, Allow])]
    {
        let setup = mode(Mode::Auto).rule(Effect::Deny, denied);
        assert_eq!([EditFile, RevertFile].map(|tool| setup.on_file(tool, PATH, PATH)), expected, "{denied}");
    }
    assert_eq!(verdicts(&allowing(&["write_file *"]), EditFile), [Ask, Ask]);
    assert_eq!(verdicts(&allowing(&["write_file *", "read_file /etc/*"]), EditFile), [Allow, Ask]);
    assert_eq!(verdicts(&allowing(&["sudo write_file *", "read_file *"]), EditFile), [Ask, Ask]);
    assert_eq!(verdicts(&allowing(&["edit_file *"]), WriteFile), [Ask, Ask]);
}
