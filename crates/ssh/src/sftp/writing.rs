//! Writing a file from its start, with many requests in flight.

use std::mem;

use futures::FutureExt;
use russh_sftp::client::error::Error;
use sshledger_ledger::hosts::FileError;
use tokio::task::JoinSet;

use super::session::Session;

pub(super) struct Writing {
    session: Session,
    pub handle: String,
    /// The bytes that were sent.
    pub length: u64,
    gathered: Vec<u8>,
    in_flight: JoinSet<Result<(), Error>>,
}

impl Writing {
    pub fn new(session: &Session, handle: String) -> Self {
        Self { session: session.clone(), handle, length: 0, gathered: Vec::new(), in_flight: JoinSet::new() }
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), FileError> {
        let block = self.session.block as usize;
        while !bytes.is_empty() {
            let (fitting, rest) = bytes.split_at(bytes.len().min(block - self.gathered.len()));
            self.gathered.reserve_exact(block - self.gathered.len());
            self.gathered.extend_from_slice(fitting);
            bytes = rest;
            if self.gathered.len() == block {
                self.send();
                self.wait_until_in_flight(self.session.requests_in_flight() - 1).await?;
            }
        }
        Ok(())
    }

    /// Returns once the host has confirmed every byte.
    pub async fn flush(&mut self) -> Result<(), FileError> {
        if !self.gathered.is_empty() {
            self.send();
        }
        self.wait_until_in_flight(0).await
    }

    fn send(&mut self) {
        let (raw, handle, offset) = (self.session.raw.clone(), self.handle.clone(), self.length);
        let block = mem::take(&mut self.gathered);
        self.length += block.len() as u64;
        let mut request = Box::pin(async move { raw.write(handle, offset, block).await.map(drop) });
        // The first poll queues the request. Tasks start in any order, and a file in `/sys` or on FUSE minds that.
        match tokio::task::unconstrained(&mut request).now_or_never() {
            Some(answer) => self.in_flight.spawn(std::future::ready(answer)),
            None => self.in_flight.spawn(request),
        };
    }

    async fn wait_until_in_flight(&mut self, most: usize) -> Result<(), FileError> {
        while self.in_flight.len() > most {
            let answer = async { self.in_flight.join_next().await.and_then(Result::ok).transpose() };
            self.session.ask(answer).await?.ok_or(FileError::LinkLost)?;
        }
        Ok(())
    }
}
