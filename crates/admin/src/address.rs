//! `USER@HOST:PORT`, as people type it and as it is shown.

use std::str::FromStr;

use crate::operator::ConnectionChange;

pub fn address(user: &str, host: &str, port: u16) -> String {
    if host.contains(':') { format!("{user}@[{host}]:{port}") } else { format!("{user}@{host}:{port}") }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    user: String,
    host: String,
    port: u16,
}

impl Address {
    pub fn set_in(self, change: ConnectionChange) -> ConnectionChange {
        ConnectionChange { user: Some(self.user), host: Some(self.host), port: Some(self.port), ..change }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (user, place) =
            text.trim().trim_start_matches("ssh://").rsplit_once('@').ok_or("expected USER@HOST or USER@HOST:PORT")?;
        if user.contains(':') {
            return Err("a password does not belong in the address; give it as the password");
        }
        // An IPv6 address takes a port only in brackets.
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, port),
            _ => (place, "22"),
        };
        let port = port.parse().ok().filter(|port| *port > 0).ok_or("the port must be from 1 to 65535")?;
        Ok(Self { user: user.into(), host: host.trim_matches(['[', ']']).into(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let cases = [
            ("a@web", "a", "web", 22),
            ("ssh://a@b@web:2", "a@b", "web", 2),
            ("a@::1", "a", "::1", 22),
            ("a@[::1]", "a", "::1", 22),
            ("a@[::1]:2", "a", "::1", 2),
        ];
        for (text, user, host, port) in cases {
            assert_eq!(text.parse(), Ok(Address { user: user.into(), host: host.into(), port }));
        }
        for bad in ["web", "a@web:0", "a@web:x", "a:secret@web"] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
