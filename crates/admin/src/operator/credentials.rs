//! A person's own credentials for a personal connection.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, Connection, CredentialsSet, Login, PersonalAccount, SudoAccess};
use sshledger_identity::Permission;
use sshledger_ledger::{Secret, blocking};

use super::{ConnectionChange, LoginChange, Operator, OperatorError, connections};

#[derive(Debug, Serialize, Deserialize)]
pub struct PersonalLogin {
    /// This, the login and the sudo password stay as they are unless given. At first the user is the connection's.
    pub user: Option<String>,
    pub login: Option<LoginChange>,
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
            Some(given) => {
                let present = change.configuration.as_used_by(&person, &connection).into_owned();
                Some(self.store_account(present, given).await?)
            }
            None => None,
        };
        let set = CredentialsSet { by: self.by(), person, account };
        change.commit(Some(connection.id), None, Body::CredentialsSet(set)).await?;
        self.gateway.hosts.disconnect(connection.id);
        Ok(self.credentials_view(&connection))
    }

    async fn store_account(&self, present: Connection, given: PersonalLogin) -> Result<PersonalAccount, OperatorError> {
        let PersonalLogin { user, login, certificate, sudo_password } = given;
        if login.as_ref().map_or(present.login == Login::Unset, LoginChange::is_the_gateways) {
            let needs = "a key or a password of your own";
            let given = if login.is_some() { "the gateway's own" } else { "none" };
            return Err(OperatorError::Invalid { what: "personal login", given: given.into(), needs });
        }
        let user = user.map(|user| user.trim().to_owned()).filter(|user| !user.is_empty());
        let account = Connection { user: user.unwrap_or(present.user), ..present };
        connections::check(&self.configuration(), &account)?;
        let change = ConnectionChange { login, certificate, sudo_password, ..ConnectionChange::default() };
        let gateway = Arc::clone(&self.gateway);
        let Connection { user, login, sudo, .. } =
            blocking(move || connections::store_credentials(&gateway, account, change)).await?;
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
