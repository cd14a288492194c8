//! The pages for those who are not signed in: the sign-in form, and what a one-time link opens.

use std::sync::Arc;

use axum::{
    Form, Json, Router,
    extract::{Path, Query},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};
use sshledger_admin::Gateway;
use sshledger_identity::{Acceptance, IdentityError, Invitation, SHORTEST_PASSWORD, SignInAttempt};
use sshledger_ledger::Secret;
use sshledger_signing::Namespace;

use super::{Problem, layout, pages::fields::Fields, passkey, signed_in::Browser};

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route(
            "/sign-in",
            get(async |browser: Browser, Query(Onward { next }): Query<Onward>| sign_in_page(&browser, next, "", None))
                .post(sign_in),
        )
        .route("/sign-in/passkey", get(passkey_request))
        .route("/link/{token}", get(open_link).post(accept_link))
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    name: String,
    password: Option<Secret>,
    code: Option<Secret>,
    require_sign_in: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Onward {
    pub next: Option<String>,
}

/// A field that was left empty is sent all the same.
pub(super) fn filled(field: Option<Secret>) -> Option<Secret> {
    field.filter(|text| !text.expose().is_empty())
}

async fn passkey_request(browser: Browser) -> Json<Value> {
    let statement = browser.gateway.identity.sign_in_statement();
    Json(passkey::request(Namespace::SignIn, &statement, &[], json!({"statement": statement})))
}

async fn sign_in(
    browser: Browser,
    Query(Onward { next }): Query<Onward>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let (identity, name) = (&browser.gateway.identity, fields.raw("name"));
    let signed_in = match passkey::assertion(&fields) {
        Err(problem) => return sign_in_page(&browser, next, name, Some(problem)),
        Ok(Some(assertion)) => {
            identity
                .sign_in_by_passkey(fields.raw("statement"), &assertion, passkey::page_origin(&headers), browser.visit)
                .await
        }
        Ok(None) => {
            let password = fields.raw("password").to_owned().into();
            identity
                .sign_in(SignInAttempt { name: name.into(), password, code: fields.secret("code") }, browser.visit)
                .await
        }
    };
    match signed_in {
        Ok(token) => browser.keep(Some(&token), own_path(next.as_deref())),
        Err(error) => sign_in_page(&browser, next, name, Some(error.into())),
    }
}

/// Where to go after signing in.
pub(super) fn own_path(next: Option<&str>) -> &str {
    next.filter(|next| is_own_path(next)).unwrap_or("/")
}

/// Browsers take `//host` and `/\host` for another site.
fn is_own_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

fn sign_in_page(
    Browser { gateway, .. }: &Browser,
    next: Option<String>,
    name: &str,
    problem: Option<Problem>,
) -> Response {
    let query = serde_urlencoded::to_string([("next", next)]).unwrap_or_default();
    // The provider sends people back to that host, so their cookie must be set there.
    let start = format!("{}/sso/start?{query}", gateway.engine.endpoint.console_url());
    let by_provider =
        html! { @if gateway.has_sso() { p { a.button.primary href=(start) { "Sign in with single sign-on" } } } };
    if gateway.ledger.configuration().settings.is_on(sshledger_events::Setting::RequireSso) {
        return page("Sign in", problem, &by_provider);
    }
    let form = html! {
        (by_provider)
        // With no action, the form keeps the address that led here.
        form method="post" {
            label { "Name" input name="name" value=(name) autocomplete="username" autocapitalize="none" required autofocus[name.is_empty() && !gateway.has_sso()]; }
            label { "Password" input type="password" name="password" autocomplete="current-password" required autofocus[!name.is_empty()]; }
            (code_field("TOTP code, if you have set one up", false))
            button { "Sign in" }
        }
        form method="post" { button #passkey-sign-in type="button" { "Use a passkey" } }
        p.muted { "No password? An admin can make you a one-time link, under People in Settings." }
    };
    page("Sign in", problem, &form)
}

pub(super) fn code_field(label: &str, required: bool) -> Markup {
    html! { label { (label) input name="code" inputmode="numeric" autocomplete="one-time-code" required[required]; } }
}

async fn open_link(browser: Browser, Path(token): Path<String>) -> Response {
    link_page(browser.gateway.identity.invitation(&token), None, None)
}

async fn accept_link(browser: Browser, Path(token): Path<String>, Form(entry): Form<Entry>) -> Response {
    let given = Acceptance {
        name: entry.name.clone(),
        password: filled(entry.password),
        code: filled(entry.code),
        require_sign_in: entry.require_sign_in.is_some(),
    };
    let typed = (entry.name.as_str(), given.require_sign_in);
    match browser.gateway.identity.accept(&token, given, browser.visit).await {
        Ok(token) => browser.keep(Some(&token), "/"),
        Err(error) => link_page(browser.gateway.identity.invitation(&token), Some(typed), Some(error.into())),
    }
}

fn link_page(invitation: Option<Invitation>, typed: Option<(&str, bool)>, problem: Option<Problem>) -> Response {
    let Some(invitation) = invitation else {
        let onward = html! { p { a href="/sign-in" { "Sign in with a password" } } };
        return page("This link is no longer good", problem.or_else(|| Some(IdentityError::DeadLink.into())), &onward);
    };
    let (name, requires) = typed.unwrap_or(("admin", false));
    let (person, needed) = (invitation.person.as_ref(), invitation.needs_password);
    let form = html! {
        form method="post" {
            @if let Some(person) = person {
                p { "You are " strong { (person.name) } ", with the role " (person.role) "." }
            } @else {
                p { "You are the first person here, and so the admin." }
                label { "Your name, as the log will show it" input name="name" value=(name) autocomplete="username" autocapitalize="none" required; }
            }
            @if invitation.offers_a_password {
                label {
                    @if needed { "Choose a password" } @else { "Choose a password (optional)" }
                    input type="password" name="password" autocomplete="new-password" minlength=(SHORTEST_PASSWORD) required[needed];
                }
                @if !needed { p.muted { "Without one, you sign in with a new link from an admin each time." } }
            }
            @if person.is_some_and(|person| person.totp.is_some()) { (code_field("TOTP code", true)) }
            @if invitation.offers_require_sign_in {
                label { input type="checkbox" name="require_sign_in" checked[requires]; "Ask for a password on the command line too" }
                p.muted { "Tick this if an agent has a shell as the gateway’s OS user. Otherwise it can approve its own requests. The setting is " code { "requireSignIn" } "." }
            }
            button autofocus { "Continue" }
        }
    };
    page("Welcome", problem, &form)
}

/// A page may send its forms to this gateway alone, so the way to another program is by a page of its own.
pub(super) fn leave_for(url: &reqwest::Url) -> Response {
    let content = html! { p { a href=(url) { "Go back to the program" } } };
    ([(header::REFRESH, format!("0; url={url}"))], page("Done", None, &content)).into_response()
}

pub(super) fn page(title: &str, problem: Option<Problem>, content: &Markup) -> Response {
    let page = layout::page(title, None, html! { h1 { (title) } (complaint(problem.as_ref())) (content) });
    (problem.map_or(StatusCode::OK, |problem| problem.status), page).into_response()
}

pub(super) fn complaint(problem: Option<&Problem>) -> Markup {
    let sentence = |message: &str| {
        let mut letters = message.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect::<String>()
    };
    html! { @if let Some(problem) = problem { p.error role="alert" { (sentence(&problem.message)) } } }
}
