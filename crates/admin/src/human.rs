//! Times, durations and sizes as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil, fmt::temporal::Pieces, tz::TimeZone};
use sshledger_events::Time;

#[derive(Debug, thiserror::Error)]
pub enum HumanError {
    #[error("expected a duration such as 90s, 30m, 2h or 7d")]
    Duration,
    #[error(
        "expected a time such as 14:00 or 2026-03-01T14:00+01:00, a date such as 2026-03-01 or yesterday, or a span such as 2h or 7d"
    )]
    Time,
    #[error("`{0}M` could be minutes or months. Write {0}m or {0}mo")]
    MinutesOrMonths(String),
    #[error(
        "the clocks change then, so that time comes twice or not at all in this zone. Add its offset, as in +01:00"
    )]
    ClockChange,
    #[error("expected a size such as 8MiB, or a number of bytes")]
    Size,
}

pub fn duration(text: &str) -> Result<Duration, HumanError> {
    let exact = span(text)?.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| HumanError::Duration)?;
    exact.try_into().map_err(|_| HumanError::Duration)
}

fn span(text: &str) -> Result<Span, HumanError> {
    let text = text.trim();
    let count = text
        .trim_end_matches("ago")
        .trim_end()
        .strip_suffix('M')
        .map(|count| count.trim_start_matches(['+', '-']).trim());
    if let Some(count) = count.filter(|count| count.parse::<u64>().is_ok()) {
        return Err(HumanError::MinutesOrMonths(count.into()));
    }
    text.to_ascii_lowercase().parse().map_err(|_| HumanError::Duration)
}

/// A bare span counts back from now. A time without an offset is in `zone`.
pub fn past(text: &str, zone: &TimeZone) -> Result<Time, HumanError> {
    time(text, &Time::now().timestamp().to_zoned_datetime(zone.clone()), -1)
}

/// A bare span counts on from now.
pub fn future(text: &str, zone: &TimeZone) -> Result<Time, HumanError> {
    time(text, &Time::now().timestamp().to_zoned_datetime(zone.clone()), 1)
}

/// For a file, which must mean the same whenever and wherever it is read. A time without an offset is in UTC.
pub fn fixed_time(text: &str) -> Option<Time> {
    dated(text.trim(), &TimeZone::UTC).ok().map(Time::from)
}

fn time(text: &str, now: &ZonedDateTime, direction: i64) -> Result<Time, HumanError> {
    let text = text.trim();
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let on_day = |days: i64, clock: &str| {
        // Which day it is depends on the zone, and one may follow the time.
        let today = zone_in(clock).1.map_or(now.date(), |zone| now.with_time_zone(zone).date());
        let date = today.checked_add(Span::new().days(days)).map_err(|_| HumanError::Time)?;
        dated(format!("{date} {clock}").trim(), now.time_zone())
    };
    let moment = match first.to_ascii_lowercase().as_str() {
        "now" if rest.is_empty() => now.timestamp(),
        "today" => on_day(0, rest)?,
        "yesterday" => on_day(-1, rest)?,
        "tomorrow" => on_day(1, rest)?,
        "in" => counted(rest, now, 1)?,
        _ if text.starts_with(|first: char| first.is_ascii_digit()) && text.find(':').is_some_and(|at| at <= 2) => {
            on_day(0, text)?
        }
        _ => match dated(text, now.time_zone()) {
            Err(HumanError::Time) => counted(text, now, direction)?,
            moment => moment?,
        },
    };
    Ok(moment.into())
}

/// A sign or `ago` outranks `direction`.
fn counted(text: &str, now: &ZonedDateTime, direction: i64) -> Result<Timestamp, HumanError> {
    let span =
        span(text).map_err(|error| if matches!(error, HumanError::Duration) { HumanError::Time } else { error })?;
    let span = if direction < 0 && span.is_positive() && !text.starts_with('+') { span.negate() } else { span };
    now.checked_add(span).map(|then| then.timestamp()).map_err(|_| HumanError::Time)
}

/// A date, with or without a time and a zone.
fn dated(text: &str, zone: &TimeZone) -> Result<Timestamp, HumanError> {
    let (text, named) = zone_in(text);
    let (date, clock) = text.split_once(['T', 't', ' ']).unwrap_or((text, ""));
    let date = match date.split(['-', '/']).collect::<Vec<_>>()[..] {
        [year, month] if year.len() == 4 && clock.is_empty() => format!("{year}-{month:0>2}-01"),
        [year, month, day] if year.len() == 4 => format!("{year}-{month:0>2}-{day:0>2}"),
        _ => date.to_owned(),
    };
    let clock = clock.replace(' ', "");
    let padding = if clock.find(':') == Some(1) { "0" } else { "" };
    let text = if clock.is_empty() { date } else { format!("{date}T{padding}{clock}") };
    let pieces = Pieces::parse(&text).map_err(|_| HumanError::Time)?;
    let annotated = pieces.to_time_zone().map_err(|_| HumanError::Time)?;
    match (pieces.offset(), annotated) {
        // This also checks that the two agree.
        (Some(_), Some(_)) => {
            text.parse::<ZonedDateTime>().map(|zoned| zoned.timestamp()).map_err(|_| HumanError::Time)
        }
        (Some(_), None) if named.is_none() => text.parse().map_err(|_| HumanError::Time),
        (Some(_), None) => Err(HumanError::Time),
        (None, annotated) => {
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
            let moment = annotated.or(named).as_ref().unwrap_or(zone).to_ambiguous_timestamp(civil);
            match pieces.time() {
                Some(_) if moment.is_ambiguous() => Err(HumanError::ClockChange),
                _ => moment.compatible().map_err(|_| HumanError::Time),
            }
        }
    }
}

/// Takes off a last word that is `UTC`, an offset, or a name such as `Europe/Berlin`.
fn zone_in(text: &str) -> (&str, Option<TimeZone>) {
    let (before, last) = text.rsplit_once(' ').unwrap_or(("", text));
    let zone = match last.to_ascii_uppercase().as_str() {
        "UTC" | "GMT" | "Z" => Some(TimeZone::UTC),
        _ if last.starts_with(['+', '-']) => jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(last).ok(),
        _ if last.contains('/') && last.starts_with(char::is_alphabetic) => TimeZone::get(last).ok(),
        _ => None,
    };
    if zone.is_some() { (before.trim_end(), zone) } else { (text, None) }
}

/// To the second, with the offset that `zone` has then.
pub fn show_time(time: Time, zone: &TimeZone) -> String {
    let offset = zone.to_offset(time.timestamp());
    if offset.is_zero() {
        format!("{:.0}", time.timestamp())
    } else {
        format!("{:.0}", time.timestamp().display_with_offset(offset))
    }
}

pub fn size(text: &str) -> Result<u64, HumanError> {
    text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64()).map_err(|_| HumanError::Size)
}

/// A message that was worded for an agent, for the person whom it told the agent to ask.
pub fn for_a_person(message: &str) -> String {
    const REWORDED: [(&str, &str); 9] = [
        ("Tell an operator, and send", "Send"),
        (", confirm it in the UI", ""),
        (" Tell an operator.", ""),
        (", or tell an operator.", "."),
        ("Tell an operator that the", "The"),
        ("ask an operator to ", ""),
        ("ask an operator whether", "check whether"),
        ("ask an operator for the right to", "give the account the right to"),
        ("an operator", "an admin"),
    ];
    let message = message.replace("sk the user", "sk an operator").replace("ell the user", "ell an operator");
    // The console has its own lists.
    let message = message
        .strip_suffix("` lists them")
        .and_then(|start| start.rsplit_once(". `sshledger "))
        .map_or(&*message, |(start, _)| start);
    let mut parts = message.split("Ask an operator to ");
    let first = parts.next().unwrap_or_default().to_owned();
    let direct = parts.fold(first, |mut text, part| {
        let mut letters = part.chars();
        text.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
        text
    });
    REWORDED.iter().fold(direct, |text, (old, new)| text.replace(old, new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_person_is_not_sent_to_an_operator() {
        use sshledger_ledger::hosts::SshError;
        let reworded = |error: SshError| for_a_person(&error.to_string());
        assert_eq!(
            reworded(SshError::NoCredentials),
            "This connection has nothing to log in with. Store a key or a password for it."
        );
        assert_eq!(for_a_person("no rule has the id `a`. `sshledger rule list` lists them"), "no rule has the id `a`");
        assert_eq!(for_a_person("It is unknown. Ask the user to trust it."), "It is unknown. Trust it.");
        assert_eq!(
            for_a_person("It failed (x). Try again later, or tell an operator."),
            "It failed (x). Try again later."
        );
    }

    /// As read at 15:30 on 2 December 2026 in New York, which is then five hours behind UTC.
    fn read(text: &str, direction: i64) -> Result<String, HumanError> {
        let now = "2026-12-02T15:30[America/New_York]".parse().unwrap();
        time(text, &now, direction).map(|time| show_time(time, &TimeZone::UTC))
    }

    #[test]
    fn a_time_is_read_as_it_is_meant() {
        #[rustfmt::skip]
        let cases: [(&str, &[&str]); 10] = [
            ("2026-12-02T20:30:00Z", &["now", " NOW ", "0s"]),
            ("2026-12-02T19:00:00Z", &["14:00:00", "14:00", "today 14:00", "19:00 UTC", "20:00 +01:00", "20:00+01:00", "90m", "1h 30m ago"]),
            ("2026-12-02T14:05:00Z", &["9:05", "2026-12-2 9:05"]),
            ("2026-12-02T05:00:00Z", &["today", "2026-12-02", "2026/12/02", "20261202"]),
            ("2026-12-01T05:00:00Z", &["Yesterday", "2026-12", "2026/12/01", "2026-12-01 00:00", "2026-12-01t07:00:00+02:00"]),
            ("2026-12-01T00:00:00Z", &["2026-12-01 UTC", "2026-12 utc", "yesterday UTC", "2026-12-01T00:00:00Z"]),
            ("2026-12-01T13:00:00Z", &[
                "2026-12-01T14:00[Europe/Berlin]", "2026-12-01T14:00+01:00[Europe/Berlin]", "2026-12-01 14:00 +01:00",
                "2026/12/01 14:00 +0100", "2026-12-01 14:00 Europe/Berlin", "2026-12-01 13:00:00 UTC", "yesterday 8:00",
            ]),
            ("2026-12-02T18:30:00Z", &["2 hours ago", "2h", "2H", "-2h"]),
            ("2026-12-02T22:30:00Z", &["in 2 hours", "+2h"]),
            ("2026-09-02T19:30:00Z", &["3mo", "3 months ago"]),
        ];
        for (wanted, spellings) in cases {
            for spelling in spellings {
                assert_eq!(read(spelling, -1).as_deref().ok(), Some(wanted), "{spelling}");
            }
        }
        assert_eq!(read("30d", 1).unwrap(), "2027-01-01T20:30:00Z");
        assert_eq!(read("2 hours ago", 1).unwrap(), "2026-12-02T18:30:00Z");
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_its_cause() {
        for text in [
            "01/03/2026",
            "tuesday",
            "90",
            "",
            "25:00",
            "2026-13",
            "2026-12-01T14:00+05:00[Europe/Berlin]",
            "14:00 IST",
        ] {
            assert!(matches!(read(text, -1), Err(HumanError::Time)), "{text}");
        }
        for text in ["3M", "3 M", "90M ago"] {
            assert!(matches!(read(text, -1), Err(HumanError::MinutesOrMonths(_))), "{text}");
        }
        for text in ["2026-11-01 01:30", "2026-03-08 02:30"] {
            assert!(matches!(read(text, -1), Err(HumanError::ClockChange)), "{text}");
        }
        assert!(duration("3M").is_err() && fixed_time("today").is_none() && fixed_time("2h").is_none());
    }

    #[test]
    fn spans_and_sizes_are_read_in_any_case() {
        assert_eq!(
            ["90s", "30m", "2H", "1d 1h", "1w"].map(|text| duration(text).unwrap().as_secs()),
            [90, 1800, 7200, 90_000, 604_800]
        );
        assert_eq!(["8MiB", "8 mib", "1024"].map(|text| size(text).unwrap()), [8 << 20, 8 << 20, 1024]);
        assert!(
            past("2h", &TimeZone::UTC).unwrap() < Time::now() && Time::now() < future("2h", &TimeZone::UTC).unwrap()
        );
    }
}
