//! Live: what waits for a person, what is running, and the halt switch.

pub mod card;
mod choices;
mod second_person;
mod switches;

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{
    operator::{AgentView, ConnectionView, FORK_ADVICE, Operator, PendingCall},
    requests,
    requests::inquiries,
};
use sshledger_events::Status;
use sshledger_identity::Permission;
use sshledger_replay::{Filter, HistoryRow, Page, UnderWay};

use super::{Problem, Routes, Section, SignedIn, call, framed, parts, text};

const MOST_CARDS: usize = 50;
/// No further card is added to a page of this size.
const PAGE_BYTES: usize = 1 << 20;
const MOST_RUNNING: usize = 6;
const MOST_RECENT: usize = 8;

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(show))
        .route("/approve", post(choices::approve))
        .route("/deny", post(choices::deny))
        .route("/halt", post(switches::halt))
        .route("/resume", post(switches::resume))
        .route(second_person::APPROVE.path, post(second_person::approve))
        .route(second_person::DENY.path, post(second_person::deny))
        .route("/break-glass", post(second_person::open))
        .route(second_person::END.path, post(second_person::end))
}

async fn show(who: SignedIn) -> Response {
    framed(&who, Section::Live, "Live", content(&who).await)
}

async fn content(who: &SignedIn) -> Result<Markup, Problem> {
    let newest = |limit| Filter { limit: Some(limit), ..Filter::default() };
    let waiting: Vec<PendingCall> = who.list(requests::ListPending).await?;
    let under_way: UnderWay = who.ask(inquiries::UnderWay(newest(MOST_RUNNING))).await?;
    let recent: Page = who.ask(inquiries::HistoryPage { filter: newest(4 * MOST_RECENT), before: None }).await?;
    let recent = recent.rows.iter().filter(|row| !row.is_open() && row.connection.is_some());
    let recent: Vec<_> = recent.take(MOST_RECENT).collect();
    let decides = who.operator.may(Permission::Decide);
    Ok(html! {
        div.heading {
            h1 { "Live" }
            button #notify type="button" hidden { "Notify me" }
            (second_person::break_glass_switch(who))
            (switches::halt_switch(who))
        }
        div #result .result {}
        div #live .live data-live="beat" {
            div.stack {
                @for fork in who.operator.forks() { p.notice.danger role="alert" { b { "Alarm: " } (text::line(&fork.to_string())) ". " (text::prose(FORK_ADVICE)) "." } }
                (switches::notices(who))
                (second_person::notices(who))
                section #waiting aria-labelledby="waiting-title" {
                    div.heading {
                        h2 #waiting-title { "Waiting for a decision" }
                        @if decides && !waiting.is_empty() { p.keys { kbd { "J" } " next " kbd { "K" } " previous" } }
                    }
                    @if waiting.is_empty() { (nothing_waits(who).await?) }
                    (cards(&waiting, &who.operator))
                }
            }
            div.stack {
                (under_way_sections(&under_way, who))
                @if !recent.is_empty() {
                    section #recent {
                        div.heading { h2 { "Latest results" } a href="/history" { "History" } }
                        ul.panel.calls { @for row in recent { (result(row)) } }
                    }
                }
            }
        }
    })
}

fn cards(waiting: &[PendingCall], viewer: &Operator) -> Markup {
    let mut bytes = 0;
    let cards = waiting.iter().take(MOST_CARDS).map(|call| card::card(call, viewer));
    let has_room = |card: &Markup| {
        let had_room = bytes < PAGE_BYTES;
        bytes += card.0.len();
        had_room
    };
    let cards: Vec<_> = cards.take_while(has_room).collect();
    html! {
        @for card in &cards { (card) }
        @if waiting.len() > cards.len() {
            p.notice { (waiting.len() - cards.len()) " more wait behind these, and appear as these are decided." }
        }
    }
}

/// On a new gateway, the steps that are still to do.
async fn nothing_waits(who: &SignedIn) -> Result<Markup, Problem> {
    let connections: Vec<ConnectionView> = who.list(requests::ListConnections).await?;
    let has_agent = who.list::<AgentView>(requests::ListAgents).await?.iter().any(|agent| agent.state == "active");
    let has_trusted = connections.iter().any(|connection| connection.host_key_trusted);
    if (has_agent && has_trusted) || !who.operator.may(Permission::Administer) {
        let next = html! { "When an agent asks for something that no rule settles, it appears here at once." };
        return Ok(parts::empty("Nothing waits for a decision", next));
    }
    let untrusted = connections.first().map_or("/connections".into(), |first| format!("/connections/{}", first.id));
    let steps = [
        (!connections.is_empty(), "/connection/new", "Add a host", "with the account and key to log in with"),
        (has_trusted, &untrusted, "Trust its key", "once you have compared the fingerprint"),
        (has_agent, "/settings#agents", "Add an agent", "and give its token to your MCP client"),
    ];
    Ok(html! {
        div.panel {
            h3 { "Three steps to the first request" }
            ol.steps {
                @for (done, page, step, detail) in steps {
                    li { @if done { (step) " " (parts::tag("ok", "done")) } @else { a href=(page) { (step) } " " span.muted { (detail) } } }
                }
            }
        }
    })
}

fn under_way_sections(UnderWay { running, not_started, unconfirmed }: &UnderWay, who: &SignedIn) -> Markup {
    let list = |(rows, all): &(Vec<HistoryRow>, usize)| {
        html! {
            @for row in rows { (open_call(row, who)) }
            @if *all > rows.len() { p { (all - rows.len()) " more are in " a href="/history" { "History" } " and " a href="/jobs" { "Jobs" } "." } }
        }
    };
    html! {
        section #running {
            div.heading { h2 { "Running" } }
            @if running.1 + unconfirmed.1 == 0 { div.empty { p { "Nothing is running." } } }
            (list(running))
            @if unconfirmed.1 > 0 { p.notice.warn { "The host has not confirmed the end of these, so they may still run." } }
            (list(unconfirmed))
        }
        @if not_started.1 > 0 { section #not-started { div.heading { h2 { "Approved, not started" } } (list(not_started)) } }
    }
}

fn open_call(row: &HistoryRow, who: &SignedIn) -> Markup {
    html! {
        article.panel.running id={ "running-" (row.call_id) } {
            div.heading { p { (parts::command_link(row)) } (call::actions::stop_button(who, row)) }
            small {
                (whereabouts(row)) " "
                @if !matches!(row.status, Status::Running | Status::AwaitingApproval) { (parts::status(row)) " " }
                @if let Some(group) = row.group.filter(|group| who.operator.sees(*group)) { (parts::call_link(group, html! { "one of several" })) }
            }
            @if row.status == Status::Running || row.job_is_open { (call::output::tail(row.call_id)) }
        }
    }
}

fn result(row: &HistoryRow) -> Markup {
    html! { li id={ "result-" (row.call_id) } { p { (parts::command_link(row)) } (parts::status(row)) small { (whereabouts(row)) } } }
}

fn whereabouts(row: &HistoryRow) -> Markup {
    html! {
        (row.agent) " on " (text::short(row.connection.as_deref().unwrap_or_default())) " · "
        (parts::ago(row.finished_at.or(row.started_at).unwrap_or(row.requested_at)))
    }
}
