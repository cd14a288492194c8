//! Times given as flags, in the user's zone.

use jiff::tz::TimeZone;
use sshledger_admin::{human, human::HumanError};
use sshledger_events::Time;

pub fn past(text: &str) -> Result<Time, HumanError> {
    human::past(text, &TimeZone::system())
}

pub fn future(text: &str) -> Result<Time, HumanError> {
    human::future(text, &TimeZone::system())
}
