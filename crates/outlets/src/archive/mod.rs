//! Object stores that hold archived logs. What is in the objects is for `sshledger_replay::archive` to say.

mod address;
mod source;
mod store;

pub use address::{AddressError, BucketCredentials, directory, is_bucket, s3};
pub use source::{ArchiveSource, ShelvedLog, SourceError};
pub use store::{Store, StoreError, Stored};
