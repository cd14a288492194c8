//! What the gateway's HTTP servers and clients share.

pub mod inbound;
pub mod outbound;
