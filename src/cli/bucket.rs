//! Finding an archive's location and credentials, in options, the usual variables, or what the person types.

use std::{io, io::IsTerminal, path::Path};

use anyhow::bail;
use sshledger_events::{Location, Log};
use sshledger_outlets::{
    archive,
    archive::{AddressError, BucketCredentials, StoreError},
};

use super::{Usage, input};

#[derive(clap::Args)]
pub struct Bucket {
    /// The S3 service, if it is not Amazon's [default: AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The bucket's region [default: AWS_REGION, or us-east-1]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Access {
    /// Read the access key's id and its secret as two lines [default: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a prompt]
    #[arg(long)]
    credentials_stdin: bool,
}

impl Bucket {
    pub(super) fn is_given(&self) -> bool {
        self.endpoint.is_some() || self.region.is_some() || self.access.credentials_stdin
    }

    pub(super) fn open(self, address: &Path) -> anyhow::Result<(Location, Option<BucketCredentials>)> {
        let (text, usage) = (address.to_string_lossy(), |error: AddressError| Usage(error.to_string()));
        if !archive::is_bucket(&text) {
            let location = archive::directory(address).map_err(usage)?;
            if Log::exists(address) {
                bail!(Usage(format!("{location} is a gateway's home, and no archive. A home is named with --home")));
            }
            if self.is_given() {
                bail!(Usage(
                    "a directory has no endpoint, region or credentials. A bucket is s3://BUCKET/PREFIX".into()
                ));
            }
            return Ok((location, None));
        }
        let endpoint = self.endpoint.or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]));
        let region = self.region.or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let location = archive::s3(&text, region.as_deref(), endpoint.as_deref()).map_err(usage)?;
        let credentials = self.access.credentials(&location)?;
        Ok((location, Some(credentials)))
    }
}

impl Access {
    /// No file is searched for them, and no service is asked.
    pub(super) fn credentials(&self, location: &Location) -> anyhow::Result<BucketCredentials> {
        let [id, secret, token] =
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| variable(&[name]));
        if let Some((id, secret)) = id.zip(secret).filter(|_| !self.credentials_stdin) {
            return Ok(BucketCredentials::new(&id, &secret, token.as_deref())?);
        }
        if !(self.credentials_stdin || (io::stdin().is_terminal() && io::stderr().is_terminal())) {
            bail!(StoreError::NoCredentials(location.clone()));
        }
        let (id, secret) = (input::secret("Access key id")?, input::secret("Secret access key")?);
        Ok(BucketCredentials::new(id.expose(), secret.expose(), None)?)
    }
}

/// The first that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.trim().is_empty())
}
