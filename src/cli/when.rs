//! Times given as flags.

use sshledger_events::Time;

use super::output::note;
use crate::human::{self, HumanError};

pub fn past(text: &str) -> Result<Time, HumanError> {
    human::past(caution_against_months(text))
}

pub fn future(text: &str) -> Result<Time, HumanError> {
    human::future(caution_against_months(text))
}

/// Units are read in any letter case, so `3M` is minutes, which may not be what was meant.
fn caution_against_months(text: &str) -> &str {
    if let Some(count @ 1..=12) = text.trim().strip_suffix('M').and_then(|count| count.trim().parse::<u16>().ok()) {
        note(&format!("{count}M is read as minutes. For months, give days: {}d.", count * 30));
    }
    text
}
