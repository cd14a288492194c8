//! Adding and changing people, and the links with which they first sign in.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, Changed, Given, LinkIssued, Person, PersonId, PersonSet, PersonalKey, ProviderAccount, Role, Setting,
    SettingChanged, SettingValue, Time,
};
use sshledger_identity::{IdentityError, Permission};
use sshledger_ledger::Secret;
use sshledger_projections::{Configuration, KnownPerson};
use sshledger_replay::query::LookupError;

use super::{Change, Operator, OperatorError, OversightError, check_name, find_connection};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);
const LINK_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PersonChange {
    pub role: Option<Role>,
    pub all_connections: Option<bool>,
    pub add_connections: Vec<String>,
    pub remove_connections: Vec<String>,
    pub add_tags: Vec<String>,
    pub remove_tags: Vec<String>,
    /// Disabling also revokes their agents and ends their sign-ins.
    pub disabled: Option<bool>,
    pub password: Option<Secret>,
    /// From now on they are this account at the provider.
    #[serde(default)]
    pub sso_subject: Option<String>,
    #[serde(default)]
    pub may_waive_work_session: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersonView {
    pub id: PersonId,
    pub name: String,
    pub role: Role,
    pub disabled: bool,
    pub all_connections: bool,
    pub connections: Vec<String>,
    pub tags: Vec<String>,
    pub has_password: bool,
    pub has_totp: bool,
    /// At the provider.
    pub account: Option<ProviderAccount>,
    /// Why they are disabled until the provider confirms them.
    pub suspended: Option<String>,
    pub may_waive_work_session: bool,
    /// With any, each of their approvals is signed.
    #[serde(default)]
    pub keys: Vec<PersonalKey>,
    pub added_at: Time,
    pub signed_in_at: Option<Time>,
    /// Their sign-in link, only when it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Secret>,
    /// What the person who made a change must know of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkView {
    /// None while there are no people.
    pub name: Option<String>,
    pub url: Secret,
    pub expires_at: Time,
}

impl PersonView {
    pub fn new(configuration: &Configuration, known: &KnownPerson) -> Self {
        let Person { name, role, given, password, totp, disabled, .. } = known.person.clone();
        let connections = given.connections.iter().filter_map(|id| configuration.connection(*id));
        Self {
            id: known.person.id(),
            name,
            role,
            disabled,
            all_connections: given.all || matches!(role, Role::Admin | Role::Auditor),
            connections: connections.map(|known| known.connection.name.clone()).collect(),
            tags: given.tags,
            has_password: password.is_some(),
            has_totp: totp.is_some(),
            account: known.person.provider.as_ref().map(|at| at.account.clone()),
            suspended: known.person.suspension().map(Into::into),
            may_waive_work_session: known.person.may_waive_work_session || role == Role::Admin,
            keys: known.keys.clone(),
            added_at: known.added_at,
            signed_in_at: known.signed_in_at,
            url: None,
            warnings: Vec::new(),
        }
    }
}

impl Operator {
    pub fn account(&self) -> Result<PersonView, OperatorError> {
        let configuration = self.configuration();
        Ok(PersonView::new(&configuration, self.known(&configuration).ok_or(IdentityError::SignedOut)?))
    }

    /// Oldest first. Whoever may not audit sees only themselves.
    pub fn people(&self) -> Vec<PersonView> {
        let (configuration, all, own) = (self.configuration(), self.may(Permission::Audit), self.name());
        let seen = configuration.people.all().iter().filter(|known| all || known.person.name == own);
        seen.map(|known| PersonView::new(&configuration, known)).collect()
    }

    /// The first person is an admin. Anyone who is given no password gets a link.
    pub async fn add_person(&self, name: &str, given: PersonChange) -> Result<PersonView, OperatorError> {
        let mut change = self.change().await;
        check_name("name", name)?;
        if change.configuration.people.named(name).is_some() {
            return Err(OperatorError::Exists { kind: "user", name: name.into() });
        }
        let role = if change.configuration.people.all().is_empty() { Role::Admin } else { Role::Member };
        if given.password.is_none() && given.sso_subject.is_none() {
            self.check_may_issue_link(&change.configuration, None)?;
        }
        let view = self.set_person(&mut change, Person::new(name.into(), role), given).await?;
        if view.has_password || view.account.is_some() { Ok(view) } else { self.with_link(&mut change, view).await }
    }

    pub async fn edit_person(&self, name: &str, given: PersonChange) -> Result<PersonView, OperatorError> {
        let mut change = self.change().await;
        let person = find_person(&change.configuration, name)?.person.clone();
        let tied = given
            .sso_subject
            .is_some()
            .then(|| "They now sign in through the provider alone, and must do so within ssoGraceSec.".to_owned());
        let edited = self.set_person(&mut change, person, given).await?;
        Ok(PersonView { warnings: tied.into_iter().chain(self.conclude(change).await?).collect(), ..edited })
    }

    /// For a person who has lost their means of signing in: forgets their password, TOTP and keys, and gives a link.
    pub async fn reset_person(&self, name: &str) -> Result<PersonView, OperatorError> {
        let mut change = self.change().await;
        let person = enabled(find_person(&change.configuration, name)?)?.clone();
        if person.provider.is_none() {
            self.check_may_issue_link(&change.configuration, None)?;
        }
        let keys = self.reset_of(find_person(&change.configuration, name)?);
        let view = self.commit_person(&mut change, Person { password: None, totp: None, ..person }, keys).await?;
        if view.account.is_some() { Ok(view) } else { self.with_link(&mut change, view).await }
    }

    /// Without a name it is for the operator themselves, or while there are no people, for the first.
    pub async fn issue_link(&self, name: Option<&str>) -> Result<LinkView, OperatorError> {
        let mut change = self.change().await;
        let known = name.map(|name| find_person(&change.configuration, name)).transpose()?;
        let person = known.or(self.known(&change.configuration)).map(enabled).transpose()?;
        self.check_may_issue_link(&change.configuration, person)?;
        let name = person.map(|person| person.name.clone());
        self.commit_link(&mut change, name).await
    }

    /// None once there is a person, or while an earlier link still holds.
    pub async fn first_link(&self) -> Result<Option<LinkView>, OperatorError> {
        let people = &self.configuration().people;
        let needed = people.all().is_empty() && people.links(Time::now()).next().is_none();
        if needed { self.issue_link(None).await.map(Some) } else { Ok(None) }
    }

    async fn with_link(&self, change: &mut Change<'_>, view: PersonView) -> Result<PersonView, OperatorError> {
        Ok(PersonView { url: Some(self.commit_link(change, Some(view.name.clone())).await?.url), ..view })
    }

    async fn commit_link(&self, change: &mut Change<'_>, name: Option<String>) -> Result<LinkView, OperatorError> {
        let token = hex::encode(rand::random::<[u8; 24]>());
        let (link, expires_at) = (self.gateway.identity.link_digest(&token), Time::now().plus(LINK_LIFETIME));
        let issued = LinkIssued { by: self.by(), person: name.clone(), link, expires_at };
        change.commit(None, None, Body::LinkIssued(issued)).await?;
        Ok(LinkView {
            name,
            url: format!("{}/link/{token}", self.gateway.engine.endpoint.console_url()).into(),
            expires_at,
        })
    }

    async fn set_person(
        &self,
        change: &mut Change<'_>,
        mut person: Person,
        given: PersonChange,
    ) -> Result<PersonView, OperatorError> {
        self.apply_provider(&change.configuration, &mut person, &given)?;
        person.may_waive_work_session = given.may_waive_work_session.unwrap_or(person.may_waive_work_session);
        person.role = given.role.unwrap_or(person.role);
        person.disabled = given.disabled.unwrap_or(person.disabled);
        give(&change.configuration, &mut person.given, &given)?;
        check_an_admin_remains(&change.configuration, &person)?;
        if let Some(password) = given.password {
            person.password = Some(self.gateway.identity.store_password(password).await?);
        }
        // The agents first: a crash in between must not leave a disabled person's agents at work.
        let agents = change.configuration.agents.values().filter(|known| known.revoked_at.is_none());
        let lost = agents.filter(|known| person.is_disabled_for_good() && known.agent.owner == person.name);
        for agent in lost.map(|known| known.agent.id).collect::<Vec<_>>() {
            change.commit(None, Some(agent), Body::AgentRevoked(Changed { by: self.by() })).await?;
        }
        // The person's own credentials go with them, and are needed to end their jobs.
        if change
            .configuration
            .connections()
            .any(|known| change.configuration.people.account(&person.name, known.connection.id).is_some())
        {
            let _ = tokio::time::timeout(CANCEL_TIMEOUT, self.cancel_all(change.cancelled.clone())).await;
        }
        self.commit_person(change, person, None).await
    }

    /// `also` is recorded with it.
    pub(super) async fn commit_person(
        &self,
        change: &mut Change<'_>,
        person: Person,
        also: Option<Body>,
    ) -> Result<PersonView, OperatorError> {
        let name = person.name.clone();
        let with_password: Vec<_> =
            change.configuration.people.admins().filter(|admin| admin.password.is_some()).collect();
        let keeps_one = person.role == Role::Admin && !person.disabled && person.password.is_some();
        if self.gateway.ledger.secrets.is_protected()
            && !keeps_one
            && matches!(with_password[..], [only] if only.id == person.id)
        {
            return Err(OperatorError::OnlyPassword(name));
        }
        let events = [Body::PersonSet(PersonSet { by: self.by(), person })].into_iter().chain(also);
        change.commit_all(events.map(|body| (Default::default(), body)).collect()).await?;
        Ok(PersonView::new(&change.configuration, find_person(&change.configuration, &name)?))
    }
}

pub(super) fn find_person<'a>(configuration: &'a Configuration, name: &str) -> Result<&'a KnownPerson, OperatorError> {
    configuration
        .people
        .named(name)
        .ok_or_else(|| OperatorError::from(LookupError::NotFound { kind: "user", wanted: name.into() }))
}

pub(super) fn enabled(known: &KnownPerson) -> Result<&Person, OperatorError> {
    if known.person.disabled { Err(OperatorError::Disabled(known.person.name.clone())) } else { Ok(&known.person) }
}

fn give(configuration: &Configuration, given: &mut Given, change: &PersonChange) -> Result<(), OperatorError> {
    let ids = |names: &[String]| -> Result<Vec<_>, OperatorError> {
        names.iter().map(|name| Ok(find_connection(configuration, name)?.connection.id)).collect()
    };
    let removed = ids(&change.remove_connections)?;
    change.add_tags.iter().try_for_each(|tag| check_name("tag", tag))?;
    given.all = change.all_connections.unwrap_or(given.all);
    given.connections.extend(ids(&change.add_connections)?);
    given.connections.retain(|id| !removed.contains(id));
    given.connections.sort();
    given.connections.dedup();
    given.tags.extend(change.add_tags.iter().map(|tag| tag.to_ascii_lowercase()));
    given.tags.retain(|tag| !change.remove_tags.iter().any(|removed| removed.eq_ignore_ascii_case(tag)));
    given.tags.sort();
    given.tags.dedup();
    Ok(())
}

pub(super) fn check_no_lockout(
    configuration: &Configuration,
    body: &Body,
    is_protected: bool,
) -> Result<(), OperatorError> {
    if let Body::SettingChanged(SettingChanged {
        name: Setting::RequireSecondAdmin,
        value: SettingValue::Switch(true),
        ..
    }) = body
        && configuration.people.admins().count() < 2
    {
        return Err(OversightError::OneAdmin.into());
    }
    let Body::SettingChanged(SettingChanged { name: Setting::RequireSignIn, value, .. }) = body else { return Ok(()) };
    if is_protected && *value != SettingValue::Switch(true) {
        return Err(OperatorError::Protected);
    }
    let locks =
        *value == SettingValue::Switch(true) && configuration.people.admins().all(|admin| admin.password.is_none());
    if locks { Err(IdentityError::NoAdminPassword.into()) } else { Ok(()) }
}

fn check_an_admin_remains(configuration: &Configuration, changed: &Person) -> Result<(), OperatorError> {
    let needs_password = configuration.settings.is_on(Setting::RequireSignIn);
    // One of the gateway's own is the way back in when the provider fails.
    let mut others =
        configuration.people.admins().filter(|admin| admin.name != changed.name && admin.provider.is_none());
    let remains = (changed.role == Role::Admin && !changed.disabled)
        || others.any(|admin| admin.password.is_some() || !needs_password);
    let was_needed = configuration.people.admins().next().is_none()
        || configuration.people.admins().any(|admin| admin.name == changed.name);
    if remains || !was_needed { Ok(()) } else { Err(OperatorError::LastAdmin) }
}
