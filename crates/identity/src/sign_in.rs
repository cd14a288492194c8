//! Becoming an operator: by a link, by a password, or by the token of an earlier sign-in.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Actor, Body, CodeUsed, Digest, Labels, Mismatch, Person, PersonSet, ProviderAccount, Role, Setting, SettingChanged,
    SettingValue, SignInChanged, SignInFailed, SignInMethod, SignedIn, Time,
};
use sshledger_ledger::Entry;
use sshledger_ledger::{ConfigChange, HashParameters, PasswordHash, Secret};
use sshledger_projections::Configuration;

use crate::{
    Identity, IdentityError, Principal,
    attempts::{Counter, Counters},
    is_plain_name, passwords,
    permission::Proof,
};

/// Unlike an agent's, so that neither can pass for the other.
const TOKEN_PREFIX: &str = "sshlp_";
/// A sign-in in use is renewed this many times within its idle time, at most.
const RENEWALS: u32 = 8;

/// Where someone comes from.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    /// `console`, `remote` or `cli`.
    pub via: &'static str,
    /// None on the control socket.
    pub address: Option<IpAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInAttempt {
    pub name: String,
    pub password: Secret,
    pub code: Option<Secret>,
}

/// What the holder of a link is asked for.
pub struct Invitation {
    /// None for the first person, who chooses their name.
    pub person: Option<Person>,
    pub offers_require_sign_in: bool,
    pub needs_password: bool,
    pub offers_a_password: bool,
}

#[derive(Default)]
pub struct Acceptance {
    pub name: String,
    pub password: Option<Secret>,
    pub code: Option<Secret>,
    pub require_sign_in: bool,
}

impl Visit {
    pub(crate) fn address(self) -> String {
        self.address.map_or_else(|| "local".into(), |address| address.to_string())
    }

    /// The attempts at this door that count against `name` and the address.
    pub(crate) fn counters(self, name: Option<Counter>) -> Counters {
        Counters { door: self.via, counters: name.into_iter().chain(self.address.map(Counter::address)).collect() }
    }
}

impl Identity {
    /// The person whose sign-in this token is, unless that has ended. Only what they `attend` keeps it alive.
    pub fn principal_for(self: &Arc<Self>, token: &str, visit: Visit, attend: bool) -> Option<Principal> {
        let (sign_in, now) = (self.sign_in_digest(token.strip_prefix(TOKEN_PREFIX)?), Time::now());
        let mut guard = self.ledger.lock();
        let configuration = Arc::clone(&guard.state().configuration);
        let idle = configuration.settings.duration(Setting::SignInIdleSec);
        let mut people = configuration.people.all().iter();
        let (known, renewed_at) =
            people.find_map(|known| Some((known, known.sign_in(sign_in, idle, now)?.renewed_at)))?;
        let actor = Actor::signed_in(&known.person, visit.via);
        if attend && now.since(renewed_at) > idle / RENEWALS {
            // If the log has failed, people can still look at why.
            let _ = guard.record(Labels::default(), Entry::SignInRenewed(SignInChanged { by: actor.clone(), sign_in }));
        }
        Some(Principal { identity: Arc::clone(self), actor, proof: Proof::SignIn(sign_in), address: visit.address })
    }

    /// Gives the token of a new sign-in.
    pub async fn sign_in(self: &Arc<Self>, given: SignInAttempt, visit: Visit) -> Result<Secret, IdentityError> {
        self.check_takes_passwords()?;
        let person = self.check_password(&given.name, given.password, visit).await?;
        let mut change = self.ledger.change().await;
        if change.configuration.people.active(&person.name).is_none_or(|known| known.person != person) {
            return Err(IdentityError::WrongCredentials);
        }
        if person.totp.is_some() {
            self.spend_code(&person.name, given.code.as_ref(), visit).await?;
        }
        self.begin_sign_in(&mut change, &person, SignInMethod::Password, visit).await
    }

    pub(crate) fn check_takes_passwords(&self) -> Result<(), IdentityError> {
        if self.ledger.configuration().settings.is_on(Setting::RequireSso) {
            Err(IdentityError::SsoOnly)
        } else {
            Ok(())
        }
    }

    /// Before the provider is asked. It counts as a failure until [`Self::end_sso`].
    pub fn begin_sso(&self, visit: Visit) -> Result<(), IdentityError> {
        self.begin_attempt(&visit.counters(None))
    }

    pub fn end_sso(&self, visit: Visit) {
        self.attempts.succeeded(&visit.counters(None));
    }

    /// Gives the token of a new sign-in, for a person whom the provider has just confirmed.
    pub async fn sign_in_confirmed(
        &self,
        change: &mut ConfigChange<'_>,
        person: &Person,
        visit: Visit,
    ) -> Result<Secret, IdentityError> {
        self.begin_sign_in(change, person, SignInMethod::Sso, visit).await
    }

    /// Looks at a link without using it up, as a mail scanner would.
    pub fn invitation(&self, token: &str) -> Option<Invitation> {
        invitation(&self.ledger.configuration(), self.link_digest(token))
    }

    /// Uses up a link, and gives the token of a new sign-in. The link stays good if what came with it is refused.
    pub async fn accept(
        self: &Arc<Self>,
        token: &str,
        given: Acceptance,
        visit: Visit,
    ) -> Result<Secret, IdentityError> {
        let mut change = self.ledger.change().await;
        let Some(invitation) = invitation(&change.configuration, self.link_digest(token)) else {
            self.begin_attempt(&visit.counters(None))?;
            return Err(self.failed(None, Mismatch::Link, visit).await);
        };
        let requires = given.require_sign_in && invitation.offers_require_sign_in;
        let mut person =
            invitation.person.clone().unwrap_or_else(|| Person::new(given.name.trim().into(), Role::Admin));
        if !is_plain_name(&person.name) {
            return Err(IdentityError::InvalidName(person.name));
        }
        if person.totp.is_some() {
            self.spend_code(&person.name, given.code.as_ref(), visit).await?;
        }
        match given.password {
            Some(password) => person.password = Some(self.store_password(password).await?),
            None if invitation.needs_password => return Err(IdentityError::PasswordLength),
            None if requires && person.password.is_none() => return Err(IdentityError::NoAdminPassword),
            None => {}
        }
        let by = Actor::signed_in(&person, visit.via);
        if invitation.person.as_ref() != Some(&person) {
            change.commit(Body::PersonSet(PersonSet { by: by.clone(), person: person.clone() })).await?;
        }
        if requires {
            let changed = SettingChanged { by, name: Setting::RequireSignIn, value: SettingValue::Switch(true) };
            change.commit(Body::SettingChanged(changed)).await?;
        }
        self.begin_sign_in(&mut change, &person, SignInMethod::Link, visit).await
    }

    pub(crate) async fn begin_sign_in(
        &self,
        change: &mut ConfigChange<'_>,
        person: &Person,
        method: SignInMethod,
        visit: Visit,
    ) -> Result<Secret, IdentityError> {
        if method != SignInMethod::Sso && person.provider.is_some() {
            return Err(IdentityError::AtProvider(person.name.clone()));
        } else if matches!(method, SignInMethod::Password | SignInMethod::Passkey) {
            self.check_takes_passwords()?;
        }
        let token = hex::encode(rand::random::<[u8; 32]>());
        let sign_in = self.sign_in_digest(&token);
        let signed_in = SignedIn {
            by: Actor::signed_in(person, visit.via),
            sign_in,
            by_link: method == SignInMethod::Link,
            by_passkey: method == SignInMethod::Passkey,
            account: person.provider.as_ref().map(|at| at.account.clone()),
            address: visit.address(),
        };
        change.commit(Body::SignedIn(signed_in)).await?;
        Ok(format!("{TOKEN_PREFIX}{token}").into())
    }

    pub(crate) async fn check_password(
        &self,
        name: &str,
        given: Secret,
        visit: Visit,
    ) -> Result<Person, IdentityError> {
        self.check_proof(name, |stored| passwords::is_password(stored, given), visit).await
    }

    /// `proves` says whether the caller has shown that it knows the password with this hash.
    pub(crate) async fn check_proof<F: Future<Output = bool>>(
        &self,
        name: &str,
        proves: impl FnOnce(PasswordHash) -> F,
        visit: Visit,
    ) -> Result<Person, IdentityError> {
        let counters = visit.counters(Some(Counter::name(name)));
        self.begin_attempt(&counters)?;
        let person = self.ledger.configuration().people.named(name).map(|known| known.person.clone());
        let stored = person.as_ref().filter(|person| !person.disabled).and_then(|person| person.password);
        match (proves(self.stored_hash(stored)?).await, person) {
            (true, Some(person)) => {
                self.attempts.succeeded(&counters);
                Ok(person)
            }
            (_, Some(person)) => Err(self.failed(Some(&person.name), Mismatch::Password, visit).await),
            (_, None) => Err(self.failed(None, Mismatch::Name, visit).await),
        }
    }

    /// A code is good once: it is checked and recorded as spent under one lock.
    pub async fn spend_code(&self, name: &str, code: Option<&Secret>, visit: Visit) -> Result<(), IdentityError> {
        let seed = self.ledger.configuration().people.active(name).and_then(|known| known.person.totp);
        let seed = self.ledger.secrets.get(seed.ok_or(IdentityError::TotpRequired)?)?;
        let (code, counters) = (code.ok_or(IdentityError::CodeRequired)?, visit.counters(Some(Counter::code(name))));
        self.begin_attempt(&counters)?;
        let recorded = {
            let mut guard = self.ledger.lock();
            let spent = guard.state().configuration.people.active(name).map_or(u64::MAX, |known| known.spent_step);
            let step = passwords::step_of(code, &seed, Time::now()).filter(|step| *step > spent);
            step.map(|step| guard.record(Labels::default(), Entry::CodeUsed(CodeUsed { person: name.into(), step })))
        };
        if recorded.transpose()?.is_none() {
            return Err(self.failed(Some(name), Mismatch::Code, visit).await);
        }
        self.attempts.succeeded(&counters);
        Ok(self.ledger.sync().await.map(drop)?)
    }

    pub(crate) fn begin_attempt(&self, counters: &Counters) -> Result<(), IdentityError> {
        self.attempts.begin(counters, Time::now()).map_err(|wait| IdentityError::TooManyAttempts(wait.as_secs() + 1))
    }

    /// Records the failure, and gives what to tell whoever failed.
    pub(crate) async fn failed(&self, name: Option<&str>, cause: Mismatch, visit: Visit) -> IdentityError {
        self.failed_as(name, None, cause, visit).await
    }

    /// `account` is one that the provider has confirmed.
    pub async fn failed_as(
        &self,
        name: Option<&str>,
        account: Option<ProviderAccount>,
        cause: Mismatch,
        visit: Visit,
    ) -> IdentityError {
        let failed = SignInFailed {
            person: name.map(Into::into),
            account,
            cause,
            via: visit.via.into(),
            address: visit.address(),
        };
        let recorded = self.ledger.lock().record(Labels::default(), Entry::SignInFailed(failed));
        match (recorded.and(self.ledger.sync().await), cause) {
            (Err(error), _) => error.into(),
            (_, Mismatch::Name | Mismatch::Password) => IdentityError::WrongCredentials,
            (_, Mismatch::Code) => IdentityError::WrongCode,
            (_, Mismatch::Passkey) => IdentityError::WrongPasskey,
            (_, Mismatch::Link) => IdentityError::DeadLink,
            (_, Mismatch::Provider | Mismatch::Groups | Mismatch::Disabled) => IdentityError::NotConfirmed,
        }
    }

    pub fn link_digest(&self, token: &str) -> Digest {
        self.ledger.secrets.keyed_hash(&("link", token))
    }

    fn sign_in_digest(&self, token: &str) -> Digest {
        self.ledger.secrets.keyed_hash(&("sign-in", token))
    }

    /// Browsers share cookies between the ports of a host, so each gateway has a name of its own for them.
    pub fn cookie_name(&self) -> String {
        let Digest([a, b, c, d, ..]) = self.ledger.secrets.keyed_hash(&"cookie");
        format!("sshledger_{}", hex::encode([a, b, c, d]))
    }
}

fn invitation(configuration: &Configuration, link: Digest) -> Option<Invitation> {
    let issued = configuration.people.links(Time::now()).find(|issued| issued.link == link)?;
    let known = match &issued.person {
        Some(name) => Some(configuration.people.active(name)?),
        None => None,
    };
    let first_of_an_admin = known.is_none_or(|known| known.person.role == Role::Admin && known.signed_in_at.is_none());
    let required = configuration.settings.is_on(Setting::RequireSignIn);
    // Unless it asks for a password, the command line gives an admin another link.
    let needs_password =
        known.is_some_and(|known| known.person.password.is_none() && (required || known.person.role != Role::Admin));
    let offers_a_password = known.is_none_or(|known| known.person.password.is_none())
        && (required || !configuration.settings.is_on(Setting::RequireSso));
    Some(Invitation {
        needs_password: needs_password && offers_a_password,
        offers_a_password,
        person: known.map(|known| known.person.clone()),
        offers_require_sign_in: first_of_an_admin && !required,
    })
}

impl Principal {
    /// Someone on the control socket says who they are. Having the home stands in for a TOTP code.
    pub async fn identify(self, name: Option<String>, password: Secret) -> Result<Self, IdentityError> {
        self.identify_by(name, |stored| crate::passwords::is_password(stored, password)).await
    }

    /// What a client needs to work out the stored hash from the password.
    pub fn hash_parameters(&self, name: Option<&str>) -> Result<HashParameters, IdentityError> {
        let (configuration, own) = (self.configuration(), self.name());
        let stored = configuration.people.active(name.unwrap_or(&own)).and_then(|known| known.person.password);
        Ok(self.identity.stored_hash(stored)?.parameters)
    }

    /// For a client that shows that it knows the password, and does not send it.
    pub async fn identify_by<F: Future<Output = bool>>(
        self,
        name: Option<String>,
        proves: impl FnOnce(PasswordHash) -> F,
    ) -> Result<Self, IdentityError> {
        if self.proof != Proof::Home {
            return Err(IdentityError::WrongCredentials);
        }
        let person = self.identity.check_proof(&name.unwrap_or_else(|| self.name()), proves, self.visit()).await?;
        Ok(Self { actor: self.actor.clone().as_person(&person), proof: Proof::Password, ..self })
    }

    /// Spares the home's owner the password that `requireSignIn` asks for. Anyone else stays as they are.
    pub fn in_an_emergency(self) -> Self {
        Self { proof: if self.proof == Proof::Home { Proof::Emergency } else { self.proof }, ..self }
    }

    pub async fn sign_out(&self) -> Result<(), IdentityError> {
        let Proof::SignIn(sign_in) = self.proof else { return Ok(()) };
        let out = Body::SignedOut(SignInChanged { by: self.by(), sign_in });
        Ok(self.identity.ledger.change().await.commit(out).await?)
    }

    pub fn visit(&self) -> Visit {
        let via = ["console", "remote"].into_iter().find(|via| *via == self.actor.via);
        Visit { via: via.unwrap_or("cli"), address: self.address }
    }
}
