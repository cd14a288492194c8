//! Every operator action and every route, tried as each role, as an agent and as a stranger.
//!
//! The tables are checked against the source, so an action or a route that is missing from them fails the test.
//! They name things that do not exist: whoever gets past the permission is told so, and little changes.

pub mod actions;
mod routes;

use crate::support::*;

/// The admin is last, since what an admin may do can change the gateway.
const ROLES: [&str; 4] = ["member", "auditor", "approver", "admin"];

type Roles = &'static [&'static str];
const EVERYONE: Roles = &ROLES;
const ADMINS: Roles = &["admin"];
const AUDITORS: Roles = &["admin", "auditor"];
const APPROVERS: Roles = &["admin", "approver"];
const AGENT_OWNERS: Roles = &["admin", "member"];
const ALL_BUT_AUDITORS: Roles = &["admin", "approver", "member"];
const ALL_BUT_MEMBERS: Roles = &["admin", "approver", "auditor"];

const NO_CALL: &str = "0123456789abcdef";

/// With a person for each role, who is named after it.
fn staffed() -> Gateway {
    let gateway = Gateway::start();
    for role in ROLES.into_iter().rev() {
        gateway.add_person(role, &["--role", role, "--all-connections"]);
    }
    gateway
}

/// The log, without what merely coming by leaves in it.
fn changes(gateway: &Gateway) -> Vec<Value> {
    let passing = ["strangers_refused", "action_refused", "output_read"];
    gateway.rows(&["events"]).into_iter().filter(|event| !passing.iter().any(|kind| event["kind"] == *kind)).collect()
}
