//! `/metrics`, in Prometheus's text format.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus::{
    TEXT_FORMAT, TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};
use sshledger_admin::{Gateway, operator::Figures};
use sshledger_events::{CommitTimes, Status};
use sshledger_http::{inbound, inbound::bearer};
use sshledger_outlets::OutletStatus;

const REFUSAL: &str = "The bearer token is missing or wrong. `sshledger metrics token` gives one.\n";

/// `is_local` says that only this machine can reach the listener. Until there is a token, it then needs none.
pub fn router(gateway: Arc<Gateway>, is_local: bool) -> Router {
    Router::new().route("/metrics", get(move |headers| answer(gateway, is_local, headers)))
}

async fn answer(gateway: Arc<Gateway>, is_local: bool, headers: HeaderMap) -> Response {
    let is_open = || is_local && gateway.engine.endpoint.public_url().is_none() && !inbound::is_foreign(&headers, None);
    if !gateway.is_metrics_token(bearer(&headers)).unwrap_or_else(is_open) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], REFUSAL).into_response();
    }
    let page = async { anyhow::Ok(TextEncoder.encode_to_string(&families(&gateway.figures().await?))?) };
    match page.await {
        Ok(page) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], page).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Labels with their values, and a number.
type Sample = (Vec<(&'static str, String)>, u64);

fn families(figures: &Figures) -> Vec<MetricFamily> {
    let only = |value: u64| vec![(Vec::new(), value)];
    let by_status = |label, counts: &BTreeMap<Status, u64>, is_final: bool| -> Vec<Sample> {
        let statuses = Status::ALL.iter().filter(|status| status.is_final() == is_final);
        statuses.map(|status| (vec![(label, status.to_string())], *counts.get(status).unwrap_or(&0))).collect()
    };
    let by_outlet = |value: fn(&OutletStatus) -> Option<u64>| -> Vec<Sample> {
        let labels = |outlet: &OutletStatus| vec![("kind", outlet.kind.to_string()), ("name", outlet.name.clone())];
        figures.outlets.iter().filter_map(|outlet| Some((labels(outlet), value(outlet)?))).collect()
    };
    let rejected = by_outlet(|it| Some(it.rejected.as_ref().map_or(0, |rejected| rejected.count)));
    let anchored = by_outlet(|it| it.anchor.as_ref().map(|anchor| anchor.at.0 / 1_000_000));
    let families = [
        gauge("recording", "Whether new calls can be recorded.", only(figures.is_recording.into())),
        counter("events_total", "Events in the log.", only(figures.events)),
        counter("calls_total", "Calls that have ended.", by_status("outcome", &figures.ended, true)),
        gauge("open_calls", "Calls that have not ended.", by_status("status", &figures.open, false)),
        gauge("queue_length", "Calls that wait for a person.", only(figures.pending)),
        gauge("queue_age_seconds", "The age of the oldest of them.", only(figures.longest_wait.as_secs())),
        histogram("commit_seconds", "The time to write and sync a batch.", &figures.commits),
        gauge("free_bytes", "Free space on the home's file system.", figures.free_bytes.map(only).unwrap_or_default()),
        gauge(
            "forks",
            "Witnesses that have cosigned events which this log lacks.",
            only(figures.outlets.iter().filter(|it| it.fork).count() as u64),
        ),
        gauge("sink_up", "Whether its last delivery succeeded.", by_outlet(|it| Some(it.trouble.is_none().into()))),
        gauge(
            "sink_lag_events",
            "Events that a sink, archive or witness is behind.",
            by_outlet(|it| Some(it.lag_events)),
        ),
        gauge("sink_lag_seconds", "The age of the oldest of them.", by_outlet(|it| Some(it.lag_seconds))),
        counter("sink_rejected_total", "Records that its receiver refused for good.", rejected),
        gauge("sink_checkpoint_timestamp_seconds", "When it was last given a checkpoint.", anchored),
    ];
    // The encoder refuses a family without samples.
    families.into_iter().filter(|family| !family.get_metric().is_empty()).collect()
}

fn gauge(name: &str, help: &str, samples: Vec<Sample>) -> MetricFamily {
    let metric = |(labels, value): Sample| {
        let (mut metric, mut gauge) = (labelled(labels), Gauge::default());
        gauge.set_value(value as f64);
        metric.set_gauge(gauge);
        metric
    };
    family(name, help, MetricType::GAUGE, samples.into_iter().map(metric).collect())
}

fn counter(name: &str, help: &str, samples: Vec<Sample>) -> MetricFamily {
    let metric = |(labels, value): Sample| {
        let (mut metric, mut counter) = (labelled(labels), Counter::default());
        counter.set_value(value as f64);
        metric.set_counter(counter);
        metric
    };
    family(name, help, MetricType::COUNTER, samples.into_iter().map(metric).collect())
}

fn histogram(name: &str, help: &str, times: &CommitTimes) -> MetricFamily {
    let bucket = |(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    };
    let (mut metric, mut histogram) = (Metric::default(), Histogram::default());
    histogram.set_bucket(CommitTimes::BOUNDS.into_iter().zip(times.within).map(bucket).collect());
    histogram.set_sample_count(times.count);
    histogram.set_sample_sum(times.total.as_secs_f64());
    metric.set_histogram(histogram);
    family(name, help, MetricType::HISTOGRAM, vec![metric])
}

fn labelled(labels: Vec<(&str, String)>) -> Metric {
    let pair = |(name, value): (&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    };
    Metric::from_label(labels.into_iter().map(pair).collect())
}

fn family(name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("sshledger_{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(metrics);
    family
}
