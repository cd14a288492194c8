//! The page. It loads nothing and runs nothing, and `maud` escapes every value in it.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;
use sshledger_replay::query::audit::{Audit, Findings};

use super::{chart::chart, counted, moment, number, tables};
use crate::cli::{bundle, output::visible};

/// One report after another, for an archive of several gateways.
pub fn page(audits: &[Audit]) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "SSH access by AI agents" @if let Some(audit) = audits.first() { ", up to " (end(audit)) " UTC" } }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                @for audit in audits { (report(audit)) }
                footer { "Made by sshledger " (env!("CARGO_PKG_VERSION")) ". All times are UTC." }
            }
        }
    }
}

fn end(audit: &Audit) -> String {
    let reach = audit.verification.archive.as_ref().map_or(audit.made_at, |held| held.ends_at);
    moment(audit.until.map_or(reach, |until| until.min(reach)))
}

fn report(audit: &Audit) -> Markup {
    let origin = audit.verification.epochs.last().map_or("unknown".into(), |epoch| visible(&epoch.origin));
    let since = audit.since.map_or("The log’s start".into(), moment);
    html! {
        header {
            p.kicker { "Audit report" }
            h1 { "SSH access by AI agents" @if let Some(name) = &audit.verification.gateway { " through " (visible(name)) } }
            dl.facts {
                div { dt { "Period (UTC)" } dd { (since) " to " (end(audit)) } }
                @if let Some(filters) = filters(audit) { div { dt { "Only" } dd { (visible(&filters)) } } }
                div { dt { "Gateway" } dd { (origin) } }
                div { dt { "Made" } dd { (moment(audit.made_at)) } }
            }
        }
        main {
            (verdict(audit))
            @if let Some(findings) = &audit.findings { (sections(findings, audit)) }
            (proof(audit))
        }
    }
}

/// Other than the period, as they are named in JSON.
fn filters(audit: &Audit) -> Option<String> {
    let Ok(Value::Object(fields)) = serde_json::to_value(&audit.filter) else { return None };
    let words = fields.iter().filter_map(|(name, value)| match value {
        Value::Bool(true) => Some(name.clone()),
        Value::Array(values) if !values.is_empty() => {
            Some(format!("{name} {}", values.iter().map(Value::to_string).collect::<Vec<_>>().join(" or ")))
        }
        _ => None,
    });
    words.reduce(|all, next| format!("{all}; {next}"))
}

fn verdict(audit: &Audit) -> Markup {
    let (found, is_anchored) = (&audit.verification, !audit.checked_against.is_empty());
    if let Some(damage) = &found.damage {
        return html! {
            section.verdict.bad {
                h2 { "The log does not verify" }
                p { (visible(damage)) "." }
                p { "No figures are given, because none could be relied on." }
            }
        };
    }
    html! {
        section.verdict.caution[found.lost_events > 0 || !is_anchored || !found.forks.is_empty()] {
            h2 {
                @if is_anchored { "The log verifies" } @else { "The log agrees with itself, and was checked against nothing else" }
                @if found.lost_events > 0 { ", and records a loss" }
            }
            p {
                (counted(found.events, "event was", "events were")) " recomputed and checked against the signed checkpoint."
                @if found.unsigned_events > 0 { " Not yet signed: " (number(found.unsigned_events)) "." }
                @if found.erased_bodies > 0 {
                    " The content of " (number(found.erased_bodies)) " is gone, in each case by a recorded erasure."
                }
                @if found.lost_events > 0 { " " strong { (counted(found.lost_events, "event is", "events are")) " lost." } }
                @if found.key_given { " The signing key is the one that was given." }
                @else { " The signing key is the one that the log itself names." }
                @if is_anchored {
                    " The log extends what was kept outside it: " (visible(&audit.checked_against.join("; "))) "."
                } @else { " No outside record was given, so a rewrite by the key’s holder is not ruled out. Give one with --checkpoint." }
            }
            @for fork in &found.forks { p { strong { "Alarm: " } (visible(&fork.to_string())) "." } }
            @if let Some(contents) = &found.bundle {
                p {
                    strong { "This report is made from a bundle, and covers only what that holds: " }
                    (visible(&bundle::claim(contents))) "."
                    @if audit.partial { " Other events, such as sign-ins, reviews and other people’s access, are not in this bundle." }
                }
            }
        }
    }
}

fn sections(findings: &Findings, audit: &Audit) -> Markup {
    let (total, lists) = (findings.total, &findings.lists);
    // A bundle's silence on what it does not hold proves nothing.
    let none = |words| if audit.partial { "Not in this bundle." } else { words };
    let figures = [
        ("Calls", total.calls),
        ("Sent to a host", total.ran),
        ("Approved", total.approved),
        ("With sudo", total.sudo),
        ("Denied", total.denied),
        ("Interrupted", total.interrupted),
    ];
    html! {
        (section("Exceptions", "What a reviewer must look at, and who has signed it off.",
            tables::exceptions(&lists.exceptions, audit.partial)))
        (section("Activity", "A call is one request by an agent, and counts in the period in which it was made. A call to many hosts counts once for each host, and a plan once for each step.", html! {
            dl.figures { @for (label, count) in figures { div { dt { (label) } dd { (number(count)) } } } }
            @if findings.erased_calls > 0 {
                p.none {
                    "Erased since: " (counted(findings.erased_calls, "call", "calls"))
                    ". Their text is gone, and they are counted."
                    @if findings.unknown_calls > 0 { " Of " (number(findings.unknown_calls)) ", the use of sudo and the approver are unknown." }
                }
            }
            @if findings.unsearched_calls > 0 {
                p.none { "Erased calls that may match the filters, and are not counted: " (number(findings.unsearched_calls)) "." }
            }
            (chart(&findings.by_hour, audit))
            (tables::tallies("Agent", &findings.by_agent))
            (tables::tallies("Host", &findings.by_connection))
        }))
        (section("Approvals", "Calls that waited for a person. The wait is from the request to the decision.", html! {
            (tables::reviewers(&findings.reviewers))
            (tables::calls(&lists.approvals, "No call was approved by a person."))
        }))
        (section("Use of sudo", "Every request to act as root or another user, whether or not it ran.",
            tables::calls(&lists.sudo, "No agent asked for sudo.")))
        (section("Denials", "Calls that a person, a rule or a guard stopped before they reached a host.",
            tables::calls(&lists.denials, "No call was denied.")))
        (section("Refused actions", "What people were not allowed to do, and agents’ tokens that were not taken.",
            tables::described(&lists.refusals, none("Nothing was refused."))))
        (section("Access", "Who could do what on which host.", tables::access(&lists.access, none("No one had access."))))
        (section("Configuration changes", "Hosts, trusted keys, rules, people, agents, holds and settings.",
            tables::described(&lists.configuration, none("Nothing was changed."))))
        (section("Interruptions", "An interrupted call may have gone on running on its host. It was not sent again.", html! {
            (tables::calls(&lists.interrupted, "No call was interrupted."))
            h3 { "The gateway" }
            (tables::described(&lists.gateway, none("It neither started nor stopped.")))
        }))
        (section("Erasures", "Content that was removed. The record that each call took place remains.",
            tables::described(&lists.erasures, none("Nothing was erased."))))
        (section("Reviews", "Sign-offs of exceptions, and checks of hosts’ own logs.",
            tables::described(&lists.reviews, none("There was no review."))))
        (section("Sign-ins", "People’s access to the console.", tables::described(&lists.sign_ins, none("No one signed in."))))
        (section("Access to recorded output", "Who read or exported output through the running gateway.",
            tables::described(&lists.output_reads, none("No one did."))))
    }
}

fn section(title: &str, lead: &str, content: Markup) -> Markup {
    html! { section { h2 { (title) } p.lead { (lead) } (content) } }
}

fn proof(audit: &Audit) -> Markup {
    let lead = "This page is not itself signed, but the log is. Ask for a bundle of the period, check it with the key \
                below, and make the report again from it. The log shows what each host sent, not what the host did.";
    section(
        "Checking this report",
        lead,
        html! {
            div.proof {
                pre { "sshledger verify --from FILE --key KEY\nsshledger report --from FILE --key KEY --output report.html" }
                @if let Some(epoch) = audit.verification.epochs.last() {
                    h3 { "Verifier key" }
                    pre { (visible(&epoch.key)) }
                }
                @if let Some(note) = &audit.checkpoint {
                    h3 { "Signed checkpoint" }
                    pre { @for line in note.lines() { (visible(line)) "\n" } }
                }
            }
        },
    )
}
