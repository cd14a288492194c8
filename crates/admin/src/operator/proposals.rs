//! Changes that take a second admin. The request is kept as it was sent, and the second admin's approval carries it out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sshledger_engine::Assent;
use sshledger_events::{Actor, Body, ChangeSettled, Header, Labels, Proposal, ProposalId, Setting, Time};
use sshledger_ledger::Secret;
use sshledger_projections::Configuration;
use sshledger_replay::Difference;

use super::{Leftover, Operator, OperatorError, OversightError, starts_with, the_one};
use crate::requests::Operation;

const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_PROPOSALS: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProposalView {
    pub id: ProposalId,
    pub by: String,
    pub changes: Vec<String>,
    pub expires_at: Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ApprovedChange {
    #[serde(flatten)]
    pub proposal: ProposalView,
    /// A sign-in link that it made, for the approver to pass on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<Secret>,
    /// The same for an agent's token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
    /// What the request would have told whoever sent it.
    pub warnings: Vec<String>,
}

pub(super) struct Approving {
    proposer: String,
    changes: Vec<String>,
    /// The request has come as far as the change that was proposed. What follows belongs to it, such as a reset's link.
    is_confirmed: AtomicBool,
}

/// The parts of any request's answer that a person must see.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Remarks {
    url: Option<Secret>,
    warning: Option<String>,
    token: Option<Secret>,
    warnings: Vec<String>,
    not_reached: Vec<Leftover>,
}

impl ApprovedChange {
    /// What it made that is shown only now, with the words to go before it.
    pub fn to_pass_on(&self) -> Option<(&'static str, &Secret)> {
        let token =
            self.token.as_ref().map(|token| ("Give this token to the agent's owner. It is not shown again:", token));
        token.or(self.url.as_ref().map(|url| ("Send them this link. It works once, within a day:", url)))
    }
}

impl From<&Proposal> for ProposalView {
    fn from(Proposal { id, by, changes, expires_at, .. }: &Proposal) -> Self {
        Self { id: *id, by: by.name.clone(), changes: changes.clone(), expires_at: *expires_at }
    }
}

impl Operator {
    /// As events name them.
    pub fn by(&self) -> Actor {
        Actor {
            proposed_by: self.approving.as_ref().map(|approving| approving.proposer.clone()),
            ..self.principal.by()
        }
    }

    pub(crate) fn needs_second_admin(&self) -> bool {
        self.configuration().settings.is_on(Setting::RequireSecondAdmin) && !self.has_break_glass()
    }

    /// Refuses events that weaken something, unless this person may make them.
    pub(super) fn check_weakening(
        &self,
        before: &Configuration,
        events: &[(Labels, Body)],
    ) -> Result<(), OperatorError> {
        if !self.needs_second_admin() && self.approving.is_none() {
            return Ok(());
        }
        let mut draft = before.clone();
        let apply =
            |(labels, body): &(Labels, Body)| Difference::of_applying(&mut draft, &Header::draft(*labels, body), body);
        let differences: Vec<_> = events.iter().filter_map(apply).collect();
        if !differences.iter().any(|difference| difference.weakens) {
            return Ok(());
        }
        // What is added gets another id each time that the request is tried.
        let words = |it: Difference| Difference { id: it.id.clone().filter(|_| it.change != "add"), ..it }.to_string();
        self.require_second_admin(differences.into_iter().map(words).collect())
    }

    pub(super) fn require_second_admin(&self, changes: Vec<String>) -> Result<(), OperatorError> {
        match &self.approving {
            Some(approving)
                if approving.is_confirmed.load(Ordering::Relaxed) || are_alike(&approving.changes, &changes) =>
            {
                approving.is_confirmed.store(true, Ordering::Relaxed);
                Ok(())
            }
            Some(_) => Err(OversightError::NotAsProposed.into()),
            None if self.needs_second_admin() => Err(OperatorError::NeedsSecondAdmin(changes)),
            None => Ok(()),
        }
    }

    pub(crate) async fn propose(&self, changes: Vec<String>, request: &Value) -> Result<ProposalId, OperatorError> {
        let (mut change, now) = (self.change().await, Time::now());
        let open: Vec<_> = change.configuration.oversight.proposals(now).map(|proposal| proposal.id).collect();
        if open.len() >= MOST_PROPOSALS {
            return Err(OversightError::TooManyProposals(MOST_PROPOSALS).into());
        }
        let (id, request) = (ProposalId::fresh(|id| open.contains(&id)), self.gateway.ledger.secrets.put(request)?);
        let known_to = self.authentication(now).known_to;
        let proposal = Proposal { id, by: self.by(), known_to, changes, request, expires_at: now.plus(LIFETIME) };
        change.commit(None, None, Body::ChangeProposed(proposal)).await.map(|()| id)
    }

    /// Oldest first.
    pub fn proposals(&self) -> Vec<ProposalView> {
        self.configuration().oversight.proposals(Time::now()).map(ProposalView::from).collect()
    }

    /// Whoever proposed it can deny it too.
    pub async fn deny_change(&self, wanted: &str) -> Result<ProposalView, OperatorError> {
        let mut change = self.change().await;
        let view = ProposalView::from(find(&change.configuration, wanted)?);
        let settled = ChangeSettled { by: self.by(), proposal: view.id, approved: false };
        change.commit(None, None, Body::ChangeSettled(settled)).await.map(|()| view)
    }

    /// The proposal is settled before its request runs, so that runs at most once. The future is boxed because this is
    /// itself one of the requests.
    pub fn approve_change<'a>(&'a self, wanted: &'a str) -> BoxFuture<'a, Result<ApprovedChange, OperatorError>> {
        Box::pin(async move {
            let mut change = self.change().await;
            let proposal = find(&change.configuration, wanted)?.clone();
            self.check_is_second(&change.configuration, &proposal)?;
            let request: Operation = self.gateway.ledger.secrets.read(proposal.request)?;
            let settled = ChangeSettled { by: self.by(), proposal: proposal.id, approved: true };
            change.commit(None, None, Body::ChangeSettled(settled)).await?;
            drop(change);

            let (proposer, changes) = (proposal.by.name.clone(), proposal.changes.clone());
            let approving = Arc::new(Approving { proposer, changes, is_confirmed: AtomicBool::new(false) });
            let rows = request.carry_out(&Self { approving: Some(Arc::clone(&approving)), ..self.clone() }).await?;
            let mut approved =
                ApprovedChange { proposal: (&proposal).into(), url: None, token: None, warnings: Vec::new() };
            if !approving.is_confirmed.load(Ordering::Relaxed) {
                approved.warnings.push("What it weakens was in effect already, so that part changed nothing.".into());
            }
            for Remarks { url, token, warning, warnings, not_reached } in
                rows.into_iter().flat_map(serde_json::from_value)
            {
                (approved.url, approved.token) = (approved.url.or(url), approved.token.or(token));
                approved
                    .warnings
                    .extend(warning.into_iter().chain(warnings).chain(not_reached.iter().map(Leftover::message)));
            }
            Ok(approved)
        })
    }

    fn check_is_second(&self, configuration: &Configuration, proposal: &Proposal) -> Result<(), OperatorError> {
        let (name, own) = (self.name(), self.authentication(proposal.expires_at.minus(LIFETIME)));
        let first = Assent { person: &proposal.by.name, known_to: &proposal.known_to };
        match first.shared_with(Assent { person: &name, known_to: &own.known_to }) {
            _ if name == first.person => Err(OversightError::OwnProposal.into()),
            Some(other) => Err(OperatorError::SharedSignIn(other.into())),
            None if configuration.people.admins().any(|admin| admin.name == first.person) => Ok(()),
            None => Err(OversightError::ProposerGone.into()),
        }
    }
}

/// An end is left out: the request fixes it, or it is a default that counts from the moment of the change.
fn are_alike(proposed: &[String], now: &[String]) -> bool {
    let terms = |changes: &[String]| -> Vec<String> {
        let terms = changes.iter().flat_map(|change| change.split("; "));
        terms.filter(|term| !term.starts_with("expiresAt ")).map(Into::into).collect()
    };
    terms(proposed) == terms(now)
}

fn find<'a>(configuration: &'a Configuration, wanted: &str) -> Result<&'a Proposal, OperatorError> {
    let open = configuration.oversight.proposals(Time::now());
    the_one("change", wanted, open.filter(|proposal| starts_with(proposal.id, wanted.trim())).collect())
}
