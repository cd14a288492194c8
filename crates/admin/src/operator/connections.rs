//! Adding, changing and removing connections.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Body, Changed, Connection, ConnectionId, ConnectionSet, Guard, GuardLevel, HostKey, Login, Mode, Safeguards,
    SudoAccess,
};
use sshledger_ledger::{Secret, blocking};
use sshledger_projections::{Configuration, KnownConnection, LONGEST_ROUTE};
use sshledger_replay::query::LookupError;

use super::{
    Change, LoginChange, LoginView, Operator, OperatorError, check_name, find_connection, local_access, logins, rules,
    rules::Named,
};
use crate::Gateway;

/// What is left out stays as it is. An empty `jump`, `proxy_command`, `host_key_alias`, `agent_socket` or `shell` clears it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionChange {
    pub name: Option<String>,
    pub user: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub login: Option<LoginChange>,
    /// `login` joins those that the connection has.
    #[serde(default)]
    pub add_login: bool,
    /// One on each line. Each goes with the key that it certifies.
    pub certificate: Option<String>,
    pub jump: Option<String>,
    pub proxy_command: Option<String>,
    pub host_key_alias: Option<String>,
    pub agent_socket: Option<String>,
    /// `Some(None)` would not survive JSON, so forgetting has its own flag.
    pub sudo_password: Option<Secret>,
    pub forget_sudo: bool,
    pub shell: Option<String>,
    pub plain_exec: Option<bool>,
    pub old_algorithms: Option<bool>,
    pub description: Option<String>,
    pub add_tags: Vec<String>,
    pub remove_tags: Vec<String>,
    pub mode: Option<Mode>,
    pub guards: Vec<(Guard, GuardLevel)>,
    pub allow_inline_credentials: Option<bool>,
    pub masking: Option<bool>,
    /// All of them, in the place of those that it has.
    pub mask_patterns: Option<Vec<String>>,
    pub personal: Option<bool>,
    pub two_approvers: Option<bool>,
    pub no_self_approval: Option<bool>,
    pub sudo_totp: Option<bool>,
    pub signed_approvals: Option<bool>,
    pub witnessed: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionView {
    pub id: ConnectionId,
    pub name: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub description: String,
    pub tags: Vec<String>,
    pub mode: Mode,
    /// `key`, `certificate`, `password`, `agent`, `ca`, `personal` or `none`. Of several logins, the first.
    pub login: String,
    pub key_fingerprint: Option<String>,
    #[serde(default)]
    pub logins: Vec<LoginView>,
    pub agent_socket: Option<String>,
    pub jump: Option<String>,
    pub proxy_command: Option<String>,
    pub host_key_alias: Option<String>,
    pub shell: String,
    pub plain_exec: bool,
    pub old_algorithms: bool,
    /// `password`, `passwordless` or `none`.
    pub sudo: String,
    pub guards: BTreeMap<Guard, GuardLevel>,
    pub allow_inline_credentials: bool,
    pub masking: bool,
    pub mask_patterns: Vec<String>,
    pub personal: bool,
    #[serde(flatten)]
    pub safeguards: Safeguards,
    pub witnessed: bool,
    pub host_key_trusted: bool,
    pub host_keys: Vec<HostKey>,
    /// What the person who made a change must know of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl ConnectionView {
    pub fn new(configuration: &Configuration, known: &KnownConnection) -> Self {
        let connection = known.connection.clone();
        let (logins, no_login) = match connection.personal {
            true => (Vec::new(), "personal"),
            false => (connection.login.each().iter().map(LoginView::new).collect(), "none"),
        };
        let sudo = match connection.sudo {
            SudoAccess::None => "none",
            SudoAccess::Passwordless => "passwordless",
            SudoAccess::Password { .. } => "password",
        };
        Self {
            guards: Guard::ALL.iter().map(|guard| (*guard, connection.guard_level(*guard))).collect(),
            id: connection.id,
            name: connection.name,
            host: connection.host,
            port: connection.port,
            user: connection.user,
            description: connection.description,
            tags: connection.tags,
            mode: connection.mode,
            login: logins.first().map_or(no_login.into(), |first| first.login.clone()),
            key_fingerprint: logins.first().and_then(|first| first.key_fingerprint.clone()),
            logins,
            agent_socket: connection.agent_socket,
            proxy_command: connection.proxy_command,
            host_key_alias: connection.host_key_alias,
            jump: connection.jump.map(|jump| configuration.connection_name(jump)),
            shell: connection.shell.unwrap_or_else(|| "sh".into()),
            plain_exec: connection.plain_exec,
            old_algorithms: connection.old_algorithms,
            sudo: sudo.into(),
            allow_inline_credentials: connection.allow_inline_credentials,
            masking: !connection.masking_off,
            mask_patterns: connection.mask_patterns.clone(),
            personal: connection.personal,
            safeguards: connection.safeguards,
            witnessed: connection.witnessed,
            host_key_trusted: !known.trusted.is_empty(),
            host_keys: known.trusted.clone(),
            warnings: Vec::new(),
        }
    }

    /// Each with its key's fingerprint.
    pub fn logins_in_words(&self) -> String {
        let words = |each: &LoginView| {
            [Some(&*each.login), each.key_fingerprint.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        if self.logins.is_empty() {
            self.login.clone()
        } else {
            self.logins.iter().map(words).collect::<Vec<_>>().join(", ")
        }
    }
}

impl Operator {
    /// By name.
    /// Also those that were removed or renamed, whose calls are still found by these names.
    pub fn connection_names_ever(&self) -> Vec<String> {
        if !self.may(super::Permission::Audit) {
            return self.connections().into_iter().map(|each| each.name).collect();
        }
        self.configuration().connections_ever().values().flat_map(|known| known.names()).map(str::to_owned).collect()
    }

    pub fn connections(&self) -> Vec<ConnectionView> {
        let configuration = self.configuration();
        let given = configuration.connections().filter(|known| self.is_given(&configuration, &known.connection));
        let mut views: Vec<_> = given.map(|known| ConnectionView::new(&configuration, known)).collect();
        views.sort_by(|one, other| one.name.cmp(&other.name));
        views
    }

    pub fn connection(&self, name: &str) -> Result<ConnectionView, OperatorError> {
        let configuration = self.configuration();
        let view = ConnectionView::new(&configuration, self.given_connection(&configuration, name)?);
        // Until its key is trusted it is new, and nothing has run on it.
        let is_told = !view.host_key_trusted && self.may(super::Permission::Audit);
        let earlier = if is_told { Named::connections(&configuration, &view.name) } else { Vec::new() };
        Ok(ConnectionView { warnings: rules::left_by_earlier(&configuration, earlier), ..view })
    }

    /// To this operator, any other connection does not exist.
    pub(super) fn given_connection<'a>(
        &self,
        configuration: &'a Configuration,
        name: &str,
    ) -> Result<&'a KnownConnection, OperatorError> {
        let found = Some(find_connection(configuration, name)?);
        let given = found.filter(|known| self.is_given(configuration, &known.connection));
        given.ok_or_else(|| OperatorError::from(LookupError::NotFound { kind: "connection", wanted: name.into() }))
    }

    pub async fn add_connection(&self, given: ConnectionChange) -> Result<ConnectionView, OperatorError> {
        let mut change = self.change().await;
        let id = ConnectionId::fresh(|id| change.configuration.connections_ever().contains_key(&id));
        let blank = Connection::new(id, String::new(), String::new(), String::new(), 22, Login::Unset);
        self.set_connection(&mut change, blank, given).await
    }

    pub async fn edit_connection(&self, name: &str, given: ConnectionChange) -> Result<ConnectionView, OperatorError> {
        let old_keys = self.check_move_to_authority(name, &given).await?;
        let mut change = self.change().await;
        let connection = find_connection(&change.configuration, name)?.connection.clone();
        let edited = self.set_connection(&mut change, connection, given).await?;
        Ok(ConnectionView { warnings: [old_keys, self.conclude(change).await?].concat(), ..edited })
    }

    pub async fn remove_connection(&self, name: &str) -> Result<ConnectionView, OperatorError> {
        let mut change = self.change().await;
        let removed = self.connection(name)?;
        if let Some(user) = change.configuration.connections().find(|known| known.connection.jump == Some(removed.id)) {
            return Err(OperatorError::JumpInUse { jump: removed.name, user: user.connection.name.clone() });
        }
        let warnings = rules::ending_with(&change.configuration, Named::Connection(removed.id));
        change.commit(Some(removed.id), None, Body::ConnectionRemoved(Changed { by: self.by() })).await?;
        self.gateway.hosts.disconnect(removed.id);
        Ok(ConnectionView { warnings, ..removed })
    }

    /// The next call logs in afresh, and so picks up a new group or shell.
    pub fn reconnect(&self, name: &str) -> Result<ConnectionView, OperatorError> {
        self.require(super::Permission::Administer)?;
        self.connection(name).inspect(|view| self.gateway.hosts.disconnect(view.id))
    }

    pub(super) async fn set_connection(
        &self,
        change: &mut Change<'_>,
        mut connection: Connection,
        given: ConnectionChange,
    ) -> Result<ConnectionView, OperatorError> {
        apply_settings(&change.configuration, &mut connection, &given)?;
        check(&change.configuration, &connection)?;
        self.check_local_access(&change.configuration, &connection)?;
        if connection.personal && (given.login.is_some() || given.sudo_password.is_some()) {
            return Err(OperatorError::Personal(connection.name));
        }
        let gateway = Arc::clone(&self.gateway);
        let connection = blocking(move || store_credentials(&gateway, connection, given)).await?;
        if connection.login.each().contains(&Login::Authority) {
            self.ensure_authority(change).await?;
        }
        let view = self.commit_connection(change, connection).await?;
        self.gateway.hosts.disconnect(view.id);
        Ok(view)
    }

    pub(super) async fn commit_connection(
        &self,
        change: &mut Change<'_>,
        connection: Connection,
    ) -> Result<ConnectionView, OperatorError> {
        let (id, name) = (connection.id, connection.name.clone());
        change.commit(Some(id), None, Body::ConnectionSet(ConnectionSet { by: self.by(), connection })).await?;
        self.connection(&name)
    }
}

pub(super) fn apply_settings(
    configuration: &Configuration,
    connection: &mut Connection,
    given: &ConnectionChange,
) -> Result<(), OperatorError> {
    fn set<T: Clone>(field: &mut T, given: &Option<T>) {
        given.iter().for_each(|given| field.clone_from(given));
    }
    set(&mut connection.name, &given.name);
    set(&mut connection.user, &given.user);
    set(&mut connection.host, &given.host);
    set(&mut connection.port, &given.port);
    set(&mut connection.plain_exec, &given.plain_exec);
    set(&mut connection.old_algorithms, &given.old_algorithms);
    set(&mut connection.description, &given.description);
    set(&mut connection.personal, &given.personal);
    set(&mut connection.safeguards.two_approvers, &given.two_approvers);
    set(&mut connection.safeguards.no_self_approval, &given.no_self_approval);
    set(&mut connection.safeguards.sudo_totp, &given.sudo_totp);
    set(&mut connection.safeguards.signed_approvals, &given.signed_approvals);
    set(&mut connection.witnessed, &given.witnessed);
    set(&mut connection.mode, &given.mode);
    set(&mut connection.allow_inline_credentials, &given.allow_inline_credentials);
    set(&mut connection.masking_off, &given.masking.map(|is_on| !is_on));
    set(&mut connection.mask_patterns, &given.mask_patterns);
    connection.mask_patterns.retain(|pattern| !pattern.is_empty());
    set(
        &mut connection.shell,
        &given.shell.clone().map(|shell| Some(shell).filter(|shell| !shell.is_empty() && shell != "sh")),
    );
    for (field, given) in [
        (&mut connection.proxy_command, &given.proxy_command),
        (&mut connection.host_key_alias, &given.host_key_alias),
        (&mut connection.agent_socket, &given.agent_socket),
    ] {
        set(field, &given.as_deref().map(|text| Some(text.trim().to_owned()).filter(|text| !text.is_empty())));
    }
    if let Some(jump) = given.jump.as_deref() {
        let find = || find_connection(configuration, jump).map(|known| known.connection.id);
        connection.jump = (!jump.is_empty()).then(find).transpose()?;
    }
    connection.guards.extend(given.guards.iter().copied());
    // One spelling, so that a deny rule for `prod` also holds on `Prod`.
    connection.tags.extend(given.add_tags.iter().map(|tag| tag.to_ascii_lowercase()));
    connection.tags.retain(|tag| !given.remove_tags.iter().any(|removed| removed.eq_ignore_ascii_case(tag)));
    connection.tags.sort();
    connection.tags.dedup();
    Ok(())
}

pub(super) fn check(configuration: &Configuration, connection: &Connection) -> Result<(), OperatorError> {
    check_name("connection name", &connection.name)?;
    connection.tags.iter().try_for_each(|tag| check_name("tag", tag))?;
    if configuration.connection_named(&connection.name).is_some_and(|other| other.connection.id != connection.id) {
        return Err(OperatorError::Exists { kind: "connection", name: connection.name.clone() });
    }
    let words = [
        ("host", Some(&connection.host)),
        ("user", Some(&connection.user)),
        ("shell", connection.shell.as_ref()),
        ("host key alias", connection.host_key_alias.as_ref()),
    ];
    for (what, word) in words.into_iter().filter_map(|(what, word)| Some((what, word?))) {
        if word.is_empty() || word.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
            return Err(OperatorError::Invalid { what, given: word.clone(), needs: "to be one word" });
        }
    }
    local_access::check(connection)?;
    for pattern in &connection.mask_patterns {
        sshledger_masking::compile_pattern(pattern)?;
    }
    let clear_way = |jump| {
        let way = configuration.route(jump).filter(|way| way.len() < LONGEST_ROUTE);
        way.is_some_and(|way| way.iter().all(|hop| hop.connection.id != connection.id))
    };
    if connection.jump.is_none_or(clear_way) { Ok(()) } else { Err(OperatorError::JumpLoop) }
}

pub(super) fn store_credentials(
    gateway: &Gateway,
    mut connection: Connection,
    given: ConnectionChange,
) -> Result<Connection, OperatorError> {
    if let Some(login) = given.login {
        let kept = if given.add_login { connection.login.each() } else { &[] };
        connection.login = logins::store(gateway, kept, login)?;
    }
    if let Some(certificates) = &given.certificate {
        connection.login = logins::certified(&connection.login, certificates)?;
    }
    if let Some(password) = given.sudo_password {
        connection.sudo = SudoAccess::Password { password: logins::store_secret(gateway, &password)? };
    } else if given.forget_sudo {
        connection.sudo = SudoAccess::None;
    }
    Ok(connection)
}
