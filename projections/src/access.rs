//! An agent has the connections of its owner, or some of them, and on a personal one, its owner's account.

use std::borrow::Cow;

use sshledger_events::{Agent, AgentId, Connection, Login, Role, SudoAccess};

use crate::{Configuration, KnownConnection};

impl Configuration {
    pub fn owner(&self, agent: AgentId) -> &str {
        self.agents.get(&agent).map_or("", |known| &known.agent.owner)
    }

    /// Until there are people, every agent is the home's owner's.
    pub fn may_use(&self, agent: AgentId, connection: &Connection) -> bool {
        let owner = self.people.active(self.owner(agent)).filter(|known| match known.person.role {
            Role::Auditor => false,
            // A change of groups must not give a member's agents the connections that they now decide on.
            Role::Approver if known.person.provider.is_some() => Agent::is_personal_name(&self.agent_name(agent)),
            _ => true,
        });
        let own = self.agents.get(&agent).and_then(|known| known.agent.connections.as_ref());
        own.is_none_or(|own| own.contains(&connection.id))
            && (self.people.all().is_empty() || owner.is_some_and(|known| known.is_given(connection)))
    }

    /// To this agent, no other connection exists.
    pub fn usable(&self, agent: AgentId) -> impl Iterator<Item = &KnownConnection> {
        self.connections().filter(move |known| self.may_use(agent, &known.connection))
    }

    pub fn usable_named(&self, agent: AgentId, name: &str) -> Option<&KnownConnection> {
        self.connection_named(name).filter(|known| self.may_use(agent, &known.connection))
    }

    /// The connection as this person logs in to it. A personal one never falls back on a shared secret.
    pub fn as_used_by<'a>(&self, person: &str, connection: &'a Connection) -> Cow<'a, Connection> {
        if !connection.personal {
            return Cow::Borrowed(connection);
        }
        let account = self.people.account(person, connection.id);
        let sudo = match (account.and_then(|account| account.sudo_password), connection.sudo) {
            (Some(password), _) => SudoAccess::Password { password },
            (None, SudoAccess::Passwordless) => SudoAccess::Passwordless,
            (None, _) => SudoAccess::None,
        };
        let user = account.map_or(&connection.user, |account| &account.user).clone();
        let login = account.map_or(Login::Unset, |account| account.login.clone());
        Cow::Owned(Connection { user, login, sudo, ..connection.clone() })
    }
}
