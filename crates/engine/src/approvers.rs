//! Whose approvals of a call count, under what its connection demands now.

use sshledger_events::{Action, ApprovalLapsed, Approved, Body, Connection, Digest, Ground, Role, Safeguards};

use sshledger_projections::{Call, Configuration, KnownPerson};
use sshledger_replay::Timeline;

/// What a call's approval must meet.
pub struct Requirements<'a> {
    configuration: &'a Configuration,
    timeline: &'a Timeline,
    reached: Vec<&'a Connection>,
    pub two_approvers: bool,
    /// The agent's owner, where they may not approve.
    pub barred: Option<&'a str>,
    pub needs_code: bool,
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
            configuration,
            timeline,
            reached,
        }
    }

    /// The people who have said yes and still count, the latest first. One may come twice.
    pub fn approvers(&self) -> impl Iterator<Item = &'a str> {
        let assents = self.timeline.events.iter().rev().filter_map(|(_, body)| match body {
            Body::Endorsed(first) => Some((first.person.as_str(), first.target)),
            Body::Approved(approved) => Some((self.person_behind(approved), approved.target)),
            _ => None,
        });
        assents.filter(|(person, target)| self.counts(person, *target)).map(|(person, _)| person)
    }

    fn counts(&self, person: &str, target: Digest) -> bool {
        let people = &self.configuration.people;
        let decides = |known: &KnownPerson| {
            matches!(known.person.role, Role::Admin | Role::Approver)
                && self.reached.iter().all(|each| known.is_given(each))
        };
        (people.all().is_empty() || people.active(person).is_some_and(decides))
            && Some(person) != self.barred
            && self.timeline.decided().is_some_and(|now| now.target.digest == target)
    }

    /// The home's owner counts as the oldest admin, once there is one.
    fn person_behind(&self, Approved { person, by, .. }: &'a Approved) -> &'a str {
        let people = &self.configuration.people;
        let owner = people.admins().next().filter(|_| people.named(&by.name).is_none()).map(|admin| &admin.name);
        person.as_ref().or(owner).unwrap_or(&by.name)
    }
}

/// Why the call's approval no longer lets it run. None if it does, or if there is none.
pub(crate) fn lapse(configuration: &Configuration, call: &Call, timeline: &Timeline) -> Option<ApprovalLapsed> {
    let approval = timeline.approval()?;
    let required = Requirements::of(configuration, call, timeline);
    let person = required.person_behind(approval);
    let why = if !required.counts(person, approval.target) {
        format!("{person} may no longer approve it")
    } else if required.two_approvers && required.approvers().all(|other| other == person) {
        "it takes two approvers, and has one who counts".into()
    } else if required.needs_code && !approval.with_code {
        "sudo now takes an approver's TOTP code".into()
    } else {
        return None;
    };
    let first_approver = required.approvers().next().filter(|_| required.two_approvers).map(str::to_owned);
    Some(ApprovalLapsed { why, first_approver })
}

/// A work session is filed under one connection, and its sudo patterns hold on all that it names.
fn reached<'a>(configuration: &'a Configuration, call: &Call, action: &Action) -> Vec<&'a Connection> {
    let named = if let Action::WorkSessionCreate(request) = action { &request.connections[..] } else { &[] };
    let named = named.iter().filter_map(|name| configuration.connection_named(name));
    named.chain(call.connection.and_then(|id| configuration.connection(id))).map(|known| &known.connection).collect()
}
