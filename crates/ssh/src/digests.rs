//! Which links can serve a target.

use secrecy::ExposeSecret;
use sshledger_events::Connection;
use sshledger_ledger::hosts::{LoginSecret, Target, proxy_command};

pub(crate) trait Digests {
    /// Changes with whatever makes every link of the connection unfit for use.
    fn route_digest(&self) -> blake3::Hash;

    /// Tells apart those who use one connection with credentials, or certificates, of their own.
    fn account_digest(&self) -> blake3::Hash;
}

impl Digests for Target {
    fn route_digest(&self) -> blake3::Hash {
        let Connection { host, port, shell, plain_exec, old_algorithms, host_key_alias, agent_socket, .. } =
            &self.connection;
        let mut trusted: Vec<_> = self.trusted.iter().map(|trusted| (&trusted.key, trusted.authority)).collect();
        trusted.sort();
        let jump = self.jump.as_ref().map(|jump| (jump.connection.id, jump.route_digest()));
        let way = (jump, &self.connection.proxy_command, host_key_alias, agent_socket);
        blake3::hash(format!("{:?}", (host, port, shell, plain_exec, old_algorithms, trusted, way)).as_bytes())
    }

    fn account_digest(&self) -> blake3::Hash {
        let secrets = self.credentials.each().iter().flat_map(|login| match login {
            LoginSecret::Unset | LoginSecret::Several(_) => ["unset", "", "", ""],
            LoginSecret::Key { key, passphrase, certificate } => [
                "key",
                key.expose_secret(),
                passphrase.as_ref().map_or("", ExposeSecret::expose_secret),
                certificate.as_deref().unwrap_or_default(),
            ],
            LoginSecret::Password(password) => ["password", password.expose_secret(), "", ""],
            LoginSecret::Agent => ["agent", "", "", ""],
            LoginSecret::Authority { keys, key_id, .. } => {
                let [newest, oldest] =
                    [keys.first(), keys.last()].map(|key| key.map_or("", ExposeSecret::expose_secret));
                ["authority", key_id, newest, oldest]
            }
            LoginSecret::AgentKey { fingerprint, certificate } => {
                ["agent", fingerprint, "", certificate.as_deref().unwrap_or_default()]
            }
        });
        // With its names put in, it may differ between accounts.
        let proxy = proxy_command(&self.connection).ok().flatten().unwrap_or_default();
        let mut hasher = blake3::Hasher::new();
        for part in secrets.chain([self.connection.user.as_str(), &proxy]) {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        if let Some(jump) = &self.jump {
            hasher.update(jump.account_digest().as_bytes());
        }
        hasher.finalize()
    }
}
