//! Deciding a request: the buttons of its card, and what they do.

use maud::{Markup, html};
use sshledger_admin::{
    operator::{Approval, Demands, Operator, PendingCall, Review, Standing},
    requests,
};
use sshledger_events::{Status, Tool};
use sshledger_identity::Permission;

use crate::{
    SignedIn,
    pages::{
        fields::Fields,
        parts,
        parts::{code, hidden, input, tick},
        reply::{Outcome, Reply},
        text,
    },
    sign_in::code_field,
};

/// `assets/queue.js` presses these by `aria-keyshortcuts`, and guards the forms with `data-approves`.
pub fn choices(call: &PendingCall, viewer: &Operator) -> Markup {
    let (id, demands, hindrance) = (call.call_id, &call.demands, hindrance(&call.demands, viewer));
    let approves = hindrance.is_none();
    let widens = approves && call.plan.is_none() && demands.offers_more(viewer.may(Permission::Administer));
    let script = call.script.as_ref().filter(|_| widens);
    let (rules, grants) = (widens && !call.proposed_rules.is_empty(), widens && call.tool != Tool::WorkSessionCreate);
    let hosts = call.group.as_ref().map_or(1, |group| group.hosts.len());
    let place = if hosts > 1 { "these hosts" } else { &call.connection };
    let approve = if hosts > 1 {
        format!("Approve all {hosts}")
    } else if call.plan.is_some() {
        "Approve the plan".into()
    } else {
        "Approve".into()
    };
    let opener = |name: &str, key: &str, label: &str| {
        html! {
            button.danger[name == "deny"].primary[name == "coded"] type="button" aria-controls={ (name) "-" (id) } aria-expanded="false" aria-keyshortcuts=(key) {
                (label) kbd aria-hidden="true" { (key.to_uppercase()) }
            }
        }
    };
    let approval = |name: &str, terms: Markup, label: &str| {
        html! {
            form id={ (name) "-" (id) } method="post" action="/approve" data-send data-approves hidden {
                (hidden("id", id)) (hidden(name, "yes")) (terms) button.primary { (label) }
            }
        }
    };
    // They are made anew if what they stand for changes.
    let meaning = blake3::hash(format!("{id} {hosts} {approves} {demands:?} {:?}", call.proposed_rules).as_bytes());
    html! {
        div.choices data-keep=(meaning.to_hex().as_str()) {
            div.row {
                @if let Some(hindrance) = hindrance {
                    p.muted { (hindrance) }
                } @else if demands.needs_code {
                    (opener("coded", "a", &approve))
                } @else {
                    form.row method="post" action="/approve" data-send data-approves {
                        (hidden("id", id))
                        button.primary aria-keyshortcuts="a" { (approve) kbd aria-hidden="true" { "A" } }
                    }
                }
                @if script.is_some() { (opener("standing", "t", "Keep approved")) }
                @if rules { (opener("rule", "r", "Add a rule")) }
                @if grants { (opener("grant", "g", "Grant time")) }
                (opener("deny", "d", "Deny"))
            }
            @if approves && demands.needs_code {
                (approval("coded", code_field("The code from your authenticator app", true), "Approve with this code"))
            }
            @if let Some(script) = script {
                (approval("standing", html! {
                    p { "This exact script may then run again without approval, with the same path, arguments, host and account." }
                    div.fields { (input("For how many days", "days", "").with(&script.standing_days.to_string()).required()) }
                }, "Approve and keep approved"))
            }
            @if rules {
                (approval("rule", html! {
                    div { "From now on, every agent may run this on " (place) " without approval:" @for rule in &call.proposed_rules { div { (code(rule)) } } }
                    @if !call.proposed_limits.is_empty() { p { "That holds " (text::line(&call.proposed_limits.join(", "))) "." } }
                    div.fields { (input("Until (optional)", "until", "8h, 30d or a date")) }
                }, "Approve and add the rule"))
            }
            @if grants {
                (approval("grant", html! {
                    p { (call.agent) " may then run anything on " (place) " without approval. Guards, ask rules and deny rules still apply." }
                    div.fields { (input("For how long", "until", "").with("30m").required()) }
                    (tick("Also through sudo", "sudo", false))
                }, "Approve and grant"))
            }
            form id={ "deny-" (id) } method="post" action="/deny" data-send hidden {
                (hidden("id", id))
                (input("Message for the agent (optional)", "message", "What should it do instead?"))
                button.danger { "Deny the request" }
            }
        }
    }
}

/// Why this person can only deny.
fn hindrance(demands: &Demands, viewer: &Operator) -> Option<Markup> {
    let name = Some(viewer.name());
    if demands.barred == name {
        Some(html! { "This agent is yours, so someone else must approve." })
    } else if demands.approved_by == name {
        Some(html! { "You have approved this." })
    } else if demands.needs_code && !viewer.account().is_ok_and(|person| person.has_totp) {
        Some(html! { "To approve sudo here, " a href="/account" { "set up TOTP" } "." })
    } else {
        None
    }
}

pub async fn approve(who: SignedIn, fields: Fields) -> Outcome {
    let (until, days) = (fields.future("until")?, fields.parsed("days")?);
    let approval = Approval {
        code: fields.secret("code"),
        add_rules: fields.has("rule"),
        rules_expire_at: until.filter(|_| fields.has("rule")),
        grant_until: until.filter(|_| fields.has("grant")),
        grant_sudo: fields.has("sudo"),
        standing: fields.has("standing").then_some(Standing { days }),
    };
    let review: Review = who.ask(requests::Approve(fields.text("id"), approval)).await?;
    let mut message = match (&review.not_started, review.status) {
        _ if review.need_second_approver > 0 => "Approved. A second person must approve as well.".into(),
        (Some(why), _) => format!("Approved, but it did not run. The agent was told: {why}"),
        (None, Status::AwaitingApproval) => "Approved. It has not started yet.".into(),
        (None, _) => "Approved.".into(),
    };
    if !review.rules.is_empty() {
        message += &format!(" Added {}.", parts::counted(review.rules.len(), "rule"));
    }
    Ok(Reply::Done(message))
}

pub async fn deny(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<Review>(requests::Deny { call: fields.text("id"), message: fields.filled("message") }).await?;
    Ok(Reply::Done("Denied.".into()))
}
