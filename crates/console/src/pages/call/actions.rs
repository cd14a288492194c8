//! What a person can do to a call: stop it, revert it, hold it and erase it.

use maud::{Markup, html};
use sshledger_admin::{
    operator::{ErasedCall, HoldView, Leftover, Reverted, Stopped},
    requests,
};
use sshledger_events::{Status, Tool};
use sshledger_identity::Permission;
use sshledger_replay::{HistoryRow, query::show::CallRecord};

use crate::{
    Problem, SignedIn,
    pages::{
        fields::Fields,
        jobs,
        parts::{Action, hidden, input},
        reply::{Outcome, Reply},
        text,
    },
};

pub const STOP: Action = Action { label: "Stop", path: "/stop", confirm: Some("Stop this call?") };
const STOP_ALL: Action = Action {
    label: "Stop all",
    path: STOP.path,
    confirm: Some("Stop this everywhere? What has not started will not run."),
};
const STOP_PART: Action = Action {
    label: STOP.label,
    path: STOP.path,
    confirm: Some(
        "Stop this call? It is one of several. Stopping any step ends its plan, which may leave it half done, and stopping a host in its turn ends the rollout.",
    ),
};
pub const REVERT: Action = Action {
    label: "Revert",
    path: "/call/revert",
    confirm: Some("Put back what this call replaced? It is refused if the file has changed since."),
};
pub const ERASE_PATH: &str = "/call/erase";

pub fn stop_button(who: &SignedIn, row: &HistoryRow) -> Markup {
    let action = match row.tool {
        Tool::StartJob if row.job_is_open => jobs::CANCEL,
        Tool::ExecuteCommandMultiServer | Tool::RunPlan => STOP_ALL,
        _ if row.group.is_some() => STOP_PART,
        _ => STOP,
    };
    html! { @if row.is_open() && who.operator.may(Permission::Decide) { (action.on(row.call_id, &subject(row))) } }
}

fn subject(row: &HistoryRow) -> String {
    row.connection
        .as_ref()
        .map_or_else(|| row.command.clone(), |connection| format!("On {connection}: {}", row.command))
}

pub fn revert_button(who: &SignedIn, CallRecord { call, revertible, .. }: &CallRecord) -> Markup {
    html! { @if *revertible && call.status == Status::Done && who.operator.may(Permission::Decide) { (REVERT.on(call.call_id, &subject(call))) } }
}

pub async fn retention(who: &SignedIn, CallRecord { call, members, .. }: &CallRecord) -> Result<Markup, Problem> {
    if !who.operator.may(Permission::Audit) || call.is_erased() {
        return Ok(html! {});
    }
    let holds: Vec<HoldView> = who.list(requests::HoldsOn(call.call_id.to_string())).await?;
    let changes = who.operator.may(Permission::Administer);
    let calls = match members.len() {
        0 => "this call".into(),
        count => format!("this call and the {count} that are part of it"),
    };
    let question =
        |what: &str| format!("Erase {what} {calls}? Files can then not be reverted, and this cannot be undone.");
    let reason = || input("Reason, which stays in the log for good", "reason", "").required();
    Ok(html! {
        section #retention {
            h2 { "Retention" }
            @for hold in &holds {
                p.notice { "Held by " (text::name(&hold.by)) ": " (text::line(&hold.reason)) " " a href="/evidence#holds" { "Holds" } }
            }
            @if holds.is_empty() { p.muted { "No hold covers this call." } }
            @if changes {
                details #hold data-keep {
                    summary { "Hold this call" }
                    form.panel method="post" action="/holds/add" data-send="reset" { (hidden("call", call.call_id)) (reason()) button.primary { "Place the hold" } }
                }
            }
            @if changes && holds.is_empty() && !call.is_open() {
                details #erase data-keep {
                    summary { "Erase this call" }
                    form.panel method="post" action=(ERASE_PATH) data-send {
                        (hidden("id", call.call_id))
                        (reason())
                        div.row {
                            button.danger name="output-only" value="yes" data-confirm=(question("the output of")) { "Erase only the output" }
                            button.danger data-confirm=(question("all content of")) { "Erase" }
                        }
                    }
                }
            }
        }
    })
}

pub async fn stop(who: SignedIn, fields: Fields) -> Outcome {
    let stopped: Stopped = who.ask(requests::Stop(fields.text("id"))).await?;
    let is_stopped = stopped.status == Status::Cancelled && !stopped.may_still_run;
    Ok(if is_stopped { Reply::Done(stopped.message()) } else { Reply::Partly(stopped.message()) })
}

/// Leads to the revert's own call, which shows its outcome or its card.
pub async fn revert(who: SignedIn, fields: Fields) -> Outcome {
    let reverted: Reverted = who.ask(requests::Revert { call: fields.text("id"), reason: None }).await?;
    Ok(Reply::Go(format!("/calls/{}", reverted.call_id)))
}

pub async fn erase(who: SignedIn, fields: Fields) -> Outcome {
    let (calls, reason, output_only) = (vec![fields.text("id")], fields.text("reason"), fields.has("output-only"));
    let erased: ErasedCall = who.ask(requests::Erase { calls, reason, output_only }).await?;
    let done = if output_only { "Erased the output." } else { "Erased." };
    let left: Vec<String> = erased.not_reached.iter().map(Leftover::message).collect();
    Ok(match erased.bodies {
        0 => Reply::Done("Nothing was left to erase.".into()),
        _ if left.is_empty() => Reply::Done(done.into()),
        _ => Reply::Partly(format!("{done} {}", left.join(" "))),
    })
}
