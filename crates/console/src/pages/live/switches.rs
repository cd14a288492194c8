//! The halt switch, and what Live says while the gateway is halted or unwell.

use maud::{Markup, html};
use sshledger_admin::{
    operator::{HaltView, JobCancellation},
    requests,
};
use sshledger_identity::Permission;

use crate::{
    SignedIn,
    pages::{
        fields::Fields,
        parts,
        parts::{hidden, select, tick},
        reply::{Outcome, Reply},
        text,
    },
};

pub fn halt_switch(who: &SignedIn) -> Markup {
    let agents = who.operator.agents().into_iter().filter(|agent| agent.state == "active").map(|agent| agent.name);
    let connections = who.operator.connections().into_iter().map(|connection| connection.name);
    html! {
        @if who.operator.may(Permission::Administer) {
            button.danger type="button" data-opens="halt" { "Halt" }
            dialog #halt aria-labelledby="halt-title" {
                form.panel method="post" action="/halt" data-send="reset" {
                    h2 #halt-title { "Halt the agents" }
                    p { "Running commands end, nothing that waits starts, and new calls are refused until you resume." }
                    div #halt-scope .fields data-live {
                        (select("Agent", "agent", Some("All agents"), agents, ""))
                        (select("Connection", "connection", Some("All connections"), connections, ""))
                    }
                    (tick("Cancel background jobs too", "jobs", true))
                    div.row { button.danger { "Halt now" } button type="button" data-closes { "Cancel" } }
                }
            }
        }
    }
}

pub fn notices(who: &SignedIn) -> Markup {
    let (halts, given, own) = (who.operator.halts(), who.operator.connections(), who.operator.agents());
    let concerns = |halt: &&HaltView| {
        who.operator.may(Permission::Audit)
            || match (&halt.connection, &halt.agent) {
                (Some(name), _) => given.iter().any(|connection| connection.name == *name),
                (None, Some(name)) => own.iter().any(|agent| agent.name == *name),
                (None, None) => true,
            }
    };
    html! {
        @if let Err(refusal) = who.operator.gateway().engine.health() { p.notice.danger { (text::line(&refusal.to_string())) } }
        @for halt in halts.iter().filter(concerns) {
            @let (agent, connection) = (halt.agent.as_deref(), halt.connection.as_deref());
            @let scope = format!("{} on {}", agent.unwrap_or("all agents"), connection.unwrap_or("all connections"));
            div.notice.danger.heading data-keep=(scope) {
                p { b { "Halted: " } (scope) "." }
                @if who.operator.may(Permission::Administer) {
                    form.row method="post" action="/resume" data-send data-acts {
                        (hidden("agent", agent.unwrap_or_default())) (hidden("connection", connection.unwrap_or_default()))
                        button.small { "Resume" }
                    }
                }
            }
        }
    }
}

fn scope(fields: &Fields) -> HaltView {
    HaltView { agent: fields.filled("agent"), connection: fields.filled("connection") }
}

pub async fn halt(who: SignedIn, fields: Fields) -> Outcome {
    who.list(requests::Halt(scope(&fields))).await?;
    if !fields.has("jobs") {
        return Ok(Reply::Done("Halted.".into()));
    }
    let jobs: Vec<JobCancellation> = who.list(requests::CancelJobs(scope(&fields))).await?;
    Ok(match jobs.iter().filter(|job| job.error.is_some()).count() {
        0 => Reply::Done(format!("Halted, and cancelled {}.", parts::counted(jobs.len(), "job"))),
        left => Reply::Partly(format!("Halted, but {} may still run. See Jobs.", parts::counted(left, "job"))),
    })
}

pub async fn resume(who: SignedIn, fields: Fields) -> Outcome {
    let left = who.list(requests::LiftHalt(scope(&fields))).await?;
    Ok(Reply::Done(if left.is_empty() { "Resumed." } else { "Resumed. Other halts still hold." }.into()))
}
