//! `download`.

use sshledger_events::{Digest, FileEnd, Finished, Sha256};
use tokio::sync::{mpsc, oneshot};

use super::{
    Attempt, Errand, Outflow, TransferError, done,
    transfer::{CLIENT_PATIENCE, Claim},
};
use crate::{
    gateway::Refusal,
    ssh::{
        Target,
        sftp::{FileError, Lane},
    },
};

const BLOCKS_QUEUED: usize = 4;

impl Errand<'_> {
    pub(super) async fn download(&self) -> Result<Finished, Refusal> {
        let measuring = async { Ok(self.reach(&self.run.target, Lane::Shared).await?.read().await?.size) };
        let size = self.unless_stopped(measuring).await?;
        self.within_limit(size, false)?;

        let Claim { attempt, target, _turn } = self.offer(Some(size)).await?;
        let Attempt::Download(begun) = attempt else { return Err(TransferError::WrongMethod("GET").into()) };
        self.unless_stopped(self.send(&target, begun)).await
    }

    /// A file that grows meanwhile, as a log does, is sent as long as it was at the start.
    async fn send(&self, target: &Target, begun: oneshot::Sender<Outflow>) -> Result<Finished, Refusal> {
        let reading = self.reach(target, Lane::Bulk).await?.read().await?;
        self.within_limit(reading.size, false)?;
        // Files in `/proc` report no size, and those in `/sys` that of a page.
        let size = Some(reading.size).filter(|size| *size > 0 && !self.facts.resolved.starts_with("/sys/"));
        let mut reading = reading.only(0..size.unwrap_or(u64::MAX));
        let (outlet, blocks) = mpsc::channel(BLOCKS_QUEUED);
        begun.send(Outflow { size, blocks }).map_err(|_| TransferError::Broken(0))?;

        let (mut bytes, mut hasher) = (0, Sha256::default());
        while let Some(block) = reading.next().await? {
            let sent = bytes;
            bytes += block.len() as u64;
            self.within_limit(bytes, true)?;
            hasher.update(&block);
            outlet.send_timeout(block.into(), CLIENT_PATIENCE).await.map_err(|_| TransferError::Broken(sent))?;
        }
        if size.is_some_and(|size| bytes < size) {
            return Err(FileError::Shrank.into());
        }
        Ok(done(FileEnd { bytes, sha256: Some(Digest(hasher.finish())), ..FileEnd::default() }, None))
    }
}
