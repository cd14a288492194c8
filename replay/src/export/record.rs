//! One event with all that is known around it. Its own JSON is the format `jsonl`.

use std::{borrow::Cow, fmt, net::IpAddr};

use serde::{Serialize, Serializer};
use sshledger_events::{
    AgentId, Body, CallId, ConnectionId, Digest, Header, Kind, PersonId, Seq, SessionId, SignInMethod, Status, Time,
    Tool, Verdict,
};
use sshledger_projections::Configuration;

use super::{
    context::Context,
    details::Details,
    mapping::{Class, Mapping, Severity},
    sparse::{Blank, sparse},
};

/// The same in every delivery of a record, and in no other record.
#[derive(Clone, Copy, Default)]
pub struct RecordId<'a> {
    origin: &'a str,
    /// `c` for a checkpoint, and `h` for a heartbeat.
    mark: &'static str,
    /// An event's sequence number, a checkpoint's size, or a heartbeat's time.
    number: u64,
}

// Splunk extracts fields from the first 5,000 bytes only. So what an agent or a host can make long comes last, here and in
// the other formats.
sparse! {
    #[serde(rename_all = "camelCase")]
    pub struct Record<'a> {
        pub id: RecordId<'a>,
        pub origin: &'a str,
        pub seq: Option<Seq>,
        pub time: Time,
        pub kind: &'a str,
        pub(super) truncated: bool,
        pub(super) erased: bool,
        pub(super) call_id: Option<CallId>,
        pub(super) job_id: Option<CallId>,
        pub(super) parent_id: Option<CallId>,
        pub(super) tool: Option<Tool>,
        pub(super) agent: Option<&'a str>,
        pub(super) agent_id: Option<AgentId>,
        pub(super) owner: Option<&'a str>,
        pub(super) owner_id: Option<PersonId>,
        pub(super) session_id: Option<SessionId>,
        pub(super) by: Option<&'a str>,
        pub(super) by_id: Option<PersonId>,
        pub(super) via: Option<&'a str>,
        pub(super) sign_in_id: Option<Digest>,
        pub(super) sign_in_method: Option<SignInMethod>,
        pub(super) person: Option<&'a str>,
        pub(super) source_ip: Option<IpAddr>,
        pub(super) source_port: Option<u16>,
        pub(super) connection_id: Option<ConnectionId>,
        pub(super) host: Option<&'a str>,
        pub(super) port: Option<u16>,
        pub(super) user: Option<&'a str>,
        pub(super) decision: Option<Verdict>,
        pub(super) decided_by: Option<&'a str>,
        pub(super) approved_by: Option<&'a str>,
        pub(super) endorsed_by: Option<&'a str>,
        pub(super) wait_ms: Option<u64>,
        pub(super) break_glass: bool,
        pub(super) weakens: bool,
        pub(super) status: Option<Status>,
        pub(super) exit_code: Option<i32>,
        pub(super) duration_ms: Option<u64>,
        pub(super) pid: Option<u32>,
        pub(super) count: Option<u64>,
        pub(super) bytes: Option<u64>,
        pub(super) sha256: Option<Digest>,
        pub(super) subject_id: Option<&'a str>,
        pub(super) run_as: Option<&'a str>,
        pub(super) tags: Option<&'a [String]>,
        pub(super) connection: Option<&'a str>,
        pub(super) signal: Option<&'a str>,
        pub(super) client: Option<&'a str>,
        pub(super) work_session_id: Option<&'a str>,
        pub(super) session_label: Option<&'a str>,
        pub(super) subject: Option<&'a str>,
        pub(super) path: Option<&'a str>,
        pub(super) cwd: Option<&'a str>,
        pub(super) command: Option<&'a str>,
        pub(super) change: Option<&'a str>,
        pub(super) reason: Option<&'a str>,
        pub(super) error: Option<&'a str>,
        pub(super) checkpoint: Option<&'a str>,
        pub(super) output: Option<Cow<'a, str>>,
        pub(super) body: Option<&'a Body>,
        #[serde(skip_serializing)]
        pub(super) mapping: Mapping,
    }
}

impl Blank for RecordId<'_> {}

impl<'a> Record<'a> {
    /// `body` is absent if it was erased.
    pub(super) fn of_event(
        origin: &'a str,
        (header, body): (&Header, Option<&'a Body>),
        call: &'a Context,
        details: &'a Details,
        configuration: &'a Configuration,
    ) -> Self {
        let labels = header.labels;
        let (call_id, job_id) = match (labels.call, labels.parent) {
            (Some(job), Some(call)) if is_of_job(header.kind) => (Some(call), Some(job)),
            (call, parent) => (call.or(parent), None),
        };
        let agent = labels.agent.and_then(|id| configuration.agents.get(&id)).map(|known| &known.agent);
        let connection = labels.connection.and_then(|id| configuration.connections_ever().get(&id));
        let connection = connection.map(|known| &known.connection);
        let decided = call.target.as_ref().map(|(host, port, user)| (host.as_str(), *port, user.as_str()));
        let configured = connection.map(|known| (known.host.as_str(), known.port, known.user.as_str()));
        let target = details.target.or(decided).or(configured);
        // The agent's address must not pass for that of a person who acts on its call.
        let source = details.source.or(call.source.filter(|_| details.identified.is_none()));
        let failure_of_hosts = details.hosts.as_ref().filter(|(_, succeeded)| *succeeded == Some(false));
        let output = body.and_then(Body::output);
        Self {
            id: RecordId { origin, mark: "", number: header.seq },
            origin,
            seq: Some(header.seq),
            time: header.time,
            kind: header.kind.name(),
            call_id,
            job_id,
            parent_id: labels.parent.filter(|parent| Some(*parent) != call_id),
            tool: labels.tool,

            agent: agent.map(|agent| agent.name.as_str()),
            agent_id: labels.agent,
            owner: agent.map(|agent| agent.owner.as_str()),
            owner_id: agent.and_then(|agent| configuration.people.named(&agent.owner)).map(|known| known.person.id()),
            client: call.client.as_deref(),
            session_id: labels.session,
            session_label: call.session_label.as_deref(),
            work_session_id: call.work_session.as_deref(),
            by: details.identified.as_ref().map(|(name, _)| name.as_str()),
            by_id: details.identified.as_ref().and_then(|(_, id)| *id),
            sign_in_id: details.sign_in.and_then(|sign_in| sign_in.id),
            sign_in_method: details.sign_in.map(|sign_in| sign_in.method),
            tags: connection.map(|known| &known.tags[..]).filter(|tags| !tags.is_empty()),
            wait_ms: call.wait_ms,
            break_glass: call.break_glass,
            weakens: details.weakens,
            via: details.by.map(|by| by.via.as_str()),
            person: details.person,
            source_ip: source.map(|source| source.ip),
            source_port: source.and_then(|source| source.port),

            connection: connection.map(|known| known.name.as_str()).or(call.connection.as_deref()),
            connection_id: labels.connection,
            host: target.map(|(host, ..)| host),
            port: target.map(|(_, port, _)| port),
            user: target.map(|(.., user)| user),
            run_as: call.run_as.as_deref(),

            command: call.command.as_deref(),
            cwd: call.cwd.as_deref(),
            path: call.path.as_deref(),
            subject: details.subject.as_deref(),
            subject_id: details.subject_id.as_deref(),
            change: details.change.as_deref(),
            reason: details.reason.or(call.reason.as_deref()),

            decision: call.decision,
            decided_by: call.decided_by.as_deref(),
            approved_by: call.approved_by.as_deref(),
            endorsed_by: details.by.and_then(|by| by.proposed_by.as_deref()).or(call.endorsed_by.as_deref()),

            status: call.status,
            exit_code: details.exit_code,
            signal: details.signal,
            duration_ms: details.duration_ms,
            error: details.error.or(failure_of_hosts.map(|(outcome, _)| outcome.as_str())),
            pid: details.pid,
            count: details.count,
            bytes: labels.length.map(u64::from).or(details.bytes),
            sha256: details.sha256,

            output: output.map(|data| String::from_utf8_lossy(data)),
            checkpoint: None,
            erased: body.is_none(),
            truncated: call.truncated,
            body: body.filter(|_| output.is_none()),
            mapping: Mapping::of(header, body, call, details),
        }
    }

    pub(super) fn of_checkpoint(origin: &'a str, size: u64, time: Time, note: &'a str) -> Self {
        let id = RecordId { origin, mark: "c", number: size };
        let mapping = Mapping { succeeded: Some(true), ..Mapping::default() };
        Self { id, origin, time, kind: "checkpoint", checkpoint: Some(note), mapping, ..Self::default() }
    }

    pub(super) fn of_heartbeat(origin: &'a str, time: Time) -> Self {
        let mapping = Mapping { class: Class::Lifecycle, succeeded: Some(true), ..Mapping::default() };
        Self {
            id: RecordId { origin, mark: "h", number: time.0 },
            origin,
            time,
            kind: "heartbeat",
            mapping,
            ..Self::default()
        }
    }

    pub fn severity(&self) -> Severity {
        self.mapping.severity
    }
}

pub(super) fn is_of_job(kind: Kind) -> bool {
    (Kind::JobCreated.code()..=Kind::JobClosed.code()).contains(&kind.code())
}

impl fmt::Display for RecordId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.origin, self.mark, self.number)
    }
}

impl Serialize for RecordId<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One line for people, with no text that an agent or a host chose.
#[derive(Clone, Copy)]
pub(super) struct Summary<'a>(pub &'a Record<'a>);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.0;
        let of_call = |text| record.tool.and(text);
        let parts = [
            (" ", record.subject.or(record.person)),
            (" by ", record.by.filter(|_| record.person.is_none())),
            (": ", record.tool.map(Tool::name)),
            (" of ", of_call(record.agent)),
            (" for ", of_call(record.owner)),
            (" on ", record.connection.filter(|_| record.connection_id.is_some() && record.subject.is_none())),
            (", ", of_call(record.status.map(Status::name))),
        ];
        f.write_str(record.kind)?;
        for (joint, part) in parts {
            if let Some(part) = part {
                f.write_str(joint).and_then(|()| f.write_str(part))?;
            }
        }
        Ok(())
    }
}

impl Serialize for Summary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
