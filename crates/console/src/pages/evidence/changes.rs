//! The history of the configuration.

use maud::{Markup, html};
use sshledger_admin::requests::inquiries;
use sshledger_replay::DescribedEvent;

use crate::{
    Problem, SignedIn,
    pages::{fields::Fields, parts, text},
};

const PAGE_ROWS: usize = 20;

pub async fn section(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let inquiry = inquiries::ConfigurationHistory { before: query.parsed("before")?, limit: PAGE_ROWS + 1 };
    let changes: Vec<DescribedEvent> = who.list(inquiry).await?;
    let rows = html! { @for change in changes.iter().take(PAGE_ROWS) { (row(change)) } };
    Ok(html! {
        section #changes data-live {
            h2 { "Configuration history" }
            (parts::table(&["Change", "By", "Time", "Event"], rows))
            @if let Some(next) = changes.get(PAGE_ROWS) {
                p { a.button href={ "/evidence?before=" (next.event.seq + 1) "#changes" } { "Older" } }
            }
        }
    })
}

fn row(DescribedEvent { event, by, what, details, .. }: &DescribedEvent) -> Markup {
    html! {
        tr id={ "event-" (event.seq) } {
            td.wide {
                details {
                    summary {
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
