//! Connections: the list, and the pages of one.

mod credentials;
mod form;
mod import;
mod one;
mod trust;

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{address::address, operator::ConnectionView, requests};
use sshledger_events::Mode;
use sshledger_identity::Permission;

use super::{Problem, Routes, Section, SignedIn, framed, parts, parts::tag, text};

pub fn routes() -> Routes {
    Routes::new()
        .route("/connections", get(show))
        .route("/connection/new", get(form::show))
        .route("/connection/add", post(form::add))
        .route("/connection/edit", post(form::edit))
        .route("/connection/import", get(import::show).post(import::import))
        .route("/connection/key", post(trust::fetch))
        .route("/connection/trust", post(trust::trust))
        .route("/connection/sudo", post(one::set_sudo))
        .route("/connection/credentials", post(credentials::set))
        .route(one::TEST.path, post(one::test))
        .route(one::RECONNECT.path, post(one::reconnect))
        .route(one::REMOVE.path, post(one::remove))
        .route("/connections/{id}", get(one::show))
}

async fn show(who: SignedIn) -> Response {
    framed(&who, Section::Connections, "Connections", content(&who).await)
}

async fn content(who: &SignedIn) -> Result<Markup, Problem> {
    let connections: Vec<ConnectionView> = who.list(requests::ListConnections).await?;
    let changes = who.operator.may(Permission::Administer);
    let own = credentials::own(who).await?;
    let rows = html! {
        @for view in &connections {
            tr {
                td { a href=(page_of(view)) { b { (crate::pages::text::name(&view.name)) } } }
                td.wide {
                    span.mono { (text::line(&address(&view.user, &view.host, view.port))) }
                    @if let Some(jump) = &view.jump { span.muted { " through " (jump) } }
                    @for name in &view.tags { " " (tag("plain", name)) }
                    @if !view.description.is_empty() { small { (text::short(&view.description)) } }
                }
                td { (trust_tag(view)) }
                td data-label="mode" { (mode_tag(view.mode)) }
                td data-label="login" {
                    (view.login)
                    @if own.iter().any(|own| own.connection == view.name && !own.stored) { " " (tag("warn", "yours is missing")) }
                }
                td data-label="sudo" { (view.sudo) }
            }
        }
    };
    Ok(html! {
        div.heading.crowded {
            h1 { "Connections" }
            @if changes { a.button href="/connection/import" { "Import" } a.button.primary href="/connection/new" { "Add a connection" } }
        }
        div #connections data-live {
            @if !connections.is_empty() {
                (parts::table(&["Name", "Address", "Host key", "Mode", "Login", "Sudo"], rows))
            } @else if changes {
                (parts::empty("No connections yet", html! { "Agents reach only the hosts that are listed here. " a href="/connection/new" { "Add one" } ", or " a href="/connection/import" { "import your SSH config" } "." }))
            } @else {
                (parts::empty("No connections", html! { "Ask an admin to give you one." }))
            }
        }
    })
}

fn page_of(view: &ConnectionView) -> String {
    format!("/connections/{}", view.id)
}

fn trust_tag(view: &ConnectionView) -> Markup {
    if view.host_key_trusted { tag("ok", "trusted") } else { tag("warn", "not trusted") }
}

fn mode_tag(mode: Mode) -> Markup {
    tag(if mode == Mode::Auto { "warn" } else { "plain" }, mode)
}
