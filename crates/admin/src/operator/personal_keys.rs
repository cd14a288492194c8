//! The keys and passkeys with which people sign their approvals.

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, KeyAdded, KeysRemoved, PersonalKey, SignInMethod, Signed, Time};
use sshledger_identity::Permission;
use sshledger_ledger::Secret;
use sshledger_projections::KnownPerson;
use sshledger_signing::{KeyChange, KeyError, Mismatch, Namespace, Signer, personal_key, verify};

use super::{
    Operator, OperatorError,
    people::{enabled, find_person},
    the_one,
};

const MOST_KEYS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("that key is {0}'s already")]
    Taken(String),
    #[error("a person can have {MOST_KEYS} keys. Remove one first")]
    TooMany,
    #[error("a passkey signs in, so only its own person can add it")]
    PasskeyOfAnother,
    #[error(
        "this takes the signature of a key that {0} has. Give --sign-with KEY, or use a passkey on the account page. If all are lost, an admin runs `sshledger user key reset {0}`"
    )]
    ChangeUnsigned(String),
    #[error("{0} has no keys")]
    NoKeys(String),
    #[error(
        "your approvals must be signed, since you have a key. Give --sign-with KEY, or use a passkey in the console"
    )]
    Unsigned,
    #[error(
        "this connection takes only signed approvals. Add a passkey on your account page, or a key with `sshledger user key add`"
    )]
    Demanded,
    #[error("the key {0} is not one of {1}'s. `sshledger user key list` shows those")]
    ForeignKey(String, String),
    #[error("{0}, so nothing was done. Look again, and sign again")]
    Mismatch(#[from] Mismatch),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeysView {
    pub person: String,
    pub keys: Vec<PersonalKey>,
    /// These two are part of what is signed for the next change.
    pub origin: String,
    pub changes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NewPersonalKey {
    /// As in a `.pub` file.
    pub key: String,
    /// The credential id, if it is a passkey.
    pub passkey: Option<String>,
    pub signature: Option<String>,
    /// For a passkey, which then stands in for both.
    pub password: Option<Secret>,
    pub code: Option<Secret>,
}

impl KeysView {
    pub fn statement(&self, change: &KeyChange) -> String {
        change.statement(&self.origin, &self.person, self.changes)
    }

    /// By its fingerprint or the start of that, with or without `SHA256:`.
    pub fn find(&self, wanted: &str) -> Result<&PersonalKey, OperatorError> {
        let start = format!("SHA256:{}", wanted.trim().trim_start_matches("SHA256:"));
        the_one(
            "key",
            wanted,
            self.keys.iter().filter(|key| key.fingerprint.starts_with(&start) && start != "SHA256:").collect(),
        )
    }

    /// The signer, and which of the person's keys that is.
    pub(super) fn signer(
        &self,
        namespace: Namespace,
        statement: &str,
        signature: &str,
    ) -> Result<(Signer, &PersonalKey), SigningError> {
        let signer = verify(namespace, statement, signature).map_err(Mismatch::from)?;
        let foreign = || SigningError::ForeignKey(sshledger_signing::fingerprint(&signer.key), self.person.clone());
        let key = self.keys.iter().find(|key| key.key == signer.key).ok_or_else(foreign)?;
        Ok((signer, key))
    }

    fn signed(&self, change: &KeyChange, signature: Option<String>) -> Result<Signed, SigningError> {
        let (statement, unsigned) = (self.statement(change), SigningError::ChangeUnsigned(self.person.clone()));
        let signature = signature.ok_or(unsigned)?;
        let (Signer { key, .. }, _) = self.signer(Namespace::Key, &statement, &signature)?;
        Ok(Signed { statement, signature, key, part: None, path: Vec::new() })
    }
}

impl Operator {
    /// Another's take the permission to audit.
    pub fn keys_of(&self, name: &str) -> Result<KeysView, OperatorError> {
        if !self.is_named(name) {
            self.require(Permission::Audit)?;
        }
        let configuration = self.configuration();
        let KnownPerson { person, keys, key_changes, .. } = find_person(&configuration, name)?;
        let origin = self.gateway.ledger.first_origin()?;
        Ok(KeysView { person: person.name.clone(), keys: keys.clone(), origin, changes: *key_changes })
    }

    /// An admin can give a person their first key, which is marked for review. Any further one takes their signature.
    pub async fn add_key(&self, name: &str, given: NewPersonalKey) -> Result<KeysView, OperatorError> {
        let permission = self.permission_over(name);
        self.require(permission)?;
        let key = personal_key(&given.key, given.passkey).map_err(SigningError::Key)?;
        let mut change = self.change_as(permission).await;
        let (people, view) = (&change.configuration.people, self.keys_of(name)?);
        let person = enabled(find_person(&change.configuration, name)?)?;
        if let Some(owner) = people.all().iter().find(|known| known.keys.iter().any(|own| own.key == key.key)) {
            return Err(SigningError::Taken(owner.person.name.clone()).into());
        } else if view.keys.len() >= MOST_KEYS {
            return Err(SigningError::TooMany.into());
        } else if key.passkey.is_some() && permission != Permission::Account {
            return Err(SigningError::PasskeyOfAnother.into());
        }
        let signed =
            (!view.keys.is_empty()).then(|| view.signed(&KeyChange::Add(&key), given.signature)).transpose()?;
        if key.passkey.is_some() {
            // Whoever gave the person a link may also have given them the key that signed.
            if signed.is_none() || self.authentication(Time::now()).method == SignInMethod::Link {
                self.prove_again(given.password.unwrap_or_else(|| String::new().into()), self.visit()).await?;
            }
            if person.totp.is_some() {
                self.gateway.identity.spend_code(&view.person, given.code.as_ref(), self.visit()).await?;
            }
        }
        change.commit(None, None, Body::KeyAdded(KeyAdded { by: self.by(), person: view.person, key, signed })).await?;
        self.keys_of(name)
    }

    pub async fn remove_key(
        &self,
        name: &str,
        wanted: &str,
        signature: Option<String>,
    ) -> Result<KeysView, OperatorError> {
        let permission = self.permission_over(name);
        self.require(permission)?;
        let (mut change, view) = (self.change_as(permission).await, self.keys_of(name)?);
        let fingerprint = view.find(wanted)?.fingerprint.clone();
        let signed = Some(view.signed(&KeyChange::Remove(&fingerprint), signature)?);
        let removed = KeysRemoved { by: self.by(), person: view.person, fingerprints: vec![fingerprint], signed };
        change.commit(None, None, Body::KeysRemoved(removed)).await?;
        self.keys_of(name)
    }

    /// Removes all of a person's keys without their signature.
    pub async fn reset_keys(&self, name: &str) -> Result<KeysView, OperatorError> {
        let mut change = self.change().await;
        let reset = self.reset_of(find_person(&change.configuration, name)?);
        change.commit(None, None, reset.ok_or_else(|| SigningError::NoKeys(name.into()))?).await?;
        self.keys_of(name)
    }

    /// None if they have no keys.
    pub(super) fn reset_of(&self, known: &KnownPerson) -> Option<Body> {
        let fingerprints: Vec<_> = known.keys.iter().map(|key| key.fingerprint.clone()).collect();
        let (by, person) = (self.by(), known.person.name.clone());
        (!fingerprints.is_empty()).then_some(Body::KeysRemoved(KeysRemoved { by, person, fingerprints, signed: None }))
    }

    fn is_named(&self, name: &str) -> bool {
        name.trim().eq_ignore_ascii_case(&self.name())
    }

    fn permission_over(&self, name: &str) -> Permission {
        if self.is_named(name) { Permission::Account } else { Permission::Administer }
    }
}
