//! People, their links and sign-ins, and what is given to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Actor, AgentId, Body, Connection, ConnectionId, Digest, Header, LinkIssued, Person, PersonId, PersonalAccount,
    PersonalKey, ProviderAccount, Role, SecretId, Seq, SignInMethod, Time,
};

use crate::{Call, Configuration, Oversight, SignIn, sign_ins::SignIns};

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
    /// Oldest first. With any, each of their approvals must be signed.
    pub keys: Vec<PersonalKey>,
    /// How often those have changed.
    pub key_changes: u64,
    sign_ins: SignIns,
}

impl KnownPerson {
    /// None if it has ended, or has been idle for too long.
    pub fn sign_in(&self, id: Digest, idle: Duration, now: Time) -> Option<&SignIn> {
        self.sign_ins.get(id).filter(|sign_in| now.since(sign_in.renewed_at) < idle)
    }

    pub fn has_passkey(&self) -> bool {
        self.keys.iter().any(|key| key.passkey.is_some())
    }

    /// Someone has, or was given, a way to sign in as this person.
    pub fn is_claimed(&self) -> bool {
        self.signed_in_at.is_some() || self.person.password.is_some() || self.sign_ins.has_had_a_link()
    }

    /// Who else could have used this sign-in, or without one the password, to decide on a request of that time.
    pub fn known_to(&self, sign_in: Option<&SignIn>, requested_at: Time) -> Vec<String> {
        self.sign_ins.known_to(sign_in, requested_at)
    }

    /// Whether the connection is theirs to see, and as their role allows, to use or to decide on.
    pub fn is_given(&self, connection: &Connection) -> bool {
        !self.person.disabled && self.keeps(connection)
    }

    /// The same, also while they are suspended.
    pub fn keeps(&self, connection: &Connection) -> bool {
        let Person { role, given, .. } = &self.person;
        let named = given.connections.contains(&connection.id);
        let tagged = given.tags.iter().any(|tag| connection.tags.contains(tag));
        !self.person.is_disabled_for_good()
            && (matches!(role, Role::Admin | Role::Auditor) || given.all || named || tagged)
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

    /// One who is not disabled for good comes first.
    pub fn with_account(&self, account: &ProviderAccount) -> Option<&Person> {
        let all = self.known.iter().map(|known| &known.person);
        all.filter(|person| person.provider.as_ref().is_some_and(|at| at.account.is(account)))
            .min_by_key(|person| person.is_disabled_for_good())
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

    /// The gateway's own before the provider's, and of each the oldest first.
    pub fn admins(&self) -> impl Iterator<Item = &Person> {
        let all = || {
            self.known.iter().map(|known| &known.person).filter(|person| person.role == Role::Admin && !person.disabled)
        };
        all().filter(|admin| admin.provider.is_none()).chain(all().filter(|admin| admin.provider.is_some()))
    }

    /// Those that are neither used nor expired.
    pub fn links(&self, now: Time) -> impl Iterator<Item = &LinkIssued> {
        self.links.values().filter(move |link| now < link.expires_at)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = SecretId> {
        let of_account = |account: &PersonalAccount| account.login.secrets().into_iter().chain([account.sudo_password]);
        let accounts = self.accounts.values().flat_map(BTreeMap::values).flat_map(of_account);
        self.known
            .iter()
            .map(|known| &known.person)
            .flat_map(|it| [it.password, it.totp, it.provider.as_ref().map(|at| at.confirmation)])
            .chain(accounts)
            .flatten()
    }

    pub fn account(&self, person: &str, connection: ConnectionId) -> Option<&PersonalAccount> {
        self.accounts.get(&connection)?.get(person)
    }

    /// How many people have stored credentials for it.
    pub fn accounts_on(&self, connection: ConnectionId) -> usize {
        self.accounts.get(&connection).map_or(0, BTreeMap::len)
    }

    pub(crate) fn end_local_sign_ins(&mut self) {
        self.links.clear();
        self.known.iter_mut().for_each(|known| known.sign_ins.end(|each| each.method != SignInMethod::Sso));
    }

    pub(crate) fn forget_accounts(&mut self, connection: ConnectionId) {
        self.accounts.remove(&connection);
    }

    /// Called before the idle time changes, so that a longer one revives nothing.
    pub(crate) fn forget_idle(&mut self, idle: Duration, now: Time) {
        self.known.iter_mut().for_each(|known| known.sign_ins.end(|each| now.since(each.renewed_at) >= idle));
    }

    pub(crate) fn apply(&mut self, header: &Header, body: &Body, oversight: &Oversight) -> Option<()> {
        let (time, connection) = (header.time, header.labels.connection);
        match body {
            Body::PersonSet(set) => {
                let had = self.named(&set.person.name).map(|known| known.person.ways_in()).unwrap_or_default();
                self.set(header, &Person { id: Some(set.person.id()), ..set.person.clone() }, &set.by);
                if had != set.person.ways_in() {
                    self.hand_out(&set.by, &set.person.name, header, oversight);
                }
                let oldest = self.admins().next()?.id();
                if self.oldest_admins.last().is_none_or(|(_, last)| *last != oldest) {
                    self.oldest_admins.push((header.seq, oldest));
                }
            }
            Body::LinkIssued(link) => {
                self.links.insert(link.person.clone(), link.clone());
                let name = link.person.as_ref()?;
                self.hand_out(&link.by, name, header, oversight);
                let known_to = self.others_behind(&link.by, name, header);
                self.known_mut(name)?.sign_ins.issue_link(known_to);
            }
            Body::SignedIn(signed_in) => {
                if signed_in.by_link {
                    self.links.remove(&Some(signed_in.by.name.clone()));
                }
                let known = self.known_mut(&signed_in.by.name)?;
                known.signed_in_at = Some(time);
                known.sign_ins.begin(signed_in, time);
            }
            Body::SignInRenewed(renewed) => self.known_mut(&renewed.by.name)?.sign_ins.renew(renewed.sign_in, time),
            Body::SignedOut(out) => self.known_mut(&out.by.name)?.sign_ins.end(|each| each.id == out.sign_in),
            Body::CredentialsSet(set) => {
                let accounts = self.accounts.entry(connection?).or_default();
                accounts.remove(&set.person);
                accounts.extend(set.account.clone().map(|account| (set.person.clone(), account)));
            }
            Body::KeyAdded(added) => {
                let others = self.others_behind(&added.by, &added.person, header);
                let known = self.known_mut(&added.person)?;
                // With no password to show, whoever had the link could have made this way to sign in.
                if added.key.passkey.is_some() && known.person.password.is_none() {
                    known.sign_ins.set_password(others, true, time);
                }
                known.keys.push(added.key.clone());
                known.key_changes += 1;
            }
            Body::KeysRemoved(removed) => {
                let known = self.known_mut(&removed.person)?;
                let is_removed = |key: &mut PersonalKey| removed.fingerprints.contains(&key.fingerprint);
                if known.keys.extract_if(.., is_removed).filter(|key| key.passkey.is_some()).count() > 0 {
                    known.sign_ins.end(|each| each.method == SignInMethod::Passkey);
                }
                known.key_changes += 1;
            }
            Body::CodeUsed(used) => self.known_mut(&used.person)?.spent_step = used.step,
            _ => {}
        }
        Some(())
    }

    fn hand_out(&mut self, by: &Actor, to: &str, header: &Header, oversight: &Oversight) {
        let (others, under_break_glass) =
            (self.others_behind(by, to, header), oversight.has_break_glass(&by.name, header.time));
        if let Some(known) = self.known_mut(to).filter(|_| by.name != to) {
            known.sign_ins.hand_out(&others, under_break_glass);
        }
    }

    /// Whoever may be the actor of this event, other than the person `except`.
    fn others_behind(&self, actor: &Actor, except: &str, header: &Header) -> Vec<String> {
        let Some(known) = self.named(&self.identify(actor, header.seq).name) else { return Vec::new() };
        let mut names = BTreeSet::from_iter(known.sign_ins.others(header.time));
        names.insert(known.person.name.clone());
        names.into_iter().filter(|name| name != except).collect()
    }

    fn set(&mut self, header: &Header, person: &Person, by: &Actor) {
        // A password that comes with a link is set in the person's own name, while that link is still open.
        let link = self.links.get(&Some(person.name.clone())).filter(|link| header.time < link.expires_at);
        let actors = [by].into_iter().chain(link.map(|link| &link.by));
        let known_to = actors.flat_map(|actor| self.others_behind(actor, &person.name, header)).collect();
        self.links.remove(&None);
        if person.is_disabled_for_good() {
            self.accounts.values_mut().for_each(|accounts| drop(accounts.remove(&person.name)));
        }
        let Some(known) = self.known_mut(&person.name) else {
            let (person, mut sign_ins) = (person.clone(), SignIns::default());
            sign_ins.set_password(known_to, false, header.time);
            return self.known.push(KnownPerson {
                person,
                added_at: header.time,
                added_by_event: header.seq,
                signed_in_at: None,
                spent_step: 0,
                totp_changes: 0,
                keys: Vec::new(),
                key_changes: 0,
                sign_ins,
            });
        };
        let before = std::mem::replace(&mut known.person, person.clone());
        if before.totp != person.totp {
            (known.spent_step, known.totp_changes) = (0, known.totp_changes + 1);
        }
        if before.ways_in() != person.ways_in() {
            known.sign_ins.set_password(known_to, known.signed_in_at.is_some(), header.time);
        }
        // Whoever knew the old password is shut out with it.
        if person.disabled || before.ways_in() != person.ways_in() {
            known.sign_ins.end(|_| true);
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
        self.sees(call)
            || (state.fleet.milestones(call.id).formed || call.status.is_final())
                && call.has_members
                && state.members(call.id).all(|member| self.sees(&member))
    }

    pub fn sees(&self, call: &Call) -> bool {
        self.covers(call.agent, call.connection)
    }
}
