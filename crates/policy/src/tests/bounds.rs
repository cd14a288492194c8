use proptest::{prelude::*, test_runner::RngSeed};
use sshledger_events::explain;

use super::*;
use sshledger_masking::redact_credentials;

use crate::{env_changes_what_runs, strip_sudo};

const LARGEST: usize = 120 << 10;

fn filled(unit: &str) -> String {
    unit.repeat(LARGEST / unit.len())
}

fn nested(open: &str, close: &str) -> String {
    let depth = LARGEST / (open.len() + close.len());
    format!("{}ls{}", open.repeat(depth), close.repeat(depth))
}

/// On a stack far smaller than that of any thread in the gateway.
fn decide_in_auto_mode(text: String) -> Decision {
    let run = move || mode(Mode::Auto).rule(Effect::Deny, "cat /srv/*/a*b").decide(command(&text));
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap()
}

#[test]
fn nothing_hides_behind_size_or_depth() {
    #[rustfmt::skip]
    let texts = [
        nested("$(", ")"), nested("( ", " )"), nested("{ ", "; }"), nested("\"$(", ")\""), nested("${a:-", "}"),
        filled("env "), filled("eval "), filled("a | ") + "$b", filled("$a && ") + "b", filled("cd a; "), filled("(("),
        filled("a <<E "), filled("'"), filled("{a,b}"), filled("[ "), filled("a=$a$a$a;"), filled("`"), filled("\\\n"),
        filled("mysql -p "), filled("password=$"), filled("echo "), filled("://a:"), filled("$a "), filled("a>b "),
        format!("a=xxxxxxxx; {}", "a=$a$a; ".repeat(99)), format!("cat <<E\n{}\nE", filled("$a ")),
        format!("cd {}; cat {}", "a".repeat(50_000), "b ".repeat(30_000)),
    ];
    for text in texts {
        let start: String = text.chars().take(20).collect();
        let decision = decide_in_auto_mode(text + "\nreboot");
        assert_ne!(decision.decision, Verdict::Allow, "{start}");
        assert!(explain(&decision).len() < 2_000, "{start}");
    }
}

#[test]
fn padding_does_not_carry_an_exact_rule_past_a_deny_rule() {
    let setup = allowing(&["a", "reboot"]).rule(Effect::Deny, "reboot");
    let cwd = format!("/{}", "d".repeat(1_000));
    assert_ne!(setup.verdict(within(&cwd, &(filled("a;") + "reboot"))), Verdict::Allow);
}

#[test]
fn large_ordinary_commands_are_still_judged() {
    let document = format!("cat > notes <<'E'\n{}E", filled("a line of $text, with (all) 'sorts' of things\n"));
    let script = "if [ -f \"$d/a\" ]; then cp \"$d/a\" /tmp/b 2>&1 | tee -a log; fi\n".repeat(100);
    for text in [document, script, format!("echo {} > x", filled("a")), format!("ls {}", filled("file-name "))] {
        assert_eq!(decide_in_auto_mode(text).grounds, [Ground::Mode { mode: Mode::Auto }]);
    }
}

#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    " ", " ", "\n", "'", "\"", "`", "\\", "$", "(", ")", "{", "}", "[", "]", "<", "<<", ">", "|", "&", ";", "#", "*", "~",
    "=", ",", "-", "/", "..", "é", "𱡀", "\r", "E", "sh -c ", "sudo ", "cd ", "ssh -", "password=", "mysql -p", "env -",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gets_an_answer(scraps in prop::collection::vec(prop::sample::select(SCRAPS), 0..16)) {
        let text = scraps.concat();
        let setup = mode(Mode::Ask).rule(Effect::Deny, "E -x /a*");
        prop_assert_ne!(setup.verdict(command(&text)), Verdict::Allow);
        let _ = (check_pattern(Effect::Allow, &text), strip_sudo(&text), env_changes_what_runs(&text, "E"));
        if redact_credentials(&text).is_none() {
            let proposed = propose_rules(&Subject::Command(command(&text)), &setup.context());
            let setup = proposed.iter().fold(setup, |setup, pattern| setup.rule(Effect::Allow, pattern));
            prop_assert_eq!(setup.verdict(command(&text)) == Verdict::Allow, !proposed.is_empty());
        }
    }
}
