//! The way to the provider and back. A cookie ties the two together.

use std::sync::Arc;

use axum::{Router, extract::Query, http::HeaderMap, response::Response, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use maud::html;
use serde::{Deserialize, Serialize};
use sshledger_admin::{
    Gateway,
    sso::{Arrival, CALLBACK_PATH, Callback},
};

use crate::{
    Problem,
    sign_in::{Onward, own_path, page},
    signed_in::{Browser, cookies},
};

const COOKIE: &str = "_sso";
const COOKIE_SECONDS: u32 = 15 * 60;
/// A browser drops a cookie of over 4 KiB.
const LONGEST_NEXT: usize = 2800;

#[derive(Default, Serialize, Deserialize)]
struct Begun {
    secret: String,
    next: Option<String>,
    consent: bool,
}

pub(super) fn routes() -> Router<Arc<Gateway>> {
    let start = async |browser: Browser, Query(Onward { next }): Query<Onward>| begin(&browser, next, false).await;
    Router::new().route("/sso/start", get(start)).route(CALLBACK_PATH, get(finish))
}

async fn begin(browser: &Browser, next: Option<String>, consent: bool) -> Response {
    let begun = Begun {
        secret: BASE64.encode(rand::random::<[u8; 24]>()),
        next: next.filter(|next| next.len() <= LONGEST_NEXT),
        consent,
    };
    match browser.gateway.begin_sso(&begun.secret, consent).await {
        Ok(url) => browser.set_cookie(
            COOKIE,
            &BASE64.encode(serde_json::to_vec(&begun).unwrap_or_default()),
            COOKIE_SECONDS,
            &url,
        ),
        Err(error) => failure(begun.next, error.into()),
    }
}

async fn finish(browser: Browser, headers: HeaderMap, Query(callback): Query<Callback>) -> Response {
    let name = browser.gateway.identity.cookie_name() + COOKIE;
    let kept = cookies(&headers).find(|(each, _)| *each == name).and_then(|(_, value)| BASE64.decode(value).ok());
    let Begun { secret, next, consent } = kept.and_then(|kept| serde_json::from_slice(&kept).ok()).unwrap_or_default();
    match browser.gateway.finish_sso(&secret, consent, callback, browser.visit).await {
        Ok(Arrival::SignedIn(token)) => browser.keep(Some(&token), own_path(next.as_deref())),
        Ok(Arrival::NeedsConsent) => begin(&browser, next, true).await,
        Err(error) => failure(next, error.into()),
    }
}

fn failure(next: Option<String>, problem: Problem) -> Response {
    let again = format!("/sign-in?{}", serde_urlencoded::to_string([("next", next)]).unwrap_or_default());
    page("Not signed in", Some(problem), &html! { p { a href=(again) { "Try again" } } })
}
