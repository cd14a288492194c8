//! History: the calls that a filter admits. All of its state is in the address, so that a link shows the same.

use axum::{response::Response, routing::get};
use maud::{Markup, html};
use sshledger_admin::requests::inquiries;
use sshledger_events::{Status, Tool};
use sshledger_replay::{Activity, Filter, HistoryRow, Page};

use super::{
    Problem, Routes, Section, SignedIn, chart, download,
    fields::Fields,
    framed, parts,
    parts::{input, select},
    text,
};

pub const PATH: &str = "/history";
const CSV_PATH: &str = "/history.csv";
const PAGE_ROWS: usize = 50;
/// Filters that other pages link to, and that have no field here.
const LINKED: [(&str, &str); 2] = [("session", "Session"), ("work-session", "Work session")];
/// Under "More filters", each with its label and an example.
const FURTHER: [(&str, &str, &str); 10] = [
    ("tag", "Tag", "prod, pci"),
    ("owner", "Owner", ""),
    ("path", "File", "/etc"),
    ("ticket", "Ticket", ""),
    ("sha256", "SHA-256", ""),
    ("command", "Command", ""),
    ("reason", "Reason", ""),
    ("decided-by", "Decided by", "A person, or a rule"),
    ("exit-code", "Exit code", ""),
    ("secret", "Named secret", ""),
];

const SWITCHES: [(&str, &str); 3] =
    [("sudo", "Only with sudo"), ("self-approved", "Only self-approved"), ("failed", "Only failed")];

pub fn routes() -> Routes {
    Routes::new().route(PATH, get(show)).route(CSV_PATH, get(export))
}

async fn show(who: SignedIn, query: Fields) -> Response {
    let results = results(&who, &query).await;
    // A mistake in a filter leaves the filters on the page.
    let results =
        results.unwrap_or_else(|problem| html! { p.error role="alert" { (text::sentence(&problem.message)) } });
    // A search reads many calls, and an older page does not change.
    let live = !query.has("before") && filter(&query).is_ok_and(|filter| !filter.needs_text());
    let content = html! { h1 { "History" } (filters(&who, &query)) div #calls .stack data-live[live] { (results) } };
    framed(&who, Section::History, "History", Ok(content))
}

fn filters(who: &SignedIn, query: &Fields) -> Markup {
    // A link may name one that is gone, or not this person's own.
    let with_asked = |mut names: Vec<String>, field| {
        names.extend(query.filled(field).filter(|asked| !names.iter().any(|name| name.eq_ignore_ascii_case(asked))));
        names.sort();
        names.dedup();
        names
    };
    let agents = with_asked(who.operator.agents().into_iter().map(|agent| agent.name).collect(), "agent");
    let connections = with_asked(who.operator.connection_names_ever(), "connection");
    html! {
        form.filters role="search" action=(PATH) {
            (input("Search", "text", "Command, reason or id").with(query.raw("text")))
            (select("Agent", "agent", Some("Any"), agents, query.raw("agent")))
            (select("Connection", "connection", Some("Any"), connections, query.raw("connection")))
            (select("Status", "status", Some("Any"), Status::ALL, query.raw("status")))
            (select("Tool", "tool", Some("Any"), Tool::ALL, query.raw("tool")))
            (input("Since", "since", "2h, or a date").with(query.raw("since")))
            (input("Until", "until", "now").with(query.raw("until")))
            @for (name, _) in LINKED { @if let Some(id) = query.filled(name) { (parts::hidden(name, id)) } }
            button.primary { "Filter" }
            details.further open[SWITCHES.iter().any(|(name, _)| query.has(name)) || FURTHER.iter().any(|(name, ..)| query.has(name))] {
                summary { "More filters" }
                div.fields {
                    @for (name, label, example) in FURTHER { (input(label, name, example).with(query.raw(name))) }
                    @for (name, label) in SWITCHES { (parts::tick(label, name, query.has(name))) }
                }
            }
        }
        @for (name, label) in LINKED {
            @if let Some(id) = query.filled(name) {
                p { (label) " " (parts::code(&id)) " only. " a href=(query.link(PATH, &[(name, String::new()), ("before", String::new())])) { "Show all" } }
            }
        }
    }
}

pub fn filter(query: &Fields) -> Result<Filter, Problem> {
    Ok(Filter {
        text: query.all("text"),
        command: query.all("command"),
        reason: query.all("reason"),
        path: query.all("path"),
        ticket: query.all("ticket"),
        agent: query.list("agent")?,
        owner: query.list("owner")?,
        connection: query.list("connection")?,
        tag: query.list("tag")?,
        status: query.list("status")?,
        tool: query.list("tool")?,
        session: query.list("session")?,
        work_session: query.list("work-session")?,
        decided_by: query.list("decided-by")?,
        exit_code: query.list("exit-code")?,
        secret: query.list("secret")?,
        sha256: query.list("sha256")?,
        since: query.past("since")?,
        until: query.past("until")?,
        sudo: query.has("sudo"),
        self_approved: query.has("self-approved"),
        failed: query.has("failed"),
        ..Filter::default()
    })
}

async fn export(who: SignedIn, query: Fields) -> Response {
    download::csv(&who, "history.csv", filter(&query).map(inquiries::History), Some::<HistoryRow>).await
}

async fn results(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let filter = Filter { limit: Some(PAGE_ROWS), ..filter(query)? };
    let before = query.parsed("before")?;
    let page: Page = who.ask(inquiries::HistoryPage { filter: filter.clone(), before }).await?;
    let unsearched = html! {
        @if page.unsearched > 0 { p.notice.warn { "Erased calls that may match, and are not listed: " (page.unsearched) "." } }
    };
    if page.rows.is_empty() && page.next.is_none() {
        return Ok(if query.link("", &[]) == "?" {
            parts::empty(
                "No calls yet",
                html! { "Every call of every agent is listed here. " a href="/" { "Live" } " shows how to get the first." },
            )
        } else {
            html! { (unsearched) (parts::empty("No calls match", html! { "Widen the period, or " a href=(PATH) { "clear the filters" } "." })) }
        });
    }
    let activity: Activity = who.ask(inquiries::Activity(filter)).await?;
    let from = |before: String| query.link(PATH, &[("before", before)]);
    let matches: u64 = activity.columns.iter().flat_map(|column| column.values()).sum();
    Ok(html! {
        div.heading {
            p #matches { @if !activity.is_whole { "At least " } b { (parts::counted(matches, "call")) } }
            a.button.small href=(query.link(CSV_PATH, &[("before", String::new())])) { "Export as CSV" }
        }
        (unsearched)
        (chart::chart(&activity, query))
        @if !page.rows.is_empty() { (table(&page.rows)) }
        nav.row aria-label="More calls" {
            @if before.is_some() { a.button href=(from(String::new())) { "Newest" } }
            @match page.next {
                Some(next) if page.rows.len() < PAGE_ROWS => {
                    a.button href=(from(next.to_string())) { "Search further back" }
                    span.muted { "The oldest calls have not been searched yet." }
                },
                Some(next) => a.button href=(from(next.to_string())) { "Older" },
                None => {},
            }
        }
    })
}

fn table(rows: &[HistoryRow]) -> Markup {
    let rows = html! {
        @for row in rows {
            tr id={ "row-" (row.call_id) } {
                td.wide { (parts::command_link(row)) }
                td { (parts::status(row)) }
                td { (text::name(&row.agent)) }
                td data-label="on" { @if let Some(name) = &row.connection { (text::name(name)) } }
                td data-label="by" { @if let Some(names) = row.deciders() { (text::name(&names)) } }
                td.muted { @if let Some(ms) = row.duration_ms { (parts::span(std::time::Duration::from_millis(ms))) } }
                td.muted { (parts::time(row.requested_at)) }
            }
        }
    };
    parts::table(&["Command", "Outcome", "Agent", "Connection", "Decided by", "Took", "Time"], rows)
}
