//! Putting a connection's names into its proxy command.

use std::net::Ipv6Addr;

use sshledger_events::Connection;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProxyCommandError {
    #[error("it has `%{0}`, and only %h, %p, %r, %n, %k and %% are known")]
    UnknownToken(String),
    #[error(
        "%{token} would stand for `{name}`, and a name in a command may have only letters, digits and `._-@+`, with no \
         `-` or `@` or `+` first"
    )]
    UnsafeName { token: char, name: String },
}

/// The shell text to run, if the connection has a proxy command.
///
/// People who may not run programs here choose some of the names. Quoting would not hold where the command has quotes
/// of its own or starts another shell, so a name that a shell or a program could take for more than text is refused.
pub fn proxy_command(connection: &Connection) -> Result<Option<String>, ProxyCommandError> {
    let Some(command) = &connection.proxy_command else { return Ok(None) };
    let (mut text, mut letters, port) = (String::new(), command.chars(), connection.port.to_string());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            text.push(letter);
            continue;
        }
        text += match letters.next() {
            Some('%') => "%",
            Some('p') => &port,
            Some('h') => plain('h', &connection.host)?,
            Some('r') => plain('r', &connection.user)?,
            Some('n') => plain('n', &connection.name)?,
            Some('k') => plain('k', connection.host_key_alias.as_ref().unwrap_or(&connection.name))?,
            other => return Err(ProxyCommandError::UnknownToken(other.map(String::from).unwrap_or_default())),
        };
    }
    Ok(Some(text))
}

fn plain(token: char, name: &str) -> Result<&str, ProxyCommandError> {
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-@+".contains(letter))
        && !name.starts_with(['-', '@', '+']);
    if is_word || name.parse::<Ipv6Addr>().is_ok() {
        Ok(name)
    } else {
        Err(ProxyCommandError::UnsafeName { token, name: name.into() })
    }
}

#[cfg(test)]
mod tests {
    use sshledger_events::{ConnectionId, Login};

    use super::*;

    fn expanded(command: &str, user: &str, host: &str) -> Result<String, ProxyCommandError> {
        let connection = Connection::new(ConnectionId(1), "web".into(), user.into(), host.into(), 22, Login::Unset);
        proxy_command(&Connection { proxy_command: Some(command.into()), ..connection }).map(Option::unwrap)
    }

    #[test]
    fn names_are_put_in_once_and_only_plain_ones() {
        assert_eq!(expanded("é %r@[%h]:%p %n %k %%h", "a.b@c", "::1").unwrap(), "é a.b@c@[::1]:22 web web %h");
        for name in ["$(id)", "a;b", "`id`", "a'b", "a\"b", "-oX", "@file", "a,exec", "../a", "*", "a\\b", "~", "a:b"] {
            assert!(expanded("nc %h", "me", name).is_err() && expanded("nc %r", name, "web").is_err(), "{name}");
            assert!(expanded("nc %h", name, "web").is_ok(), "{name}");
        }
        for command in ["nc %d", "nc %"] {
            assert!(matches!(expanded(command, "me", "web"), Err(ProxyCommandError::UnknownToken(_))));
        }
    }
}
