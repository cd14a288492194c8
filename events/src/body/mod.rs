//! What events say. Each body is a CBOR map; a field added later must have a default.

mod archive;
mod call;
mod configuration;
mod connection;
mod file;
mod fleet;
mod gateway;
mod hold;
mod items;
mod job;
mod oversight;
mod people;
mod plan;
mod policy;
mod request;
mod secret;
mod signing;
mod sink;
mod ssh_door;
mod sso;
mod terminal;
mod witness;
mod work_session;

pub use archive::*;
pub use call::*;
pub use configuration::*;
pub use connection::*;
pub use file::*;
pub use fleet::*;
pub use gateway::*;
pub use hold::*;
pub use job::*;
pub use oversight::*;
pub use people::*;
pub use plan::*;
pub use policy::*;
pub use request::*;
pub use secret::*;
pub use signing::*;
pub use sink::*;
pub use ssh_door::*;
pub use sso::*;
pub use terminal::*;
pub use witness::*;
pub use work_session::*;

use crate::{EventError, vocabulary::vocabulary};

macro_rules! kinds {
    ($($variant:ident($body:ty) = $code:literal $name:literal,)*) => {
        vocabulary! {
            /// Kinds 16 to 63 hold the content of calls, and only their bodies can be erased.
            Kind { $($variant = $code $name,)* }
        }

        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(untagged)]
        pub enum Body {
            $($variant($body),)*
        }

        impl Body {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$variant(_) => Kind::$variant,)* }
            }

            pub(crate) fn decode(kind: Kind, cbor: &[u8]) -> Result<Self, EventError> {
                // An erasure has any number of ranges, and they stay small.
                if kind != Kind::Erased && items::are_too_many(cbor) {
                    return Err(EventError::MalformedBody(kind));
                }
                let body = match kind { $(Kind::$variant => ciborium::from_reader(cbor).map(Self::$variant),)* };
                body.map_err(|_| EventError::MalformedBody(kind))
            }
        }
    };
}

kinds! {
    EpochStarted(EpochStarted) = 1 "epoch_started",
    GatewayStarted(GatewayStarted) = 2 "gateway_started",
    GatewayStopped(GatewayStopped) = 3 "gateway_stopped",
    Erased(Erased) = 4 "erased",
    StrangersRefused(StrangersRefused) = 5 "strangers_refused",
    Throttled(Throttled) = 13 "throttled",
    ActionRefused(ActionRefused) = 14 "action_refused",
    OutputRead(OutputRead) = 6 "output_read",
    SshLogin(SshLogin) = 7 "ssh_login",
    HostKeyRefused(HostKey) = 8 "host_key_refused",
    ClockJumped(ClockJumped) = 9 "clock_jumped",
    ClockConfirmed(Changed) = 10 "clock_confirmed",
    LogRewritten(LogRewritten) = 11 "log_rewritten",
    SignInFailed(SignInFailed) = 12 "sign_in_failed",

    Requested(Request) = 16 "requested",
    Decided(Decided) = 17 "decided",
    Approved(Approved) = 18 "approved",
    Denied(Denied) = 19 "denied",
    Dispatched(Dispatched) = 20 "dispatched",
    Started(Started) = 21 "started",
    Stdout(Chunk) = 22 "stdout",
    Stderr(Chunk) = 23 "stderr",
    Finished(Finished) = 24 "finished",
    Interrupted(Finished) = 25 "interrupted",
    Repeated(Repeated) = 26 "repeated",
    StopRequested(StopRequested) = 27 "stop_requested",
    TransferOffered(TransferOffered) = 28 "transfer_offered",
    TransferClaimed(TransferClaimed) = 29 "transfer_claimed",
    Replaced(Replaced) = 30 "replaced",
    InputSent(InputSent) = 31 "input_sent",
    TerminalResized(TerminalSize) = 32 "terminal_resized",
    TakenOver(TakenOver) = 33 "taken_over",

    JobCreated(JobCreated) = 34 "job_created",
    JobStarted(JobStarted) = 35 "job_started",
    JobOutput(JobOutput) = 36 "job_output",
    JobGap(JobGap) = 37 "job_gap",
    JobCancelRequested(JobCancelRequested) = 38 "job_cancel_requested",
    JobEnded(JobEnded) = 39 "job_ended",
    JobClosed(JobClosed) = 40 "job_closed",

    AskedAhead(Reached) = 42 "asked_ahead",
    PurposeStated(PurposeStated) = 43 "purpose_stated",
    GroupFormed(Reached) = 44 "group_formed",
    TurnCame(Reached) = 45 "turn_came",
    Endorsed(Endorsed) = 54 "endorsed",
    ApprovalLapsed(ApprovalLapsed) = 55 "approval_lapsed",

    ConnectionSet(ConnectionSet) = 64 "connection_set",
    ConnectionRemoved(Changed) = 65 "connection_removed",
    HostKeysTrusted(HostKeysTrusted) = 66 "host_keys_trusted",
    RuleAdded(RuleAdded) = 67 "rule_added",
    RuleRemoved(RuleRemoved) = 68 "rule_removed",
    AgentSet(AgentSet) = 69 "agent_set",
    AgentRevoked(Changed) = 70 "agent_revoked",
    SettingChanged(SettingChanged) = 71 "setting_changed",
    Halted(Changed) = 72 "halted",
    Resumed(Resumed) = 73 "resumed",
    ScriptApproved(ScriptApproved) = 74 "script_approved",
    ScriptRevoked(ScriptRevoked) = 75 "script_revoked",
    WorkSessionSet(WorkSessionSet) = 78 "work_session_set",
    WorkSessionClosed(WorkSessionClosed) = 79 "work_session_closed",
    HoldPlaced(Hold) = 84 "hold_placed",
    HoldReleased(HoldReleased) = 85 "hold_released",
    PersonSet(PersonSet) = 88 "person_set",
    LinkIssued(LinkIssued) = 89 "link_issued",
    SignedIn(SignedIn) = 90 "signed_in",
    SignInRenewed(SignInChanged) = 91 "sign_in_renewed",
    SignedOut(SignInChanged) = 92 "signed_out",
    CodeUsed(CodeUsed) = 93 "code_used",
    CredentialsSet(CredentialsSet) = 94 "credentials_set",
    WebhookSet(WebhookSet) = 95 "webhook_set",

    SinkSet(SinkSet) = 100 "sink_set",
    SinkRemoved(SinkRemoved) = 101 "sink_removed",
    MetricsTokenSet(MetricsTokenSet) = 102 "metrics_token_set",
    ArchiveSet(ArchiveSet) = 105 "archive_set",
    ArchiveRemoved(ArchiveRemoved) = 106 "archive_removed",
    KeysRehashed(KeysRehashed) = 107 "keys_rehashed",
    HomeLearned(HomeLearned) = 108 "home_learned",
    SecretSet(SecretSet) = 109 "secret_set",
    SecretRemoved(SecretRemoved) = 110 "secret_removed",
    SinkClosed(SinkClosed) = 111 "sink_closed",
    ChangeProposed(Proposal) = 112 "change_proposed",
    ChangeSettled(ChangeSettled) = 113 "change_settled",
    BreakGlassOpened(BreakGlass) = 114 "break_glass_opened",
    BreakGlassClosed(BreakGlassClosed) = 115 "break_glass_closed",
    Reviewed(Reviewed) = 116 "reviewed",
    Reconciled(Reconciled) = 117 "reconciled",
    WitnessAdded(WitnessAdded) = 118 "witness_added",
    WitnessRemoved(WitnessRemoved) = 119 "witness_removed",
    ForkReported(Fork) = 120 "fork_reported",
    ForkCleared(Fork) = 121 "fork_cleared",
    KeyAdded(KeyAdded) = 122 "key_added",
    KeysRemoved(KeysRemoved) = 123 "keys_removed",
    AuthoritiesSet(AuthoritiesSet) = 124 "authorities_set",
    SsoSet(SsoSet) = 125 "sso_set",
    TokenRefreshed(TokenRefreshed) = 126 "token_refreshed",
}

impl Kind {
    pub fn is_erasable(self) -> bool {
        (16..64).contains(&self.code())
    }

    pub fn is_configuration(self) -> bool {
        self.code() >= 64
    }
}

impl Body {
    /// The bytes of a chunk of output: a command's or a job's.
    pub fn output(&self) -> Option<&bytes::Bytes> {
        match self {
            Self::Stdout(Chunk { data }) | Self::Stderr(Chunk { data }) | Self::JobOutput(JobOutput { data, .. }) => {
                Some(data)
            }
            _ => None,
        }
    }

    pub(crate) fn encode(&self, into: &mut Vec<u8>) {
        // Plain data into a vector: neither side can fail.
        let _ = ciborium::into_writer(self, into);
    }
}
