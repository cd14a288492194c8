//! `events`, `checkpoint`, `key` and `verify`.

use std::path::{Path, PathBuf};

use anyhow::bail;
use sshledger_admin::{operator::DAMAGE_ADVICE, requests::inquiries, text_file};
use sshledger_events::{Receipt, Time};
use sshledger_replay::{
    Verification,
    query::{CheckpointRow, EventRow, KeyRow, Outside, events::RawEventRow},
};

use sshledger_signing::AllowedSigners;

use super::{
    Context, Reported, output,
    output::{or_blank, visible},
    verdict::{Verdict, check_signers},
    when,
    witnessed::Witnessed,
};
use crate::control::Door;

#[derive(clap::Args)]
pub struct Events {
    /// The stored bytes as JSON lines: seq, and header, salt and body in base64
    #[arg(long)]
    raw: bool,
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    known: Known,
    /// An allowed_signers file that you keep; every approval that none of its keys made is named
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Hold only the approvals from this time on against the signers
    #[arg(long, value_name = "WHEN", requires = "signers", value_parser = when::past)]
    since: Option<Time>,
}

#[derive(clap::Args)]
pub struct Known {
    /// An earlier checkpoint, kept elsewhere, that the log must extend; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// A receipt from an agent's transcript that the log must extend; may be repeated
    #[arg(long)]
    receipt: Vec<Receipt>,
    #[command(flatten)]
    witnessed: Witnessed,
}

impl Events {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        if self.raw {
            return Ok(door.stream(inquiries::RawEvents, |row: RawEventRow| output::json(&row))?);
        }
        Ok(door.stream(inquiries::Events, |row: EventRow| out.show(&row, |row| event_line(row, true)))?)
    }
}

pub fn event_line(event: &EventRow, with_call: bool) -> String {
    let call = event.call_id.or(event.parent_id).filter(|_| with_call).map(|call| format!("{call} "));
    let content = match (event.bytes, &event.body) {
        (Some(bytes), _) => format!("{bytes} bytes"),
        (None, serde_json::Value::Null) => "(no body)".into(),
        (None, body) => visible(&body.to_string()),
    };
    let gateway = output::lead(&event.gateway);
    format!("{gateway}{:>6}  {}  {:<18} {}{content}", event.seq, precise(event.time), event.kind, or_blank(call))
}

/// To the microsecond, in the user's zone.
fn precise(time: Time) -> String {
    let offset = jiff::tz::TimeZone::system().to_offset(time.timestamp());
    if offset.is_zero() { time.to_string() } else { format!("{:.6}", time.timestamp().display_with_offset(offset)) }
}

pub(super) fn checkpoint(Context { door, out }: &Context) -> anyhow::Result<()> {
    let lines = |row: &CheckpointRow| row.checkpoint.lines().map(visible).collect::<Vec<_>>().join("\n");
    Ok(door.stream(inquiries::Checkpoint, |row| out.show(&row, lines))?)
}

pub(super) fn key(Context { door, out }: &Context) -> anyhow::Result<()> {
    Ok(door.stream(inquiries::Key, |row: KeyRow| out.show(&row, |row| visible(&row.key)))?)
}

impl Verify {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let signers = self.signers.as_deref().map(text_file).transpose()?;
        signers.as_deref().map(str::parse::<AllowedSigners>).transpose()?;
        let outside = self.known.read(door)?;
        let has_outside = outside.key.is_some()
            || outside.quorum.is_some()
            || !outside.checkpoints.is_empty()
            || !outside.receipts.is_empty();
        let mut logs: Vec<Verification> = Vec::new();
        let verified = door.stream(inquiries::Verify(outside), |found| {
            logs.push(found);
            Ok(())
        });
        let is_intact = verified.is_ok() && logs.iter().all(|found| found.ok);
        let approvals =
            signers.filter(|_| is_intact).map(|signers| check_signers(door, signers, self.since)).transpose()?;
        let mut all_hold = true;
        for (index, found) in logs.into_iter().enumerate() {
            let verdict = Verdict::new(found, approvals.as_ref().and_then(|each| each.get(index)));
            all_hold &= verdict.found.ok;
            out.show(&verdict, Verdict::in_words)?;
        }
        verified?;
        if !is_intact && !has_outside && door.bundle.is_none() && !out.json {
            output::note(&format!("{DAMAGE_ADVICE}."));
        }
        if all_hold { Ok(()) } else { bail!(Reported) }
    }
}

impl Known {
    pub(super) fn read(self, door: &Door) -> anyhow::Result<Outside> {
        let checkpoints = self.checkpoint.iter().map(|file| note_in(file)).collect::<Result<_, _>>()?;
        let receipts = self.receipt.iter().map(ToString::to_string).collect();
        let mut outside = Outside { key: door.examination.key.clone(), checkpoints, receipts, quorum: None };
        self.witnessed.add_to(&mut outside, door)?;
        Ok(outside)
    }
}

/// A note that was pasted or mailed may have gained spaces and blank lines, which no note of ours has.
pub(super) fn note_in(file: &Path) -> anyhow::Result<String> {
    Ok(text_file(file)?.trim().lines().map(|line| format!("{}\n", line.trim())).collect())
}
