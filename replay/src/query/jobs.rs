//! The list of background jobs, as far as the log knows them.

use sshledger_projections::Visibility;

use super::{QueryError, Rows};
use crate::{Evidence, JobOutline, JobRow};

/// Jobs examined under one look at the projections, which on a running gateway holds its lock.
const STRIDE: usize = 256;

/// Newest first.
pub fn list(
    evidence: &impl Evidence,
    running: bool,
    limit: Option<usize>,
    visibility: Option<Visibility>,
    rows: &mut Rows,
) -> Result<(), QueryError> {
    let (mut end, mut wanted) = (evidence.look(|state| state.jobs.all().len())?, limit.unwrap_or(usize::MAX));
    while end > 0 && wanted > 0 {
        let start = end.saturating_sub(STRIDE);
        let batch: Vec<JobOutline> = evidence.look(|state| {
            let jobs = state.jobs.all().range(start..end).rev();
            let jobs = jobs.filter(|job| {
                visibility.as_ref().is_none_or(|visibility| visibility.covers(job.agent, Some(job.connection)))
            });
            let chosen = jobs.filter(|job| !running || !job.state.has_ended()).take(wanted);
            chosen.filter_map(|job| JobOutline::of(state, &job)).collect()
        })?;
        (end, wanted) = (start, wanted - batch.len());
        for outline in batch {
            rows.send(&JobRow { gateway: evidence.gateway(), ..outline.read(evidence.reader())?.row() })?;
        }
    }
    Ok(())
}
