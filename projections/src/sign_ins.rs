//! A person's sign-ins, and who else could have made them.
//!
//! An admin can issue a colleague's link or set their password, and could then act as that colleague. The gateway cannot
//! tell that from the colleague's own sign-in, so such a sign-in is no second person to that admin.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{Digest, SignInMethod, SignedIn, Time};

/// A further one ends that person's least recently used.
const SIGN_INS_PER_PERSON: usize = 32;
/// Time for a person to notice that they are locked out of an account that they had used.
const TAKEOVER_NOTICED_WITHIN: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignIn {
    pub id: Digest,
    pub renewed_at: Time,
    pub method: SignInMethod,
    /// For one by link: who had the link.
    known_to: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SignIns {
    /// The least recently renewed first.
    open: Vec<SignIn>,
    /// Who has had the person's latest link.
    link_known_to: Vec<String>,
    /// Who may have chosen the password. That counts for whatever was requested before the time.
    password_known_to: Vec<(String, Time)>,
    /// Who gave the person a link or a password under break-glass, and so without a second admin. That counts until
    /// someone else gives them one.
    held_by: Vec<String>,
}

impl SignIns {
    pub fn get(&self, id: Digest) -> Option<&SignIn> {
        self.open.iter().find(|each| each.id == id)
    }

    /// Without a sign-in, it is about the password.
    pub fn known_to(&self, sign_in: Option<&SignIn>, requested_at: Time) -> Vec<String> {
        let recent = self.password_known_to.iter().filter(|(_, until)| requested_at < *until).map(|(name, _)| name);
        let by_link = sign_in.filter(|sign_in| sign_in.method == SignInMethod::Link);
        let names: BTreeSet<_> = by_link.map_or_else(|| recent.collect(), |sign_in| sign_in.known_to.iter().collect());
        names.into_iter().chain(&self.held_by).cloned().collect()
    }

    /// For each link or password that these people give.
    pub fn hand_out(&mut self, by: &[String], under_break_glass: bool) {
        if under_break_glass {
            self.held_by = by.to_vec();
        } else if !by.is_empty() && by.iter().all(|name| !self.held_by.contains(name)) {
            self.held_by.clear();
        }
    }

    /// Who else may be acting as this person now.
    pub fn others(&self, now: Time) -> Vec<String> {
        self.open.iter().flat_map(|each| each.known_to.clone()).chain(self.known_to(None, now)).collect()
    }

    pub fn has_had_a_link(&self) -> bool {
        !self.link_known_to.is_empty()
    }

    pub fn issue_link(&mut self, known_to: Vec<String>) {
        self.link_known_to = known_to;
    }

    pub fn begin(&mut self, signed_in: &SignedIn, now: Time) {
        let known_to = if signed_in.by_link { std::mem::take(&mut self.link_known_to) } else { Vec::new() };
        self.open.push(SignIn { id: signed_in.sign_in, renewed_at: now, method: signed_in.method(), known_to });
        self.open.drain(..self.open.len().saturating_sub(SIGN_INS_PER_PERSON));
    }

    pub fn renew(&mut self, id: Digest, now: Time) {
        if let Some(place) = self.open.iter().position(|each| each.id == id) {
            let renewed = SignIn { renewed_at: now, ..self.open.remove(place) };
            self.open.push(renewed);
        }
    }

    pub fn end(&mut self, has_ended: impl Fn(&SignIn) -> bool) {
        self.open.retain(|each| !has_ended(each));
    }

    /// `was_in_use` says that the person had signed in before.
    pub fn set_password(&mut self, known_to: Vec<String>, was_in_use: bool, now: Time) {
        let until = if was_in_use { now.plus(TAKEOVER_NOTICED_WITHIN) } else { now };
        for name in known_to {
            match self.password_known_to.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known_until)) => *known_until = until.max(*known_until),
                None => self.password_known_to.push((name, until)),
            }
        }
    }
}
