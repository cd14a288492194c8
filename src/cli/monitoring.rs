//! `doctor` and `metrics`.

use anyhow::bail;
use sshledger_admin::{
    operator::{Finding, Level, MetricsToken},
    requests,
};

use super::{
    Context, Reported,
    output::{note, visible},
};

#[derive(clap::Subcommand)]
pub enum Metrics {
    /// Show a new bearer token for /metrics, once; the earlier one ends
    Token,
    /// Revoke the token. /metrics then answers only on this machine, and not at all behind a proxy or with publicUrl
    Revoke,
}

impl Metrics {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let set: MetricsToken = door.ask(requests::SetMetricsToken { anew: matches!(self, Self::Token) })?;
        let Some(token) = &set.token else { return Ok(out.done(&set, "/metrics has no token now.")?) };
        note("From now on /metrics needs this bearer token. It is not shown again.");
        Ok(out.show(&set, |_| token.expose().into())?)
    }
}

pub(super) fn doctor(Context { door, out }: &Context) -> anyhow::Result<()> {
    let findings: Vec<Finding> = door.list(requests::Doctor)?;
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
    for finding in &findings {
        let level = match finding.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };
        out.show(finding, |_| visible(&format!("{level:<8} {:<width$}  {}.", finding.check, finding.message)))?;
    }
    if findings.iter().any(|finding| finding.level == Level::Problem) { bail!(Reported) } else { Ok(()) }
}
