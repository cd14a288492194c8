//! Which named secret is meant on a connection.

use sshledger_events::{Connection, NamedSecret, SecretPlace};

use crate::Configuration;

impl Configuration {
    /// By name. A name comes more than once if it is set for the connection and a tag, or for two tags.
    pub fn secrets_on<'a>(&'a self, connection: &Connection) -> impl Iterator<Item = &'a NamedSecret> {
        self.named_secrets.iter().filter(|secret| secret.place.includes(connection))
    }

    /// The connection's own, or else those of its tags. It can be used if there is exactly one.
    pub fn secrets_meant(&self, connection: &Connection, name: &str) -> Vec<&NamedSecret> {
        let named = self.secrets_on(connection).filter(|secret| secret.name == name);
        let (own, by_tag): (Vec<_>, _) = named.partition(|secret| matches!(secret.place, SecretPlace::Connection(_)));
        if own.is_empty() { by_tag } else { own }
    }

    pub fn secret_at(&self, name: &str, place: &SecretPlace) -> Option<&NamedSecret> {
        self.named_secrets.iter().find(|secret| secret.name == name && secret.place == *place)
    }

    /// As in `on web-1` or `on the tag prod`.
    pub fn place_in_words(&self, place: &SecretPlace) -> String {
        match place {
            SecretPlace::Connection(id) => format!("on {}", self.connection_name(*id)),
            SecretPlace::Tag(tag) => format!("on the tag {tag}"),
        }
    }

    pub(crate) fn set_named_secret(&mut self, secret: NamedSecret) {
        self.remove_named_secret(&secret.name, &secret.place);
        self.named_secrets.insert(self.named_secrets.partition_point(|other| other.name <= secret.name), secret);
    }

    pub(crate) fn remove_named_secret(&mut self, name: &str, place: &SecretPlace) {
        self.named_secrets.retain(|secret| secret.name != name || secret.place != *place);
    }
}
