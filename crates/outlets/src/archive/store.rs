//! A bucket's prefix or a directory. Objects can be created and read, and neither replaced nor deleted.

use std::{error::Error as _, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::{
    ClientOptions, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, StaticCredentialProvider,
    aws::{AmazonS3Builder, AwsCredential, Checksum},
    client::{HttpClient, HttpConnector},
    local::LocalFileSystem,
    path::Path,
};
use sshledger_events::Location;
use sshledger_http::outbound;
use sshledger_ledger::Secret;
use sshledger_replay::archive::LONGEST_OBJECT;

use super::BucketCredentials;

/// For one request, which may carry a whole object over a slow link.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY_TIMEOUT: Duration = Duration::from_secs(15);
const RETRIES: usize = 3;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{0} needs credentials, and none were given. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
         or pipe the two as lines with --credentials-stdin"
    )]
    NoCredentials(Location),
    #[error("{place} answered {answer}{}", advice(answer))]
    Refused { place: String, answer: String },
    #[error("cannot use {place}: {cause}")]
    Unreachable { place: String, cause: String },
}

fn advice(answer: &str) -> &'static str {
    match answer {
        "NoSuchBucket" => ". Create the bucket first",
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken" => ". Check the credentials",
        "AccessDenied" => ". Reading needs s3:ListBucket and s3:GetObject, and archiving also s3:PutObject",
        "AuthorizationHeaderMalformed" | "a redirect" => ". Check --region",
        "RequestTimeTooSkewed" => ". Set this machine's clock",
        _ => "",
    }
}

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    prefix: String,
    location: Location,
}

#[derive(Debug, PartialEq)]
pub enum Stored {
    Created,
    /// The name is taken, or someone else is writing it at this moment. Nothing was changed.
    Taken,
}

/// Hands the library the one kind of client that this program makes.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

impl Store {
    /// Sends nothing yet.
    pub fn open(location: &Location, credentials: Option<&BucketCredentials>) -> Result<Self, StoreError> {
        let unusable = |cause: String| StoreError::Unreachable { place: location.to_string(), cause };
        let failed = |error| failure(location.to_string(), &error);
        let (objects, prefix): (Arc<dyn ObjectStore>, _) = match location {
            Location::Directory { path } => {
                (Arc::new(LocalFileSystem::new_with_prefix(path).map_err(failed)?.with_fsync(true)), String::new())
            }
            Location::S3 { bucket, prefix, region, endpoint } => {
                // Given none, the library would ask the machine's metadata service for some.
                let BucketCredentials { key_id, secret, session_token } =
                    credentials.ok_or_else(|| StoreError::NoCredentials(location.clone()))?;
                // These may have come over the control socket as they are.
                let token = session_token.as_ref().map(Secret::expose);
                let checked = BucketCredentials::new(key_id.expose(), secret.expose(), token)
                    .and_then(|_| super::s3(&location.to_string(), Some(region), endpoint.as_deref()));
                checked.map_err(|error| unusable(error.to_string()))?;
                let credential = AwsCredential {
                    key_id: key_id.expose().into(),
                    secret_key: secret.expose().into(),
                    token: token.map(Into::into),
                };
                let endpoint = endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
                let url = outbound::private_url(&endpoint).ok_or_else(|| unusable("its endpoint has no TLS".into()))?;
                let client = outbound::client(&url).timeout(REQUEST_TIMEOUT).build();
                let builder = AmazonS3Builder::new()
                    .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
                    .with_http_connector(Connector(client.map_err(|error| unusable(error.to_string()))?))
                    .with_endpoint(endpoint)
                    .with_region(region)
                    .with_bucket_name(bucket)
                    // A bucket with Object Lock takes no object without one.
                    .with_checksum_algorithm(Checksum::SHA256)
                    .with_retry(RetryConfig {
                        max_retries: RETRIES,
                        retry_timeout: RETRY_TIMEOUT,
                        ..Default::default()
                    });
                (Arc::new(builder.build().map_err(failed)?), prefix.clone())
            }
        };
        Ok(Self { objects, prefix, location: location.clone() })
    }

    pub fn full_name(&self, name: &str) -> String {
        format!("{}/{name}", self.location).trim_end_matches('/').into()
    }

    /// The library would make a missing directory anew, perhaps where a disk is no longer mounted.
    pub async fn check_presence(&self) -> Result<(), StoreError> {
        let Location::Directory { path } = &self.location else { return Ok(()) };
        let found = tokio::fs::metadata(path).await;
        found.map(drop).map_err(|error| StoreError::Unreachable { place: path.clone(), cause: error.to_string() })
    }

    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<Stored, StoreError> {
        self.check_presence().await?;
        match self.objects.put_opts(&self.path(name)?, bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(Stored::Created),
            Err(Error::AlreadyExists { .. }) => Ok(Stored::Taken),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// One that is larger than any that a gateway writes is not read, and comes back empty.
    pub async fn read(&self, name: &str) -> Result<Option<Bytes>, StoreError> {
        match self.objects.get(&self.path(name)?).await {
            Ok(found) if found.meta.size > LONGEST_OBJECT => Ok(Some(Bytes::new())),
            Ok(found) => found.bytes().await.map(Some),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error),
        }
        .map_err(|error| self.failure(&error))
    }

    /// The last part of the name, and the size, of each object in `directory` whose name sorts after `after`.
    pub fn list(
        &self,
        directory: &str,
        after: Option<&str>,
    ) -> Result<impl Stream<Item = Result<(String, u64), StoreError>> + use<'_>, StoreError> {
        let directory = self.path(directory)?;
        let found = match after {
            Some(after) => self.objects.list_with_offset(Some(&directory), &self.path(after)?),
            None => self.objects.list(Some(&directory)),
        };
        let inside = move |object: object_store::ObjectMeta| {
            let name = object.location.as_ref().strip_prefix(directory.as_ref()).unwrap_or_default();
            (name.trim_start_matches('/').to_owned(), object.size)
        };
        Ok(found.map_ok(inside).map_err(|error| self.failure(&error)))
    }

    /// The names of those at the top.
    pub async fn directories(&self) -> Result<Vec<String>, StoreError> {
        let found = self.objects.list_with_delimiter(Some(&self.path("")?)).await;
        let found = found.map_err(|error| self.failure(&error))?.common_prefixes;
        Ok(found.iter().filter_map(Path::filename).map(Into::into).collect())
    }

    fn path(&self, name: &str) -> Result<Path, StoreError> {
        Path::parse(format!("{}/{name}", self.prefix).trim_matches('/')).map_err(|error| self.failure(&error.into()))
    }

    fn failure(&self, error: &Error) -> StoreError {
        let place = match &self.location {
            Location::S3 { endpoint: Some(endpoint), .. } => format!("{} at {endpoint}", self.location),
            location => location.to_string(),
        };
        failure(place, error)
    }
}

/// Of a server's answer only the code is kept, since the rest can quote the request with its session token.
fn failure(place: String, error: &Error) -> StoreError {
    let text = error.to_string();
    let between = |start: &str, end: char| {
        let found = text.split_once(start)?.1.split(end).next()?;
        Some(found.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == ' ').take(64).collect())
    };
    let redirect = || text.contains("Received redirect").then(|| "a redirect".into());
    match between("<Code>", '<').or_else(|| between("status code: ", ':')).or_else(redirect) {
        Some(answer) => StoreError::Refused { place, answer },
        None => {
            let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
            StoreError::Unreachable { place, cause: root.map_or(text, ToString::to_string).chars().take(300).collect() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_not_opened_without_credentials() {
        let location = crate::archive::s3("s3://logs", None, Some("http://127.0.0.1:1")).unwrap();
        assert!(matches!(Store::open(&location, None), Err(StoreError::NoCredentials(_))));
    }

    #[test]
    fn an_answer_that_quotes_the_request_is_cut_to_its_code() {
        let body = "status code: 403 Forbidden: <Code>SignatureDoesNotMatch</Code><Request>token:abc</Request>";
        let said = failure("s3://logs".into(), &Error::Generic { store: "S3", source: body.into() }).to_string();
        assert_eq!(said, "s3://logs answered SignatureDoesNotMatch. Check the credentials");
    }
}
