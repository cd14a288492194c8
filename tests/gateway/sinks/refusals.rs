//! Receivers that answer no.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, runtime::Runtime};

use super::{Certificates, Receiver, TOKEN, assert_all_arrive, say, status, trouble};
use crate::support::*;

const RETRY_AFTER: u64 = 2;

struct Request {
    at: Instant,
    authorization: String,
    body: String,
}

/// Gives the statuses that no real receiver can be made to, in turn, and then 200.
pub struct StandIn {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _runtime: Runtime,
}

impl StandIn {
    pub fn answering(statuses: &'static [u16]) -> Self {
        Self::new(|before, _, headers, _| {
            (*statuses.get(before).unwrap_or(&200), json!({"text": headers["authorization"].to_str().unwrap()}))
        })
    }

    /// `answer` is given the number of earlier requests, the path, the headers and the body.
    fn new(answer: impl Fn(usize, &str, &HeaderMap, &str) -> (u16, Value) + Clone + Send + Sync + 'static) -> Self {
        let (runtime, requests) = (Runtime::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&requests));
        let answer = move |uri: Uri, headers: HeaderMap, body: String| {
            let (mut seen, authorization) = (seen.lock(), headers["authorization"].to_str().unwrap().to_owned());
            let (status, answer) = answer(seen.len(), uri.path(), &headers, &body);
            seen.push(Request { at: Instant::now(), authorization, body });
            std::future::ready((
                StatusCode::from_u16(status).unwrap(),
                [("retry-after", RETRY_AFTER.to_string())],
                answer.to_string(),
            ))
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    pub fn bodies(&self) -> Vec<String> {
        self.requests.lock().iter().map(|request| request.body.clone()).collect()
    }
}

#[test]
fn a_busy_receiver_gets_the_same_records_after_the_time_that_it_asks_for() {
    let (gateway, receiver) = (Gateway::start(), StandIn::answering(&[429, 503]));
    gateway.cli_with_input(&["sink", "add", "siem", "otlp", &receiver.url, "--token-stdin"], TOKEN);
    wait_until("the sink has caught up", || status(&gateway)["lagEvents"] == 0);
    let requests = receiver.requests.lock();
    for pair in requests[..3].windows(2) {
        assert!(pair[1].at - pair[0].at >= Duration::from_secs(RETRY_AFTER));
        assert!(pair[1].body.contains("epoch_started") && pair[1].authorization == format!("Bearer {TOKEN}"));
    }
}

#[test]
fn a_refused_token_pauses_the_sink_until_it_is_given_another() {
    let (mut gateway, receiver) = (Gateway::start(), StandIn::answering(&[401]));
    let (agent, old) = (gateway.add_agent("coder"), marker());
    gateway.cli_with_input(&["sink", "add", "siem", "hec", &receiver.url], &old);
    let paused = trouble(&gateway);
    assert!(paused["paused"] == true && paused["error"].as_str().unwrap().contains("401"), "{paused}");
    (0..12).for_each(|_| drop(say(&agent, &"x".repeat(100_000))));
    assert!(gateway.cli_fails(1, &["doctor"]).contains("paused"));
    assert_eq!((receiver.requests.lock().len(), gateway.places_holding(&old)), (1, vec![]));

    // The new token outlasts the sweep of secrets at a start.
    gateway.stop();
    gateway.cli_with_input(&["sink", "resume", "siem", "--token-stdin"], TOKEN);
    gateway.serve();
    assert_all_arrive(&gateway, || {
        let bodies: String = receiver.requests.lock()[1..].iter().map(|request| request.body.as_str()).collect();
        bodies.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take()).collect()
    });
    for request in &receiver.requests.lock()[1..] {
        assert!(request.body.len() < 1_000_000 && request.authorization == format!("Splunk {TOKEN}"));
    }
}

#[test]
fn one_record_that_is_rejected_for_good_is_reported_and_holds_up_no_other() {
    let gateway = Gateway::start();
    let Some(Certificates { authority, certificate, key }) = Certificates::new(&gateway) else { return };
    let options = format!(r#", max_request_size=40000, tls={{certfile: "{certificate}", keyfile: "{key}"}}"#);
    let Some(receiver) = Receiver::hec(&options) else { return };
    let agent = gateway.add_agent("coder");
    let large = gateway.seq_of(&say(&agent, &"\u{1}".repeat(5000)), "requested") as u64;
    gateway.cli_with_input(&["sink", "add", "siem", "hec", &receiver.url("https"), "--ca", &authority], "wrong");
    assert!(trouble(&gateway)["error"].as_str().unwrap().contains("403 Forbidden (Invalid token)"));
    gateway.cli_with_input(&["sink", "resume", "siem", "--token-stdin"], TOKEN);

    let others: Vec<u64> = (0..gateway.rows(&["events"]).len() as u64).filter(|seq| *seq != large).collect();
    wait_until("all others have arrived", || {
        others
            .iter()
            .copied()
            .eq(receiver.records().iter().filter_map(|record| record["metadata"]["sequence"].as_u64()))
    });
    wait_until("the rejection is reported", || status(&gateway)["rejected"]["count"] == 1);
    assert!(status(&gateway)["rejected"]["lastId"].as_str().unwrap().ends_with(&format!(":{large}")));
}

#[test]
fn a_receiver_that_rejects_everything_loses_nothing() {
    let Some(receiver) = Receiver::hec(", max_request_size=100") else { return };
    let gateway = Gateway::start();
    gateway.cli_with_input(&["sink", "add", "siem", "hec", &receiver.url("http")], TOKEN);
    assert!(trouble(&gateway)["error"].as_str().unwrap().contains("413"));
    assert_fields(&status(&gateway), json!({"next": 0, "rejected": null}));
}

#[test]
fn a_record_that_always_makes_its_receiver_fail_is_passed_over_and_a_passing_fault_loses_none() {
    for refusal in [500, 403] {
        let receiver = StandIn::new(move |before, _, _, body| {
            (
                if body.contains("poison") && body.contains("sshledger.requested") {
                    refusal
                } else if before == 0 {
                    500
                } else {
                    200
                },
                json!({}),
            )
        });
        let gateway = Gateway::start();
        let agent = gateway.add_agent("coder");
        let poison = gateway.seq_of(&say(&agent, "poison"), "requested");
        gateway.cli_with_input(&["sink", "add", "siem", "otlp", &receiver.url, "--token-stdin"], TOKEN);
        wait_until("the sink has caught up", || status(&gateway)["lagEvents"] == 0);
        let ids = status(&gateway)["rejected"]["ids"].take();
        assert!(
            matches!(&ids.as_array().unwrap()[..], [id] if id.as_str().unwrap().ends_with(&format!(":{poison}"))),
            "{ids}"
        );
    }
}

#[test]
fn with_indexer_acknowledgement_nothing_counts_as_stored_until_splunk_says_so() {
    let is_indexed = Arc::new(AtomicBool::new(false));
    let says = Arc::clone(&is_indexed);
    let receiver = StandIn::new(move |before, path, headers, body| match path {
        _ if headers.get("x-splunk-request-channel").is_none_or(|id| id.len() != 36) => {
            (400, json!({"text": "Data channel is missing"}))
        }
        "/services/collector/ack" => {
            let asked = serde_json::from_str::<Value>(body).unwrap()["acks"].take();
            let acks = asked.as_array().unwrap().iter().map(|id| (id.to_string(), says.load(Ordering::Relaxed)));
            (200, json!({"acks": Value::from_iter(acks)}))
        }
        _ => (200, json!({"text": "Success", "code": 0, "ackId": before})),
    });
    let mut gateway = Gateway::start();
    gateway.cli_with_input(&["sink", "add", "siem", "hec", &receiver.url], TOKEN);
    let count = |text: &str| receiver.bodies().iter().filter(|body| body.contains(text)).count();
    wait_until("it has asked twice", || count("\"acks\"") >= 2);
    gateway.stop();
    assert_eq!(status(&gateway)["next"], 0);

    is_indexed.store(true, Ordering::Relaxed);
    gateway.serve();
    let events = gateway.rows(&["events"]).len();
    wait_until("all is acknowledged", || status(&gateway)["next"] == events);
    assert_eq!(count("epoch_started"), 2);
}
