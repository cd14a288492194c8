//! How the command line reaches a gateway: through the socket in the home if one is running, and else by opening
//! the home itself, or after `login`, over HTTP. The same code answers each way.
//!
//! On the socket, a request is one line of JSON. The answer is one line for each row, then one that ends it.
//! A request with a password goes through `channel.rs`.

mod channel;
mod client;
pub mod http;
mod opening;
mod progress;
mod remote;
mod server;
mod stops;

pub use client::{Door, DoorError};
pub use opening::Prompts;
pub use progress::Progress;
pub use remote::Remote;
pub use server::serve;
use sshledger_events::Actor;
use sshledger_ledger::Secret;

const END: u8 = b'.';
/// The rest of the line is the message, as a JSON string.
const FAILURE: u8 = b'!';
/// Nothing was done. The request can be sent again with a person's password, or with a TOTP code.
const PASSWORD: u8 = b'?';
const CODE: u8 = b'#';
/// The password was not accepted. The rest of the line says why, as a JSON string.
const UNPROVEN: u8 = b'%';
/// Nothing was done. The rest of the line says what the person would have to agree to, as a JSON string.
const CONSENT: u8 = b'=';

/// Without a name, the password is the oldest admin's.
#[derive(Clone)]
pub struct HomeSignIn {
    name: Option<String>,
    password: Secret,
}

const SOCKET_BUFFER_BYTES: usize = 64 << 10;

/// Whoever has this OS user, and can open the home.
pub fn actor(uid: u32) -> Actor {
    let name = uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into_owned());
    Actor::os_user(name.unwrap_or_else(|| format!("uid {uid}")), uid)
}
