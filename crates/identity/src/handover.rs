//! A sign-in in the browser gives the command line one of its own.

use sshledger_events::{Digest, Mismatch, SignInMethod, Time};
use sshledger_ledger::Secret;

use crate::{Identity, IdentityError, Permission, Principal, Visit, codes::Redeemed};

#[derive(Clone)]
pub(crate) struct Handover {
    person: String,
    sign_in: Digest,
}

impl Principal {
    /// Gives the code that the holder of the challenge's verifier redeems.
    pub fn hand_over(&self, challenge: &str) -> Result<String, IdentityError> {
        self.require(Permission::Look)?;
        let (sign_in, method) = (self.proof.sign_in()?, self.authentication(Time::now()).method);
        // Who else had the link would be forgotten.
        if method == SignInMethod::Link {
            return Err(IdentityError::CameByLink);
        }
        self.identity.handovers.issue(self.name(), challenge, Handover { person: self.name(), sign_in })
    }
}

impl Identity {
    /// Gives the token of a new sign-in, by the same method as the browser's.
    pub async fn take_over(&self, code: &str, verifier: &str, visit: Visit) -> Result<Secret, IdentityError> {
        let counters = visit.counters(None);
        self.begin_attempt(&counters)?;
        let mut change = self.ledger.change().await;
        let configuration = change.configuration.clone();
        if let Some(Redeemed::First(Handover { person, sign_in })) = self.handovers.redeem(code, verifier)
            && let Some(known) = configuration.people.active(&person)
            && let Some(sign_in) = known.sign_in(sign_in, std::time::Duration::MAX, Time::now())
        {
            self.attempts.succeeded(&counters);
            return self.begin_sign_in(&mut change, &known.person, sign_in.method, visit).await;
        }
        Err(self.failed(None, Mismatch::Link, visit).await)
    }
}
