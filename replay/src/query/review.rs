//! The exceptions that are still to be reviewed, or those of a period.

use serde::{Deserialize, Serialize};
use sshledger_events::{Seq, Time};

use super::{QueryError, Rows};
use crate::{Evidence, Exception, Filter, exceptions};

#[derive(Debug, Serialize, Deserialize)]
pub enum ReviewRow {
    Exception(Box<Exception>),
    End(ReviewEnd),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReviewEnd {
    /// The events before this one were looked at.
    pub through: Seq,
    /// Who made the last review, and when.
    pub last: Option<(String, Time)>,
}

/// Visits what no review has covered, before the event `through` or else up to now.
pub fn open_exceptions(
    evidence: &impl Evidence,
    through: Option<Seq>,
    rows: &Rows,
    visit: &mut dyn FnMut(Exception) -> Result<(), QueryError>,
) -> Result<ReviewEnd, QueryError> {
    let (last, end) = evidence.look(|state| (state.configuration.oversight.sign_offs.last().cloned(), state.end))?;
    let (first, through) = (last.as_ref().map_or(0, |last| last.through), through.unwrap_or(end));
    if through > end {
        return Err(QueryError::PastTheEnd(end.saturating_sub(1)));
    } else if let Some(last) = last.as_ref().filter(|_| through < first) {
        return Err(QueryError::ReviewedSince(last.by.clone()));
    }
    exceptions::in_events(evidence, first..through, &Filter::default(), rows, visit)?;
    let since = last.as_ref().map(|last| last.at);
    exceptions::days_without_review(evidence, since, None)?.into_iter().try_for_each(visit)?;
    Ok(ReviewEnd { through, last: last.map(|last| (last.by, last.at)) })
}

/// Visits all that the filter takes, reviewed or not.
pub fn exceptions_in(
    evidence: &impl Evidence,
    filter: &Filter,
    rows: &Rows,
    visit: &mut dyn FnMut(Exception) -> Result<(), QueryError>,
) -> Result<(), QueryError> {
    exceptions::in_events(evidence, 0..evidence.look(|state| state.end)?, filter, rows, visit)?;
    exceptions::days_without_review(evidence, filter.since, filter.until)?.into_iter().try_for_each(visit)
}

/// Without a period, the open ones. Past the filter's limit, the rest are left out.
pub fn list(evidence: &impl Evidence, filter: &Filter, rows: &Rows) -> Result<(), QueryError> {
    if evidence.is_partial() {
        rows.note("Reviews, and events about other calls and connections, are not in this bundle.")?;
    }
    let mut wanted = 0..filter.limit.unwrap_or(usize::MAX);
    let mut send = |found| Ok(wanted.next().map_or(Ok(()), |_| rows.send(&ReviewRow::Exception(Box::new(found))))?);
    if filter.since.or(filter.until).is_some() {
        return exceptions_in(evidence, filter, rows, &mut send);
    }
    Ok(rows.send(&ReviewRow::End(open_exceptions(evidence, None, rows, &mut send)?))?)
}
