//! What the manual says of rules, modes and halts, for the simulation's commands. It shares no code with the policy.

use std::collections::{BTreeSet, HashMap};

use sshledger_events::{AgentId, Body, Connection, ConnectionId, Effect, Header, Mode, Rule, ShellCommand};

#[derive(Default)]
pub struct Rulebook {
    pub connections: HashMap<ConnectionId, Connection>,
    rules: Vec<Rule>,
    halts: Vec<(Option<AgentId>, Option<ConnectionId>)>,
    revoked: BTreeSet<AgentId>,
}

impl Rulebook {
    pub fn apply(&mut self, header: &Header, body: &Body) {
        match body {
            Body::ConnectionSet(set) => drop(self.connections.insert(set.connection.id, set.connection.clone())),
            Body::RuleAdded(added) => self.rules.push(added.rule.clone()),
            Body::RuleRemoved(removed) => self.rules.retain(|rule| rule.id != removed.rule),
            Body::Halted(_) => self.halts.push((header.labels.agent, header.labels.connection)),
            // The simulated people only ever resume everything.
            Body::Resumed(_) => self.halts.clear(),
            Body::AgentRevoked(_) => self.revoked.extend(header.labels.agent),
            _ => {}
        }
    }

    pub fn verdict(&self, agent: AgentId, connection: ConnectionId, command: &ShellCommand) -> Effect {
        let is_halted = self.halts.iter().any(|(whom, place)| {
            whom.is_none_or(|whom| whom == agent) && place.is_none_or(|place| place == connection)
        });
        let has = |effect| {
            self.rules.iter().any(|Rule { effect: own, pattern, scope, .. }| {
                *own == effect
                    && pattern
                        .strip_suffix('*')
                        .map_or(*pattern == command.text, |start| command.text.starts_with(start))
                    && (scope.connections.is_empty() || scope.connections.contains(&connection))
                    && (effect != Effect::Allow || command.env.iter().all(|name| scope.env.contains(name)))
            })
        };
        let mode = self.connections[&connection].mode;
        if is_halted || self.revoked.contains(&agent) || has(Effect::Deny) {
            Effect::Deny
        } else if !has(Effect::Ask) && (has(Effect::Allow) || mode == Mode::Auto) {
            Effect::Allow
        } else if mode == Mode::Locked {
            Effect::Deny
        } else {
            Effect::Ask
        }
    }
}
