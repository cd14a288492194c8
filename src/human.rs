//! Times, durations and sizes as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};
use sshledger_events::Time;

#[derive(Debug, thiserror::Error)]
pub enum HumanError {
    #[error("expected a duration such as 90s, 30m, 2h or 7d")]
    Duration,
    #[error("expected a time such as 2026-03-01T14:00:00Z, a date such as 2026-03-01, or a span such as 2h or 7d")]
    Time,
    #[error("expected a size such as 8MiB, or a number of bytes")]
    Size,
}

pub fn duration(text: &str) -> Result<Duration, HumanError> {
    let span: Span = text.trim().to_ascii_lowercase().parse().map_err(|_| HumanError::Duration)?;
    let exact = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| HumanError::Duration)?;
    exact.try_into().map_err(|_| HumanError::Duration)
}

/// A span counts back from now.
pub fn past(text: &str) -> Result<Time, HumanError> {
    time(text, |age| Time(Time::now().0.saturating_sub(Time(0).plus(age).0)))
}

/// A span counts on from now.
pub fn future(text: &str) -> Result<Time, HumanError> {
    time(text, |span| Time::now().plus(span))
}

/// A date or time without an offset is in UTC, as are the times that sshledger prints.
fn time(text: &str, from_now: impl FnOnce(Duration) -> Time) -> Result<Time, HumanError> {
    let text = text.trim();
    let civil = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let absolute = text.parse::<Timestamp>().ok().or_else(civil);
    absolute.map(Time::from).or_else(|| duration(text).ok().map(from_now)).ok_or(HumanError::Time)
}

pub fn size(text: &str) -> Result<u64, HumanError> {
    text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64()).map_err(|_| HumanError::Size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_moment_agree() {
        for spelling in ["2026-03-01", "2026-03-01T00:00:00Z", "2026-03-01 00:00", " 2026-03-01t02:00:00+02:00 "] {
            assert_eq!(past(spelling).unwrap().to_string(), "2026-03-01T00:00:00.000000Z", "{spelling}");
        }
        for ambiguous in ["01/03/2026", "tuesday", "90", ""] {
            assert!(past(ambiguous).is_err(), "{ambiguous}");
        }
    }

    #[test]
    fn spans_and_sizes_are_read_in_any_case() {
        assert_eq!(
            ["90s", "30m", "2H", "1d 1h", "1w"].map(|text| duration(text).unwrap().as_secs()),
            [90, 1800, 7200, 90_000, 604_800]
        );
        assert_eq!(["8MiB", "8 mib", "1024"].map(|text| size(text).unwrap()), [8 << 20, 8 << 20, 1024]);
        assert!(past("2h").unwrap() < Time::now() && Time::now() < future("2h").unwrap());
    }
}
