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

use super::{Failure, acknowledgements::Acknowledgements, envelope::otlp_request, receiver::Dropped};

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
const ANSWER_BYTES: usize = 64 << 10;
const NEW_TOKEN: &str = "`sshledger sink resume NAME --token-stdin` takes a new token";
const HEC_PATH: &str = "/services/collector";
const QUOTED_CHARACTERS: usize = 200;

pub(super) struct Collector {
    client: Client,
    url: Url,
    kind: SinkKind,
    /// The header's name and value.
    authorization: Option<(String, HeaderValue)>,
    token: Option<Secret>,
    /// Splunk keeps acknowledgements by this id, and refuses a request without one where they are on.
    channel: String,
    pub acknowledgements: Acknowledgements,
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
        let id = format!("{:032x}", rand::random::<u128>());
        let channel = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        let (client, acknowledgements) = (client.map_err(|error| unusable(&error))?, Acknowledgements::default());
        Ok(Self { client, url, kind: sink.kind, authorization, token, channel, acknowledgements })
    }

    pub async fn send(&mut self, records: &[u8]) -> Result<Option<Dropped>, Failure> {
        let body = if self.kind == SinkKind::Otlp { otlp_request(records) } else { records.to_vec() };
        let answer = self.post(self.url.clone(), body).await?;
        // Receivers spell it both ways.
        if let Some(id) = answer["ackId"].as_u64().or(answer["ackID"].as_u64()).filter(|_| self.kind == SinkKind::Hec) {
            self.acknowledgements.expect(id);
        }
        Ok(self.dropped(&answer["partialSuccess"]))
    }

    /// Asks which of the open requests are stored.
    pub async fn poll(&mut self) -> Result<(), Failure> {
        let (open, mut url) = (self.acknowledgements.open(), self.url.clone());
        if open.is_empty() {
            return Ok(());
        }
        let prefix = self.url.path().split_once(HEC_PATH).map_or("", |(prefix, _)| prefix);
        url.set_path(&format!("{prefix}{HEC_PATH}/ack"));
        let answer = self.post(url, serde_json::json!({"acks": open}).to_string().into()).await?;
        self.acknowledgements.confirm(|id| answer["acks"][id.to_string()] == true);
        if self.acknowledgements.is_overdue() {
            return Err(Failure::Broken("it has not acknowledged a request within 5 minutes".into()));
        }
        Ok(())
    }

    /// What may be sent again as it is follows OTLP's list: 429, 502, 503 and 504.
    async fn post(&self, url: Url, body: Vec<u8>) -> Result<Value, Failure> {
        let mut request = self.client.post(url).header(CONTENT_TYPE, "application/json").body(body);
        if self.kind == SinkKind::Hec {
            request = request.header("x-splunk-request-channel", &self.channel);
        }
        if let Some((name, value)) = &self.authorization {
            request = request.header(name, value);
        }
        let response = request.send().await.map_err(|error| Failure::broken("no answer", &error))?;
        let (status, headers) = (response.status(), response.headers());
        let retry_after = headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, Time::now()));
        let is_page = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        let answer = answer(response).await;
        if status.is_success() && !is_page {
            return Ok(answer);
        }
        let why = format!("it answered {status}{}", self.quote([&answer["text"], &answer["message"]]));
        Err(match status {
            StatusCode::UNAUTHORIZED => Failure::Paused(format!("{why}. {NEW_TOKEN}")),
            StatusCode::FORBIDDEN => Failure::Barred(format!("{why}. {NEW_TOKEN}")),
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Failure::Refused(why)
            }
            // A proxy says that the receiver behind it is gone.
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT if retry_after.is_none() => Failure::Broken(why),
            StatusCode::TOO_MANY_REQUESTS
            | StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => Failure::Busy { why, retry_after },
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => Failure::Faulted(why),
            _ if status.is_success() => Failure::Paused("it answered with a web page. Check the address".into()),
            _ => Failure::Barred(format!("{why}. Check the address")),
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
