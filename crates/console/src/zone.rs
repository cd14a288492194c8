//! The time zone of the browser that a request comes from. `assets/main.js` names it in a cookie.

use axum::{extract::Request, middleware::Next, response::Response};
use jiff::tz::TimeZone;
use sshledger_events::Time;

use super::signed_in::cookies;

const COOKIE: &str = "sshledger_zone";

tokio::task_local! {
    static ZONE: TimeZone;
}

pub(super) async fn adopt(request: Request, next: Next) -> Response {
    let named =
        cookies(request.headers()).find(|(name, _)| *name == COOKIE).and_then(|(_, zone)| TimeZone::get(zone).ok());
    ZONE.scope(named.unwrap_or(TimeZone::UTC), next.run(request)).await
}

/// UTC until the browser has named its own.
pub(super) fn current() -> TimeZone {
    ZONE.try_with(TimeZone::clone).unwrap_or(TimeZone::UTC)
}

/// `format` is as for `strftime`.
pub(super) fn show(time: Time, format: &str) -> String {
    time.timestamp().to_zoned_datetime(current()).strftime(format).to_string()
}
