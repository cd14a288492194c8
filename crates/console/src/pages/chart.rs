//! Calls over time, by outcome. A column links to its period.

use std::time::Duration;

use maud::{Markup, html};
use sshledger_replay::{Activity, Tally};

use super::{fields::Fields, history, parts};

const HEIGHT: f64 = 100.0;
/// One denial among thousands of calls still shows.
const THINNEST: f64 = 2.0;

pub fn chart(activity: &Activity, query: &Fields) -> Markup {
    let Activity { start, column_seconds, columns, .. } = activity;
    let time_of = |column: usize| start.plus(Duration::from_secs(column as u64 * column_seconds));
    let peak = columns.iter().map(|column| column.values().sum::<u64>()).max().unwrap_or(0);
    let total = |ending| columns.iter().filter_map(|column| column.get(&ending)).sum::<u64>();
    html! {
        figure.panel.chart {
            figcaption.heading {
                span {
                    "Calls per " (parts::span(Duration::from_secs(*column_seconds))) ", at most " (peak)

                }
                @for (ending, tone, label) in parts::ENDINGS { @if total(ending) > 0 { span class={ "legend " (tone) } { (total(ending)) " " (label) } } }
            }
            svg viewBox={ "0 0 " (columns.len()) " " (HEIGHT + 4.0 * THINNEST) } preserveAspectRatio="none" aria-hidden="true" {
                @for (index, column) in columns.iter().enumerate().filter(|(_, column)| !column.is_empty()) {
                    @let [since, until] = [index, index + 1].map(|index| format!("{:.0}", time_of(index).timestamp()));
                    a href=(query.link(history::PATH, &[("since", since.clone()), ("until", until), ("before", String::new())])) tabindex="-1" {
                        title { (since) ": " (parts::counted(column.values().sum::<u64>(), "call")) }
                        rect.column x=(index) width="1" height="100%" {}
                        (bars(index, column, peak))
                    }
                }
            }
            div.axis { (parts::time(*start)) (parts::time(time_of(columns.len()))) }
        }
    }
}

fn bars(index: usize, column: &Tally, peak: u64) -> Markup {
    let counts = parts::ENDINGS.into_iter().filter_map(|(ending, tone, _)| Some((tone, *column.get(&ending)?)));
    let stacked = counts.scan(HEIGHT + 4.0 * THINNEST, |top, (tone, count)| {
        let height = (count as f64 * HEIGHT / peak as f64).max(THINNEST);
        *top -= height;
        Some((tone, format!("{top:.1}"), format!("{height:.1}")))
    });
    html! { @for (tone, top, height) in stacked { rect class=(tone) x={ (index) ".1" } y=(top) width="0.8" height=(height) {} } }
}
