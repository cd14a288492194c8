//! Finding where in an archive this log goes on. The archive itself says so, and the cursor only shortens the search:
//! so a crash between an object and its cursor loses nothing, and a home that is not the one which wrote is noticed.

use bytes::Bytes;
use futures::TryStreamExt;
use sshledger_events::{Reader, Seq};
use sshledger_ledger::blocking;
use sshledger_replay::archive::{LogName, MOST_EVENTS, Part, Segment, Writer, first_in, object_name};

use super::{ArchiveError, Lineage};
use crate::archive::Store;

pub(crate) struct Place {
    pub store: Store,
    pub writer: Writer,
    /// The first event that the archive lacks.
    pub next: Seq,
}

impl Place {
    /// Also gives the newest segment's name and bytes, if the log has one there.
    pub async fn find(
        store: Store,
        gateway: &str,
        lineage: &Lineage,
        log: &Reader,
        cursor: Seq,
    ) -> Result<(Self, Option<(String, Bytes)>), ArchiveError> {
        // A directory that has gone would be listed as an empty one.
        store.check_presence().await?;
        let mut name = LogName::first(gateway).ok_or_else(|| ArchiveError::Name(gateway.into()))?;
        while store.list(&format!("{}/{}", name.next(), Part::Log.directory()), None)?.try_next().await?.is_some() {
            name = name.next();
        }
        let Lineage { origin, recovered_at } = lineage.clone();
        let place = |name: &LogName, next| Self {
            store: store.clone(),
            writer: Writer { log: name.to_string(), origin, recovered_at },
            next,
        };
        let newest = match newest_from(&store, &name, cursor.checked_sub(MOST_EVENTS + 1)).await? {
            None if cursor > MOST_EVENTS => newest_from(&store, &name, None).await?,
            found => found,
        };
        let Some(first) = newest else { return Ok((place(&name, 0), None)) };

        let object = format!("{name}/{}", object_name(first));
        let (full_name, bytes) = (store.full_name(&object), store.read(&object).await?.ok_or(ArchiveError::Unsteady)?);
        let segment = Segment::parse(&bytes, first, &full_name)?;
        let (theirs, end, log) = (segment.writer.clone(), segment.end(), log.clone());
        if blocking(move || segment.is_part_of(&log)).await? {
            Ok((place(&name, end), Some((object, bytes))))
        } else if theirs.origin != lineage.origin {
            Err(ArchiveError::NameTaken(store.full_name(&name.to_string())))
        } else if theirs.recovered_at < lineage.recovered_at {
            // This log has recorded that it parted from that one. What the archive has of the lost events stays.
            Ok((place(&name.next(), 0), None))
        } else {
            Err(ArchiveError::Diverged(full_name))
        }
    }
}

async fn newest_from(store: &Store, name: &LogName, after: Option<Seq>) -> Result<Option<Seq>, ArchiveError> {
    let (directory, after) = (Part::Log.directory(), after.map(|seq| format!("{name}/{}", object_name(seq))));
    let found = store.list(&format!("{name}/{directory}"), after.as_deref())?;
    let later =
        |newest: Option<Seq>, (name, _)| std::future::ready(Ok(newest.max(first_in(&format!("{directory}/{name}")))));
    Ok(found.try_fold(None, later).await?)
}
