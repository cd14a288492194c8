//! The order in which credentials, rules, guards and the mode are consulted.

use sshledger_events::{Decision, GrantLimit, Ground, Mode, Rule, Tool, Verdict};
use sshledger_masking::{Reading, first_credential, redact_credentials};

use super::{Context, FileAccess, Subject, findings::Findings, path};

const MAX_EXCERPT_CHARS: usize = 200;

pub(super) fn by_rules(subject: &Subject, context: &Context) -> Decision {
    if let Subject::Command(command) = subject
        && !context.connection.allow_inline_credentials
        && let Some(form) = [command.text]
            .into_iter()
            .chain(command.script.map(|script| script.content))
            .find_map(|text| first_credential(text, Reading::Command))
    {
        return Decision { decision: Verdict::Refuse, grounds: vec![Ground::InlineCredential { form: form.into() }] };
    }
    let findings = Findings::of(subject, context);
    let script = if let Subject::Command(command) = subject { command.script } else { None };
    let uses_secrets = matches!(subject, Subject::Command(command) if !command.secrets.is_empty());
    let standing =
        script.and_then(|script| script.standing_approval).filter(|_| findings.ask_rules.is_empty() && !uses_secrets);
    // A rule names a script's file, and says nothing of what is in it.
    let is_exact =
        script.is_none() && findings.parts.iter().all(|part| part.cover.as_ref().is_ok_and(|cover| cover.exact));
    let is_covered = findings.parts.iter().all(|part| part.cover.is_ok());
    let mode = context.connection.mode;
    let wait = |grounds: Vec<Ground>| match mode {
        Mode::Locked => (Verdict::Deny, [vec![Ground::Mode { mode }], grounds].concat()),
        Mode::Ask | Mode::Auto => (Verdict::Ask, grounds),
    };
    let (decision, grounds) = if !findings.denials.is_empty() {
        (Verdict::Deny, [findings.denials, findings.ask_rules, findings.cautions].concat())
    } else if matches!(subject, Subject::File(access) if access.tool == Tool::Stat) {
        (Verdict::Allow, vec![Ground::Attributes])
    } else if findings.needs_presence {
        wait([vec![Ground::Presence], findings.ask_rules, findings.cautions].concat())
    } else if let Some(approval) = standing {
        (Verdict::Allow, [vec![Ground::StandingApproval { approval }], findings.cautions].concat())
    } else if is_exact && findings.ask_rules.is_empty() {
        (Verdict::Allow, [findings.covering_rules(), findings.cautions].concat())
    } else if !findings.ask_rules.is_empty() || !findings.cautions.is_empty() {
        let gaps = if mode == Mode::Auto || findings.grant.is_some() { Vec::new() } else { findings.gaps() };
        wait([findings.ask_rules, findings.cautions, gaps].concat())
    } else if is_covered {
        (Verdict::Allow, findings.covering_rules())
    } else if uses_secrets {
        wait([vec![Ground::NamedSecret], findings.gaps()].concat())
    } else if let Some(grant) = findings.grant {
        (Verdict::Allow, vec![ground(grant)])
    } else {
        match mode {
            Mode::Auto => (Verdict::Allow, vec![Ground::Mode { mode }]),
            Mode::Ask => (Verdict::Ask, [vec![Ground::Mode { mode }], findings.gaps()].concat()),
            Mode::Locked => wait(findings.gaps()),
        }
    };
    Decision { decision, grounds }
}

/// The allow rules that cover some part of the request.
pub(super) fn allowing_rules(subject: &Subject, context: &Context) -> Vec<Ground> {
    if context.rules.is_empty() {
        return Vec::new();
    }
    let findings = Findings::of(subject, context);
    findings.covering_rules().into_iter().chain(findings.grant.map(ground)).collect()
}

/// The parts of the request that no allow rule or grant covers.
pub(super) fn uncovered(subject: &Subject, context: &Context) -> Vec<String> {
    let Findings { parts, grant, .. } = Findings::of(subject, context);
    parts.into_iter().filter(|part| grant.is_none() && part.cover.is_err()).map(|part| part.text).collect()
}

/// The rules that hold for this connection and agent, now.
pub(crate) fn rules_in_force<'a>(context: &Context<'a>) -> impl Iterator<Item = &'a Rule> + use<'a> {
    let context = *context;
    context.rules.iter().filter(move |rule| is_in_force(rule, &context))
}

pub fn is_in_force(rule: &Rule, context: &Context) -> bool {
    let scope = &rule.scope;
    scope.reaches(context.connection)
        && (scope.agents.is_empty() || context.agent.is_some_and(|agent| scope.agents.contains(&agent)))
        && scope.expires_at.is_none_or(|expiry| context.now < expiry)
        && scope.only.is_none_or(|only| match only {
            GrantLimit::Run(id) | GrantLimit::Downloads(id) | GrantLimit::Uploads(id) => {
                context.terms.ssh_connection == Some(id)
            }
            GrantLimit::Terminal(id) => context.terms.terminal == Some(id),
        })
}

pub(super) fn file_paths(access: &FileAccess) -> [String; 2] {
    [access.requested, access.resolved].map(|path| path::resolve(&path::from_request(path), access.home, access.home))
}

pub(super) fn ground(rule: &Rule) -> Ground {
    Ground::Rule { rule: rule.id, effect: rule.effect, pattern: rule.pattern.clone() }
}

pub(super) fn excerpt(text: &str) -> String {
    let text = redact_credentials(text).unwrap_or_else(|| text.to_owned());
    match text.char_indices().nth(MAX_EXCERPT_CHARS).and_then(|(at, _)| text.get(..at)) {
        Some(start) => format!("{start}…"),
        None => text,
    }
}
