//! Changes that wait for a second admin, break-glass, and reviews.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sshledger_events::{Body, BreakGlass, Header, Proposal, Seq, Time};

/// A break-glass that is over is remembered for a while, so that it is announced however short it was.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_REMEMBERED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Oversight {
    /// Oldest first. One that has expired stays until the next change of the configuration.
    pub(crate) proposals: Vec<Proposal>,
    /// The open ones and the latest others, oldest first. Each has whether a person ended it.
    break_glass: Vec<(BreakGlass, bool)>,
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
        self.break_glass
            .iter()
            .filter(move |(glass, is_ended)| !is_ended && now < glass.expires_at)
            .map(|(glass, _)| glass)
    }

    /// Also those that were over within about the last day.
    pub fn recent_break_glass(&self, now: Time) -> impl Iterator<Item = &BreakGlass> {
        self.break_glass.iter().map(|(glass, _)| glass).filter(move |glass| now < glass.expires_at.plus(REMEMBERED_FOR))
    }

    fn end_break_glass(&mut self, person: &str) {
        self.break_glass
            .iter_mut()
            .filter(|(glass, _)| glass.by.name == person)
            .for_each(|(_, is_ended)| *is_ended = true);
        let excess = self.break_glass.len().saturating_sub(MOST_REMEMBERED);
        self.break_glass.extract_if(..excess, |(_, is_ended)| *is_ended).for_each(drop);
    }

    pub fn has_break_glass(&self, person: &str, now: Time) -> bool {
        self.open_break_glass(now).any(|glass| glass.by.name == person)
    }

    pub(crate) fn apply(&mut self, header: &Header, body: &Body) {
        self.proposals.retain(|proposal| header.time < proposal.expires_at);
        self.break_glass.retain(|(glass, _)| header.time < glass.expires_at.plus(REMEMBERED_FOR));
        match body {
            Body::ChangeProposed(proposal) => self.proposals.push(proposal.clone()),
            Body::ChangeSettled(settled) => self.proposals.retain(|proposal| proposal.id != settled.proposal),
            Body::BreakGlassOpened(opened) => {
                self.end_break_glass(&opened.by.name);
                self.break_glass.push((opened.clone(), false));
            }
            Body::BreakGlassClosed(closed) => self.end_break_glass(&closed.person),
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
