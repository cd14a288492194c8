//! The person's own page: password, TOTP, keys and personal credentials.

use std::sync::Arc;

use axum::{
    Form, Router,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use maud::{Markup, PreEscaped, html};
use qrcode::{QrCode, render::svg};
use serde::Deserialize;
use sshledger_admin::{Gateway, operator::PersonView};
use sshledger_identity::{Permission, SHORTEST_PASSWORD, TotpOffer};
use sshledger_ledger::Secret;

use super::{
    Problem, SignedIn, layout,
    layout::{Section, Viewer},
    sign_in::{code_field, complaint},
    signed_in::{ACCOUNT_PATH, Browser, SIGN_IN_PATH},
};

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/account", get(async |who: SignedIn| page(&who, None)))
        .route("/account/password", post(change_password))
        .route("/account/totp", post(enable_totp))
        .route("/account/totp/remove", post(disable_totp))
        .route("/account/sign-out", post(sign_out))
}

#[derive(Deserialize)]
struct Fields {
    #[serde(default = "nothing")]
    password: Secret,
    #[serde(default = "nothing")]
    new_password: Secret,
    #[serde(default = "nothing")]
    code: Secret,
}

fn nothing() -> Secret {
    String::new().into()
}

async fn change_password(who: SignedIn, browser: Browser, Form(fields): Form<Fields>) -> Response {
    match who.operator.change_password(fields.password, fields.new_password, browser.visit).await {
        Ok(token) => browser.keep(Some(&token), ACCOUNT_PATH),
        Err(error) => outcome(&who, Err(error)),
    }
}

async fn enable_totp(who: SignedIn, browser: Browser, Form(fields): Form<Fields>) -> Response {
    outcome(&who, who.operator.enable_totp(fields.password, fields.code, browser.visit).await)
}

async fn disable_totp(who: SignedIn, browser: Browser, Form(fields): Form<Fields>) -> Response {
    outcome(&who, who.operator.disable_totp(fields.code, browser.visit).await)
}

async fn sign_out(who: SignedIn, browser: Browser) -> Result<Response, Problem> {
    who.operator.sign_out().await?;
    Ok(browser.keep(None, SIGN_IN_PATH))
}

fn outcome(who: &SignedIn, done: Result<(), impl Into<Problem>>) -> Response {
    match done {
        Ok(()) => Redirect::to(ACCOUNT_PATH).into_response(),
        Err(error) => page(who, Some(&error.into())).into_response(),
    }
}

fn page(who: &SignedIn, problem: Option<&Problem>) -> Result<Response, Problem> {
    let person = who.operator.account()?;
    let personal = if who.operator.may(Permission::OwnCredentials) { who.operator.credentials() } else { Vec::new() };
    let content = html! {
        div.heading {
            h1 { (person.name) " " span.tag { (person.role) } }
            form.row method="post" action="/account/sign-out" { button { "Sign out" } }
        }
        (complaint(problem))
        @if !who.operator.may(Permission::Look) {
            p.notice.warn role="status" { "Everyone here signs in with a TOTP code. Set yours up to go on." }
        }
        div.columns {
            @match &person.account {
                Some(account) => section.panel { h2 { "Single sign-on" } p { "You are " (crate::pages::text::line(&account.to_string())) "." } },
                None => (password_section(&person)),
            }
            (totp_section(&person, &who.operator.totp_offer()?))
        }
        @if who.operator.may(Permission::Look) { (crate::pages::keys::section(&person)) }
        @if !personal.is_empty() {
            section.panel {
                h2 { "Your credentials for hosts" }
                div.row {
                    @for view in &personal {
                        a.button href={ "/connections/" (view.connection) } {
                            (view.connection) @if view.stored { span.tag.ok { "stored" } } @else { span.tag.warn { "missing" } }
                        }
                    }
                }
            }
        }
    };
    let content = layout::page("Account", Some(Viewer::of(&who.operator, Section::Account)), content);
    Ok((problem.map_or(StatusCode::OK, |problem| problem.status), content).into_response())
}

pub(crate) fn current_password(person: &PersonView) -> Markup {
    html! {
        @if person.has_password {
            label { "Current password" input type="password" name="password" autocomplete="current-password" required; }
        }
    }
}

fn password_section(person: &PersonView) -> Markup {
    html! {
        section.panel {
            h2 { "Password" }
            form method="post" action="/account/password" {
                (current_password(person))
                label { "New password" input type="password" name="new_password" autocomplete="new-password" minlength=(SHORTEST_PASSWORD) required; }
                p.muted { "This signs you out everywhere else." }
                button { @if person.has_password { "Change password" } @else { "Set password" } }
            }
        }
    }
}

fn totp_section(person: &PersonView, offer: &TotpOffer) -> Markup {
    html! {
        section.panel {
            h2 { "TOTP" }
            @if person.has_totp {
                p { "On: signing in takes a code from your authenticator app." }
                form method="post" action="/account/totp/remove" { (code_field("Code", true)) button { "Turn off" } }
            } @else {
                p { "Scan this with an authenticator app, or type in the key " code #seed { (offer.seed.expose()) } "." }
                (qr_code(offer))
                form method="post" action="/account/totp" {
                    (current_password(person))
                    (code_field("The code that the app shows", true))
                    button { "Turn on" }
                }
            }
        }
    }
}

fn qr_code(offer: &TotpOffer) -> Markup {
    let drawn =
        QrCode::new(offer.url.expose()).map(|code| code.render::<svg::Color>().min_dimensions(180, 180).build());
    // The XML declaration before it has no place in a page.
    let svg = drawn.as_ref().ok().and_then(|drawn| drawn.get(drawn.find("<svg")?..));
    html! { div role="img" aria-label="The key as a QR code" { (PreEscaped(svg.unwrap_or_default())) } }
}
