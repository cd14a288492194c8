//! What a person changes about themselves: their password and their TOTP.

use sshledger_events::{Body, CodeUsed, Person, PersonSet, Setting, SignInMethod, Time};
use sshledger_ledger::{ConfigChange, Secret};

use crate::{IdentityError, Permission, Principal, Visit, passwords};

/// What an authenticator app is given.
pub struct TotpOffer {
    pub seed: Secret,
    pub url: Secret,
}

impl Principal {
    /// Ends all of the person's sign-ins, and gives the token of a new one.
    pub async fn change_password(&self, old: Secret, new: Secret, visit: Visit) -> Result<Secret, IdentityError> {
        self.identity.check_takes_passwords()?;
        if self.person()?.provider.is_some() {
            return Err(IdentityError::AtProvider(self.name()));
        }
        let proven = self.prove_again(old, visit).await?;
        let password = Some(self.identity.store_password(new).await?);
        let mut change = self.change_account().await?;
        let person = Person { password, ..self.unchanged(&proven)? };
        self.set_person(&mut change, person.clone()).await?;
        self.identity.begin_sign_in(&mut change, &person, SignInMethod::Password, visit).await
    }

    /// The same for as long as this sign-in lasts and the person's TOTP is unchanged, so nothing need be kept.
    pub fn totp_offer(&self) -> Result<TotpOffer, IdentityError> {
        let configuration = self.configuration();
        let known = self.known(&configuration).ok_or(IdentityError::SignedOut)?;
        let material = self.identity.ledger.secrets.keyed_hash(&("totp", self.proof.sign_in()?, known.totp_changes));
        let seed = passwords::seed(&material.0);
        let account = known.person.name.replace(':', "_");
        let url = format!("otpauth://totp/sshledger:{account}?secret={}&issuer=sshledger", seed.expose());
        Ok(TotpOffer { seed, url: url.into() })
    }

    /// `code` shows that the app has the offered seed.
    pub async fn enable_totp(&self, password: Secret, code: Secret, visit: Visit) -> Result<(), IdentityError> {
        let proven = self.prove_again(password, visit).await?;
        let mut change = self.change_account().await?;
        let (person, TotpOffer { seed, .. }) = (self.unchanged(&proven)?, self.totp_offer()?);
        let step = passwords::step_of(&code, &seed, Time::now()).filter(|_| person.totp.is_none());
        let used = CodeUsed { person: person.name.clone(), step: step.ok_or(IdentityError::WrongCode)? };
        self.set_person(&mut change, Person { totp: Some(self.identity.ledger.secrets.put(&seed)?), ..person }).await?;
        Ok(change.commit(Body::CodeUsed(used)).await?)
    }

    pub async fn disable_totp(&self, code: Secret, visit: Visit) -> Result<(), IdentityError> {
        let mut change = self.change_account().await?;
        if change.configuration.settings.is_on(Setting::RequireTotp) {
            return Err(IdentityError::TotpMandatory);
        }
        let person = self.person()?;
        if person.totp.is_none() {
            return Ok(());
        }
        self.identity.spend_code(&person.name, Some(&code), visit).await?;
        self.set_person(&mut change, Person { totp: None, ..person }).await
    }

    async fn change_account(&self) -> Result<ConfigChange<'_>, IdentityError> {
        let change = self.identity.ledger.change().await;
        self.require(Permission::Account).map(|()| change)
    }

    async fn set_person(&self, change: &mut ConfigChange<'_>, person: Person) -> Result<(), IdentityError> {
        Ok(change.commit(Body::PersonSet(PersonSet { by: self.by(), person })).await?)
    }

    /// A browser left open must not be enough to take the account over.
    pub async fn prove_again(&self, password: Secret, visit: Visit) -> Result<Person, IdentityError> {
        match self.person()? {
            Person { password: Some(_), name, .. } => self.identity.check_password(&name, password, visit).await,
            person => Ok(person),
        }
    }

    fn unchanged(&self, proven: &Person) -> Result<Person, IdentityError> {
        Some(self.person()?).filter(|now| now.password == proven.password).ok_or(IdentityError::SignedOut)
    }

    fn person(&self) -> Result<Person, IdentityError> {
        Ok(self.known(&self.configuration()).ok_or(IdentityError::SignedOut)?.person.clone())
    }
}
