//! Setting up single sign-on, and what it changes about managing people.

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, GroupMapping, Person, PersonAtProvider, ProviderAccount, Setting, SettingChanged, SettingValue, Sso, SsoSet,
    Time,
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
    pub groups: Option<Vec<GroupMapping>>,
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
    #[error("none of your groups gives access here. The provider's claim `{0}` has: [{groups}]. Ask an admin", groups = .1.join(", "))]
    NoGroup(String, Vec<String>),
    #[error("`{0}` is disabled here. Ask an admin")]
    Disabled(String),
}

impl Operator {
    pub fn sso(&self) -> Option<SsoView> {
        let configuration = self.configuration();
        let Sso { issuer, client_id, client_secret, groups_claim, groups, .. } = configuration.sso.clone()?;
        let people = configuration.people.all().iter().map(|known| &known.person).filter(|person| !person.disabled);
        let (with_token, unchecked): (Vec<_>, Vec<_>) = people
            .filter_map(|person| self.gateway.confirmation(person))
            .partition(|last| last.refresh_token.is_some());
        let overdue_after = 2 * configuration.settings.duration(Setting::SsoRecheckSec);
        let (unchecked, overdue) =
            (unchecked.len(), with_token.iter().filter(|last| Time::now().since(last.at) > overdue_after).count());
        let warnings = [
            groups.is_empty().then(|| "No group is mapped, so no one gets in. Map one, as in --group ops=admin.".into()),
            (overdue > 0).then(|| format!("The latest checks of {overdue} of its people have failed, and the gateway's standard error says why. They are suspended after ssoGraceSec.")),
(unchecked > 0).then(|| format!("The provider has given no refresh token for {unchecked} of its people. Their removal there takes up to ssoGraceSec to hold here, and they must sign in that often. Allow the client refresh tokens.")),
        ];
        Some(SsoView {
            issuer,
            client_id,
            has_client_secret: client_secret.is_some(),
            redirect_uri: self.gateway.sso_redirect_uri(),
            groups_claim,
            groups: groups.iter().map(ToString::to_string).collect(),
            warnings: warnings.into_iter().flatten().collect(),
        })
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
            groups: given.groups.or(old.map(|old| old.groups.clone())).unwrap_or_default(),
            authorities: authorities.as_deref().map(outbound::certificates_only).transpose().map_err(SsoError::from)?,
        };
        if sso.groups.len() > MOST_MAPPINGS {
            return Err(SsoError::TooManyGroups.into());
        }
        let mut tags =
            sso.groups.iter().flat_map(|mapping| &mapping.tags).filter(|tag| *tag != GroupMapping::EVERY_CONNECTION);
        tags.try_for_each(|tag| check_name("tag", tag))?;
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
            let account = ProviderAccount { issuer, subject: subject.into(), email: None };
            if let Some(other) =
                configuration.people.with_account(&account).filter(|other| !other.is_disabled_for_good())
            {
                return Err(SsoError::Taken(other.name.clone()).into());
            } else if configuration.people.admins().all(|admin| admin.provider.is_some() || admin.name == person.name) {
                return Err(SsoError::NoOwnAdmin.into());
            } else if person.provider.as_ref().is_some_and(|at| at.account.issuer == account.issuer) {
                return Err(SsoError::Tied(person.name.clone()).into());
            }
            // Someone who had a password keeps working until they sign in. One from an earlier provider stays suspended.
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
