//! What a request must meet beside the rules: its work session, and the JSON action's word on destructive commands.

use sshledger_events::{
    AgentId, CallId, Decision, Effect, Ground, Guard, Mode, RequestContext, Rule, RuleId, RuleScope, SshConnectionId,
    Verdict, WorkScope, WorkSession, WorkSessionRequest,
};
use sshledger_projections::{Configuration, KnownWorkSession};

use super::{
    Command, Context, Subject, decision, guards,
    pattern::{self, PatternError},
    survey::Survey,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Terms<'a> {
    pub requires_session: bool,
    /// The one that the request names.
    pub session: Option<&'a KnownWorkSession>,
    pub refuses_destructive: bool,
    /// For the grants that hold only there.
    pub ssh_connection: Option<SshConnectionId>,
    pub terminal: Option<CallId>,
}

impl<'a> Terms<'a> {
    pub fn of(configuration: &'a Configuration, agent: AgentId, request: &RequestContext) -> Self {
        Self {
            requires_session: configuration.agents.get(&agent).is_some_and(|known| known.agent.requires_work_session),
            session: request.work_session_id.as_ref().and_then(|id| configuration.work_sessions.cited(agent, id)),
            refuses_destructive: request.json_action && !request.allow_destructive,
            ssh_connection: request.ssh.map(|origin| origin.connection),
            terminal: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SudoPatternError {
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error("the pattern holds a credential, and would stay in the log for good")]
    Credential,
    #[error("a grant is no sudo pattern; name the commands")]
    Grant,
}

/// A work session's pattern as it is kept, with `sudo` in front whether or not it was written.
pub fn sudo_pattern(text: &str) -> Result<String, SudoPatternError> {
    let text = text.trim();
    if text.is_empty() {
        return Err(PatternError::Empty.into());
    }
    let pattern = if text.split_whitespace().next() == Some("sudo") { text.into() } else { format!("sudo {text}") };
    if sshledger_masking::redact_credentials(&pattern).is_some() {
        return Err(SudoPatternError::Credential);
    } else if pattern == pattern::grant_pattern(true) {
        return Err(SudoPatternError::Grant);
    }
    pattern::check_pattern(Effect::Allow, &pattern)?;
    Ok(pattern)
}

/// Of each pattern that allows more than it seems to.
pub fn sudo_pattern_warnings(patterns: &[String]) -> Vec<String> {
    patterns.iter().filter_map(|pattern| pattern::check_pattern(Effect::Allow, pattern).ok()?).collect()
}

/// Whether it asks for another account, by the flag or anywhere in its text.
pub fn uses_sudo(command: &Command) -> bool {
    command.sudo || Survey::of(command, "/").runs.iter().any(|run| run.elevated)
}

/// No rule and no mode opens a work session: only a person does.
pub fn decide_work_session(request: &WorkSessionRequest) -> Decision {
    let warnings = sudo_pattern_warnings(&request.sudo);
    Decision { decision: Verdict::Ask, grounds: vec![Ground::WorkSessionRequested { warnings }] }
}

/// What rules, guards and terms make of a subject. Doors and tools ask [`crate::judge`], which also checks who asks.
pub fn decide(subject: &Subject, context: &Context) -> Decision {
    let session = context.terms.session.map(|known| &known.session);
    let outside = outside_session(subject, context);
    let lender = session.filter(|session| outside.is_none() && !session.sudo.is_empty());
    let lent = lender.map(|session| with_patterns(context.rules, session));
    let context = &Context { rules: lent.as_deref().unwrap_or(context.rules), ..*context };

    let mut decision = decision::by_rules(subject, context);
    for ground in &mut decision.grounds {
        if let (Ground::Rule { rule, effect: Effect::Allow, pattern }, Some(session)) = (&*ground, lender)
            && *rule == RuleId(session.id.0)
        {
            *ground = Ground::WorkSession { work_session: session.id, pattern: pattern.clone() };
        }
    }
    // No work session and no declaration would help, so the agent is not sent to get one.
    let locked_out = decision.grounds.first() == Some(&Ground::Mode { mode: Mode::Locked });
    if matches!(decision.decision, Verdict::Deny | Verdict::Refuse) && !locked_out {
        return decision;
    }
    let unmet = outside.map(|why| Ground::OutsideWorkSession { why });
    let unmet = unmet.or_else(|| undeclared(subject, context)).or_else(|| lacks_pattern(subject, context, session?));
    unmet.map_or(decision, |ground| Decision { decision: Verdict::Deny, grounds: vec![ground] })
}

fn with_patterns(rules: &[Rule], session: &WorkSession) -> Vec<Rule> {
    let rule = |pattern: &String| Rule {
        id: RuleId(session.id.0),
        effect: Effect::Allow,
        pattern: pattern.clone(),
        scope: RuleScope::default(),
    };
    rules.iter().cloned().chain(session.sudo.iter().map(rule)).collect()
}

fn outside_session(subject: &Subject, context: &Context) -> Option<String> {
    let Some(known) = context.terms.session else {
        return context
            .terms
            .requires_session
            .then(|| "this agent needs a work session, and the call names none".into());
    };
    let scope = if matches!(subject, Subject::File(_)) { WorkScope::Files } else { WorkScope::Command };
    let fault = if known.closed_at.is_some() {
        "is closed".into()
    } else if !known.is_open(context.now) {
        "has expired".into()
    } else if !known.session.connections.contains(&context.connection.id) {
        "does not cover this connection".into()
    } else if !known.session.scopes.contains(&scope) {
        format!("lacks the scope `{scope}`")
    } else {
        return None;
    };
    Some(format!("the work session {} {fault}", known.session.id))
}

/// Whatever the guard is set to on this connection.
fn undeclared(subject: &Subject, context: &Context) -> Option<Ground> {
    let command = command(subject).filter(|_| context.terms.refuses_destructive)?;
    let matched = guards::command(Guard::Destructive, &Survey::of(command, &context.home_path())).next()?;
    Some(Ground::UndeclaredDestructive { matched: decision::excerpt(&matched) })
}

fn lacks_pattern(subject: &Subject, context: &Context, session: &WorkSession) -> Option<Ground> {
    if let Subject::File(access) = subject {
        let is_uncovered = || context.terms.requires_session && !decision::uncovered(subject, context).is_empty();
        let lacks = access.sudo && (!session.scopes.contains(&WorkScope::Sudo) || is_uncovered());
        return lacks.then_some(Ground::NoSudoPattern { work_session: session.id });
    }
    let command = command(subject).filter(|command| uses_sudo(command))?;
    let is_sudo = |text: &String| uses_sudo(&Command { text, ..*command });
    // A script's sudo is for its reviewer to judge, since no pattern can speak of its content.
    let needs_pattern = context.terms.requires_session && command.script.is_none();
    let lacks = !session.scopes.contains(&WorkScope::Sudo)
        || (needs_pattern && decision::uncovered(subject, context).iter().any(is_sudo));
    lacks.then_some(Ground::NoSudoPattern { work_session: session.id })
}

fn command<'a>(subject: &'a Subject) -> Option<&'a Command<'a>> {
    if let Subject::Command(command) = subject { Some(command) } else { None }
}
