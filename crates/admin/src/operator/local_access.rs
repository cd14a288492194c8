//! The settings of a connection that act on the gateway's own machine: its proxy command and its SSH agent's socket.

use sshledger_engine::holds_stored_password;
use sshledger_events::Connection;
use sshledger_ledger::hosts::{ProxyCommandError, proxy_command};
use sshledger_masking::{Reading, first_credential};
use sshledger_projections::Configuration;

use super::{Operator, OperatorError};

const MOST_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum LocalAccessError {
    #[error(
        "{0} acts on the gateway's machine as the gateway's user, so only an admin there can set one, and not through \
         the console or `login`"
    )]
    FromAfar(&'static str),
    #[error("the proxy command cannot be used: {0}")]
    ProxyCommand(#[from] ProxyCommandError),
    #[error("a proxy command must be one line of at most {MOST_BYTES} bytes. Put a longer one in a script")]
    NotOneLine,
    #[error("the proxy command holds {0}, and would stay in the log for good. Let a script supply that")]
    HoldsSecret(&'static str),
    #[error("a connection has a jump host or a proxy command, and not both. Make one of them empty")]
    WithJump,
    #[error("an SSH agent's socket must be an absolute path")]
    RelativeSocket,
}

pub(super) fn check(connection: &Connection) -> Result<(), LocalAccessError> {
    if connection.agent_socket.as_ref().is_some_and(|path| !path.starts_with('/') || path.len() > MOST_BYTES) {
        return Err(LocalAccessError::RelativeSocket);
    }
    let Some(command) = &connection.proxy_command else { return Ok(()) };
    if command.len() > MOST_BYTES || command.contains(|letter: char| letter.is_control() && letter != '\t') {
        return Err(LocalAccessError::NotOneLine);
    }
    if connection.jump.is_some() {
        return Err(LocalAccessError::WithJump);
    }
    Ok(proxy_command(connection).map(drop)?)
}

impl Operator {
    /// Any admin may keep or clear these settings. Only one who can run programs on this machine anyway may set them.
    pub(super) fn check_local_access(&self, before: &Configuration, new: &Connection) -> Result<(), OperatorError> {
        let old = before.connection(new.id).map(|known| &known.connection);
        let newly_set =
            |of: fn(&Connection) -> &Option<String>| of(new).as_ref().filter(|_| old.map(of) != Some(of(new)));
        let (command, socket) = (newly_set(|it| &it.proxy_command), newly_set(|it| &it.agent_socket));
        let what = command.map(|_| "a proxy command (ProxyCommand)").or(socket.map(|_| "an SSH agent's socket"));
        if let Some(what) = what.filter(|_| !self.is_at_the_home()) {
            return Err(LocalAccessError::FromAfar(what).into());
        }
        let Some(command) = command else { return Ok(()) };
        if let Some(sort) = first_credential(command, Reading::Command) {
            return Err(LocalAccessError::HoldsSecret(sort).into());
        }
        if holds_stored_password(&self.gateway.ledger, before, &self.name(), command) {
            return Err(OperatorError::StoredPassword);
        }
        Ok(())
    }
}
