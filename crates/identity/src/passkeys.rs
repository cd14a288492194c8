//! Signing in with a passkey.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sshledger_events::{Mismatch, SignInMethod, Time};
use sshledger_ledger::Secret;
use sshledger_projections::KnownPerson;
use sshledger_signing::{Assertion, Namespace, verify};

use crate::{Identity, IdentityError, Visit};

const CHALLENGE_LIFETIME: Duration = Duration::from_secs(5 * 60);
const MOST_SPENT: usize = 4096;

/// A challenge carries its own proof, so a stranger who asks for one costs no memory. None outlives the process.
pub(crate) struct Challenges {
    key: [u8; 32],
    /// Each with when it was made.
    spent: Mutex<HashMap<String, Time>>,
}

impl Default for Challenges {
    fn default() -> Self {
        Self { key: rand::random(), spent: Mutex::default() }
    }
}

impl Challenges {
    fn text(&self, made: Time) -> String {
        format!("{}.{}", made.0, blake3::keyed_hash(&self.key, &made.0.to_be_bytes()))
    }

    fn spend(&self, text: &str, now: Time) -> bool {
        let is_fresh = |made: &Time| *made <= now && now.since(*made) < CHALLENGE_LIFETIME;
        let made = text.split('.').next().and_then(|made| made.parse().ok()).map(Time).filter(is_fresh);
        let Some(made) = made.filter(|made| blake3::hash(self.text(*made).as_bytes()) == blake3::hash(text.as_bytes()))
        else {
            return false;
        };
        let mut spent = self.spent.lock();
        spent.retain(|_, made| is_fresh(made));
        spent.len() < MOST_SPENT && spent.insert(text.into(), made).is_none()
    }
}

impl Identity {
    /// What a passkey signs for one sign-in.
    pub fn sign_in_statement(&self) -> String {
        self.challenges.text(Time::now())
    }

    /// Gives the token of a new sign-in. The authenticator must have checked who holds it, so it takes no TOTP code.
    pub async fn sign_in_by_passkey(
        self: &Arc<Self>,
        statement: &str,
        assertion: &Assertion,
        page: &str,
        visit: Visit,
    ) -> Result<Secret, IdentityError> {
        let counters = visit.counters(None);
        self.begin_attempt(&counters)?;
        let mut change = self.ledger.change().await;
        let has_signed = |known: &&KnownPerson| {
            let signature = assertion.signature(Namespace::SignIn, &known.keys, page).unwrap_or_default();
            !known.person.disabled
                && verify(Namespace::SignIn, statement, &signature).is_ok_and(|signer| signer.verified_user)
        };
        let person = change.configuration.people.all().iter().find(has_signed).map(|known| known.person.clone());
        match person {
            Some(person) if self.challenges.spend(statement, Time::now()) => {
                self.attempts.succeeded(&counters);
                self.begin_sign_in(&mut change, &person, SignInMethod::Passkey, visit).await
            }
            person => {
                Err(self.failed(person.as_ref().map(|person| person.name.as_str()), Mismatch::Passkey, visit).await)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_serves_once_and_briefly_and_only_here() {
        let (challenges, now) = (Challenges::default(), Time(1 << 50));
        let text = challenges.text(now);
        assert!(!Challenges::default().spend(&text, now));
        assert!(!challenges.spend(&text, now.plus(CHALLENGE_LIFETIME)));
        assert!(challenges.spend(&text, now));
        assert!(!challenges.spend(&text, now));
    }
}
