//! The JSON action names its host by a connection's name or by its address, and has no tool that lists them.

use sshledger_events::AgentId;

use crate::{CallError, Engine, pipeline::Submission};

const NAMES_LISTED: usize = 50;

impl Engine {
    /// Marks the request as the action's, and puts a connection's name in place of its address.
    pub fn take_as_json_action(&self, agent: AgentId, submission: &mut Submission) {
        submission.context.json_action = true;
        let configuration = self.ledger.configuration();
        let given = submission.context.connection.as_mut();
        let Some(given) = given.filter(|given| configuration.usable_named(agent, given).is_none()) else { return };
        let address = given.trim().trim_matches(['[', ']']);
        let all = || configuration.usable(agent).map(|known| &known.connection);
        let there: Vec<_> =
            all().filter(|each| each.host.eq_ignore_ascii_case(address)).map(|each| &*each.name).collect();
        match there[..] {
            [name] => *given = name.into(),
            [] => submission.error = Some(CallError::UnknownHost(listed(all().map(|each| &*each.name).collect()))),
            _ => submission.error = Some(CallError::AmbiguousHost(listed(there))),
        }
    }
}

fn listed(mut names: Vec<&str>) -> String {
    names.sort_unstable();
    if names.len() > NAMES_LISTED {
        names.truncate(NAMES_LISTED);
        names.push("and more");
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
