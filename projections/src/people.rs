//! People, their links and sign-ins, and what is given to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Actor, AgentId, Body, Connection, ConnectionId, Digest, Header, LinkIssued, Person, PersonId, PersonalAccount,
    Role, SecretId, Seq, Time,
};

use crate::{Call, Configuration};

/// A further one ends that person's least recently used.
const SIGN_INS_PER_PERSON: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct People {
    /// Oldest first, disabled ones too.
    known: Vec<KnownPerson>,
    links: BTreeMap<Option<String>, LinkIssued>,
    accounts: BTreeMap<ConnectionId, BTreeMap<String, PersonalAccount>>,
    /// Whom the home's owner has counted as, from each of these events on.
    oldest_admins: Vec<(Seq, PersonId)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownPerson {
    pub person: Person,
    pub added_at: Time,
    added_by_event: Seq,
    pub signed_in_at: Option<Time>,
    /// The step of the last TOTP code that was accepted.
    pub spent_step: u64,
    /// How often their TOTP was set up or removed.
    pub totp_changes: u64,
    /// With the time at which each was last renewed, oldest first.
    sign_ins: Vec<(Digest, Time)>,
}

impl KnownPerson {
    /// None if it has ended, or has been idle for too long.
    pub fn renewed_at(&self, sign_in: Digest, idle: Duration, now: Time) -> Option<Time> {
        self.sign_ins.iter().find(|(each, at)| *each == sign_in && now.since(*at) < idle).map(|(_, at)| *at)
    }

    /// Whether the connection is theirs to see, and as their role allows, to use or to decide on.
    pub fn is_given(&self, connection: &Connection) -> bool {
        let Person { role, given, disabled, .. } = &self.person;
        let named = given.connections.contains(&connection.id);
        let tagged = given.tags.iter().any(|tag| connection.tags.contains(tag));
        !disabled && (matches!(role, Role::Admin | Role::Auditor) || given.all || named || tagged)
    }
}

impl People {
    pub fn all(&self) -> &[KnownPerson] {
        &self.known
    }

    /// In any letter case.
    pub fn named(&self, name: &str) -> Option<&KnownPerson> {
        self.known.iter().find(|known| known.person.name.eq_ignore_ascii_case(name.trim()))
    }

    pub fn with_id(&self, id: PersonId) -> Option<&KnownPerson> {
        self.known.iter().find(|known| known.person.id() == id)
    }

    /// Whoever can open the home acts under the name of the oldest admin, once there is one.
    pub fn at_the_home(&self, os_user: Actor) -> Actor {
        match self.admins().next() {
            Some(admin) => os_user.as_person(admin),
            None => os_user,
        }
    }

    /// The actor of the event `seq`, under the name and id of their person. Format 1 has no ids, and names the OS user
    /// where the home's owner acted as the oldest admin.
    pub fn identify(&self, actor: &Actor, seq: Seq) -> Actor {
        let named = || self.known.iter().find(|known| known.person.name == actor.name && known.added_by_event <= seq);
        let oldest_admin = || self.with_id(self.oldest_admins.iter().rfind(|(since, _)| *since < seq)?.1);
        let known = match actor.via.as_str() {
            _ if actor.person_id.is_some() => None,
            "gateway" => None,
            "cli" => named().or_else(oldest_admin),
            _ => named(),
        };
        known.map_or_else(|| actor.clone(), |known| actor.clone().as_person(&known.person))
    }

    pub fn active(&self, name: &str) -> Option<&KnownPerson> {
        self.named(name).filter(|known| !known.person.disabled)
    }

    /// Oldest first.
    pub fn admins(&self) -> impl Iterator<Item = &Person> {
        self.known.iter().map(|known| &known.person).filter(|person| person.role == Role::Admin && !person.disabled)
    }

    /// Those that are neither used nor expired.
    pub fn links(&self, now: Time) -> impl Iterator<Item = &LinkIssued> {
        self.links.values().filter(move |link| now < link.expires_at)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = SecretId> {
        let of_account = |account: &PersonalAccount| account.login.secrets().into_iter().chain([account.sudo_password]);
        let accounts = self.accounts.values().flat_map(BTreeMap::values).flat_map(of_account);
        self.known.iter().flat_map(|known| [known.person.password, known.person.totp]).chain(accounts).flatten()
    }

    pub fn account(&self, person: &str, connection: ConnectionId) -> Option<&PersonalAccount> {
        self.accounts.get(&connection)?.get(person)
    }

    /// How many people have stored credentials for it.
    pub fn accounts_on(&self, connection: ConnectionId) -> usize {
        self.accounts.get(&connection).map_or(0, BTreeMap::len)
    }

    pub(crate) fn forget_accounts(&mut self, connection: ConnectionId) {
        self.accounts.remove(&connection);
    }

    /// Called before the idle time changes, so that a longer one revives nothing.
    pub(crate) fn forget_idle(&mut self, idle: Duration, now: Time) {
        self.known.iter_mut().for_each(|known| known.sign_ins.retain(|(_, at)| now.since(*at) < idle));
    }

    pub(crate) fn apply(&mut self, header: &Header, body: &Body) -> Option<()> {
        let (time, connection) = (header.time, header.labels.connection);
        match body {
            Body::PersonSet(set) => {
                self.set(header, &Person { id: Some(set.person.id()), ..set.person.clone() });
                let oldest = self.admins().next()?.id();
                if self.oldest_admins.last().is_none_or(|(_, last)| *last != oldest) {
                    self.oldest_admins.push((header.seq, oldest));
                }
            }
            Body::LinkIssued(link) => drop(self.links.insert(link.person.clone(), link.clone())),
            Body::SignedIn(signed_in) => {
                if signed_in.by_link {
                    self.links.remove(&Some(signed_in.by.name.clone()));
                }
                let known = self.known_mut(&signed_in.by.name)?;
                known.signed_in_at = Some(time);
                known.sign_ins.push((signed_in.sign_in, time));
                known.sign_ins.drain(..known.sign_ins.len().saturating_sub(SIGN_INS_PER_PERSON));
            }
            Body::SignInRenewed(renewed) => {
                let sign_ins = &mut self.known_mut(&renewed.by.name)?.sign_ins;
                sign_ins.remove(sign_ins.iter().position(|(each, _)| *each == renewed.sign_in)?);
                sign_ins.push((renewed.sign_in, time));
            }
            Body::SignedOut(out) => self.known_mut(&out.by.name)?.sign_ins.retain(|(each, _)| *each != out.sign_in),
            Body::CredentialsSet(set) => {
                let accounts = self.accounts.entry(connection?).or_default();
                accounts.remove(&set.person);
                accounts.extend(set.account.clone().map(|account| (set.person.clone(), account)));
            }
            Body::CodeUsed(used) => self.known_mut(&used.person)?.spent_step = used.step,
            _ => {}
        }
        Some(())
    }

    fn set(&mut self, header: &Header, person: &Person) {
        self.links.remove(&None);
        if person.disabled {
            self.accounts.values_mut().for_each(|accounts| drop(accounts.remove(&person.name)));
        }
        let Some(known) = self.known_mut(&person.name) else {
            let (person, sign_ins) = (person.clone(), Vec::new());
            return self.known.push(KnownPerson {
                person,
                added_at: header.time,
                added_by_event: header.seq,
                signed_in_at: None,
                spent_step: 0,
                totp_changes: 0,
                sign_ins,
            });
        };
        let before = std::mem::replace(&mut known.person, person.clone());
        if before.totp != person.totp {
            (known.spent_step, known.totp_changes) = (0, known.totp_changes + 1);
        }
        // Whoever knew the old password is shut out with it.
        if person.disabled || before.password != person.password {
            known.sign_ins.clear();
            self.links.remove(&Some(before.name));
        }
    }

    fn known_mut(&mut self, name: &str) -> Option<&mut KnownPerson> {
        self.known.iter_mut().find(|known| known.person.name == name)
    }
}

/// Whose calls a person may see. The default is no one's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Visibility {
    everything: bool,
    connections: BTreeSet<ConnectionId>,
    agents: BTreeSet<AgentId>,
}

impl Visibility {
    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    pub fn of(configuration: &Configuration, known: &KnownPerson) -> Self {
        let given = configuration.connections_ever().values().filter(|each| known.is_given(&each.connection));
        let own = configuration.agents.values().filter(|each| each.agent.owner == known.person.name);
        let own = Self { agents: own.map(|each| each.agent.id).collect(), ..Self::default() };
        match known.person.role {
            Role::Admin | Role::Auditor => Self::everything(),
            Role::Approver => Self { connections: given.map(|each| each.connection.id).collect(), ..own },
            Role::Member => own,
        }
    }

    pub fn covers(&self, agent: AgentId, connection: Option<ConnectionId>) -> bool {
        self.everything || self.agents.contains(&agent) || connection.is_some_and(|id| self.connections.contains(&id))
    }

    /// Also a group or a plan, for those who see every part of it.
    pub fn sees_whole(&self, state: &crate::State, call: &Call) -> bool {
        let members = state.fleet.members(call.id);
        let is_seen = |id| state.history.get(id).is_some_and(|member| self.sees(&member));
        self.sees(call)
            || (state.fleet.milestones(call.id).formed || call.status.is_final())
                && !members.is_empty()
                && members.iter().copied().all(is_seen)
    }

    pub fn sees(&self, call: &Call) -> bool {
        self.covers(call.agent, call.connection)
    }
}
