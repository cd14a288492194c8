//! The events that would make the configuration what a file says. They are tried on a draft, by the real fold.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use sshledger_events::{
    Actor, Body, Changed, Connection, ConnectionId, ConnectionSet, Effect, Header, HostKeysTrusted, Labels, Login,
    Mode, RuleAdded, RuleRemoved, Setting,
};
use sshledger_keys as keys;
use sshledger_projections::{Configuration, State};
use sshledger_replay::{Difference, Subject, query::LookupError};

use super::{
    ConfigFile,
    file::{AUTHORITY, ConnectionEntry, RuleEntry, Spelt, as_text},
};
use crate::operator::authority::AuthorityError;
use crate::operator::{ConnectionChange, OperatorError, RuleView, connections, settings};

pub struct Plan {
    pub events: Vec<(Labels, Body)>,
    pub differences: Vec<Difference>,
    pub removed: Vec<ConnectionId>,
    before: Arc<Configuration>,
    pub draft: State,
    by: Actor,
}

impl Plan {
    pub fn new(before: &Arc<Configuration>, by: Actor, file: ConfigFile, prune: bool) -> Result<Self, OperatorError> {
        let draft = State { configuration: Arc::clone(before), ..State::default() };
        let (events, differences, removed) = Default::default();
        let mut plan = Self { events, differences, removed, before: Arc::clone(before), draft, by };
        for (Spelt(name), value) in &file.settings {
            plan.set(*name, &as_text(value))?;
        }
        file.connections.map(|entries| plan.connections(&entries, prune)).transpose()?;
        file.rules.map(|entries| plan.rules(entries)).transpose()?;
        // A crash may keep only the first of them, and must not leave a new host without its restrictions.
        plan.events
            .sort_by_key(|(_, body)| !matches!(body, Body::RuleAdded(added) if added.rule.effect != Effect::Allow));
        Ok(plan)
    }

    fn set(&mut self, name: Setting, text: &str) -> Result<(), OperatorError> {
        let (old, value) = (self.draft.configuration.settings.value(name), settings::checked(name, text)?);
        if value != old {
            for body in settings::events(&self.draft.configuration.settings, &self.by, name, value) {
                self.record(None, body);
            }
            self.differences.extend(self.difference(Subject::Setting(name)));
        }
        Ok(())
    }

    fn connections(&mut self, entries: &[ConnectionEntry], prune: bool) -> Result<(), OperatorError> {
        let before = Arc::clone(&self.before);
        let within = |entry: &ConnectionEntry| in_file(format!("the connection `{}`", entry.name));
        // Ids come first, since a jump host may stand further down.
        let mut ids = BTreeMap::new();
        for entry in entries {
            let known = before.connection_named(&entry.name).map(|known| known.connection.id);
            let taken = |id| before.connections_ever().contains_key(&id) || ids.values().any(|given| *given == id);
            let id = known.unwrap_or_else(|| ConnectionId::fresh(taken));
            if ids.insert(key(&entry.name), id).is_some() {
                return Err(within(entry)(OperatorError::Repeated));
            }
        }
        for entry in entries {
            self.connection(entry, &ids).map_err(within(entry))?;
        }
        for absent in before.connections().filter(|known| !ids.contains_key(&key(&known.connection.name))) {
            let Connection { id, name, .. } = &absent.connection;
            if prune {
                self.removed.push(*id);
                self.record(Some(*id), Body::ConnectionRemoved(Changed { by: self.by.clone() }));
                self.differences.extend(self.difference(Subject::Connection(*id)));
            } else {
                let (change, kind, details) = ("keep".into(), "connection".into(), vec!["not in the file".into()]);
                self.differences.push(Difference {
                    change,
                    kind,
                    name: name.clone(),
                    id: None,
                    details,
                    weakens: false,
                });
            }
        }
        let after = Arc::clone(&self.draft.configuration);
        for (entry, known) in entries.iter().filter_map(|entry| Some((entry, after.connection_named(&entry.name)?))) {
            let connection = &known.connection;
            if let Some(jump) = connection.jump.filter(|jump| self.removed.contains(jump)) {
                return Err(OperatorError::JumpInUse { jump: after.connection_name(jump), user: entry.name.clone() });
            }
            connections::check(&after, connection).map_err(within(entry))?;
            let difference = self.difference(Subject::Connection(connection.id));
            if let Some(mut difference) = difference.filter(|difference| !difference.details.is_empty()) {
                if difference.change == "add" && connection.login == Login::Unset {
                    difference.details.push("no login yet".into());
                }
                self.differences.push(difference);
            }
        }
        Ok(())
    }

    fn connection(
        &mut self,
        entry: &ConnectionEntry,
        ids: &BTreeMap<String, ConnectionId>,
    ) -> Result<(), OperatorError> {
        let before = Arc::clone(&self.before);
        let id_of = |name: &str| {
            let known = || before.connection_named(name).map(|known| known.connection.id);
            ids.get(&key(name)).copied().or_else(known).ok_or_else(|| not_found("connection", name))
        };
        let id = id_of(&entry.name)?;
        let old = before.connection(id).map(|known| &known.connection);
        let blank = || Connection::new(id, String::new(), String::new(), String::new(), 22, Login::Unset);
        let mut connection = Connection { tags: Vec::new(), ..old.cloned().unwrap_or_else(blank) };
        connection.jump = entry.jump.as_deref().filter(|jump| !jump.is_empty()).map(id_of).transpose()?;
        connection.guards.retain(|guard, level| *level == guard.default_level());
        if entry.ca && !connection.login.secrets().is_empty() {
            return Err(AuthorityError::InFile(entry.name.clone()).into());
        }
        if entry.agent_auth != (connection.login == Login::Agent) {
            connection.login = if entry.agent_auth { Login::Agent } else { Login::Unset };
        }
        if entry.ca {
            connection.login = Login::Authority;
        }
        let guards = entry.guards.iter().map(|(Spelt(guard), Spelt(level))| (*guard, *level));
        let given = ConnectionChange {
            name: Some(entry.name.trim().into()),
            user: Some(entry.user.trim().into()),
            host: Some(entry.host.trim().into()),
            port: Some(entry.port.map_or(22, |Spelt(port)| port.get())),
            mode: Some(entry.mode.map_or(Mode::Ask, |Spelt(mode)| mode)),
            proxy_command: Some(entry.proxy_command.clone().unwrap_or_default()),
            host_key_alias: Some(entry.host_key_alias.clone().unwrap_or_default()),
            agent_socket: Some(entry.agent_socket.clone().unwrap_or_default()),
            shell: Some(entry.shell.clone().unwrap_or_default()),
            description: Some(entry.description.clone()),
            add_tags: entry.tags.iter().map(|tag| tag.trim().into()).collect(),
            personal: Some(entry.personal),
            two_approvers: Some(entry.two_approvers),
            no_self_approval: Some(entry.no_self_approval),
            sudo_totp: Some(entry.sudo_totp),
            signed_approvals: Some(entry.signed_approvals),
            witnessed: Some(entry.witnessed),
            plain_exec: Some(entry.plain_exec),
            old_algorithms: Some(entry.old_algorithms),
            allow_inline_credentials: Some(entry.allow_inline_credentials),
            masking: Some(entry.masking.unwrap_or(true)),
            mask_patterns: Some(entry.mask_patterns.clone()),
            guards: guards.filter(|(guard, level)| *level != guard.default_level()).collect(),
            ..ConnectionChange::default()
        };
        connections::apply_settings(&before, &mut connection, &given)?;
        if old != Some(&connection) {
            self.record(Some(id), Body::ConnectionSet(ConnectionSet { by: self.by.clone(), connection }));
        }

        let Some(lines) = &entry.host_keys else { return Ok(()) };
        let parse = |line: &String| {
            let authority = line.trim().strip_prefix(AUTHORITY);
            keys::parse_host_key(authority.unwrap_or(line), authority.is_some())
        };
        let keys = lines.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        if self.draft.configuration.connection(id).is_some_and(|known| known.trusted != keys) {
            self.record(Some(id), Body::HostKeysTrusted(HostKeysTrusted { by: self.by.clone(), keys }));
        }
        Ok(())
    }

    fn rules(&mut self, entries: Vec<RuleEntry>) -> Result<(), OperatorError> {
        let configuration = Arc::clone(&self.draft.configuration);
        let identity = |rule| RuleEntry::of(&configuration, rule).map(|entry| json(&entry).to_string());
        let mut present: BTreeMap<String, bool> =
            configuration.rules.iter().filter_map(identity).map(|rule| (rule, false)).collect();
        for (index, entry) in entries.into_iter().enumerate().filter(|(_, entry)| !entry.has_expired()) {
            let rule =
                check_names(&configuration, &entry).and_then(|()| entry.into_spec().resolve(&self.draft.configuration));
            let rule = rule.map_err(in_file(format!("rule number {}", index + 1)))?;
            let Some(entry) = RuleEntry::of(&configuration, &rule) else { continue };
            if present.insert(json(&entry).to_string(), true).is_none() {
                let (id, warning) = (rule.id, RuleView::new(&configuration, &rule).warning);
                self.record(None, Body::RuleAdded(RuleAdded { by: self.by.clone(), rule, from_call: None }));
                if let Some(mut added) = self.difference(Subject::Rule(id)) {
                    added.details.extend(warning);
                    // The id of a dry run would not be the one that the rule gets.
                    self.differences.push(Difference { id: None, ..added });
                }
            }
        }
        for rule in &configuration.rules {
            let unwanted = |entry: &RuleEntry| present.get(&json(entry).to_string()) == Some(&false);
            if RuleEntry::of(&configuration, rule).as_ref().is_some_and(unwanted) {
                self.record(None, Body::RuleRemoved(RuleRemoved { by: self.by.clone(), rule: rule.id }));
                self.differences.extend(self.difference(Subject::Rule(rule.id)));
            }
        }
        Ok(())
    }

    fn record(&mut self, connection: Option<ConnectionId>, body: Body) {
        let labels = Labels { connection, ..Labels::default() };
        self.draft.apply(&Header::draft(labels, &body), Some(&body));
        self.events.push((labels, body));
    }

    fn difference(&self, subject: Subject) -> Option<Difference> {
        subject.difference(&self.before, &self.draft.configuration)
    }
}

/// In a file, `db` is a name and never the start of an id.
fn check_names(configuration: &Configuration, entry: &RuleEntry) -> Result<(), OperatorError> {
    let agents = || configuration.agents.values().filter(|known| known.revoked_at.is_none());
    let connection = entry.connections.iter().find(|name| configuration.connection_named(name).is_none());
    let agent = entry.agents.iter().find(|name| !agents().any(|known| known.agent.name.eq_ignore_ascii_case(name)));
    let unknown = connection.map(|name| not_found("connection", name)).or(agent.map(|name| not_found("agent", name)));
    unknown.map_or(Ok(()), Err)
}

fn json(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

fn key(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

fn not_found(kind: &'static str, name: &str) -> OperatorError {
    OperatorError::from(LookupError::NotFound { kind, wanted: name.into() })
}

fn in_file(place: String) -> impl FnOnce(OperatorError) -> OperatorError {
    move |cause| OperatorError::InFile { place, cause: Box::new(cause) }
}
