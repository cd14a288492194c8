//! What `verify` says of one log.

use serde::Serialize;
use sshledger_admin::{operator::FORK_ADVICE, requests::inquiries};
use sshledger_events::Time;
use sshledger_replay::{
    Verification,
    query::approvals::{SignedApproval, SignersRow, SignersVerdict},
};

use super::{
    bundle, output,
    output::{fields, or_blank, visible},
};
use crate::control::Door;

const KNOWN_LOSS_ADVICE: &str = "the log went on after a loss, and this may be that one. Once you have looked into it, give --known-loss with the origin that lost the events, to check the rest";

#[derive(Serialize)]
pub struct Verdict<'a> {
    /// Its `ok` also covers the approvals, and forks.
    #[serde(flatten)]
    pub found: Verification,
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<&'a Approvals>,
}

#[derive(Default, Serialize)]
pub struct Approvals {
    proven: u64,
    expired: u64,
    unproven: Vec<Unproven>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Unproven {
    call_id: sshledger_events::CallId,
    seq: u64,
    at: Time,
    by: Option<String>,
    problem: String,
}

/// One for each log.
pub fn check_signers(door: &Door, signers: String, since: Option<Time>) -> anyhow::Result<Vec<Approvals>> {
    let (mut logs, mut unproven) = (Vec::new(), Vec::new());
    door.stream(inquiries::Signers { signers, since }, |row| {
        match row {
            SignersRow::Unproven(found) => {
                let SignedApproval { call_id, seq, at, by, problem, .. } = *found;
                unproven.push(Unproven { call_id, seq, at, by, problem: problem.unwrap_or_default() });
            }
            SignersRow::End(SignersVerdict { proven, expired }) => {
                logs.push(Approvals { proven, expired, unproven: std::mem::take(&mut unproven) })
            }
        }
        Ok(())
    })?;
    Ok(logs)
}

impl<'a> Verdict<'a> {
    pub fn new(found: Verification, approvals: Option<&'a Approvals>) -> Self {
        let ok = found.ok && found.forks.is_empty() && approvals.is_none_or(|it| it.unproven.is_empty());
        Self { found: Verification { ok, ..found }, approvals }
    }

    pub fn in_words(&self) -> String {
        let found = &self.found;
        let count = |number: u64, what: &str| or_blank((number > 0).then(|| format!("{number} {what}")));
        let origins = found.epochs.iter().map(|epoch| match &epoch.cause {
            Some(cause) => format!("{} (from event {}, after {cause})", epoch.origin, epoch.first),
            None => epoch.origin.clone(),
        });
        let mut lines = vec![
            ("gateway", or_blank(found.gateway.as_ref())),
            ("origin", origins.collect::<Vec<_>>().join("\n")),
            ("LOST", count(found.lost_events, "events or bodies, or more, as a later epoch records")),
        ];
        lines.extend(found.forks.iter().map(|fork| ("ALARM", format!("{fork}. {FORK_ADVICE}"))));
        if let Some(damage) = &found.damage {
            let may_be_known =
                damage.contains("a witness's checkpoint") && found.epochs.iter().any(|epoch| epoch.follows_a_loss());
            lines.extend([
                ("damage", damage.clone()),
                ("first at", or_blank(found.first_damaged_seq.map(|seq| format!("event {seq}")))),
                ("next", or_blank(may_be_known.then_some(KNOWN_LOSS_ADVICE))),
            ]);
            return format!("NOT VERIFIED\n{}", fields(lines));
        }
        lines.extend(found.bundle.iter().flat_map(bundle::contents));
        lines.extend(found.archive.iter().flat_map(|held| {
            [
                ("archived", format!("up to {}, in {} segments", output::time(held.ends_at), held.segments)),
                ("still held", count(held.erased_but_held, "bodies that were erased after they had been archived")),
                ("expired", count(held.expired_objects, "objects are gone that held only erased bodies")),
            ]
        }));
        let unsigned = found.bundle.is_none().then_some(found.unsigned_events);
        lines.extend([
            ("events", format!("{} intact", found.events)),
            ("erased", count(found.erased_bodies, "bodies, each by a recorded erasure")),
            ("unsigned", or_blank(unsigned.map(|count| format!("{count} events follow the newest checkpoint")))),
            (
                "key",
                if found.key_given {
                    "the given one"
                } else {
                    "the log's own; give --key to check it against one that you hold"
                }
                .into(),
            ),
            (
                "outside",
                match found.outside_records {
                    0 if found.bundle.is_some() => {
                        "nothing; give --checkpoint or --receipt to rule out a rollback".into()
                    }
                    0 => "nothing; give --checkpoint, --receipt or --witness-url to rule out a rollback".into(),
                    records => format!("the log extends the {records} given"),
                },
            ),
        ]);
        lines.extend(pinned(found));
        lines.extend(self.approvals.into_iter().flat_map(signers));
        format!("{}\n{}", if found.ok { "Verified" } else { "NOT VERIFIED" }, fields(lines))
    }
}

fn pinned(found: &Verification) -> Vec<(&'static str, String)> {
    let Some(pinned) = &found.pinned else { return Vec::new() };
    let (witnesses, later) = (pinned.witnesses.join(", "), pinned.later_events);
    let losses = found.epochs.iter().filter(|epoch| epoch.follows_a_loss()).map(|epoch| {
        format!(
            "the log went on after a loss at event {}. Only the --witness-url of a witness that was there before it shows whether cosigned events were lost",
            epoch.first
        )
    });
    vec![
        ("pinned", format!("up to event {} at {}, by {witnesses}", pinned.through, output::time(pinned.at))),
        ("not pinned", or_blank((later > 0).then(|| format!("{later} later events")))),
        ("CAUTION", losses.collect::<Vec<_>>().join("\n")),
    ]
}

fn signers(Approvals { proven, expired, unproven }: &Approvals) -> Vec<(&'static str, String)> {
    let line = |Unproven { call_id, seq, at, by, problem }: &Unproven| {
        let by = or_blank(by.as_ref().map(|by| format!(", as {by}")));
        visible(&format!("call {call_id} (event {seq}, {}{by}): {problem}", output::time(*at)))
    };
    let expired =
        or_blank((*expired > 0).then(|| format!("; {expired} more are past retention, and cannot be checked")));
    vec![
        (
            "approvals",
            if *proven == 0 && unproven.is_empty() {
                format!("NONE to check{expired}")
            } else {
                format!("{proven} made by the given signers{expired}")
            },
        ),
        ("NOT PROVEN", unproven.iter().map(line).collect::<Vec<_>>().join("\n")),
    ]
}
