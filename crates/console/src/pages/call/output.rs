//! A call's output on a page. `assets/terminal.js` fills it in, a stretch at a time.

use axum::{
    Json,
    extract::{Path, Query},
};
use maud::{Markup, html};
use serde_json::{Value, json};
use sshledger_admin::requests::inquiries;
use sshledger_events::{CallId, Stream};
use sshledger_replay::query::{
    show::CallRecord,
    stretch::{Stretch, Window},
};

use super::paint::Painter;
use crate::{
    SignedIn,
    pages::{parts, reply::Refused},
};

const TAIL_BYTES: u64 = 4 * 1024;
const PAGE_BYTES: u64 = 64 * 1024;

pub fn tail(id: CallId) -> Markup {
    html! { call-output data-keep data-call=(id) data-window=(TAIL_BYTES) { pre tabindex="0" {} } }
}

/// A terminal's, as it is now or as it was.
pub fn screen(id: CallId) -> Markup {
    html! {
        call-output.screen data-keep data-call=(id) data-window=(PAGE_BYTES) data-screens {
            pre tabindex="0" {}
            (playback())
        }
    }
}

fn playback() -> Markup {
    html! {
        div.row {
            button.small type="button" data-do="play" { "Play back" }
            select aria-label="Playback speed" { @for speed in [1, 2, 5, 20] { option value=(speed) { (speed) "×" } } }
        }
    }
}

pub fn whole(record: &CallRecord) -> Markup {
    let id = record.call.call_id;
    let streams = [(Stream::Stdout, record.stdout_bytes), (Stream::Stderr, record.stderr_bytes)];
    let button = |action: &str, label: &str| html! { button.small type="button" data-do=(action) { (label) } };
    html! {
        div.heading.crowded {
            h2 { "Output" }
            @for (stream, bytes) in streams.into_iter().filter(|(_, bytes)| *bytes > 0) {
                a.button.small href={ "/calls/" (id) "/download/" (stream) } { "Download " (stream) small { (parts::size(bytes)) } }
            }
        }
        @if let Some(gap) = gap(record) { p.notice.warn { "This is not the whole output: " (gap) "." } }
        call-output data-keep data-call=(id) data-window=(PAGE_BYTES) {
            pre tabindex="0" {}
            div.heading {
                (playback())
                small.position {}
                div.row.pager hidden { (button("start", "Start")) (button("earlier", "Earlier")) (button("later", "Later")) (button("end", "End")) }
            }
        }
    }
}

pub async fn stretch(
    who: SignedIn,
    Path(call): Path<String>,
    Query(window): Query<Window>,
) -> Result<Json<Value>, Refused> {
    let Stretch { range, total, open, lead, pieces, screens } = who.ask(inquiries::Stretch { call, window }).await?;
    let (mut stdout, mut stderr) = (Painter::new(""), Painter::new("stderr"));
    let mut paint =
        |stream, data: &[u8], last| if stream == Stream::Stdout { &mut stdout } else { &mut stderr }.paint(data, last);
    for (stream, data) in lead {
        paint(stream, &data, false);
    }
    let mut screens = screens.into_iter().map(|screen| Painter::new("").paint(screen.as_bytes(), true));
    let pieces = pieces.iter().map(|piece| {
        let runs = screens.next().unwrap_or_else(|| paint(piece.stream, &piece.data, piece.last));
        json!({"bytes": piece.data.len(), "ms": piece.ms, "runs": runs})
    });
    let pieces: Vec<Value> = pieces.collect();
    Ok(Json(json!({"from": range.start, "to": range.end, "total": total, "open": open, "pieces": pieces})))
}

/// Why what is stored is less than what the command wrote.
pub fn gap(record: &CallRecord) -> Option<String> {
    let dropped = record.call.dropped_bytes.filter(|bytes| *bytes > 0);
    let unknown = record.job.as_ref().is_some_and(|job| !job.unknown_gaps.is_empty());
    let dropped = dropped.map(|bytes| format!("{} of it was not stored", parts::size(bytes)));
    dropped.or(unknown.then(|| "a part of unknown length was lost on the host".into()))
}
