//! Where an archive is and what opens it, checked before anything is sent there.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sshledger_events::Location;
use sshledger_http::outbound;
use sshledger_ledger::Secret;

const SCHEME: &str = "s3://";
const LONGEST_PREFIX: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("an archive is s3://BUCKET/PREFIX or a directory. For another service than Amazon's, add --endpoint URL")]
    Scheme,
    #[error("a bucket's name is 3 to 63 lower-case letters, digits, dots and hyphens, as in s3://audit-logs/sshledger")]
    Bucket,
    #[error(
        "a prefix has at most {LONGEST_PREFIX} bytes, no control characters, and no part that is empty, `.` or `..`"
    )]
    Prefix,
    #[error("a region is letters, digits and hyphens, such as eu-central-1")]
    Region,
    #[error(
        "the endpoint must be a URL such as https://s3.example.com, with no user name, password or query. \
         Plain http is only for this machine, since the log would cross the network in clear"
    )]
    Endpoint,
    #[error("the directory's path must not be empty, and must be UTF-8")]
    Directory,
    #[error("the access key's id, its secret and a session token are each one word of printable ASCII")]
    BucketCredentials,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketCredentials {
    pub(super) key_id: Secret,
    pub(super) secret: Secret,
    pub(super) session_token: Option<Secret>,
}

impl BucketCredentials {
    /// Two of them go into headers, where the library would panic at anything but plain text.
    pub fn new(key_id: &str, secret: &str, session_token: Option<&str>) -> Result<Self, AddressError> {
        let word = |text: &str| {
            let text = text.trim();
            let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
            is_word.then(|| Secret::from(text.to_owned())).ok_or(AddressError::BucketCredentials)
        };
        Ok(Self { key_id: word(key_id)?, secret: word(secret)?, session_token: session_token.map(word).transpose()? })
    }
}

pub fn is_bucket(address: &str) -> bool {
    address.trim().get(..SCHEME.len()).is_some_and(|scheme| scheme.eq_ignore_ascii_case(SCHEME))
}

pub fn s3(address: &str, region: Option<&str>, endpoint: Option<&str>) -> Result<Location, AddressError> {
    let rest = address.trim().get(SCHEME.len()..).filter(|_| is_bucket(address)).ok_or(AddressError::Scheme)?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let (prefix, region) = (prefix.trim_matches('/'), region.map_or("us-east-1", str::trim));
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    if !(3..=63).contains(&bucket.len()) || !bucket.bytes().all(is_plain) || bucket.starts_with('.') {
        return Err(AddressError::Bucket);
    }
    if prefix.len() > LONGEST_PREFIX || object_store::path::Path::parse(prefix).is_err() {
        return Err(AddressError::Prefix);
    }
    if !(1..=63).contains(&region.len()) || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(AddressError::Region);
    }
    let endpoint = endpoint.map(|endpoint| {
        let url = outbound::private_url(endpoint).filter(|url| {
            let is_bare = url.username().is_empty() && url.password().is_none();
            is_bare && url.query().or(url.fragment()).is_none() && url.as_str().parse::<axum::http::Uri>().is_ok()
        });
        url.map(|url| url.as_str().trim_end_matches('/').to_owned()).ok_or(AddressError::Endpoint)
    });
    let endpoint = endpoint.transpose()?;
    Ok(Location::S3 { bucket: bucket.into(), prefix: prefix.into(), region: region.to_ascii_lowercase(), endpoint })
}

pub fn directory(path: &Path) -> Result<Location, AddressError> {
    let text = path.to_string_lossy().trim().to_ascii_lowercase();
    if text.contains("://") || text.starts_with("s3:") {
        return Err(AddressError::Scheme);
    }
    let absolute = std::path::absolute(path).map_err(|_| AddressError::Directory)?;
    let plain = absolute.components().collect::<std::path::PathBuf>().into_os_string().into_string();
    Ok(Location::Directory { path: plain.map_err(|_| AddressError::Directory)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_type_it() {
        let clean = s3("s3://logs/a/b", None, Some("https://s3.example.com")).unwrap();
        assert_eq!(s3(" S3://logs/a/b/\r\n", Some("US-East-1 "), Some(" https://S3.example.com/")).unwrap(), clean);
        assert_eq!(s3("s3://logs/", None, None).unwrap().to_string(), "s3://logs");
        assert_eq!(directory(Path::new("/a/./b//")).unwrap().to_string(), "/a/b");
    }

    #[test]
    fn nothing_in_an_address_can_lead_a_request_elsewhere_or_hold_a_secret() {
        for address in
            ["s3://", "s3://id:secret@logs/a", "s3://Logs", "s3://.../a", "s3://logs/a/../b", "s3://logs/a//b"]
        {
            assert!(s3(address, None, None).is_err(), "{address}");
        }
        assert!(matches!(s3("s3://logs", Some("x.example.com/"), None), Err(AddressError::Region)));
        for endpoint in
            ["http://s3.example.com", "https://id:secret@s3.example.com", "https://a.example/?k=1", "s3.example"]
        {
            assert!(matches!(s3("s3://logs", None, Some(endpoint)), Err(AddressError::Endpoint)), "{endpoint}");
        }
        for mistyped in ["gs://logs", "s3:/logs/a"] {
            assert!(matches!(directory(Path::new(mistyped)), Err(AddressError::Scheme)), "{mistyped}");
        }
        assert!(
            BucketCredentials::new("id\nx", "secret", None).is_err()
                && BucketCredentials::new(" id\r\n", "s", None).is_ok()
        );
    }
}
