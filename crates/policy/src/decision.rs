//! The order in which credentials, rules, guards and the mode are consulted.

use sshledger_events::{Decision, Effect, Ground, Guard, GuardLevel, Mode, Rule, Tool, Verdict};
use sshledger_masking::{Reading, first_credential, redact_credentials};

use super::{
    Command, Context, FileAccess, Subject,
    allow::{self, Allow, Gap, Part},
    guards, path,
    pattern::{self, Pattern},
    preset, restrict,
    shell::word,
    survey::Survey,
};

/// Grounds are stored with every call, so they stay small however long the command is.
const MAX_GROUNDS_OF_A_KIND: usize = 16;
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

/// Everything that has a say on a request.
#[derive(Default)]
pub(super) struct Findings<'a> {
    /// Deny rules, and guards set to deny.
    pub denials: Vec<Ground>,
    pub ask_rules: Vec<Ground>,
    /// Guards set to ask, and a failure to parse.
    pub cautions: Vec<Ground>,
    pub parts: Vec<Part<'a>>,
    grant: Option<&'a Rule>,
    /// No rule, grant or standing approval stands in for a person who is there.
    pub needs_presence: bool,
}

impl<'a> Findings<'a> {
    pub fn of(subject: &Subject, context: &Context<'a>) -> Self {
        match subject {
            Subject::Command(command) => Self::of_command(command, context),
            Subject::File(access) => Self::of_file(access, context),
        }
    }

    fn of_command(command: &Command, context: &Context<'a>) -> Self {
        let survey = Survey::of(command, &context.home_path());
        let mut findings = Self::default();
        let allows =
            findings.apply_rules(context, |pattern, rule| restrict::matches_command(pattern, &rule.scope, &survey));
        findings.apply_guards(context, |guard| guards::command(guard, &survey).next());
        findings.parts = allow::command_parts(command, &survey, &allows, context, !findings.cautions.is_empty());
        findings.grant = allows.iter().find(|allow| allow::is_granted(command, &survey, allow)).map(|allow| allow.rule);
        findings.needs_presence =
            context.connection.safeguards.sudo_totp && (command.sudo || survey.runs.iter().any(|run| run.elevated));
        if survey.incomplete {
            findings.cautions.push(Ground::Unparsable);
        }
        findings
    }

    fn of_file(access: &FileAccess, context: &Context<'a>) -> Self {
        let paths = file_paths(access);
        let mut findings = Self::default();
        let allows =
            findings.apply_rules(context, |pattern, rule| restrict::matches_file(pattern, &rule.scope, access, &paths));
        findings.apply_guards(context, |guard| guards::file(guard, access, &paths));
        let is_guarded = !findings.cautions.is_empty();
        let part = |tool| allow::file_part(&FileAccess { tool, ..*access }, &paths, &allows, context, is_guarded);
        let own = part(access.tool);
        // Whoever may both read and write a file may edit it.
        let both =
            (access.tool == Tool::EditFile && own.cover.is_err()).then(|| [Tool::ReadFile, Tool::WriteFile].map(part));
        findings.parts = both.filter(|both| both.iter().all(|part| part.cover.is_ok())).map_or(vec![own], Vec::from);
        findings.needs_presence = context.connection.safeguards.sudo_totp && access.sudo;
        let grants =
            allows.iter().filter(|allow| matches!(allow.pattern, Pattern::Grant { sudo } if sudo || !access.sudo));
        let in_scope = |rule: &&Rule| paths.iter().all(|path| allow::file_in_scope(&rule.scope, access, path));
        findings.grant = grants.map(|allow| allow.rule).find(in_scope);
        if !paths.iter().all(|path| word::is_literal(path)) {
            findings.cautions.push(Ground::Unparsable);
        }
        findings
    }

    /// Notes the deny and ask rules that match, and returns the allow rules in force.
    fn apply_rules(&mut self, context: &Context<'a>, matches: impl Fn(&Pattern, &Rule) -> bool) -> Vec<Allow<'a>> {
        let mut allows = Vec::new();
        for rule in rules_in_force(context) {
            let pattern = Pattern::parse(&rule.pattern);
            let grounds = match rule.effect {
                Effect::Allow => {
                    allows.extend(pattern.map(|pattern| Allow { rule, pattern }));
                    continue;
                }
                Effect::Ask => &mut self.ask_rules,
                Effect::Deny => &mut self.denials,
            };
            // A restriction that cannot be read restricts everything.
            if grounds.len() < MAX_GROUNDS_OF_A_KIND && pattern.ok().is_none_or(|pattern| matches(&pattern, rule)) {
                grounds.push(ground(rule));
            }
        }
        allows
    }

    fn apply_guards(&mut self, context: &Context, find: impl Fn(Guard) -> Option<String>) {
        for &guard in Guard::ALL {
            let level = context.connection.guard_level(guard);
            let grounds = match level {
                GuardLevel::Off => continue,
                GuardLevel::Ask => &mut self.cautions,
                GuardLevel::Deny => &mut self.denials,
            };
            grounds.extend(find(guard).map(|matched| Ground::Guard { guard, level, matched: excerpt(&matched) }));
        }
    }

    fn covering_rules(&self) -> Vec<Ground> {
        let mut rules: Vec<&Rule> = Vec::new();
        for cover in self.parts.iter().filter_map(|part| part.cover.as_ref().ok()) {
            if !rules.iter().any(|rule| std::ptr::eq(*rule, cover.rule)) {
                rules.push(cover.rule);
            }
        }
        // The preset's list changes between releases, so the record says which one decided.
        let is_preset = |rule: &&Rule| [false, true].map(pattern::preset_pattern).contains(&rule.pattern.trim());
        let version = rules.iter().any(is_preset).then(|| Ground::Preset { version: preset::version() });
        rules.into_iter().map(ground).chain(version).collect()
    }

    fn gaps(&self) -> Vec<Ground> {
        let gaps = self.parts.iter().filter_map(|part| Some((&part.text, part.cover.as_ref().err()?)));
        let not_covered =
            |(text, gap): (&String, &Gap)| Ground::NotCovered { part: excerpt(text), why: excerpt(&gap.to_string()) };
        gaps.take(MAX_GROUNDS_OF_A_KIND).map(not_covered).collect()
    }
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
}

pub(super) fn file_paths(access: &FileAccess) -> [String; 2] {
    [access.requested, access.resolved].map(|path| path::resolve(&path::from_request(path), access.home, access.home))
}

fn ground(rule: &Rule) -> Ground {
    Ground::Rule { rule: rule.id, effect: rule.effect, pattern: rule.pattern.clone() }
}

pub(super) fn excerpt(text: &str) -> String {
    let text = redact_credentials(text).unwrap_or_else(|| text.to_owned());
    match text.char_indices().nth(MAX_EXCERPT_CHARS).and_then(|(at, _)| text.get(..at)) {
        Some(start) => format!("{start}…"),
        None => text,
    }
}
