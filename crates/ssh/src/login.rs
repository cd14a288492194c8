//! Presenting credentials to a host whose key has been accepted.

use std::{path::Path, time::SystemTime};

use russh::{
    AgentAuthError, MethodKind, MethodSet,
    client::{AuthResult, KeyboardInteractiveAuthResponse as Interactive},
    keys::{HashAlg, PrivateKeyWithHashAlg, PublicKey},
};
use secrecy::ExposeSecret;
use sshledger_ledger::hosts::{LoginSecret, SshError, Target, excerpt};

use super::{
    dial::handshake_failed,
    keyring::{Holder, Keyring, Offer, unusable_agent},
    link::Handle,
};

/// PAM sends rounds without a prompt, to show messages.
const INTERACTIVE_ROUNDS: usize = 5;

pub(super) struct LoggedIn {
    /// Those that the host took, with commas between them.
    pub method: String,
    pub key_fingerprint: Option<String>,
    /// The key id and the serial of a certificate from the gateway's authority.
    pub issued: Option<(String, u64)>,
}

/// Offers keys before the password, for as many steps as the host asks for.
pub(super) async fn log_in(handle: &mut Handle, target: &Target, agent: Option<&Path>) -> Result<LoggedIn, SshError> {
    let logins = target.credentials.each();
    if logins.is_empty() {
        return Err(SshError::NoCredentials);
    }
    let mut password = logins.iter().find_map(|login| match login {
        LoginSecret::Password(password) => Some(password.expose_secret()),
        _ => None,
    });
    let mut keys = Keyring::new(
        logins,
        &target.connection.user,
        target.connection.agent_socket.as_deref().map(Path::new).or(agent),
    );
    let mut login = Login { handle, target, user: &target.connection.user, progress: Progress::default() };

    // Without a password, the first key's answer tells the methods as well, one round trip sooner.
    let mut methods = MethodSet::from(&[MethodKind::PublicKey][..]);
    if password.is_some() {
        match login.handle.authenticate_none(login.user).await.map_err(|error| handshake_failed(target, &error))? {
            AuthResult::Success => return Ok(LoggedIn { method: "none".into(), key_fingerprint: None, issued: None }),
            AuthResult::Failure { remaining_methods, .. } => methods = remaining_methods,
        }
    }
    loop {
        let key = if methods.contains(&MethodKind::PublicKey) { keys.next().await } else { None };
        let by_prompt =
            [MethodKind::Password, MethodKind::KeyboardInteractive].into_iter().find(|it| methods.contains(it));
        let (method, offered, answer) = match (&key, by_prompt.zip(password)) {
            (Some(key), _) => (MethodKind::PublicKey, name_of(key), login.by_key(key.clone()).await),
            (None, Some((method, text))) => {
                // Once, by one method: more would count towards locking the account.
                password = None;
                (method, "the password".into(), login.by_password(method, text).await)
            }
            (None, None) => return Err(login.failure(&methods, keys.unusable)),
        };
        let (is_accepted, left) = match answer {
            Ok(AuthResult::Success) => (true, None),
            Ok(AuthResult::Failure { remaining_methods, partial_success }) => {
                (partial_success, Some(remaining_methods))
            }
            // Another key may do where the agent will not sign with this one.
            Err(error @ SshError::Agent { .. }) => {
                keys.unusable = Some(error);
                continue;
            }
            Err(error) => return Err(error),
        };
        let progress = &mut login.progress;
        if is_accepted {
            progress.methods.push(<&str>::from(&method));
            if let Some(Offer { certificate: Some(certificate), is_issued: true, .. }) = &key {
                progress.issued = Some((certificate.key_id().into(), certificate.serial()));
            }
            progress.keys.extend(key.map(|key| key.public));
            progress.accepted.push(offered);
            progress.refused.clear();
            keys.start_over_without(&progress.keys);
        } else {
            progress.refused.push(offered);
        }
        let Some(left) = left else {
            let key_fingerprint = progress.keys.first().map(|key| sshledger_keys::fingerprint(key.key_data()));
            return Ok(LoggedIn {
                method: progress.methods.join(","),
                key_fingerprint,
                issued: progress.issued.take(),
            });
        };
        methods = left;
    }
}

struct Login<'a> {
    handle: &'a mut Handle,
    target: &'a Target,
    user: &'a str,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    /// Of the steps that the host has accepted.
    methods: Vec<&'static str>,
    keys: Vec<PublicKey>,
    issued: Option<(String, u64)>,
    accepted: Vec<String>,
    /// In the present step.
    refused: Vec<String>,
    /// The question that the password was the answer to.
    prompt: Option<String>,
}

impl Login<'_> {
    async fn by_key(&mut self, Offer { public, certificate, holder, .. }: Offer) -> Result<AuthResult, SshError> {
        let (hash, user) = (self.hash(public.algorithm().is_rsa()).await, self.user);
        let answer = match holder {
            Holder::Gateway(key) => {
                let key = PrivateKeyWithHashAlg::new(key, hash);
                match certificate {
                    Some(certificate) => self.handle.authenticate_openssh_cert(user, key, certificate).await.ok(),
                    None => self.handle.authenticate_publickey(user, key).await.ok(),
                }
            }
            Holder::Agent(mut key) => {
                let answer = match certificate {
                    Some(it) => self.handle.authenticate_certificate_with(user, it, hash, &mut *key).await,
                    None => self.handle.authenticate_publickey_with(user, public, hash, &mut *key).await,
                };
                match answer {
                    Err(AgentAuthError::Send(_)) => None,
                    answer => Some(answer.map_err(|error| unusable_agent(&error))?),
                }
            }
        };
        Ok(answer.unwrap_or_else(hung_up))
    }

    async fn by_password(&mut self, method: MethodKind, password: &str) -> Result<AuthResult, SshError> {
        if method == MethodKind::Password {
            return Ok(self.handle.authenticate_password(self.user, password).await.unwrap_or_else(|_| hung_up()));
        }
        let mut reply = self.handle.authenticate_keyboard_interactive_start(self.user, None).await;
        let mut asked = String::new();
        for _ in 0..INTERACTIVE_ROUNDS {
            let prompts = match reply {
                Ok(Interactive::InfoRequest { prompts, .. }) => prompts,
                Ok(Interactive::Success) => return Ok(AuthResult::Success),
                Ok(Interactive::Failure { remaining_methods, partial_success }) => {
                    return Ok(AuthResult::Failure { remaining_methods, partial_success });
                }
                Err(_) => return Ok(hung_up()),
            };
            // A host could repeat the password in a later question.
            let questions = prompts.iter().map(|each| each.prompt.replace(password, sshledger_masking::REDACTED));
            asked = excerpt(questions.collect::<Vec<_>>().join(" ").as_bytes());
            let answers = match &prompts[..] {
                [] => Vec::new(),
                [only] if !only.echo && self.progress.prompt.is_none() => {
                    self.progress.prompt = Some(asked.clone());
                    vec![password.to_owned()]
                }
                _ => break,
            };
            reply = self.handle.authenticate_keyboard_interactive_respond(answers).await;
        }
        Err(self.refused(format!(
            "it asks for more than one password, such as a one-time code or a new password ({asked})"
        )))
    }

    /// `None` stands for SHA-1, to an RSA key.
    async fn hash(&self, is_rsa: bool) -> Option<HashAlg> {
        if !is_rsa {
            return None;
        }
        let announced = self.handle.best_supported_rsa_hash().await.ok().flatten().flatten();
        announced.or((!self.target.connection.old_algorithms).then_some(HashAlg::Sha256))
    }

    /// When there is nothing left that the host would take.
    fn failure(&self, methods: &MethodSet, unusable: Option<SshError>) -> SshError {
        let Progress { accepted, refused, prompt, .. } = &self.progress;
        let note = match unusable {
            Some(error) if accepted.is_empty() && refused.is_empty() => return error,
            Some(SshError::Agent { cause }) => format!(", and the gateway's SSH agent cannot be used: {cause}"),
            Some(SshError::Key(cause)) => format!(", and a stored key cannot be used: {cause}"),
            _ => String::new(),
        };
        let wanted = methods.iter().map(<&str>::from).collect::<Vec<_>>().join(", ");
        let (took, not_taken) = (accepted.join(" and "), excerpt(refused.join(", ").as_bytes()));
        let prompt = prompt.as_ref().map(|prompt| format!(" at the prompt `{prompt}`")).unwrap_or_default();
        let cause = match (&refused[..], wanted.is_empty()) {
            ([], true) => "it hung up, or has no method that the gateway knows".into(),
            ([], false) if accepted.is_empty() => format!("it takes no password (its methods: {wanted})"),
            ([], false) => format!("besides {took} it wants {wanted}, which `connection edit --add-login` can add"),
            ([_], true) => format!("it hung up when offered {not_taken}"),
            (tries, true) => format!(
                "it hung up after {} tries, as MaxAuthTries makes it do, so name the right key with --key or --agent-key",
                tries.len()
            ),
            (_, false) if accepted.is_empty() => {
                format!("it did not accept {not_taken}{prompt} (its methods: {wanted})")
            }
            (_, false) => format!("it accepted {took}, but not {not_taken}{prompt} (it also wants: {wanted})"),
        };
        self.refused(cause + &note)
    }

    fn refused(&self, cause: String) -> SshError {
        SshError::LoginRefused { user: self.user.into(), cause }
    }
}

/// As russh reports it when the host hangs up during a try.
fn hung_up() -> AuthResult {
    AuthResult::Failure { remaining_methods: MethodSet::empty(), partial_success: false }
}

fn name_of(offer: &Offer) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    match &offer.certificate {
        Some(it) if offer.is_issued => {
            format!("a certificate from `sshledger ca` ({:.15}…)", sshledger_keys::fingerprint(it.signature_key()))
        }
        Some(certificate) if certificate.valid_before() <= now => "the expired certificate".into(),
        Some(_) => "the certificate".into(),
        None => format!("the key {}", sshledger_keys::fingerprint(offer.public.key_data())),
    }
}
