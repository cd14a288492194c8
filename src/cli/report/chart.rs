//! Calls over time, as bars.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sshledger_events::Time;
use sshledger_replay::query::audit::{Audit, HOUR, Tally};

use super::{counted, number};

const MOST_BARS: u64 = 100;
const DAY: u64 = 24 * HOUR;

/// Nothing, if the period is too short for bars to say more than the total does.
pub fn chart(by_hour: &BTreeMap<Time, Tally>, audit: &Audit) -> Markup {
    let Some((first, last)) = by_hour.keys().next().zip(by_hour.keys().next_back()) else { return html! {} };
    let start = audit.since.unwrap_or(*first).0;
    let end = audit.until.map_or(audit.made_at, |until| until.min(audit.made_at)).0.saturating_sub(1).max(last.0);
    let span = end.saturating_sub(start);
    let (step, unit) = match span / MOST_BARS {
        width if width < HOUR => (HOUR, "hour".into()),
        width if width < DAY => (DAY, "day".into()),
        width => ((width / DAY + 1) * DAY, format!("{} days", width / DAY + 1)),
    };
    let places = start / step..=end / step;
    let mut bars: BTreeMap<u64, Tally> = places.clone().map(|place| (place, Tally::default())).collect();
    if bars.len() < 3 {
        return html! {};
    }
    by_hour.iter().for_each(|(hour, tally)| bars.entry(hour.0 / step).or_default().add(*tally));
    let peak = bars.values().map(|tally| tally.calls).max().unwrap_or(1);
    let height = |count: u64| format!("height:{:.1}%", 100.0 * count as f64 / peak as f64);
    let label =
        |place: u64| Time(place * step).timestamp().strftime(if step < DAY { "%F %H:%M" } else { "%F" }).to_string();
    html! {
        figure {
            figcaption {
                span { "Calls per " (unit) ", at most " (number(peak)) }
                span { i.denied {} "denied" i {} "all others" }
            }
            div.bars role="img" aria-label={ "Calls per " (unit) } {
                @for (place, tally) in &bars {
                    div title={ (label(*place)) ": " (counted(tally.calls, "call", "calls")) ", " (tally.denied) " denied" } {
                        @if tally.denied > 0 { i.denied style=(height(tally.denied)) {} }
                        @if tally.calls > tally.denied { i style=(height(tally.calls - tally.denied)) {} }
                    }
                }
            }
            div.axis { span { (label(*places.start())) } span { (label(*places.end())) } }
        }
    }
}
