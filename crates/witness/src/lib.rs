//! C2SP `tlog-witness`: its messages, a client, and a small witness.
//!
//! A witness knows a log by its origin, and each epoch has a new one. So the witness here also takes a log's word for its
//! epochs, and tells which of them followed which.

mod client;
mod messages;
mod server;
mod store;

pub use self::{
    client::{Client, ClientError},
    messages::{EpochProof, Epochs},
    server::router,
    store::{Store, StoreError},
};
