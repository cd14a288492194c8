//! `history` and `show`.

use std::{collections::HashMap, io, io::IsTerminal, thread, time::Duration};

use anyhow::bail;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use sshledger_admin::{
    operator::ReplacedView,
    requests::{self, inquiries},
};
use sshledger_events::{Anchors, Status, Stream, Tool};
use sshledger_replay::{
    Filter, HistoryRow,
    query::{
        ChangeRow,
        show::{CallRecord, OutputPiece},
    },
};

use sshledger_replay::query::approvals::SignedApproval;

use super::{
    Context, evidence,
    filter::Which,
    output,
    output::{Csv, fields, note, or_blank, visible},
};
use crate::control::{Door, DoorError};

/// A table is laid out whole, so it has a limit unless one is given. JSON has none.
const TABLE_ROWS: usize = 50;
const TITLES: [&str; 7] = ["CALL", "TIME", "AGENT", "CONNECTION", "OUTCOME", "DECIDED BY", "COMMAND"];
const FOLLOW_ROWS: usize = 10;
/// The head of a gateway on another machine cannot be watched.
const REMOTE_FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct History {
    /// The most calls to list [default: 50, or all with --json or --csv; 10 to begin with for --follow]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// List the newest calls, oldest first, then each call again whenever its status changes
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    csv: Csv,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("part").args(["stdout", "stderr", "before", "diff"])))]
pub struct Show {
    /// The id of a call or a job, or the start of it
    call: String,
    /// Write the recorded standard output: the exact bytes, unless to a terminal
    #[arg(long)]
    stdout: bool,
    /// The same for standard error
    #[arg(long)]
    stderr: bool,
    /// Write the file as it was before the call changed it, with secrets masked
    #[arg(long)]
    before: bool,
    /// Write what the call changed in the file, with secrets masked
    #[arg(long)]
    diff: bool,
    /// Its approvals, each with the statement that was signed and the signature
    #[arg(long, conflicts_with_all = ["stdout", "stderr", "before", "diff"])]
    approvals: bool,
}

impl History {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let (limit, filter) = (self.limit, self.which.filter()?);
        let mut sheet = self.csv.sheet(out)?;
        let is_streamed = sheet.is_some() || out.json;
        let mut print = |row: HistoryRow| match &mut sheet {
            Some(sheet) => output::bytes(&sheet.add(&row)?),
            None => {
                out.show(&row, |row| output::lead(&row.gateway) + &cells(row).map(|cell| or_dash(&cell)).join("  "))
            }
        };
        if self.follow {
            follow(door, Filter { limit: limit.or(Some(FOLLOW_ROWS)), ..filter }, print)?;
        } else if is_streamed {
            door.stream(inquiries::History(Filter { limit, ..filter }), &mut print)?;
        } else {
            let rows = door.list(inquiries::History(Filter { limit: limit.or(Some(TABLE_ROWS)), ..filter }))?;
            out.table_by_gateway(&rows, "No calls match.", TITLES, |row: &HistoryRow| {
                (row.gateway.clone(), cells(row))
            })?;
            if rows.iter().any(|row| row.status == Status::Running) && door.gateway_is_down() {
                note("The gateway is not running. Its next start marks the running calls as interrupted.");
            }
            if limit.is_none() && rows.len() == TABLE_ROWS {
                note(&format!("These are the newest {TABLE_ROWS}. For more, give --limit."));
            }
        }
        Ok(sheet.map_or(Ok(()), |sheet| output::bytes(&sheet.finish()?))?)
    }
}

fn cells(row: &HistoryRow) -> [String; 7] {
    [
        row.call_id.to_string(),
        output::time(row.requested_at),
        row.agent.clone(),
        or_blank(row.connection.as_ref()),
        row.outcome.clone(),
        or_blank(row.deciders()),
        command(row),
    ]
}

pub(super) fn command(row: &HistoryRow) -> String {
    let text =
        row.erased.as_ref().filter(|_| row.is_erased()).map_or_else(|| row.explained(), |erased| format!("({erased})"));
    match row.sudo {
        Some(true) if !text.starts_with("sudo ") => format!("[sudo] {text}"),
        None if row.connection.is_some() => format!("[sudo unknown] {text}"),
        _ => text,
    }
}

fn or_dash(cell: &str) -> String {
    if cell.is_empty() { "-".into() } else { output::shortened(cell) }
}

/// Asks again whenever the head moves. Between two questions it holds nothing, so the gateway can stop and start.
fn follow(door: &Door, filter: Filter, mut print: impl FnMut(HistoryRow) -> io::Result<()>) -> anyhow::Result<()> {
    let head = || Anchors::read(&door.home).ok().and_then(|anchors| anchors.head);
    let (mut from, mut open) = (None, HashMap::new());
    loop {
        let seen = head();
        let asked = door.stream(inquiries::Changes { filter: filter.clone(), from }, |row| match row {
            ChangeRow::Call(row) => {
                let before = if row.status.is_final() {
                    open.remove(&row.call_id)
                } else {
                    open.insert(row.call_id, row.status)
                };
                if before == Some(row.status) { Ok(()) } else { print(*row) }
            }
            ChangeRow::Next(next) => {
                from = Some(next);
                Ok(())
            }
        });
        match asked {
            Ok(()) if door.bundle.is_some() => return Ok(()),
            // A gateway that stops while it answers is asked again.
            Err(DoorError::CutOff) => thread::sleep(FOLLOW_INTERVAL),
            Err(DoorError::Unreachable { .. }) if from.is_some() => thread::sleep(REMOTE_FOLLOW_INTERVAL),
            asked => {
                asked?;
                thread::sleep(FOLLOW_INTERVAL);
                if door.is_remote() {
                    thread::sleep(REMOTE_FOLLOW_INTERVAL);
                    continue;
                }
                while head() == seen {
                    thread::sleep(FOLLOW_INTERVAL);
                }
            }
        }
    }
}

impl Show {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        if self.approvals {
            return show_approvals(self.call, door, out);
        }
        if self.before || self.diff {
            let replaced: ReplacedView = door.ask(requests::ShowReplaced(self.call))?;
            return Ok(match &replaced.before_base64 {
                _ if out.json => output::json(&replaced),
                _ if self.diff => write_out(format!("{}\n", replaced.diff).as_bytes()),
                Some(before) => write_out(&BASE64.decode(before)?),
                None => {
                    bail!("there was no such file before the call {}. --diff shows what it wrote", replaced.call_id)
                }
            }?);
        }
        if !self.stdout && !self.stderr {
            return Ok(out.show(&door.ask(inquiries::Show { call: self.call })?, timeline)?);
        }
        let stream = if self.stdout { Stream::Stdout } else { Stream::Stderr };
        let record = door.ask(inquiries::Show { call: self.call.clone() })?;
        output::warn(&Vec::from_iter(unknown_gaps(&record).into_iter().chain(record.call.missing_output())));
        Ok(door.stream(inquiries::Output { call: self.call, stream }, |piece: OutputPiece| {
            write_out(&BASE64.decode(piece.base64).map_err(io::Error::other)?)
        })?)
    }
}

fn show_approvals(call: String, door: &Door, out: &output::Output) -> anyhow::Result<()> {
    let approvals: Vec<SignedApproval> = door.list(inquiries::Approvals { call })?;
    if approvals.is_empty() {
        note("No approval by a person is on record for this call.");
    }
    let in_words = |it: &SignedApproval| {
        let lines = output::fields([
            ("call", it.call_id.to_string()),
            ("approved", format!("by {} at {}", output::or_blank(it.by.as_ref()), output::time(it.at))),
            ("signed with", it.fingerprint.clone().unwrap_or_else(|| "no key".into())),
            ("PROBLEM", output::or_blank(it.problem.as_ref())),
            ("statement", output::or_blank(it.statement.as_deref().map(str::trim_end))),
            ("its part", output::or_blank(it.part.as_deref().map(str::trim_end))),
        ]);
        lines + "\n"
    };
    Ok(approvals.iter().try_for_each(|approval| out.show(approval, in_words))?)
}

/// The exact bytes, unless to a terminal.
fn write_out(bytes: &[u8]) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return output::bytes(bytes);
    }
    let text = String::from_utf8_lossy(bytes);
    let lines = text.split('\n').map(|line| line.split('\t').map(visible).collect::<Vec<_>>().join("\t"));
    output::bytes(lines.collect::<Vec<_>>().join("\n").as_bytes())
}

fn unknown_gaps(record: &CallRecord) -> Option<String> {
    let offsets: Vec<_> = record.job.iter().flat_map(|job| &job.unknown_gaps).map(u64::to_string).collect();
    (!offsets.is_empty()).then(|| format!("output may be missing at byte {} of stdout", offsets.join(", ")))
}

fn step_line(row: &HistoryRow) -> String {
    format!("{}  {}", member_line(row), output::shortened(&row.command))
}

fn member_line(row: &HistoryRow) -> String {
    let [call, _, _, connection, outcome, decided_by, _] = cells(row).map(|cell| or_dash(&cell));
    format!("{call}  {connection}  {outcome}  decided by {decided_by}")
}

fn timeline(record: &CallRecord) -> String {
    let call = &record.call;
    let output =
        [("stdout", record.stdout_bytes), ("stderr", record.stderr_bytes)].into_iter().filter(|(_, bytes)| *bytes > 0);
    let output = output.map(|(stream, bytes)| match call.erased {
        Some(_) => format!("{bytes} bytes of {stream}, erased"),
        None => format!("{bytes} bytes (--{stream})"),
    });
    let approvals = call
        .approvals
        .iter()
        .map(|approval| format!("{} at {}{}", approval.by, output::time(approval.at), approval.circumstances()));
    let summary = fields([
        ("gateway", or_blank(call.gateway.as_ref())),
        ("call", format!("{} ({})", call.call_id, call.tool)),
        ("agent", format!("{}, session {} {}", call.agent, call.session_id, or_blank(call.session_label.as_ref()))),
        ("asked by", or_blank(call.requested_by.as_ref())),
        ("owner", or_blank(call.owner.as_ref())),
        ("work", or_blank(call.work_session_id.map(|id| format!("session {id}")))),
        ("ticket", or_blank(call.ticket.as_ref())),
        ("connection", or_blank(call.connection.as_ref())),
        ("tags", call.tags.join(", ")),
        ("account", or_blank(call.account.as_ref())),
        ("runs as", or_blank(call.run_as.as_ref())),
        ("directory", or_blank(call.cwd.as_ref())),
        ("command", call.command.clone()),
        ("does", or_blank(call.meaning.as_ref())),
        ("terminal", or_blank(call.terminal)),
        ("SSH client", or_blank(call.ssh_connection.map(|id| format!("connection {id}")))),
        ("resolved", or_blank(call.resolved_path.as_ref())),
        ("reverts", or_blank(call.reverts)),
        ("sudo", or_blank(call.sudo.map_or(Some("unknown"), |sudo| sudo.then_some("yes")))),
        ("secrets", call.secrets.join(", ")),
        ("reason", or_blank(call.reason.as_ref())),
        ("grounds", or_blank(record.why.as_ref())),
        ("decided by", or_blank(call.deciders())),
        ("approvals", approvals.collect::<Vec<_>>().join("\n")),
        ("outcome", call.outcome.clone()),
        ("job", or_blank(record.job.as_ref().map(super::job::summary))),
        match call.tool {
            Tool::RunPlan => ("steps", record.members.iter().map(step_line).collect::<Vec<_>>().join("\n")),
            _ => ("hosts", record.members.iter().map(member_line).collect::<Vec<_>>().join("\n")),
        },
        ("exit code", or_blank(call.exit_code)),
        (
            "dropped",
            or_blank(call.dropped_bytes.filter(|bytes| *bytes > 0).map(|bytes| format!("{bytes} bytes of output"))),
        ),
        ("gaps", or_blank(unknown_gaps(record))),
        ("bytes", or_blank(call.bytes)),
        ("sha256", or_blank(call.sha256)),
        ("error", or_blank(call.error.as_ref())),
        ("content", or_blank(call.erased.as_ref())),
        ("output", output.collect::<Vec<_>>().join(", ")),
        ("replaced", or_blank(record.revertible.then_some("kept (--before, --diff)"))),
    ]);
    let events = record.events.iter().map(|event| format!("\n{}", evidence::event_line(event, false)));
    format!("{summary}\n{}", events.collect::<String>())
}
