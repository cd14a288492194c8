//! Changes that wait for a second admin, and break-glass, which does without a second person.

use maud::{Markup, html};
use sshledger_admin::{
    human,
    operator::{ApprovedChange, BreakGlassView, ProposalView},
    requests,
};
use sshledger_events::Setting;
use sshledger_identity::Permission;

use crate::{
    SignedIn,
    pages::{
        fields::Fields,
        parts,
        parts::{Action, input},
        reply::{Outcome, Reply, invalid},
        text,
    },
};

pub const APPROVE: Action = Action { label: "Approve", path: "/changes/approve", confirm: Some("Make this change?") };
pub const DENY: Action = Action { label: "Deny", path: "/changes/deny", confirm: None };
pub const END: Action = Action { label: "End it", path: "/break-glass/end", confirm: None };

/// Only where something takes a second person.
pub fn break_glass_switch(who: &SignedIn) -> Markup {
    let configuration = who.operator.gateway().ledger.configuration();
    let is_of_use = who.operator.connections().iter().any(|connection| connection.safeguards.two_approvers)
        || (configuration.settings.is_on(Setting::RequireSecondAdmin) && who.operator.may(Permission::Administer));
    html! {
        @if is_of_use && who.operator.may(Permission::Decide) {
            button type="button" data-opens="break-glass" { "Break-glass" }
            dialog #break-glass aria-labelledby="break-glass-title" {
                form.panel method="post" action="/break-glass" data-send="reset" {
                    h2 #break-glass-title { "Open break-glass" }
                    p { "You then need no second approver and no second admin. Everyone is told, and it is an open finding until someone else reviews it." }
                    (input("Reason", "reason", "").required())
                    (input("For how long, up to 1h", "for", "").with("15m"))
                    div.row { button.danger { "Open it" } button type="button" data-closes { "Cancel" } }
                }
            }
        }
    }
}

pub fn notices(who: &SignedIn) -> Markup {
    let (name, administers) = (who.operator.name(), who.operator.may(Permission::Administer));
    let proposals = if who.operator.may(Permission::Audit) { who.operator.proposals() } else { Vec::new() };
    html! {
        @for BreakGlassView { by, reason, expires_at } in who.operator.open_break_glass() {
            div.notice.danger.heading {
                p { b { "Break-glass: " } (by) " needs no second person until " (parts::time(expires_at)) ". " (text::line(&reason)) }
                @if administers || by == name { (END.on(&by, "")) }
            }
        }
        @for ProposalView { id, by, changes, .. } in proposals {
            div.notice.warn.heading {
                div { p { b { (by) } " waits for a second admin:" } @for change in &changes { p { (parts::code(change)) } } }
                @if administers { div.row { @if by != name { (APPROVE.on(id, &changes.join("; "))) } (DENY.on(id, "")) } }
            }
        }
    }
}

pub async fn approve(who: SignedIn, fields: Fields) -> Outcome {
    let approved: ApprovedChange = who.ask(requests::ApproveChange(fields.text("id"))).await?;
    let warnings = &approved.warnings;
    Ok(match approved.to_pass_on() {
        Some((what, secret)) => {
            Reply::Show(html! { p.notice.ok { "Changed. " (what) " " (parts::code(secret.expose())) } })
        }
        None if warnings.is_empty() => Reply::Done("Changed.".into()),
        None => Reply::Partly(format!("Changed. {}", warnings.join(" "))),
    })
}

pub async fn deny(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<ProposalView>(requests::DenyChange(fields.text("id"))).await?;
    Ok(Reply::Done("Denied.".into()))
}

pub async fn open(who: SignedIn, fields: Fields) -> Outcome {
    let length = fields
        .filled("for")
        .map(|text| human::duration(&text))
        .transpose()
        .map_err(|error| invalid(error.to_string()))?;
    who.ask::<BreakGlassView>(requests::OpenBreakGlass { reason: fields.text("reason"), length }).await?;
    Ok(Reply::Done("Break-glass is open.".into()))
}

pub async fn end(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<BreakGlassView>(requests::EndBreakGlass(fields.filled("id"))).await?;
    Ok(Reply::Done("It has ended.".into()))
}
