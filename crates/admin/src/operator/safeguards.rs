//! What a connection demands beyond one person's yes: another person than the agent's owner, two people, a TOTP code.

use serde::{Deserialize, Serialize};
use sshledger_engine::{CallError, Requirements};
use sshledger_events::{Approved, Endorsed};
use sshledger_identity::Permission;
use sshledger_ledger::CallStep;
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use super::{Approval, Operator, OperatorError};

/// For the card of a waiting call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Demands {
    pub two_approvers: bool,
    /// The first of the two, once there is one.
    pub approved_by: Option<String>,
    /// The agent's owner, where they may not approve.
    pub barred: Option<String>,
    pub needs_code: bool,
}

impl Demands {
    /// As the connection is set now, so a safeguard also holds for calls that were waiting before it.
    pub(super) fn of(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Self {
        let required = Requirements::of(configuration, call, timeline);
        let Requirements { two_approvers, barred, needs_code, .. } = required;
        let approved_by = required.approvers().next().filter(|_| two_approvers).map(str::to_owned);
        Self { two_approvers, approved_by, barred: barred.map(str::to_owned), needs_code }
    }

    /// Why this person's approval would not count.
    pub fn excludes(&self, person: &str) -> Option<OperatorError> {
        if self.barred.as_deref() == Some(person) {
            Some(OperatorError::OwnAgent)
        } else {
            (self.approved_by.as_deref() == Some(person)).then_some(OperatorError::SamePerson)
        }
    }

    /// A rule, grant or standing approval would let one approver do what takes two. An admin could add it anyway.
    fn lets_widen(&self, is_admin: bool) -> bool {
        !self.two_approvers || (is_admin && self.approved_by.is_some())
    }

    /// Whether those are worth offering. None of them would spare the next code.
    pub fn offers_more(&self, is_admin: bool) -> bool {
        !self.needs_code && self.lets_widen(is_admin)
    }

    /// A group's card names a person only where that holds for each of its hosts.
    pub(super) fn merge(&mut self, other: &Self) {
        self.two_approvers |= other.two_approvers;
        self.needs_code |= other.needs_code;
        self.approved_by.take_if(|first| other.approved_by.as_ref() != Some(first));
        self.barred.take_if(|_| other.barred.is_none());
    }
}

impl Operator {
    /// What this person's yes amounts to for each call. In a group, those that are not theirs to approve are left out.
    pub(super) async fn assent(
        &self,
        waiting: Vec<(Call, Timeline)>,
        approval: &Approval,
    ) -> Result<Vec<(Call, Timeline, CallStep)>, OperatorError> {
        let (configuration, person) = (self.configuration(), self.name());
        let widens = approval.widens();
        let (mut assents, mut objection, mut needs_code) = (Vec::new(), None, false);
        for (call, timeline) in waiting {
            let demands = Demands::of(&configuration, &call, &timeline);
            let is_first_of_two = demands.two_approvers && demands.approved_by.is_none();
            if let Some(excluded) = demands.excludes(&person) {
                objection = Some(excluded);
                continue;
            } else if widens && !demands.lets_widen(self.may(Permission::Administer)) {
                return Err(OperatorError::OnlyOnce);
            }
            let (request, decided) = timeline.request.digest.zip(timeline.decided()).ok_or(CallError::UnknownCall)?;
            let (by, target) = (self.by(), decided.target.digest);
            let body = if is_first_of_two {
                CallStep::Endorsed(Endorsed { by, person: person.clone(), target })
            } else {
                let person = configuration.people.named(&person).map(|_| person.clone());
                CallStep::Approved(Approved { by, request, target, person, with_code: demands.needs_code })
            };
            needs_code |= demands.needs_code;
            assents.push((call, timeline, body));
        }
        if let Some(objection) = objection.filter(|_| assents.is_empty()) {
            return Err(objection);
        }
        if needs_code {
            self.gateway.identity.spend_code(&person, approval.code.as_ref(), self.visit()).await?;
        }
        Ok(assents)
    }
}
