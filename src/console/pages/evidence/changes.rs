//! The history of the configuration.

use maud::{Markup, html};

use crate::{
    console::{
        Problem, SignedIn,
        pages::{call::timeline::heading, fields::Fields, parts, text},
    },
    forensics::{ChangeOfConfiguration, Inquiry},
};

const PAGE_ROWS: usize = 20;
/// The fields that say what a change was about, whatever its kind.
const TOLD: [&str; 15] = [
    "/rule/effect",
    "/rule/pattern",
    "/rule",
    "/name",
    "/value",
    "/keys/0/fingerprint",
    "/person/name",
    "/person/role",
    "/person",
    "/approval/path",
    "/user",
    "/path",
    "/reason",
    "/sink/name",
    "/sink/address",
];

pub async fn section(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let inquiry = Inquiry::ConfigurationHistory { before: query.parsed("before")?, limit: PAGE_ROWS + 1 };
    let changes: Vec<ChangeOfConfiguration> = who.list(inquiry).await?;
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

fn row(change: &ChangeOfConfiguration) -> Markup {
    let event = &change.event;
    let field = |path: &str| {
        let value = event.body.pointer(path).filter(|value| !value.is_object() && !value.is_null())?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let about: Vec<_> =
        change.agent.iter().chain(&change.connection).cloned().chain(TOLD.into_iter().filter_map(field)).collect();
    html! {
        tr id={ "event-" (event.seq) } {
            td.wide {
                details {
                    summary { (heading(event.kind)) " " code { (text::short(&about.join(" "))) } }
                    pre.block { @for line in format!("{:#}", event.body).lines() { (text::line(line)) "\n" } }
                }
            }
            td data-label="by" { (text::name(&field("/by/name").unwrap_or_default())) " " small { (field("/by/via").unwrap_or_default()) } }
            td.muted { (parts::time(event.time)) }
            td.muted data-label="event" { (event.seq) }
        }
    }
}
