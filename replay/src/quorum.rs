//! Which witnesses a verifier believes, and how many it needs: a C2SP `tlog-policy`.

use std::{collections::HashSet, str::FromStr};

use serde::{Deserialize, Serialize};
use sshledger_events::{Seq, Time, VerifierKey, WitnessKey};

const MOST_NAMES: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PolicyError {
    #[error("line {0} of the policy: {1}")]
    Line(usize, String),
    #[error("the policy needs exactly one `quorum` line")]
    Quorum,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    /// Each group comes after its members.
    members: Vec<Member>,
    /// The place of the one that must have cosigned. None if that is no one.
    needed: Option<usize>,
    /// Verifier keys.
    pub logs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Member {
    Witness { key: WitnessKey, url: Option<String> },
    Group { threshold: usize, members: Vec<usize> },
}

/// How far a quorum of witnesses has seen the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pinned {
    /// The last event that they cover.
    pub through: Seq,
    /// By their clocks, the events existed by then.
    pub at: Time,
    /// How many events of the log follow.
    pub later_events: u64,
    pub witnesses: Vec<String>,
}

impl Quorum {
    pub fn all_of(keys: Vec<WitnessKey>) -> Self {
        let (count, mut members) =
            (keys.len(), Vec::from_iter(keys.into_iter().map(|key| Member::Witness { key, url: None })));
        members.push(Member::Group { threshold: count, members: (0..count).collect() });
        Self { members, needed: Some(count), logs: Vec::new() }
    }

    /// Each with its URL, if the policy has one.
    pub fn witnesses(&self) -> impl Iterator<Item = (&WitnessKey, Option<&String>)> {
        self.members.iter().filter_map(|member| match member {
            Member::Witness { key, url } => Some((key, url.as_ref())),
            Member::Group { .. } => None,
        })
    }

    pub fn has_cosigned(&self, note: &str) -> bool {
        self.witnesses().any(|(key, _)| key.cosigned_at(note).is_some())
    }

    pub fn is_met_by(&self, counts: impl Fn(&WitnessKey) -> bool) -> bool {
        let mut met: Vec<bool> = Vec::new();
        for member in &self.members {
            met.push(match member {
                Member::Witness { key, .. } => counts(key),
                Member::Group { threshold, members } => {
                    members.iter().filter(|place| met.get(**place) == Some(&true)).count() >= *threshold
                }
            });
        }
        self.needed.is_none_or(|place| met.get(place) == Some(&true))
    }

    /// `notes` hold for the log, each with the event after those that it covers. A witness that cosigned a later one has
    /// seen the earlier events too.
    pub(crate) fn pinned(&self, notes: &[(&str, Seq)], log_end: Seq) -> Option<Pinned> {
        let furthest =
            |key: &WitnessKey| notes.iter().filter_map(|(note, end)| Some((*end, key.cosigned_at(note)?))).max();
        let seen: Vec<_> = self.witnesses().filter_map(|(key, _)| Some((key, furthest(key)?))).collect();
        let as_far_as = |end: Seq| seen.iter().filter(move |(_, (own, _))| *own >= end);
        let is_met = |end: &Seq| self.is_met_by(|key| as_far_as(*end).any(|(each, _)| *each == key));
        let end = seen.iter().map(|(_, (end, _))| *end).filter(is_met).max()?;
        Some(Pinned {
            through: end.checked_sub(1)?,
            later_events: log_end.saturating_sub(end),
            at: as_far_as(end).map(|(_, (_, at))| *at).max()?,
            witnesses: as_far_as(end).map(|(key, _)| key.name().into()).collect(),
        })
    }

    fn member(&self, words: &[&str], place_of: impl Fn(&str) -> Result<usize, String>) -> Result<Member, String> {
        match words {
            ["witness", _, key, url @ ..] if url.len() < 2 => {
                let key = key.parse::<WitnessKey>().map_err(|error| error.to_string())?;
                if self.witnesses().any(|(known, _)| known.same_key_as(&key)) {
                    return Err("an earlier witness has the same key".into());
                }
                Ok(Member::Witness { key, url: url.first().map(ToString::to_string) })
            }
            ["group", _, threshold, names @ ..] => {
                let threshold = match *threshold {
                    "all" => names.len(),
                    "any" => 1,
                    number => number.parse().unwrap_or(0),
                };
                if !(1..=names.len()).contains(&threshold) {
                    return Err("a group needs `all`, `any`, or a number from 1 to that of its members".into());
                }
                Ok(Member::Group {
                    threshold,
                    members: names.iter().map(|name| place_of(name)).collect::<Result<_, _>>()?,
                })
            }
            _ => {
                Err("expected `log VKEY`, `witness NAME VKEY [URL]`, `group NAME COUNT NAME...` or `quorum NAME`"
                    .into())
            }
        }
    }
}

impl FromStr for Quorum {
    type Err = PolicyError;

    fn from_str(policy: &str) -> Result<Self, PolicyError> {
        let mut quorum = Self { members: Vec::new(), needed: None, logs: Vec::new() };
        let (mut names, mut grouped, mut quorums) = (Vec::new(), HashSet::new(), 0);
        for (number, line) in (1..).zip(policy.lines()) {
            let wrong = |why: String| PolicyError::Line(number, why);
            let place_of = |name: &str| {
                names
                    .iter()
                    .position(|known| *known == name)
                    .ok_or_else(|| format!("no line before it defines `{name}`"))
            };
            match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                [] => {}
                [first, ..] if first.starts_with('#') => {}
                ["log", key] | ["log", key, _] => {
                    quorum.logs.push(key.parse::<VerifierKey>().map_err(|error| wrong(error.to_string()))?.to_string());
                }
                ["quorum", name] => {
                    quorum.needed = (name != "none").then(|| place_of(name)).transpose().map_err(wrong)?;
                    quorums += 1;
                }
                ref words => {
                    let (member, name) = (quorum.member(words, place_of).map_err(wrong)?, *words.get(1).unwrap_or(&""));
                    if name == "none" || names.contains(&name) {
                        return Err(wrong(format!("the name `{name}` is taken")));
                    } else if names.len() >= MOST_NAMES {
                        return Err(wrong(format!("there can be {MOST_NAMES} witnesses and groups")));
                    } else if matches!(&member, Member::Group { members, .. } if !members.iter().all(|it| grouped.insert(*it)))
                    {
                        return Err(wrong("a name can be a member only once".into()));
                    }
                    names.push(name);
                    quorum.members.push(member);
                }
            }
        }
        if quorums == 1 { Ok(quorum) } else { Err(PolicyError::Quorum) }
    }
}

#[cfg(test)]
mod tests {
    use sshledger_events::{Checkpoint, Cosigner, Receipt, Signer};

    use super::*;

    fn witness(number: u8) -> Cosigner {
        Cosigner::new(&format!("w{number}"), &[number; 32])
    }

    fn policy(rest: &str) -> Result<Quorum, PolicyError> {
        let lines: String =
            (1..=3).map(|number| format!("  witness\tw{number} {}\n", witness(number).public)).collect();
        format!("# ours\n\n{lines}{rest}\n").parse()
    }

    #[test]
    fn the_log_is_pinned_as_far_as_a_quorum_has_seen_it() {
        let note = |number: u8| {
            let checkpoint = Checkpoint { origin: "log".into(), tree: Receipt { size: number.into(), root: [0; 32] } };
            let at = Time(u64::from(number) * 1_000_000);
            Signer::new("log", &[9; 32]).sign(&checkpoint.to_string()) + &witness(number).cosign(&checkpoint, at)
        };
        let (first, second) = (note(1), note(2));
        let through = |rest: &str| {
            policy(rest).unwrap().pinned(&[(&first, 10), (&second, 20)], 30).map(|it| (it.through, it.at.0))
        };
        assert_eq!(through("group g any w1 w2 w3\nquorum g"), Some((19, 2_000_000)));
        assert_eq!(through("group g 2 w1 w2 w3\nquorum g"), Some((9, 2_000_000)));
        assert_eq!(through("group g any w1 w3\ngroup h all g w2\nquorum h"), Some((9, 2_000_000)));
        assert_eq!(through("group g all w1 w2 w3\nquorum g"), None);
        assert_eq!(through("quorum w3"), None);
    }

    #[test]
    fn no_witness_counts_twice() {
        let twin = format!("witness twin {}\nquorum w1", Cosigner::new("twin", &[1; 32]).public);
        for bad in
            [&twin, "group g 2 w1 w1\nquorum g", "group g 0 w1\nquorum g", "group g any g\nquorum g", "quorum w4"]
        {
            assert!(matches!(policy(bad), Err(PolicyError::Line(6, _))), "{bad}");
        }
        assert_eq!(policy("").unwrap_err(), PolicyError::Quorum);
    }
}
