//! Protecting a home with the first admin's password, and ending that.

use std::path::Path;

use sshledger_events::{Body, Person, Role, Setting, SettingChanged, SettingValue};
use sshledger_identity::Permission;
use sshledger_ledger::{PasswordHash, Secret};

use super::{Operator, OperatorError};

impl Operator {
    /// Before the gateway starts. If no admin has a password, the first gets this one, and if there is no admin, one
    /// is added with `name`. It does what is left to do, so it can be repeated.
    pub async fn protect_home(&self, name: &str, password: Secret) -> Result<(), OperatorError> {
        self.require(Permission::Administer)?;
        let mut change = self.change().await;
        let people = &change.configuration.people;
        if people.admins().all(|admin| admin.password.is_none()) {
            let first = people.admins().next().cloned().unwrap_or_else(|| Person::new(name.into(), Role::Admin));
            let password = Some(self.gateway.identity.store_password(password).await?);
            self.commit_person(&mut change, Person { password, ..first }, None).await?;
        }
        if !change.configuration.settings.is_on(Setting::RequireSignIn) {
            let (name, value) = (Setting::RequireSignIn, SettingValue::Switch(true));
            change.commit(None, None, Body::SettingChanged(SettingChanged { by: self.by(), name, value })).await?;
        }
        self.gateway.ledger.protect().await.map_err(|error| OperatorError::Open(error.into()))
    }

    /// While the gateway is stopped. Changes still ask for a password, until `requireSignIn` is turned off.
    pub fn end_protection(&self, key_file: &Path) -> Result<(), OperatorError> {
        self.require(Permission::Administer)?;
        if !self.gateway.ledger.secrets.is_protected() {
            return Err(OperatorError::NotProtected);
        }
        Ok(self.gateway.ledger.end_protection(key_file)?)
    }

    /// See [`sshledger_identity::Principal::identify_by`].
    pub async fn identify_by(
        self,
        name: Option<String>,
        proves: impl FnOnce(&PasswordHash) -> bool,
    ) -> Result<Self, OperatorError> {
        let principal = self.principal.identify_by(name, |stored| std::future::ready(proves(&stored))).await?;
        Ok(Self { principal, ..self })
    }
}
