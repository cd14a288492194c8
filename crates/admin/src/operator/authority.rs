//! The authority that signs login certificates: making it, moving a connection to it, and replacing it.

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use sshledger_events::{AuthoritiesSet, Authority, Body, Connection, ConnectionSet, Header, Labels, Login};
use sshledger_identity::Permission;
use sshledger_ledger::Secret;
use sshledger_projections::Configuration;

use super::{Change, ConnectionChange, LoginChange, Operator, OperatorError, connections, find_connection};

const CHECKS_AT_ONCE: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthorityView {
    /// The public key, as a line of a `TrustedUserCAKeys` file.
    pub key: String,
    pub fingerprint: String,
    /// The line for an account's `authorized_keys`.
    pub authorized_keys: String,
    /// Of the key that a rotation has yet to retire.
    pub old_fingerprint: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error(
        "nothing was changed, since `{connection}` cannot be logged in to with a certificate: {cause} Add this line to ~{user}/.ssh/authorized_keys there, or see `sshledger ca` for sshd_config, and try again: {line}"
    )]
    NotTrusted { connection: String, user: String, cause: String, line: String },
    #[error("a rotation is under way. End it with `sshledger ca retire`")]
    Rotating,
    #[error("there is no older key to retire. `sshledger ca rotate` begins a rotation")]
    NotRotating,
    #[error(
        "the old key stays, since the new one does not log in to: {}. Give them the line that `sshledger ca` prints, or lose access to them with --force", .0.join(", ")
    )]
    StillNeeded(Vec<String>),
    #[error(
        "a move to the authority is tried first, which takes a trusted host key. Run `sshledger connection trust {0}`"
    )]
    Untried(String),
    #[error("`ca` would delete its stored login untried. First run `sshledger connection edit {0} --ca`")]
    InFile(String),
}

impl AuthorityView {
    fn of(authorities: &[Authority]) -> Option<Self> {
        let (Authority { key, fingerprint, .. }, older) = authorities.split_first()?;
        Some(Self {
            key: format!("{key} sshledger"),
            fingerprint: fingerprint.clone(),
            authorized_keys: format!("cert-authority {key} sshledger"),
            old_fingerprint: older.first().map(|old| old.fingerprint.clone()),
        })
    }
}

impl Operator {
    pub fn authority(&self) -> Option<AuthorityView> {
        AuthorityView::of(&self.configuration().authorities)
    }

    /// Gives the one that there is, if any.
    pub async fn make_authority(&self) -> Result<AuthorityView, OperatorError> {
        self.ensure_authority(&mut self.change().await).await
    }

    /// Until the old key is retired, a login offers a certificate from each.
    pub async fn rotate_authority(&self) -> Result<AuthorityView, OperatorError> {
        let mut change = self.change().await;
        if change.configuration.authorities.len() > 1 {
            return Err(AuthorityError::Rotating.into());
        }
        self.add_authority(&mut change).await
    }

    pub async fn retire_authority(&self, force: bool) -> Result<AuthorityView, OperatorError> {
        let before = self.configuration();
        let [newest, _] = &before.authorities[..] else { return Err(AuthorityError::NotRotating.into()) };
        let mut after = Configuration::clone(&before);
        after.authorities = vec![newest.clone()];
        let users = after.connections().filter(|known| {
            !force && !known.trusted.is_empty() && known.connection.login.each().contains(&Login::Authority)
        });
        let checks: Vec<_> = users.map(|known| self.name_if_shut_out(&after, &known.connection)).collect();
        let shut_out: Vec<_> =
            stream::iter(checks).buffered(CHECKS_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect();
        if !shut_out.is_empty() {
            return Err(AuthorityError::StillNeeded(shut_out).into());
        }
        let mut change = self.change().await;
        if change.configuration.authorities != before.authorities {
            return Err(AuthorityError::NotRotating.into());
        }
        self.set_authorities(&mut change, after.authorities).await
    }

    pub(super) async fn ensure_authority(&self, change: &mut Change<'_>) -> Result<AuthorityView, OperatorError> {
        match AuthorityView::of(&change.configuration.authorities) {
            Some(view) => Ok(view),
            None => self.add_authority(change).await,
        }
    }

    /// Where an edit gives up a connection's logins for a certificate, one must log in first. Gives what is then left
    /// to do on the host.
    pub(super) async fn check_move_to_authority(
        &self,
        name: &str,
        given: &ConnectionChange,
    ) -> Result<Vec<String>, OperatorError> {
        let is_other = |login: &LoginChange| !matches!(login, LoginChange::Authority);
        let configuration = self.configuration();
        let old = &find_connection(&configuration, name)?.connection;
        let moves = given.login.as_ref().is_some_and(|login| !login.has(is_other)) && !given.add_login;
        if !moves || old.personal || matches!(old.login, Login::Authority | Login::Unset) {
            return Ok(Vec::new());
        }
        let line = self.make_authority().await?.authorized_keys;
        let (mut draft, mut connection) =
            (Configuration::clone(&self.configuration()), Connection { login: Login::Authority, ..old.clone() });
        connections::apply_settings(&draft, &mut connection, given)?;
        connections::check(&draft, &connection)?;
        self.check_local_access(&draft, &connection)?;
        let body = Body::ConnectionSet(ConnectionSet { by: self.by(), connection: connection.clone() });
        draft.apply(&Header::draft(Labels { connection: Some(old.id), ..Labels::default() }, &body), &body);
        if draft.connection(old.id).is_none_or(|known| known.trusted.is_empty()) {
            return Err(AuthorityError::Untried(old.name.clone()).into());
        }
        if let Some(cause) = self.why_no_login(&draft, &connection).await {
            return Err(AuthorityError::NotTrusted {
                connection: old.name.clone(),
                user: connection.user,
                cause,
                line,
            }
            .into());
        }
        let old_keys = old.login.each().iter().filter_map(Login::fingerprint);
        Ok(old_keys
            .map(|key| format!("The host still takes the key {key}. Remove it from authorized_keys there."))
            .collect())
    }

    async fn name_if_shut_out(&self, configuration: &Configuration, connection: &Connection) -> Option<String> {
        self.why_no_login(configuration, connection).await.map(|_| connection.name.clone())
    }

    async fn why_no_login(&self, configuration: &Configuration, connection: &Connection) -> Option<String> {
        let steps = match self.gateway.ledger.target_of_person(configuration, connection.id, &self.name()) {
            Ok(target) => self.gateway.hosts.check(&target).await.steps,
            Err(error) => return Some(format!("{error}.")),
        };
        let has_logged_in = steps.iter().any(|step| step.step == "login" && step.ok);
        steps
            .into_iter()
            .find(|step| !has_logged_in && !step.ok)
            .map(|step| format!("{}.", step.detail.trim_end_matches('.')))
    }

    async fn add_authority(&self, change: &mut Change<'_>) -> Result<AuthorityView, OperatorError> {
        self.require(Permission::Administer)?;
        let (private, public) = sshledger_keys::authority::generate()?;
        let private_key = self.gateway.ledger.secrets.put(&Secret(private))?;
        let newest = Authority { key: public.key, fingerprint: public.fingerprint, private_key };
        let authorities = [&[newest], &change.configuration.authorities[..]].concat();
        self.set_authorities(change, authorities).await
    }

    async fn set_authorities(
        &self,
        change: &mut Change<'_>,
        authorities: Vec<Authority>,
    ) -> Result<AuthorityView, OperatorError> {
        let view = AuthorityView::of(&authorities).ok_or(AuthorityError::NotRotating)?;
        change.commit(None, None, Body::AuthoritiesSet(AuthoritiesSet { by: self.by(), authorities })).await?;
        Ok(view)
    }
}
