//! The report's tables.

use std::{cmp::Reverse, collections::BTreeMap};

use maud::{Markup, html};
use sshledger_events::{Status, Time};
use sshledger_replay::{
    DescribedEvent, Exception,
    query::{
        access::AccessRow,
        audit::{Entry, List, Reviewer, Tally},
    },
};

use super::{LISTED, moment, number};
use crate::cli::output::{or_blank, visible};

pub fn tallies(title: &str, tallies: &BTreeMap<String, Tally>) -> Markup {
    let mut rows: Vec<_> = tallies.iter().collect();
    rows.sort_by_key(|(_, tally)| Reverse(tally.calls));
    let rows = rows.into_iter().map(|(name, Tally { calls, ran, approved, sudo, denied, interrupted })| {
        (name, [calls, ran, approved, sudo, denied, interrupted].map(|count| number(*count)))
    });
    figures(title, ["Calls", "Sent to a host", "Approved", "With sudo", "Denied", "Interrupted"], rows.collect())
}

pub fn reviewers(reviewers: &BTreeMap<String, Reviewer>) -> Markup {
    let rows = reviewers.iter().map(|(name, one)| {
        (
            name,
            [number(one.approved), number(one.denied), wait(one.fastest_ms), wait(one.median_ms), wait(one.slowest_ms)],
        )
    });
    figures("Person", ["Approved", "Denied", "Shortest wait", "Median wait", "Longest wait"], rows.collect())
}

fn figures<const N: usize>(title: &str, columns: [&str; N], rows: Vec<(&String, [String; N])>) -> Markup {
    html! {
        @if !rows.is_empty() {
            div.scroll { table.numbers {
                thead { tr { th { (title) } @for column in columns { th { (column) } } } }
                tbody { @for (name, cells) in rows {
                    tr { th scope="row" { (visible(name)) } @for cell in cells { td.zero[cell == "0"] { (cell) } } }
                } }
            } }
        }
    }
}

pub fn calls(list: &List<Entry>, if_empty: &str) -> Markup {
    listing(list, if_empty, "calls", &["Time", "Agent, host", "Command, reason", "Decided by", "Outcome"], |entry| {
        let call = &entry.call;
        let explanation = if call.status == Status::Denied { entry.why.as_ref().or(call.error.as_ref()) } else { None };
        html! {
            td { (time(call.requested_at)) small.id { (call.call_id) } }
            td { (visible(&call.agent)) small { (visible(&or_blank(call.connection.as_ref()))) } }
            td {
                @if call.uses_sudo() && !call.command.starts_with("sudo ") { span.tag { "sudo" } " " }
                @if call.sudo.is_none() { span.tag { "sudo unknown" } " " }
                code { (visible(&call.explained())) }
                @if let Some(erased) = call.erased.as_ref().filter(|_| call.is_erased()) { em { (visible(&erased.to_string())) } }
                @if let Some(reason) = &call.reason { small { q { (visible(reason)) } } }
                @if let Some(explanation) = explanation { small.why { (visible(explanation)) } }
            }
            td {
                (visible(&or_blank(call.deciders())))
                @if let Some(waited) = entry.waited_ms { small { "in " (wait(waited)) } }
            }
            td { (visible(&call.outcome.replace('_', " "))) }
        }
    })
}

pub fn described(list: &List<DescribedEvent>, if_empty: &str) -> Markup {
    listing(list, if_empty, "events", &["Time", "By", "What"], |described| {
        let details = described.details.join("; ");
        html! {
            td { (time(described.event.time)) }
            td { (visible(described.by.as_deref().unwrap_or("gateway"))) }
            td { @if described.weakens { span.tag { "weakens" } " " } (visible(&described.what)) @if !details.is_empty() { small { (visible(&details)) } } }
        }
    })
}

/// `is_partial` says that the sign-offs are not in the bundle.
pub fn exceptions(list: &List<Exception>, is_partial: bool) -> Markup {
    let if_empty = if is_partial { "There are none among the events of this bundle." } else { "There are none." };
    listing(list, if_empty, "events", &["Time", "By", "Exception", "Reviewed by"], |found| {
        html! {
            td { (time(found.at)) @if let Some(call) = found.call_id { small.id { (call) } } }
            td { (visible(&or_blank(found.by.as_ref()))) small { (visible(&or_blank(found.connection.as_ref()))) } }
            td { span.tag { (found.kind.words()) } " " (visible(&found.what)) }
            td { @match &found.reviewed_by { Some(name) => (visible(name)), None if is_partial => "not in this bundle", None => strong { "open" } } }
        }
    })
}

pub fn access(list: &List<AccessRow>, if_empty: &str) -> Markup {
    listing(
        list,
        if_empty,
        "events",
        &["From, until", "Host", "Who", "May"],
        |AccessRow { connection, right, from, until, .. }| {
            html! {
                td { (time(*from)) @if let Some(until) = until { small { (time(*until)) } } }
                td { (visible(connection)) small { (visible(&or_blank(right.account.as_ref()))) } }
                td { (visible(&right.who)) small { (right.through) @if let Some(owner) = &right.owner { " of " (visible(owner)) } } }
                td { (visible(&right.may)) }
            }
        },
    )
}

fn listing<T>(list: &List<T>, if_empty: &str, class: &str, columns: &[&str], cells: impl Fn(&T) -> Markup) -> Markup {
    html! {
        @if list.first.is_empty() { p.none { (if_empty) } } @else {
            div.scroll { table class=(class) {
                thead { tr { @for column in columns { th { (column) } } } }
                tbody { @for item in list.first.iter().take(LISTED) { tr { (cells(item)) } } }
            } }
        }
        @if list.count > LISTED as u64 {
            p.more { "These are the first " (LISTED) " of " (number(list.count)) ". --json has them all." }
        }
    }
}

fn time(time: Time) -> Markup {
    html! { time { (moment(time)) } }
}

fn wait(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0 => "under 1 s".into(),
        1..10 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}
