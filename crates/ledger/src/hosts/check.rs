//! The result of trying a connection one step at a time.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// In order. A failed step is the last one, if the others depend on it.
    pub steps: Vec<Step>,
    /// Absent if sudo was not reached, or the account may not use it.
    pub passwordless_sudo: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// `name`, `tcp`, `key`, `login`, `shell`, `sftp` or `sudo`.
    pub step: String,
    pub ok: bool,
    pub detail: String,
}

impl Step {
    pub const WANTS_SUDO_PASSWORD: &str = "it asks for a password, and no sudo password is stored";
    /// It starts the detail of a sudo that the account may not use.
    pub const NO_SUDO: &str = "not available";

    pub fn wants_sudo_password(&self) -> bool {
        self.detail == Self::WANTS_SUDO_PASSWORD
    }

    /// `none` is for a sudo that does not work, where the connection does not count on it.
    pub fn verdict(&self) -> &'static str {
        match self.ok {
            true if self.wants_sudo_password() || self.detail.starts_with(Self::NO_SUDO) => "none",
            true => "ok",
            false => "FAILED",
        }
    }
}
