//! Identifiers: random numbers in a header, and the same numbers as lower-case hex everywhere else.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The position of an event in the log, from 0.
pub type Seq = u64;

#[derive(Debug, thiserror::Error)]
#[error("an id of this kind is {digits} hexadecimal digits")]
pub struct MalformedId {
    digits: usize,
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, borsh::BorshSerialize, borsh::BorshDeserialize)]
        pub struct $name(pub $int);

        impl $name {
            pub const DIGITS: usize = 2 * size_of::<$int>();

            /// A random id that `taken` does not know.
            pub fn fresh(taken: impl Fn(Self) -> bool) -> Self {
                loop {
                    let id = Self(rand::random());
                    if !taken(id) {
                        return id;
                    }
                }
            }

            /// Every id that starts with these digits.
            pub fn with_prefix(prefix: &str) -> Option<std::ops::RangeInclusive<Self>> {
                let padded = |pad: &str| {
                    let missing = Self::DIGITS.checked_sub(prefix.len()).filter(|_| !prefix.is_empty())?;
                    format!("{prefix}{}", pad.repeat(missing)).parse().ok()
                };
                Some(padded("0")?..=padded("f")?)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:01$x}", self.0, Self::DIGITS)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                let mut bytes = [0; size_of::<$int>()];
                hex::decode_to_slice(text, &mut bytes).map_err(|_| MalformedId { digits: Self::DIGITS })?;
                Ok(Self(<$int>::from_be_bytes(bytes)))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

ids! {
    /// A chain of events: one call of a tool, or one background job.
    CallId(u64);
    ConnectionId(u32);
    AgentId(u32);
    PersonId(u64);
    /// An agent's run of calls.
    SessionId(u64);
    /// One connection of an SSH client to the gateway.
    SshConnectionId(u64);
    RuleId(u32);
    WorkSessionId(u32);
    /// A standing approval of a script.
    ScriptId(u32);
    HoldId(u32);
    /// A change that waits for a second admin.
    ProposalId(u32);
    /// A sink, an archive or a witness.
    OutletId(u32);
    /// Names an entry of the secret store, and says nothing of its content.
    SecretId(u64);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_spans_the_ids_that_start_with_it() {
        assert_eq!(RuleId::with_prefix("0A"), Some(RuleId(0x0a00_0000)..=RuleId(0x0aff_ffff)));
        for bad in ["", "xy", "+1", "123456789"] {
            assert_eq!(RuleId::with_prefix(bad), None, "{bad}");
        }
    }
}
