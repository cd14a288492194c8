//! The history of the configuration, a page at a time.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sshledger_events::{Kind, Seq, Time};
use sshledger_projections::Configuration;

use super::{QueryError, Rows};
use crate::{DescribedEvent, Evidence, Filter};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// In who made the change, what it is about, or its description.
    pub text: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub before: Option<Seq>,
    pub limit: usize,
}

/// Newest first. Signing in and out changes nothing that a person would call configuration.
pub fn history(evidence: &impl Evidence, wanted: &Changes, rows: &Rows) -> Result<(), QueryError> {
    use Kind::{CodeUsed, SignInRenewed, SignedIn, SignedOut};
    let is_change = |kind| !matches!(kind, SignedIn | SignInRenewed | SignedOut | CodeUsed);
    let places: Vec<Seq> = evidence.look(|state| {
        state.changes(is_change).take_while(|seq| wanted.before.is_none_or(|before| *seq < before)).collect()
    })?;
    let text = wanted.text.as_deref().map(str::to_lowercase);
    let period = Filter { since: wanted.since, until: wanted.until, ..Filter::default() };
    let takes_all = text.is_none() && wanted.since.or(wanted.until).is_none();
    let first = if takes_all { places.len().saturating_sub(wanted.limit) } else { 0 };
    let (mut configuration, mut found) = (Configuration::default(), VecDeque::new());
    for (index, seq) in places.into_iter().enumerate() {
        let (header, body) = evidence.reader().event(seq)?;
        if index < first || !period.is_in_period(header.time) {
            configuration.apply(&header, &body);
            continue;
        }
        let change = DescribedEvent::of(&mut configuration, &header, &body, false);
        let words = || change.by.iter().chain([&change.what]).chain(&change.about).chain(&change.details);
        if text.as_ref().is_none_or(|text| words().any(|words| words.to_lowercase().contains(text))) {
            found.push_front(change);
            found.truncate(wanted.limit);
        }
    }
    Ok(found.iter().try_for_each(|event| rows.send(event))?)
}
