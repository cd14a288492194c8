//! Splunk's HTTP Event Collector, and OTLP over HTTP in its JSON encoding.

use std::time::Duration;

use reqwest::{
    Client, Response, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER},
};
use rustls::ClientConfig;
use serde_json::Value;
use sshledger_events::{Sink, SinkKind, Time};
use sshledger_http::outbound;
use sshledger_ledger::Secret;
use sshledger_replay::visible::visible;

use super::{Failure, envelope::otlp_request, receiver::Dropped};

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
const ANSWER_BYTES: usize = 16 << 10;
const QUOTED_CHARACTERS: usize = 200;

pub(super) struct Collector {
    client: Client,
    url: Url,
    kind: SinkKind,
    /// The header's name and value.
    authorization: Option<(String, HeaderValue)>,
    token: Option<Secret>,
}

impl Collector {
    /// With what goes around them, a request stays under a million bytes.
    pub const RECORDS_BYTES: usize = 990_000;

    pub fn new(sink: &Sink, token: Option<Secret>, tls: Option<ClientConfig>) -> Result<Self, Failure> {
        let unusable = |error: &dyn std::error::Error| Failure::Paused(format!("its settings cannot be used: {error}"));
        let url = Url::parse(&sink.address).map_err(|error| unusable(&error))?;
        let builder = outbound::client(&url).timeout(TIMEOUT);
        let client = if let Some(tls) = tls { builder.tls_backend_preconfigured(tls) } else { builder }.build();
        let (name, scheme) = match (&sink.token_header, sink.kind) {
            (Some(name), _) => (name.as_str(), ""),
            (None, SinkKind::Hec) => ("authorization", "Splunk "),
            (None, _) => ("authorization", "Bearer "),
        };
        let value = token.as_ref().map(|token| HeaderValue::try_from([scheme, token.expose()].concat()));
        let authorization = value.transpose().map_err(|error| unusable(&error))?.map(|mut value| {
            value.set_sensitive(true);
            (name.to_owned(), value)
        });
        Ok(Self { client: client.map_err(|error| unusable(&error))?, url, kind: sink.kind, authorization, token })
    }

    pub async fn send(&self, records: &[u8]) -> Result<Option<Dropped>, Failure> {
        let body = if self.kind == SinkKind::Otlp { otlp_request(records) } else { records.to_vec() };
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        if let Some((name, value)) = &self.authorization {
            request = request.header(name, value);
        }
        let response = request.send().await.map_err(|error| Failure::broken("no answer", &error))?;
        let (status, headers) = (response.status(), response.headers());
        let retry_after = headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, Time::now()));
        let is_page = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        let answer = answer(response).await;
        if status.is_success() && !is_page {
            return Ok(self.dropped(&answer["partialSuccess"]));
        }
        let why = format!("it answered {status}{}", self.quote([&answer["text"], &answer["message"]]));
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Failure::Paused(format!("{why}. `sshledger sink resume NAME --token-stdin` takes a new token"))
            }
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Failure::Refused(why)
            }
            // A proxy says that the receiver behind it is gone.
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT if retry_after.is_none() => Failure::Broken(why),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Failure::Busy { why, retry_after },
            _ if status.is_server_error() => Failure::Busy { why, retry_after },
            _ if status.is_success() => Failure::Paused("it answered with a web page. Check the address".into()),
            _ => Failure::Paused(format!("{why}. Check the address")),
        })
    }

    /// OTLP forbids sending these again. Its JSON has a 64-bit number as text or as a number.
    fn dropped(&self, partial: &Value) -> Option<Dropped> {
        let count = &partial["rejectedLogRecords"];
        let count = count.as_u64().or_else(|| count.as_str()?.parse().ok()).filter(|count| *count > 0)?;
        Some(Dropped { count, why: format!("it dropped them{}", self.quote([&partial["errorMessage"]])) })
    }

    /// The start of the receiver's own words, which may repeat the token.
    fn quote<const N: usize>(&self, places: [&Value; N]) -> String {
        let Some(words) = places.into_iter().find_map(Value::as_str) else { return String::new() };
        let words = self.token.as_ref().map_or_else(|| words.into(), |token| words.replace(token.expose(), "[token]"));
        format!(" ({})", visible(&words.chars().take(QUOTED_CHARACTERS).collect::<String>()))
    }
}

/// Null unless it is a little JSON.
async fn answer(mut response: Response) -> Value {
    let mut bytes = Vec::new();
    while bytes.len() < ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// Seconds, or an HTTP date.
fn retry_after(text: &str, now: Time) -> Option<Duration> {
    let date = || Some(Time::from(jiff::fmt::rfc2822::parse(text.trim()).ok()?.timestamp()).since(now));
    text.trim().parse().ok().map(Duration::from_secs).or_else(date).map(|wait| wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_bound() {
        let now = Time(1_772_323_200_000_000);
        let waits = ["7", "Sun, 01 Mar 2026 00:01:30 GMT", "Sat, 28 Feb 2026 00:00:00 GMT", "999999", "soon", "-1"];
        let seconds = waits.map(|text| retry_after(text, now).map(|wait| wait.as_secs()));
        assert_eq!(seconds, [Some(7), Some(90), Some(0), Some(3600), None, None]);
    }
}
