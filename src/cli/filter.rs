//! The options that choose calls, for `history` and `grep`.

use sshledger_events::{CallId, Status, Time, Tool};
use sshledger_replay::Filter;

use super::{Usage, when};

#[derive(clap::Args)]
#[command(next_help_heading = "Which calls")]
pub struct Which {
    /// Only calls on this connection, also one that is removed
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// Only this agent's calls
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Such as exec or write_file
    #[arg(long)]
    tool: Option<Tool>,
    /// Such as done, denied or interrupted
    #[arg(long)]
    status: Option<Status>,
    #[command(flatten)]
    period: Period,
    /// A call's id, or the start of it
    #[arg(long, visible_alias = "call-id", value_name = "ID", value_parser = id_prefix)]
    call: Option<String>,
    /// The id of an agent's session, or the start of it
    #[arg(long, value_name = "ID", value_parser = id_prefix)]
    session: Option<String>,
    /// The id of a work session, or the start of it
    #[arg(long, value_name = "ID")]
    work_session: Option<String>,
    /// Only commands and jobs with this exit code
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    exit_code: Option<i32>,
    /// Only calls through sudo
    #[arg(long)]
    sudo: bool,
    /// Only calls that asked for this named secret
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// Part of the command, in any letter case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Option<String>,
    /// Part of the reason
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Part of a person's name, or `rule`, `guard` or `mode`
    #[arg(long, value_name = "TEXT")]
    decided_by: Option<String>,
    /// Part of the command, the reason, the session's label or the error
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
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
        let Self { connection, agent, tool, status, call, session, exit_code, sudo, .. } = self;
        let Self { command, reason, decided_by, text, work_session, secret, .. } = self;
        Ok(Filter {
            connection,
            agent,
            tool,
            status,
            call,
            session,
            exit_code,
            sudo,
            secret,
            command,
            reason,
            decided_by,
            text,
            work_session,
            ..self.period.filter()?
        })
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
