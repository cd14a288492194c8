//! Setting up single sign-on, and what it changes about managing people.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, GroupMapping, Person, PersonAtProvider, ProviderAccount, Role, Setting, SettingChanged, SettingValue, Sso,
    SsoSet, Time,
};
use sshledger_http::outbound;
use sshledger_identity::{
    Permission,
    oidc::{OidcError, Provider},
};
use sshledger_ledger::Secret;
use sshledger_projections::Configuration;

use super::{Operator, OperatorError, PersonChange, check_name};
use crate::sso::Confirmation;

const MOST_MAPPINGS: usize = 200;

/// With the same issuer, what is left out stays as it is. An empty secret or authority clears it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SsoChange {
    pub issuer: String,
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    pub groups_claim: Option<String>,
    pub scopes: Option<Vec<String>>,
    /// They take the place of what these groups were mapped to.
    #[serde(default)]
    pub groups: Vec<GroupMapping>,
    #[serde(default)]
    pub remove_groups: Vec<String>,
    pub authorities: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SsoView {
    pub issuer: String,
    pub client_id: String,
    pub has_client_secret: bool,
    /// To register at the provider.
    pub redirect_uri: String,
    pub groups_claim: String,
    pub groups: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SsoError {
    #[error(transparent)]
    Provider(#[from] OidcError),
    #[error("there is no single sign-on. Set it up with `sshledger sso set ISSUER --client-id ID`")]
    Unset,
    #[error("give the client id under which the provider knows the gateway")]
    NoClient,
    #[error("a provider can have {MOST_MAPPINGS} groups mapped. Give fewer")]
    TooManyGroups,
    #[error("the file of certificate authorities cannot be used: {0}")]
    Authorities(#[from] outbound::TlsError),
    #[error(
        "there must first be an admin of the gateway's own, as the way back in. Add one with `sshledger user add NAME`"
    )]
    NoOwnAdmin,
    #[error("requireSso would lock everyone out. First have an admin sign in through the provider")]
    NoAdminYet,
    #[error("that would lock everyone out while requireSso is on. Turn that off first")]
    Required,
    #[error("while requireSso is on, only an admin at the gateway's own machine can make a link")]
    LinkAtTheHome,
    #[error(
        "`{0}` comes through the provider, so their role and tags follow their groups, and they have no password or link. Change their groups there, or `sshledger sso set --group`"
    )]
    Managed(String),
    #[error("that account is `{0}` already. Disable them first")]
    Taken(String),
    #[error("`{0}` has an account at this provider, and stays that person. For another account, disable them")]
    Tied(String),
    #[error(
        "the provider decides who is an admin, so break-glass does not change it. End that, and ask a second admin"
    )]
    BreakGlass,
    #[error("this sign-in was not begun in this browser, or took too long. Try again")]
    OtherBrowser,
    #[error("the provider did not sign you in ({0}). Try again, or ask its admin")]
    Declined(String),
    #[error("none of your groups gives access here. The provider's claim `{claim}` has: [{}]. Ask an admin", .groups.join(", "))]
    NoGroup { account: Box<ProviderAccount>, claim: String, groups: Vec<String> },
    #[error("an {0} has every connection, so `{1}` takes no tags")]
    RoleWithoutTags(Role, String),
    #[error("the group `{0}` is not mapped. `sshledger sso show` lists those that are")]
    NotMapped(String),
    #[error("`{0}` is disabled here. Ask an admin")]
    Disabled(String),
}

impl Operator {
    pub fn sso(&self) -> Option<SsoView> {
        let configuration = self.configuration();
        let Sso { issuer, client_id, client_secret, groups_claim, groups, .. } = configuration.sso.clone()?;
        Some(SsoView {
            warnings: self.sso_warnings(&configuration, &groups),
            issuer,
            client_id,
            has_client_secret: client_secret.is_some(),
            redirect_uri: self.gateway.sso_redirect_uri(),
            groups_claim,
            groups: groups.iter().map(ToString::to_string).collect(),
        })
    }

    fn sso_warnings(&self, configuration: &Configuration, groups: &[GroupMapping]) -> Vec<String> {
        let people = configuration.people.all().iter().map(|known| &known.person).filter(|person| !person.disabled);
        let latest: Vec<_> =
            people.filter_map(|person| Some((&*person.name, self.gateway.confirmation(person)?))).collect();
        let overdue_after = 2 * configuration.settings.duration(Setting::SsoRecheckSec);
        let why = |last: &Confirmation| match (&last.groups, &last.refresh_token) {
            (None, _) => Some("they have yet to sign in through it"),
            (_, None) => Some("it gave no refresh token, which the client must be allowed"),
            _ => (Time::now().since(last.at) > overdue_after)
                .then_some("asking it fails, and the gateway's standard error says why"),
        };
        let mut unconfirmed: BTreeMap<_, Vec<_>> = BTreeMap::new();
        latest
            .iter()
            .filter_map(|(name, last)| Some((why(last)?, *name)))
            .for_each(|(why, name)| unconfirmed.entry(why).or_default().push(name));
        let about_people = unconfirmed.into_iter().map(|(why, names)| {
            format!("The provider does not confirm {}: {why}. They are suspended after ssoGraceSec.", names.join(", "))
        });
        let reaches_a_host = |mapping: &&GroupMapping| {
            let is_in_use = |tag: &String| {
                tag == GroupMapping::EVERY_CONNECTION
                    || configuration.connections().any(|known| known.connection.tags.contains(tag))
            };
            matches!(mapping.role, Role::Admin | Role::Auditor) || mapping.tags.iter().any(is_in_use)
        };
        let about_groups = groups
            .iter()
            .filter(|mapping| !reaches_a_host(mapping))
            .map(|mapping| format!("`{mapping}` gives no connection yet, since none has a tag that it names."));
        let no_groups = groups
            .is_empty()
            .then(|| "No group is mapped, so no one gets in. Map one, as in --group ops=admin.".into());
        about_people.chain(about_groups).chain(no_groups).collect()
    }

    /// The provider is tried first, so that a typing error shuts no one out.
    pub async fn set_sso(&self, given: SsoChange) -> Result<SsoView, OperatorError> {
        self.require(Permission::Administer)?;
        let (before, secrets) = (self.configuration(), &self.gateway.ledger.secrets);
        if before.people.admins().all(|admin| admin.provider.is_some()) {
            return Err(SsoError::NoOwnAdmin.into());
        } else if before.settings.is_on(Setting::RequireSecondAdmin) && self.has_break_glass() {
            return Err(SsoError::BreakGlass.into());
        }
        let issuer = given.issuer.trim().trim_end_matches("/.well-known/openid-configuration");
        let old = before.sso.as_ref().filter(|old| old.issuer.trim_end_matches('/') == issuer.trim_end_matches('/'));
        let filled = |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let authorities = filled(given.authorities.or(old.and_then(|old| old.authorities.clone())));
        let mut sso = Sso {
            issuer: issuer.into(),
            client_id: filled(given.client_id).or(old.map(|old| old.client_id.clone())).ok_or(SsoError::NoClient)?,
            client_secret: old.and_then(|old| old.client_secret).filter(|_| given.client_secret.is_none()),
            groups_claim: filled(given.groups_claim)
                .or(old.map(|old| old.groups_claim.clone()))
                .unwrap_or("groups".into()),
            scopes: given
                .scopes
                .or(old.map(|old| old.scopes.clone()))
                .into_iter()
                .flatten()
                .filter(|scope| !scope.is_empty())
                .collect(),
            groups: mappings(
                old.map(|old| old.groups.clone()).unwrap_or_default(),
                given.groups,
                &given.remove_groups,
            )?,
            authorities: authorities.as_deref().map(outbound::certificates_only).transpose().map_err(SsoError::from)?,
        };

        let new_secret = filled(given.client_secret.map(|secret| secret.expose().into())).map(Secret::from);
        let secret = sso.client_secret.map(|id| secrets.get(id)).transpose()?.or(new_secret.clone());
        let provider = match Provider::discover(sso.clone(), secret.clone()).await {
            Err(OidcError::OtherIssuer(own)) if own.trim_end_matches('/') == issuer.trim_end_matches('/') => {
                sso.issuer = own;
                Provider::discover(sso.clone(), secret).await
            }
            found => found,
        };
        provider.map_err(SsoError::from)?.test(&self.gateway.sso_redirect_uri()).await.map_err(SsoError::from)?;
        let mut change = self.change().await;
        sso.client_secret = new_secret.map(|secret| secrets.put(&secret)).transpose()?.or(sso.client_secret);
        change.commit(None, None, Body::SsoSet(SsoSet { by: self.by(), sso: Some(sso) })).await?;
        Ok(self.sso().ok_or(SsoError::Unset)?)
    }

    pub async fn test_sso(&self) -> Result<SsoView, OperatorError> {
        self.require(Permission::Administer)?;
        let provider = self.gateway.provider(&self.configuration()).await?;
        provider.test(&self.gateway.sso_redirect_uri()).await.map_err(SsoError::from)?;
        Ok(self.sso().ok_or(SsoError::Unset)?)
    }

    /// Its people are then suspended.
    pub async fn remove_sso(&self) -> Result<(), OperatorError> {
        let mut change = self.change().await;
        change.configuration.sso.as_ref().ok_or(SsoError::Unset)?;
        change.commit(None, None, Body::SsoSet(SsoSet { by: self.by(), sso: None })).await
    }

    /// Ties a person to the provider if the change asks for that, and refuses what the provider decides.
    pub(super) fn apply_provider(
        &self,
        configuration: &Configuration,
        person: &mut Person,
        given: &PersonChange,
    ) -> Result<(), OperatorError> {
        if let Some(subject) = given.sso_subject.as_deref().map(str::trim) {
            let issuer = configuration.sso.as_ref().ok_or(SsoError::Unset)?.issuer.clone();
            // A mistyped subject can be put right.
            let has_signed_in = self.gateway.confirmation(person).is_none_or(|last| last.groups.is_some());
            let account = ProviderAccount { issuer, subject: subject.into(), email: None };
            if let Some(other) =
                configuration.people.with_account(&account).filter(|other| !other.is_disabled_for_good())
            {
                return Err(SsoError::Taken(other.name.clone()).into());
            } else if configuration.people.admins().all(|admin| admin.provider.is_some() || admin.name == person.name) {
                return Err(SsoError::NoOwnAdmin.into());
            } else if has_signed_in && person.provider.as_ref().is_some_and(|at| at.account.issuer == account.issuer) {
                return Err(SsoError::Tied(person.name.clone()).into());
            }
            // Someone who had a password keeps working until they sign in. Anyone else must sign in first.
            let (at, suspended) =
                person.provider.take().map_or((Time::now(), None), |earlier| (Time(0), earlier.suspended));
            let confirmation =
                self.gateway.ledger.secrets.put(&Confirmation { at, groups: None, refresh_token: None })?;
            (person.password, person.provider) = (None, Some(PersonAtProvider { account, confirmation, suspended }));
        }
        let Some(at) = &mut person.provider else { return Ok(()) };
        let changes_tags = given.all_connections.is_some_and(|all| all != person.given.all)
            || given.add_tags.iter().any(|tag| !person.given.tags.contains(tag))
            || !given.remove_tags.is_empty();
        let enables = given.disabled == Some(false) && at.suspended.is_some();
        if given.password.is_some() || given.role.is_some_and(|role| role != person.role) || changes_tags || enables {
            return Err(SsoError::Managed(person.name.clone()).into());
        }
        at.suspended.take_if(|_| given.disabled == Some(true));
        Ok(())
    }

    pub(super) fn check_may_issue_link(
        &self,
        configuration: &Configuration,
        to: Option<&Person>,
    ) -> Result<(), SsoError> {
        match to.filter(|person| person.provider.is_some()) {
            Some(person) => Err(SsoError::Managed(person.name.clone())),
            None if configuration.settings.is_on(Setting::RequireSso) && !self.is_at_the_home() => {
                Err(SsoError::LinkAtTheHome)
            }
            None => Ok(()),
        }
    }
}

fn mappings(
    mut all: Vec<GroupMapping>,
    given: Vec<GroupMapping>,
    removed: &[String],
) -> Result<Vec<GroupMapping>, OperatorError> {
    if let Some(unknown) = removed.iter().find(|group| all.iter().all(|old| old.group != **group)) {
        return Err(SsoError::NotMapped(unknown.clone()).into());
    }
    for GroupMapping { group, role, tags } in &given {
        if matches!(role, Role::Admin | Role::Auditor) && !tags.is_empty() {
            return Err(SsoError::RoleWithoutTags(*role, group.clone()).into());
        }
        tags.iter().filter(|tag| *tag != GroupMapping::EVERY_CONNECTION).try_for_each(|tag| check_name("tag", tag))?;
    }
    all.retain(|old| !removed.contains(&old.group) && given.iter().all(|new| new.group != old.group));
    all.extend(given);
    if all.len() > MOST_MAPPINGS { Err(SsoError::TooManyGroups.into()) } else { Ok(all) }
}

pub(super) fn check_no_lockout(configuration: &Configuration, body: &Body) -> Result<(), SsoError> {
    match body {
        Body::SettingChanged(SettingChanged {
            name: Setting::RequireSso, value: SettingValue::Switch(true), ..
        }) if configuration.sso.is_none() || configuration.people.admins().all(|admin| admin.provider.is_none()) => {
            Err(SsoError::NoAdminYet)
        }
        Body::SsoSet(set)
            if configuration.settings.is_on(Setting::RequireSso)
                && set.sso.as_ref().map(|new| &new.issuer) != configuration.sso.as_ref().map(|old| &old.issuer) =>
        {
            Err(SsoError::Required)
        }
        _ => Ok(()),
    }
}
