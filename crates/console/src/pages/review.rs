//! Review: the exceptions that wait for a sign-off, and who had access.

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{
    operator::SignedOff,
    requests::{self, inquiries},
};
use sshledger_replay::{
    Exception, ExceptionKind, Filter,
    query::{
        access::AccessRow,
        review::{ReviewEnd, ReviewRow},
    },
};

use super::{
    Problem, Routes, Section, SignedIn, download,
    fields::Fields,
    framed,
    history::filter,
    parts,
    parts::{hidden, input},
    reply::{Outcome, Reply},
    text,
};

const MOST_ROWS: usize = 500;

pub fn routes() -> Routes {
    Routes::new()
        .route("/review", get(show))
        .route("/review.csv", get(export))
        .route("/review/sign-off", post(sign_off))
        .route("/access", get(show_access))
        .route("/access.csv", get(export_access))
}

async fn show(who: SignedIn, query: Fields) -> Response {
    framed(&who, Section::Review, "Review", content(&who, &query).await)
}

fn period(query: &Fields) -> Result<Filter, Problem> {
    Ok(Filter { since: query.past("since")?, until: query.past("until")?, ..Filter::default() })
}

async fn content(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let (mut exceptions, mut end) = (Vec::new(), None);
    for row in who.list(inquiries::Exceptions(Filter { limit: Some(MOST_ROWS + 1), ..period(query)? })).await? {
        match row {
            ReviewRow::Exception(exception) => exceptions.push(*exception),
            ReviewRow::End(found) => end = Some(found),
        }
    }
    // A sign-off covers only what the page shows.
    let first_hidden = exceptions.get(MOST_ROWS).and_then(|exception| exception.seq);
    Ok(html! {
        div.heading { h1 { "Review" } a.button href="/access" { "Who had access" } }
        form.filters role="search" action="/review" {
            (input("Since", "since", "The last review").with(query.raw("since")))
            (input("Until", "until", "now").with(query.raw("until")))
            button.primary { "Show" }
        }
        div.heading {
            p {
                @match &end {
                    Some(ReviewEnd { last: Some((by, at)), .. }) => { "The last review was by " b { (by) } ", at " (parts::time(*at)) "." },
                    Some(_) => "No one has reviewed this gateway yet.",
                    None => { "All exceptions of this period. " a href="/review" { "Show the open ones" } },
                }
            }
            a.button.small href=(query.link("/review.csv", &[])) { "Export as CSV" }
        }
        @if exceptions.is_empty() {
            (parts::empty("There are no exceptions", html! { "Self-approvals, weakened safeguards, refusals and the like are listed here." }))
        } @else {
            (parts::table(&["Exception", "What", "By", "Connection", "Reviewed by", "Time"], html! { @for each in exceptions.iter().take(MOST_ROWS) { (row(each)) } }))
        }
        @if exceptions.len() > MOST_ROWS { p.notice { "These are the first " (MOST_ROWS) ". The CSV has them all." } }
        @if let Some(end) = end {
            form.panel method="post" action="/review/sign-off" data-send {
                (hidden("through", first_hidden.unwrap_or(end.through)))
                (input("Note", "note", "What you found. It stays in the log for good").required())
                button.primary { "Sign off what is shown" }
            }
        }
    })
}

fn row(Exception { kind, at, by, connection, call_id, what, reviewed_by, .. }: &Exception) -> Markup {
    use ExceptionKind::{BreakGlass, UnmatchedLogin, Weakening};
    let name = |name: &Option<String>| html! { @if let Some(name) = name { (text::name(name)) } };
    html! {
        tr {
            td { (parts::tag(if matches!(kind, BreakGlass | UnmatchedLogin | Weakening) { "danger" } else { "warn" }, kind.words())) }
            td.wide { @match call_id { Some(id) => (parts::call_link(*id, text::line(what))), None => (text::line(what)) } }
            td data-label="by" { (name(by)) }
            td data-label="on" { (name(connection)) }
            td data-label="reviewed by" { (name(reviewed_by)) }
            td.muted { (parts::time(*at)) }
        }
    }
}

async fn export(who: SignedIn, query: Fields) -> Response {
    let pick = |row| if let ReviewRow::Exception(exception) = row { Some(*exception) } else { None };
    download::csv(&who, "exceptions.csv", period(&query).map(inquiries::Exceptions), pick).await
}

async fn sign_off(who: SignedIn, fields: Fields) -> Outcome {
    let through = fields.parsed("through")?.unwrap_or(0);
    let _: SignedOff = who.ask(requests::SignOff { note: fields.text("note"), through }).await?;
    Ok(Reply::Go("/review".into()))
}

async fn show_access(who: SignedIn, query: Fields) -> Response {
    framed(&who, Section::Review, "Access", access(&who, &query).await)
}

async fn access(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let rights: Vec<AccessRow> =
        who.list(inquiries::Access(Filter { limit: Some(MOST_ROWS + 1), ..filter(query)? })).await?;
    let field = |label, name, example| input(label, name, example).with(query.raw(name));
    let rows = html! {
        @for AccessRow { connection, right, from, until, .. } in rights.iter().take(MOST_ROWS) {
            tr {
                td { (text::name(connection)) }
                td { (text::name(&right.who)) " " small { (right.through) @if let Some(owner) = &right.owner { " of " (text::name(owner)) } } }
                td.wide { (text::line(&right.may)) @if let Some(account) = &right.account { " as " (parts::code(account)) } }
                td.muted data-label="from" { (parts::time(*from)) }
                td.muted data-label="until" { @if let Some(until) = until { (parts::time(*until)) } }
            }
        }
    };
    Ok(html! {
        div.heading { h1 { "Who had access" } a.button.small href=(query.link("/access.csv", &[])) { "Export as CSV" } }
        form.filters role="search" action="/access" {
            (field("Connection", "connection", ""))
            (field("Tag", "tag", ""))
            (field("Since", "since", "90d, or a date"))
            (field("Until", "until", "now"))
            button.primary { "Show" }
        }
        @if rights.is_empty() { p.muted { "No one had access." } } @else { (parts::table(&["Connection", "Who", "May", "From", "Until"], rows)) }
        @if rights.len() > MOST_ROWS { p.notice { "These are the first " (MOST_ROWS) ". The CSV has them all." } }
    })
}

async fn export_access(who: SignedIn, query: Fields) -> Response {
    download::csv(&who, "access.csv", filter(&query).map(inquiries::Access), Some::<AccessRow>).await
}
