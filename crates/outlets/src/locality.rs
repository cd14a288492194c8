//! Whether an outlet is off this machine. Only then is a checkpoint there out of reach of the gateway's admin.

use std::net::{SocketAddr, UdpSocket};

use reqwest::Url;
use sshledger_projections::Outlet;

/// It may wait for a name server. A name that is not known here is one that only a proxy reaches.
pub(crate) fn is_outside(outlet: &Outlet) -> bool {
    !outlet.is_path && is_elsewhere(outlet.server.as_deref())
}

pub(crate) fn is_elsewhere(server: Option<&str>) -> bool {
    let url = server.and_then(|server| Url::parse(server).ok());
    let addresses = url.and_then(|url| url.socket_addrs(|| Some(0)).ok()).unwrap_or_default();
    !addresses.into_iter().any(is_this_machine)
}

/// A socket can be bound only to one of the machine's own addresses. Nothing is sent.
fn is_this_machine(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use sshledger_events::OutletId;

    use super::*;

    #[test]
    fn only_another_machine_is_outside() {
        let outlet = |server: Option<&str>, is_path| Outlet {
            id: OutletId(1),
            kind: "sink",
            name: String::new(),
            address: String::new(),
            first: 0,
            takes_output: false,
            server: server.map(Into::into),
            is_path,
        };
        for local in ["tcp://127.0.0.2:514", "tls://[::1]:6514", "http://localhost:4318/v1/logs", "http://0.0.0.0:9000"]
        {
            assert!(!is_outside(&outlet(Some(local), false)), "{local}");
        }
        assert!(!is_outside(&outlet(None, true)));
        assert!(is_outside(&outlet(Some("tls://203.0.113.7:6514"), false)));
        assert!(is_outside(&outlet(None, false)));
    }
}
