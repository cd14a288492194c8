//! Reading a file with many requests in flight.

use std::ops::Range;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use russh_sftp::client::error::Error;
use sshledger_ledger::hosts::{FileError, FileReader};

use super::session::{Session, until_end};

/// How many bytes were asked for, and those that came.
type Block = (u64, Vec<u8>);

pub struct Reading {
    session: Session,
    handle: String,
    size: u64,
    wanted: Range<u64>,
    /// Where the requests in flight end.
    asked: u64,
    in_flight: FuturesOrdered<BoxFuture<'static, Result<Block, Error>>>,
}

impl Reading {
    pub(super) fn new(session: &Session, handle: String, size: u64) -> Self {
        Self { session: session.clone(), handle, size, wanted: 0..u64::MAX, asked: 0, in_flight: FuturesOrdered::new() }
    }

    /// Past the reported size it asks for one block at a time, since the file may be made up as it is read.
    fn ask_ahead(&mut self) {
        while self.asked < self.wanted.end
            && self.in_flight.len() < self.session.requests_in_flight()
            && (self.asked < self.size || self.in_flight.is_empty())
        {
            let (raw, handle, offset) = (self.session.raw.clone(), self.handle.clone(), self.asked);
            let length = self.session.block.min(self.wanted.end - offset);
            self.asked += length;
            self.in_flight.push_back(Box::pin(async move {
                let answer = until_end(raw.read(handle, offset, length as u32).await)?;
                Ok((length, answer.map(|answer| answer.data).unwrap_or_default()))
            }));
        }
    }
}

#[async_trait]
impl FileReader for Reading {
    fn size(&self) -> u64 {
        self.size
    }

    fn only(&mut self, wanted: Range<u64>) {
        (self.asked, self.wanted) = (wanted.start, wanted);
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>, FileError> {
        self.ask_ahead();
        let Some((asked, mut block)) = self.session.ask(self.in_flight.next().map(Option::transpose)).await? else {
            return Ok(None);
        };
        block.truncate(asked as usize);
        self.wanted.start += block.len() as u64;
        if (block.len() as u64) < asked {
            // A short answer need not be the end, and leaves a gap before those that follow it.
            (self.asked, self.in_flight) = (self.wanted.start, FuturesOrdered::new());
        }
        Ok(Some(block).filter(|block| !block.is_empty()))
    }
}
