//! What a call's events have said so far, for its later records to repeat.

use std::net::{IpAddr, SocketAddr};

use sshledger_events::{Body, Header, Kind, Request, Status, Time, Tool, Verdict};
use sshledger_projections::People;

use crate::approval::{UNKNOWN, person_deciding, person_in_header};

/// Of each text. The event that brought a longer one has all of it in its body.
const KEPT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Context {
    pub client: Option<String>,
    pub source: Option<Source>,
    /// As the agent wrote it.
    pub connection: Option<String>,
    pub session_label: Option<String>,
    pub work_session: Option<String>,
    pub command: Option<String>,
    pub cwd: Option<String>,
    /// The account that sudo acts as.
    pub run_as: Option<String>,
    /// sudo is given a group and no user.
    as_login: bool,
    pub path: Option<String>,
    pub reason: Option<String>,
    /// Host, port and account.
    pub target: Option<(String, u16, String)>,
    pub decision: Option<Verdict>,
    pub decided_by: Option<String>,
    pub approved_by: Option<String>,
    /// Who gave the first of two approvals.
    pub endorsed_by: Option<String>,
    /// From the request to the latest approval or denial.
    pub wait_ms: Option<u64>,
    pub break_glass: bool,
    requested_at: Time,
    /// False for a call of format 1, of which erasure leaves no facts.
    keeps_facts: bool,
    pub status: Option<Status>,
    pub dispatched: bool,
    pub truncated: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub ip: IpAddr,
    pub port: Option<u16>,
}

impl Source {
    /// None for what is no address, such as the control socket.
    pub fn of(address: &str) -> Option<Self> {
        let with_port = address.parse().map(|socket: SocketAddr| (socket.ip(), Some(socket.port())));
        let (ip, port) = with_port.or_else(|_| address.parse().map(|ip| (ip, None))).ok()?;
        Some(Self { ip: ip.to_canonical(), port })
    }
}

impl Context {
    pub fn apply(&mut self, header: &Header, body: Option<&Body>, people: &People) {
        let person = self.person(header, body, people);
        self.status = header.labels.outcome.or(self.status);
        self.dispatched |= header.kind == Kind::Dispatched;
        match body {
            Some(Body::Requested(request)) => self.begin(request),
            Some(Body::PurposeStated(stated)) => self.reason = Some(self.keep(&stated.purpose)),
            Some(Body::Decided(decided)) => {
                let target = &decided.target;
                self.target = Some((target.host.clone(), target.port, target.user.clone()));
                if self.as_login {
                    self.run_as = Some(target.user.clone());
                }
                self.decision = Some(decided.decision.decision);
                if let Some(file) = &decided.file {
                    self.path = Some(self.keep(&file.resolved));
                }
                if self.approved_by.is_none() {
                    let decider = decided.decision.decider().filter(|_| self.decision != Some(Verdict::Ask));
                    self.decided_by = decider.map(|decider| decider.to_string());
                }
            }
            Some(Body::Approved(approved)) => self.break_glass = approved.break_glass,
            None if header.kind == Kind::Requested => {
                self.run_as = (header.labels.sudo == Some(true)).then(|| UNKNOWN.into())
            }
            None if header.kind == Kind::Decided && self.approved_by.is_none() => {
                self.decided_by = header.labels.decider.map(|decider| decider.to_string())
            }
            _ => {}
        }
        if person.is_some() {
            self.wait_ms = Some(header.time.since(self.requested_at).as_millis() as u64);
        }
        match header.kind {
            Kind::Requested => (self.requested_at, self.keeps_facts) = (header.time, header.labels.sudo.is_some()),
            Kind::Approved => (self.approved_by, self.decided_by) = (person.clone(), person),
            Kind::Endorsed => self.endorsed_by = person,
            Kind::Denied => self.decided_by = person,
            _ => {}
        }
    }

    /// Who gave this approval or denial, also if it is erased.
    pub fn person(&self, header: &Header, body: Option<&Body>, people: &People) -> Option<String> {
        match body {
            _ if !matches!(header.kind, Kind::Approved | Kind::Endorsed | Kind::Denied) => None,
            Some(body) => person_deciding(header, body, people).map(|by| by.name),
            None => Some(person_in_header(header, self.keeps_facts, people)),
        }
    }

    fn begin(&mut self, request @ Request { action, client, context, .. }: &Request) {
        let mut keep = |text: Option<&String>| text.map(|text| self.keep(text));
        let (command, run_as) = (action.command(), action.run_as().and_then(|run_as| run_as.username.as_ref()));
        let as_login = action.run_as().is_some() && run_as.is_none();
        let has_no_command =
            matches!(action.tool(), Tool::WorkSessionCreate | Tool::ChangeFile) || action.is_on_a_terminal();
        let explained = action.meaning().map(|meaning| format!("{}  # {meaning}", action.summary()));
        let summary = has_no_command.then(|| action.summary()).or(explained);
        *self = Self {
            client: keep(client.name.as_ref()),
            source: Source::of(&client.address),
            connection: keep(context.connection.as_ref()),
            session_label: keep(context.session_label.as_ref()),
            work_session: keep(context.work_session_id.as_ref()),
            command: keep(summary.as_ref().or(command.map(|command| &command.text))),
            cwd: keep(command.and_then(|command| command.cwd.as_ref())),
            run_as: keep(run_as).or_else(|| (request.uses_sudo() && !as_login).then(|| "root".into())),
            as_login,
            path: keep(action.file().map(|file| &file.path)),
            reason: keep(context.reason.as_ref()),
            status: self.status,
            truncated: self.truncated,
            ..Self::default()
        };
    }

    fn keep(&mut self, text: &str) -> String {
        self.truncated |= text.len() > KEPT_BYTES;
        super::render::cut(text, KEPT_BYTES).into_owned()
    }
}
