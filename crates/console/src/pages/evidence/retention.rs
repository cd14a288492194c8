//! How long calls are kept, and the holds that keep them longer.

use maud::{Markup, html};
use sshledger_admin::{
    operator::{HoldSpec, HoldView, SettingView},
    requests,
};
use sshledger_events::{Setting, SettingValue};
use sshledger_identity::Permission;

use crate::{
    Problem, SignedIn,
    pages::{
        fields::Fields,
        parts,
        parts::{Action, input},
        reply::{Outcome, Reply},
        settings, text,
    },
};

pub const RELEASE: Action = Action {
    label: "Release",
    path: "/holds/release",
    confirm: Some("Release this hold? Calls that are past their retention are then erased."),
};

pub async fn section(who: &SignedIn) -> Result<Markup, Problem> {
    let holds: Vec<HoldView> = who.list(requests::ListHolds).await?;
    let calls: SettingView = who.ask(requests::GetSettings(Some(Setting::RetentionDays))).await?;
    let output: SettingView = who.ask(requests::GetSettings(Some(Setting::OutputRetentionDays))).await?;
    let goes_sooner = matches!((&output.value, &calls.value), (SettingValue::Number(output), SettingValue::Number(calls)) if output < calls);
    let changes = who.operator.may(Permission::Administer);
    let rows = html! {
        @for hold in &holds {
            tr {
                td.wide { (text::line(&hold.reason)) }
                td {
                    @match hold.call_id { Some(id) => { "call " (parts::call_link(id, html! { (id) })) }, None => "calls" }
                    @if let Some(name) = &hold.connection { " on " (name) }
                    @if let Some(since) = hold.since { " from " (parts::time(since)) }
                    @if let Some(until) = hold.until { " until " (parts::time(until)) }
                    small { " (" (parts::counted(hold.calls, "call")) " so far)" }
                }
                td data-label="by" { (text::name(&hold.by)) }
                td { @if changes { (RELEASE.on(hold.id, &hold.reason)) } }
            }
        }
    };
    Ok(html! {
        section {
            h2 { "Retention and holds" }
            div #holds .stack data-live {
                p {
                    "Calls are kept for " b { (settings::value(&calls)) " days" } @if goes_sooner { " and their output for " b { (settings::value(&output)) } } ". "
                    "Changes of configuration are kept for good. " a href="/settings#limits" { "Settings" }
                }
                @if holds.is_empty() {
                    (parts::empty("No holds", html! { "For an incident or an audit, place a hold: the calls that it covers neither expire nor can be erased." }))
                } @else {
                    (parts::table(&["Reason", "Covers", "Placed by", ""], rows))
                }
            }
            @if changes {
                details {
                    summary { "Place a hold" }
                    form.panel method="post" action="/holds/add" data-send="reset" {
                        (input("Reason, which stays in the log for good", "reason", "").required())
                        div.fields {
                            (input("Call", "call", "any")) (input("Connection", "connection", "any"))
                            (input("Since", "since", "7d, or a date")) (input("Until", "until", "no end"))
                        }
                        button.primary { "Place the hold" }
                    }
                }
            }
        }
    })
}

pub async fn add_hold(who: SignedIn, fields: Fields) -> Outcome {
    let (call, connection, reason) = (fields.filled("call"), fields.filled("connection"), fields.text("reason"));
    let spec = HoldSpec { call, connection, since: fields.past("since")?, until: fields.future("until")?, reason };
    let hold: HoldView = who.ask(requests::AddHold(spec)).await?;
    Ok(Reply::Done(format!("Placed the hold. It covers {} so far.", parts::counted(hold.calls, "call"))))
}

pub async fn release_hold(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<HoldView>(requests::ReleaseHold(fields.text("id"))).await?;
    Ok(Reply::Done("Released the hold.".into()))
}
