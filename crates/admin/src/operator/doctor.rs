//! Looking for what would weaken the evidence, or stop the gateway.

use std::{os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use sshledger_events::{Setting, Time};
use sshledger_ledger::blocking;
use sshledger_outlets::OutletStatus;
use sshledger_replay::{Trust, verify};

use super::{Operator, OperatorError, retention::clock_doubt};
use crate::Gateway;

const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
const LAG_TOLERANCE: Duration = Duration::from_secs(15 * 60);
/// What PCI DSS 10.5.1 asks for.
const SHORTEST_RETENTION_DAYS: u64 = 365;
/// Free space is low under this many times the reserve.
const LOW_SPACE: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    pub message: String,
}

impl Operator {
    pub async fn doctor(&self) -> Result<Vec<Finding>, OperatorError> {
        let (gateway, outlets) = (Arc::clone(&self.gateway), self.gateway.outlets.status_of_all().await?);
        let own = blocking(move || {
            let checks = [
                state(&gateway),
                permissions(&gateway),
                disk(&gateway),
                clock(&gateway),
                files(&gateway),
                retention(&gateway),
            ];
            ["gateway", "permissions", "disk", "clock", "log", "retention"].map(String::from).into_iter().zip(checks)
        });
        let each = outlets.iter().map(|outlet| (format!("{} {}", outlet.kind, outlet.name), delivery(outlet)));
        let glass = self.open_break_glass().into_iter().map(|glass| {
            let until = glass.expires_at.timestamp();
            ("break-glass".into(), (Level::Warning, format!("{} needs no second person until {until:.0}", glass.by)))
        });
        let configuration = self.configuration();
        let is_alone =
            configuration.settings.is_on(Setting::RequireSecondAdmin) && configuration.people.admins().count() < 2;
        let advice = "requireSecondAdmin is on, and only one admin is left. Add another under `sshledger break-glass`";
        let admins = is_alone.then(|| ("admins".into(), (Level::Warning, advice.into())));
        let sso = self
            .sso()
            .into_iter()
            .flat_map(|sso| sso.warnings)
            .map(|warning| ("sso".into(), (Level::Warning, warning)));
        let all =
            own.await.chain(each).chain(glass).chain(admins).chain(sso).chain([("anchor".into(), anchor(&outlets))]);
        Ok(all.map(|(check, (level, message))| Finding { check, level, message }).collect())
    }
}

fn state(gateway: &Gateway) -> (Level, String) {
    match (gateway.ledger.failure(), gateway.engine.endpoint.listening()) {
        (Some(failure), _) => (Level::Problem, format!("The log cannot be written: {failure}. Mend that, and restart")),
        (None, Some(address)) if gateway.ledger.configuration().halts_in_force().next().is_some() => {
            (Level::Warning, format!("It is running on {address}, with a halt in force. `sshledger resume` lifts it"))
        }
        (None, Some(address)) => (Level::Ok, format!("It is running on {address}")),
        (None, None) => (Level::Warning, "It is not running, so nothing expires and nothing is delivered".into()),
    }
}

fn permissions(gateway: &Gateway) -> (Level, String) {
    let (home, me) = (gateway.ledger.home.path(), rustix::process::geteuid().as_raw());
    let private = [
        home.to_owned(),
        home.join("secrets"),
        home.join("secret.key"),
        home.join("secret.lock"),
        home.join("control.sock"),
    ];
    let owner = home.metadata().map_or(me, |home| home.uid());
    let complaints = private.iter().filter_map(|path| {
        let (found, path) = (path.metadata().ok()?, path.display());
        if found.mode() & 0o077 != 0 {
            Some(format!("Others have access to {path}. Run `chmod go= {path}`"))
        } else {
            (found.uid() != owner).then(|| format!("{path} belongs to another user than the home does"))
        }
    });
    match complaints.collect::<Vec<_>>().join(". ") {
        complaints if complaints.is_empty() => (Level::Ok, "Only its owner can open the home and its secrets".into()),
        complaints => (Level::Problem, complaints),
    }
}

fn disk(gateway: &Gateway) -> (Level, String) {
    let reserve = gateway.ledger.configuration().settings.number(Setting::FreeSpaceReserveBytes);
    let said =
        |free, then| format!("{} are free, and calls are refused under {}{then}", ByteSize(free), ByteSize(reserve));
    match gateway.ledger.home.free_bytes() {
        Err(error) => (Level::Problem, format!("The free space is unknown, so calls are refused: {error}")),
        Ok(free) if free / LOW_SPACE >= reserve => (Level::Ok, said(free, "")),
        Ok(free) => {
            let level = if free < reserve { Level::Problem } else { Level::Warning };
            (level, said(free, ". Make room, or shorten outputRetentionDays"))
        }
    }
}

fn clock(gateway: &Gateway) -> (Level, String) {
    let mut guard = gateway.ledger.lock();
    let (behind, latest) = (guard.state().clock.latest().since(Time::now()), guard.state().clock.latest());
    if behind > CLOCK_TOLERANCE {
        let behind =
            format!("It is {} s behind the log's latest event, of {:.0}", behind.as_secs(), latest.timestamp());
        return (Level::Problem, format!("{behind}. Check it. The next event gets the time that it shows"));
    }
    // A log that has failed is reported as such.
    let now = guard.now().unwrap_or_else(|_| Time::now());
    match clock_doubt(guard.state()) {
        Some(doubt) => (Level::Warning, doubt),
        None => (Level::Ok, format!("It is {:.0}, and agrees with the log", now.timestamp())),
    }
}

fn files(gateway: &Gateway) -> (Level, String) {
    let found = verify(&*gateway.ledger, &Trust::default());
    match found.damage {
        None => (Level::Ok, format!("Its files hold {} events, and verify", found.events)),
        Some(damage) => (Level::Problem, format!("Its files do not verify: {damage}. {}", super::repair::ADVICE)),
    }
}

fn retention(gateway: &Gateway) -> (Level, String) {
    let (calls, output) = gateway.ledger.configuration().settings.retention_days();
    let kept = format!("Calls are kept for {calls} days, and their output for {output}");
    if calls >= SHORTEST_RETENTION_DAYS {
        return (Level::Ok, kept);
    }
    (Level::Warning, format!("{kept}. Audits ask for 12 months: `sshledger settings set retentionDays 400`"))
}

fn delivery(outlet: &OutletStatus) -> (Level, String) {
    let lag = match outlet.lag_events {
        0 => "It is up to date".into(),
        events => format!("It is {events} events and {} s behind", outlet.lag_seconds),
    };
    match (&outlet.trouble, &outlet.rejected) {
        (Some(trouble), _) if outlet.fork => (Level::Problem, format!("{}. {}", trouble.error, super::FORK_ADVICE)),
        (Some(trouble), _) => {
            let state = if trouble.paused { "been paused" } else { "failed" };
            (
                Level::Problem,
                format!("{lag}, and has {state} since {:.0}: {}", trouble.since.timestamp(), trouble.error),
            )
        }
        (None, Some(rejected)) => {
            let last = format!("the last {}: {}", rejected.last_id, rejected.last_error);
            (Level::Warning, format!("{lag}. Its receiver rejected {} records, {last}", rejected.count))
        }
        (None, None) if outlet.lag_seconds > LAG_TOLERANCE.as_secs() => (Level::Warning, lag),
        (None, None) => (Level::Ok, lag),
    }
}

fn anchor(outlets: &[OutletStatus]) -> (Level, String) {
    let Some((outlet, anchor)) = OutletStatus::outside_anchor(outlets) else {
        let advice = "so a rollback would not show. Add a witness, a sink or an archive on another, or keep `sshledger checkpoint` elsewhere";
        return (Level::Warning, format!("No checkpoint is known to be outside this machine, {advice}"));
    };
    let level = if outlet.lag_seconds > LAG_TOLERANCE.as_secs() { Level::Warning } else { Level::Ok };
    let (kind, name, at) = (&outlet.kind, &outlet.name, anchor.at.timestamp());
    (level, format!("The {kind} {name} was given a checkpoint of {} events at {at:.0}", anchor.size))
}
