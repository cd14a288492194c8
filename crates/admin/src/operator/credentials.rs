//! A person's own credentials for a personal connection.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Connection, CredentialsSet, Login, PersonalAccount, SudoAccess};
use sshledger_identity::Permission;
use sshledger_ledger::{Secret, blocking};

use super::{ConnectionChange, LoginChange, Operator, OperatorError, connections};

#[derive(Debug, Serialize, Deserialize)]
pub struct PersonalLogin {
    /// Where it is not the connection's.
    pub user: Option<String>,
    pub login: LoginChange,
    pub certificate: Option<String>,
    pub sudo_password: Option<Secret>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CredentialsView {
    pub connection: String,
    pub host: String,
    pub user: String,
    pub stored: bool,
    pub sudo_password_stored: bool,
}

impl Operator {
    /// For each personal connection that is given to them.
    pub fn credentials(&self) -> Vec<CredentialsView> {
        let configuration = self.configuration();
        let personal = configuration.connections().map(|known| &known.connection).filter(|each| each.personal);
        let given = personal.filter(|each| self.is_given(&configuration, each));
        let mut views: Vec<_> = given.map(|each| self.credentials_view(each)).collect();
        views.sort_by(|one, other| one.connection.cmp(&other.connection));
        views
    }

    /// Without a login, removes them.
    pub async fn set_credentials(
        &self,
        name: &str,
        given: Option<PersonalLogin>,
    ) -> Result<CredentialsView, OperatorError> {
        let mut change = self.change_as(Permission::OwnCredentials).await;
        let connection = self.given_connection(&change.configuration, name)?.connection.clone();
        let person = self.known(&change.configuration).ok_or(OperatorError::NoPeople)?.person.name.clone();
        if !connection.personal {
            return Err(OperatorError::NotPersonal(connection.name));
        }
        let account = match given {
            Some(given) => Some(self.store_account(connection.clone(), given).await?),
            None => None,
        };
        let set = CredentialsSet { by: self.by(), person, account };
        change.commit(Some(connection.id), None, Body::CredentialsSet(set)).await?;
        self.gateway.hosts.disconnect(connection.id);
        Ok(self.credentials_view(&connection))
    }

    async fn store_account(&self, shared: Connection, given: PersonalLogin) -> Result<PersonalAccount, OperatorError> {
        let PersonalLogin { user, login, certificate, sudo_password } = given;
        if login.uses_agent() {
            let needs = "a key or a password, since the SSH agent is the gateway's";
            return Err(OperatorError::Invalid { what: "personal login", given: "agent".into(), needs });
        }
        let user = user.map(|user| user.trim().to_owned()).filter(|user| !user.is_empty());
        let blank =
            Connection { user: user.unwrap_or(shared.user), login: Login::Unset, sudo: SudoAccess::None, ..shared };
        connections::check(&self.configuration(), &blank)?;
        let change = ConnectionChange { login: Some(login), certificate, sudo_password, ..ConnectionChange::default() };
        let gateway = Arc::clone(&self.gateway);
        let Connection { user, login, sudo, .. } =
            blocking(move || connections::store_credentials(&gateway, blank, change)).await?;
        let sudo_password = if let SudoAccess::Password { password } = sudo { Some(password) } else { None };
        Ok(PersonalAccount { user, login, sudo_password })
    }

    fn credentials_view(&self, connection: &Connection) -> CredentialsView {
        let Connection { name, host, user, login, sudo, .. } =
            self.configuration().as_used_by(&self.name(), connection).into_owned();
        let sudo_password_stored = matches!(sudo, SudoAccess::Password { .. });
        CredentialsView { connection: name, host, user, stored: login != Login::Unset, sudo_password_stored }
    }
}
