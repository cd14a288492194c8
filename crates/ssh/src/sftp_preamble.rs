//! Skipping what a login script prints before the SFTP server starts.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use parking_lot::Mutex;
use sshledger_ledger::hosts::{FileError, SshError, excerpt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::wire::Wire;

const MOST_SKIPPED: usize = 256 * 1024;
/// The length, the type and the version of the server's first packet.
const HEADER_BYTES: usize = 9;

/// What has come before the server's first packet.
#[derive(Clone, Default)]
pub(crate) struct Preamble(Arc<Mutex<Vec<u8>>>);

impl Preamble {
    /// Gives a stream that starts at that packet, or ends if none comes.
    pub fn skip(stream: Box<dyn Wire>) -> (Box<dyn Wire>, Self) {
        let preamble = Self::default();
        (Box::new(Skipping { stream, preamble: preamble.clone(), found: None }), preamble)
    }

    /// Why SFTP did not start.
    pub fn error(&self) -> FileError {
        match &self.0.lock()[..] {
            [] => FileError::NoSftp,
            printed => SshError::TextInPlaceOfSftp { said: excerpt(printed) }.into(),
        }
    }
}

struct Skipping {
    stream: Box<dyn Wire>,
    preamble: Preamble,
    /// What was read of the packet and beyond, and is not passed on yet.
    found: Option<Bytes>,
}

/// Text has no zero bytes, so it never looks like `SSH_FXP_VERSION`.
fn starts_version_packet(header: &[u8]) -> bool {
    matches!(header, [0, 0, _, _, 2, 0, 0, 0, _])
}

impl AsyncRead for Skipping {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self { stream, preamble, found } = &mut *self;
        while found.is_none() {
            let (mut seen, mut piece) = (preamble.0.lock(), [0; 4096]);
            let mut piece = ReadBuf::new(&mut piece);
            if seen.len() < MOST_SKIPPED {
                ready!(Pin::new(&mut *stream).poll_read(context, &mut piece))?;
            }
            if piece.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            let searched = seen.len().saturating_sub(HEADER_BYTES);
            seen.extend_from_slice(piece.filled());
            let start = seen[searched..].windows(HEADER_BYTES).position(starts_version_packet);
            *found = start.map(|start| std::mem::take(&mut *seen).split_off(searched + start).into());
        }
        match found {
            Some(rest) if !rest.is_empty() => {
                buffer.put_slice(&rest.split_to(rest.len().min(buffer.remaining())));
                Poll::Ready(Ok(()))
            }
            _ => Pin::new(stream).poll_read(context, buffer),
        }
    }
}

impl AsyncWrite for Skipping {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const PACKETS: &[u8] = b"\0\0\0\x05\x02\0\0\0\x03and what follows";

    async fn passed_on(sent: Vec<u8>, piece: usize) -> (Vec<u8>, FileError) {
        let (ours, mut theirs) = tokio::io::duplex(piece);
        tokio::spawn(async move { theirs.write_all(&sent).await });
        let ((mut stream, preamble), mut read) = (Preamble::skip(Box::new(ours)), Vec::new());
        stream.read_to_end(&mut read).await.unwrap();
        (read, preamble.error())
    }

    #[tokio::test]
    async fn the_first_packet_is_found_however_it_is_split_but_not_behind_a_flood() {
        for piece in [1, 2, 7, 4096] {
            for text in [&b""[..], b"Welcome\n", b"\x1b[0m\0\0\0"] {
                assert_eq!(passed_on([text, PACKETS].concat(), piece).await.0, PACKETS);
            }
        }
        let (read, error) = passed_on([&vec![b'y'; 2 * MOST_SKIPPED], PACKETS].concat(), 4096).await;
        assert!(read.is_empty() && error.to_string().contains("yyy"), "{error}");
    }
}
