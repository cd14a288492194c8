//! Which changes take away some protection. They are marked wherever a change is shown, and can need a second admin.

use std::cmp::Ordering;

use sshledger_events::{
    Actor, Agent, AgentSet, Body, Connection, ConnectionId, Effect, Guard, GuardLevel, Header, Login, Mode, Person,
    Role, Rule, Safeguards, SecretId, Setting, SettingValue, Sso, WorkSession,
};
use sshledger_policy::allows_anything;
use sshledger_projections::{Configuration, KnownConnection, KnownPerson, MadeFromCall};

use super::Subject;

/// What a subject is at one moment, as far as that bears on protection.
pub(super) enum Protection {
    Connection(Box<KnownConnection>),
    Rule(Rule),
    Agent(Agent),
    Setting(Setting, SettingValue),
    StandingApproval(ConnectionId),
    WorkSession(WorkSession),
    Person(Person),
    /// Where its URL is kept.
    Webhook(SecretId),
    Sso(Sso),
    Witness,
    /// A sink, an archive, a hold or a person's keys, which protect by being there.
    Present,
}

impl Subject {
    pub(super) fn protection(&self, within: &Configuration) -> Option<Protection> {
        Some(match self {
            Self::Connection(id) => Protection::Connection(Box::new(within.connection(*id)?.clone())),
            Self::Rule(id) => Protection::Rule(within.rules.iter().rfind(|rule| rule.id == *id)?.clone()),
            Self::Agent(id) => Protection::Agent(within.agents.get(id)?.agent.clone()),
            Self::Setting(name) => Protection::Setting(*name, within.settings.value(*name)),
            Self::Script(id) => Protection::StandingApproval(
                within.scripts.iter().find(|each| each.approval.id == *id)?.approval.connection,
            ),
            Self::WorkSession(id) => Protection::WorkSession(within.work_sessions.get(*id)?.session.clone()),
            Self::Person(name) => Protection::Person(within.people.named(name)?.person.clone()),
            Self::Webhook => Protection::Webhook(within.webhook?.url),
            Self::Keys(name) => (!within.people.named(name)?.keys.is_empty()).then_some(Protection::Present)?,
            Self::Witness(_) => self.item(within).map(|_| Protection::Witness)?,
            Self::Hold(_) | Self::Sink(_) | Self::Archive(_) => self.item(within).map(|_| Protection::Present)?,
            Self::Credentials(..) | Self::Secret(..) | Self::MetricsToken | Self::Authorities => return None,
            Self::Sso => Protection::Sso(Sso { client_secret: None, ..within.sso.clone()? }),
        })
    }
}

/// `within` is the configuration after the change.
pub(super) fn weakens(before: Option<Protection>, after: Option<Protection>, within: &Configuration) -> bool {
    use Protection as It;
    let has_safeguards = |id: &ConnectionId| within.has_safeguards(*id);
    let is_wide = |session: &WorkSession| {
        session.sudo.iter().any(|pattern| allows_anything(pattern) || session.connections.iter().any(has_safeguards))
    };
    match (before, after) {
        (Some(It::Connection(old)), Some(It::Connection(new))) => {
            let is_new_to = |known: &KnownPerson| known.keeps(&new.connection) && !known.keeps(&old.connection);
            within.people.all().iter().any(|known| known.person.role == Role::Approver && is_new_to(known))
                || is_weaker(&old.connection, &new.connection, within)
                || is_weaker_than_its_like(Some(&old), &new, within)
        }
        (None, Some(It::Connection(new))) => {
            let Connection { id, ref tags, .. } = new.connection;
            let plain = Connection::new(id, String::new(), String::new(), String::new(), 0, Login::Unset);
            is_weaker(&Connection { tags: tags.clone(), ..plain }, &new.connection, within)
                || is_weaker_than_its_like(None, &new, within)
        }
        (Some(It::Rule(removed)), None) => removed.effect != Effect::Allow,
        (None, Some(It::Rule(rule))) => {
            is_catch_all(&rule, within)
                || (rule.effect == Effect::Allow && within.reached_by(&rule).any(|id| within.has_safeguards(id)))
        }
        (None, Some(It::StandingApproval(connection))) => has_safeguards(&connection),
        (Some(It::WorkSession(old)), Some(It::WorkSession(new))) => {
            let grows = gains(&old.sudo, &new.sudo)
                || gains(&old.connections, &new.connections)
                || new.expires_at > old.expires_at;
            grows && is_wide(&new)
        }
        // One that an agent asked for was approved under those safeguards.
        (None, Some(It::WorkSession(new))) => new.from_call.is_none() && is_wide(&new),
        (Some(It::Agent(old)), Some(It::Agent(new))) => old.requires_work_session && !new.requires_work_session,
        (Some(It::Setting(name, old)), Some(It::Setting(_, new))) => is_laxer(name, &old, &new),
        (Some(It::Person(old)), Some(It::Person(new))) => {
            is_promotion(Some(&old), &new)
                || (old.totp.is_some() && new.totp.is_none())
                || (new.may_waive_work_session && !old.may_waive_work_session)
        }
        (None, Some(It::Person(new))) => {
            within.people.all().len() > 1 && (is_promotion(None, &new) || new.may_waive_work_session)
        }
        (Some(It::Webhook(old)), Some(It::Webhook(new))) => old != new,
        // Whoever runs the provider can be anyone whom its groups let in.
        (Some(It::Sso(old)), Some(It::Sso(new))) => old != new,
        (None, Some(It::Sso(_))) => true,
        // Any one witness lets a call run there, and the new one may be the admin's own.
        (None, Some(It::Witness)) => within.connections().any(|known| known.connection.witnessed),
        (Some(It::Present | It::Witness | It::Webhook(_)), None) => true,
        _ => false,
    }
}

/// Whether the event gives one person a way to act as another. `before` is the configuration that it met.
pub(super) fn opens_an_account(before: &Configuration, header: &Header, body: &Body) -> bool {
    let people = &before.people;
    let (by, known) = match body {
        Body::PersonSet(set) => {
            let known = people.named(&set.person.name);
            let account = |person: &Person| person.ways_in().1;
            // Also one's own, which would free the old account to become a second person.
            if known.is_some_and(|known| account(&known.person) != account(&set.person)) {
                return true;
            }
            (&set.by, known.filter(|known| known.person.password != set.person.password))
        }
        // With the token of another's agent, one could approve one's own calls.
        Body::AgentSet(AgentSet { by, agent }) => {
            let has_new_token = *by != Actor::gateway()
                && before.agents.get(&agent.id).is_none_or(|known| known.agent.token != agent.token);
            let bars_owners = |owner: &&KnownPerson| {
                before.connections().any(|it| it.connection.safeguards.no_self_approval && owner.keeps(&it.connection))
            };
            (by, people.named(&agent.owner).filter(bars_owners).filter(|_| has_new_token))
        }
        Body::KeyAdded(added) => (&added.by, people.named(&added.person).filter(|_| added.signed.is_none())),
        // Also one's own, since it is how whoever has the home would come to sign in their name.
        Body::KeysRemoved(removed) => return removed.signed.is_none(),
        Body::LinkIssued(link) => {
            (&link.by, link.person.as_ref().and_then(|name| people.named(name)).filter(|known| known.is_claimed()))
        }
        _ => return false,
    };
    known.is_some_and(|known| people.identify(by, header.seq).name != known.person.name)
}

/// Whether the person can decide, audit or administer something that they could not before.
pub(crate) fn is_promotion(old: Option<&Person>, new: &Person) -> bool {
    match old.filter(|old| !old.is_disabled_for_good()) {
        _ if new.is_disabled_for_good() || new.role == Role::Member => false,
        None => true,
        Some(old) if old.role != new.role => old.role != Role::Admin,
        Some(Person { given: old, .. }) => {
            let (given, is_approver) = (&new.given, new.role == Role::Approver);
            is_approver
                && !old.all
                && (given.all || gains(&old.connections, &given.connections) || gains(&old.tags, &given.tags))
        }
    }
}

fn gains<T: PartialEq>(old: &[T], new: &[T]) -> bool {
    new.iter().any(|item| !old.contains(item))
}

/// A host has many names, and its key tells that they are one. The authority may reach any account there.
fn is_same_account(one: &KnownConnection, other: &KnownConnection) -> bool {
    let has_same_key = one.trusted.iter().any(|key| !key.authority && other.trusted.contains(key));
    let (one, other) = (&one.connection, &other.connection);
    (one.user == other.user || other.login.each().contains(&Login::Authority))
        && (has_same_key || (one.host.eq_ignore_ascii_case(&other.host) && one.port == other.port))
}

/// Whether it has just come to lead to the account of a stricter connection, which would be a way round that.
fn is_weaker_than_its_like(old: Option<&KnownConnection>, new: &KnownConnection, within: &Configuration) -> bool {
    let others = within.connections_ever().values().filter(|other| other.connection.id != new.connection.id);
    let mut alike = others.filter(|other| {
        is_same_account(other, new)
            && !old.is_some_and(|old| old.connection.user == new.connection.user && is_same_account(other, old))
    });
    alike.any(|other| is_weaker(&other.connection, &new.connection, within))
}

fn is_weaker(old: &Connection, new: &Connection, within: &Configuration) -> bool {
    let loses = |(old, new): (u8, u8)| new < old;
    // Tags decide which rules reach it.
    let leaves_a_rule =
        |rule: &Rule| rule.effect != Effect::Allow && rule.scope.reaches(old) && !rule.scope.reaches(new);
    let enters_a_rule = |rule: &Rule| !rule.scope.reaches(old) && gets_round(rule, new, within);
    strictness(old).zip(strictness(new)).any(loses)
        || gains(&new.mask_patterns, &old.mask_patterns)
        || within.rules.iter().any(|rule| leaves_a_rule(rule) || enters_a_rule(rule))
}

/// A number for each of its protections. Higher is stricter.
fn strictness(connection: &Connection) -> impl Iterator<Item = u8> {
    let Connection { mode, masking_off, allow_inline_credentials, old_algorithms, personal, witnessed, .. } =
        *connection;
    let Safeguards { two_approvers, no_self_approval, sudo_totp, signed_approvals } = connection.safeguards;
    let switches = [
        two_approvers,
        no_self_approval,
        sudo_totp,
        signed_approvals,
        witnessed,
        personal,
        !masking_off,
        !allow_inline_credentials,
        !old_algorithms,
    ];
    let mode = match mode {
        Mode::Auto => 0,
        Mode::Ask => 1,
        Mode::Locked => 2,
    };
    let guards = Guard::ALL.iter().map(|guard| match connection.guard_level(*guard) {
        GuardLevel::Off => 0,
        GuardLevel::Ask => 1,
        GuardLevel::Deny => 2,
    });
    switches.map(u8::from).into_iter().chain([mode]).chain(guards)
}

/// A grant that an approver gives with an approval is part of their work.
fn is_catch_all(rule: &Rule, within: &Configuration) -> bool {
    let is_from_a_call = || within.made_from_calls.iter().any(|(_, made)| *made == MadeFromCall::Rule(rule.id));
    rule.effect == Effect::Allow && !is_from_a_call() && allows_anything(&rule.pattern)
}

/// Whether it lets calls run there past the connection's safeguards, or past approval altogether.
fn gets_round(rule: &Rule, connection: &Connection, within: &Configuration) -> bool {
    rule.effect == Effect::Allow
        && rule.scope.reaches(connection)
        && (connection.safeguards.any() || is_catch_all(rule, within))
}

fn is_laxer(name: Setting, old: &SettingValue, new: &SettingValue) -> bool {
    use Setting::*;
    let laxer = match name {
        RequireSignIn | RequireTotp | RequireSecondAdmin | RequireSso => Ordering::Less,
        RetentionDays | OutputRetentionDays | ExecStoredOutputLimitBytes | JobStoredOutputLimitBytes => Ordering::Less,
        SsoRecheckSec | SsoGraceSec | AccessTokenSec | SignInIdleSec | ArchiveIntervalSec | SinkHeartbeatSec => {
            Ordering::Greater
        }
        ApprovalWaitSec | ApprovalExpirySec | PurposeWaitSec | ScheduleGraceSec | ExecOutputLimitBytes | PublicUrl => {
            return false;
        }
        TerminalIdleSec | FreeSpaceReserveBytes | TransferUrlLifetimeSec | TransferMaxBytes => return false,
        AgentCallsPerMinute | AgentBytesPerMinute => return false,
    };
    match (old, new) {
        (SettingValue::Number(old), SettingValue::Number(new)) => new.cmp(old) == laxer,
        (SettingValue::Switch(old), SettingValue::Switch(new)) => new.cmp(old) == laxer,
        _ => false,
    }
}
