//! `events`, `checkpoint`, `key` and `verify`.

use std::path::{Path, PathBuf};

use anyhow::bail;
use sshledger_admin::{operator::DAMAGE_ADVICE, requests::inquiries, text_file};
use sshledger_events::{Receipt, Time};
use sshledger_replay::{
    Verification,
    query::{CheckpointRow, EventRow, KeyRow, Outside, events::RawEventRow},
};

use super::{
    Context, Reported, bundle, output,
    output::{fields, or_blank, visible},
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
}

#[derive(clap::Args)]
pub struct Known {
    /// An earlier checkpoint, kept elsewhere, that the log must extend; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// A receipt from an agent's transcript that the log must extend; may be repeated
    #[arg(long)]
    receipt: Vec<Receipt>,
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
        let (outside, mut all_hold) = (self.known.read(door)?, true);
        let has_outside = outside.key.is_some() || !outside.checkpoints.is_empty() || !outside.receipts.is_empty();
        door.stream(inquiries::Verify(outside), |found: Verification| {
            all_hold &= found.ok;
            out.show(&found, verdict)
        })?;
        if !all_hold && !has_outside && door.bundle.is_none() && !out.json {
            output::note(&format!("{DAMAGE_ADVICE}."));
        }
        if all_hold { Ok(()) } else { bail!(Reported) }
    }
}

impl Known {
    pub(super) fn read(self, door: &Door) -> anyhow::Result<Outside> {
        let checkpoints = self.checkpoint.iter().map(|file| note_in(file)).collect::<Result<_, _>>()?;
        let receipts = self.receipt.iter().map(ToString::to_string).collect();
        Ok(Outside { key: door.examination.key.clone(), checkpoints, receipts })
    }
}

/// A note that was pasted or mailed may have gained spaces and blank lines, which no note of ours has.
pub(super) fn note_in(file: &Path) -> anyhow::Result<String> {
    Ok(text_file(file)?.trim().lines().map(|line| format!("{}\n", line.trim())).collect())
}

fn verdict(found: &Verification) -> String {
    let count = |number: u64, what: &str| or_blank((number > 0).then(|| format!("{number} {what}")));
    let origins = found.epochs.iter().map(|epoch| match &epoch.cause {
        Some(cause) => format!("{} (from event {}, after {cause})", epoch.origin, epoch.first),
        None => epoch.origin.clone(),
    });
    let mut lines = vec![
        ("gateway", or_blank(found.gateway.as_ref())),
        ("origin", origins.collect::<Vec<_>>().join("\n")),
        ("LOST", count(found.lost_events, "events or bodies, or more, as a later epoch records")),
    ];
    if let Some(damage) = &found.damage {
        lines.extend([
            ("damage", damage.clone()),
            ("first at", or_blank(found.first_damaged_seq.map(|seq| format!("event {seq}")))),
        ]);
        return format!("NOT VERIFIED\n{}", fields(lines));
    }
    lines.extend(found.bundle.iter().flat_map(bundle::contents));
    lines.extend(found.archive.iter().flat_map(|held| {
        [
            ("archived", format!("up to {}, in {} segments", output::time(held.ends_at), held.segments)),
            ("still held", count(held.erased_but_held, "bodies that were erased after they had been archived")),
            ("expired", count(held.expired_objects, "objects are gone that held only erased bodies")),
        ]
    }));
    let unsigned = found.bundle.is_none().then_some(found.unsigned_events);
    lines.extend([
        ("events", format!("{} intact", found.events)),
        ("erased", count(found.erased_bodies, "bodies, each by a recorded erasure")),
        ("unsigned", or_blank(unsigned.map(|count| format!("{count} events follow the newest checkpoint")))),
        (
            "key",
            if found.key_given {
                "the given one"
            } else {
                "the log's own; give --key to check it against one that you hold"
            }
            .into(),
        ),
        (
            "outside",
            match found.outside_records {
                0 => "nothing; give --checkpoint or --receipt to rule out a rollback".into(),
                records => format!("the log extends the {records} given"),
            },
        ),
    ]);
    format!("Verified\n{}", fields(lines))
}
