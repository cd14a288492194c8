//! Where the gateway is reached.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use sshledger_events::Setting;
use sshledger_ledger::Ledger;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:3717";

pub struct Endpoint {
    ledger: Arc<Ledger>,
    listening: OnceLock<SocketAddr>,
    /// Set where it serves TLS itself.
    tls_url: OnceLock<String>,
    /// Set once no other program can answer for `localhost` on this port.
    local_url: OnceLock<String>,
}

impl Endpoint {
    pub(crate) fn new(ledger: Arc<Ledger>) -> Self {
        Self { ledger, listening: OnceLock::new(), tls_url: OnceLock::new(), local_url: OnceLock::new() }
    }

    pub fn listen_on(&self, address: SocketAddr) {
        self.listening.get_or_init(|| address);
    }

    /// None while a command has opened a stopped home for itself.
    pub fn listening(&self) -> Option<SocketAddr> {
        self.listening.get().copied()
    }

    pub fn serves_tls(&self, address: SocketAddr) {
        self.tls_url.get_or_init(|| format!("https://{address}"));
    }

    pub fn public_url(&self) -> Option<String> {
        self.ledger
            .configuration()
            .settings
            .text(Setting::PublicUrl)
            .map(str::to_owned)
            .or_else(|| self.tls_url.get().cloned())
    }

    pub fn owns_localhost(&self, port: u16) {
        self.local_url.get_or_init(|| format!("http://localhost:{port}"));
    }

    /// Where people reach the gateway, without a final slash. Passkeys need a name, and work on no address.
    pub fn console_url(&self) -> String {
        let unstarted = || self.listening.get().is_none().then(|| self.base_url().replace("127.0.0.1", "localhost"));
        self.public_url()
            .or_else(|| self.local_url.get().cloned())
            .or_else(unstarted)
            .unwrap_or_else(|| self.base_url())
    }

    /// Where agents reach the gateway, without a final slash.
    pub fn base_url(&self) -> String {
        let address = || self.listening.get().map_or(DEFAULT_ADDRESS.into(), SocketAddr::to_string);
        self.public_url().unwrap_or_else(|| format!("http://{}", address()))
    }
}
