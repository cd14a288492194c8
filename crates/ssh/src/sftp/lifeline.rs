//! Making the end of a channel known. Left alone, the library's writer waits for ever for room on a dead channel, and
//! takes requests that nobody will answer.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::wire::Wire;

/// Fires `ended` when there is no more to read, and fails all writes once it has fired.
pub(super) struct Lifeline {
    stream: Box<dyn Wire>,
    ended: CancellationToken,
    ending: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Lifeline {
    pub fn new(stream: Box<dyn Wire>, ended: CancellationToken) -> Self {
        Self { stream, ending: Box::pin(ended.clone().cancelled_owned()), ended }
    }
}

impl AsyncRead for Lifeline {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if read.is_ready() && room > 0 && buffer.remaining() == room {
            self.ended.cancel();
        }
        read
    }
}

impl AsyncWrite for Lifeline {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.ended.is_cancelled() || self.ending.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
