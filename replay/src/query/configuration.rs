//! The history of the configuration, a page at a time.

use sshledger_events::{Kind, Seq};
use sshledger_projections::Configuration;

use super::{QueryError, Rows};
use crate::{DescribedEvent, Evidence};

/// Newest first. Signing in is folded like a change, and is none.
pub fn history(evidence: &impl Evidence, before: Option<Seq>, limit: usize, rows: &Rows) -> Result<(), QueryError> {
    let is_change = |kind| !matches!(kind, Kind::SignedIn | Kind::SignInRenewed | Kind::SignedOut | Kind::CodeUsed);
    let places: Vec<Seq> = evidence.look(|state| {
        let changes = state.configuration_events.iter().filter(|(_, kind)| is_change(*kind));
        changes.map(|(seq, _)| *seq).take_while(|seq| before.is_none_or(|before| *seq < before)).collect()
    })?;
    // The old values are known only by folding all that came before.
    let (earlier, shown) = places.split_at(places.len().saturating_sub(limit));
    let (mut configuration, mut described) = (Configuration::default(), Vec::new());
    for seq in earlier {
        let (header, body) = evidence.reader().event(*seq)?;
        configuration.apply(&header, &body);
    }
    for seq in shown {
        let (header, body) = evidence.reader().event(*seq)?;
        described.push(DescribedEvent::of(&mut configuration, &header, &body, false));
    }
    Ok(described.iter().rev().try_for_each(|event| rows.send(event))?)
}
