//! Evidence: whether the log holds, who outside has seen it, how long it is kept, and how the configuration came to be.

mod changes;
mod outlets;
mod retention;

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{operator::DAMAGE_ADVICE, requests::inquiries};
use sshledger_identity::Permission;
use sshledger_outlets::OutletStatus;
use sshledger_replay::{
    Verification,
    query::{CheckpointRow, KeyRow, Outside},
};

use super::{
    Problem, Routes, Section, SignedIn,
    fields::Fields,
    framed, parts,
    parts::{code, fact, input},
    reply::{Outcome, Reply},
    text,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/evidence", get(show))
        .route("/evidence/verify", post(verify))
        .route(outlets::RESUME.path, post(outlets::resume))
        .route("/holds/add", post(retention::add_hold))
        .route(retention::RELEASE.path, post(retention::release_hold))
}

async fn show(who: SignedIn, query: Fields) -> Response {
    framed(&who, Section::Evidence, "Evidence", content(&who, &query).await)
}

async fn content(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    who.operator.require_to("see the evidence", Permission::Audit)?;
    let outlets = who.operator.outlets().await.map_err(Problem::from);
    let (outlets, unread) = match outlets {
        Ok(outlets) => (outlets, None),
        Err(problem) => (Vec::new(), Some(problem)),
    };
    Ok(html! {
        h1 { "Evidence" }
        div.columns {
            section { h2 { "Verification" } (verification_form(who)) }
            section #checkpoint data-live="beat" { h2 { "Latest checkpoint" } (parts::or_problem(checkpoint(who, &outlets).await)) }
        }
        (parts::or_problem(unread.map_or_else(|| Ok(outlets::section(who, &outlets)), Err)))
        (parts::or_problem(retention::section(who).await))
        (changes::section(who, query).await)
    })
}

fn verification_form(who: &SignedIn) -> Markup {
    html! {
        form.panel method="post" action="/evidence/verify" data-send data-result="verdict" {
            @match who.operator.gateway().engine.health() {
                Ok(()) => p { (parts::tag("ok", "recording")) " At its start the gateway found that the log matches its recorded head. Verifying reads its files from the disk, and checks every event’s content, and the signatures." },
                Err(refusal) => p.notice.danger { (text::line(&refusal.to_string())) },
            }
            details {
                summary { "Check against what you hold" }
                div.stack {
                    (input("A verifier key", "key", ""))
                    (input("Receipts from agents’ transcripts", "receipts", ""))
                    label { "An earlier checkpoint" textarea name="checkpoint" rows="4" spellcheck="false" {} }
                }
            }
            button.primary { "Verify the whole log" }
            div #verdict .stack.result aria-live="polite" {}
        }
    }
}

async fn checkpoint(who: &SignedIn, outlets: &[OutletStatus]) -> Result<Markup, Problem> {
    let checkpoint: CheckpointRow = who.ask(inquiries::Checkpoint).await?;
    let key: KeyRow = who.ask(inquiries::Key).await?;
    Ok(html! {
        div.panel {
            pre.block { @for line in checkpoint.checkpoint.lines() { (text::line(line)) "\n" } }
            dl.facts {
                (fact("Signs", Some(html! { (parts::counted(checkpoint.size, "event")) })))
                (fact("Verifier key", Some(code(&key.key))))
                (fact("Outside anchor", Some(outlets::outside_anchor(outlets))))
            }
        }
    })
}

async fn verify(who: SignedIn, fields: Fields) -> Outcome {
    // A receipt is one word and a checkpoint several lines, so either is taken in this field.
    let (receipt, note): (Vec<_>, Vec<_>) =
        fields.filled("checkpoint").into_iter().partition(|text| !text.contains(char::is_whitespace));
    let note = note.iter().map(|note| note.lines().map(|line| format!("{}\n", line.trim())).collect());
    let outside = Outside {
        quorum: None,
        key: fields.filled("key"),
        checkpoints: note.collect(),
        receipts: [fields.words("receipts"), receipt].concat(),
    };
    let has_outside = outside.key.is_some() || !outside.checkpoints.is_empty() || !outside.receipts.is_empty();
    let found: Verification = who.ask(inquiries::Verify(outside)).await?;
    let count = |number: u64, what: &str| (number > 0).then(|| html! { (number) " " (what) });
    Ok(Reply::Show(html! {
        @match &found.damage {
            Some(damage) => p.notice.danger { b { "Not verified. " } (text::sentence(damage)) @if !has_outside { " " (text::sentence(DAMAGE_ADVICE)) } },
            None if found.outside_records > 0 => p.notice.ok { b { "Verified. " } (parts::counted(found.events, "event")) " are intact." },
            None => p.notice.warn {
                b { "The log agrees with itself. " } (parts::counted(found.events, "event")) " are intact. Only a checkpoint or a receipt kept elsewhere rules out a rewrite."
            },
        }
        @for fork in &found.forks { p.notice.danger { b { "Alarm: " } (text::line(&fork.to_string())) "." } }
        @if found.lost_events > 0 { p.notice.danger { (found.lost_events) " events were lost, as a later epoch records." } }
        dl.facts {
            (fact("First damaged", found.first_damaged_seq.map(|seq| html! { "Event " (seq) })))
            @if found.ok {
                (fact("Erased", count(found.erased_bodies, "bodies, each by a recorded erasure")))
                (fact("Unsigned", count(found.unsigned_events, "after the newest checkpoint")))
                (fact("Key", Some(html! { @if found.key_given { "The one you gave" } @else { "The log’s own" } })))
                (fact("Extends", count(found.outside_records as u64, "given from outside")))
            }
        }
    }))
}
