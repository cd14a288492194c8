//! A call's events, one line each.

use maud::{Markup, html};
use serde::de::DeserializeOwned;
use sshledger_events::Kind;
use sshledger_replay::query::EventRow;

use crate::pages::{parts, text};

/// That of the latest event of this kind, unless it is erased.
pub fn body_of<T: DeserializeOwned>(events: &[EventRow], kind: Kind) -> Option<T> {
    T::deserialize(&events.iter().rev().find(|event| event.kind == kind)?.body).ok()
}

pub fn timeline(events: &[EventRow]) -> Markup {
    let runs = events.chunk_by(|one, next| one.bytes.is_some() && next.bytes.is_some());
    let mut day = String::new();
    let mut new_day = |time| {
        let shown = crate::zone::show(time, "%Y-%m-%d %Z");
        (std::mem::replace(&mut day, shown.clone()) != shown).then_some(shown)
    };
    html! {
        ol.panel.timeline {
            @for (first, run) in runs.filter_map(|run| Some((run.first()?, run))) {
                @if let Some(day) = new_day(first.time) { li.day { (day) } }
                li {
                    time datetime=(first.time) title=(first.time) { (crate::zone::show(first.time, "%H:%M:%S%.3f")) }
                    p {
                        @if first.bytes.is_some() {
                            b { "Output" } " " (parts::size(run.iter().filter_map(|chunk| chunk.bytes).map(u64::from).sum()))
                            " in " (parts::counted(run.len(), "chunk"))
                        } @else {
                            b { (heading(first.kind)) } " " (text::line(&detail(first)))
                        }
                    }
                }
            }
        }
    }
}

fn heading(kind: Kind) -> String {
    text::capitalised(&parts::spaced(kind)).replace("Ssh", "SSH")
}

/// The fields that say who did it and what came of it, whatever the kind.
fn detail(event: &EventRow) -> String {
    const TOLD: [(&str, &str); 11] = [
        ("/decision", ""),
        ("/status", ""),
        ("/state", ""),
        ("/by/name", "by "),
        ("/by/via", "via "),
        ("/message", "with the message: "),
        ("/why", "because "),
        ("/purpose", "as: "),
        ("/method", "by "),
        ("/sourcePort", "from port "),
        ("/pid", "as process "),
    ];
    let cause = (event.kind == Kind::StopRequested && event.body.get("by").is_none()).then_some(("/cause", "by the "));
    let told = TOLD.into_iter().chain(cause).filter_map(|(field, lead)| {
        let value = event.body.pointer(field).filter(|value| !value.is_null())?;
        Some(format!("{lead}{}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
    });
    told.collect::<Vec<_>>().join(" ")
}
