//! Agents' sessions by their labels, and work sessions.

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{
    operator::{WorkSessionChange, WorkSessionView},
    requests,
    requests::inquiries,
};
use sshledger_events::WorkScope;
use sshledger_identity::Permission;
use sshledger_replay::{Filter, SessionRow};

use super::{
    Problem, Routes, Section, SignedIn,
    fields::Fields,
    framed, parts,
    parts::{Action, code, input, select, tag},
    reply::{Outcome, Reply, invalid},
    text,
};

const PAGE_ROWS: usize = 30;
const CLOSE: Action = Action {
    label: "Close",
    path: "/work-sessions/close",
    confirm: Some("Close this work session? Its waiting calls will not run."),
};

pub fn routes() -> Routes {
    Routes::new().route("/sessions", get(show)).route("/work-sessions/add", post(add)).route(CLOSE.path, post(close))
}

async fn show(who: SignedIn, query: Fields) -> Response {
    framed(&who, Section::Sessions, "Sessions", content(&who, &query).await)
}

async fn content(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let skip: usize = query.parsed("skip")?.unwrap_or(0);
    let filter = Filter { limit: Some(PAGE_ROWS + 1), ..Filter::default() };
    let sessions: Vec<SessionRow> = who.ask(inquiries::Sessions { filter, skip }).await?;
    let rows = html! { @for session in sessions.iter().take(PAGE_ROWS) { (session_row(session)) } };
    Ok(html! {
        h1 { "Sessions" }
        section #sessions data-live {
            h2 { "Agent sessions" }
            @if sessions.is_empty() {
                (parts::empty("No sessions yet", html! { "An agent’s first call starts one. Ask it to send a " code { "sessionLabel" } ", and its work is listed here under that name." }))
            } @else {
                (parts::table(&["Label", "Agent", "Calls", "Started", "Last call"], rows))
            }
            @if sessions.len() > PAGE_ROWS { p { a.button href={ "/sessions?skip=" (skip.saturating_add(PAGE_ROWS)) } { "Older" } } }
        }
        @if who.operator.may(Permission::Audit) { (work_sessions(who).await?) }
    })
}

fn session_row(session: &SessionRow) -> Markup {
    html! {
        tr {
            td.wide {
                a href={ "/history?session=" (session.id) } {
                    @match &session.label { Some(label) => (text::short(label)), None => { "No label, " span.mono { (session.id) } } }
                }
            }
            td { (text::name(&session.agent)) }
            td { div.row { @for (ending, tone, label) in parts::ENDINGS { @if let Some(count) = session.calls.get(&ending) { (tag(tone, format!("{count} {label}"))) } } } }
            td.muted { (parts::time(session.first_at)) }
            td.muted data-label="last" { (parts::ago(session.last_at)) }
        }
    }
}

async fn work_sessions(who: &SignedIn) -> Result<Markup, Problem> {
    let mut all: Vec<WorkSessionView> = who.list(requests::ListWorkSessions { all: true }).await?;
    all.sort_by_key(|session| (session.state != "open", std::cmp::Reverse(session.opened_at)));
    all.truncate(all.partition_point(|session| session.state == "open") + PAGE_ROWS);
    let changes = who.operator.may(Permission::Administer);
    let rows = html! {
        @for session in &all {
            tr {
                td.wide {
                    a href={ "/history?work-session=" (session.id) } { (text::short(&session.description)) @if session.description.is_empty() { "(erased)" } }
                    small { span.mono { (session.id) } ", opened by " (session.opened_by) }
                    @for pattern in &session.sudo_patterns { small { "Allows " (code(pattern)) } }
                    @for warning in &session.warnings { small { (tag("warn", "warning")) " " (text::prose(warning)) } }
                }
                td { (tag(if session.state == "open" { "busy" } else { "plain" }, &session.state)) }
                td { (text::name(session.agent.as_deref().unwrap_or("any agent"))) }
                td data-label="on" { (text::name(&session.connections.join(", "))) @if session.connections.is_empty() { "none" } }
                td { div.row { @for scope in &session.scopes { (tag(if *scope == WorkScope::Sudo { "danger" } else { "plain" }, scope)) } } }
                td.muted data-label="until" { (parts::time(session.closed_at.unwrap_or(session.expires_at))) }
                td { @if changes && session.state == "open" { (CLOSE.on(session.id, &format!("{} {}", session.id, session.description))) } }
            }
        }
    };
    let agents = who.operator.agents().into_iter().filter(|agent| agent.state == "active").map(|agent| agent.name);
    Ok(html! {
        section {
            h2 { "Work sessions" }
            div #work-sessions data-live="beat" {
                @if all.is_empty() {
                    (parts::empty("No work sessions", html! { "A work session gives an agent some hosts for a limited time. An agent can ask for one, or an admin opens it here." }))
                } @else {
                    (parts::table(&["Work", "State", "Agent", "Connections", "Scopes", "Until", ""], rows))
                }
            }
            @if changes {
                details {
                    summary { "Open a work session" }
                    form.panel method="post" action="/work-sessions/add" data-send="reset" {
                        div.fields {
                            (input("Description or ticket", "description", "").required())
                            div #agents data-live { (select("Agent", "agent", Some("Any that is given its id"), agents, "")) }
                            (input("Connections", "connections", "web-1, web-2").required())
                            (input("For how long", "until", "").with("1h").required())
                        }
                        fieldset.row {
                            legend { "Scopes" }
                            @for scope in WorkScope::ALL { label { input type="checkbox" name="scopes" value=(scope) checked[*scope != WorkScope::Sudo]; (scope) } }
                        }
                        label { "Allowed through sudo, one pattern a line" textarea name="sudo" rows="2" placeholder="systemctl restart nginx" {} }
                        button.primary { "Open" }
                    }
                }
            }
        }
    })
}

async fn add(who: SignedIn, fields: Fields) -> Outcome {
    let scopes: Vec<WorkScope> = fields.words("scopes").iter().filter_map(|scope| scope.parse().ok()).collect();
    if scopes.is_empty() {
        return Err(invalid("tick at least one scope").into());
    }
    let change = WorkSessionChange {
        connections: fields.words("connections"),
        scopes,
        sudo: fields.raw("sudo").lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect(),
        remove_sudo: Vec::new(),
        expires_at: fields.future("until")?,
    };
    let (description, agent) = (fields.text("description"), fields.filled("agent"));
    let opened: WorkSessionView = who.ask(requests::AddWorkSession { description, agent, change }).await?;
    Ok(Reply::Done(format!("Opened the work session {}.", opened.id)))
}

async fn close(who: SignedIn, fields: Fields) -> Outcome {
    let closed: WorkSessionView = who.ask(requests::CloseWorkSession(fields.text("id"))).await?;
    Ok(Reply::Done(format!("Closed the work session {}.", closed.id)))
}
