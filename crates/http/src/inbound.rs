//! What every HTTP door reads from a request: its token, and whether a foreign web page sent it.

use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use reqwest::Url;

pub const REFUSAL: &str = "This Host or Origin is not the gateway's own. Use its address, or its public URL.";

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A page on another site, or one whose name was pointed at this address.
pub fn is_foreign(headers: &HeaderMap, public_url: Option<&str>) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let public = public_url.and_then(|url| Url::parse(url).ok());
    let is_public = |url: &Url| public.as_ref().is_some_and(|public| public.host() == url.host());
    let host = text(header::HOST)
        .filter(|host| !host.contains(['@', '/']))
        .and_then(|host| Url::parse(&format!("http://{host}")).ok());
    let Some(host) = host.filter(|host| is_loopback(host) || is_public(host)) else { return true };
    text(header::ORIGIN).is_some_and(|origin| {
        !Url::parse(origin).is_ok_and(|origin| {
            public.as_ref().is_some_and(|public| public.origin() == origin.origin())
                || (is_loopback(&origin) && is_loopback(&host) && origin.port() == host.port())
        })
    })
}

/// Where the sender of a request that is not foreign reaches the gateway, without a final slash.
pub fn own_url(headers: &HeaderMap, public_url: Option<String>) -> String {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let local =
        || Url::parse(&format!("http://{host}")).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    public_url.unwrap_or_else(local)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_gateways_own_names_pass() {
        let cases = [
            ("127.0.0.1:3717", None, false),
            ("[::1]:3717", Some("http://localhost:3717"), false),
            ("gate.example", Some("https://gate.example"), false),
            ("127.0.0.1:3717", Some("https://gate.example"), false),
            ("127.0.0.1:3717", Some("http://localhost:8080"), true),
            ("127.0.0.1:3717", Some("null"), true),
            ("gate.example", Some("http://gate.example"), true),
            ("localhost.other.example:3717", None, true),
            ("other.example@localhost", None, true),
        ];
        for (host, origin, foreign) in cases {
            let mut headers = HeaderMap::new();
            headers.insert(header::HOST, host.parse().unwrap());
            headers.extend(origin.map(|origin| (header::ORIGIN, origin.parse().unwrap())));
            assert_eq!(is_foreign(&headers, Some("https://gate.example")), foreign, "{host} {origin:?}");
        }
    }
}
