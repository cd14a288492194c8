//! Adding, hurrying and removing archives.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{Archive, ArchiveRemoved, ArchiveSet, Body, Location, OutletId};
use sshledger_identity::Permission;
use sshledger_outlets::{ArchiveError, OutletStatus, archive::BucketCredentials};
use sshledger_projections::Configuration;

use super::{Operator, OperatorError, starts_with, the_one};

const MOST_ARCHIVES: usize = 8;
const TRIAL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Serialize, Deserialize)]
pub struct ArchiveSpec {
    pub location: Location,
    /// Without it, the name that the gateway has in its other archives, or else one made of its origin.
    pub name: Option<String>,
    pub credentials: Option<BucketCredentials>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveView {
    #[serde(flatten)]
    pub status: OutletStatus,
    pub gateway: String,
    pub location: Location,
    /// Otherwise nothing is copied until it is, or until a person asks.
    pub gateway_is_running: bool,
}

impl Operator {
    pub async fn archives(&self) -> Result<Vec<ArchiveView>, OperatorError> {
        let (outlets, configuration) = (self.gateway.outlets.status().await?, self.configuration());
        let view = |archive: &Archive| {
            Some(ArchiveView {
                status: outlets.iter().find(|status| status.id == archive.id)?.clone(),
                gateway: archive.name.clone(),
                location: archive.location.clone(),
                gateway_is_running: self.gateway.engine.endpoint.listening().is_some(),
            })
        };
        Ok(configuration.archives.iter().filter_map(view).collect())
    }

    pub async fn archive(&self, wanted: Option<&str>) -> Result<ArchiveView, OperatorError> {
        self.archive_view(find_archive(&self.configuration(), wanted)?.id).await
    }

    /// Nothing is recorded unless the archive works.
    pub async fn add_archive(&self, spec: ArchiveSpec) -> Result<ArchiveView, OperatorError> {
        self.require(Permission::Administer)?;
        let (ArchiveSpec { location, name, credentials }, before) = (spec, self.configuration());
        let name = name.or_else(|| Some(before.archives.first()?.name.clone()));
        let name = name.as_deref().unwrap_or(self.gateway.outlets.default_archive_name()).trim().to_owned();
        let id = OutletId::fresh(|id| before.outlets().iter().any(|outlet| outlet.id == id));
        let archive = Archive { id, location, name, credentials: None };
        check_room(&before, &archive)?;
        if let Location::Directory { path } = &archive.location {
            prepare_directory(Path::new(path), self.gateway.ledger.home.path())?;
        }
        self.try_out(&archive, credentials.clone()).await?;

        let mut change = self.change().await;
        check_room(&change.configuration, &archive)?;
        let credentials = credentials.map(|credentials| self.gateway.ledger.secrets.put(&credentials)).transpose()?;
        let archive = Archive { credentials, ..archive };
        change.commit(None, None, Body::ArchiveSet(ArchiveSet { by: self.by(), archive })).await?;
        self.archive_view(id).await
    }

    /// The old ones stay unless the new ones work.
    pub async fn set_archive_credentials(
        &self,
        wanted: &str,
        credentials: BucketCredentials,
    ) -> Result<ArchiveView, OperatorError> {
        self.require(Permission::Administer)?;
        let archive = find_archive(&self.configuration(), Some(wanted))?;
        self.try_out(&archive, Some(credentials.clone())).await?;

        let (mut change, id) = (self.change().await, archive.id);
        let archive = find_archive(&change.configuration, Some(&id.to_string()))?;
        let archive = Archive { credentials: Some(self.gateway.ledger.secrets.put(&credentials)?), ..archive };
        change.commit(None, None, Body::ArchiveSet(ArchiveSet { by: self.by(), archive })).await?;
        self.archive_view(id).await
    }

    /// On return the archive has all that was recorded before, under a checkpoint.
    pub async fn sync_archive(&self, wanted: &str) -> Result<ArchiveView, OperatorError> {
        self.require(Permission::Administer)?;
        let archive = find_archive(&self.configuration(), Some(wanted))?;
        self.gateway.outlets.archive_now(&archive).await?;
        self.archive_view(archive.id).await
    }

    /// Its objects stay. If it can be reached, it ends with its own removal, so that a reader knows why it ends.
    pub async fn remove_archive(&self, wanted: Option<&str>) -> Result<ArchiveView, OperatorError> {
        self.require(Permission::Administer)?;
        let archive = find_archive(&self.configuration(), wanted)?;
        // This leaves it open, so the second copy does not need the credentials that are gone by then.
        let is_reached = self.gateway.outlets.archive_briefly(&archive).await.is_ok();
        let (mut change, view) = (self.change().await, self.archive_view(archive.id).await?);
        change.commit(None, None, Body::ArchiveRemoved(ArchiveRemoved { by: self.by(), archive: archive.id })).await?;
        drop(change);
        if is_reached && let Err(error) = self.gateway.outlets.archive_briefly(&archive).await {
            tracing::warn!("the archive {} does not have its own removal: {error}", archive.id);
        }
        self.gateway.outlets.forget_archive(archive.id);
        Ok(view)
    }

    async fn try_out(&self, archive: &Archive, credentials: Option<BucketCredentials>) -> Result<(), ArchiveError> {
        let tried = tokio::time::timeout(TRIAL_TIMEOUT, self.gateway.outlets.try_archive(archive, credentials)).await;
        tried.map_err(|_| ArchiveError::Slow(archive.location.to_string()))?
    }

    async fn archive_view(&self, id: OutletId) -> Result<ArchiveView, OperatorError> {
        the_one(
            "archive",
            &id.to_string(),
            self.archives().await?.into_iter().filter(|view| view.status.id == id).collect(),
        )
    }
}

/// By its id or its location. The only one needs neither.
fn find_archive(configuration: &Configuration, wanted: Option<&str>) -> Result<Archive, OperatorError> {
    let wanted = match (wanted, &configuration.archives[..]) {
        (Some(wanted), _) => wanted.trim(),
        (None, [only]) => return Ok(only.clone()),
        (None, []) => return Err(ArchiveError::NoArchive.into()),
        (None, _) => return Err(ArchiveError::Several.into()),
    };
    let is_meant = |archive: &&Archive| {
        starts_with(archive.id, wanted) || archive.location.to_string() == wanted.trim_end_matches('/')
    };
    the_one("archive", wanted, configuration.archives.iter().filter(is_meant).collect()).cloned()
}

fn check_room(configuration: &Configuration, new: &Archive) -> Result<(), OperatorError> {
    if configuration.archives.iter().any(|archive| (&archive.location, &archive.name) == (&new.location, &new.name)) {
        return Err(OperatorError::Exists { kind: "archive", name: format!("{}/{}", new.location, new.name) });
    }
    if configuration.archives.len() < MOST_ARCHIVES { Ok(()) } else { Err(ArchiveError::TooMany(MOST_ARCHIVES).into()) }
}

/// Only now: one that is missing later may be a disk that is not mounted.
fn prepare_directory(path: &Path, home: &Path) -> Result<(), ArchiveError> {
    let failed = |error| ArchiveError::Directory(path.display().to_string(), error);
    let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    let home = home.canonicalize().map_err(failed)?;
    if existing.is_none_or(|existing| existing.starts_with(home)) {
        return Err(ArchiveError::InsideHome);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)
}
