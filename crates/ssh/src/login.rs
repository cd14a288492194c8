//! Presenting credentials to a host whose key has been accepted.

use std::{path::Path, sync::Arc};

use russh::{
    AgentAuthError, MethodKind,
    client::{AuthResult, KeyboardInteractiveAuthResponse as Interactive},
    keys::{
        HashAlg, PrivateKeyWithHashAlg,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use secrecy::{ExposeSecret, SecretString};
use sshledger_ledger::hosts::{KeyError, LoginSecret, SshError, Target};

use super::{dial::handshake_failed, link::Handle};

/// PAM sends rounds without a prompt, to show messages.
const INTERACTIVE_ROUNDS: usize = 5;

pub(super) struct LoggedIn {
    pub method: &'static str,
    pub key_fingerprint: Option<String>,
}

pub(super) async fn log_in(handle: &mut Handle, target: &Target, agent: Option<&Path>) -> Result<LoggedIn, SshError> {
    let mut login = Login { handle, target, user: &target.connection.user };
    match &target.credentials {
        LoginSecret::Unset => Err(SshError::NoCredentials),
        LoginSecret::Key { key, passphrase, certificate } => {
            login.by_key(key.clone(), passphrase.clone(), certificate.as_deref()).await
        }
        LoginSecret::Password(password) => login.by_password(password.expose_secret()).await,
        LoginSecret::Agent => login.by_agent(agent).await,
    }
}

struct Login<'a> {
    handle: &'a mut Handle,
    target: &'a Target,
    user: &'a str,
}

impl Login<'_> {
    async fn by_key(
        &mut self,
        key: SecretString,
        passphrase: Option<SecretString>,
        certificate: Option<&str>,
    ) -> Result<LoggedIn, SshError> {
        let decoding = tokio::task::spawn_blocking(move || sshledger_keys::private_key(&key, passphrase.as_ref()));
        let key = decoding.await.map_err(|_| KeyError::Unreadable)??;
        let key_fingerprint = Some(sshledger_keys::fingerprint(key.public_key().key_data()));
        let hash = self.hash(key.algorithm().is_rsa()).await;
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
        let (answer, offered) = match certificate.map(sshledger_keys::user_certificate).transpose()? {
            Some(certificate) => {
                (self.handle.authenticate_openssh_cert(self.user, key, certificate).await, "the certificate")
            }
            None => (self.handle.authenticate_publickey(self.user, key).await, "the key"),
        };
        self.verdict(answer, offered).map(|()| LoggedIn { method: "publickey", key_fingerprint })
    }

    /// The password is tried once, by one method: more would count towards locking the account.
    async fn by_password(&mut self, password: &str) -> Result<LoggedIn, SshError> {
        let answer = self.handle.authenticate_none(self.user).await;
        let offers =
            |kind| matches!(&answer, Ok(AuthResult::Failure { remaining_methods: left, .. }) if left.contains(&kind));
        let (answer, method) = if offers(MethodKind::Password) {
            (self.handle.authenticate_password(self.user, password).await, "password")
        } else if offers(MethodKind::KeyboardInteractive) {
            (Ok(self.answer_prompt(password).await?), "keyboard-interactive")
        } else {
            (answer, "none")
        };
        self.verdict(answer, "the password").map(|()| LoggedIn { method, key_fingerprint: None })
    }

    async fn answer_prompt(&mut self, password: &str) -> Result<AuthResult, SshError> {
        let mut password = Some(password);
        let mut reply = self.handle.authenticate_keyboard_interactive_start(self.user, None).await;
        for _ in 0..INTERACTIVE_ROUNDS {
            let prompts = match reply.map_err(|error| handshake_failed(self.target, &error))? {
                Interactive::Success => return Ok(AuthResult::Success),
                Interactive::Failure { remaining_methods, partial_success } => {
                    return Ok(AuthResult::Failure { remaining_methods, partial_success });
                }
                Interactive::InfoRequest { prompts, .. } => prompts,
            };
            let answers = match &prompts[..] {
                [] => Vec::new(),
                [only] if !only.echo && password.is_some() => password.take().map(String::from).into_iter().collect(),
                _ => break,
            };
            reply = self.handle.authenticate_keyboard_interactive_respond(answers).await;
        }
        Err(self.refused("it asks for more than one password, such as a one-time code or a new password".into()))
    }

    async fn by_agent(&mut self, socket: Option<&Path>) -> Result<LoggedIn, SshError> {
        let unusable = |cause: &dyn std::fmt::Display| SshError::Agent { cause: cause.to_string() };
        let socket = socket.ok_or_else(|| unusable(&"SSH_AUTH_SOCK is not set"))?;
        let mut agent = AgentClient::connect_uds(socket).await.map_err(|error| unusable(&error))?;
        let mut failure = unusable(&"it holds no key");
        for identity in agent.request_identities().await.map_err(|error| unusable(&error))? {
            let key = identity.public_key().into_owned();
            let key_fingerprint = Some(sshledger_keys::fingerprint(key.key_data()));
            let hash = self.hash(key.algorithm().is_rsa()).await;
            let answer = match identity {
                AgentIdentity::Certificate { certificate, .. } => {
                    self.handle.authenticate_certificate_with(self.user, certificate, hash, &mut agent).await
                }
                _ => self.handle.authenticate_publickey_with(self.user, key, hash, &mut agent).await,
            };
            failure = match answer {
                Ok(AuthResult::Success) => return Ok(LoggedIn { method: "publickey", key_fingerprint }),
                Ok(_) => self.refused("it did not accept the agent's keys".into()),
                // The host hangs up after a few tries.
                Err(AgentAuthError::Send(_)) => break,
                Err(error) => unusable(&error),
            };
        }
        Err(failure)
    }

    /// `None` stands for SHA-1, to an RSA key.
    async fn hash(&self, is_rsa: bool) -> Option<HashAlg> {
        if !is_rsa {
            return None;
        }
        let announced = self.handle.best_supported_rsa_hash().await.ok().flatten().flatten();
        announced.or((!self.target.connection.old_algorithms).then_some(HashAlg::Sha256))
    }

    fn verdict(&self, answer: Result<AuthResult, russh::Error>, offered: &str) -> Result<(), SshError> {
        match answer.map_err(|error| handshake_failed(self.target, &error))? {
            AuthResult::Success => Ok(()),
            AuthResult::Failure { remaining_methods, partial_success } => {
                let methods = remaining_methods.iter().map(<&str>::from).collect::<Vec<_>>().join(", ");
                Err(self.refused(match (partial_success, methods.is_empty()) {
                    (true, _) => format!("besides {offered} it wants {methods}"),
                    (false, true) => format!("it hung up when offered {offered}"),
                    (false, false) => format!("it did not accept {offered} (its methods: {methods})"),
                }))
            }
        }
    }

    fn refused(&self, cause: String) -> SshError {
        SshError::LoginRefused { user: self.user.into(), cause }
    }
}
