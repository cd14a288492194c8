//! Whatever a shell runs for a line that the preset allows must be among the forms that the preset has checked.

use std::{fs, os::unix::fs::PermissionsExt};

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{
    real_shells::{run, shells},
    *,
};
use crate::{
    path::fits,
    preset::{self, Kind, Word},
    preset_pattern,
    shell::word::{STAR, STATUS},
};

const LINES: usize = 200;
/// Each notes its call. The preset does not list `ko`, so no line may reach it.
const STAND_INS: &[(&str, &str)] =
    &[("wc", "echo 7"), ("ps", "echo -x ko"), ("pgrep", "echo 1; echo 2"), ("pidof", "exit 1"), ("ko", "")];
const FILES: &[&str] = &["d/a", "d/b -c", "-e.log"];

#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    " ", " ", " ", " ", " ", "a", "d/", "d/*", "*.log", "$x", "\"$x\"", "${x}", "$y", "\"\"", "$(pgrep a)", "\"$(pgrep a)\"",
    "$(pidof a)", "\"$(pidof a)\"", "$(ps)", "$(wc <d/a)", "$(ps ')' \"a)\")", "\"$(ps \"; ko \")\"", "'$(ko)'", "\\$", "\\)",
    "$(ps a$)", "$(ps # )\n)", "$(ps \\\n)", "$( (ps) )", " <d/a", " >&2", " 2>&1", "#", " ko", " done", " }", ")", "(", "$",
    "{a,-b}", "d/{a,*}", "{a,}", "{1..2}", ",", "$((1-2))", "$(( x + 1 ))", "\"$(($(pgrep -o a) * (2)))\"", "$(($(ps)))", "$'\\t'",
];
/// `A` and `B` stand for lines, and `W` for words.
#[rustfmt::skip]
const SHAPES: &[&str] = &[
    "A; B", "A && B", "A || B", "A | B", "A\nB", "(A); B", "{ A; } && B", "! A", "x=W; A", "A && x=W; B", "A || x=W && B",
    "x=W && A", "x=W | A; B", "(x=W); A", "y=W; x=W; A", "for x in W; do A; done", "for x in W\ndo A\ndone; B",
    "if A; then B; else A; fi", "pgrep a | while read x; do A; done", "ps $(A)", "ps \"$(A)\"W", "LC_ALL=C A",
];

fn lines() -> impl Strategy<Value = String> {
    let words = || prop::collection::vec(select(SCRAPS), 1..4).prop_map(|scraps| scraps.concat());
    let simple = (select(&["wc ", "wc ", "ps "][..]), words()).prop_map(|(program, words)| format!("{program}{words}"));
    simple.prop_recursive(2, 8, 2, move |line| {
        (select(SHAPES), line.clone(), line, words()).prop_map(|(shape, a, b, words)| {
            let (settings, shape) = shape.split_at(shape.strip_suffix("=C A").map_or(0, |_| shape.len() - 1));
            let fill = |letter: char| match letter {
                'A' => a.clone(),
                'B' => b.clone(),
                'W' => words.clone(),
                other => other.into(),
            };
            settings.to_owned() + &shape.chars().map(fill).collect::<String>()
        })
    })
}

fn is_of_form(call: &[String], form: &[Word]) -> bool {
    let Some((word, rest)) = form.split_first() else { return call.is_empty() };
    let glob = word.text.replace(STATUS, &STAR.to_string());
    let is_flag_by_surprise = |arg: &str| arg.starts_with('-') && !word.may_be_flag && !glob.starts_with('-');
    let fitting =
        call.iter().take_while(|arg| word.kind >= Kind::Piece || (fits(&glob, arg) && !is_flag_by_surprise(arg)));
    let mut counts = if word.many { 0..=fitting.count() } else { 1..=fitting.count().min(1) };
    counts.any(|count| is_of_form(&call[count..], rest))
}

#[test]
fn what_a_shell_runs_is_among_the_forms_that_were_checked() {
    let Some(shells) = shells() else { return };
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path();
    fs::create_dir(home.join("d")).unwrap();
    FILES.iter().for_each(|name| fs::write(home.join(name), "").unwrap());
    for (name, prints) in STAND_INS {
        fs::write(home.join(name), format!("#!/bin/sh\nprintf '%s\\0' {name} \"$@\" > \"$CALLS/$$\"\n{prints}\n"))
            .unwrap();
        fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let setup = allowing(&[preset_pattern(false)]);
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(3), ..Config::default() });
    let strategy = lines();
    let candidates = std::iter::repeat_with(|| strategy.new_tree(&mut runner).unwrap().current()).take(LINES * 50);
    let is_new = |text: &String| text.contains('$') && setup.verdict(command(text)) == Verdict::Allow;
    let (allowed, mut calls) = (Vec::from_iter(candidates.filter(is_new).take(LINES)), 0);
    assert_eq!(allowed.len(), LINES);
    for text in &allowed {
        let visits = preset::visits(&command(text)).unwrap();
        let looks = visits.iter().flat_map(|visit| visit.looks.as_ref().unwrap());
        let forms: Vec<_> = looks.map(|look| &look.words).collect();
        for shell in &shells {
            for call in run(shell, text, home).0 {
                assert!(
                    forms.iter().any(|form| is_of_form(&call, form)),
                    "{shell:?} -c {text:?} ran {call:?}: {forms:?}"
                );
                calls += 1;
            }
        }
    }
    assert!(calls > LINES * shells.len());
}
