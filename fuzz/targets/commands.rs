//! The input is a rule's pattern on the first line, and after it a command or a path.

#![no_main]

use sshledger_events::{
    Connection, ConnectionId, Decision, Effect, Ground, Login, Mode, Rule, RuleId, RuleScope, Time, Tool, Verdict,
};
use sshledger_policy::{self as policy, Command, Context, FileAccess, Subject, Terms};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (pattern, text) = input.split_once('\n').unwrap_or(("preset read-only", input));
    let file = FileAccess {
        tool: Tool::ReadFile,
        sudo: false,
        requested: text,
        resolved: text,
        home: "/home/deploy",
        second: None,
    };
    for subject in [command(text), Subject::File(file)] {
        only_a_rule_allows(&subject);
        a_deny_rule_beats_its_twin(&subject, pattern);
    }
    nothing_hides_what_comes_before_it(text);
    quoting_reads_back(text);
    if let Some(stripped) = policy::strip_sudo(text) {
        assert!(policy::uses_sudo(&Command::plain(text)) && stripped.len() < text.len());
    }
});

fn command(text: &str) -> Subject<'_> {
    Subject::Command(Command::plain(text))
}

fn under<T>(mode: Mode, rules: &[(Effect, &str)], judge: impl FnOnce(&Context) -> T) -> T {
    let connection = Connection::new(ConnectionId(1), "web".into(), "deploy".into(), "web".into(), 22, Login::Agent);
    let rule = |(&(effect, pattern), id): (&(Effect, &str), u32)| Rule {
        id: RuleId(id),
        effect,
        pattern: pattern.into(),
        scope: RuleScope::default(),
    };
    let rules: Vec<Rule> = rules.iter().zip(0..).map(rule).collect();
    let connection = Connection { mode, ..connection };
    judge(&Context {
        connection: &connection,
        home: None,
        agent: None,
        rules: &rules,
        terms: Terms::default(),
        now: Time(0),
    })
}

fn decide(mode: Mode, rules: &[(Effect, &str)], subject: &Subject) -> Decision {
    under(mode, rules, |context| policy::decide(subject, context))
}

fn only_a_rule_allows(subject: &Subject) {
    let decision = decide(Mode::Ask, &[], subject);
    assert_ne!(decision.decision, Verdict::Allow);
    assert!(!sshledger_events::explain(&decision).is_empty());
    if let Subject::Command(command) = subject {
        assert_eq!(decision.decision == Verdict::Refuse, sshledger_masking::redact_credentials(command.text).is_some());
    }
    let proposed = under(Mode::Ask, &[], |context| policy::proposals(subject, context));
    let proposed: Vec<String> = proposed.into_iter().map(|proposal| proposal.pattern).collect();
    if decision.decision == Verdict::Ask && !proposed.is_empty() {
        let rules: Vec<_> = proposed.iter().map(|pattern| (Effect::Allow, pattern.as_str())).collect();
        assert!(rules.iter().all(|(effect, pattern)| policy::check_pattern(*effect, pattern).is_ok()), "{rules:?}");
        assert_eq!(decide(Mode::Locked, &rules, subject).decision, Verdict::Allow, "the proposal {rules:?}");
    }
}

fn a_deny_rule_beats_its_twin(subject: &Subject, pattern: &str) {
    if policy::check_pattern(Effect::Allow, pattern).is_err() {
        return;
    }
    let decision = decide(Mode::Locked, &[(Effect::Allow, pattern)], subject);
    if decision.decision != Verdict::Allow {
        return;
    }
    assert!(decision.grounds.iter().any(|ground| matches!(ground, Ground::Rule { .. })), "{decision:?}");
    if policy::check_pattern(Effect::Deny, pattern).is_ok() {
        let both = decide(Mode::Auto, &[(Effect::Allow, pattern), (Effect::Deny, pattern)], subject);
        assert_eq!(both.decision, Verdict::Deny, "{both:?}");
    }
}

/// A shell runs a script's first line before it reads the second.
fn nothing_hides_what_comes_before_it(text: &str) {
    let text = format!("forbidden\n{text}");
    assert_ne!(decide(Mode::Auto, &[(Effect::Deny, "forbidden")], &command(&text)).decision, Verdict::Allow);
}

fn quoting_reads_back(text: &str) {
    // A NUL, and the marks that stand for expansions, make a command unreadable.
    let is_readable = !text.contains(|letter| matches!(letter, '\0' | '\u{FDD0}'..='\u{FDD7}'));
    let words = policy::plain_words(&format!("echo {}", policy::quote(text)));
    assert_eq!(words, is_readable.then(|| vec!["echo".to_owned(), text.to_owned()]));
}
