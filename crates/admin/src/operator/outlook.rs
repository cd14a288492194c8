//! What an approval of one waiting call would mean under the present configuration. Its card shows this, and its
//! approval is checked against it.

use serde::{Deserialize, Serialize};
use sshledger_engine::{CallError, prospect};
use sshledger_events::{Action, Decision, Digest, Effect, FileOperation, GrantLimit, Rule, RuleScope, Time, Verdict};
use sshledger_policy as policy;
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use super::{Demands, rules::new_rule};

pub(super) struct Outlook {
    /// Why it needs a person now. None if that is no longer so.
    pub decision: Option<Decision>,
    pub obstacle: Option<String>,
    pub rules: Vec<ProposedRule>,
    pub demands: Demands,
    /// Of all the above, and of the call, its account and its file.
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProposedRule {
    pub pattern: String,
    pub connections: Vec<String>,
    /// Where it would hold and what it would leave open, in words.
    pub width: String,
}

impl Outlook {
    pub fn of(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Self {
        let (decision, obstacle) = match prospect(configuration, call, timeline) {
            Ok(decision) => (Some(decision).filter(|decision| decision.decision == Verdict::Ask), None),
            Err(error) => (None, Some(obstacle(&error))),
        };
        let in_words = |rule: Rule| ProposedRule {
            connections: rule.scope.connections.iter().map(|id| configuration.connection_name(*id)).collect(),
            width: width(&rule.scope, &timeline.request.action),
            pattern: rule.pattern,
        };
        let rules: Vec<_> = proposed_rules(configuration, call, timeline, None).into_iter().map(in_words).collect();
        let demands = Demands::of(configuration, call, timeline);
        let covered = (call.id, timeline.decided(), &decision, &obstacle, &rules, &demands);
        let digest = blake3::hash(format!("{covered:?}").as_bytes()).into();
        Self { decision, obstacle, rules, demands, digest }
    }
}

/// The digest of a card that stands for several calls.
pub(super) fn together(digests: impl IntoIterator<Item = Digest>) -> Digest {
    let mut digests: Vec<_> = digests.into_iter().map(|digest| digest.0).collect();
    digests.sort_unstable();
    blake3::hash(digests.as_flattened()).into()
}

fn obstacle(error: &CallError) -> String {
    match error {
        CallError::Objection(policy::Objection::Halted) => {
            "It is halted, and would start only once that is lifted.".into()
        }
        _ => format!("It would not run. The agent would be told: {error}"),
    }
}

/// They hold on this connection, and in the directory that the person saw.
pub(super) fn proposed_rules(
    configuration: &Configuration,
    call: &Call,
    timeline: &Timeline,
    expires_at: Option<Time>,
) -> Vec<Rule> {
    let action = &timeline.request.action;
    // A rule for sudo would also allow it as root.
    let known = call
        .connection
        .and_then(|id| configuration.connection(id))
        .filter(|_| action.run_as().is_none() && action.exec().is_none_or(|exec| exec.task.is_none()));
    let Some((known, subject)) = known.zip(policy::subject(action, timeline.file_facts())) else { return Vec::new() };
    let command = action.command().cloned().unwrap_or_default();
    let scope = RuleScope {
        connections: vec![known.connection.id],
        secrets: command.secret_uses(),
        env: command.env,
        input: action.input().is_some()
            || action.exec().is_some_and(|exec| exec.streamed_input == Some(sshledger_events::StreamedInput::Begun)),
        expires_at,
        ..RuleScope::default()
    };
    let context = policy::Context::new(configuration, &known.connection, Some(call.agent));
    let rule = |policy::Proposal { pattern, cwd }| {
        new_rule(configuration, Effect::Allow, pattern, RuleScope { cwd, ..scope.clone() })
    };
    policy::proposals(&subject, &context).into_iter().map(rule).collect()
}

/// What a grant for the rest of the call's run would cover, and in which directory.
pub(super) fn run_of(call: &Call, timeline: &Timeline) -> Option<(GrantLimit, Option<String>)> {
    let (action, ssh) = (&timeline.request.action, timeline.request.context.ssh);
    if action.is_on_a_terminal() {
        return Some((GrantLimit::Terminal(action.parent().unwrap_or(call.id)), None));
    }
    let Some((file, facts)) = action.file().zip(timeline.file_facts()) else {
        return Some((GrantLimit::Run(ssh?.connection), None));
    };
    let directory = match file.operation {
        FileOperation::List | FileOperation::MakeDirectory { .. } => &facts.resolved[..],
        _ => {
            facts.resolved.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty()).unwrap_or("/")
        }
    };
    let limit = if call.tool.changes_a_file() { GrantLimit::Uploads } else { GrantLimit::Downloads };
    Some((limit(ssh?.connection), Some(directory.into())))
}

fn width(scope: &RuleScope, action: &Action) -> String {
    let mut words: Vec<String> = scope.cwd.iter().map(|cwd| format!("in {cwd} and below")).collect();
    if action.tool().changes_a_file() || action.transfer().is_some_and(|transfer| transfer.writes) {
        words.push("with ANY content, not just this".into());
    } else if action.file().is_some() {
        words.push("whatever it holds then".into());
    }
    words.extend(scope.env.iter().map(|name| format!("with any value of {name}")));
    words.extend(scope.secrets.iter().map(|used| format!("with the secret {used}")));
    words.extend(scope.input.then(|| "with any input".into()));
    words.join(", ")
}
