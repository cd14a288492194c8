//! The options that choose calls, for `history`, `grep` and `report`.

use sshledger_events::{CallId, Status, Time, Tool};
use sshledger_replay::Filter;

use super::{Usage, when};

#[derive(clap::Args)]
#[command(next_help_heading = "Which calls (repeat an option for any of several values)")]
pub struct Which {
    #[command(flatten)]
    hosts: Hosts,
    /// Only this agent's calls
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    agent: Vec<String>,
    /// Only the calls of this person's agents
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    owner: Vec<String>,
    /// Such as exec or write_file
    #[arg(long, value_delimiter = ',')]
    tool: Vec<Tool>,
    /// Such as done, denied or interrupted
    #[arg(long, value_delimiter = ',')]
    status: Vec<Status>,
    /// A call's id, or the start of it
    #[arg(long, visible_alias = "call-id", value_name = "ID", value_delimiter = ',', value_parser = id_prefix)]
    call: Vec<String>,
    /// The id of an agent's session, or the start of it
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = id_prefix)]
    session: Vec<String>,
    /// The id of a work session, or the start of it
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    work_session: Vec<String>,
    /// Part of a work session's description
    #[arg(long, value_name = "TEXT")]
    ticket: Vec<String>,
    /// Only commands and jobs with this exit code
    #[arg(long, value_name = "N", value_delimiter = ',', allow_negative_numbers = true)]
    exit_code: Vec<i32>,
    /// Only calls that ended without success: with another exit code than 0, an error, a denial or a stop
    #[arg(long)]
    failed: bool,
    /// Only calls through sudo
    #[arg(long)]
    sudo: bool,
    /// Only calls that the agent's own owner approved
    #[arg(long)]
    self_approved: bool,
    /// Only calls that asked for this named secret
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    secret: Vec<String>,
    /// Only file tools on this file or under this directory, as given or resolved; without a leading / or ~, part of a path
    #[arg(long)]
    path: Vec<String>,
    /// The SHA-256 of an upload or a download, or the start of it
    #[arg(long, value_name = "HEX", value_delimiter = ',', value_parser = checksum)]
    sha256: Vec<String>,
    /// Part of the command, in any letter case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Vec<String>,
    /// Part of the reason
    #[arg(long, value_name = "TEXT")]
    reason: Vec<String>,
    /// Part of a person's name, or `rule`, `guard` or `mode`
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    decided_by: Vec<String>,
    /// Part of the command, the reason, the ticket, the session's label or the error, or the start of an id or a checksum
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,
}

#[derive(clap::Args)]
pub struct Hosts {
    /// Only this connection, under a present or former name, also one that is removed
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    connection: Vec<String>,
    /// Only connections that had this tag at the time, or have it now
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    #[command(flatten)]
    period: Period,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Period {
    /// A time, a date, or an age such as 2h
    #[arg(long, value_name = "WHEN", value_parser = when::past)]
    since: Option<Time>,
    /// Up to this time, and not at it
    #[arg(long, value_name = "WHEN", value_parser = when::past)]
    until: Option<Time>,
}

impl Which {
    pub(super) fn filter(self) -> Result<Filter, Usage> {
        let Self { agent, owner, tool, status, call, session, work_session, ticket, exit_code, failed, .. } = self;
        let Self { sudo, self_approved, secret, path, sha256, command, reason, decided_by, text, hosts, .. } = self;
        let filter = Filter { agent, owner, tool, status, call, session, work_session, ticket, ..hosts.filter()? };
        let filter = Filter { exit_code, failed, sudo, self_approved, secret, path, sha256, ..filter };
        Ok(Filter { command, reason, decided_by, text, ..filter })
    }
}

impl Hosts {
    pub(super) fn filter(self) -> Result<Filter, Usage> {
        Ok(Filter { connection: self.connection, tag: self.tag, ..self.period.filter()? })
    }
}

impl Period {
    pub(super) fn filter(self) -> Result<Filter, Usage> {
        if let Some((since, until)) = self.since.zip(self.until).filter(|(since, until)| since >= until) {
            return Err(Usage(format!(
                "the period from {since} up to {until} is empty. --until is not part of it, so for one day name the next"
            )));
        }
        Ok(Filter { since: self.since, until: self.until, ..Filter::default() })
    }
}

fn id_prefix(text: &str) -> Result<String, &'static str> {
    CallId::with_prefix(text.trim()).map(|_| text.into()).ok_or("expected up to 16 hexadecimal digits")
}

/// Also as `sha256sum` prints it, or with `sha256:` before it.
fn checksum(text: &str) -> Result<String, &'static str> {
    let word = text.split_whitespace().next().unwrap_or_default().to_ascii_lowercase();
    let digits = word.trim_start_matches("sha256:");
    let is_hex = (1..=64).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then(|| digits.into()).ok_or("expected up to 64 hexadecimal digits")
}
