//! What the doors ask of a running gateway: whether it takes calls, and where it is reached.

use std::net::SocketAddr;

use sshledger_events::Setting;

use super::{DEFAULT_ADDRESS, Gateway, Ledger, Refusal};
use crate::home::Home;

impl Gateway {
    /// Why a new call could not be recorded, if it could not.
    pub fn health(&self) -> Result<(), Refusal> {
        let reserve = self.ledger.configuration().settings.number(Setting::FreeSpaceReserveBytes);
        match self.ledger.log.failure() {
            Some(failure) => Err(failure.into()),
            None if self.closing.is_cancelled() => Err(Refusal::Closing),
            None if !self.home.free_bytes().is_ok_and(|free| free >= reserve) => Err(Refusal::DiskReserve),
            None => Ok(()),
        }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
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

    /// Where agents reach the gateway, without a final slash.
    pub fn base_url(&self) -> String {
        let address = || self.listening.get().map_or(DEFAULT_ADDRESS.into(), SocketAddr::to_string);
        self.public_url().unwrap_or_else(|| format!("http://{}", address()))
    }
}
