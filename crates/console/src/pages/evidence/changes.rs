//! The history of the configuration.

use maud::{Markup, html};
use sshledger_admin::requests::inquiries;
use sshledger_replay::{DescribedEvent, query::configuration::Changes};

use crate::{
    Problem, SignedIn,
    pages::{fields::Fields, parts, text},
};

const PAGE_ROWS: usize = 20;

pub async fn section(who: &SignedIn, query: &Fields) -> Markup {
    let field = |label, name, example| parts::input(label, name, example).with(query.raw(name));
    html! {
        section #changes {
            h2 { "Configuration history" }
            form.filters role="search" action="/evidence#changes" {
                (field("Search", "text", "A person, a name or a setting"))
                (field("Since", "since", "7d, or a date"))
                (field("Until", "until", "now"))
                button.primary { "Filter" }
            }
            div #change-rows .stack data-live { (parts::or_problem(table(who, query).await)) }
        }
    }
}

async fn table(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let wanted = Changes {
        text: query.filled("text"),
        since: query.past("since")?,
        until: query.past("until")?,
        before: query.parsed("before")?,
        limit: PAGE_ROWS + 1,
    };
    let changes: Vec<DescribedEvent> = who.list(inquiries::ConfigurationHistory(wanted)).await?;
    let rows = html! { @for change in changes.iter().take(PAGE_ROWS) { (row(change)) } };
    Ok(html! {
        @if changes.is_empty() { p.muted { "No changes match." } } @else { (parts::table(&["Change", "By", "Time", "Event"], rows)) }
        @if let Some(next) = changes.get(PAGE_ROWS) {
            p { a.button href={ (query.link("/evidence", &[("before", (next.event.seq + 1).to_string())])) "#changes" } { "Older" } }
        }
    })
}

fn row(DescribedEvent { event, by, what, details, weakens, .. }: &DescribedEvent) -> Markup {
    html! {
        tr id={ "event-" (event.seq) } {
            td.wide {
                details {
                    summary {
                        @if *weakens { (parts::tag("danger", "weakens")) " " }
                        (text::short(what))
                        @for detail in details { " " code { (text::short(detail)) } }
                    }
                    pre.block { @for line in format!("{:#}", event.body).lines() { (text::line(line)) "\n" } }
                }
            }
            td data-label="by" { (text::name(by.as_deref().unwrap_or("gateway"))) " " small { (event.body["by"]["via"].as_str().unwrap_or_default()) } }
            td.muted { (parts::time(event.time)) }
            td.muted data-label="event" { (event.seq) }
        }
    }
}
