//! Where the log goes outside the gateway, and how far behind each copy is.

use std::time::Duration;

use maud::{Markup, html};
use sshledger_admin::{
    operator::{SinkCredentials, SinkView},
    requests,
};
use sshledger_identity::Permission;
use sshledger_outlets::OutletStatus;

use crate::{
    SignedIn,
    pages::{
        fields::Fields,
        parts,
        parts::{Action, code},
        reply::{Outcome, Reply},
        text,
    },
};

pub const RESUME: Action = Action { label: "Try again", path: "/sinks/resume", confirm: None };

pub fn section(who: &SignedIn, outlets: &[OutletStatus]) -> Markup {
    let changes = who.operator.may(Permission::Administer);
    let rows = html! { @for outlet in outlets { (row(outlet, changes)) } };
    html! {
        section #outlets data-live="beat" {
            h2 { "Sinks, archives and witnesses" }
            @if outlets.is_empty() {
                (parts::empty("The log is on this machine only", html! { "Send it to a SIEM with " (code("sshledger sink add")) ", or to an object store with " (code("sshledger archive add")) "." }))
            } @else {
                (parts::table(&["Name", "Goes to", "State", "Behind by", "Last checkpoint", ""], rows))
            }
        }
    }
}

fn row(outlet: &OutletStatus, changes: bool) -> Markup {
    let tone = if outlet.trouble.is_some() { "danger" } else { "ok" };
    html! {
        tr {
            td { (text::name(&outlet.name)) " " small { (outlet.kind) } }
            td.wide {
                (code(&outlet.address))
                @if let Some(trouble) = &outlet.trouble {
                    p.muted { "Since " (parts::time(trouble.since)) ": " (text::line(&trouble.error)) }
                }
                @if let Some(rejected) = &outlet.rejected {
                    p.muted { (parts::counted(rejected.count, "record")) " rejected, the last " (text::line(&rejected.last_id)) ": " (text::line(&rejected.last_error)) }
                }
            }
            td { (parts::tag(tone, outlet.state())) }
            td data-label="behind by" {
                @match outlet.lag_events {
                    0 => "nothing",
                    events => { (parts::counted(events, "event")) ", " (parts::span(Duration::from_secs(outlet.lag_seconds.max(1)))) },
                }
            }
            td.muted data-label="checkpoint" { @match &outlet.anchor { Some(anchor) => (parts::ago(anchor.at)), None => "none yet" } }
            td { @if changes && outlet.kind == "sink" && outlet.trouble.is_some() { (RESUME.on(outlet.id, &outlet.name)) } }
        }
    }
}

pub fn outside_anchor(outlets: &[OutletStatus]) -> Markup {
    html! {
        @match OutletStatus::outside_anchor(outlets) {
            Some((outlet, anchor)) => {
                (parts::tag(if outlet.trouble.is_some() { "warn" } else { "ok" }, format!("{} {}", outlet.kind, outlet.name)))
                " It was given a checkpoint of " (parts::counted(anchor.size, "event")) " " (parts::ago(anchor.at)) "."
            },
            None => {
                (parts::tag("warn", "none known"))
                " Add a witness, a sink or an archive on another machine, or keep a copy of this checkpoint elsewhere. A rewrite shows only against a copy, or against the receipts that agents hold."
            },
        }
    }
}

pub async fn resume(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<SinkView>(requests::ResumeSink(fields.text("id"), SinkCredentials::default())).await?;
    Ok(Reply::Done("The sink tries again.".into()))
}
