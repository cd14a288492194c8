//! One-time codes that a browser carries to a program. Only whoever has the PKCE verifier can redeem one.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use sshledger_events::{Sha256, Time};

use crate::IdentityError;

/// Time to paste one by hand.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
const MOST_OF_A_PERSON: usize = 64;

/// By the method S256.
pub fn pkce_challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::of(&[verifier.as_bytes()]))
}

/// None outlives the process.
pub(crate) struct Codes<T>(Mutex<HashMap<blake3::Hash, Issued<T>>>);

struct Issued<T> {
    person: String,
    challenge: String,
    at: Time,
    is_spent: bool,
    value: T,
}

pub(crate) enum Redeemed<T> {
    First(T),
    Again(T),
}

impl<T> Default for Codes<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Codes<T> {
    pub fn issue(&self, person: String, challenge: &str, value: T) -> Result<String, IdentityError> {
        let (code, at, mut codes) = (hex::encode(rand::random::<[u8; 32]>()), Time::now(), self.0.lock());
        codes.retain(|_, issued| at.since(issued.at) < LIFETIME);
        if codes.values().filter(|issued| issued.person == person).count() >= MOST_OF_A_PERSON {
            return Err(IdentityError::TooManyAttempts(LIFETIME.as_secs()));
        }
        let challenge = challenge.chars().take(64).collect();
        codes.insert(blake3::hash(code.as_bytes()), Issued { person, challenge, at, is_spent: false, value });
        Ok(code)
    }

    pub fn redeem(&self, code: &str, verifier: &str) -> Option<Redeemed<T>> {
        let mut codes = self.0.lock();
        let is_good = |issued: &&mut Issued<T>| {
            Time::now().since(issued.at) < LIFETIME && issued.challenge == pkce_challenge(verifier)
        };
        let issued = codes.get_mut(&blake3::hash(code.as_bytes())).filter(is_good)?;
        let value = issued.value.clone();
        Some(if std::mem::replace(&mut issued.is_spent, true) {
            Redeemed::Again(value)
        } else {
            Redeemed::First(value)
        })
    }
}
