//! Who approved or denied a call: from the event's body, or once that is erased, from its header.

use serde::{Deserialize, Serialize};
use sshledger_events::{Actor, Authentication, Body, Header, Kind, PersonId, Seq, SignInMethod, Time};
use sshledger_projections::{Call, People};

/// For what format 1 did not keep of an erased call.
pub(crate) const UNKNOWN: &str = "unknown";
/// Who acts while there are no people.
pub(crate) const HOME_OWNER: &str = "the home's owner";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalNote {
    pub by: String,
    /// Absent while there were no people.
    pub person_id: Option<PersonId>,
    pub at: Time,
    pub seq: Seq,
    /// From the request.
    pub wait_ms: u64,
    /// Whether it came from the agent's own owner, if that is known.
    pub by_owner: Option<bool>,
    /// Absent in format 1, and once the call is erased.
    pub sign_in: Option<Authentication>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
    /// The fingerprint of the key that signed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_with: Option<String>,
}

impl ApprovalNote {
    /// None for any other event.
    pub(crate) fn of(call: &Call, owner: &str, (header, body): &(Header, Body), people: &People) -> Option<Self> {
        let (sign_in, break_glass, had_people) = match body {
            Body::Endorsed(first) => (&first.sign_in, false, true),
            Body::Approved(approved) => (&approved.sign_in, approved.break_glass, approved.person.is_some()),
            _ => return None,
        };
        let by = person_deciding(header, body, people)?;
        // Without people, every agent is the home's owner's, and no one else approves.
        let by_owner = Some(by.name == owner || !had_people);
        let signed_with = crate::signed::of(body).map(|signed| sshledger_signing::fingerprint(&signed.key));
        Some(Self {
            signed_with,
            by_owner,
            sign_in: sign_in.clone(),
            break_glass,
            ..Self::new(call, header, by.name, by.person_id)
        })
    }

    /// What follows its person and time, for people. It starts with a comma unless it is empty.
    pub fn circumstances(&self) -> String {
        let sign_in =
            self.sign_in.as_ref().map(|Authentication { id, method, address, account, .. }| match (id, method) {
                (Some(id), _) if let Some(account) = account => {
                    format!("signed in as {account} ({:.8}), from {address}", id.to_string())
                }
                (Some(id), _) => format!("signed in by {method} ({:.8}), from {address}", id.to_string()),
                (None, SignInMethod::Home) => "at the gateway, without a password".into(),
                (None, _) => "at the gateway, with their password".into(),
            });
        let own = (self.by_owner == Some(true)).then(|| "as the agent's owner".into());
        let parts = [
            own,
            self.break_glass.then(|| "under break-glass".into()),
            sign_in,
            self.signed_with.as_ref().map(|key| format!("signed with {key}")),
        ];
        parts.into_iter().flatten().map(|part: String| format!(", {part}")).collect()
    }

    /// `keeps_facts` is false for a call of format 1.
    pub(crate) fn of_erased(call: &Call, owner: &str, header: &Header, keeps_facts: bool, people: &People) -> Self {
        let (by, person) = (person_in_header(header, keeps_facts, people), header.labels.person);
        let by_owner = keeps_facts.then(|| by == owner || person.is_none());
        Self { by_owner, ..Self::new(call, header, by, person) }
    }

    fn new(call: &Call, header: &Header, by: String, person_id: Option<PersonId>) -> Self {
        let (at, seq, wait_ms) = (header.time, header.seq, header.time.since(call.requested_at).as_millis() as u64);
        Self { by, person_id, at, seq, wait_ms, by_owner: None, sign_in: None, break_glass: false, signed_with: None }
    }
}

pub(crate) fn is_approval(kind: Kind) -> bool {
    matches!(kind, Kind::Endorsed | Kind::Approved)
}

/// Who gave this approval or denial.
pub(crate) fn person_deciding(header: &Header, body: &Body, people: &People) -> Option<Actor> {
    let (by, person_name) = match body {
        Body::Endorsed(first) => (&first.by, Some(&first.person)),
        Body::Approved(approved) => (&approved.by, approved.person.as_ref()),
        Body::Denied(denied) => (&denied.by, None),
        _ => return None,
    };
    // A bundle of a few calls has no people, and then only the approval itself says whom an OS user stood for.
    let named = Actor { name: person_name.unwrap_or(&by.name).clone(), ..by.clone() };
    Some(people.identify(&named, header.seq))
}

/// The same, for one that is erased.
pub(crate) fn person_in_header(header: &Header, keeps_facts: bool, people: &People) -> String {
    match header.labels.person {
        Some(id) => people.with_id(id).map_or_else(|| format!("person {id}"), |known| known.person.name.clone()),
        None if keeps_facts => HOME_OWNER.into(),
        None => UNKNOWN.into(),
    }
}
