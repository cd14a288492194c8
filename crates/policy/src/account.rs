//! The account on a host that an approval is bound to.

use sshledger_events::{Account, ConnectionId};
use sshledger_projections::Configuration;

/// `person` is the one whose credentials a personal connection takes.
pub fn account(configuration: &Configuration, id: ConnectionId, person: &str) -> Option<Account> {
    let route: Vec<_> =
        configuration.route(id)?.iter().map(|hop| configuration.as_used_by(person, &hop.connection)).collect();
    let hops = route.iter().map(|hop| (&hop.host, hop.port, &hop.user));
    let end = route.first()?;
    let bound = serde_json::to_vec(&(hops.collect::<Vec<_>>(), &end.shell, end.plain_exec)).ok()?;
    Some(Account {
        host: end.host.clone(),
        port: end.port,
        user: end.user.clone(),
        digest: blake3::hash(&bound).into(),
    })
}
