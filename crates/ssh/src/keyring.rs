//! The keys and certificates that a login can offer, in order. Each is opened only when its turn comes.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
};

use russh::{
    AgentAuthError, Signer,
    keys::{
        Certificate, HashAlg, PrivateKey, PublicKey,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use secrecy::SecretString;
use sshledger_ledger::hosts::{KeyError, LoginSecret, SshError};

/// One thing to offer: a key, alone or with a certificate.
#[derive(Clone)]
pub(super) struct Offer {
    pub public: PublicKey,
    pub certificate: Option<Certificate>,
    pub holder: Holder,
    /// The gateway's own authority made the certificate just now.
    pub is_issued: bool,
}

#[derive(Clone)]
pub(super) enum Holder {
    Gateway(Arc<PrivateKey>),
    Agent(Box<AgentKey>),
}

/// Signs with what the agent listed, so a certificate that only the gateway has can go with it.
#[derive(Clone)]
pub(super) struct AgentKey {
    socket: PathBuf,
    identity: AgentIdentity,
}

impl Signer for AgentKey {
    type Error = AgentAuthError;

    async fn auth_sign(
        &mut self,
        _offered: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Self::Error> {
        AgentClient::connect_uds(&self.socket).await?.auth_sign(&self.identity, hash, data).await
    }
}

pub(super) struct Keyring<'a> {
    unopened: std::slice::Iter<'a, LoginSecret>,
    user: &'a str,
    agent_socket: Option<&'a Path>,
    opened: Vec<Offer>,
    /// Places in `opened`.
    untried: VecDeque<usize>,
    /// Why the first login that gave no key gave none.
    pub unusable: Option<SshError>,
}

impl<'a> Keyring<'a> {
    pub fn new(logins: &'a [LoginSecret], user: &'a str, agent_socket: Option<&'a Path>) -> Self {
        Self {
            unopened: logins.iter(),
            user,
            agent_socket,
            opened: Vec::new(),
            untried: VecDeque::new(),
            unusable: None,
        }
    }

    pub async fn next(&mut self) -> Option<Offer> {
        while self.untried.is_empty() {
            let login = self.unopened.next()?;
            match open(login, self.user, self.agent_socket).await {
                Ok(offers) => offers.into_iter().for_each(|offer| self.add(offer)),
                Err(error) => drop(self.unusable.get_or_insert(error)),
            }
        }
        self.opened.get(self.untried.pop_front()?).cloned()
    }

    /// For a host's next step, which may take a key that the last one refused.
    pub fn start_over_without(&mut self, accepted: &[PublicKey]) {
        let is_new = |offer: &Offer| accepted.iter().all(|key| key.key_data() != offer.public.key_data());
        self.untried = self.opened.iter().enumerate().filter(|(_, offer)| is_new(offer)).map(|(at, _)| at).collect();
    }

    /// A host allows few tries, and the agent may hold a key that is also stored.
    fn add(&mut self, offer: Offer) {
        let is_same = |other: &Offer| {
            other.public.key_data() == offer.public.key_data() && other.certificate == offer.certificate
        };
        if !self.opened.iter().any(is_same) {
            self.untried.push_back(self.opened.len());
            self.opened.push(offer);
        }
    }
}

async fn open(login: &LoginSecret, user: &str, agent_socket: Option<&Path>) -> Result<Vec<Offer>, SshError> {
    match login {
        LoginSecret::Key { key, passphrase, certificate } => {
            certified(vec![stored(key.clone(), passphrase.clone()).await?], certificate.as_deref())
        }
        LoginSecret::Agent => of_agent(agent_socket).await,
        LoginSecret::Authority { keys, .. } if keys.is_empty() => Err(SshError::LoginRefused {
            user: user.into(),
            cause: "the gateway has no authority yet, which `sshledger ca` makes".into(),
        }),
        LoginSecret::Authority { keys, key_id, forward } => {
            let issue = |authority| {
                let (key, certificate) = sshledger_keys::authority::certify(authority, user, key_id, *forward)?;
                Ok(Offer {
                    public: key.public_key().clone(),
                    certificate: Some(certificate),
                    holder: Holder::Gateway(Arc::new(key)),
                    is_issued: true,
                })
            };
            keys.iter().map(issue).collect()
        }
        LoginSecret::AgentKey { fingerprint, certificate } => {
            let mut offers = of_agent(agent_socket).await?;
            offers.retain(|offer| sshledger_keys::fingerprint(offer.public.key_data()) == *fingerprint);
            if offers.is_empty() {
                return Err(unusable_agent(&format!("it does not hold the key {fingerprint}")));
            }
            certified(offers, certificate.as_deref())
        }
        LoginSecret::Unset | LoginSecret::Password(_) | LoginSecret::Several(_) => Ok(Vec::new()),
    }
}

/// The certificate comes first. As with `ssh`, the key alone follows.
fn certified(mut offers: Vec<Offer>, certificate: Option<&str>) -> Result<Vec<Offer>, SshError> {
    if let (Some(text), Some(first)) = (certificate, offers.first()) {
        offers.insert(0, Offer { certificate: Some(sshledger_keys::user_certificate(text)?), ..first.clone() });
    }
    Ok(offers)
}

async fn stored(key: SecretString, passphrase: Option<SecretString>) -> Result<Offer, KeyError> {
    let decoding = tokio::task::spawn_blocking(move || sshledger_keys::private_key(&key, passphrase.as_ref()));
    let key = decoding.await.map_err(|_| KeyError::Unreadable)??;
    Ok(Offer {
        public: key.public_key().clone(),
        certificate: None,
        holder: Holder::Gateway(Arc::new(key)),
        is_issued: false,
    })
}

async fn of_agent(socket: Option<&Path>) -> Result<Vec<Offer>, SshError> {
    let socket = socket.ok_or_else(|| unusable_agent(&"SSH_AUTH_SOCK is not set"))?;
    let listing = async { AgentClient::connect_uds(socket).await?.request_identities().await };
    let identities = listing.await.map_err(|error| unusable_agent(&error))?;
    if identities.is_empty() {
        return Err(unusable_agent(&"it holds no key"));
    }
    let offer = |identity: AgentIdentity| Offer {
        public: identity.public_key().into_owned(),
        certificate: match &identity {
            AgentIdentity::Certificate { certificate, .. } => Some(certificate.clone()),
            AgentIdentity::PublicKey { .. } => None,
        },
        holder: Holder::Agent(Box::new(AgentKey { socket: socket.into(), identity })),
        is_issued: false,
    };
    Ok(identities.into_iter().map(offer).collect())
}

pub(super) fn unusable_agent(cause: &dyn std::fmt::Display) -> SshError {
    SshError::Agent { cause: cause.to_string() }
}
