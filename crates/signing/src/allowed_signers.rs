//! OpenSSH's `allowed_signers` file: whose key is whose, by the word of whoever keeps it.

use std::str::FromStr;

use globset::Glob;
use jiff::{civil::DateTime, tz::TimeZone};
use sshledger_events::Time;

use crate::{Namespace, fingerprint, key};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SignersError {
    #[error(
        "line {0} of the signers is not `NAME [OPTIONS] ALGORITHM KEY`, as `sshledger user key list --signers` prints it"
    )]
    Malformed(usize),
    #[error(
        "line {0} of the signers has an option other than namespaces, valid-after and valid-before, or a time that is not YYYYMMDD[HHMM[SS]][Z]"
    )]
    Option(usize),
    #[error("the signers' file has no key")]
    Empty,
}

#[derive(Debug)]
pub struct AllowedSigners(Vec<Entry>);

#[derive(Debug, Default)]
struct Entry {
    principals: String,
    key: String,
    namespaces: Option<String>,
    valid_after: Option<Time>,
    valid_before: Option<Time>,
}

impl AllowedSigners {
    /// Why this key is not one with which `person` could approve at that time, if it is not.
    pub fn objection(&self, person: &str, key: &str, at: Time) -> Option<String> {
        let listed: Vec<_> = self.0.iter().filter(|entry| entry.key == key).collect();
        let own: Vec<_> = listed.iter().filter(|entry| matches(&entry.principals, person)).collect();
        let holds = |entry: &&&Entry| {
            entry.namespaces.as_ref().is_none_or(|list| matches(list, Namespace::Approval.name()))
                && entry.valid_after.is_none_or(|start| start <= at)
                && entry.valid_before.is_none_or(|end| at <= end)
        };
        let key = fingerprint(key);
        match listed.first() {
            None => Some(format!("its key {key} is not among the signers")),
            Some(other) if own.is_empty() => {
                Some(format!("its key {key} is listed for {}, and not for {person}", other.principals))
            }
            _ if own.iter().any(holds) => None,
            _ => Some(format!("its key {key} is not listed for approvals at that time")),
        }
    }
}

/// Patterns with `*` and `?`, parted by commas. One that starts with `!` excludes.
fn matches(patterns: &str, name: &str) -> bool {
    let fits = |pattern: &str| Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name));
    patterns.split(',').any(fits) && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

/// Parts the text where `is_separator` says so, except between quotes.
fn split(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = text.split(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && is_separator(letter)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// In the local zone, unless it ends with `Z`.
fn time(text: &str) -> Option<Time> {
    let (digits, zone) =
        text.strip_suffix(['Z', 'z']).map_or((text, TimeZone::system()), |digits| (digits, TimeZone::UTC));
    let whole = [8, 12, 14].contains(&digits.len()).then(|| format!("{digits:0<14}"))?;
    let moment = zone.to_timestamp(DateTime::strptime("%Y%m%d%H%M%S", whole).ok()?).ok()?;
    Some(Time(moment.as_microsecond().try_into().ok()?))
}

impl Entry {
    fn parse(number: usize, line: &str) -> Result<Self, SignersError> {
        let words = split(line, char::is_whitespace);
        let key_at = |place: usize| key::line(&key::parse(&words.get(place..place + 2)?.join(" "))?);
        let (options, key) = match (key_at(1), key_at(2), &words[..]) {
            (Some(key), ..) => ("", key),
            (None, Some(key), [_, options, ..]) => (*options, key),
            _ => return Err(SignersError::Malformed(number)),
        };
        let mut entry = Self { principals: words.first().unwrap_or(&"").replace('"', ""), key, ..Self::default() };
        for option in split(options, |letter| letter == ',') {
            let (name, value) = option.split_once('=').ok_or(SignersError::Option(number))?;
            let (value, unknown) = (value.trim_matches('"'), SignersError::Option(number));
            match name.to_ascii_lowercase().as_str() {
                "namespaces" => entry.namespaces = Some(value.into()),
                "valid-after" => entry.valid_after = Some(time(value).ok_or(unknown)?),
                "valid-before" => entry.valid_before = Some(time(value).ok_or(unknown)?),
                _ => return Err(unknown),
            }
        }
        Ok(entry)
    }
}

impl FromStr for AllowedSigners {
    type Err = SignersError;

    fn from_str(text: &str) -> Result<Self, SignersError> {
        let lines =
            (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        // A certificate signs no approval, so its authority is of no use here.
        let lines = lines.filter(|(_, line)| {
            line.split_whitespace().nth(1).is_none_or(|options| !options.contains("cert-authority"))
        });
        let entries: Vec<_> = lines.map(|(number, line)| Entry::parse(number, line)).collect::<Result<_, _>>()?;
        if entries.is_empty() { Err(SignersError::Empty) } else { Ok(Self(entries)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::tests::key;

    #[test]
    fn names_namespaces_and_times_limit_a_key() {
        let takes = |lead: &str| {
            let signers: AllowedSigners = format!("# the team\n{lead} {} a comment\n", key(1)).parse().unwrap();
            assert!(signers.objection("on-call", &key(2), Time(0)).is_some());
            signers.objection("on-call", &key(1), time("20260615Z").unwrap()).is_none()
        };
        for lead in [
            "on-call",
            "release,on-*",
            "\"on-call\"\t",
            "on-call namespaces=\"git,sshledger-*\",valid-after=\"20260101\"",
        ] {
            assert!(takes(lead), "{lead}");
        }
        for lead in [
            "release",
            "*,!on-call",
            "on-call namespaces=\"git\"",
            "on-call valid-before=202606011200Z",
            "on-call valid-after=20270101",
        ] {
            assert!(!takes(lead), "{lead}");
        }
        assert_eq!(key(1).parse::<AllowedSigners>().unwrap_err(), SignersError::Malformed(1));
        assert_eq!(
            format!("\nx valid-before=soon {}", key(1)).parse::<AllowedSigners>().unwrap_err(),
            SignersError::Option(2)
        );
    }
}
