//! The part of an event that is never removed. It holds numbers only, so that it discloses no one's text.

use ciborium_ll::{Encoder, Header as Item, simple};

use crate::{
    AgentId, Body, CallId, ConnectionId, Decider, Digest, EventError, Kind, PersonId, Seq, SessionId, Status, Time,
    Tool, Verdict,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub seq: Seq,
    pub time: Time,
    pub kind: Kind,
    pub labels: Labels,
    pub digest: Digest,
}

/// What an event is about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Labels {
    pub call: Option<CallId>,
    /// The previous event of the same call.
    pub previous: Option<Seq>,
    /// No event of the same call follows.
    pub last: bool,
    pub connection: Option<ConnectionId>,
    pub agent: Option<AgentId>,
    pub session: Option<SessionId>,
    pub tool: Option<Tool>,
    /// The call's status from this event on, where it changes.
    pub outcome: Option<Status>,
    /// The bytes of output in a chunk.
    pub length: Option<u32>,
    /// Another call that this event depends on or repeats.
    pub parent: Option<CallId>,
    /// A keyed hash of an idempotency key.
    pub key: Option<u64>,
    /// On the end of a command or a job that exited, so that it is still known once that is erased.
    pub exit_code: Option<u32>,
    /// In a protected home, a keyed hash of the rest of the header. The log sets it.
    pub seal: Option<u64>,
    /// On a request. This and the next two are absent in format 1.
    pub sudo: Option<bool>,
    /// On a decision that did not ask a person.
    pub decider: Option<Decider>,
    /// On an approval or a denial, once there are people.
    pub person: Option<PersonId>,
}

impl Labels {
    /// With what must still be known of `body` once it is erased.
    pub fn with_facts_of(self, body: &Body) -> Self {
        let exited = |code: Option<i32>| Self { exit_code: code.map(i32::cast_unsigned), ..self };
        match body {
            Body::Requested(request) => Self { sudo: Some(request.uses_sudo()), ..self },
            Body::Decided(decided) if decided.decision.decision != Verdict::Ask => {
                Self { decider: decided.decision.decider(), ..self }
            }
            Body::Endorsed(first) => Self { person: first.by.person_id, ..self },
            Body::Approved(approved) => Self { person: approved.by.person_id, ..self },
            Body::Denied(denied) => Self { person: denied.by.person_id, ..self },
            Body::Finished(end) | Body::Interrupted(end) => exited(end.command_end().and_then(|end| end.exit_code)),
            Body::JobEnded(ended) => exited(ended.exit_code),
            _ => self,
        }
    }
}

/// Without the exit code and what follows it, which are left out from the end where they are null.
const FIELDS: usize = 15;

impl Header {
    /// For trying an event on a projection, without recording it.
    pub fn draft(labels: Labels, body: &Body) -> Self {
        Self { seq: 0, time: Time::now(), kind: body.kind(), labels, digest: Digest([0; 32]) }
    }

    pub fn encode(&self) -> Vec<u8> {
        let labels = &self.labels;
        let number = |value: Option<u64>| value.map_or(Item::Simple(simple::NULL), Item::Positive);
        let further = [
            labels.exit_code.map(u64::from),
            labels.seal,
            labels.sudo.map(u64::from),
            labels.decider.map(Decider::code),
            labels.person.map(|id| id.0),
        ];
        let further = further.iter().take(further.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        let items = [
            Item::Array(Some(FIELDS + further.len())),
            Item::Positive(self.seq),
            Item::Positive(self.time.0),
            Item::Positive(self.kind.code()),
            number(labels.call.map(|id| id.0)),
            number(labels.previous),
            Item::Simple(if labels.last { simple::TRUE } else { simple::FALSE }),
            number(labels.connection.map(|id| id.0.into())),
            number(labels.agent.map(|id| id.0.into())),
            number(labels.session.map(|id| id.0)),
            number(labels.tool.map(Tool::code)),
            number(labels.outcome.map(Status::code)),
            number(labels.length.map(u64::from)),
            number(labels.parent.map(|id| id.0)),
            number(labels.key),
        ];
        let further = further.copied().map(number);
        let mut bytes = Vec::with_capacity(128);
        let mut encoder = Encoder::from(&mut bytes);
        for item in items.into_iter().chain(further).chain([Item::Bytes(Some(self.digest.0.len()))]) {
            // Writing to a vector cannot fail.
            let _ = encoder.push(item);
        }
        bytes.extend_from_slice(&self.digest.0);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, EventError> {
        let (numbers, digest) = bytes.split_last_chunk::<32>().ok_or(EventError::MalformedHeader)?;
        let mut fields = Fields(numbers);
        let Item::Array(Some(count @ FIELDS..)) = fields.item()? else {
            return Err(EventError::MalformedHeader);
        };
        let seq = fields.required()?;
        let time = Time(fields.required()?);
        let kind = fields.word("kind", Kind::from_code)?.ok_or(EventError::MalformedHeader)?;
        let labels = Labels {
            call: fields.number()?.map(CallId),
            previous: fields.number()?,
            last: fields.flag()?,
            connection: fields.number()?.map(ConnectionId),
            agent: fields.number()?.map(AgentId),
            session: fields.number()?.map(SessionId),
            tool: fields.word("tool", Tool::from_code)?,
            outcome: fields.word("outcome", Status::from_code)?,
            length: fields.number()?,
            parent: fields.number()?.map(CallId),
            key: fields.number()?,
            exit_code: if count > FIELDS { fields.number()? } else { None },
            seal: if count > FIELDS + 1 { fields.number()? } else { None },
            sudo: if count > FIELDS + 2 { fields.number()?.map(|sudo: u64| sudo != 0) } else { None },
            decider: if count > FIELDS + 3 { fields.word("decider", Decider::from_code)? } else { None },
            person: if count > FIELDS + 4 { fields.number()?.map(PersonId) } else { None },
        };
        // A later release may add numbers before the digest.
        for _ in FIELDS + 5..count {
            fields.number::<u64>()?;
        }
        if fields.item()? != Item::Bytes(Some(digest.len())) || !fields.0.is_empty() {
            return Err(EventError::MalformedHeader);
        }
        Ok(Self { seq, time, kind, labels, digest: Digest(*digest) })
    }
}

/// The four kinds of CBOR item that a header has. A general decoder took half of all the time of a replay.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn item(&mut self) -> Result<Item, EventError> {
        let [first] = self.take()?;
        let argument = match first & 0x1f {
            24 => u8::from_be_bytes(self.take()?).into(),
            25 => u16::from_be_bytes(self.take()?).into(),
            26 => u32::from_be_bytes(self.take()?).into(),
            27 => u64::from_be_bytes(self.take()?),
            small => small.into(),
        };
        match first {
            0x00..=0x1b => Ok(Item::Positive(argument)),
            0x40..=0x5b => Ok(Item::Bytes(argument.try_into().ok())),
            0x80..=0x9b => Ok(Item::Array(argument.try_into().ok())),
            0xf4..=0xf6 => Ok(Item::Simple(first & 0x1f)),
            _ => Err(EventError::MalformedHeader),
        }
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], EventError> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(EventError::MalformedHeader)?;
        self.0 = rest;
        Ok(*taken)
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Result<Option<T>, EventError> {
        match self.item()? {
            Item::Positive(value) => value.try_into().map(Some).map_err(|_| EventError::MalformedHeader),
            Item::Simple(simple::NULL) => Ok(None),
            _ => Err(EventError::MalformedHeader),
        }
    }

    fn required(&mut self) -> Result<u64, EventError> {
        self.number()?.ok_or(EventError::MalformedHeader)
    }

    fn flag(&mut self) -> Result<bool, EventError> {
        match self.item()? {
            Item::Simple(simple::TRUE) => Ok(true),
            Item::Simple(simple::FALSE) => Ok(false),
            _ => Err(EventError::MalformedHeader),
        }
    }

    fn word<T>(&mut self, field: &'static str, known: fn(u64) -> Option<T>) -> Result<Option<T>, EventError> {
        self.number()?.map(|code| known(code).ok_or(EventError::UnknownCode { field, code })).transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    prop_compose! {
        fn headers()(
            // Of every width that CBOR has for a number.
            seq in (any::<u64>(), 0..64).prop_map(|(number, shift)| number >> shift),
            (time, call, previous, last) in any::<(u64, Option<u64>, Option<u64>, bool)>(),
            (connection, agent, session, length) in any::<(Option<u32>, Option<u32>, Option<u64>, Option<u32>)>(),
            (parent, key, exit_code, seal, digest) in any::<(Option<u64>, Option<u64>, Option<u32>, Option<u64>, [u8; 32])>(),
            (sudo, rule, person) in any::<(Option<bool>, Option<u32>, Option<u64>)>(),
            kind in select(Kind::ALL),
            tool in proptest::option::of(select(Tool::ALL)),
            outcome in proptest::option::of(select(Status::ALL)),
        ) -> Header {
            let labels = Labels {
                call: call.map(CallId), previous, last, connection: connection.map(ConnectionId),
                agent: agent.map(AgentId), session: session.map(SessionId), tool, outcome, length,
                parent: parent.map(CallId), key, exit_code, seal, sudo, person: person.map(PersonId),
                decider: rule.map(|id| Decider::Rule(crate::RuleId(id))),
            };
            Header { seq, time: Time(time), kind, labels, digest: Digest(digest) }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_header_is_a_cbor_array_that_reads_back(header in headers()) {
            let bytes = header.encode();
            let items: Vec<ciborium::Value> = ciborium::from_reader(&bytes[..]).unwrap();
            prop_assert_eq!(&items[0], &header.seq.into());
            prop_assert_eq!(items.last().unwrap(), &header.digest.0[..].into());
            prop_assert_eq!(Header::decode(&bytes).unwrap(), header);
        }

        #[test]
        fn a_field_from_a_later_release_is_passed_over(header in headers(), extra: u64) {
            let mut items: Vec<ciborium::Value> = ciborium::from_reader(&header.encode()[..]).unwrap();
            while items.len() < FIELDS + 5 {
                items.insert(items.len() - 1, ciborium::Value::Null);
            }
            items.insert(items.len() - 1, extra.into());
            let mut bytes = Vec::new();
            ciborium::into_writer(&items, &mut bytes).unwrap();
            prop_assert_eq!(Header::decode(&bytes).unwrap(), header);
        }

        #[test]
        fn a_cut_or_padded_header_is_refused(header in headers(), cut in 1..40usize) {
            let mut bytes = header.encode();
            prop_assert!(Header::decode(&bytes[..bytes.len() - cut]).is_err());
            bytes.push(0);
            prop_assert!(Header::decode(&bytes).is_err());
        }
    }
}
