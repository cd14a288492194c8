//! Deciding a request: the buttons of its card, and what they do.

use axum::http::HeaderMap;
use maud::{Markup, html};
use serde_json::json;
use sshledger_admin::{
    operator::{Approval, Operator, OperatorError, PendingCall, Review, Standing},
    requests,
};
use sshledger_events::Tool;
use sshledger_identity::Permission;
use sshledger_signing::Namespace;

use crate::{
    SignedIn,
    pages::{
        fields::Fields,
        parts,
        parts::{code, hidden, input, tick},
        reply::{Outcome, Reply, invalid},
        text,
    },
    passkey,
    sign_in::code_field,
};

/// `assets/queue.js` presses these by `aria-keyshortcuts`, and guards the forms with `data-approves`.
pub fn choices(call: &PendingCall, viewer: &Operator) -> Markup {
    let (id, demands, hindrance) = (call.call_id, &call.demands, hindrance(call, viewer));
    let approves = hindrance.is_none();
    let widens = approves
        && call.plan.is_none()
        && call.obstacle.is_none()
        && demands.offers_more(viewer.may(Permission::Administer));
    let script = call.script.as_ref().filter(|_| widens);
    let (rules, grants) = (
        widens && !call.proposed_rules.is_empty(),
        widens && call.tool != Tool::WorkSessionCreate && call.terminal.is_none(),
    );
    let run = call.run.as_ref().filter(|_| widens);
    let takes_code = demands.needs_code && !has_passkey(viewer);
    let hosts = call.group.as_ref().map_or(1, |group| group.hosts.len());
    let own = approvable(call, viewer);
    let place = if call.group.is_some() { own.join(", ") } else { call.connection.clone() };
    let approve = if call.group.is_some() && own.len() < hosts {
        format!("Approve {} of {hosts}", own.len())
    } else if hosts > 1 {
        format!("Approve all {hosts}")
    } else if let Some((own, all)) = own_steps(call, viewer).filter(|(own, all)| own < all) {
        format!("Approve {own} of {all} steps")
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
                (hidden("id", id)) (hidden("shown", call.shown)) (hidden(name, "yes")) (terms) button.primary { (label) }
            }
        }
    };
    html! {
        // They are made anew if what they stand for changes.
        div.choices data-keep={ (call.shown) " " (approves) } {
            div.row {
                @if let Some(hindrance) = hindrance {
                    p.muted { (hindrance) }
                } @else if takes_code {
                    (opener("coded", "a", &approve))
                } @else {
                    form.row method="post" action="/approve" data-send data-approves {
                        (hidden("id", id)) (hidden("shown", call.shown))
                        button.primary aria-keyshortcuts="a" { (approve) kbd aria-hidden="true" { "A" } }
                    }
                }
                @if script.is_some() { (opener("standing", "t", "Keep approved")) }
                @if rules { (opener("rule", "r", "Add a rule")) }
                @if run.is_some() { (opener("run", "u", if call.terminal.is_some() { "Let it type" } else { "Approve the run" })) }
                @if grants { (opener("grant", "g", "Grant time")) }
                (opener("deny", "d", "Deny"))
            }
            @if approves && takes_code {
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
                    p { "From now on, every agent may do this without approval:" }
                    ul.proposed {
                        @for rule in &call.proposed_rules {
                            @let places: Vec<_> = rule.connections.iter().map(String::as_str).filter(|name| call.group.is_none() || own.contains(name)).collect();
                            @if !places.is_empty() { li { (code(&rule.pattern)) " on " (places.join(", ")) ", " (text::line(&rule.width)) } }
                        }
                    }
                    div.fields { (input("Until (optional)", "until", "8h, 30d or a date")) }
                }, "Approve and add the rule"))
            }
            @if let Some(run) = run {
                (approval("run", html! {
                    p { "This also allows " (text::line(run)) ". Each is still recorded, and guards, ask rules and deny rules still apply." }
                    div.fields { (input("For how long", "until", "").with(&format!("{}m", Approval::USUAL_RUN.as_secs() / 60)).required()) }
                    (tick("Also through sudo", "sudo", false))
                }, "Approve and allow the rest"))
            }
            @if grants {
                (approval("grant", html! {
                    p { (call.agent) " may then run anything on " (place) " without approval. Guards, ask rules and deny rules still apply." }
                    div.fields { (input("For how long", "until", "").with("30m").required()) }
                    (tick("Also through sudo", "sudo", false))
                }, "Approve and grant"))
            }
            }
        // A message that is being typed outlasts a change of the card.
        form.denial id={ "deny-" (id) } data-keep method="post" action="/deny" data-send hidden {
            (hidden("id", id))
            (input("Message for the agent (optional)", "message", "What should it do instead?"))
            button.danger { "Deny the request" }
        }
    }
}

/// The hosts of a group for which this person's approval would count.
fn approvable<'a>(call: &'a PendingCall, viewer: &Operator) -> Vec<&'a str> {
    let hosts = call.group.iter().flat_map(|group| &group.hosts);
    hosts.filter(|host| !host.demands.excludes(viewer)).map(|host| host.connection.as_str()).collect()
}

/// Why this person can only deny.
fn hindrance(call: &PendingCall, viewer: &Operator) -> Option<Markup> {
    let (demands, name) = (&call.demands, Some(viewer.name()));
    if demands.barred == name {
        Some(html! { "This agent is yours, so someone else must approve." })
    } else if demands.excludes(viewer) {
        Some(html! { "You have approved this." })
    } else if call.group.is_some() && approvable(call, viewer).is_empty() {
        Some(html! { "These hosts wait for someone else." })
    } else if own_steps(call, viewer).is_some_and(|(own, _)| own == 0) {
        Some(html! { "These steps wait for someone else." })
    } else if has_passkey(viewer) {
        None
    } else if viewer.account().is_ok_and(|person| !person.keys.is_empty()) {
        Some(
            html! { "You sign your approvals. Run " (code(&format!("sshledger approve {} --sign-with KEY", call.call_id))) ", or " a href="/account#keys" { "add a passkey" } "." },
        )
    } else if demands.needs_signature {
        Some(html! { "Approvals are signed here, so " a href="/account#keys" { "add a passkey" } "." })
    } else if demands.needs_code && !viewer.account().is_ok_and(|person| person.has_totp) {
        Some(html! { "To approve sudo here, " a href="/account" { "set up TOTP" } " or a passkey." })
    } else {
        None
    }
}

fn has_passkey(viewer: &Operator) -> bool {
    viewer.known(&viewer.gateway().ledger.configuration()).is_some_and(|known| known.has_passkey())
}

pub async fn approve(who: SignedIn, headers: HeaderMap, fields: Fields) -> Outcome {
    let (until, days) = (fields.future("until")?, fields.parsed("days")?);
    let grants = fields.has("grant") || fields.has("run");
    if grants && until.is_none() {
        return Err(invalid("say how long the grant is to last. Nothing was approved").into());
    }
    let keys = who.operator.account()?.keys;
    let approval = Approval {
        signature: passkey::signature(Namespace::Approval, &fields, &keys, &headers)?,
        shown: Some(fields.needed("shown")?),
        code: fields.secret("code"),
        add_rules: fields.has("rule"),
        rules_expire_at: until.filter(|_| fields.has("rule")),
        grant_until: until.filter(|_| grants),
        run: fields.has("run"),
        grant_sudo: fields.has("sudo"),
        standing: fields.has("standing").then_some(Standing { days }),
    };
    if approval.signature.is_none() && has_passkey(&who.operator) {
        let card: PendingCall = who.ask(requests::FindPending(fields.text("id"))).await?;
        if approval.shown != Some(card.shown) {
            return Err(OperatorError::NotAsShown.into());
        }
        // A span would mean another time when the form comes again.
        let fixed = json!({"until": until.map(|until| until.to_string()).unwrap_or_default()});
        return Ok(Reply::Sign(passkey::request(Namespace::Approval, &card.statement(&approval).text, &keys, fixed)));
    }
    let review: Review = who.ask(requests::Approve(fields.text("id"), approval)).await?;
    let mut message = review.message("");
    if !review.rules.is_empty() {
        message += &format!(" Added {}.", parts::counted(review.rules.len(), "rule"));
    }
    Ok(if review.is_whole() { Reply::Done(message) } else { Reply::Partly(message) })
}

pub async fn deny(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<Review>(requests::Deny { call: fields.text("id"), message: fields.filled("message") }).await?;
    Ok(Reply::Done("Denied.".into()))
}

/// Of a plan's waiting steps: those that this person can approve, and all.
fn own_steps(call: &PendingCall, viewer: &Operator) -> Option<(usize, usize)> {
    let plan = call.plan.as_ref()?;
    Some((plan.waiting().filter(|step| !step.demands.excludes(viewer)).count(), plan.waiting().count()))
}
