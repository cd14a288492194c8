//! `bundle`.

use std::{io, io::IsTerminal, path::PathBuf};

use anyhow::{Context as _, bail};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use sshledger_admin::requests::inquiries;
use sshledger_replay::{
    Contents, Filter,
    query::bundle::{BundleOrder, BundleRow},
};

use super::{
    Context, Usage,
    destination::Destination,
    evidence::Known,
    filter::Period,
    output,
    output::{fields, note, or_blank, visible},
};

#[derive(clap::Args)]
#[command(
    after_help = "With no --call, --connection or period, the bundle holds the whole log. A bundle that is made \
    with --receipt or --checkpoint can be verified against them later."
)]
pub struct Bundle {
    /// A call's id, or the start of it; may be repeated
    #[arg(long, value_name = "ID", conflicts_with_all = ["connection", "since", "until"])]
    call: Vec<String>,
    /// Only what happened on this connection; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    connection: Vec<String>,
    #[command(flatten)]
    period: Period,
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    known: Known,
}

impl Bundle {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let Filter { since, until, .. } = self.period.filter()?;
        let order = BundleOrder {
            calls: self.call,
            connections: self.connection,
            since,
            until,
            outside: self.known.read(door)?,
        };
        let (mut file, mut done) = (Destination::open(Some(&self.output), door)?, None);
        let to_file = file.is_file();
        if !to_file && io::stdout().is_terminal() {
            bail!(Usage("a bundle is not text. Name a file with --output, or pipe it".into()));
        }
        door.stream(inquiries::Bundle(order), |row| match row {
            BundleRow::Piece(piece) => file.write(&BASE64.decode(piece).map_err(io::Error::other)?),
            BundleRow::Done(verification) => {
                done = Some(verification);
                Ok(())
            }
        })?;
        let done = done.context("the bundle was not finished")?;
        file.finish()?;
        let name = visible(&self.output.display().to_string());
        let key = visible(&or_blank(done.epochs.last().map(|epoch| &epoch.key)));
        let contents = fields(done.bundle.iter().flat_map(contents));
        note(&format!(
            "Wrote {name}\n{contents}\nCheck it anywhere with: sshledger verify --from {name} --key '{key}'"
        ));
        Ok(if out.json && to_file { output::json(&done) } else { Ok(()) }?)
    }
}

pub(super) fn contents(contents: &Contents) -> [(&'static str, String); 4] {
    let Contents { calls, open_chains, context_events, other_headers, .. } = contents;
    [
        ("complete", claim(contents)),
        ("calls", calls.to_string()),
        ("still open", or_blank((*open_chains > 0).then(|| format!("{open_chains}, at {}", contents.ends_at)))),
        ("context", format!("{context_events} events that belong to no call; {other_headers} headers without content")),
    ]
}

/// What the bundle is proved to hold in full.
pub(super) fn claim(Contents { selection, connection_names, ends_at, .. }: &Contents) -> String {
    if !selection.calls.is_empty() {
        let calls: Vec<_> = selection.calls.iter().map(ToString::to_string).collect();
        return format!("every event of call {}", calls.join(", "));
    }
    let named = selection.connections.iter().map(|id| match connection_names.get(id) {
        Some(name) => format!("{name} ({id})"),
        None => id.to_string(),
    });
    let place = Some(named.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
    let since = selection.since.map_or("the log's start".into(), |since| since.to_string());
    let until = match selection.until.filter(|until| until <= ends_at) {
        Some(until) => until.to_string(),
        None => format!("the checkpoint's last event, at {ends_at}"),
    };
    format!("every event {}from {since} up to {until}", or_blank(place.map(|names| format!("on {names} "))))
}
