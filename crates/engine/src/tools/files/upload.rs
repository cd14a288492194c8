//! `upload`.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use sshledger_events::{Digest, FileEnd, Finished, Sha256};
use sshledger_ledger::{
    Authorization,
    hosts::{Lane, StagedFile},
};
use tokio::time::timeout;

use super::{
    Attempt, FileCall, TransferError, done,
    transfer::{CLIENT_TIMEOUT, Claim},
};
use crate::CallError;

impl FileCall<'_> {
    pub(crate) async fn upload(
        &self,
        authorization: Authorization,
        size: Option<u64>,
        expected: Option<Digest>,
    ) -> Result<Finished, CallError> {
        self.within_limit(size.unwrap_or(0), false)?;
        let file = self.unless_stopped(self.open(authorization, Lane::Shared)).await?;
        self.cleaning_up(file.check_writable().await).await?;
        drop(file);

        let Claim { attempt, authorization, _turn } = self.offer(None).await?;
        let Attempt::Upload { announced, content } = attempt else {
            return Err(TransferError::WrongMethod("PUT").into());
        };
        self.within_limit(announced.unwrap_or(0), false)?;
        check_size(size, |size| announced.is_none_or(|announced| announced == size))?;
        let file = self.unless_stopped(self.open(authorization, Lane::Bulk)).await?;
        let mut staged = self.cleaning_up(file.stage().await).await?;
        match self.unless_stopped(self.receive(content, &mut *staged, size, expected)).await {
            // The content is whole and checked. Stopping now could leave half a file.
            Ok(end) => Ok(done(end, self.cleaning_up(staged.commit().await).await?)),
            Err(error) => {
                let _ = self.cleaning_up(staged.discard().await).await;
                Err(error)
            }
        }
    }

    async fn receive(
        &self,
        mut content: BoxStream<'static, io::Result<Bytes>>,
        staged: &mut (dyn StagedFile + '_),
        size: Option<u64>,
        expected: Option<Digest>,
    ) -> Result<FileEnd, CallError> {
        let (mut bytes, mut hasher) = (0, Sha256::default());
        while let Some(piece) =
            timeout(CLIENT_TIMEOUT, content.next()).await.map_err(|_| TransferError::Broken(bytes))?
        {
            let piece = piece.map_err(|_| TransferError::Broken(bytes))?;
            bytes += piece.len() as u64;
            self.within_limit(bytes, true)?;
            check_size(size, |size| bytes <= size)?;
            hasher.update(&piece);
            staged.write(&piece).await?;
        }
        check_size(size, |size| bytes == size)?;
        let got = Digest(hasher.finish());
        if expected.is_some_and(|expected| expected != got) {
            return Err(TransferError::Checksum { got }.into());
        }
        Ok(FileEnd { bytes, sha256: Some(got), ..FileEnd::default() })
    }
}

fn check_size(named: Option<u64>, fits: impl Fn(u64) -> bool) -> Result<(), TransferError> {
    named.filter(|size| !fits(*size)).map_or(Ok(()), |size| Err(TransferError::Size(size)))
}
