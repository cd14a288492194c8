//! Closed sets of words. Each has a name for bodies and people, and a number for headers.

#[derive(Debug, thiserror::Error)]
#[error("expected one of: {}", .expected.join(", "))]
pub struct UnknownWord {
    pub expected: &'static [&'static str],
}

/// Numbers and names are part of the stored format: add new ones, and change none.
macro_rules! vocabulary {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(borsh::BorshSerialize, borsh::BorshDeserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }

            pub fn code(self) -> u64 {
                match self { $(Self::$variant => $code,)* }
            }

            pub fn from_code(code: u64) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::UnknownWord;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::ALL.iter().find(|word| word.name().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or($crate::UnknownWord { expected: &[$($word),*] })
            }
        }
    };
}
pub(crate) use vocabulary;

vocabulary! {
    Tool {
        /// A name that the gateway does not serve.
        Unknown = 0 "unknown",
        ListConnections = 1 "list_connections",
        Exec = 2 "exec",
        ExecOutput = 3 "exec_output",
        AwaitCall = 4 "await_call",
        CancelCall = 5 "cancel_call",
        ReadFile = 6 "read_file",
        WriteFile = 7 "write_file",
        ListDir = 8 "list_dir",
        Upload = 9 "upload",
        Download = 10 "download",
        StartJob = 11 "start_job",
        JobStatus = 12 "job_status",
        JobLogs = 13 "job_logs",
        CancelJob = 14 "cancel_job",
        ExecuteCommand = 15 "execute_command",
        ExecuteCommandMultiServer = 16 "execute_command_multi_server",
        ExecuteFile = 17 "execute_file",
        StateCommandPurpose = 18 "state_command_purpose",
        ListCommands = 19 "list_commands",
        WorkSessionCreate = 20 "work_session_create",
        WorkSessionClose = 21 "work_session_close",
        EditFile = 22 "edit_file",
        RevertFile = 23 "revert_file",
        RunPlan = 24 "run_plan",
        /// This and the next are SFTP's, and no tools of MCP.
        Stat = 25 "stat",
        ChangeFile = 26 "change_file",
        TerminalOpen = 27 "terminal_open",
        TerminalSend = 28 "terminal_send",
        TerminalRead = 29 "terminal_read",
    }
}

impl Tool {
    /// On one host, and its call ends with that command's exit code.
    pub fn runs_a_command(self) -> bool {
        matches!(self, Self::Exec | Self::ExecuteCommand | Self::ExecuteFile | Self::TerminalOpen)
    }

    /// Its call runs nothing itself, and makes other calls that do.
    pub fn has_members(self) -> bool {
        matches!(self, Self::ExecuteCommandMultiServer | Self::RunPlan)
    }

    /// If its call has a parent, that is the group or the plan which made it.
    pub fn can_be_a_member(self) -> bool {
        matches!(self, Self::ExecuteCommand | Self::Exec | Self::EditFile)
    }

    pub fn changes_a_file(self) -> bool {
        matches!(self, Self::WriteFile | Self::EditFile | Self::RevertFile | Self::Upload | Self::ChangeFile)
    }
}

vocabulary! {
    ToolGroup {
        Exec = 1 "exec",
        Files = 2 "files",
        Jobs = 3 "jobs",
        Fleet = 4 "fleet",
    }
}

impl Tool {
    /// An agent needs one of these to call it. Empty for a tool that every agent has.
    pub fn groups(self) -> &'static [ToolGroup] {
        match self {
            Self::Unknown | Self::ListConnections | Self::AwaitCall | Self::CancelCall => &[],
            Self::Exec | Self::RunPlan => &[ToolGroup::Exec],
            Self::TerminalOpen | Self::TerminalSend | Self::TerminalRead => &[ToolGroup::Exec],
            Self::ExecOutput => &[ToolGroup::Exec, ToolGroup::Files, ToolGroup::Fleet],
            Self::ReadFile | Self::WriteFile | Self::ListDir | Self::Upload | Self::Download => &[ToolGroup::Files],
            Self::EditFile | Self::RevertFile | Self::Stat | Self::ChangeFile => &[ToolGroup::Files],
            Self::StartJob | Self::JobStatus | Self::JobLogs | Self::CancelJob => &[ToolGroup::Jobs],
            Self::ExecuteCommand
            | Self::ExecuteCommandMultiServer
            | Self::ExecuteFile
            | Self::StateCommandPurpose
            | Self::ListCommands
            | Self::WorkSessionCreate
            | Self::WorkSessionClose => &[ToolGroup::Fleet],
        }
    }
}

vocabulary! {
    Status {
        PurposeRequired = 1 "purpose_required",
        AwaitingApproval = 2 "awaiting_approval",
        Scheduled = 3 "scheduled",
        Running = 4 "running",
        Done = 16 "done",
        Failed = 17 "failed",
        Denied = 18 "denied",
        Expired = 19 "expired",
        TimedOut = 20 "timed_out",
        Cancelled = 21 "cancelled",
        Interrupted = 22 "interrupted",
    }
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::PurposeRequired | Self::AwaitingApproval | Self::Scheduled | Self::Running)
    }
}

vocabulary! {
    Stream {
        Stdout = 1 "stdout",
        Stderr = 2 "stderr",
    }
}
