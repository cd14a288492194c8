//! What a connection demands beyond one person's yes: another person than the agent's owner, two people, a TOTP code, a signature.

use serde::{Deserialize, Serialize};
use sshledger_engine::{Assent, CallError, Requirements};
use sshledger_events::{Approved, CallId, Endorsed, Time};
use sshledger_identity::Permission;
use sshledger_ledger::CallStep;
use sshledger_projections::{Call, Configuration};
use sshledger_replay::Timeline;

use super::{Approval, Operator, OperatorError, SigningError};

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
    /// Also of an approver who has no key.
    #[serde(default)]
    pub needs_signature: bool,
}

impl Demands {
    /// As the connection is set now, so a safeguard also holds for calls that were waiting before it.
    pub(super) fn of(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Self {
        Self::from(&Requirements::of(configuration, call, timeline))
    }

    fn from(required: &Requirements) -> Self {
        let Requirements { two_approvers, barred, needs_code, needs_signature, .. } = *required;
        let approved_by = required.approvers().next().filter(|_| two_approvers).map(|first| first.person.into());
        Self { two_approvers, approved_by, barred: barred.map(str::to_owned), needs_code, needs_signature }
    }

    /// Whether this person is not offered to approve.
    pub fn excludes(&self, viewer: &Operator) -> bool {
        let name = Some(viewer.name());
        self.barred == name || (self.approved_by == name && !viewer.has_break_glass())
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
        self.needs_signature |= other.needs_signature;
        self.approved_by.take_if(|first| other.approved_by.as_ref() != Some(first));
        self.barred.take_if(|_| other.barred.is_none());
    }
}

impl Operator {
    /// Why this person's approval would not count, also where it is their sign-in that is in doubt.
    pub(super) fn objection(
        &self,
        configuration: &Configuration,
        call: &Call,
        timeline: &Timeline,
    ) -> Option<OperatorError> {
        let (required, name) = (Requirements::of(configuration, call, timeline), self.name());
        let own = Assent { person: &name, known_to: &self.authentication(call.requested_at).known_to };
        let first = required.approvers().next().filter(|_| required.two_approvers && !self.has_break_glass());
        match required.barred {
            Some(owner) if owner == name => Some(OperatorError::OwnAgent),
            Some(owner) if own.could_be(owner) => Some(OperatorError::SharedSignIn(owner.into())),
            _ if first?.person == name => Some(OperatorError::SamePerson),
            _ => first?.shared_with(own).map(|other| OperatorError::SharedSignIn(other.into())),
        }
    }

    pub fn has_break_glass(&self) -> bool {
        self.configuration().oversight.has_break_glass(&self.name(), Time::now())
    }

    /// What this person's yes amounts to for each call. In a group, those that are not theirs to approve are left out.
    pub(super) async fn assent(
        &self,
        id: CallId,
        waiting: Vec<(Call, Timeline)>,
        approval: &Approval,
    ) -> Result<Vec<(Call, Timeline, CallStep)>, OperatorError> {
        let (configuration, person) = (self.configuration(), self.name());
        let (widens, signature) = (approval.widens(), self.signature(id, approval).await?);
        let (mut assents, mut objection, mut needs_code) = (Vec::new(), None, false);
        for (call, timeline) in waiting {
            let required = Requirements::of(&configuration, &call, &timeline);
            let (demands, sign_in) = (Demands::from(&required), self.authentication(call.requested_at));
            let (own, first) = (Assent { person: &person, known_to: &sign_in.known_to }, required.approvers().next());
            let is_alone = demands.two_approvers && first.is_none_or(|first| first.shared_with(own).is_some());
            let break_glass = is_alone && self.has_break_glass();
            let has_safeguards = call.connection.is_some_and(|id| configuration.has_safeguards(id));
            if let Some(excluded) = self.objection(&configuration, &call, &timeline) {
                objection = Some(excluded);
                continue;
            } else if demands.needs_signature && signature.is_none() {
                return Err(SigningError::Demanded.into());
            } else if widens && (break_glass || !demands.lets_widen(self.may(Permission::Administer))) {
                return Err(OperatorError::OnlyOnce);
            } else if widens && has_safeguards && self.needs_second_admin() {
                return Err(OperatorError::WideningNeedsSecondAdmin);
            }
            let (request, decided) = timeline.request.digest.zip(timeline.decided()).ok_or(CallError::UnknownCall)?;
            let (by, target, sign_in) = (self.by(), decided.target.digest, Some(sign_in));
            let signed = signature.as_ref().map(|signature| signature.for_call(&call, &timeline)).transpose()?;
            let body = if is_alone && !break_glass {
                CallStep::Endorsed(Endorsed { by, person: person.clone(), target, sign_in, signed })
            } else {
                let person = configuration.people.named(&person).map(|_| person.clone());
                CallStep::Approved(Approved {
                    by,
                    request,
                    target,
                    person,
                    with_code: demands.needs_code,
                    sign_in,
                    break_glass,
                    signed,
                })
            };
            needs_code |= demands.needs_code;
            assents.push((call, timeline, body));
        }
        if let Some(objection) = objection.filter(|_| assents.is_empty()) {
            return Err(objection);
        }
        if needs_code && !signature.is_some_and(|signature| signature.is_by_passkey) {
            self.gateway.identity.spend_code(&person, approval.code.as_ref(), self.visit()).await?;
        }
        Ok(assents)
    }
}
