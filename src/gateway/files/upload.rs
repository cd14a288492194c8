//! `upload`.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use sshledger_events::{Digest, FileEnd, Finished, Sha256};
use tokio::time::timeout;

use super::{
    Attempt, Errand, TransferError, done,
    transfer::{CLIENT_PATIENCE, Claim},
};
use crate::{
    gateway::Refusal,
    ssh::sftp::{Lane, Staged},
};

impl Errand<'_> {
    pub(super) async fn upload(&self, expected: Option<Digest>) -> Result<Finished, Refusal> {
        let file = self.unless_stopped(self.reach(&self.run.target, Lane::Shared)).await?;
        self.sweeping_up(&self.run.target, file.check_writable().await).await?;
        drop(file);

        let Claim { attempt, target, _turn } = self.offer(None).await?;
        let Attempt::Upload { announced, content } = attempt else {
            return Err(TransferError::WrongMethod("PUT").into());
        };
        self.within_limit(announced.unwrap_or(0), false)?;
        let file = self.unless_stopped(self.reach(&target, Lane::Bulk)).await?;
        let mut staged = self.sweeping_up(&target, file.stage().await).await?;
        match self.unless_stopped(self.receive(content, &mut staged, expected)).await {
            // The content is whole and checked. Stopping now could leave half a file.
            Ok(end) => Ok(done(end, self.sweeping_up(&target, staged.commit().await).await?)),
            Err(refusal) => {
                let _ = self.sweeping_up(&target, staged.discard().await).await;
                Err(refusal)
            }
        }
    }

    async fn receive(
        &self,
        mut content: BoxStream<'static, io::Result<Bytes>>,
        staged: &mut Staged<'_>,
        expected: Option<Digest>,
    ) -> Result<FileEnd, Refusal> {
        let (mut bytes, mut hasher) = (0, Sha256::default());
        while let Some(piece) =
            timeout(CLIENT_PATIENCE, content.next()).await.map_err(|_| TransferError::Broken(bytes))?
        {
            let piece = piece.map_err(|_| TransferError::Broken(bytes))?;
            bytes += piece.len() as u64;
            self.within_limit(bytes, true)?;
            hasher.update(&piece);
            staged.write(&piece).await?;
        }
        let got = Digest(hasher.finish());
        if expected.is_some_and(|expected| expected != got) {
            return Err(TransferError::Checksum { got }.into());
        }
        Ok(FileEnd { bytes, sha256: Some(got), ..FileEnd::default() })
    }
}
