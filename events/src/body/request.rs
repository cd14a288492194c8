//! What an agent asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    CallId, Digest, FileRequest, FleetCommand, Group, Plan, PlanStep, ReviewedScript, RunAs, Schedule, SshOrigin,
    Stream, StreamedInput, Task, TerminalOpen, TerminalSend, Tool, Transfer, WorkSessionRequest,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub action: Action,
    pub client: Client,
    #[serde(flatten)]
    pub context: RequestContext,
    /// A keyed hash of the action, its connection and its `env` values: equal only for the same request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// Its command, script or input has `sudo` or its like written out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub elevates: bool,
}

impl Request {
    pub fn schedule(&self) -> Option<&Schedule> {
        self.context.schedule(&self.action)
    }

    /// The group or the plan that made this call.
    pub fn group(&self) -> Option<CallId> {
        self.context.plan_step.map(|step| step.plan).or(self.action.group())
    }

    /// By the flag or in its text. The first word also counts, for requests that were recorded without `elevates`.
    pub fn uses_sudo(&self) -> bool {
        let asks = |command: &ShellCommand| command.sudo || command.text.split_whitespace().next() == Some("sudo");
        self.elevates || self.action.command().is_some_and(asks) || self.action.file().is_some_and(|file| file.sudo)
    }
}

/// The parameters that every tool which acts on a host has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestContext {
    /// As the agent wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work_session_id: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_destructive: bool,
    /// The agent wants the result without masks. The record has them all the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unmasked: bool,
    /// It came through `sshledger action`, by its sender's word. That only ever restricts it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub json_action: bool,
    /// Set by the plan that made the call, and never by a door.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_step: Option<PlanStep>,
    /// Set for a call of an SSH client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh: Option<SshOrigin>,
}

impl RequestContext {
    /// What a call of `action` waits for. None if it is due at once.
    pub fn schedule<'a>(&self, action: &'a Action) -> Option<&'a Schedule> {
        static IN_TURN: Schedule = Schedule { scheduled_at: None, run_after: Vec::new(), in_turn: true };
        self.plan_step.map(|_| &IN_TURN).or(action.schedule())
    }
}

/// The name is the client's own claim. The address is the peer's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Client {
    pub name: Option<String>,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Action {
    /// Only names and sizes, since a misplaced value may be a secret.
    Malformed {
        tool: Tool,
        parameters: Vec<ParameterShape>,
    },
    ListConnections {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tag: Option<String>,
    },
    Exec(Exec),
    File(FileRequest),
    ExecOutput {
        output_id: CallId,
        stream: Stream,
        offset: u64,
        limit: Option<u64>,
    },
    AwaitCall {
        call_id: CallId,
        wait_sec: u64,
    },
    CancelCall {
        call_id: CallId,
    },
    ExecuteCommand(FleetCommand),
    ExecuteCommandMultiServer(Group),
    ExecuteFile(ReviewedScript),
    /// The purpose itself is recorded with the call that it is for.
    StateCommandPurpose {
        command_id: CallId,
    },
    ListCommands {
        limit: u64,
    },
    StartJob(ShellCommand),
    JobStatus {
        job: CallId,
    },
    JobLogs {
        job: CallId,
        offset: Option<u64>,
        tail: Option<u64>,
    },
    CancelJob {
        job: CallId,
        /// What it is judged on. That is another call's content, so it is looked up and never stored here.
        #[serde(skip)]
        command: Option<ShellCommand>,
    },
    WorkSessionCreate(WorkSessionRequest),
    /// Of the one that the request names.
    WorkSessionClose,
    RunPlan(Plan),
    TerminalOpen(TerminalOpen),
    TerminalSend(TerminalSend),
    TerminalRead {
        call_id: CallId,
        /// It wants the whole screen, and not the new text.
        screen: bool,
    },
}

/// The actions that only name records of the gateway. Matches list them in place of a wildcard, so that a new action does
/// not compile until it says what the rules judge, and which of its text may hold a secret.
macro_rules! about_records {
    () => {
        Action::Malformed { .. }
            | Action::ListConnections { .. }
            | Action::ExecOutput { .. }
            | Action::AwaitCall { .. }
            | Action::CancelCall { .. }
            | Action::StateCommandPurpose { .. }
            | Action::ListCommands { .. }
            | Action::JobStatus { .. }
            | Action::JobLogs { .. }
            | Action::WorkSessionClose
            | Action::RunPlan(_)
            | Action::TerminalRead { .. }
    };
}

impl Action {
    pub fn tool(&self) -> Tool {
        match self {
            Self::Malformed { tool, .. } => *tool,
            Self::ListConnections { .. } => Tool::ListConnections,
            Self::Exec(_) => Tool::Exec,
            Self::File(request) => request.tool(),
            Self::ExecOutput { .. } => Tool::ExecOutput,
            Self::AwaitCall { .. } => Tool::AwaitCall,
            Self::CancelCall { .. } => Tool::CancelCall,
            Self::ExecuteCommand(_) => Tool::ExecuteCommand,
            Self::ExecuteCommandMultiServer(_) => Tool::ExecuteCommandMultiServer,
            Self::ExecuteFile(_) => Tool::ExecuteFile,
            Self::StateCommandPurpose { .. } => Tool::StateCommandPurpose,
            Self::ListCommands { .. } => Tool::ListCommands,
            Self::StartJob(_) => Tool::StartJob,
            Self::JobStatus { .. } => Tool::JobStatus,
            Self::JobLogs { .. } => Tool::JobLogs,
            Self::CancelJob { .. } => Tool::CancelJob,
            Self::WorkSessionCreate(_) => Tool::WorkSessionCreate,
            Self::WorkSessionClose => Tool::WorkSessionClose,
            Self::RunPlan(_) => Tool::RunPlan,
            Self::TerminalOpen(_) => Tool::TerminalOpen,
            Self::TerminalSend(_) => Tool::TerminalSend,
            Self::TerminalRead { .. } => Tool::TerminalRead,
        }
    }

    pub fn command(&self) -> Option<&ShellCommand> {
        match self {
            Self::Exec(exec) => Some(&exec.command),
            Self::ExecuteCommand(FleetCommand { command, .. })
            | Self::ExecuteCommandMultiServer(Group { command, .. })
            | Self::TerminalOpen(TerminalOpen { command, .. })
            | Self::TerminalSend(TerminalSend { command, .. })
            | Self::ExecuteFile(ReviewedScript { command, .. }) => Some(command),
            Self::StartJob(command) => Some(command),
            Self::CancelJob { command, .. } => command.as_ref(),
            Self::File(_) | Self::WorkSessionCreate(_) | about_records!() => None,
        }
    }

    pub fn command_mut(&mut self) -> Option<&mut ShellCommand> {
        match self {
            Self::Exec(exec) => Some(&mut exec.command),
            Self::ExecuteCommand(FleetCommand { command, .. })
            | Self::ExecuteCommandMultiServer(Group { command, .. })
            | Self::TerminalOpen(TerminalOpen { command, .. })
            | Self::TerminalSend(TerminalSend { command, .. })
            | Self::ExecuteFile(ReviewedScript { command, .. }) => Some(command),
            Self::StartJob(command) => Some(command),
            Self::CancelJob { .. } | Self::File(_) | Self::WorkSessionCreate(_) | about_records!() => None,
        }
    }

    pub fn file(&self) -> Option<&FileRequest> {
        if let Self::File(request) = self { Some(request) } else { None }
    }

    /// Applies `mask` to all the text that the agent chose. A script's arguments are kept in its line alone, since one
    /// of them can mark the next as a secret.
    pub fn mask(&mut self, mut mask: impl FnMut(&mut String)) {
        if let Some(ShellCommand { text, cwd, .. }) = self.command_mut() {
            [text].into_iter().chain(cwd).for_each(&mut mask);
        }
        match self {
            Self::Exec(Exec { data, task, transfer, .. }) => {
                let words = transfer.iter_mut().map(|transfer| &mut transfer.words);
                data.iter_mut().chain(task.iter_mut().map(|task| &mut task.equivalent)).chain(words).for_each(mask)
            }
            Self::ExecuteCommand(FleetCommand { data, .. }) => data.iter_mut().for_each(mask),
            Self::ExecuteFile(script) => {
                script.args.clear();
                [&mut script.content, &mut script.path, &mut script.interpreter].into_iter().for_each(mask);
            }
            Self::File(FileRequest { path, operation, .. }) => {
                [path].into_iter().chain(operation.second_path_mut()).for_each(mask)
            }
            Self::WorkSessionCreate(request) => request.sudo.iter_mut().for_each(mask),
            Self::TerminalSend(send) => mask(&mut send.keys),
            Self::ExecuteCommandMultiServer(_)
            | Self::StartJob(_)
            | Self::TerminalOpen(_)
            | Self::CancelJob { .. }
            | about_records!() => {}
        }
    }

    pub fn input(&self) -> Option<&str> {
        match self {
            Self::Exec(Exec { data, .. }) | Self::ExecuteCommand(FleetCommand { data, .. }) => data.as_deref(),
            _ => None,
        }
    }

    /// What the host reads from standard input: a command's data, or a script's body.
    pub fn input_or_script_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Exec(Exec { data, .. }) | Self::ExecuteCommand(FleetCommand { data, .. }) => data.as_mut(),
            Self::ExecuteFile(script) => Some(&mut script.content),
            _ => None,
        }
    }

    pub fn script(&self) -> Option<&ReviewedScript> {
        if let Self::ExecuteFile(script) = self { Some(script) } else { None }
    }

    /// None for root, and without sudo.
    pub fn run_as(&self) -> Option<&RunAs> {
        match self {
            Self::Exec(Exec { run_as, .. })
            | Self::ExecuteCommand(FleetCommand { run_as, .. })
            | Self::ExecuteCommandMultiServer(Group { run_as, .. })
            | Self::ExecuteFile(ReviewedScript { run_as, .. }) => run_as.is_set().then_some(run_as),
            _ => None,
        }
    }

    /// The job that this call is about.
    pub fn job(&self) -> Option<CallId> {
        match self {
            Self::JobStatus { job } | Self::JobLogs { job, .. } | Self::CancelJob { job, .. } => Some(*job),
            _ => None,
        }
    }

    /// None for an action that is due at once.
    pub fn schedule(&self) -> Option<&Schedule> {
        let Self::ExecuteCommand(command) = self else { return None };
        (command.schedule != Schedule::default()).then_some(&command.schedule)
    }

    /// The group call that made this one.
    pub fn group(&self) -> Option<CallId> {
        if let Self::ExecuteCommand(command) = self { command.group } else { None }
    }

    /// The other call, or the job, that this one is about.
    pub fn parent(&self) -> Option<CallId> {
        match self {
            Self::ExecOutput { output_id: id, .. }
            | Self::AwaitCall { call_id: id, .. }
            | Self::StateCommandPurpose { command_id: id }
            | Self::TerminalSend(TerminalSend { call_id: id, .. })
            | Self::TerminalRead { call_id: id, .. }
            | Self::CancelCall { call_id: id } => Some(*id),
            Self::File(request) => request.reverted(),
            _ => self.job(),
        }
    }

    pub fn exec(&self) -> Option<&Exec> {
        if let Self::Exec(exec) = self { Some(exec) } else { None }
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        self.exec()?.transfer.as_ref()
    }

    pub fn is_on_a_terminal(&self) -> bool {
        matches!(self, Self::TerminalOpen(_) | Self::TerminalSend(_))
    }

    /// The person who asked for it, where no agent did.
    pub fn requested_by(&self) -> Option<&crate::Actor> {
        if let Self::TerminalSend(send) = self { send.by.as_ref() } else { self.file()?.requested_by() }
    }

    /// What it does, where its command does not tell a reader.
    pub fn meaning(&self) -> Option<String> {
        let task = |Task { module, equivalent }: &Task| {
            format!("Ansible {module}: {equivalent}").trim_end_matches([':', ' ']).to_owned()
        };
        self.transfer().map(|transfer| transfer.words.clone()).or(self.exec()?.task.as_ref().map(task))
    }

    /// One line for a list of calls.
    pub fn summary(&self) -> String {
        match self {
            Self::WorkSessionCreate(request) => return request.summary(),
            Self::RunPlan(plan) => return plan.summary(),
            Self::TerminalOpen(open) => return open.summary(),
            Self::TerminalSend(send) => return send.summary(),
            _ => {}
        }
        match (self.command(), self.parent()) {
            (Some(command), Some(job)) if self.job().is_some() => format!("{} {job}: {}", self.tool(), command.text),
            (Some(command), _) => command.text.clone(),
            (None, Some(parent)) if self.file().is_none() => format!("{} {parent}", self.tool()),
            (None, _) => self.file().map_or_else(|| self.tool().to_string(), FileRequest::summary),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ParameterShape {
    pub name: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShellCommand {
    #[serde(rename = "command")]
    pub text: String,
    pub cwd: Option<String>,
    /// Names only.
    pub env: Vec<String>,
    /// Further variables, each with the name of the secret that is its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
    pub sudo: bool,
}

impl ShellCommand {
    /// Each as `VARIABLE=name`.
    pub fn secret_uses(&self) -> Vec<String> {
        self.secrets.iter().map(|(variable, name)| format!("{variable}={name}")).collect()
    }

    pub fn is_valid_cwd(cwd: &str) -> bool {
        cwd == "~" || cwd.starts_with("~/") || cwd.starts_with('/')
    }

    pub fn is_valid_env_name(name: &str) -> bool {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exec {
    #[serde(flatten)]
    pub command: ShellCommand,
    pub timeout_sec: Option<u64>,
    pub max_output: Option<u64>,
    #[serde(flatten)]
    pub run_as: RunAs,
    /// Standard input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    /// The rest is for calls of an SSH client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streamed_input: Option<StreamedInput>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
}
