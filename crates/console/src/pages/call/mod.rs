//! One call: its request, the grounds of its decision, its output, its timeline and its proof.

mod download;
pub mod output;
mod paint;
pub mod timeline;

use super::Problem;
use super::Routes;
use super::Section;
use super::SignedIn;
use super::fields::Fields;
use super::framed;
use super::jobs;
use super::live::card::card;
use super::parts;
use super::parts::Action;
use super::parts::code;
use super::parts::fact;
use super::reply::Outcome;
use super::reply::Reply;
use super::text;
use axum::extract::Path;
use axum::response::Response;
use axum::routing::get;
use axum::routing::post;
use maud::Markup;
use maud::html;
use sshledger_admin::operator::PendingCall;
use sshledger_admin::operator::Stopped;
use sshledger_admin::requests;
use sshledger_admin::requests::inquiries;
use sshledger_events::Kind;
use sshledger_events::Request;
use sshledger_events::Status;
use sshledger_identity::Permission;
use sshledger_replay::query::CheckpointRow;
use sshledger_replay::query::KeyRow;
use sshledger_replay::query::show::CallRecord;
use std::time::Duration;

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
    let record: CallRecord = who.ask(inquiries::Show { call: id }).await?;
    let (call, decides) = (&record.call, who.operator.may(Permission::Decide));
    let waiting = match call.status {
        Status::AwaitingApproval | Status::Scheduled => {
            who.list::<PendingCall>(requests::ShowPending(call.call_id)).await?.pop()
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
    let (action, client) = request.map(|request| (request.action, request.client)).unzip();
    let shell = action.as_ref().and_then(|action| action.command());
    let session = call.session_label.as_deref().map_or_else(|| html! { (call.session_id) }, text::line);
    html! {
        div.panel {
            @if let Some(erased) = &call.erased { p.notice.warn { (text::sentence(&erased.to_string())) } }
            @if call.uses_sudo() { p { (parts::tag("danger", "sudo")) } }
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
                    (fact("Asked by", call.requested_by.as_deref().map(text::line)))
                    (fact("Owner", call.owner.as_deref().map(text::line)))
                    (fact("Session", Some(html! { a href={ "/history?session=" (call.session_id) } { (session) } })))
                    (fact("Connection", call.connection.as_deref().map(|name| html! {
                        (text::short(name))
                        @if let Some(account) = &call.account { " " span.muted.mono { (text::line(account)) } }
                    })))
                    (fact("Ticket", call.ticket.as_deref().map(text::line)))
                    (fact("Tool", Some(code(call.tool.name()))))
                    (fact("Runs as", call.run_as.as_deref().map(code)))
                    (fact("Directory", call.cwd.as_deref().map(code)))
                    (fact("Resolved path", call.resolved_path.as_deref().map(code)))
                    (fact("Reverts", call.reverts.map(|id| parts::call_link(id, html! { (id) }))))
                    (fact("Variables", shell.filter(|shell| !shell.env.is_empty()).map(|shell| code(&shell.env.join(" ")))))
                    (fact("Secrets", shell.filter(|shell| !shell.secrets.is_empty()).map(|shell| code(&shell.secret_uses().join(" ")))))
                }
                dl.facts {
                    (fact("Requested", Some(parts::time(call.requested_at))))
                    @for approval in &call.approvals {
                        (fact("Approval", Some(html! { (text::line(&approval.by)) ", " (parts::time(approval.at)) })))
                    }
                    (fact("Decided by", call.decided_by.as_deref().map(text::line)))
                    (fact("Grounds", record.why.as_deref().map(text::prose)))
                    @for host in &record.members {
                        (fact("Host", Some(html! {
                            a href={ "/calls/" (host.call_id) } { (text::name(host.connection.as_deref().unwrap_or_default())) }
                            " " (parts::status(host))
                        })))
                    }
                    (fact("Exit code", call.exit_code.map(|code| html! { (code) })))
                    (fact("Output dropped", call.dropped_bytes.filter(|bytes| *bytes > 0).map(|bytes| html! { (parts::size(bytes)) })))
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
    let checkpoint: CheckpointRow = who.ask(inquiries::Checkpoint).await?;
    let key: KeyRow = who.ask(inquiries::Key).await?;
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
    Ok(Reply::Done(who.ask::<Stopped>(requests::Stop(fields.text("id"))).await?.message()))
}
