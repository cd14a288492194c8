//! The one view of a call. `history`, `show`, `grep`, CSV, the report and the console all render it.

use serde::{Deserialize, Serialize};
use sshledger_events::{
    Account, Actor, Agent, CallId, ConnectionId, Digest, FileOperation, Header, JobState, Kind, LogError, PersonId,
    Reader, Seq, SessionId, SshConnectionId, Status, TerminalSize, Time, Tool, Verdict, WorkSessionId,
};
use sshledger_projections::{Call, Configuration, Erasure, People};

use crate::{
    ApprovalNote, ErasureNote, JobRow, Timeline,
    approval::{UNKNOWN, is_approval, person_deciding, person_in_header},
    outcome::Outcome,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryRow {
    /// Set in what comes from an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub call_id: CallId,
    pub tool: Tool,
    /// The name that it had at the time of the request.
    pub connection: Option<String>,
    pub connection_id: Option<ConnectionId>,
    /// Those that the connection had at the time of the request.
    #[serde(default)]
    pub tags: Vec<String>,
    pub agent: String,
    /// The person who made the call themselves, as with `sshledger revert`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
    /// The call that it reverts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverts: Option<CallId>,
    /// The call on several hosts, or the plan, that this is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<CallId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// The call has a job, which has not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub job_is_open: bool,
    /// The person whose agent it is.
    pub owner: Option<String>,
    pub owner_id: Option<PersonId>,
    /// The account that the connection led to, as `user@host:port`.
    pub account: Option<String>,
    /// The user that the request asked sudo for.
    pub run_as: Option<String>,
    pub cwd: Option<String>,
    /// A file's path as the agent wrote it, and where that led on the host.
    pub path: Option<String>,
    pub resolved_path: Option<String>,
    pub session_id: SessionId,
    pub session_label: Option<String>,
    /// The one that it named, or opened.
    pub work_session_id: Option<WorkSessionId>,
    /// That work session's description.
    pub ticket: Option<String>,
    pub command: String,
    /// What it does, for a transfer or a task of Ansible's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
    /// The connection of the SSH client that made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_connection: Option<SshConnectionId>,
    /// Of its streams, the log has only the size and the SHA-256.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_transfer: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal_size: Option<TerminalSize>,
    /// The terminal that it typed in, or read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<CallId>,
    /// Unknown for an erased call of format 1.
    pub sudo: Option<bool>,
    /// The named secrets that it asked for, each as `VARIABLE=name`.
    #[serde(default)]
    pub secrets: Vec<String>,
    pub reason: Option<String>,
    pub status: Status,
    /// The status in a few words, with what became of its command, its job or its hosts.
    pub outcome: String,
    /// Unknown while the call or its job is open, and where erasure took the evidence.
    pub succeeded: Option<bool>,
    /// Its command's, or its job's.
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
    /// Whether the host failed to confirm the end of the command.
    pub may_still_run: Option<bool>,
    /// Output past the kept limit.
    pub dropped_bytes: Option<u64>,
    pub error: Option<String>,
    /// A person's name, or the rule, guard or mode.
    pub decided_by: Option<String>,
    /// Set where two people must approve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_approver: Option<String>,
    /// Every approval in the log, oldest first. That includes one that lapsed.
    pub approvals: Vec<ApprovalNote>,
    /// Whether one of those came from the agent's owner.
    pub self_approved: Option<bool>,
    pub requested_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub duration_ms: Option<u64>,
    /// When and why its output, or all of its content, was erased.
    pub erased: Option<ErasureNote>,
    /// What a file tool read, wrote or transferred, or what a command was streamed.
    pub bytes: Option<u64>,
    pub sha256: Option<Digest>,
    /// What an upload was announced to have, whether or not it arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Digest>,
}

impl HistoryRow {
    /// What the call's own events say, under today's names. `CallSnapshot::read` adds the rest.
    pub fn new(call: &Call, timeline: &Timeline, configuration: &Configuration) -> Self {
        let (request, finished, people) = (&timeline.request, timeline.finished(), &configuration.people);
        let end = finished.and_then(|finished| finished.command_end());
        let file = finished.and_then(|finished| finished.file_end());
        let decider = || timeline.decided().filter(|decided| decided.queued.is_none())?.decision.decider();
        let (action, Outcome { text: outcome, succeeded }) = (&request.action, Outcome::of_call(call, finished));
        let account = timeline.decided().map(|decided| &decided.target);
        let streamed = end.and_then(|end| end.streamed());
        let (row, owner) = (Self::stub(call, configuration), configuration.owner(call.agent));
        Self {
            account: account.map(|Account { user, host, port, .. }| {
                if host.contains(':') { format!("{user}@[{host}]:{port}") } else { format!("{user}@{host}:{port}") }
            }),
            run_as: action.run_as().and_then(|run_as| run_as.username.clone()),
            cwd: action.command().and_then(|command| command.cwd.clone()),
            requested_by: action.requested_by().map(|by| by.name.clone()),
            reverts: action.file().and_then(|file| file.reverted()),
            is_rollback: request.context.plan_step.as_ref().is_some_and(|step| step.rollback),
            path: action.file().map(|file| file.path.clone()),
            resolved_path: timeline.file_facts().map(|facts| facts.resolved.clone()),
            outcome,
            succeeded,
            signal: end.and_then(|end| end.signal.clone()),
            may_still_run: end.map(|end| end.may_still_run),
            dropped_bytes: end.map(|end| end.stdout_dropped.saturating_add(end.stderr_dropped)),
            connection: row.connection.clone().or(request.context.connection.clone()),
            session_label: request.context.session_label.clone(),
            work_session_id: work_session(call, timeline, configuration),
            command: request.action.summary(),
            meaning: action.meaning(),
            ssh_connection: request.context.ssh.map(|origin| origin.connection),
            is_transfer: action.transfer().is_some(),
            terminal_size: timeline.terminal_size(),
            sudo: Some(request.uses_sudo()),
            secrets: request.action.command().map(|command| command.secret_uses()).unwrap_or_default(),
            reason: timeline.reason().cloned(),
            exit_code: end.and_then(|end| end.exit_code),
            error: finished.and_then(|finished| finished.error.as_ref()).map(|error| error.message.clone()),
            decided_by: reviewer(timeline, people).map(|person| person.name).or_else(|| Some(decider()?.to_string())),
            first_approver: timeline.first_approver().cloned(),
            started_at: timeline.dispatched_at(),
            duration_ms: end.map(|end| end.duration_ms),
            bytes: file.map(|file| file.bytes).or(streamed.map(|it| it.bytes)),
            sha256: file.and_then(|file| file.sha256).or(streamed.and_then(|it| it.sha256)),
            expected_sha256: match action.file().map(|file| &file.operation) {
                Some(FileOperation::Upload { sha256, .. }) => *sha256,
                _ => None,
            },
            ..row
        }
        .with_approvals(timeline.events.iter().filter_map(|event| ApprovalNote::of(call, owner, event, people)))
    }

    /// Of an erased call, from the headers of its steps.
    fn of_headers(call: &Call, steps: &[Header], configuration: &Configuration) -> Self {
        let (people, owner) = (&configuration.people, configuration.owner(call.agent));
        let sudo = steps.first().and_then(|request| request.labels.sudo);
        let last = |kinds: &[Kind]| steps.iter().rfind(|step| kinds.contains(&step.kind));
        let person = |step: &Header| sudo.map(|_| person_in_header(step, true, people));
        let decider = last(&[Kind::Decided]).and_then(|step| step.labels.decider);
        let is_overruled = call.status == Status::Denied && decider.is_some();
        let review = last(&[Kind::Denied]).or(last(&[Kind::Approved]).filter(|_| call.approved && !is_overruled));
        let first = last(&[Kind::Endorsed, Kind::ApprovalLapsed]).filter(|step| step.kind == Kind::Endorsed);
        let approvals = steps.iter().filter(|step| is_approval(step.kind));
        Self {
            sudo,
            decided_by: review.map_or(decider.map(|decider| decider.to_string()), person),
            first_approver: first.and_then(person),
            started_at: last(&[Kind::Dispatched]).map(|step| step.time),
            ..Self::stub(call, configuration)
        }
        .with_approvals(approvals.map(|step| ApprovalNote::of_erased(call, owner, step, sudo.is_some(), people)))
    }

    /// The row of any call. Without a timeline, the headers of its `steps` are read.
    pub fn read(
        reader: &Reader,
        (call, steps): (&Call, &[Seq]),
        timeline: Option<&Timeline>,
        erasure: Option<&Erasure>,
        configuration: &Configuration,
    ) -> Result<Self, LogError> {
        let row = match timeline {
            Some(timeline) => Self::new(call, timeline, configuration),
            None => {
                let headers: Vec<_> = steps.iter().map(|seq| reader.header(*seq)).collect::<Result<_, _>>()?;
                Self::of_headers(call, &headers, configuration)
            }
        };
        Ok(Self { erased: erasure.map(ErasureNote::from), ..row })
    }

    /// What the projections alone say.
    fn stub(call: &Call, configuration: &Configuration) -> Self {
        let Outcome { text: outcome, succeeded } = Outcome::of_call(call, None);
        let known = call.connection.and_then(|id| configuration.connections_ever().get(&id));
        Self {
            gateway: None,
            owner: owner(call, configuration),
            owner_id: owner_id(call, configuration),
            connection_id: call.connection,
            tags: known.map(|known| known.tags_at(call.requested_at).to_vec()).unwrap_or_default(),
            ticket: None,
            account: None,
            run_as: None,
            cwd: None,
            requested_by: None,
            reverts: call.parent.filter(|_| call.tool == Tool::RevertFile),
            group: group(call),
            is_rollback: false,
            job_is_open: false,
            path: None,
            resolved_path: None,
            outcome,
            succeeded,
            signal: None,
            may_still_run: None,
            dropped_bytes: None,
            approvals: Vec::new(),
            self_approved: None,
            call_id: call.id,
            tool: call.tool,
            connection: call.connection.map(|id| configuration.connection_name(id)),
            agent: configuration.agent_name(call.agent),
            session_id: call.session,
            session_label: None,
            work_session_id: None,
            command: String::new(),
            meaning: None,
            ssh_connection: None,
            is_transfer: false,
            terminal_size: None,
            terminal: call.parent.filter(|_| matches!(call.tool, Tool::TerminalSend | Tool::TerminalRead)),
            sudo: None,
            secrets: Vec::new(),
            reason: None,
            status: call.status,
            exit_code: call.exit_code.map(u32::cast_signed),
            error: None,
            decided_by: None,
            first_approver: None,
            requested_at: call.requested_at,
            started_at: None,
            finished_at: call.status.is_final().then_some(call.updated_at),
            duration_ms: None,
            bytes: None,
            sha256: None,
            expected_sha256: None,
            erased: None,
        }
    }

    fn with_approvals(self, approvals: impl Iterator<Item = ApprovalNote>) -> Self {
        let approvals: Vec<_> = approvals.collect();
        // The only command of a person's own agent is the gateway's fixed one that reads a host's log.
        let only_fetches = Agent::is_personal_name(&self.agent) && self.tool == Tool::Exec;
        let by_owner: Option<Vec<_>> = approvals.iter().map(|approval| approval.by_owner).collect();
        Self { self_approved: by_owner.map(|each| each.contains(&true) && !only_fetches), approvals, ..self }
    }

    /// A call that started a job has the job's outcome.
    pub(crate) fn with_job(self, job: &JobRow) -> Self {
        let of = if self.tool == Tool::StartJob { Outcome::of_job } else { Outcome::of_left_command };
        let Some(Outcome { text: outcome, succeeded }) = of(self.status, job) else { return self };
        let dropped_bytes = Some(job.skipped_bytes.saturating_add(self.dropped_bytes.unwrap_or(0)));
        let row = Self {
            outcome,
            succeeded,
            exit_code: job.exit_code,
            dropped_bytes,
            job_is_open: !job.state.has_ended(),
            ..self
        };
        if row.tool == Tool::StartJob || !job.state.has_ended() {
            return row;
        }
        let duration_ms = row.started_at.and_then(|start| job.milliseconds_since(start));
        Self { may_still_run: Some(false), error: None, finished_at: job.finished_at, duration_ms, ..row }
    }

    /// A group's outcome sums up its hosts'. It was decided by whoever decided on all of them.
    pub(crate) fn with_hosts(mut self, hosts: &[Self]) -> Self {
        let any = |status: Status| hosts.iter().any(|host| host.outcome == status.name());
        if self.status == Status::Running && any(Status::AwaitingApproval) && !any(Status::Running) {
            self.outcome = Status::AwaitingApproval.to_string();
        }
        // A plan's own status sums up its steps, and whoever approved one of them let it start.
        if self.tool == Tool::RunPlan {
            let denied = hosts.iter().find(|step| step.status == Status::Denied);
            let approved = || hosts.iter().filter(|step| !step.approvals.is_empty());
            let last = approved().max_by_key(|step| step.approvals.last().map(|approval| approval.at));
            let decided_by = denied.or(last).or(hosts.first()).map_or(self.decided_by, |step| step.decided_by.clone());
            let mut approvers = approved().flat_map(|step| step.first_approver.iter().chain(&step.decided_by));
            let first_approver = approvers.find(|name| denied.is_none() && Some(*name) != decided_by.as_ref()).cloned();
            return Self { decided_by, first_approver, ..self };
        }
        let is_shared = |first: &&Self| hosts.iter().all(|host| host.decided_by == first.decided_by);
        let shared = hosts.first().filter(is_shared).and_then(|first| first.decided_by.clone());
        let first_of_a_host = hosts.iter().find_map(|host| host.first_approver.clone()).filter(|_| shared.is_some());
        let first_approver = self.first_approver.clone().or(first_of_a_host);
        let group = Self { decided_by: self.decided_by.clone().or(shared), first_approver, ..self };
        let hosts: Vec<_> = hosts.iter().map(|host| host.succeeded).collect();
        let Some(Outcome { text: outcome, succeeded }) = Outcome::of_group(group.status, &hosts) else { return group };
        Self { outcome, succeeded, ..group }
    }

    /// For a moment of the past, at which its job had not ended.
    pub fn with_job_under_way(self, state: JobState) -> Self {
        Self { outcome: format!("job {state}"), succeeded: None, job_is_open: true, ..self }
    }

    pub fn is_open(&self) -> bool {
        !self.status.is_final() || self.job_is_open
    }

    pub fn uses_sudo(&self) -> bool {
        self.sudo == Some(true)
    }

    /// Its command, after what that does where it does not tell.
    pub fn explained(&self) -> String {
        self.meaning.as_ref().map_or_else(|| self.command.clone(), |meaning| format!("[{meaning}] {}", self.command))
    }

    /// Nothing is left of it but its headers.
    pub fn is_erased(&self) -> bool {
        self.erased.as_ref().is_some_and(|erased| !erased.output_only)
    }

    /// Why the log has less than its host sent, or than it moved.
    pub fn missing_output(&self) -> Option<String> {
        let was_cut_off = self.status == Status::Interrupted || self.may_still_run == Some(true);
        match self.dropped_bytes {
            _ if self.started_at.is_none() => None,
            _ if self.is_transfer || matches!(self.tool, Tool::Upload | Tool::Download) => {
                Some("the content of a transfer is never stored, only its size and SHA-256".into())
            }
            Some(bytes @ 1..) => Some(format!("{bytes} bytes of its output were dropped, and never stored")),
            _ if self.tool == Tool::Exec && self.sha256.is_some() => {
                Some("its input was binary or long, so only its start, size and SHA-256 are stored".into())
            }
            _ if was_cut_off && self.exit_code.is_none() && self.connection_id.is_some() => {
                Some("its end was not seen, so its last output may never have been stored".into())
            }
            _ => None,
        }
    }

    /// Whoever denied it, or both who approved it.
    pub fn deciders(&self) -> Option<String> {
        if self.sudo.is_none() && self.connection_id.is_some() {
            return Some(UNKNOWN.into());
        }
        let last = self.decided_by.as_ref()?;
        let first = self.first_approver.as_ref().filter(|first| *first != last && self.status != Status::Denied);
        Some(first.map_or_else(|| last.clone(), |first| format!("{first}, then {last}")))
    }
}

fn work_session(call: &Call, timeline: &Timeline, configuration: &Configuration) -> Option<WorkSessionId> {
    let known = match call.tool {
        Tool::WorkSessionCreate => configuration.work_sessions.opened_by_call(call.id),
        _ => configuration.work_sessions.cited(call.agent, timeline.request.context.work_session_id.as_ref()?),
    };
    known.map(|known| known.session.id)
}

fn owner(call: &Call, configuration: &Configuration) -> Option<String> {
    let owner = configuration.owner(call.agent);
    (!owner.is_empty()).then(|| owner.to_owned())
}

fn owner_id(call: &Call, configuration: &Configuration) -> Option<PersonId> {
    configuration.people.named(configuration.owner(call.agent)).map(|known| known.person.id())
}

/// The person who had the last word: who denied it, or whose approval has not lapsed.
fn reviewer(timeline: &Timeline, people: &People) -> Option<Actor> {
    let (header, body) = timeline.review()?;
    let is_overruled = timeline.decided().is_some_and(|latest| latest.decision.decision == Verdict::Deny);
    person_deciding(header, body, people).filter(|_| !is_overruled)
}

fn group(call: &Call) -> Option<CallId> {
    call.parent.filter(|_| call.tool.can_be_a_member())
}
