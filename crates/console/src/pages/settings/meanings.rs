//! What each setting is for.

use sshledger_events::Setting;

/// In the order of the page, with related ones together.
const MEANINGS: &[(Setting, &str)] = &[
    (Setting::PublicUrl, "Where agents and people reach the gateway"),
    (Setting::RequireSignIn, "Ask for a password on the command line"),
    (Setting::RequireTotp, "Everyone must set up TOTP"),
    (Setting::RequireSecondAdmin, "Weakening anything, and erasing, take a second admin"),
    (Setting::SignInIdleSec, "How long an unused sign-in lasts"),
    (Setting::RequireSso, "Only the provider signs people in"),
    (Setting::SsoRecheckSec, "How often the provider is asked whether each person still has access"),
    (Setting::SsoGraceSec, "How long access lasts while the provider does not confirm it"),
    (Setting::AccessTokenSec, "How long an OAuth client’s access token works"),
    (Setting::ApprovalWaitSec, "How long an agent is kept waiting for a decision"),
    (Setting::ApprovalExpirySec, "How long a request stays in the queue"),
    (Setting::PurposeWaitSec, "How long an agent has to state a purpose"),
    (Setting::ScheduleGraceSec, "How late a scheduled call may still start"),
    (Setting::ExecOutputLimitBytes, "The output in one result"),
    (Setting::ExecStoredOutputLimitBytes, "What is kept of each stream of a command"),
    (Setting::JobStoredOutputLimitBytes, "What is kept whole of a job’s log"),
    (Setting::TransferMaxBytes, "The largest upload or download"),
    (Setting::AgentCallsPerMinute, "Calls that one agent may make in a minute"),
    (Setting::AgentBytesPerMinute, "What one agent may send in a minute"),
    (Setting::TerminalIdleSec, "How long a terminal stays open with no one typing or reading"),
    (Setting::TransferUrlLifetimeSec, "How long the URL of a transfer works"),
    (Setting::RetentionDays, "How long a call’s content is kept"),
    (Setting::OutputRetentionDays, "How long its output is kept, if that is shorter"),
    (Setting::ArchiveIntervalSec, "How often new events are archived"),
    (Setting::SinkHeartbeatSec, "How often each sink is told that the gateway is alive"),
    (Setting::FreeSpaceReserveBytes, "Free space below which no call is taken"),
];

pub fn place(setting: Setting) -> usize {
    MEANINGS.iter().position(|(each, _)| *each == setting).unwrap_or(MEANINGS.len())
}

pub fn meaning(setting: Setting) -> &'static str {
    MEANINGS.get(place(setting)).map_or(setting.name(), |(_, meaning)| meaning)
}
