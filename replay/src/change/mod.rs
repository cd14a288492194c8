//! The one description of a change of configuration: what it was about by name, with the old values and the new.
//! `config apply`, the console, the report and exports all show it.

mod fields;
mod weakening;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sshledger_events::{
    AgentId, Body, ConnectionId, Header, HoldId, OutletId, RuleId, ScriptId, SecretPlace, Setting, SettingChanged,
    SettingValue, WorkSessionId,
};
use sshledger_projections::Configuration;

pub(crate) use self::weakening::is_promotion;
use self::{
    fields::{Field, Item},
    weakening::{opens_an_account, weakens},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// `add`, `change` or `remove`. `config apply` also has `keep`, for a connection that its file lacks.
    pub change: String,
    /// Such as `connection`, `rule` or `setting`.
    pub kind: String,
    pub name: String,
    /// For what calls and commands refer to by id, such as a rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// One line for each value: `mode "ask" -> "auto"`, or for what is added or removed, `mode "auto"`.
    pub details: Vec<String>,
    /// It takes away some protection.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub weakens: bool,
}

/// One thing in the configuration.
#[derive(Clone, Debug)]
pub enum Subject {
    Connection(ConnectionId),
    Rule(RuleId),
    Agent(AgentId),
    Setting(Setting),
    Script(ScriptId),
    WorkSession(WorkSessionId),
    Hold(HoldId),
    Person(String),
    Credentials(String, ConnectionId),
    Secret(String, SecretPlace),
    Webhook,
    Sink(OutletId),
    Archive(OutletId),
    Witness(OutletId),
    /// A person's own.
    Keys(String),
    MetricsToken,
    Authorities,
    Sso,
}

impl Subject {
    /// None for an event that changes no value, such as a sign-in or a halt.
    fn of(header: &Header, body: &Body) -> Option<Self> {
        Some(match body {
            Body::ConnectionSet(set) => Self::Connection(set.connection.id),
            Body::ConnectionRemoved(_) | Body::HostKeysTrusted(_) => Self::Connection(header.labels.connection?),
            Body::RuleAdded(added) => Self::Rule(added.rule.id),
            Body::RuleRemoved(removed) => Self::Rule(removed.rule),
            Body::AgentSet(set) => Self::Agent(set.agent.id),
            Body::AgentRevoked(_) => Self::Agent(header.labels.agent?),
            Body::SettingChanged(changed) => Self::Setting(changed.name),
            Body::ScriptApproved(approved) => Self::Script(approved.approval.id),
            Body::ScriptRevoked(revoked) => Self::Script(revoked.approval),
            Body::WorkSessionSet(set) => Self::WorkSession(set.work_session.id),
            Body::WorkSessionClosed(closed) => Self::WorkSession(closed.work_session),
            Body::HoldPlaced(hold) => Self::Hold(hold.id),
            Body::HoldReleased(released) => Self::Hold(released.hold),
            Body::PersonSet(set) => Self::Person(set.person.name.clone()),
            Body::CredentialsSet(set) => Self::Credentials(set.person.clone(), header.labels.connection?),
            Body::SecretSet(set) => Self::Secret(set.secret.name.clone(), set.secret.place.clone()),
            Body::SecretRemoved(removed) => Self::Secret(removed.name.clone(), removed.place.clone()),
            Body::WebhookSet(_) => Self::Webhook,
            Body::SinkSet(set) => Self::Sink(set.sink.id),
            Body::SinkRemoved(removed) => Self::Sink(removed.sink),
            Body::ArchiveSet(set) => Self::Archive(set.archive.id),
            Body::ArchiveRemoved(removed) => Self::Archive(removed.archive),
            Body::WitnessAdded(added) => Self::Witness(added.witness.id),
            Body::WitnessRemoved(removed) => Self::Witness(removed.witness),
            Body::KeyAdded(added) => Self::Keys(added.person.clone()),
            Body::KeysRemoved(removed) => Self::Keys(removed.person.clone()),
            Body::MetricsTokenSet(_) => Self::MetricsToken,
            Body::AuthoritiesSet(_) => Self::Authorities,
            Body::SsoSet(_) => Self::Sso,
            _ => return None,
        })
    }

    /// None if neither configuration has it. Where both do and nothing differs, there are no details.
    pub fn difference(&self, before: &Configuration, after: &Configuration) -> Option<Difference> {
        let weakens = weakens(self.protection(before), self.protection(after), after);
        Some(Difference { weakens, ..Difference::between(self.item(before), self.item(after))? })
    }
}

impl Difference {
    /// Folds an event of the configuration, and says what that changed.
    pub fn of_applying(configuration: &mut Configuration, header: &Header, body: &Body) -> Option<Self> {
        // Format 2 sets the output's period first. So this is of format 1, where the default was 90 days.
        if let Body::SettingChanged(set @ SettingChanged { name: Setting::RetentionDays, .. }) = body
            && ![Setting::RetentionDays, Setting::OutputRetentionDays]
                .iter()
                .any(|name| configuration.settings.is_set(*name))
        {
            configuration.apply(
                header,
                &Body::SettingChanged(SettingChanged { value: SettingValue::Number(90), ..set.clone() }),
            );
        }
        let subject = Subject::of(header, body);
        let before = subject.as_ref().and_then(|subject| subject.item(configuration));
        let accounts = |within: &Configuration| header.labels.connection.map_or(0, |id| within.people.accounts_on(id));
        let accounts_before = accounts(configuration);
        let protection = subject.as_ref().and_then(|subject| subject.protection(configuration));
        let opens_an_account = opens_an_account(configuration, header, body);
        configuration.apply(header, body);
        if let (Body::LinkIssued(link), true) = (body, opens_an_account) {
            let (kind, name) = ("sign-in link".into(), format!("for {}", link.person.as_ref()?));
            return Some(Self { change: "add".into(), kind, name, id: None, details: Vec::new(), weakens: true });
        }
        let subject = subject?;
        let mut difference = Self::between(before, subject.item(configuration))?;
        difference.weakens = opens_an_account || weakens(protection, subject.protection(configuration), configuration);
        let is_unchanged = difference.change == "change" && difference.details.is_empty();
        difference.details.extend(match body {
            Body::KeysRemoved(removed) if removed.signed.is_none() => Some("reset without their signature".into()),
            Body::SinkSet(_) if difference.change == "change" => Some("resumed".into()),
            Body::SettingChanged(set) if is_unchanged => Some(format!("{} (unchanged)", fields::json(&set.value))),
            Body::ConnectionSet(_) if accounts(configuration) < accounts_before => {
                Some(format!("personal credentials {accounts_before} -> 0"))
            }
            _ => is_unchanged.then(|| "unchanged".into()),
        });
        Some(difference)
    }

    fn between(before: Option<Item>, after: Option<Item>) -> Option<Self> {
        let (change, details, item) = match (before, after) {
            (None, None) => return None,
            (None, Some(added)) => ("add", listed(&added), added),
            (Some(removed), None) => ("remove", listed(&removed), removed),
            (Some(old), Some(new)) => ("change", old.fields.iter().zip(&new.fields).filter_map(changed).collect(), new),
        };
        Some(Self {
            change: change.into(),
            kind: item.kind.into(),
            name: item.name,
            id: item.id,
            details,
            weakens: false,
        })
    }

    /// Such as `remove rule allow uptime (3fa9c2e1)`.
    pub fn headline(&self) -> String {
        let id = self.id.as_ref().map(|id| format!("({id})")).unwrap_or_default();
        let words = [&self.change, &self.kind, &self.name, &id].into_iter().filter(|word| !word.is_empty());
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.details.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.headline(), self.details.join("; "))
    }
}

/// The values that are set.
fn listed(item: &Item) -> Vec<String> {
    let line = |(name, field): &(String, Field)| match field {
        Field::Value(Value::Null | Value::Bool(false)) | Field::Secret(None) | Field::OnlyIfChanged(_) => None,
        Field::Value(Value::String(text)) if text.is_empty() => None,
        Field::Value(Value::Array(items)) if items.is_empty() => None,
        field => Some(format!("{name} {field}")),
    };
    item.fields.iter().filter_map(line).collect()
}

fn changed(((name, old), (_, new)): (&(String, Field), &(String, Field))) -> Option<String> {
    match (old, new) {
        _ if old == new => None,
        (Field::Secret(Some(_)), Field::Secret(Some(_))) => Some(format!("{name} replaced")),
        _ => Some(format!("{name} {old} -> {new}").trim_start().to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use sshledger_events::Actor;

    use super::*;

    #[test]
    fn a_change_of_format_1_is_compared_with_the_default_of_its_time() {
        let (by, name, value) = (Actor::gateway(), Setting::RetentionDays, SettingValue::Number(200));
        let body = Body::SettingChanged(SettingChanged { by, name, value });
        let header = Header::draft(Default::default(), &body);
        let difference = Difference::of_applying(&mut Configuration::default(), &header, &body).unwrap();
        assert_eq!((&*difference.details[0], difference.weakens), ("90 -> 200", false));
    }
}
