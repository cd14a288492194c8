//! What each kind of event means to a SIEM. No wildcard arms: a new kind does not compile until it has a class.

use sshledger_events::{Body, Header, Kind, PreviousEpoch, Status, Tool, Verdict};

use super::{context::Context, details::Details};

/// OCSF's classes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Class {
    Process,
    File,
    Api,
    Authentication,
    /// With the type of what was changed.
    Entity(&'static str),
    Lifecycle,
    #[default]
    EventLog,
}

/// OCSF's number and name for something.
pub(super) type Term = (u32, &'static str);

/// As OCSF numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Severity {
    #[default]
    Informational = 1,
    Low = 2,
    Medium = 3,
    High = 4,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Control {
    Allowed,
    Approved,
    Waiting,
    Blocked,
    Rejected,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mapping {
    pub class: Class,
    /// None where the class has no activity for it.
    pub activity: Option<Term>,
    pub severity: Severity,
    /// None while a call is open.
    pub succeeded: Option<bool>,
    pub control: Option<Control>,
}

const CREATE: Term = (1, "Create");
const READ: Term = (2, "Read");
const UPDATE: Term = (3, "Update");
const DELETE: Term = (4, "Delete");
const LOGON: Term = (1, "Logon");

impl Class {
    pub fn term(self) -> Term {
        match self {
            Self::Process => (1007, "Process Activity"),
            Self::File => (1001, "File System Activity"),
            Self::Api => (6003, "API Activity"),
            Self::Authentication => (3002, "Authentication"),
            Self::Entity(_) => (3004, "Entity Management"),
            Self::Lifecycle => (6002, "Application Lifecycle"),
            Self::EventLog => (1008, "Event Log Activity"),
        }
    }

    /// That of what a tool does on a host.
    fn of(tool: Option<Tool>) -> Self {
        match tool {
            Some(tool) if tool.runs_a_command() || tool == Tool::StartJob => Self::Process,
            Some(tool) if tool.changes_a_file() => Self::File,
            Some(Tool::ReadFile | Tool::ListDir | Tool::Download | Tool::Stat) => Self::File,
            _ => Self::Api,
        }
    }
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Informational => "Informational",
            Self::Low => "Low",
            Self::Medium => "Medium",
            Self::High => "High",
        }
    }
}

impl Mapping {
    pub fn of(header: &Header, body: Option<&Body>, call: &Context, details: &Details) -> Self {
        use Class::{Api, Authentication, Entity, EventLog, Lifecycle, Process};
        use Severity::{High, Informational, Low, Medium};

        let (tool, on_host) = (header.labels.tool, Class::of(header.labels.tool));
        let step = |class, activity| Self { class, activity, ..Self::default() };
        let done = |class, activity| Self { succeeded: Some(true), ..step(class, activity) };
        let change = |what, activity| done(Entity(what), Some(activity));
        let set = |what| change(what, if details.is_new { CREATE } else { UPDATE });
        let refused = |severity| Self { severity, succeeded: Some(false), ..step(Authentication, Some(LOGON)) };
        let mapping = match header.kind {
            Kind::Requested => step(Api, Some(CREATE)),
            Kind::Decided => Self::control(call.decision.map(|verdict| match verdict {
                Verdict::Allow => Control::Allowed,
                Verdict::Ask => Control::Waiting,
                Verdict::Deny | Verdict::Refuse => Control::Blocked,
            })),
            Kind::Approved if call.break_glass => Self { severity: High, ..Self::control(Some(Control::Approved)) },
            Kind::Approved => Self::control(Some(Control::Approved)),
            Kind::ActionRefused => Self { severity: Medium, ..Self::control(Some(Control::Blocked)) },
            Kind::Denied => Self::control(Some(Control::Rejected)),
            Kind::AskedAhead | Kind::Endorsed | Kind::ApprovalLapsed => Self::control(Some(Control::Waiting)),
            Kind::PurposeStated | Kind::GroupFormed | Kind::TurnCame => step(Api, Some(UPDATE)),
            Kind::StopRequested | Kind::JobCancelRequested => step(Api, Some(DELETE)),
            Kind::Repeated => done(Api, Some(READ)),
            Kind::Throttled => Self { severity: Medium, succeeded: Some(false), ..done(Api, Some(CREATE)) },

            Kind::Dispatched => match on_host {
                Process => step(Process, Some((1, "Launch"))),
                Class::File => step(Class::File, Some((14, "Open"))),
                class => step(class, None),
            },
            Kind::InputSent | Kind::TerminalResized | Kind::TakenOver | Kind::Started | Kind::Stdout | Kind::Stderr => {
                step(on_host, None)
            }
            Kind::TransferOffered | Kind::TransferClaimed | Kind::Replaced => step(Class::File, None),
            Kind::Finished | Kind::Interrupted => match (on_host, tool) {
                _ if !call.dispatched && call.status == Some(Status::Denied) => Self::control(Some(Control::Blocked)),
                _ if !call.dispatched => step(Api, None),
                (Process, Some(Tool::StartJob)) => step(Process, None),
                (Process, _) => step(Process, Some((2, "Terminate"))),
                (Class::File, Some(tool)) if tool.changes_a_file() => step(Class::File, Some(UPDATE)),
                (Class::File, _) => step(Class::File, Some(READ)),
                (class, _) => step(class, None),
            }
            .ended(header, details),

            Kind::JobCreated | Kind::JobStarted | Kind::JobOutput | Kind::JobClosed => step(Process, None),
            Kind::JobGap => Self { severity: Low, ..step(Process, None) },
            Kind::JobEnded => step(Process, Some((2, "Terminate"))).ended(header, details),

            Kind::SshLogin | Kind::SignedIn => done(Authentication, Some(LOGON)),
            Kind::SignedOut => done(Authentication, Some((2, "Logoff"))),
            Kind::SignInRenewed | Kind::CodeUsed => done(Authentication, None),
            Kind::SignInFailed | Kind::StrangersRefused => refused(Low),
            Kind::HostKeyRefused => refused(High),

            Kind::ConnectionSet => set("connection"),
            Kind::ConnectionRemoved => change("connection", DELETE),
            Kind::HostKeysTrusted | Kind::HomeLearned => change("connection", UPDATE),
            Kind::RuleAdded => change("rule", CREATE),
            Kind::RuleRemoved => change("rule", DELETE),
            Kind::AgentSet => set("agent"),
            Kind::AgentRevoked => change("agent", DELETE),
            Kind::SettingChanged => change("setting", UPDATE),
            Kind::Halted => Self { severity: Medium, ..change("calls", (12, "Suspend")) },
            Kind::Resumed => change("calls", (13, "Resume")),
            Kind::ScriptApproved => change("standing approval", CREATE),
            Kind::ScriptRevoked => change("standing approval", DELETE),
            Kind::WorkSessionSet => set("work session"),
            Kind::WorkSessionClosed => change("work session", DELETE),
            Kind::PersonSet => set("person"),
            Kind::LinkIssued => change("sign-in link", CREATE),
            Kind::CredentialsSet => change("personal credentials", UPDATE),
            Kind::SecretSet => change("secret", if details.is_new { CREATE } else { UPDATE }),
            Kind::SecretRemoved => change("secret", DELETE),
            Kind::WebhookSet => change("webhook", UPDATE),
            Kind::AuthoritiesSet => change("SSH authority", UPDATE),
            Kind::SsoSet => change("single sign-on", UPDATE),
            Kind::TokenRefreshed => change("agent token", UPDATE),
            Kind::SinkSet => set("sink"),
            Kind::SinkRemoved => change("sink", DELETE),
            Kind::SinkClosed => change("sink", UPDATE),
            Kind::ArchiveSet => set("archive"),
            Kind::ArchiveRemoved => change("archive", DELETE),
            Kind::WitnessAdded => change("witness", CREATE),
            Kind::WitnessRemoved => change("witness", DELETE),
            Kind::ForkReported => Self { severity: High, succeeded: Some(false), ..step(EventLog, None) },
            Kind::ForkCleared => done(EventLog, None),
            Kind::KeyAdded => change("personal key", CREATE),
            Kind::KeysRemoved => change("personal key", DELETE),
            Kind::ChangeProposed => Self { severity: Medium, ..change("proposed change", CREATE) },
            Kind::ChangeSettled => change("proposed change", UPDATE),
            Kind::BreakGlassOpened => Self { severity: High, ..change("break-glass", CREATE) },
            Kind::BreakGlassClosed => change("break-glass", DELETE),
            Kind::Reconciled if details.count > Some(0) => {
                Self { severity: High, succeeded: Some(false), ..step(EventLog, None) }
            }
            Kind::Reviewed | Kind::Reconciled => done(EventLog, None),
            Kind::KeysRehashed => change("idempotency keys", UPDATE),
            Kind::MetricsTokenSet => change("metrics token", UPDATE),

            Kind::GatewayStarted => done(Lifecycle, Some((3, "Start"))),
            Kind::GatewayStopped => done(Lifecycle, Some((4, "Stop"))),

            Kind::EpochStarted => match body {
                Some(Body::EpochStarted(epoch)) if let Some(previous) = &epoch.previous => {
                    let severity = match previous.cause.as_str() {
                        PreviousEpoch::ROTATE => Low,
                        PreviousEpoch::CLOCK => Medium,
                        _ => High,
                    };
                    Self { severity, ..done(EventLog, Some((5, "Rotate"))) }
                }
                _ => done(EventLog, Some((6, "Start"))),
            },
            Kind::Erased => {
                let severity = if details.by.is_some() { Medium } else { Informational };
                Self { severity, ..done(EventLog, Some((2, "Delete"))) }
            }
            Kind::ClockJumped | Kind::ClockConfirmed => Self { severity: Medium, ..done(EventLog, None) },
            Kind::LogRewritten => Self { severity: High, ..done(EventLog, None) },
            Kind::OutputRead => done(EventLog, Some((3, "Export"))),
            Kind::HoldPlaced | Kind::HoldReleased => done(EventLog, None),
        };
        if details.weakens { Self { severity: High, ..mapping } } else { mapping }
    }

    fn control(control: Option<Control>) -> Self {
        let is_refused = matches!(control, Some(Control::Blocked | Control::Rejected));
        let (severity, succeeded) = if is_refused { (Severity::Low, Some(false)) } else { Default::default() };
        Self { class: Class::Api, activity: Some(UPDATE), severity, succeeded, control }
    }

    /// An erased body took the exit code with it, and then no one can say that a command succeeded.
    fn ended(self, header: &Header, details: &Details) -> Self {
        let status = header.labels.outcome;
        let succeeded = match details.exit_code {
            _ if status != Some(Status::Done) => Some(false),
            _ if let Some((_, on_every_host)) = details.hosts => on_every_host,
            None if self.class == Class::Process && self.activity.is_some() => details.signal.map(|_| false),
            code => Some(code.is_none_or(|code| code == 0)),
        };
        let severity = if status == Some(Status::Interrupted) { Severity::Medium } else { self.severity };
        Self { succeeded, severity, ..self }
    }
}
