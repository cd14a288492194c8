//! What other crates may append through the ledger's lock. Every other event has one way in: the configuration through
//! `ConfigChange`, a dispatch through `Dispatch`, output through `output`, and a call's end through `finish`.

use sshledger_events::{self as events, Body};

macro_rules! entries {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident($body:ident),)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[allow(clippy::large_enum_variant, reason = "each is recorded as soon as it is made")]
        pub enum $name {
            $($variant(events::$body),)*
        }

        impl From<$name> for Body {
            fn from(entry: $name) -> Self {
                match entry { $($name::$variant(body) => Self::$variant(body),)* }
            }
        }
    )*};
}

entries! {
    /// The first event of a call or a job, or an event that is part of neither.
    Entry {
        Requested(Request),
        Repeated(Repeated),
        JobCreated(JobCreated),
        GatewayStarted(GatewayStarted),
        GatewayStopped(GatewayStopped),
        Erased(Erased),
        StrangersRefused(StrangersRefused),
        Throttled(Throttled),
        ActionRefused(ActionRefused),
        OutputRead(OutputRead),
        ClockConfirmed(Changed),
        LogRewritten(LogRewritten),
        SignInFailed(SignInFailed),
        SignInRenewed(SignInChanged),
        CodeUsed(CodeUsed),
        HomeLearned(HomeLearned),
        ForkReported(Fork),
        ForkCleared(Fork),
        WorkSessionSet(WorkSessionSet),
        WorkSessionClosed(WorkSessionClosed),
    }

    /// An event of an open call.
    CallStep {
        Decided(Decided),
        AskedAhead(Reached),
        PurposeStated(PurposeStated),
        Endorsed(Endorsed),
        Approved(Approved),
        ApprovalLapsed(ApprovalLapsed),
        Denied(Denied),
        GroupFormed(Reached),
        TurnCame(Reached),
        Started(Started),
        TransferOffered(TransferOffered),
        InputSent(InputSent),
        TerminalResized(TerminalSize),
        TakenOver(TakenOver),
        StopRequested(StopRequested),
    }

    /// An event of an open job.
    JobStep {
        JobStarted(JobStarted),
        JobGap(JobGap),
        JobEnded(JobEnded),
        JobClosed(JobClosed),
    }
}
