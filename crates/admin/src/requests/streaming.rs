//! A long answer for a door in this process, a row at a time.

use std::{io, time::Duration};

use futures::Stream;
use serde::de::DeserializeOwned;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
};

use super::{Request, answer_with};
use crate::{inquiry::InquiryError, operator::Operator};

/// Each holds one of the threads that calls need for reading the log.
static STREAMS: Semaphore = Semaphore::const_new(4);
const READER_TIMEOUT: Duration = Duration::from_secs(60);

/// None while too many are under way. An answer that is cut short ends with an error.
pub fn stream<T: DeserializeOwned + Send + 'static>(
    operator: Operator,
    request: Request,
) -> Option<impl Stream<Item = Result<T, InquiryError>>> {
    let slot = STREAMS.try_acquire().ok()?;
    let (sender, rows) = mpsc::channel(2);
    let work = tokio::task::spawn_blocking(move || {
        let (_slot, runtime) = (slot, Handle::current());
        answer_with(&operator, request, |row: T| {
            runtime.block_on(sender.send_timeout(row, READER_TIMEOUT)).map_err(|_| io::ErrorKind::TimedOut.into())
        })
    });
    Some(futures::stream::try_unfold((rows, work), async |(mut rows, work)| match rows.recv().await {
        Some(row) => Ok(Some((row, (rows, work)))),
        None => work.await.map_err(io::Error::other)?.map(|()| None),
    }))
}
