//! People who come through the provider: signing them in, and keeping their role and their access as it has them.
//!
//! A refused refresh token may mean that someone was removed, or only that their session there has ended. So they are
//! suspended with their agents, and lose nothing for good.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use sshledger_events::{
    Actor, Body, Given, GroupMapping, Mismatch, Person, PersonAtProvider, PersonSet, ProviderAccount, Role, Setting,
    Sso, Time,
};
use sshledger_identity::{
    Visit, is_plain_name,
    oidc::{Attempt, Confirmed, Expected, OidcError, Provider},
};
use sshledger_ledger::{ConfigChange, Secret};
use sshledger_projections::Configuration;
use tokio::time::Instant;

use crate::{
    Gateway,
    operator::{OperatorError, SsoError},
};

pub const CALLBACK_PATH: &str = "/sso/callback";
const RECHECKS_AT_ONCE: usize = 8;
const DISCOVERY_KEPT: Duration = Duration::from_secs(5);
/// How long a start waits to hear who was removed while the gateway was stopped.
const FIRST_RECHECK: Duration = Duration::from_secs(10);
/// Of those that a person's groups give, the first is theirs.
const ROLES: [Role; 4] = [Role::Admin, Role::Approver, Role::Auditor, Role::Member];

/// The provider's latest answer about a person.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Confirmation {
    /// Zero where only a sign-in can confirm them.
    pub at: Time,
    /// None until they have signed in.
    pub groups: Option<Vec<String>>,
    pub refresh_token: Option<Secret>,
}

type Discovery = (Instant, Sso, Result<Arc<Provider>, OidcError>);

#[derive(Default)]
pub(crate) struct Discovered(tokio::sync::Mutex<Option<Discovery>>);

/// What the provider's redirect has.
#[derive(Default, Deserialize)]
pub struct Callback {
    pub state: Option<String>,
    code: Option<Secret>,
    iss: Option<String>,
    error: Option<String>,
}

pub enum Arrival {
    /// With the token of the new sign-in.
    SignedIn(Secret),
    /// The provider gave no refresh token, and may after it has asked the person.
    NeedsConsent,
}

impl Gateway {
    pub fn has_sso(&self) -> bool {
        self.ledger.configuration().sso.is_some()
    }

    /// Where to send a browser. It must keep `secret` to itself, and show it on its return.
    pub async fn begin_sso(&self, secret: &str, consent: bool) -> Result<String, OperatorError> {
        let provider = self.recent_provider(&self.ledger.configuration()).await?;
        Ok(provider.authorization_url(&self.sso_attempt(secret), consent).map_err(SsoError::from)?.into())
    }

    /// `secret` is the one that the browser kept.
    pub async fn finish_sso(
        &self,
        secret: &str,
        has_consented: bool,
        callback: Callback,
        visit: Visit,
    ) -> Result<Arrival, OperatorError> {
        // Any page can send a browser here, so that must not count against its address.
        let attempt = self.sso_attempt(secret);
        if secret.is_empty() || callback.state.as_ref() != Some(&attempt.state) {
            visit.address.inspect(|address| self.identity.count_unauthenticated(*address));
            return Err(SsoError::OtherBrowser.into());
        }
        self.identity.begin_sso(visit)?;
        let arrival = self.arrive(&attempt, has_consented, callback, visit).await;
        let (name, account, cause) = match &arrival {
            Ok(_) => {
                self.identity.end_sso(visit);
                return arrival;
            }
            Err(OperatorError::Sso(SsoError::NoGroup { account, .. })) => {
                (None, Some(ProviderAccount::clone(account)), Mismatch::Groups)
            }
            Err(OperatorError::Sso(SsoError::Disabled(name))) => (Some(&**name), None, Mismatch::Disabled),
            Err(_) => (None, None, Mismatch::Provider),
        };
        self.identity.failed_as(name, account, cause, visit).await;
        arrival
    }

    async fn arrive(
        &self,
        attempt: &Attempt,
        has_consented: bool,
        callback: Callback,
        visit: Visit,
    ) -> Result<Arrival, OperatorError> {
        let before = self.ledger.configuration();
        let sso = before.sso.as_ref().ok_or(SsoError::Unset)?;
        if callback.iss.is_some_and(|issuer| issuer != sso.issuer) {
            return Err(SsoError::from(OidcError::Token("it has another issuer")).into());
        }
        let said = || {
            callback
                .error
                .unwrap_or_default()
                .chars()
                .filter(|it| it.is_ascii_lowercase() || *it == '_')
                .take(64)
                .collect()
        };
        let code = callback.code.ok_or_else(|| SsoError::Declined(said()))?;
        let provider = self.recent_provider(&before).await?;
        let tokens = provider.redeem(code.expose(), attempt).await.map_err(SsoError::from)?;
        let confirmed = provider.confirm(&tokens, Expected::Nonce(&attempt.nonce)).await.map_err(SsoError::from)?;

        let mut change = self.ledger.change().await;
        if change.configuration.sso != before.sso {
            return Err(SsoError::OtherBrowser.into());
        }
        let known = change.configuration.people.with_account(&confirmed.account).cloned();
        let earlier = known.as_ref().and_then(|person| self.confirmation(person));
        let refresh_token = tokens.refresh_token.or(earlier.and_then(|earlier| earlier.refresh_token));
        let confirmation = Confirmation { at: Time::now(), groups: Some(confirmed.groups.clone()), refresh_token };
        let no_group = || SsoError::NoGroup {
            account: confirmed.account.clone().into(),
            claim: sso.groups_claim.clone(),
            groups: confirmed.groups.iter().take(20).cloned().collect(),
        };
        if let Some(person) = known.as_ref().filter(|person| person.is_disabled_for_good()) {
            return Err(SsoError::Disabled(person.name.clone()).into());
        } else if access(sso, &confirmed.groups).is_none() {
            if let Some(person) = known {
                self.settle(&mut change, person, Some(confirmation)).await?;
            }
            return Err(no_group().into());
        } else if confirmation.refresh_token.is_none() && provider.offers_refresh_tokens() && !has_consented {
            return Ok(Arrival::NeedsConsent);
        }
        let mut person =
            known.unwrap_or_else(|| Person::new(free_name(&change.configuration, &confirmed), Role::Member));
        let stored =
            person.provider.map_or_else(|| self.ledger.secrets.put(&confirmation), |at| Ok(at.confirmation))?;
        person.provider = Some(PersonAtProvider { account: confirmed.account, confirmation: stored, suspended: None });
        let person = self.settle(&mut change, person, Some(confirmation)).await?;
        Ok(Arrival::SignedIn(self.identity.sign_in_confirmed(&mut change, &person, visit).await?))
    }

    /// Keeps the confirmation, and makes the person what it says. Without one, the provider has refused them.
    async fn settle(
        &self,
        change: &mut ConfigChange<'_>,
        mut person: Person,
        confirmation: Option<Confirmation>,
    ) -> Result<Person, OperatorError> {
        let (configuration, Some(mut at)) = (Arc::clone(&change.configuration), person.provider.clone()) else {
            return Ok(person);
        };
        let refused = Confirmation { at: Time(0), groups: Some(Vec::new()), refresh_token: None };
        self.ledger.secrets.put_as(at.confirmation, confirmation.as_ref().unwrap_or(&refused))?;
        let sso = configuration.sso.as_ref().filter(|sso| sso.issuer == at.account.issuer);
        let grace = configuration.settings.duration(Setting::SsoGraceSec);
        at.suspended = match (sso, confirmation) {
            (None, _) => Some("their provider is no longer the gateway's"),
            (_, Some(Confirmation { at: Time(0), groups: None, .. })) => {
                Some("they have yet to sign in through the provider")
            }
            (_, None | Some(Confirmation { at: Time(0), .. })) => {
                Some("the provider has ended their session, or removed them")
            }
            (_, Some(last)) if Time::now().since(last.at) > grace => {
                Some("the provider has not confirmed them for too long")
            }
            (_, Some(Confirmation { groups: None, .. })) => None,
            (Some(sso), Some(Confirmation { groups: Some(groups), .. })) => match access(sso, &groups) {
                None => Some("none of their groups gives access"),
                Some((role, mut given)) => {
                    // Those that an admin named were for the old role.
                    given.connections = if role == person.role { person.given.connections } else { Vec::new() };
                    (person.role, person.given) = (role, given);
                    None
                }
            },
        }
        .map(Into::into);
        (person.disabled, person.provider) = (at.suspended.is_some(), Some(at));
        if configuration.people.named(&person.name).is_none_or(|known| known.person != person) {
            self.commit_own(change, None, Body::PersonSet(PersonSet { by: Actor::gateway(), person: person.clone() }))
                .await?;
        }
        Ok(person)
    }

    pub(crate) async fn start_rechecking(self: &Arc<Self>) {
        let (gateway, (done, first)) = (Arc::clone(self), tokio::sync::oneshot::channel());
        let closing = self.tasks.closing.clone();
        self.tasks.spawn(async move { closing.run_until_cancelled(gateway.keep_rechecking(done)).await });
        let _ = tokio::time::timeout(FIRST_RECHECK, first).await;
    }

    async fn keep_rechecking(&self, first: tokio::sync::oneshot::Sender<()>) {
        let (mut changes, mut first) = (self.ledger.configuration_changes(), Some(first));
        let terms = |it: &Configuration| {
            (it.sso.clone(), [Setting::SsoRecheckSec, Setting::SsoGraceSec].map(|name| it.settings.duration(name)))
        };
        loop {
            let (configuration, began) = (self.ledger.configuration(), Instant::now());
            self.recheck_all(&configuration).await;
            drop(first.take());
            let (before, due) =
                (terms(&configuration), began + configuration.settings.duration(Setting::SsoRecheckSec));
            drop(configuration);
            while terms(&self.ledger.configuration()) == before
                && matches!(tokio::time::timeout_at(due, changes.changed()).await, Ok(Ok(())))
            {}
        }
    }

    async fn recheck_all(&self, configuration: &Configuration) {
        let people = configuration.people.all().iter().map(|known| &known.person);
        let people: Vec<_> =
            people.filter(|person| person.provider.is_some() && !person.is_disabled_for_good()).collect();
        if people.is_empty() {
            return;
        }
        let provider = self.provider(configuration).await;
        if let (Err(error), Some(_)) = (&provider, &configuration.sso) {
            tracing::warn!("people's access cannot be checked: {error}");
        }
        let mut checks = Vec::new();
        for person in people {
            let is_its_own = configuration
                .sso
                .as_ref()
                .zip(person.provider.as_ref())
                .is_some_and(|(sso, at)| sso.issuer == at.account.issuer);
            checks.push(self.recheck(person, provider.as_ref().ok().filter(|_| is_its_own)));
        }
        for error in stream::iter(checks)
            .buffer_unordered(RECHECKS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            tracing::warn!("a person's access cannot be checked: {error}");
        }
    }

    async fn recheck(&self, person: &Person, provider: Option<&Provider>) -> Result<(), OperatorError> {
        let before = self.confirmation(person);
        let (mut latest, mut trouble) = (before.clone(), None);
        if let (Some(provider), Some(at), Some(last)) = (provider, &person.provider, &mut latest)
            && let Some(token) = last.refresh_token.clone()
        {
            let asking = async {
                let tokens = provider.refresh(&token).await?;
                // The old one may be spent, whatever comes of the rest.
                last.refresh_token = tokens.refresh_token.clone().or(Some(token));
                let change = self.ledger.change().await;
                if self.confirmation(person).is_some_and(|stored| stored.at == last.at) {
                    // It is stored again below, where a failure is told.
                    let _ = self.ledger.secrets.put_as(at.confirmation, last);
                }
                drop(change);
                let confirmed = provider.confirm(&tokens, Expected::Subject(&at.account.subject)).await?;
                (last.at, last.groups) = (Time::now(), Some(confirmed.groups));
                Ok(())
            };
            trouble = asking.await.err();
        }
        latest.take_if(|_| trouble.take_if(|error| matches!(error, OidcError::Refused)).is_some());
        let mut change = self.ledger.change().await;
        let now = change.configuration.people.named(&person.name).map(|known| known.person.clone());
        // A sign-in meanwhile is the later word.
        let is_current = |now: &Person| {
            !now.is_disabled_for_good() && self.confirmation(now).map(|it| it.at) == before.as_ref().map(|it| it.at)
        };
        if let Some(now) = now.filter(is_current) {
            self.settle(&mut change, now, latest).await?;
        }
        trouble.map_or(Ok(()), |error| Err(SsoError::from(error).into()))
    }

    pub(crate) fn confirmation(&self, person: &Person) -> Option<Confirmation> {
        self.ledger.secrets.read(person.provider.as_ref()?.confirmation).ok()
    }

    pub(crate) async fn provider(&self, configuration: &Configuration) -> Result<Provider, OperatorError> {
        let sso = configuration.sso.clone().ok_or(SsoError::Unset)?;
        let secret = sso.client_secret.map(|id| self.ledger.secrets.get(id)).transpose()?;
        Ok(Provider::discover(sso, secret).await.map_err(SsoError::from)?)
    }

    pub fn sso_redirect_uri(&self) -> String {
        format!("{}{CALLBACK_PATH}", self.engine.endpoint.console_url())
    }

    /// All of it follows from the browser's secret, so a stranger who begins to sign in costs no memory.
    fn sso_attempt(&self, secret: &str) -> Attempt {
        let derive = |purpose| self.ledger.secrets.keyed_hash(&(purpose, secret)).to_string();
        let [state, nonce, verifier] = ["sso state", "sso nonce", "sso verifier"].map(derive);
        Attempt { redirect_uri: self.sso_redirect_uri(), state, nonce, verifier }
    }

    /// Anyone can begin to sign in, and that must not load the provider.
    async fn recent_provider(&self, configuration: &Configuration) -> Result<Arc<Provider>, OperatorError> {
        let (sso, mut latest) = (configuration.sso.as_ref().ok_or(SsoError::Unset)?, self.discovered.0.lock().await);
        let found = match &*latest {
            Some((at, of, found)) if of == sso && at.elapsed() < DISCOVERY_KEPT => found.clone(),
            _ => {
                let secret = sso.client_secret.map(|id| self.ledger.secrets.get(id)).transpose()?;
                let found = Provider::discover(sso.clone(), secret).await.map(Arc::new);
                latest.insert((Instant::now(), sso.clone(), found)).2.clone()
            }
        };
        Ok(found.map_err(SsoError::from)?)
    }
}

/// Only the mappings to their role give connections, so that a member's do not become an approver's.
fn access(sso: &Sso, groups: &[String]) -> Option<(Role, Given)> {
    let own = || sso.groups.iter().filter(|mapping| groups.contains(&mapping.group));
    let role = ROLES.into_iter().find(|role| own().any(|mapping| mapping.role == *role))?;
    let mut tags: std::collections::BTreeSet<_> =
        own().filter(|mapping| mapping.role == role).flat_map(|mapping| mapping.tags.clone()).collect();
    let all = tags.remove(GroupMapping::EVERY_CONNECTION);
    Some((role, Given { all, connections: Vec::new(), tags: tags.into_iter().collect() }))
}

/// It is only what the log calls them. No name or address leads to an existing person.
fn free_name(configuration: &Configuration, Confirmed { account, user_name, .. }: &Confirmed) -> String {
    let plain = |text: &String| {
        let letters = text.chars().map(|letter| if is_plain_name(&format!("a{letter}")) { letter } else { '-' });
        Some(letters.skip_while(|letter| !letter.is_ascii_alphanumeric()).take(56).collect::<String>())
            .filter(|name| !name.is_empty())
    };
    let base = user_name
        .iter()
        .chain(&account.email)
        .chain([&account.subject])
        .find_map(plain)
        .unwrap_or_else(|| "person".into());
    let is_free = |name: &String| {
        configuration.people.named(name).is_none() && !name.eq_ignore_ascii_case(&Actor::gateway().name)
    };
    (1..)
        .map(|number| if number == 1 { base.clone() } else { format!("{base}-{number}") })
        .find(is_free)
        .unwrap_or(base)
}
