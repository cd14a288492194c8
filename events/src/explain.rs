//! A decision in words, for the agent and for people.

use crate::{Decision, Effect, Ground, Mode, Verdict};

const MAX_LISTED: usize = 3;

/// One or two sentences: what decided, and which part no rule covered.
pub fn explain(decision: &Decision) -> String {
    let (gaps, causes): (Vec<&Ground>, Vec<&Ground>) =
        decision.grounds.iter().partition(|ground| matches!(ground, Ground::NotCovered { .. }));
    let outcome = match decision.decision {
        Verdict::Allow => "Allowed",
        Verdict::Ask => "Needs a person's approval",
        Verdict::Deny => "Denied",
        Verdict::Refuse => "Refused",
    };
    // An exact rule outranks the guards that are listed after it.
    let decided = |ground: &&Ground| {
        decision.decision != Verdict::Allow || !matches!(ground, Ground::Guard { .. } | Ground::Unparsable)
    };
    let causes: Vec<&Ground> = causes.into_iter().filter(decided).collect();
    let mut text = if causes.is_empty() { format!("{outcome}.") } else { format!("{outcome}: {}.", list(&causes)) };
    if !gaps.is_empty() {
        text.push_str(&format!(" Not covered: {}.", list(&gaps)));
    }
    if decision.decision == Verdict::Refuse {
        text.push_str(
            " Pass the secret by name in `secrets`, or else in `env`, and refer to it in the command as \"$NAME\".",
        );
    }
    text
}

fn list(grounds: &[&Ground]) -> String {
    let mut clauses: Vec<String> = grounds.iter().take(MAX_LISTED).map(|ground| clause(ground)).collect();
    if grounds.len() > MAX_LISTED {
        clauses.push("and more".into());
    }
    clauses.join("; ")
}

fn clause(ground: &Ground) -> String {
    match ground {
        Ground::InlineCredential { form } => format!("the command holds an inline credential ({form})"),
        Ground::Rule { effect: Effect::Allow, pattern, .. } => format!("the allow rule `{pattern}` applies"),
        Ground::Rule { effect, pattern, .. } => format!("the {effect} rule `{pattern}` matches"),
        Ground::Guard { guard, matched, .. } => format!("the {guard} guard matches `{matched}`"),
        Ground::Unmasked => "the agent asks to see the secrets in its result, which only a person can allow".into(),
        Ground::NamedSecret => "it uses a named secret, which only a rule that names the secret allows".into(),
        Ground::Preset { version } => format!("version {version} of the preset lists it"),
        Ground::WorkSession { work_session, pattern } => format!("the work session {work_session} allows `{pattern}`"),
        Ground::WorkSessionRequested { warnings } => warnings
            .iter()
            .fold("only a person opens a work session".into(), |text, warning| format!("{text}; {warning}")),
        Ground::OutsideWorkSession { why } => why.clone(),
        Ground::NoSudoPattern { work_session } => format!("the work session {work_session} has no sudo pattern for it"),
        Ground::UndeclaredDestructive { matched } => {
            format!("`{matched}` is destructive, and allowDestructive is not true")
        }
        Ground::Unparsable => "it could not be parsed in full, so it could not be checked".into(),
        Ground::StandingApproval { .. } => "a person has approved this exact script".into(),
        Ground::Presence => "sudo on this connection takes an approver's TOTP code".into(),
        Ground::Attributes => "it asks only for a file's type, size and mode, which no rule denies".into(),
        Ground::NoPurpose => "no purpose was given".into(),
        Ground::NotCovered { part, why } => format!("`{part}` ({why})"),
        Ground::Mode { mode: Mode::Ask } => "this connection asks about whatever its rules do not allow".into(),
        Ground::Mode { mode: Mode::Auto } => "this connection runs whatever no rule or guard stops".into(),
        Ground::Mode { mode: Mode::Locked } => "this connection is locked to what its rules allow".into(),
    }
}
