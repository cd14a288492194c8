//! One call: its request, the grounds of its decision, its output, its timeline and its proof.

pub mod actions;
mod download;
pub mod output;
mod paint;
mod terminal;
pub mod timeline;

use std::time::Duration;

use axum::{
    extract::Path,
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{human::for_a_person, operator::PendingCall, requests, requests::inquiries};
use sshledger_events::{Kind, Request, Status, Time, Tool};
use sshledger_identity::Permission;
use sshledger_replay::{
    HistoryRow,
    query::{CheckpointRow, KeyRow, show::CallRecord},
};

use super::{
    Problem, Routes, Section, SignedIn, framed, jobs,
    live::card::card,
    parts,
    parts::{code, fact},
    text,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/calls/{id}", get(show))
        .route("/calls/{id}/output", get(output::stretch))
        .route("/calls/{id}/download/{what}", get(download::download))
        .route(actions::STOP.path, post(actions::stop))
        .route(actions::REVERT.path, post(actions::revert))
        .route(actions::ERASE_PATH, post(actions::erase))
        .route(terminal::TAKE_PATH, post(terminal::take))
        .route(terminal::TYPE_PATH, post(terminal::type_in))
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
    let call = &record.call;
    let mut parts_and_whole = record.members.iter().chain([call]);
    let waiting = if parts_and_whole.any(|each| matches!(each.status, Status::AwaitingApproval | Status::Scheduled)) {
        who.list::<PendingCall>(requests::ShowPending(call.call_id)).await?.pop()
    } else {
        None
    };
    let is_a_terminal = call.terminal_size.is_some() && call.started_at.is_some() && call.erased.is_none();
    let has_output = record.stdout_bytes + record.stderr_bytes > 0;
    let may_get_output = (call.status == Status::Running && record.members.is_empty()) || call.job_is_open;
    Ok(html! {
        div #call .stack.roomy data-live {
            div.heading {
                div.row { h1 { "Call " span.mono { (call.call_id) } } (parts::status(call)) }
                @if waiting.is_none() || !record.members.is_empty() { (actions::stop_button(who, call)) }
                (actions::revert_button(who, &record))
            }
            div #waiting { @if let Some(waiting) = &waiting { (card(waiting, &who.operator)) } }
            @if is_a_terminal { (parts::or_problem(terminal::section(who, &record).await)) }
            @if waiting.is_none() { (summary(who, &record)) }
            @if !record.members.is_empty() { (members(&record)) }
            @if call.erased.is_none() && (has_output || may_get_output) {
                section #output { (output::whole(&record)) }
            }
            div.columns {
                section { h2 { "Timeline" } (timeline::timeline(&record.events)) }
                section { h2 { "Proof" } (parts::or_problem(proof(who, &record).await)) }
            }
            (parts::or_problem(actions::retention(who, &record).await))
        }
    })
}

fn summary(who: &SignedIn, record: &CallRecord) -> Markup {
    let call = &record.call;
    let request: Option<Request> = timeline::body_of(&record.events, Kind::Requested);
    let schedule = request.as_ref().and_then(|request| request.context.schedule(&request.action).cloned());
    let (action, client) = request.map(|request| (request.action, request.client)).unzip();
    let streamed = record.events.iter().filter(|event| event.kind == Kind::InputSent);
    let streamed: String = streamed.filter_map(|event| event.body["text"].as_str()).collect();
    let shell = action.as_ref().and_then(|action| action.command());
    let session = call.session_label.as_deref().map_or_else(|| html! { (call.session_id) }, text::line);
    html! {
        div.panel {
            @if let Some(erased) = &call.erased { p.notice.warn { (text::sentence(&erased.to_string())) } }
            @if call.uses_sudo() { p { (parts::sudo(call)) } }
            @if let Some(meaning) = &call.meaning { p { b { (text::lines(meaning)) } } }
            @if !call.command.is_empty() { (command(&call.command)) }
            @if let Some(reason) = &call.reason { p.reason { span.muted { "Its reason: " } (text::line(reason)) } }
            @if let Some(error) = &call.error { p class={ "notice " (parts::tone(call)) } { (text::prose(&for_a_person(error))) } }
            @if let Some(input) = action.as_ref().and_then(|action| action.input()) { (text::listing("Input", input, false)) }
            @if !streamed.is_empty() { (text::listing("Input", &streamed, false)) }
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
                    (fact("Part of", call.group.filter(|id| who.operator.sees(*id)).map(|id| parts::call_link(id, html! { (id) }))))
                    (fact("Terminal", call.terminal.filter(|id| who.operator.sees(*id)).map(|id| parts::call_link(id, html! { (id) }))))
                    (fact("Reverts", call.reverts.map(|id| parts::call_link(id, html! { (id) }))))
                    (fact("Variables", shell.filter(|shell| !shell.env.is_empty()).map(|shell| code(&shell.env.join(" ")))))
                    (fact("Secrets", shell.filter(|shell| !shell.secrets.is_empty()).map(|shell| code(&shell.secret_uses().join(" ")))))
                }
                dl.facts {
                    (fact("Requested", Some(parts::time(call.requested_at))))
                    (fact("Scheduled for", schedule.as_ref().and_then(|schedule| schedule.scheduled_at).map(parts::time)))
                    @for approval in &call.approvals {
                        (fact("Approval", Some(html! { (text::line(&approval.by)) ", " (parts::time(approval.at)) (text::line(&approval.circumstances())) @if has_lapsed(record, approval.at) { " " (parts::tag("plain", "lapsed")) } })))
                    }
                    (fact("Decided by", call.deciders().as_deref().map(text::line)))
                    (fact("Grounds", record.why.as_deref().map(text::prose)))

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

/// Whether a lapse came after this approval and before the next.
fn has_lapsed(record: &CallRecord, approved_at: Time) -> bool {
    let mut later = record.events.iter().filter(|event| event.time > approved_at).map(|event| event.kind);
    later.find(|kind| matches!(kind, Kind::Approved | Kind::Endorsed | Kind::ApprovalLapsed))
        == Some(Kind::ApprovalLapsed)
}

/// The hosts of a group, or the steps of a plan.
fn members(record: &CallRecord) -> Markup {
    let row = |member: &HistoryRow| {
        html! {
            tr id={ "member-" (member.call_id) } {
                td { (text::name(member.connection.as_deref().unwrap_or_default())) }
                td.wide { (parts::command_link(member)) @if member.erased.as_ref().is_some_and(|erased| erased.output_only) { small { "Its output was erased." } } @if let Some(error) = &member.error { small { (text::short(&for_a_person(error))) } } }
                td { (parts::status(member)) }
                td data-label="by" { @if let Some(names) = member.deciders() { (text::name(&names)) } }
            }
        }
    };
    html! {
        section #members {
            h2 { @if record.call.tool == Tool::RunPlan { "Steps" } @else { "Hosts" } }
            (parts::table(&["Connection", "Command", "Outcome", "Decided by"], html! { @for member in &record.members { (row(member)) } }))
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
                (fact("Receipt", Some(code(&checkpoint.receipt))))
                (fact("Checkpoint", Some(html! { pre.block { @for line in checkpoint.checkpoint.lines() { (text::line(line)) "\n" } } })))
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
