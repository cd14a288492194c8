//! What a name says about its value.

pub(super) const HINTS: &[&str] = &[
    "pass",
    "pwd",
    "_pw",
    ".pw",
    "-pw",
    "dpw",
    "tpw",
    "secret",
    "token",
    "key",
    "auth",
    "credential",
    "psk",
    "salt",
    "community",
    "_cookie",
];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Secrecy {
    /// Such as `key` or `auth`: only a value that looks random is a secret.
    Possible,
    /// Such as `token` or `api_key`.
    Likely,
    /// Such as `password`: any value is one.
    Certain,
}

/// They can follow the word that counts, as in `SECRET_KEY_BASE` and `DB_PASSWORD_PROD`.
const QUALIFIERS: &[&str] = &[
    "base",
    "data",
    "hash",
    "value",
    "b",
    "hex",
    "plain",
    "encrypted",
    "prod",
    "production",
    "dev",
    "staging",
    "test",
    "old",
    "new",
    "ro",
    "rw",
    "admin",
    "root",
    "string",
    "default",
];
/// Before `key`.
const SECRET_KEYS: &[&str] = &[
    "api",
    "secret",
    "access",
    "private",
    "encryption",
    "master",
    "signing",
    "app",
    "auth",
    "account",
    "license",
    "shared",
    "preshared",
    "application",
    "service",
    "subscription",
    "jwt",
    "hmac",
    "unseal",
];
/// Anywhere in a name, they say that its value is no secret.
const HARMLESS: &[&str] = &[
    "public",
    "pub",
    "publishable",
    "page",
    "next",
    "continuation",
    "cache",
    "idempotency",
    "max",
    "min",
    "has",
    "use",
    "is",
    "no",
    "allow",
    "require",
    "enable",
    "disable",
    "show",
    "ask",
    "proxy",
    "fastcgi",
    "uwsgi",
    "grpc",
    "scgi",
    "memcached",
    "first",
    "gpg",
    "host",
    "sort",
    "primary",
    "foreign",
    "partition",
    "object",
    "routing",
];

/// None for a name that says nothing, or that only tells where a secret is or how it is treated.
pub(super) fn judge(name: &str) -> Option<(Secrecy, &'static str)> {
    let mut words = words(name);
    while words.len() > 1 && words.last().is_some_and(|last| QUALIFIERS.contains(&last.as_str())) {
        words.pop();
    }
    let (last, earlier) = words.split_last()?;
    let (last, before) = (last.as_str(), earlier.last().map_or("", String::as_str));
    let ends_with = |ends: &[&str]| ends.iter().any(|end| last.ends_with(end));
    let is_harmless = earlier.iter().any(|word| HARMLESS.contains(&word.as_str()));
    let of_a_key = last.strip_suffix("key").map(|start| if start.is_empty() { before } else { start });
    match last {
        "nopasswd" | "nopassword" | "htpasswd" | "chpasswd" | "gpasswd" | "mkpasswd" => None,
        _ if ends_with(&["password", "passwd", "passphrase"]) => Some((Secrecy::Certain, "password")),
        "requirepass" | "masterauth" | "rootpw" | "bindpw" | "sshpass" | "dbpass" | "authpass" | "storepass"
        | "keypass" | "psk" => Some((Secrecy::Certain, "password")),
        _ if is_harmless => None,
        "pass" | "pw" | "pwd" if !earlier.is_empty() => Some((Secrecy::Certain, "password")),
        "pass" | "pwd" if name != "PWD" => Some((Secrecy::Likely, "password")),
        "rocommunity" | "rwcommunity" => Some((Secrecy::Likely, "password")),
        "cookie" if matches!(before, "erlang" | "release") => Some((Secrecy::Likely, "cookie")),
        "salt" if !earlier.is_empty() => Some((Secrecy::Likely, "secret")),
        _ if ends_with(&["secret"]) => Some((Secrecy::Likely, "secret")),
        _ if ends_with(&["token"]) => Some((Secrecy::Likely, "token")),
        _ if of_a_key.is_some_and(|sort| SECRET_KEYS.contains(&sort)) => Some((Secrecy::Likely, "key")),
        "key" if !earlier.is_empty() => Some((Secrecy::Possible, "key")),
        "auth" | "credential" | "credentials" | "salt" => Some((Secrecy::Possible, "secret")),
        _ => None,
    }
}

/// In lower case, parted at punctuation, at digits at the end, and where camel case has a capital.
fn words(name: &str) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), '_');
    for letter in name.trim_end_matches(|last: char| !last.is_ascii_alphabetic()).chars() {
        let starts_one =
            !previous.is_ascii_alphanumeric() || (previous.is_ascii_lowercase() && letter.is_ascii_uppercase());
        match words.last_mut() {
            _ if !letter.is_ascii_alphanumeric() => {}
            Some(word) if !starts_one => word.push(letter.to_ascii_lowercase()),
            _ => words.push(letter.to_ascii_lowercase().into()),
        }
        previous = letter;
    }
    words
}

/// Whether no sentence would start with it, as one may with `password`.
pub(super) fn is_only_a_setting(name: &[u8]) -> bool {
    !["password", "passwd", "passphrase", "psk"].iter().any(|word| name.eq_ignore_ascii_case(word.as_bytes()))
}
