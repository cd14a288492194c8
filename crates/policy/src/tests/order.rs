use sshledger_events::{
    Effect, GuardLevel,
    Verdict::{Allow, Ask, Deny, Refuse},
    explain,
};

use super::*;
use crate::{grant_pattern, input_warning, proposals, terms::decide};

#[test]
fn the_mode_decides_what_nothing_else_does() {
    mode(Mode::Ask).expect(Ask, &["touch m", "", "# nothing"]);
    mode(Mode::Auto).expect(Allow, &["touch m", "ls $(date) > out"]);
    mode(Mode::Locked).expect(Deny, &["touch m", "rm -rf /srv", "ls 'unclosed"]);
    mode(Mode::Locked).rule(Effect::Allow, "ls *").expect(Allow, &["ls /srv"]);
    mode(Mode::Locked).rule(Effect::Allow, "ls *").rule(Effect::Ask, "ls /srv").expect(Deny, &["ls /srv"]);
}

#[test]
fn what_cannot_be_parsed_waits_even_in_auto_mode() {
    let unparsable = ["rm -rf /srv '", "ls )", "if true; then ls", "sh -c 'echo \"'", "ls \u{FDD0}", "ls \0"];
    mode(Mode::Auto).expect_that(&unparsable, |d| d.decision == Ask && d.grounds.contains(&Ground::Unparsable));
    assert_eq!(mode(Mode::Auto).verdict(Command { input: Some("reboot"), ..command("sudo bash") }), Ask);
    assert_eq!(mode(Mode::Auto).verdict(Command { input: Some("x"), ..command("sort | uniq") }), Allow);
}

#[test]
fn a_credential_comes_before_a_deny_rule_and_that_before_an_exact_rule() {
    let setup = allowing(&["mysql -phunter2", "mysql shop"]).rule(Effect::Deny, "mysql *");
    setup.expect(Refuse, &["mysql -phunter2"]);
    setup.expect(Deny, &["mysql shop"]);
    allowing(&["tee /etc/ssh/sshd_config"]).expect(Deny, &["tee /etc/ssh/sshd_config"]);
}

#[test]
fn only_a_request_that_is_exact_throughout_passes_a_guard() {
    let setup = allowing(&["rm -rf /tmp/build-cache", "rm *", "cd *", "sync"]);
    setup.expect(Allow, &["rm -rf /tmp/build-cache", "rm -rf '/tmp/build-cache' && sync", "rm /tmp/x"]);
    setup.expect(Ask, &["rm -rf /tmp/other", "cd /; rm -rf /tmp/build-cache"]);
    allowing(&["rm *"]).expect(Ask, &["rm -rf /tmp/build-cache"]);
    setup.rule(Effect::Ask, "rm *").expect(Ask, &["rm -rf /tmp/build-cache"]);
}

#[test]
fn a_guard_follows_its_level() {
    for (level, verdict) in [(GuardLevel::Off, Allow), (GuardLevel::Ask, Ask), (GuardLevel::Deny, Deny)] {
        let mut setup = mode(Mode::Auto);
        setup.connection.guards.insert(Guard::Destructive, level);
        setup.expect(verdict, &["reboot"]);
    }
}

#[test]
fn a_grant_covers_what_parses_and_lifts_nothing() {
    let scope = RuleScope { agents: vec![AGENT], expires_at: Some(Time(NOW.0 + 1)), ..RuleScope::default() };
    let granted = |sudo| mode(Mode::Ask).scoped(Effect::Allow, grant_pattern(sudo), scope.clone());
    let setup = granted(false).rule(Effect::Ask, "git push *").rule(Effect::Deny, "docker rm *");
    setup.expect(Allow, &["make -j$(nproc) > log 2>&1", "for f in *.c; do cc $f; done"]);
    setup.expect(Ask, &["git push", "rm -rf x", "ls '", "sudo ls", "x=$(env /usr/bin/sudo id)", "su -c id"]);
    setup.expect(Deny, &["docker rm web"]);
    assert_eq!(setup.verdict(Command { env: &["A".into()], input: Some("x"), ..command("cat") }), Allow);
    assert_eq!(setup.verdict(with_sudo("ls")), Ask);
    assert_eq!(setup.on_file(Tool::WriteFile, "/srv/a", "/srv/a"), Allow);
    assert_eq!(setup.on_file(Tool::ReadFile, "/srv/.env", "/srv/.env"), Ask);
    assert_eq!(granted(true).verdict(with_sudo("ls")), Allow);
    granted(true).expect(Allow, &["ls", "sudo ls | wc"]);
    let later = Context { now: Time(NOW.0 + 1), ..setup.context() };
    assert_eq!(decide(&Subject::Command(command("ls")), &later).decision, Ask);
}

#[test]
fn the_explanation_names_the_ground_and_the_uncovered_part() {
    let setup = allowing(&["ls *", "reboot"]).rule(Effect::Deny, "docker rm *");
    for (request, wanted) in [
        (command("ls; touch m"), "Not covered: `touch m` (no allow rule matches it)."),
        (command("ls $(id)"), "a command substitution"),
        (with_sudo("ls"), "`sudo ls` (the matching rule does not allow sudo)"),
        (command("env docker rm web"), "Denied: the deny rule `docker rm *` matches."),
        (command("rm -rf ~/x"), "the destructive guard matches `rm -rf ~/x`"),
        (command("reboot"), "Allowed: the allow rule `reboot` applies."),
        (command("PGPASSWORD=hunter2 psql"), "`env`"),
    ] {
        let text = explain(&setup.decide(request));
        assert!(text.contains(wanted) && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn proposed_rules_allow_the_request_and_no_more() {
    for (request, wanted) in [
        (command("ls /a && touch 'b c' | wc -l; wc -l"), &["touch 'b c'", "wc -l"][..]),
        (command("find ~/app -name '*.log' 2>/dev/null"), &["find ~/app -name '*.log'"]),
        (command("echo \"it's $? in $HOME\" ''"), &[r"echo 'it'\''s '$?' in '${HOME} ''"]),
        (with_sudo("systemctl restart nginx"), &["sudo systemctl restart nginx"]),
        (command("ls /a && rm -r /a"), &["ls /a", "rm -r /a"]),
        (command("grant any; upload /x"), &["''grant any", "''upload /x"]),
    ] {
        let setup = allowing(&["ls *"]);
        let proposed = propose_rules(&Subject::Command(request), &setup.context());
        assert_eq!(proposed, wanted);
        let setup = proposed.iter().fold(setup, |setup, pattern| setup.rule(Effect::Allow, pattern));
        assert_eq!(setup.verdict(request), Allow, "{}", request.text);
        setup.expect(Ask, &["find ~/app -name a.log", "id"]);
    }
}

#[test]
fn a_rule_is_proposed_only_for_where_its_command_runs() {
    let setup = allowing(&[]);
    let places = |text| {
        let proposed = proposals(&Subject::Command(command(text)), &setup.context());
        proposed.into_iter().map(|proposal| proposal.cwd).collect::<Vec<_>>()
    };
    assert_eq!(places("cd /tmp/x && rm -rf build"), [Some("~".into()), Some("/tmp/x".into())]);
    assert_eq!(places("cd app && cat .env"), [Some("~".into()), Some("~/app".into())]);
    assert_eq!(places("cd /tmp/x; rm -rf build"), []);
    assert_eq!(places("cd ~/app && rm data.txt"), [Some("~".into()), Some("~/app".into())]);
}

#[test]
fn a_rule_for_any_directory_does_not_lift_a_guard_that_the_directory_set_off() {
    let within = |cwd, text| crate::Command { cwd: Some(cwd), ..command(text) };
    let setup = allowing(&["cat shadow", "rm -rf build"]);
    assert_eq!(setup.verdict(within("/srv", "cat shadow")), Allow);
    assert_eq!(setup.verdict(within("/srv", "rm -rf build")), Allow);
    assert_eq!(setup.verdict(within("/etc", "cat shadow")), Ask);

    assert_eq!(propose_rules(&Subject::Command(within("/etc", "cat shadow")), &setup.context()), ["cat shadow"]);
    let mut setup = setup.rule(Effect::Allow, "cat shadow");
    setup.rules[2].scope.cwd = Some("/etc".into());
    assert_eq!(setup.verdict(within("/etc", "cat shadow")), Allow);
}

#[test]
fn exact_rules_that_were_added_apart_do_not_lift_a_guard_together() {
    let setup = allowing(&[
        "cd /etc",
        "cd ~/.ssh",
        "cat shadow",
        "cat shadow .env",
        "ls",
        "echo /etc/shadow",
        "xargs cat",
        "echo reboot",
        "sh",
    ]);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "cd /etc && cat shadow", "cd /etc; cat shadow", "cd /etc && cat shadow .env", "cd ~/.ssh && ls",
        "echo /etc/shadow | xargs cat", "echo reboot | sh",
    ]);
    setup.expect(Allow, &["cd /etc && ls", "cat shadow .env", "cd ~/.ssh"]);
    let with_cwd = |cwd: &str| {
        let scope = RuleScope { cwd: Some(cwd.into()), ..RuleScope::default() };
        allowing(&["cd /etc"]).scoped(Effect::Allow, "cat shadow", scope).verdict(command("cd /etc && cat shadow"))
    };
    assert_eq!([with_cwd("/"), with_cwd("/etc")], [Ask, Allow]);
}

#[test]
fn a_shell_that_reads_its_input_is_no_exact_request() {
    let given = |text, input| crate::Command { input: Some(input), ..command(text) };
    let mut setup = allowing(&[]);
    for text in
        ["sh", "sudo bash -e", "python3 - x", "cat | sh -s x", "bash -euo pipefail", "sh /dev/fd/0", ". /dev/stdin"]
    {
        assert_eq!(propose_rules(&Subject::Command(given(text, "id")), &setup.context()), [""; 0], "{text}");
    }
    assert_eq!(propose_rules(&Subject::Command(given("sh a.sh", "id")), &setup.context()), ["sh a.sh"]);
    assert!(input_warning("sh").is_some() && input_warning("wc -l").is_none());

    setup = setup.rule(Effect::Allow, "sh");
    setup.rules[0].scope.input = true;
    assert_eq!([setup.verdict(given("sh", "id")), setup.verdict(given("sh", "rm -rf /srv"))], [Allow, Ask]);
}

#[test]
fn no_rule_is_proposed_where_none_would_help() {
    let setup = allowing(&["ls *"]).rule(Effect::Ask, "git push *");
    for text in ["ls", "touch a > b", "touch $X", "git push", "tee ~/.ssh/config", ""] {
        assert_eq!(propose_rules(&Subject::Command(command(text)), &setup.context()), [""; 0], "{text}");
    }
    let propose = |requested, resolved| propose_rules(&file(Tool::ReadFile, requested, resolved), &setup.context());
    assert_eq!(propose("a *.txt", "/home/deploy/a *.txt"), ["read_file '/home/deploy/a *.txt'"]);
    assert_eq!(propose("/srv/link", "/data/target"), [""; 0]);
}
