//! What the gateway's HTTP servers and clients share.

pub mod inbound;
pub mod outbound;

/// Where an MCP client without a token learns how to get one.
pub const RESOURCE_METADATA_PATH: &str = "/.well-known/oauth-protected-resource/mcp";

/// Below it, and the name of a connection, a request is upgraded to that protocol: SSH, with the gateway as the server.
pub const SSH_PATH: &str = "ssh";
pub const SSH_PROTOCOL: &str = "sshledger-ssh";
