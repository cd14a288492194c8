//! A record in OCSF 1.8. A class admits only its own attributes, and what has no place in it goes under `unmapped`.

use std::net::IpAddr;

use sshledger_events::{
    AgentId, Body, CallId, ConnectionId, Digest, PersonId, Seq, SessionId, SignInMethod, Status, Tool, Verdict,
};

use super::{
    mapping::{Class, Control, Term},
    record::{Record, RecordId, Summary},
    sparse::sparse,
};
use crate::approval::UNKNOWN;

/// A process or a file with longer texts follows `unmapped`, so that it cannot push the short fields there out of reach.
const SHORT_BYTES: usize = 512;
const PRODUCT: Product = Product { name: "sshledger", vendor_name: "sshledger", version: env!("CARGO_PKG_VERSION") };

sparse! {
    pub(super) struct Event<'a> {
        time: u64,
        class_uid: u32,
        class_name: &'a str,
        category_uid: u32,
        activity_id: u32,
        activity_name: &'a str,
        type_uid: u32,
        severity_id: u32,
        severity: &'a str,
        metadata: Metadata<'a>,
        status_id: Option<u32>,
        status: Option<&'a str>,
        status_code: Option<Status>,
        action_id: Option<u32>,
        action: Option<&'a str>,
        disposition_id: Option<u32>,
        disposition: Option<&'a str>,
        actor: Option<Actor<'a>>,
        user: Option<Named<'a>>,
        src_endpoint: Option<Endpoint<'a>>,
        dst_endpoint: Option<Endpoint<'a>>,
        device: Option<Endpoint<'a>>,
        service: Option<Named<'a>>,
        api: Option<Api<'a>>,
        process: Option<Process<'a>>,
        file: Option<File<'a>>,
        app: Option<Product<'a>>,
        log_name: Option<&'a str>,
        exit_code: Option<i32>,
        duration: Option<u64>,
        count: Option<u64>,
        unmapped: Unmapped<'a>,
        #[serde(rename = "process")]
        long_process: Option<Process<'a>>,
        #[serde(rename = "file")]
        long_file: Option<File<'a>>,
        entity: Option<Named<'a>>,
        message: Option<Summary<'a>>,
        status_detail: Option<&'a str>,
    }

    struct Metadata<'a> {
        version: &'a str,
        product: Product<'a>,
        profiles: Option<[&'a str; 1]>,
        uid: RecordId<'a>,
        log_name: &'a str,
        sequence: Option<Seq>,
        event_code: &'a str,
        correlation_uid: Option<CallId>,
        is_truncated: bool,
    }

    struct Product<'a> {
        name: &'a str,
        vendor_name: &'a str,
        version: &'a str,
    }

    struct Actor<'a> {
        user: Option<Named<'a>>,
        app_name: Option<&'a str>,
        app_uid: Option<AgentId>,
        session: Option<Session>,
    }

    struct Named<'a> {
        name: Option<&'a str>,
        uid: Option<&'a str>,
        r#type: Option<&'a str>,
    }

    struct Endpoint<'a> {
        name: Option<&'a str>,
        uid: Option<ConnectionId>,
        hostname: Option<&'a str>,
        ip: Option<IpAddr>,
        port: Option<u16>,
        type_id: Option<u32>,
    }

    struct Api<'a> {
        operation: &'a str,
    }

    struct Process<'a> {
        uid: Option<CallId>,
        pid: Option<u32>,
        user: Option<Named<'a>>,
        working_directory: Option<&'a str>,
        cmd_line: Option<&'a str>,
    }

    struct File<'a> {
        type_id: u32,
        hashes: Option<[Fingerprint; 1]>,
        path: Option<&'a str>,
        name: &'a str,
    }

    struct Unmapped<'a> {
        erased: bool,
        tool: Option<Tool>,
        by_id: Option<PersonId>,
        owner_id: Option<PersonId>,
        job_id: Option<CallId>,
        parent_id: Option<CallId>,
        agent: Option<&'a str>,
        owner: Option<&'a str>,
        via: Option<&'a str>,
        sign_in_id: Option<Digest>,
        sign_in_method: Option<SignInMethod>,
        source_ip: Option<IpAddr>,
        user: Option<&'a str>,
        decision: Option<Verdict>,
        decided_by: Option<&'a str>,
        approved_by: Option<&'a str>,
        endorsed_by: Option<&'a str>,
        wait_ms: Option<u64>,
        break_glass: bool,
        weakens: bool,
        bytes: Option<u64>,
        run_as: Option<&'a str>,
        tags: Option<&'a [String]>,
        connection: Option<&'a str>,
        signal: Option<&'a str>,
        client: Option<&'a str>,
        work_session_id: Option<&'a str>,
        session_label: Option<&'a str>,
        path: Option<&'a str>,
        command: Option<&'a str>,
        change: Option<&'a str>,
        reason: Option<&'a str>,
        checkpoint: Option<&'a str>,
        output: Option<&'a str>,
        body: Option<&'a Body>,
    }
}

#[derive(serde::Serialize)]
struct Session {
    uid: SessionId,
}

#[derive(serde::Serialize)]
struct Fingerprint {
    algorithm_id: u32,
    value: Digest,
}

impl<'a> Event<'a> {
    pub fn of(record: &'a Record<'a>) -> Self {
        let mut event = Self::base(record);
        let source =
            record.source_ip.map(|ip| Endpoint { ip: Some(ip), port: record.source_port, ..Endpoint::default() });
        match record.mapping.class {
            Class::Process => {
                event.process = Some(Process {
                    uid: record.call_id,
                    pid: record.pid,
                    cmd_line: event.unmapped.command.take(),
                    working_directory: record.cwd,
                    user: record.run_as.or(record.user).map(named),
                });
                (event.device, event.exit_code) = (Some(device(record)), record.exit_code);
            }
            Class::File => {
                const SHA_256: u32 = 3;
                let path = event.unmapped.path.take();
                event.file = Some(File {
                    name: path
                        .and_then(|path| path.rsplit('/').find(|name| !name.is_empty()))
                        .or(path)
                        .unwrap_or(UNKNOWN),
                    path,
                    type_id: if record.tool == Some(Tool::ListDir) { 2 } else { 1 },
                    hashes: record.sha256.map(|value| [Fingerprint { algorithm_id: SHA_256, value }]),
                });
                event.device = Some(device(record));
            }
            Class::Api => {
                let by_name = || Endpoint { name: record.via.or(Some(UNKNOWN)), ..Endpoint::default() };
                event.api =
                    Some(Api { operation: record.tool.map(Tool::name).or(record.subject).unwrap_or(record.kind) });
                (event.src_endpoint, event.dst_endpoint) = (source.or_else(|| Some(by_name())), host(record));
            }
            Class::Authentication => {
                event.user = Some(named(record.person.or(record.user).unwrap_or(UNKNOWN)));
                (event.src_endpoint, event.dst_endpoint) = (source, host(record));
                event.service = Some(named(if record.connection_id.is_some() { "ssh" } else { PRODUCT.name }));
            }
            Class::Entity(what) => {
                let name = record.subject.or(record.subject_id).or(Some(what));
                event.entity = Some(Named { name, uid: record.subject_id, r#type: Some(what) });
            }
            Class::Lifecycle => (event.app, event.actor) = (Some(PRODUCT), None),
            Class::EventLog => event.log_name = Some(record.origin),
        }
        let texts = [record.command, record.cwd, record.path, record.run_as];
        if texts.iter().flatten().map(|text| escaped_length(text)).sum::<usize>() > SHORT_BYTES {
            (event.long_process, event.long_file) = (event.process.take(), event.file.take());
        }
        event.unmapped.source_ip = record.source_ip.filter(|_| event.src_endpoint.is_none());
        event
    }

    fn base(record: &'a Record<'a>) -> Self {
        let mapping = record.mapping;
        let (class_uid, class_name) = mapping.class.term();
        let (activity_id, activity_name) = mapping.activity.unwrap_or((99, record.kind));
        let (status_id, status) =
            mapping.succeeded.map(|yes| if yes { (1, "Success") } else { (2, "Failure") }).unzip();
        let (action, disposition) = mapping.control.map(control).unzip();
        Self {
            time: record.time.0 / 1000,
            class_uid,
            class_name,
            category_uid: class_uid / 1000,
            activity_id,
            activity_name,
            type_uid: class_uid * 100 + activity_id,
            severity_id: mapping.severity as u32,
            severity: mapping.severity.name(),
            message: Some(Summary(record)),
            metadata: Metadata {
                version: "1.8.0",
                product: PRODUCT,
                profiles: mapping.control.map(|_| ["security_control"]),
                uid: record.id,
                log_name: record.origin,
                sequence: record.seq,
                event_code: record.kind,
                correlation_uid: record.call_id,
                is_truncated: record.truncated,
            },
            status_id,
            status,
            status_code: record.status,
            status_detail: record.error,
            action_id: action.map(|(id, _)| id),
            action: action.map(|(_, name)| name),
            disposition_id: disposition.map(|(id, _)| id),
            disposition: disposition.map(|(_, name)| name),
            actor: Some(actor(record)),
            duration: record.duration_ms,
            count: record.count,
            unmapped: unmapped(record),
            ..Self::default()
        }
    }
}

/// At most. JSON takes six bytes for a hidden character.
fn escaped_length(text: &str) -> usize {
    text.bytes().map(|byte| if matches!(byte, b' '..=b'~') { 1 } else { 6 }).sum()
}

/// The action and the disposition.
fn control(control: Control) -> (Term, Term) {
    match control {
        Control::Allowed => ((1, "Allowed"), (1, "Allowed")),
        Control::Approved => ((1, "Allowed"), (8, "Approved")),
        Control::Waiting => ((3, "Observed"), (14, "Delayed")),
        Control::Blocked => ((2, "Denied"), (2, "Blocked")),
        Control::Rejected => ((2, "Denied"), (25, "Rejected")),
    }
}

/// The person who acted, or else the agent for its owner, or else the gateway.
fn actor<'a>(record: &Record<'a>) -> Actor<'a> {
    match record.by {
        Some(person) => Actor { user: Some(named(person)), ..Actor::default() },
        None => Actor {
            user: record.owner.map(named),
            app_name: record.agent.or(Some(PRODUCT.name)),
            app_uid: record.agent_id,
            session: record.session_id.map(|uid| Session { uid }),
        },
    }
}

fn named(name: &str) -> Named<'_> {
    Named { name: Some(name), ..Named::default() }
}

fn host<'a>(record: &Record<'a>) -> Option<Endpoint<'a>> {
    record.host.map(|host| Endpoint {
        name: record.connection,
        uid: record.connection_id,
        hostname: Some(host),
        ip: host.parse().ok(),
        port: record.port,
        type_id: None,
    })
}

fn device<'a>(record: &Record<'a>) -> Endpoint<'a> {
    const SERVER: u32 = 1;
    let host = host(record).unwrap_or(Endpoint { name: record.connection.or(Some(UNKNOWN)), ..Endpoint::default() });
    Endpoint { port: None, type_id: Some(SERVER), ..host }
}

fn unmapped<'a>(record: &'a Record<'a>) -> Unmapped<'a> {
    Unmapped {
        tool: record.tool,
        signal: record.signal,
        sign_in_id: record.sign_in_id,
        sign_in_method: record.sign_in_method,
        wait_ms: record.wait_ms,
        break_glass: record.break_glass,
        weakens: record.weakens,
        tags: record.tags,
        by_id: record.by_id,
        owner_id: record.owner_id,
        change: record.change,
        job_id: record.job_id,
        parent_id: record.parent_id,
        agent: record.agent,
        owner: record.owner,
        client: record.client,
        session_label: record.session_label,
        work_session_id: record.work_session_id,
        via: record.via,
        source_ip: None,
        connection: record.connection,
        user: record.user,
        run_as: record.run_as,
        command: record.command,
        path: record.path,
        reason: record.reason,
        decision: record.decision,
        decided_by: record.decided_by,
        approved_by: record.approved_by,
        endorsed_by: record.endorsed_by,
        bytes: record.bytes,
        output: record.output.as_deref(),
        checkpoint: record.checkpoint,
        erased: record.erased,
        body: record.body,
    }
}
