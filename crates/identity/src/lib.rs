//! Who someone is, and what they may do: passwords, TOTP, passkeys, single sign-on, and the tokens of agents.

mod account;
mod attempts;
mod codes;
mod error;
mod handover;
pub mod oauth;
pub mod oidc;
mod passkeys;
mod passwords;
mod permission;
mod refusals;
mod sign_in;
mod tokens;

use std::{net::IpAddr, sync::Arc};

use sshledger_events::Actor;
use sshledger_ledger::Ledger;
use sshledger_projections::Configuration;

pub use self::{
    account::TotpOffer,
    codes::pkce_challenge,
    error::IdentityError,
    passwords::{SHORTEST_PASSWORD, check_password_length},
    permission::Permission,
    sign_in::{Acceptance, Invitation, SignInAttempt, Visit},
};

pub const NAME_RULE: &str = "up to 64 letters, digits and `._-:@`, starting with a letter or digit";
const LONGEST_NAME: usize = 64;

pub struct Identity {
    ledger: Arc<Ledger>,
    attempts: attempts::Attempts,
    refusals: refusals::Refusals,
    challenges: passkeys::Challenges,
    handovers: codes::Codes<handover::Handover>,
    grants: codes::Codes<oauth::Grant>,
    refreshes: oauth::Refreshes,
}

/// Someone who acts on the gateway, and why it believes them.
#[derive(Clone)]
pub struct Principal {
    identity: Arc<Identity>,
    actor: Actor,
    proof: permission::Proof,
    /// Where their request comes from. None on the control socket.
    address: Option<IpAddr>,
}

impl Identity {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            attempts: Default::default(),
            refusals: Default::default(),
            challenges: Default::default(),
            handovers: Default::default(),
            grants: Default::default(),
            refreshes: Default::default(),
        }
    }

    /// Whoever can open the home. Once there are people, they act under the name of the oldest admin.
    pub fn owner_of_the_home(self: &Arc<Self>, os_user: Actor) -> Principal {
        let actor = self.ledger.configuration().people.at_the_home(os_user);
        Principal { identity: Arc::clone(self), actor, proof: permission::Proof::Home, address: None }
    }
}

impl Principal {
    /// As events name them.
    pub fn by(&self) -> Actor {
        self.actor.clone()
    }

    fn configuration(&self) -> Arc<Configuration> {
        self.identity.ledger.configuration()
    }
}

/// Names end up in prompts, shell lines and exports, so they are kept plain.
pub fn is_plain_name(name: &str) -> bool {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte));
    plain && name.len() <= LONGEST_NAME && name.starts_with(|first: char| first.is_ascii_alphanumeric())
}
