//! Rules that need a purpose.

use super::*;
use crate::{Purpose, purpose::decide_with_purpose};

#[test]
fn a_missing_purpose_holds_exactly_what_a_demanding_rule_covers() {
    use Verdict::{Allow, Ask, Deny};

    let demanding = RuleScope { needs_purpose: true, ..RuleScope::default() };
    let cases = [
        (Mode::Ask, "ls", [Allow, Allow, Allow]),
        (Mode::Ask, "git push", [Allow, Ask, Ask]),
        (Mode::Ask, "ls && git push origin", [Allow, Ask, Ask]),
        (Mode::Ask, "git push --force", [Deny, Deny, Deny]),
        (Mode::Auto, "uptime", [Allow, Allow, Allow]),
        (Mode::Auto, "uptime; git push", [Allow, Ask, Ask]),
        (Mode::Locked, "git push", [Allow, Ask, Deny]),
        (Mode::Locked, "uptime", [Deny, Deny, Deny]),
    ];
    for (in_mode, text, expected) in cases {
        let setup = mode(in_mode).rule(Effect::Allow, "ls").rule(Effect::Allow, "git *");
        let setup = setup.scoped(Effect::Allow, "git push *", demanding.clone()).rule(Effect::Deny, "git push --force");
        let context = Context {
            connection: &setup.connection,
            agent: Some(AGENT),
            rules: &setup.rules,
            terms: crate::Terms::default(),
            now: NOW,
            home: None,
        };
        let verdict = |purpose| decide_with_purpose(&Subject::Command(command(text)), &context, purpose).decision;
        assert_eq!([Purpose::Given, Purpose::Awaited, Purpose::Missing].map(verdict), expected, "{in_mode}: {text}");
    }
}
