//! The web console: a door like the command line, which translates and decides nothing.
//!
//! A page takes [`SignedIn`], and acts through its `ask` and `list`, which check the role exactly as the command line
//! does. One that reads `operator.gateway()` directly calls `operator.require_to` first, and keeps to `operator.sight`.

mod account;
mod assets;
mod guard;
mod layout;
mod login;
mod oauth;
mod pages;
mod passkey;
mod sign_in;
mod signed_in;
mod sso;
mod zone;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
};
pub use signed_in::{Problem, SignedIn};
use sshledger_admin::Gateway;

const REQUEST_BYTES: usize = 1 << 20;

pub fn router(gateway: Arc<Gateway>) -> Router {
    let for_people = account::routes()
        .merge(pages::keys::routes())
        .merge(pages::routes())
        .merge(oauth::consent::routes())
        .merge(login::routes());
    let for_anyone = sign_in::routes().merge(sso::routes()).merge(assets::router());
    for_people
        // So that a page which forgets to ask is closed all the same.
        .route_layer(middleware::from_extractor_with_state::<SignedIn, _>(Arc::clone(&gateway)))
        .merge(for_anyone)
        .fallback(not_found)
        .layer(middleware::from_fn(zone::adopt))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(Arc::clone(&gateway), guard::guard))
        // Programs send these, and name no origin.
        .merge(oauth::server::routes(Arc::clone(&gateway)))
        .with_state(gateway)
}

/// Also for those who are not signed in: an MCP client that looks for an address takes 404 to mean that it is absent.
async fn not_found() -> Response {
    let content =
        maud::html! { h1 { "Not found" } p { "There is no page at this address. " a href="/" { "Go to Live" } } };
    (StatusCode::NOT_FOUND, layout::page("Not found", None, content)).into_response()
}
