//! `upload`.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use sshledger_events::{Attributes, Digest, FileEnd, FileOperation, Finished, Sha256};
use sshledger_ledger::{
    Authorization,
    hosts::{Lane, StagedFile},
};
use tokio::time::timeout;

use super::{
    Attempt, FileCall, TransferError, done,
    transfer::{CLIENT_TIMEOUT, Claim},
};
use crate::{
    CallError,
    tools::command::ansible::{MODULE_BYTES, Modules},
};

impl FileCall<'_> {
    pub(crate) async fn upload(
        &self,
        authorization: Authorization,
        size: Option<u64>,
        expected: Option<Digest>,
    ) -> Result<Finished, CallError> {
        self.within_limit(size.unwrap_or(0), false)?;
        let (attempt, attributes) = self.call.attachment.lock().take().map(|it| (it.file, it.attributes)).unzip();
        // A client that has sent all of a file before its call has sent a small one.
        let lane = if attributes.is_some() && size.is_some() { Lane::Shared } else { Lane::Bulk };
        let Claim { attempt, authorization, _turn } = match attempt {
            Some(attempt) => self.claim_attached(attempt, authorization, lane).await?,
            None => {
                let file = self.unless_stopped(self.open(authorization, Lane::Shared)).await?;
                self.cleaning_up(file.check_writable().await).await?;
                drop(file);
                self.offer(None).await?
            }
        };
        let Attempt::Upload { announced, content } = attempt else {
            return Err(TransferError::WrongMethod("PUT").into());
        };
        self.within_limit(announced.unwrap_or(0), false)?;
        check_size(size, |size| announced.is_none_or(|announced| announced == size))?;
        let file = self.unless_stopped(self.open(authorization, lane)).await?;
        let mut staged = self.cleaning_up(file.stage().await).await?;
        match self.unless_stopped(self.receive(content, &mut *staged, size, expected)).await {
            // The content is whole and checked. Stopping now could leave half a file.
            Ok(end) => {
                let finished = done(end, self.cleaning_up(staged.commit().await).await?);
                let Attributes { mode, times, .. } = attributes.map(|it| *it.lock()).unwrap_or_default();
                let is_named = |mode: &u32| matches!(self.request.operation, FileOperation::Upload { mode: Some(named), .. } if named == *mode);
                let kept = Attributes { mode: mode.filter(is_named), times, ..Attributes::default() };
                if kept != Attributes::default()
                    && let Err(error) = file.change(&FileOperation::SetAttributes(kept), None).await
                {
                    return Ok(Finished {
                        result: finished.result,
                        ..CallError::from(TransferError::Attributes(error.to_string())).into()
                    });
                }
                Ok(finished)
            }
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
        let mut module = Modules::is_of_a_task(&self.request.path).then(Vec::new);
        while let Some(piece) =
            timeout(CLIENT_TIMEOUT, content.next()).await.map_err(|_| TransferError::Broken(bytes))?
        {
            let piece = piece.map_err(|_| TransferError::Broken(bytes))?;
            bytes += piece.len() as u64;
            self.within_limit(bytes, true)?;
            check_size(size, |size| bytes <= size)?;
            hasher.update(&piece);
            module
                .iter_mut()
                .filter(|_| bytes <= MODULE_BYTES as u64)
                .for_each(|module| module.extend_from_slice(&piece));
            staged.write(&piece).await?;
        }
        check_size(size, |size| bytes == size)?;
        let got = Digest(hasher.finish());
        if expected.is_some_and(|expected| expected != got) {
            return Err(TransferError::Checksum { got }.into());
        }
        module.map_or(Ok(()), |module| self.engine.modules.remember(&self.request.path, &module))?;
        Ok(FileEnd { bytes, sha256: Some(got), ..FileEnd::default() })
    }
}

fn check_size(named: Option<u64>, fits: impl Fn(u64) -> bool) -> Result<(), TransferError> {
    named.filter(|size| !fits(*size)).map_or(Ok(()), |size| Err(TransferError::Size(size)))
}
