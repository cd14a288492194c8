//! The page of one connection.

use axum::{extract::Path, response::Response};
use maud::{Markup, html};
use sshledger_admin::{
    address::address,
    operator::{ConnectionChange, ConnectionView, TestResult},
    requests,
};
use sshledger_identity::Permission;

use super::{credentials, form, mode_tag, trust, trust_tag};
use crate::{
    Problem, SignedIn,
    layout::Section,
    pages::{
        fields::Fields,
        framed,
        parts::{Action, code, fact, hidden, input, tag},
        reply::{Outcome, Reply},
        text,
    },
};

pub const TEST: Action = Action { label: "Test", path: "/connection/test", confirm: None };
pub const RECONNECT: Action = Action { label: "Reconnect", path: "/connection/reconnect", confirm: None };
pub const REMOVE: Action = Action {
    label: "Remove",
    path: "/connection/remove",
    confirm: Some(
        "Remove this connection and its stored credentials? Rules that name it end for it, and will not hold for a new one of the same name. Its history stays.",
    ),
};

pub async fn show(who: SignedIn, Path(id): Path<String>) -> Response {
    framed(&who, Section::Connections, "Connection", content(&who, id).await)
}

async fn content(who: &SignedIn, id: String) -> Result<Markup, Problem> {
    let view: ConnectionView = who.ask(requests::ShowConnection(id)).await?;
    let changes = who.operator.may(Permission::Administer);
    let own = credentials::own(who).await?.into_iter().find(|own| own.connection == view.name);
    Ok(html! {
        div.heading.crowded {
            div #title .row data-live { h1 { (view.name) } (trust_tag(&view)) }
            a.button.small href={ "/history?connection=" (view.name) } { "History" }
            @if changes { @for action in [TEST, RECONNECT, REMOVE] { (action.on(view.id, &view.name)) } }
        }
        @for warning in &view.warnings { p.notice.warn { (crate::pages::text::line(warning)) } }
        div #result .result aria-live="polite" {}
        div.columns {
            section { h2 { "Host key" } (trust::panel(&view, changes)) }
            section { h2 { "Settings" } div #facts .panel data-live { (facts(&view)) } }
        }
        div.columns {
            @if let Some(own) = &own { (credentials::section(own)) }
            @if changes && !view.personal {
                section {
                    h2 { "Sudo" }
                    form.panel method="post" action="/connection/sudo" data-send="reset" {
                        (hidden("id", view.id))
                        (input("The password that sudo asks for", "password", "").secret().required())
                        div.row { button { "Store it" } button.danger name="forget" value="yes" data-confirm="Forget the stored sudo password?" formnovalidate { "Forget the stored one" } }
                    }
                }
            }
            @if changes {
                section { h2 { "Change" } details.panel { summary { "Edit this connection" } (form::form(who, Some(&view))) } }
            }
        }
    })
}

fn facts(view: &ConnectionView) -> Markup {
    let sudo = match view.sudo.as_str() {
        "passwordless" => "Needs no password",
        _ if view.personal => "With each person’s own password",
        "password" => "With a stored password",
        _ => "Not available",
    };
    let mut safeguards = view.safeguards.names();
    safeguards.extend(view.witnessed.then_some("witnessed calls"));
    html! {
        dl.facts {
            (fact("Address", Some(code(&address(&view.user, &view.host, view.port)))))
            (fact("Jump host", view.jump.as_deref().map(text::line)))
            (fact("Proxy command", view.proxy_command.as_deref().map(code)))
            (fact("Host key alias", view.host_key_alias.as_deref().map(code)))
            (fact("Login", Some(html! {
                @if view.logins.is_empty() { (view.login) }
                @for each in &view.logins { div { (each.login) " " @if let Some(key) = &each.key_fingerprint { (code(key)) } } }
            })))
            (fact("SSH agent", view.agent_socket.as_deref().map(code)))
            (fact("Sudo", Some(html! { (sudo) })))
            (fact("Shell", Some(code(&view.shell))))
            (fact("Mode", Some(mode_tag(view.mode))))
            (fact("Approvals", (!safeguards.is_empty()).then(|| html! { div.row { @for name in &safeguards { (tag("busy", name)) } } })))
            (fact("Guards", Some(html! { div.row { @for (guard, level) in &view.guards { (tag("plain", format!("{guard}: {level}"))) } } })))
            (fact("Masking", Some(html! {
                @if view.masking { "On" } @else { (tag("warn", "off")) " for secrets that are known only by their form" }
                @for pattern in &view.mask_patterns { div { (code(pattern)) } }
            })))
            (fact("Literal secrets", view.allow_inline_credentials.then(|| html! { (tag("warn", "allowed")) " in commands" })))
            (fact("Tags", (!view.tags.is_empty()).then(|| text::line(&view.tags.join(", ")))))
            (fact("Description", (!view.description.is_empty()).then(|| text::line(&view.description))))
        }
    }
}

pub async fn test(who: SignedIn, fields: Fields) -> Outcome {
    let result: TestResult = who.ask(requests::TestConnection(fields.text("id"))).await?;
    Ok(Reply::Show(html! {
        div.panel {
            h2 { @if result.ok { "Every step works" } @else { "A step failed" } }
            dl.facts {
                @for step in &result.steps {
                    (fact(&step.step, Some(html! { @if step.ok { (tag(if step.verdict() == "ok" { "ok" } else { "plain" }, step.verdict())) } @else { (tag("danger", "failed")) } " " (text::line(&sshledger_admin::human::for_a_person(&step.detail))) })))
                }
            }
        }
    }))
}

pub async fn reconnect(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<ConnectionView>(requests::Reconnect(fields.text("id"))).await?;
    Ok(Reply::Done("The next call logs in afresh.".into()))
}

pub async fn remove(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<ConnectionView>(requests::RemoveConnection(fields.text("id"))).await?;
    Ok(Reply::Go("/connections".into()))
}

pub async fn set_sudo(who: SignedIn, fields: Fields) -> Outcome {
    let forget_sudo = fields.has("forget");
    let sudo_password = (!forget_sudo).then(|| fields.raw("password").to_owned().into());
    let change = ConnectionChange { sudo_password, forget_sudo, ..ConnectionChange::default() };
    who.ask::<ConnectionView>(requests::EditConnection(fields.text("id"), change)).await?;
    Ok(Reply::Done(if forget_sudo { "Forgot the sudo password." } else { "Stored the sudo password." }.into()))
}
