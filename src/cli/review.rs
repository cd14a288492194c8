//! `review`.

use anyhow::{Context as _, ensure};
use sshledger_admin::{
    operator::SignedOff,
    requests::{self, inquiries},
};
use sshledger_events::Seq;
use sshledger_replay::{
    Exception, ExceptionKind,
    query::review::{ReviewEnd, ReviewRow},
};

use super::{
    Context,
    filter::Period,
    output,
    output::{Csv, note, or_blank, visible},
};
use crate::control::DoorError;

#[derive(clap::Args)]
pub struct Review {
    /// Record that you have reviewed them
    #[arg(long, requires = "note", conflicts_with_all = ["since", "until", "csv", "kind"])]
    sign_off: bool,
    /// What you found; it stays in the log for good
    #[arg(long, value_name = "TEXT", requires = "sign_off")]
    note: Option<String>,
    /// Sign off only what an earlier list had, which ends by naming this number [default: all, and list it]
    #[arg(long, value_name = "SEQ", requires = "sign_off")]
    through: Option<Seq>,
    /// Only exceptions of this kind, such as refusal or self-approval; may be repeated
    #[arg(long, value_delimiter = ',')]
    kind: Vec<ExceptionKind>,
    #[command(flatten)]
    csv: Csv,
    #[command(flatten, next_help_heading = "List a period's exceptions, reviewed or not")]
    period: Period,
}

impl Review {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        ensure!(!self.sign_off || context.door.bundle.is_none(), DoorError::NotForBundles);
        let through = match self.through {
            Some(through) => Some(through),
            None => self.list(context)?,
        };
        let Some(text) = self.note else { return Ok(()) };
        let request = requests::SignOff { note: text, through: through.context("the list had no end. Try again")? };
        let signed: SignedOff = context.door.ask(request)?;
        let message =
            format!("Signed off the events before {}. Exceptions among them: {}.", signed.through, signed.exceptions);
        context.out.done(&signed, &message)?;
        if signed.still_open > 0 {
            note("Your own break-glass stays open until someone else signs it off.");
        }
        Ok(())
    }

    /// Gives the end of the events that were looked at, unless it was a period.
    fn list(&self, Context { door, out }: &Context) -> anyhow::Result<Option<Seq>> {
        let (mut exceptions, mut ends) = (Vec::new(), Vec::new());
        for row in door.list(inquiries::Exceptions(self.period.filter()?))? {
            match row {
                ReviewRow::Exception(exception) => exceptions.push(*exception),
                ReviewRow::End(end) => ends.push(end),
            }
        }
        exceptions.retain(|exception| self.kind.is_empty() || self.kind.contains(&exception.kind));
        // With --json, the one row of a sign-off is its result.
        if !(self.sign_off && out.json) {
            let titles = ["TIME", "EXCEPTION", "BY", "CONNECTION", "CALL", "REVIEWED BY", "WHAT"];
            out.listing(self.csv, &exceptions, "There are no exceptions.", titles, cells)?;
        }
        let [ReviewEnd { through, last }] = &ends[..] else { return Ok(None) };
        if !self.sign_off && self.kind.is_empty() && door.bundle.is_none() {
            let last = last.as_ref().map(|(by, at)| format!("The last review was by {by}, at {}. ", output::time(*at)));
            let next = format!("To sign these off: sshledger review --sign-off --through {through} --note TEXT");
            note(&visible(&(or_blank(last) + &next)));
        }
        Ok(Some(*through))
    }
}

fn cells(exception: &Exception) -> (Option<String>, [String; 7]) {
    let Exception { gateway, kind, at, by, connection, call_id, what, reviewed_by, .. } = exception.clone();
    let [by, connection, reviewed_by] = [by, connection, reviewed_by].map(or_blank);
    (gateway, [output::time(at), kind.words().into(), by, connection, or_blank(call_id), reviewed_by, what])
}
