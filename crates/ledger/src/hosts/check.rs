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
