//! The logs in an archive, for code that blocks.

use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use sshledger_events::Location;
use sshledger_replay::archive::{LogName, Objects, Part};
use tokio::runtime::Runtime;

use super::{BucketCredentials, Store, StoreError};

const REQUESTS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0} holds no archived log. Give what `sshledger archive add` was given")]
    Empty(Location),
    #[error("no gateway in the archive is called `{wanted}`. It has {}", known.join(", "))]
    NoSuchGateway { wanted: String, known: Vec<String> },
    #[error("cannot begin to read the archive: {0}")]
    Runtime(#[from] io::Error),
}

pub struct ArchiveSource {
    store: Store,
    location: Location,
    runtime: Runtime,
}

pub struct ShelvedLog<'a> {
    source: &'a ArchiveSource,
    /// None if the source is that log's own directory.
    pub name: Option<LogName>,
}

impl ArchiveSource {
    pub fn open(location: &Location, credentials: Option<&BucketCredentials>) -> Result<Self, SourceError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { store: Store::open(location, credentials)?, location: location.clone(), runtime })
    }

    /// At least one, by gateway and then newest generation first. `wanted` is a gateway, or one generation with its `~`.
    pub fn logs(&self, wanted: Option<&str>) -> Result<Vec<ShelvedLog<'_>>, SourceError> {
        let directories = self.runtime.block_on(self.store.directories())?;
        if wanted.is_none() && directories.iter().any(|name| name == Part::Log.directory()) {
            return Ok(vec![ShelvedLog { source: self, name: None }]);
        }
        let mut names = Vec::new();
        for name in directories.iter().filter_map(|name| name.parse::<LogName>().ok()) {
            if self.runtime.block_on(self.holds_a_log(&name))? {
                names.push(name);
            }
        }
        if names.is_empty() {
            return Err(SourceError::Empty(self.location.clone()));
        }
        names.sort_by(|one, other| one.gateway.cmp(&other.gateway).then(other.generation.cmp(&one.generation)));
        if let Some(wanted) = wanted.map(str::trim) {
            let known = names.iter().map(ToString::to_string).collect();
            names.retain(|name| {
                let numbered = format!("{}~{}", name.gateway, name.generation);
                [&name.gateway, &numbered].iter().any(|each| each.eq_ignore_ascii_case(wanted))
            });
            if names.is_empty() {
                return Err(SourceError::NoSuchGateway { wanted: wanted.into(), known });
            }
        }
        Ok(names.into_iter().map(|name| ShelvedLog { source: self, name: Some(name) }).collect())
    }

    /// Other things may share the prefix. Content without its segments is a log too, and one that does not verify.
    async fn holds_a_log(&self, name: &LogName) -> Result<bool, StoreError> {
        for part in [Part::Log, Part::Calls, Part::Output] {
            let is_ours = async |(name, _): (String, u64)| name.bytes().take_while(u8::is_ascii_digit).count() == 20;
            if self.store.list(&format!("{name}/{}", part.directory()), None)?.try_any(is_ours).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl ShelvedLog<'_> {
    fn path(&self, name: &str) -> String {
        self.name.as_ref().map_or(name.into(), |log| format!("{log}/{name}"))
    }
}

impl Objects for ShelvedLog<'_> {
    fn segments(&self) -> io::Result<Vec<(String, u64)>> {
        let (ArchiveSource { store, runtime, .. }, directory) = (self.source, Part::Log.directory());
        let listed = async {
            let found = store.list(&self.path(directory), None)?;
            found.map_ok(|(name, bytes)| (format!("{directory}/{name}"), bytes)).try_collect().await
        };
        runtime.block_on(listed).map_err(io::Error::other)
    }

    fn fetch(&self, names: &[String]) -> io::Result<Vec<Option<Vec<u8>>>> {
        let reads = stream::iter(names).map(async |name| self.source.store.read(&self.path(name)).await);
        let all = reads.buffered(REQUESTS_AT_ONCE).map_ok(|bytes| bytes.map(Vec::from)).try_collect();
        self.source.runtime.block_on(all).map_err(io::Error::other)
    }

    fn full_name(&self, name: &str) -> String {
        self.source.store.full_name(&self.path(name))
    }
}
