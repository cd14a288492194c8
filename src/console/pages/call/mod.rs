//! One call: its request, the grounds of its decision, its output, its timeline and its proof.

mod download;
pub mod output;
mod paint;
pub mod timeline;

use std::time::Duration;

use axum::{
    extract::Path,
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_events::{Decided, Kind, Request, Status};

use super::{
    Problem, Routes, Section, SignedIn,
    fields::Fields,
    framed, jobs,
    live::card::card,
    parts::{self, Action, code, fact},
    reply::{Outcome, Reply},
    text,
};
use crate::{
    address::address,
    control::Operation,
    forensics::{CallRecord, CheckpointRow, Inquiry, KeyRow},
    gateway::operator::{PendingCall, Permission, Stopped},
};

pub const STOP: Action = Action { label: "Stop", path: "/stop", confirm: None };

pub fn routes() -> Routes {
    Routes::new()
        .route("/calls/{id}", get(show))
        .route("/calls/{id}/output", get(output::stretch))
        .route("/calls/{id}/download/{what}", get(download::download))
        .route(STOP.path, post(stop))
}

/// In full, however long: what is cut off is what an approver would miss.
pub fn command(command: &str) -> Markup {
    let lines = command.lines().count();
    html! { pre.command.long[command.len() > 80 || lines > 3].vast[command.len() > 600 || lines > 10] { (text::lines(command)) } }
}

async fn show(who: SignedIn, Path(id): Path<String>) -> Response {
    framed(&who, Section::History, "Call", content(&who, id).await)
}

async fn content(who: &SignedIn, id: String) -> Result<Markup, Problem> {
    let record: CallRecord = who.ask(Inquiry::Show { call: id }).await?;
    let (call, decides) = (&record.call, who.operator.may(Permission::Decide));
    let waiting = match call.status {
        Status::AwaitingApproval | Status::Scheduled => {
            who.list::<PendingCall>(Operation::ShowPending(call.call_id)).await?.pop()
        }
        _ => None,
    };
    let has_output = record.stdout_bytes + record.stderr_bytes > 0;
    let job = record.job.as_ref();
    let may_get_output = call.status == Status::Running || job.is_some_and(|job| !job.state.has_ended());
    Ok(html! {
        div #call .stack.roomy data-live {
            div.heading {
                div.row { h1 { "Call " span.mono { (call.call_id) } } (parts::status(call)) }
                @if decides && !call.status.is_final() && waiting.is_none() { (STOP.on(call.call_id)) }
                @if let Some(job) = job { (jobs::cancel_button(who, job)) }
            }
            div #waiting { @if let Some(waiting) = &waiting { (card(waiting, &who.operator)) } }
            @if waiting.is_none() { (summary(&record)) }
            @if call.erased.is_none() && (has_output || may_get_output) {
                section #output { (output::whole(&record)) }
            }
            div.columns {
                section { h2 { "Timeline" } (timeline::timeline(&record.events)) }
                section { h2 { "Proof" } (proof(who, &record).await?) }
            }
        }
    })
}

fn summary(record: &CallRecord) -> Markup {
    let call = &record.call;
    let request: Option<Request> = timeline::body_of(&record.events, Kind::Requested);
    let target = timeline::body_of::<Decided>(&record.events, Kind::Decided).map(|decided| decided.target);
    let (action, client) = request.map(|request| (request.action, request.client)).unzip();
    let shell = action.as_ref().and_then(|action| action.command());
    let session = call.session_label.as_deref().map_or_else(|| html! { (call.session_id) }, text::line);
    html! {
        div.panel {
            @if let Some(erased) = &call.erased { p.notice.warn { (text::sentence(&erased.to_string())) } }
            @if call.sudo { p { (parts::tag("danger", "sudo")) } }
            @if !call.command.is_empty() { (command(&call.command)) }
            @if let Some(reason) = &call.reason { p.reason { span.muted { "Its reason: " } (text::line(reason)) } }
            @if let Some(error) = &call.error { p class={ "notice " (parts::tone(call.status)) } { (text::prose(error)) } }
            @if let Some(input) = action.as_ref().and_then(|action| action.input()) { (text::listing("Input", input, false)) }
            @if let Some(script) = action.as_ref().and_then(|action| action.script()) { (text::listing("The script", &script.content, false)) }
            div.columns {
                dl.facts {
                    (fact("Agent", Some(html! {
                        (call.agent)
                        @if let Some(client) = &client {
                            span.muted { " from " (text::line(&client.address)) @if let Some(name) = &client.name { ", as " (text::line(name)) } }
                        }
                    })))
                    (fact("Session", Some(html! { a href={ "/history?session=" (call.session_id) } { (session) } })))
                    (fact("Connection", call.connection.as_deref().map(|name| html! {
                        (text::short(name))
                        @if let Some(target) = &target { " " span.muted.mono { (text::line(&address(&target.user, &target.host, target.port))) } }
                    })))
                    (fact("Tool", Some(code(call.tool.name()))))
                    (fact("Directory", shell.and_then(|shell| shell.cwd.as_deref()).map(code)))
                    (fact("Variables", shell.filter(|shell| !shell.env.is_empty()).map(|shell| code(&shell.env.join(" ")))))
                }
                dl.facts {
                    (fact("Requested", Some(parts::time(call.requested_at))))
                    (fact("First approval", call.first_approver.as_deref().map(text::line)))
                    (fact("Decided by", call.decided_by.as_deref().map(text::line)))
                    (fact("Grounds", record.why.as_deref().map(text::prose)))
                    (fact("Exit code", call.exit_code.map(|code| html! { (code) })))
                    (fact("Took", call.duration_ms.map(|ms| html! { (parts::span(Duration::from_millis(ms))) })))
                    (fact("Size", call.bytes.map(|bytes| html! { (parts::size(bytes)) })))
                    (fact("SHA-256", call.sha256.map(|digest| code(&digest.to_string()))))
                    (fact("Job", record.job.as_ref().map(|job| html! { (jobs::state(job)) " " span.muted.mono { (job.job_id) } })))
                }
            }
        }
    }
}

async fn proof(who: &SignedIn, record: &CallRecord) -> Result<Markup, Problem> {
    let checkpoint: CheckpointRow = who.ask(Inquiry::Checkpoint).await?;
    let key: KeyRow = who.ask(Inquiry::Key).await?;
    let (id, events) = (record.call.call_id, &record.events);
    Ok(html! {
        div.panel {
            dl.facts {
                (fact("Events", events.first().zip(events.last()).map(|(first, last)| html! {
                    (events.len()) " in the log, from number " (first.seq) " to " (last.seq)
                })))
                (fact("Checkpoint", Some(code(&checkpoint.receipt))))
                (fact("Verifier key", Some(code(&key.key))))
            }
            @if who.operator.may(Permission::Audit) {
                p { "A bundle holds these events with their proofs and a signed checkpoint. Anyone can check it:" }
                pre.block { "sshledger verify --from " (id) ".bundle --key '" (text::line(&key.key)) "'" }
                p { a.button href={ "/calls/" (id) "/download/bundle" } { "Download the bundle" } }
            } @else {
                p.muted { "An admin or an auditor can download this call as a bundle that anyone can check." }
            }
        }
    })
}

async fn stop(who: SignedIn, fields: Fields) -> Outcome {
    Ok(Reply::Done(who.ask::<Stopped>(Operation::Stop(fields.text("id"))).await?.message()))
}
