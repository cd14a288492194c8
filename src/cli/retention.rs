//! `hold` and `expire`.

use sshledger_admin::{
    operator::{HoldSpec, HoldView, Leftover},
    requests,
};
use sshledger_events::Time;

use super::{
    Context, output,
    output::{note, or_blank, visible},
    when,
};

#[derive(clap::Subcommand)]
pub enum HoldCommand {
    /// Keep the calls that match all that is given, also those still to come
    #[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
    Add {
        /// A call or job, by its id or the start of it
        #[arg(long, group = "scope", value_name = "ID")]
        call: Option<String>,
        /// Keep the calls on this connection
        #[arg(long, group = "scope", value_name = "NAME")]
        connection: Option<String>,
        /// A time, a date, or an age such as 30d
        #[arg(long, group = "scope", value_name = "WHEN", value_parser = when::past)]
        since: Option<Time>,
        /// Up to this time, and not at it; a span such as 30d counts on from now
        #[arg(long, group = "scope", value_name = "WHEN", value_parser = when::future)]
        until: Option<Time>,
        /// Why; it stays in the log for good
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// List the holds in force
    List,
    /// Lift a hold; what it alone kept goes with the next expiry
    Release {
        /// The hold's id, or the start of it
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Expire {
    /// Count what is due, and erase nothing
    #[arg(long)]
    dry_run: bool,
    /// Confirm that the clock is right, so that the time by which it jumped counts
    #[arg(long)]
    trust_clock: bool,
}

impl HoldCommand {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add { call, connection, since, until, reason } => {
                let hold: HoldView =
                    door.ask(requests::AddHold(HoldSpec { call, connection, since, until, reason }))?;
                out.done(
                    &hold,
                    &format!("The hold {} keeps {}. It covers {} so far.", hold.id, scope(&hold), counted(hold.calls)),
                )?;
            }
            Self::List => {
                let titles = ["HOLD", "CALL", "CONNECTION", "SINCE", "UNTIL", "COVERS", "BY", "REASON"];
                out.table(&door.list(requests::ListHolds)?, "There are no holds.", titles, |hold: &HoldView| {
                    let [since, until] = [hold.since, hold.until].map(|time| or_blank(time.map(output::time)));
                    let (call, connection) = (or_blank(hold.call_id), or_blank(hold.connection.as_ref()));
                    [
                        hold.id.to_string(),
                        call,
                        connection,
                        since,
                        until,
                        counted(hold.calls),
                        hold.by.clone(),
                        hold.reason.clone(),
                    ]
                })?;
            }
            Self::Release { id } => {
                let hold: HoldView = door.ask(requests::ReleaseHold(id))?;
                out.done(&hold, &format!("Released the hold {} on {}.", hold.id, scope(&hold)))?;
            }
        }
        Ok(())
    }
}

pub(super) fn counted(calls: usize) -> String {
    format!("{calls} {}", if calls == 1 { "call" } else { "calls" })
}

fn scope(hold: &HoldView) -> String {
    let parts = [
        Some(hold.call_id.map_or("all calls".into(), |call| format!("the call {call}"))),
        hold.connection.as_ref().map(|name| format!("on {name}")),
        hold.since.map(|since| format!("from {}", output::time(since))),
        hold.until.map(|until| format!("before {}", output::time(until))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

impl Expire {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let trusts_clock = self.trust_clock;
        let view = if self.dry_run {
            door.ask(requests::PreviewExpiry { trusts_clock })
        } else {
            door.ask(requests::Expire { trusts_clock })
        }?;
        let (verb, expired) = (if self.dry_run { "Would erase" } else { "Erased" }, &view.expired);
        let message = format!(
            "{verb} {} calls, and the output of {} more. Holds keep {} that are due.",
            expired.calls, expired.outputs, expired.held
        );
        out.done(&view, &message)?;
        for outlet in &expired.lagging {
            note(&format!("Warning: {} calls that are due are kept, because the {outlet} lags.", expired.waiting));
        }
        if let Some(doubt) = &view.doubt {
            note(&format!(
                "Warning: {doubt}. Until then it keeps {} that the clock makes due.",
                counted(expired.doubted)
            ));
        }
        list(&view.not_reached);
        Ok(())
    }
}

pub(super) fn list<'a>(copies: impl IntoIterator<Item = &'a Leftover>) {
    let mut told = Vec::new();
    for copy in copies {
        if told.contains(&copy) {
            continue;
        }
        told.push(copy);
        note(&visible(&copy.message()));
    }
}
