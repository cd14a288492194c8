//! `report`.

mod chart;
mod page;
mod tables;

use std::{io, io::IsTerminal, path::PathBuf};

use anyhow::bail;
use sshledger_admin::requests::inquiries;
use sshledger_events::Time;
use sshledger_replay::query::audit::Lists;

use super::{
    Context, Usage,
    destination::Destination,
    evidence::Known,
    filter::Which,
    output,
    output::{note, visible},
};

/// Of each list on the page. JSON has them all.
const LISTED: usize = 500;

#[derive(clap::Args)]
pub struct Report {
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    which: Which,
}

impl Report {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let filter = self.which.filter()?;
        if self.output.is_none() && !out.json && io::stdout().is_terminal() {
            bail!(Usage("the report is an HTML page. Name a file for it, such as --output report.html".into()));
        }
        let mut page = Destination::open(self.output.as_deref(), door)?;
        let (mut audits, mut lists, most) = (Vec::new(), Lists::default(), if out.json { usize::MAX } else { LISTED });
        door.stream(inquiries::Report { filter, outside: self.known.read(door)? }, |row| {
            audits.extend(lists.add(row, most));
            Ok(())
        })?;
        if let Some(path) = self.output.as_ref().filter(|_| page.is_file()) {
            page.write(page::page(&audits).0.as_bytes())?;
            page.finish()?;
            note(&visible(&format!("Wrote {}", path.display())));
        } else if !out.json {
            output::line(&page::page(&audits).0)?;
        }
        if out.json {
            audits.iter().try_for_each(output::json)?;
        }
        let damage = audits.into_iter().find_map(|audit| audit.verification.damage);
        damage.map_or(Ok(()), |damage| bail!("the log does not verify, and the report says so: {damage}"))
    }
}

fn moment(time: Time) -> String {
    time.timestamp().strftime("%F %T").to_string()
}

/// With a comma before every three digits.
fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

fn counted(count: u64, one: &str, several: &str) -> String {
    format!("{} {}", number(count), if count == 1 { one } else { several })
}
