//! Rules that allow a request only if its agent says what it is for.

use sshledger_events::{Action, Decision, Ground, Mode, RequestContext, Rule, Verdict};

use super::{Context, Subject, decision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Given,
    /// The agent can still give one.
    Awaited,
    Missing,
}

impl Purpose {
    /// Of a new request. An SSH client has no way to add one, and what is typed has that of its terminal.
    pub fn of(action: &Action, context: &RequestContext) -> Self {
        match context {
            _ if context.reason.is_some() || matches!(action, Action::TerminalSend(_)) => Self::Given,
            RequestContext { ssh: Some(_), .. } => Self::Missing,
            _ => Self::Awaited,
        }
    }
}

/// The decision on a request that may lack a purpose. It never allows more than [`super::decide`] does.
pub fn decide_with_purpose(subject: &Subject, context: &Context, purpose: Purpose) -> Decision {
    let decision = super::terms::decide(subject, context);
    if purpose == Purpose::Given {
        return decision;
    }
    match decision.decision {
        Verdict::Deny | Verdict::Refuse => decision,
        Verdict::Ask => Decision { grounds: [decision.grounds, vec![Ground::NoPurpose]].concat(), ..decision },
        Verdict::Allow => {
            let demanding: Vec<Rule> = context.rules.iter().filter(|rule| rule.scope.needs_purpose).cloned().collect();
            let rules = decision::allowing_rules(subject, &Context { rules: &demanding, ..*context });
            if rules.is_empty() {
                return decision;
            }
            let (mode, grounds) = (context.connection.mode, [vec![Ground::NoPurpose], rules].concat());
            if mode == Mode::Locked && purpose == Purpose::Missing {
                Decision { decision: Verdict::Deny, grounds: [vec![Ground::Mode { mode }], grounds].concat() }
            } else {
                Decision { decision: Verdict::Ask, grounds }
            }
        }
    }
}
