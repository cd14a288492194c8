//! A home that is open for writing: the log and its state under one lock, the secret store, and the permits without
//! which no host is used.

mod calls;
mod change;
mod cosigning;
mod entries;
mod home;
pub mod hosts;
mod ledger;
mod live;
mod open;
mod opening;
mod password_hash;
mod permit;
mod protection;
mod prover;
mod recover;
mod replaced;
mod scratch;
mod secrets;
#[cfg(feature = "simulation")]
pub mod simulation;
mod snapshots;
mod store_key;
mod tasks;
mod without_secrets;

pub use home::Access;

pub use self::{
    change::ConfigChange,
    entries::{CallStep, Entry, JobStep},
    home::{Home, HomeError},
    ledger::{EventCounts, Ledger, LedgerGuard},
    live::Live,
    open::{OpenError, new_origin},
    opening::Opening,
    password_hash::{HashParameters, PasswordHash},
    permit::{Authorization, Dispatch, LastCheck, Permit, PermitError},
    prover::Prover,
    recover::{Recovery, RecoveryRequest, recover},
    replaced::{LARGEST_KEPT, Replacement},
    secrets::{Env, Secret, SecretError, SecretStore, decrypt, encrypt},
    store_key::StoreKey,
    tasks::{Tasks, blocking},
};
