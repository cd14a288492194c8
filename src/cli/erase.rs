//! `erase`.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use sshledger_admin::{
    operator::{ErasedCall, MatchingCall},
    requests,
};

use super::{
    Context, input, output,
    output::{note, or_blank, visible},
    retention::{counted, list},
};

const BEYOND: &str = "Not reached: backups, bundles and exports made earlier, the agent's transcript, and the host.";

#[derive(clap::Args)]
pub struct Erase {
    /// A call or job, by its id or the start of it
    #[arg(required_unless_present = "matching", conflicts_with = "matching")]
    call: Option<String>,
    /// Erase every call that has a certain text, which comes from a prompt or standard input
    #[arg(long)]
    matching: bool,
    /// Erase the output, and keep the rest of each call
    #[arg(long)]
    output_only: bool,
    /// List the matching calls, and erase nothing
    #[arg(long, conflicts_with = "call")]
    dry_run: bool,
    /// Do not ask before the matching calls are erased
    #[arg(long, short)]
    yes: bool,
    /// Why; it stays in the log for good, so it must not repeat what is erased
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    reason: Option<String>,
}

impl Erase {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let Some(call) = self.call.clone() else { return self.matching(context) };
        let erased: ErasedCall = context.door.ask(self.request(vec![call]))?;
        let (id, what) = (erased.call_id, if self.output_only { "the output of the call" } else { "the call" });
        let message = match erased.bodies {
            0 if self.output_only => format!("The call {id} has no output to erase."),
            0 => format!("The call {id} was erased before."),
            bodies => format!("Erased {what} {id}: {bodies} bodies are gone from the log's files."),
        };
        context.out.done(&erased, &message)?;
        list(&erased.not_reached);
        note(BEYOND);
        Ok(())
    }

    fn request(&self, calls: Vec<String>) -> requests::Erase {
        requests::Erase { calls, reason: self.reason.clone().unwrap_or_default(), output_only: self.output_only }
    }

    fn matching(&self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let text = input::whole_secret("Text to find", door)?;
        let repeats_it = self.reason.as_ref().is_some_and(|reason| reason.contains(text.expose()));
        ensure!(!repeats_it, "the reason holds the text, and would keep it in the log for good. Give another");
        let found: Vec<MatchingCall> = door.list(requests::FindMatching(text))?;
        out.table(&found, "No call has that text.", ["CALL", "TIME", "AGENT", "CONNECTION", "TOOL", "FOUND IN"], row)?;
        if self.dry_run {
            return Ok(());
        }

        let due = found.iter().filter(|call| call.kept.is_none() && (call.in_output || !self.output_only));
        let due: Vec<String> = due.map(|call| call.call_id.to_string()).collect();
        if !due.is_empty() {
            let what = format!("{}{}", if self.output_only { "the output of " } else { "" }, counted(due.len()));
            ensure!(self.yes || io::stdin().is_terminal(), "nothing was erased. To erase {what}, add --yes");
            ensure!(self.yes || input::confirm(&format!("Erase {what}?"))?, "nothing was erased");
            let erased: Vec<ErasedCall> = door.list(self.request(due))?;
            note(&format!("Erased {what}."));
            list(erased.iter().flat_map(|call| &call.not_reached));
            note(BEYOND);
        }
        let why_left = |call: &MatchingCall| {
            let in_request = || format!("the call {} has it outside its output. Erase it whole", call.call_id);
            call.kept.clone().or((self.output_only && call.in_request).then(in_request))
        };
        let left: Vec<String> = found.iter().filter_map(why_left).collect();
        left.iter().for_each(|why| note(&visible(&format!("Left: {why}."))));
        ensure!(left.is_empty(), "the text is still in {}", counted(left.len()));
        Ok(())
    }
}

fn row(call: &MatchingCall) -> [String; 6] {
    let places = [call.in_request.then_some("request"), call.in_output.then_some("output")];
    [
        call.call_id.to_string(),
        output::time(call.requested_at),
        call.agent.clone(),
        or_blank(call.connection.as_ref()),
        call.tool.to_string(),
        places.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}
