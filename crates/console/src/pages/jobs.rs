//! Background jobs. A job's log is on the page of the call that started it.

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{operator::JobCancellation, requests, requests::inquiries};
use sshledger_events::{JobState, Time};
use sshledger_identity::Permission;
use sshledger_replay::JobRow;

use super::{
    Problem, Routes, Section, SignedIn,
    fields::Fields,
    framed, parts,
    parts::{Action, tag},
    reply::{Outcome, Reply, invalid},
    text,
};

const MOST_RUNNING: usize = 500;
const MOST_LATEST: usize = 100;
pub const CANCEL: Action =
    Action { label: "Cancel job", path: "/jobs/cancel", confirm: Some("End this job and all its processes?") };

pub fn routes() -> Routes {
    Routes::new().route("/jobs", get(show)).route(CANCEL.path, post(cancel))
}

async fn show(who: SignedIn) -> Response {
    framed(&who, Section::Jobs, "Jobs", content(&who).await)
}

async fn content(who: &SignedIn) -> Result<Markup, Problem> {
    let mut jobs: Vec<JobRow> =
        who.list(inquiries::Jobs { running: true, limit: Some(MOST_RUNNING), visibility: None }).await?;
    let latest: Vec<JobRow> =
        who.list(inquiries::Jobs { running: false, limit: Some(MOST_LATEST), visibility: None }).await?;
    let has_older = latest.len() == MOST_LATEST;
    jobs.extend(latest.into_iter().filter(|job| job.state.has_ended()));
    let rows = html! {
        @for job in &jobs { tr id={ "job-" (job.job_id) } {
                td.wide { (parts::call_link(job.call_id, html! { code { (text::short(job.command.as_deref().unwrap_or("(erased)"))) } })) }
                td { (state(job)) }
                td { (text::name(&job.agent)) }
                td data-label="on" { (text::name(&job.connection)) }
                td.muted { (parts::time(job.started_at)) }
                td.muted data-label="ran" { (parts::span(job.finished_at.unwrap_or_else(Time::now).since(job.started_at))) }
                td data-label="log" { (parts::call_link(job.call_id, html! { (parts::size(job.output_bytes)) })) }
                td { (cancel_button(who, job)) }
            }
        }
    };
    Ok(html! {
        h1 { "Jobs" }
        div #jobs .stack data-live="beat" {
            @if jobs.is_empty() {
                (parts::empty("No jobs yet", html! { "Ask an agent to use " code { "start_job" } " for long work. The job then outlasts a dropped link, and its log is kept here." }))
            } @else {
                (parts::table(&["Command", "State", "Agent", "Connection", "Started", "Ran", "Log", ""], rows))
            }
            @if has_older { a href="/history?tool=start_job" { "Older jobs are in History" } }
        }
    })
}

pub fn state(job: &JobRow) -> Markup {
    match (job.state, job.exit_code) {
        (JobState::Exited, Some(code)) => tag(if code == 0 { "ok" } else { "warn" }, format!("exit {code}")),
        (state, _) => tag(if state.has_ended() { "warn" } else { "busy" }, parts::spaced(state)),
    }
}

pub fn cancel_button(who: &SignedIn, job: &JobRow) -> Markup {
    html! { @if !job.state.has_ended() && who.operator.may(Permission::Decide) { (CANCEL.on(job.job_id, &format!("On {}: {}", job.connection, job.command.as_deref().unwrap_or_default()))) } }
}

async fn cancel(who: SignedIn, fields: Fields) -> Outcome {
    match who.ask::<JobCancellation>(requests::CancelJob { job: fields.text("id"), abandon: false }).await?.error {
        Some(why) => Err(invalid(format!("the job may still run: {why}")).into()),
        None => Ok(Reply::Done("The job has ended.".into())),
    }
}
