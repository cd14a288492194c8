//! Whose approvals of a call count, under what its connection demands now.

use sshledger_events::{
    Action, ApprovalLapsed, Approved, Authentication, Body, Connection, Digest, Ground, Header, Role, Safeguards, Time,
};

use sshledger_projections::{Call, Configuration, KnownPerson};
use sshledger_replay::{Timeline, signed};

/// A person's yes, with the others who could have given it in their name.
#[derive(Clone, Copy)]
pub struct Assent<'a> {
    pub person: &'a str,
    pub known_to: &'a [String],
}

impl<'a> Assent<'a> {
    fn new(person: &'a str, sign_in: Option<&'a Authentication>) -> Self {
        Self { person, known_to: sign_in.map_or(&[], |sign_in| &sign_in.known_to) }
    }

    /// Someone who could have given both.
    pub fn shared_with(self, other: Assent) -> Option<&'a str> {
        self.people().find(|name| other.could_be(name))
    }

    pub fn could_be(self, person: &str) -> bool {
        self.people().any(|name| name == person)
    }

    fn people(self) -> impl Iterator<Item = &'a str> {
        [self.person].into_iter().chain(self.known_to.iter().map(String::as_str))
    }
}

/// What a call's approval must meet.
pub struct Requirements<'a> {
    configuration: &'a Configuration,
    timeline: &'a Timeline,
    reached: Vec<&'a Connection>,
    pub two_approvers: bool,
    /// The agent's owner, where they may not approve.
    pub barred: Option<&'a str>,
    pub needs_code: bool,
    /// Also of those who have no key.
    pub needs_signature: bool,
}

impl<'a> Requirements<'a> {
    pub fn of(configuration: &'a Configuration, call: &Call, timeline: &'a Timeline) -> Self {
        let reached = reached(configuration, call, &timeline.request.action);
        let any = |demands: fn(&Safeguards) -> bool| reached.iter().any(|connection| demands(&connection.safeguards));
        let uses_sudo = || {
            timeline.request.uses_sudo()
                || timeline.decided().is_some_and(|decided| decided.decision.grounds.contains(&Ground::Presence))
        };
        Self {
            two_approvers: any(|each| each.two_approvers),
            barred: any(|each| each.no_self_approval).then(|| configuration.owner(call.agent)),
            needs_code: any(|each| each.sudo_totp) && uses_sudo(),
            needs_signature: any(|each| each.signed_approvals),
            configuration,
            timeline,
            reached,
        }
    }

    /// The people who have said yes and still count, the latest first. One may come twice.
    pub fn approvers(&self) -> impl Iterator<Item = Assent<'a>> {
        let assents = self.timeline.events.iter().rev().filter_map(|event| match &event.1 {
            Body::Endorsed(first) => Some((Assent::new(&first.person, first.sign_in.as_ref()), first.target, event)),
            Body::Approved(approved) => Some((self.assent_of(approved), approved.target, event)),
            _ => None,
        });
        assents
            .filter(|(assent, target, event)| self.counts(*assent, *target) && self.is_signed_as_needed(*assent, event))
            .map(|(assent, ..)| assent)
    }

    fn is_signed_as_needed(&self, assent: Assent, event: &(Header, Body)) -> bool {
        signed::suffices(self.configuration, Some(assent.person), event, self.timeline, self.needs_signature)
    }

    fn counts(&self, assent: Assent, target: Digest) -> bool {
        let people = &self.configuration.people;
        let decides = |known: &KnownPerson| {
            matches!(known.person.role, Role::Admin | Role::Approver)
                && self.reached.iter().all(|each| known.is_given(each))
        };
        (people.all().is_empty() || people.active(assent.person).is_some_and(decides))
            && self.barred.is_none_or(|owner| !assent.could_be(owner))
            && self.timeline.decided().is_some_and(|now| now.target.digest == target)
    }

    /// The home's owner counts as the oldest admin, once there is one.
    fn assent_of(&self, Approved { person, by, sign_in, .. }: &'a Approved) -> Assent<'a> {
        let people = &self.configuration.people;
        let owner = people.admins().next().filter(|_| people.named(&by.name).is_none()).map(|admin| &admin.name);
        Assent::new(person.as_ref().or(owner).unwrap_or(&by.name), sign_in.as_ref())
    }
}

/// Why the call's approval no longer lets it run. None if it does, or if there is none.
pub(crate) fn lapse(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Option<ApprovalLapsed> {
    let approval = timeline.approval()?;
    let required = Requirements::of(configuration, call, timeline);
    let assent = required.assent_of(approval);
    let stands_for_two = approval.break_glass && configuration.oversight.has_break_glass(assent.person, Time::now());
    let has_second = || required.approvers().any(|other| assent.shared_with(other).is_none());
    let why = if !required.counts(assent, approval.target) {
        format!("{} may no longer approve it", assent.person)
    } else if !timeline.review().is_some_and(|event| required.is_signed_as_needed(assent, event)) {
        format!("it takes a signature by a key that {} has now", assent.person)
    } else if required.two_approvers && !stands_for_two && !has_second() {
        "it takes two approvers, and has one who counts".into()
    } else if required.needs_code && !approval.with_code {
        "sudo now takes an approver's TOTP code or passkey".into()
    } else {
        return None;
    };
    let first_approver =
        required.approvers().next().filter(|_| required.two_approvers).map(|first| first.person.into());
    Some(ApprovalLapsed { why, first_approver })
}

/// A work session is filed under one connection, and its sudo patterns hold on all that it names.
fn reached<'a>(configuration: &'a Configuration, call: &Call, action: &Action) -> Vec<&'a Connection> {
    let named = if let Action::WorkSessionCreate(request) = action { &request.connections[..] } else { &[] };
    let named = named.iter().filter_map(|name| configuration.connection_named(name));
    named.chain(call.connection.and_then(|id| configuration.connection(id))).map(|known| &known.connection).collect()
}
