//! `break-glass`.

use std::time::Duration;

use sshledger_admin::{human, operator::BreakGlassView, requests};

use super::{Context, output};

#[derive(clap::Args)]
pub struct BreakGlass {
    /// Why; it is announced, and stays in the log for good
    #[arg(long, value_name = "TEXT", required_unless_present = "end")]
    reason: Option<String>,
    /// For how long, up to 1h [default: 15m]
    #[arg(long = "for", value_name = "DURATION", value_parser = human::duration)]
    length: Option<Duration>,
    /// End your own now, or as an admin, this person's
    #[arg(long, value_name = "NAME", conflicts_with_all = ["reason", "length"])]
    end: Option<Option<String>>,
}

impl BreakGlass {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        if let Some(person) = self.end {
            let ended: BreakGlassView = door.ask(requests::EndBreakGlass(person))?;
            return Ok(out.done(&ended, &format!("The break-glass of {} has ended.", ended.by))?);
        }
        let request = requests::OpenBreakGlass { reason: self.reason.unwrap_or_default(), length: self.length };
        let opened: BreakGlassView = door.ask(request)?;
        let until = output::time(opened.expires_at);
        Ok(out.done(
            &opened,
            &format!(
                "Until {until}, {} needs no second person. This is an open finding until someone else reviews it.",
                opened.by
            ),
        )?)
    }
}
