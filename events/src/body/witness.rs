//! Witnesses, which cosign the log's checkpoints.

use serde::{Deserialize, Serialize};

use crate::{Actor, OutletId, WitnessKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub id: OutletId,
    pub name: String,
    /// Without a final slash.
    pub url: String,
    pub key: WitnessKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WitnessAdded {
    pub by: Actor,
    pub witness: Witness,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WitnessRemoved {
    pub by: Actor,
    pub witness: OutletId,
}

/// A witness has cosigned events that this log does not have. Or, as `fork_cleared`, it has cosigned this log again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub witness: OutletId,
    pub name: String,
    pub origin: String,
    /// Of the tree that the witness has.
    pub size: u64,
}

impl std::fmt::Display for Fork {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, origin, size, .. } = self;
        write!(f, "The witness {name} has cosigned {size} events of {origin}, and this log does not go on from them")
    }
}
