//! Putting an action to the policy. Admission, the check after an approval, and `rule test` all come through here.

use sshledger_events::{
    Action, AgentId, Connection, Decided, Decision, FileFacts, FileRequest, Ground, RequestContext, ShellCommand, Time,
    Verdict,
};
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Story;

use super::{Refusal, jobs, script, targets};
use crate::policy::{self, Context, Purpose, Subject, Terms};

/// What rules speak of. None for an action that only reads the gateway's own records, and for a file that has not
/// been looked up.
pub(super) fn subject<'a>(action: &'a Action, facts: Option<&'a FileFacts>) -> Option<Subject<'a>> {
    let Some(command) = action.command() else { return Some(file_subject(action.file()?, facts?)) };
    let script = action.script().map(|script| policy::Script {
        interpreter: &script.interpreter,
        content: &script.content,
        args: &script.args,
        standing_approval: None,
    });
    Some(Subject::Command(policy::Command { input: action.input(), script, ..plain_command(command) }))
}

pub(super) fn has_sudo_written_out(action: &Action) -> bool {
    matches!(subject(action, None), Some(Subject::Command(command)) if !command.sudo && policy::uses_sudo(&command))
}

/// None for an action without a subject, or a connection that leads nowhere.
pub(super) fn decide(
    configuration: &Configuration,
    connection: &Connection,
    agent: AgentId,
    (action, request): (&Action, &RequestContext),
    facts: Option<&FileFacts>,
    purpose: Purpose,
) -> Option<Decided> {
    let owner = configuration.owner(agent);
    let target = || targets::account(configuration, connection.id, owner);
    if let Action::WorkSessionCreate(wanted) = action {
        return Some(Decided {
            decision: policy::decide_work_session(wanted),
            target: target()?,
            queued: None,
            file: None,
        });
    }
    let connection = &*configuration.as_used_by(owner, connection);
    let (mut subject, target) = (subject(action, facts)?, target()?);
    if let (Subject::Command(policy::Command { script: Some(judged), .. }), Some(script)) =
        (&mut subject, action.script())
    {
        let approval = script::standing_approval(configuration, connection.id, target.digest, script);
        judged.standing_approval = approval.map(|approval| approval.id);
    }
    let decision =
        policy::decide_with_purpose(&subject, &context_of(configuration, connection, agent, request), purpose);
    Some(Decided { decision: jobs::withhold_command(action, decision), target, queued: None, file: facts.cloned() })
}

pub(super) fn file_subject<'a>(request: &'a FileRequest, facts: &'a FileFacts) -> Subject<'a> {
    let FileFacts { resolved, home, .. } = facts;
    Subject::File(policy::FileAccess { tool: request.tool(), requested: &request.path, resolved, home })
}

pub(super) fn command_subject(command: &ShellCommand) -> Subject<'_> {
    Subject::Command(plain_command(command))
}

fn plain_command(command: &ShellCommand) -> policy::Command<'_> {
    policy::Command {
        text: &command.text,
        cwd: command.cwd.as_deref(),
        env: &command.env,
        sudo: command.sudo,
        input: None,
        script: None,
    }
}

/// For a request that names no work session.
pub(super) fn context<'a>(
    configuration: &'a Configuration,
    connection: &'a Connection,
    agent: Option<AgentId>,
) -> Context<'a> {
    let terms = agent.map(|agent| Terms::of(configuration, agent, &RequestContext::default())).unwrap_or_default();
    Context {
        connection,
        home: configuration.home_of(connection),
        agent,
        rules: &configuration.rules,
        terms,
        now: Time::now(),
    }
}

pub(super) fn context_of<'a>(
    configuration: &'a Configuration,
    connection: &'a Connection,
    agent: AgentId,
    request: &RequestContext,
) -> Context<'a> {
    Context { terms: Terms::of(configuration, agent, request), ..context(configuration, connection, Some(agent)) }
}

/// What this configuration would make of a past call. None if rules have no say on it, or if its connection or its
/// work session is gone.
pub fn decide_again(configuration: &Configuration, call: &Call, story: &Story) -> Option<Decision> {
    let connection = &configuration.connection(call.connection?)?.connection;
    let purpose = if story.reason().is_some() { Purpose::Given } else { Purpose::Awaited };
    let decided = decide(
        configuration,
        connection,
        call.agent,
        (&story.request.action, &story.request.context),
        story.file_facts(),
        purpose,
    )?;
    // A work session that has ended since would deny everything that was done in it.
    Some(decided.decision)
        .filter(|decision| !matches!(decision.grounds.first(), Some(Ground::OutsideWorkSession { .. })))
}

pub(super) fn refusal(decision: &Decision) -> Option<Refusal> {
    match decision.decision {
        Verdict::Allow | Verdict::Ask => None,
        Verdict::Deny => Some(match decision.grounds.first() {
            Some(Ground::OutsideWorkSession { .. }) => Refusal::OutsideWorkSession(policy::explain(decision)),
            Some(Ground::NoSudoPattern { .. }) => Refusal::NoSudoPattern(policy::explain(decision)),
            Some(Ground::UndeclaredDestructive { .. }) => Refusal::UndeclaredDestructive(policy::explain(decision)),
            _ => Refusal::DeniedByPolicy(policy::explain(decision)),
        }),
        Verdict::Refuse => Some(Refusal::InlineCredential(policy::explain(decision))),
    }
}
