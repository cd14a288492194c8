//! The one judge. Admission, the end of a wait, the last check before a host is used, `rule test` and `rule simulate`
//! all ask it.

use sshledger_events::{
    Action, AgentId, ConnectionId, Decided, Decision, Digest, FileFacts, Ground, Mode, RequestContext, ReviewedScript,
    StandingApproval, Time, Tool, Verdict, WorkSessionRequest,
};
use sshledger_projections::Configuration;

use crate::{
    Context, Objection, Purpose, Subject, Terms,
    account::account,
    purpose::decide_with_purpose,
    subject::{script_sha256, subject},
    terms::decide_work_session,
};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// None for a trial that names no agent.
    pub agent: Option<AgentId>,
    /// None if the request names no connection, or one that its agent does not have.
    pub connection: Option<ConnectionId>,
    pub action: &'a Action,
    pub context: &'a RequestContext,
    /// Where a file's path leads, once the host has said.
    pub facts: Option<&'a FileFacts>,
    pub purpose: Purpose,
}

pub struct Judgement {
    /// What the rules make of it. None if they have no say, its file is not yet looked up, or its connection is gone.
    pub decided: Option<Decided>,
    /// Why it may not go on, whoever approves it. No one is asked about what could not run anyway.
    pub objection: Option<Objection>,
}

pub fn judge(configuration: &Configuration, request: Request) -> Judgement {
    let decided = decide(configuration, request);
    let objection = request.agent.and_then(|agent| check(configuration, agent, request, decided.as_ref()).err());
    Judgement { decided, objection }
}

fn decide(configuration: &Configuration, request: Request) -> Option<Decided> {
    let Request { agent, action, facts, .. } = request;
    let (id, owner) = (request.connection?, agent.map_or("", |agent| configuration.owner(agent)));
    let target = account(configuration, id, owner)?;
    if let Action::WorkSessionCreate(wanted) = action {
        return Some(Decided { decision: decide_work_session(wanted), target, queued: None, file: None });
    }
    let connection = configuration.as_used_by(owner, &configuration.connection(id)?.connection);
    let mut subject = subject(action, facts)?;
    if let (Subject::Command(crate::Command { script: Some(judged), .. }), Some(script)) =
        (&mut subject, action.script())
    {
        judged.standing_approval =
            standing_approval(configuration, id, target.digest, script).map(|approval| approval.id);
    }
    let terms = agent.map(|agent| Terms::of(configuration, agent, request.context)).unwrap_or_default();
    let terms =
        Terms { terminal: if let Action::TerminalSend(send) = action { Some(send.call_id) } else { None }, ..terms };
    let context = Context { terms, ..Context::new(configuration, &connection, agent) };
    let decision = withhold_command(action, decide_with_purpose(&subject, &context, request.purpose));
    let decision = if request.context.unmasked { with_unmasking(decision, connection.mode) } else { decision };
    Some(Decided { decision, target, queued: None, file: facts.cloned() })
}

/// No rule, grant or mode shows an agent a secret.
fn with_unmasking(Decision { decision, grounds }: Decision, mode: Mode) -> Decision {
    let (decision, grounds) = match (decision, mode) {
        (Verdict::Deny | Verdict::Refuse, _) => (decision, grounds),
        (_, Mode::Locked) => (Verdict::Deny, vec![Ground::Mode { mode }, Ground::Unmasked]),
        (Verdict::Allow, _) => (Verdict::Ask, vec![Ground::Unmasked]),
        (Verdict::Ask, _) => (Verdict::Ask, [vec![Ground::Unmasked], grounds].concat()),
    };
    Decision { decision, grounds }
}

/// The first objection, from the agent to the host.
fn check(
    configuration: &Configuration,
    agent: AgentId,
    request: Request,
    decided: Option<&Decided>,
) -> Result<(), Objection> {
    let Request { action, context, connection, .. } = request;
    if !configuration.agents.get(&agent).is_some_and(|known| known.is_active(Time::now())) {
        return Err(Objection::AgentRevoked);
    }
    let moves_files = action.transfer().map(|transfer| if transfer.writes { Tool::Upload } else { Tool::Download });
    if let Some(tool) =
        moves_files.into_iter().chain([action.tool()]).find(|tool| !configuration.has_tool(agent, *tool))
    {
        return Err(Objection::ToolNotGiven(tool));
    }
    if configuration.is_halted(agent, connection) && !is_about_an_open_call(action) {
        return Err(Objection::Halted);
    }
    let route = connection.and_then(|id| configuration.route(id)).unwrap_or_default();
    let is_usable = route.first().is_some_and(|known| configuration.may_use(agent, &known.connection));
    if context.connection.is_some() && !is_usable {
        return Err(Objection::UnknownConnection);
    }
    check_work_session(configuration, agent, request)?;

    let (owner, uses_host) = (configuration.owner(agent), action.command().is_some() || action.file().is_some());
    let Some(known) = route.first().filter(|_| uses_host) else {
        return decided.and_then(|decided| Objection::of(&decided.decision)).map_or(Ok(()), Err);
    };
    let mut personal = route.iter().map(|hop| &hop.connection).filter(|hop| hop.personal);
    if let Some(lacking) = personal.find(|hop| configuration.people.account(owner, hop.id).is_none()) {
        return Err(Objection::PersonalCredentials(lacking.name.clone()));
    }
    for (variable, name) in action.command().into_iter().flat_map(|command| &command.secrets) {
        match configuration.secrets_meant(&known.connection, name).len() {
            0 => return Err(Objection::UnknownSecret(variable.clone())),
            1 => {}
            _ => return Err(Objection::AmbiguousSecret(name.clone())),
        }
    }
    if let Some(objection) = decided.and_then(|decided| Objection::of(&decided.decision)) {
        return Err(objection);
    }
    if route.iter().any(|hop| hop.trusted.is_empty()) {
        return Err(Objection::UnknownHostKey);
    }
    Ok(())
}

/// These two are how an agent winds down its calls, so neither a halt nor a full disk stands in their way.
pub fn is_about_an_open_call(action: &Action) -> bool {
    matches!(action, Action::AwaitCall { .. } | Action::CancelCall { .. })
}

fn check_work_session(configuration: &Configuration, agent: AgentId, request: Request) -> Result<(), Objection> {
    let cited = request.context.work_session_id.as_ref().map(|id| configuration.work_sessions.cited(agent, id));
    match (request.action, cited) {
        (_, Some(None)) => Err(Objection::UnknownWorkSession),
        (Action::WorkSessionClose, Some(Some(known))) if known.session.agent.is_none() => {
            Err(Objection::SharedWorkSession)
        }
        (Action::WorkSessionCreate(wanted), _) => work_session_connections(configuration, agent, wanted).map(drop),
        _ => Ok(()),
    }
}

pub fn work_session_connections(
    configuration: &Configuration,
    agent: AgentId,
    request: &WorkSessionRequest,
) -> Result<Vec<sshledger_events::ConnectionId>, Objection> {
    let id = |name: &String| {
        let connection = &configuration.usable_named(agent, name).ok_or(Objection::UnknownConnection)?.connection;
        // Its patterns would be a way to ask for what may not be asked for there.
        if connection.mode == Mode::Locked && !request.sudo.is_empty() {
            return Err(Objection::LockedAgainstPatterns(connection.name.clone()));
        }
        Ok(connection.id)
    };
    let mut ids = request.connections.iter().map(id).collect::<Result<Vec<_>, _>>()?;
    ids.sort();
    ids.dedup();
    Ok(ids)
}

/// The approval in force for exactly this script, here.
fn standing_approval<'a>(
    configuration: &'a Configuration,
    connection: ConnectionId,
    target: Digest,
    script: &ReviewedScript,
) -> Option<&'a StandingApproval> {
    let (sha256, now) = (script_sha256(script), Time::now());
    configuration.scripts.iter().map(|approved| &approved.approval).find(|approval| {
        (approval.connection, approval.target, &approval.run_as) == (connection, target, &script.run_as)
            && (&approval.interpreter, &approval.path, &approval.args)
                == (&script.interpreter, &script.path, &script.args)
            && approval.sha256 == sha256
            && now < approval.expires_at
    })
}

/// Grounds quote the command. That of a job is its starting call's content, which no other call may copy.
fn withhold_command(action: &Action, mut decision: Decision) -> Decision {
    if let Action::CancelJob { .. } = action {
        for ground in &mut decision.grounds {
            match ground {
                Ground::Guard { matched, .. } => *matched = "the job's command".into(),
                Ground::NotCovered { part, why } => {
                    (*part, *why) = ("the job's command".into(), "no allow rule covers all of it".into());
                }
                _ => {}
            }
        }
        decision.grounds.dedup();
    }
    decision
}
