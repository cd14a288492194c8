//! `grep`.

use anyhow::bail;
use sshledger_admin::requests::inquiries;
use sshledger_replay::query::grep::{GrepRow, Search};

use super::{
    Context, Reported,
    filter::Which,
    output,
    output::{note, or_blank, visible},
};

#[derive(clap::Args)]
pub struct Grep {
    /// A regular expression, tried on each line
    pattern: String,
    /// Match in any letter case
    #[arg(long, short)]
    ignore_case: bool,
    /// Take the pattern as plain text
    #[arg(long, short = 'F')]
    fixed_strings: bool,
    /// Read no output
    #[arg(long)]
    commands_only: bool,
    #[command(flatten)]
    which: Which,
}

impl Grep {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let Self { pattern, ignore_case, fixed_strings: fixed, commands_only, which } = self;
        let search = Search { pattern, fixed, ignore_case, commands_only, filter: which.filter()? };
        let (mut matches, mut erased, mut incomplete, mut latest) = (0u64, 0u64, 0u64, None);
        door.stream(inquiries::Grep(search), |row| {
            let found = match row {
                GrepRow::Match(found) => found,
                GrepRow::Erased => {
                    erased += 1;
                    return Ok(());
                }
                GrepRow::Incomplete(call) => {
                    (incomplete, latest) = (incomplete + 1, Some(call));
                    return Ok(());
                }
            };
            matches += 1;
            out.show(&found, |found| {
                let (time, place) = (output::time(found.requested_at), or_blank(found.connection.as_ref()));
                let text = found.text.replace('\t', " ");
                output::lead(&found.gateway)
                    + &visible(&format!("{}  {time}  {place}  {}:{}: {text}", found.call_id, found.source, found.line))
            })
        })?;
        if erased > 0 {
            note(&format!("Calls that were erased in whole or in part, and could not be searched: {erased}."));
        }
        if let Some(call) = latest {
            note(&format!(
                "Calls whose output or file was dropped or never stored, in whole or in part, and could not be searched: {incomplete}. The latest is {call}."
            ));
        }
        if matches == 0 {
            note("Nothing matches.");
            bail!(Reported);
        }
        Ok(())
    }
}
