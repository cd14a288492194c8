//! `download`.

use sshledger_events::{Digest, FileEnd, Finished, Sha256};
use sshledger_ledger::{
    Authorization,
    hosts::{FileError, Lane},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Attempt, FileCall, Outflow, TransferError, done,
    transfer::{CLIENT_TIMEOUT, Claim},
};
use crate::CallError;

const BLOCKS_QUEUED: usize = 4;

impl FileCall<'_> {
    pub(crate) async fn download(&self, authorization: Authorization) -> Result<Finished, CallError> {
        let attached = self.call.attachment.lock().take().map(|attachment| attachment.file);
        // A login of its own would take longer than most files of a directory do.
        let lane = if attached.is_some() { Lane::Shared } else { Lane::Bulk };
        let Claim { attempt, authorization, _turn } = match attached {
            Some(attempt) => self.claim_attached(attempt, authorization, lane).await?,
            None => {
                let measuring = async { Ok(self.open(authorization, Lane::Shared).await?.read().await?.size()) };
                let size = self.unless_stopped(measuring).await?;
                self.within_limit(size, false)?;
                self.offer(Some(size)).await?
            }
        };
        let Attempt::Download(begun) = attempt else { return Err(TransferError::WrongMethod("GET").into()) };
        self.unless_stopped(self.send(authorization, lane, begun)).await
    }

    /// A file that grows meanwhile, as a log does, is sent as long as it was at the start.
    async fn send(
        &self,
        authorization: Authorization,
        lane: Lane,
        begun: oneshot::Sender<Outflow>,
    ) -> Result<Finished, CallError> {
        let mut reading = self.open(authorization, lane).await?.read().await?;
        self.within_limit(reading.size(), false)?;
        // Files in `/proc` report no size, and those in `/sys` that of a page.
        let size = Some(reading.size()).filter(|size| *size > 0 && !self.facts.resolved.starts_with("/sys/"));
        reading.only(0..size.unwrap_or(u64::MAX));
        let (outlet, blocks) = mpsc::channel(BLOCKS_QUEUED);
        begun.send(Outflow { size, blocks }).map_err(|_| TransferError::Broken(0))?;

        let (mut bytes, mut hasher) = (0, Sha256::default());
        while let Some(block) = reading.next().await? {
            let sent = bytes;
            bytes += block.len() as u64;
            self.within_limit(bytes, true)?;
            hasher.update(&block);
            outlet.send_timeout(block.into(), CLIENT_TIMEOUT).await.map_err(|_| TransferError::Broken(sent))?;
        }
        if size.is_some_and(|size| bytes < size) {
            return Err(FileError::Shrank.into());
        }
        Ok(done(FileEnd { bytes, sha256: Some(Digest(hasher.finish())), ..FileEnd::default() }, None))
    }
}
