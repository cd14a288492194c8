//! Changes that wait for a second admin, break-glass, and reviews.

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, BreakGlass, Header, Proposal, Seq, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Oversight {
    /// Oldest first. One that has expired stays until the next change of the configuration.
    pub(crate) proposals: Vec<Proposal>,
    break_glass: Vec<BreakGlass>,
    /// Oldest first.
    pub sign_offs: Vec<SignOff>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignOff {
    pub by: String,
    /// Who else could have made it.
    pub known_to: Vec<String>,
    pub at: Time,

    /// It covers the events before this one.
    pub through: Seq,
}

impl Oversight {
    pub fn proposals(&self, now: Time) -> impl Iterator<Item = &Proposal> {
        self.proposals.iter().filter(move |proposal| now < proposal.expires_at)
    }

    pub fn open_break_glass(&self, now: Time) -> impl Iterator<Item = &BreakGlass> {
        self.break_glass.iter().filter(move |glass| now < glass.expires_at)
    }

    pub fn has_break_glass(&self, person: &str, now: Time) -> bool {
        self.open_break_glass(now).any(|glass| glass.by.name == person)
    }

    pub(crate) fn apply(&mut self, header: &Header, body: &Body) {
        self.proposals.retain(|proposal| header.time < proposal.expires_at);
        self.break_glass.retain(|glass| header.time < glass.expires_at);
        match body {
            Body::ChangeProposed(proposal) => self.proposals.push(proposal.clone()),
            Body::ChangeSettled(settled) => self.proposals.retain(|proposal| proposal.id != settled.proposal),
            Body::BreakGlassOpened(opened) => {
                self.break_glass.retain(|glass| glass.by.name != opened.by.name);
                self.break_glass.push(opened.clone());
            }
            Body::BreakGlassClosed(closed) => self.break_glass.retain(|glass| glass.by.name != closed.person),
            Body::Reviewed(review) => {
                let (by, through) = (review.by.name.clone(), review.through);
                self.sign_offs.push(SignOff {
                    by,
                    known_to: review.sign_in.known_to.clone(),
                    at: header.time,
                    through,
                });
            }
            _ => {}
        }
    }
}
