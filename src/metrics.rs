//! `/metrics`, in Prometheus's text format.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    sync::Arc,
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use sshledger_events::{CommitTimes, Status};

use crate::{
    gateway::{Gateway, operator::Figures, outlets::OutletStatus},
    inbound::{self, bearer},
};

const REFUSAL: &str = "The bearer token is missing or wrong. `sshledger metrics token` gives one.\n";

/// `is_local` says that only this machine can reach the listener. Until there is a token, it then needs none.
pub fn router(gateway: Arc<Gateway>, is_local: bool) -> Router {
    Router::new().route("/metrics", get(move |headers| answer(gateway, is_local, headers)))
}

async fn answer(gateway: Arc<Gateway>, is_local: bool, headers: HeaderMap) -> Response {
    let is_open = || is_local && gateway.public_url().is_none() && !inbound::is_foreign(&headers, None);
    if !gateway.is_metrics_token(bearer(&headers)).unwrap_or_else(is_open) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], REFUSAL).into_response();
    }
    match gateway.figures().await {
        Ok(figures) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], page(&figures)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// No label needs escaping: each is a word of ours, or a name that was checked to be plain.
#[derive(Default)]
struct Page(String);

impl Page {
    /// A sample has what follows the name, and a value.
    fn family<V: Display>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "# HELP sshledger_{name} {help}\n# TYPE sshledger_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "sshledger_{name}{labels} {value}");
        }
    }

    fn single(&mut self, name: &str, kind: &str, help: &str, value: Option<impl Display>) {
        self.family(name, kind, help, value.map(|value| (String::new(), value)));
    }
}

fn page(figures: &Figures) -> String {
    let mut page = Page::default();
    let by_status = |label: &str, counts: &BTreeMap<Status, u64>, is_final: bool| -> Vec<_> {
        let statuses = Status::ALL.iter().filter(|status| status.is_final() == is_final);
        statuses.map(|status| (format!("{{{label}=\"{status}\"}}"), *counts.get(status).unwrap_or(&0))).collect()
    };
    page.single("recording", "gauge", "Whether new calls can be recorded.", Some(u8::from(figures.is_recording)));
    page.single("events_total", "counter", "Events in the log.", Some(figures.events));
    page.family("calls_total", "counter", "Calls that have ended.", by_status("outcome", &figures.ended, true));
    page.family("open_calls", "gauge", "Calls that have not ended.", by_status("status", &figures.open, false));
    page.single("queue_length", "gauge", "Calls that wait for a person.", Some(figures.pending));
    page.single("queue_age_seconds", "gauge", "The age of the oldest of them.", Some(figures.longest_wait.as_secs()));
    page.family("commit_seconds", "histogram", "The time to write and sync a batch.", histogram(&figures.commits));
    page.single("free_bytes", "gauge", "Free space on the home's file system.", figures.free_bytes);

    let mut outlets = |name, kind, help, value: fn(&OutletStatus) -> Option<u64>| {
        let labels = |outlet: &OutletStatus| format!("{{kind=\"{}\",name=\"{}\"}}", outlet.kind, outlet.name);
        page.family(
            name,
            kind,
            help,
            figures.outlets.iter().filter_map(|outlet| Some((labels(outlet), value(outlet)?))),
        );
    };
    outlets("sink_up", "gauge", "Whether its last delivery succeeded.", |it| Some(it.trouble.is_none().into()));
    outlets("sink_lag_events", "gauge", "Events that a sink or archive is behind.", |it| Some(it.lag_events));
    outlets("sink_lag_seconds", "gauge", "The age of the oldest of them.", |it| Some(it.lag_seconds));
    outlets("sink_rejected_total", "counter", "Records that its receiver refused for good.", |it| {
        Some(it.rejected.as_ref().map_or(0, |rejected| rejected.count))
    });
    outlets("sink_checkpoint_timestamp_seconds", "gauge", "When it was last given a checkpoint.", |it| {
        it.anchor.as_ref().map(|anchor| anchor.at.0 / 1_000_000)
    });
    page.0
}

fn histogram(times: &CommitTimes) -> impl Iterator<Item = (String, f64)> {
    let buckets =
        CommitTimes::BOUNDS.iter().map(f64::to_string).zip(times.within).chain([("+Inf".into(), times.count)]);
    let buckets = buckets.map(|(bound, count)| (format!("_bucket{{le=\"{bound}\"}}"), count as f64));
    buckets.chain([("_sum".into(), times.total.as_secs_f64()), ("_count".into(), times.count as f64)])
}
