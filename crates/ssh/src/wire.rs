//! The bytes under a link: a TCP connection, a tunnel through a jump host, or a proxy command.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use sshledger_ledger::hosts::SshError;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::io::InspectReader;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one address has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) trait Wire: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Wire for T {}

/// Keeps `held` alive for as long as the stream.
pub(super) fn holding(stream: impl Wire, held: impl Send + Unpin + 'static) -> Box<dyn Wire> {
    Box::new(InspectReader::new(stream, move |_| {
        let _ = &held;
    }))
}

pub(super) fn address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Also gives the local address.
pub(super) async fn connect(host: &str, port: u16) -> Result<(Box<dyn Wire>, Option<SocketAddr>), SshError> {
    let addresses = in_time(tokio::net::lookup_host((host, port))).await;
    let addresses = addresses.map_err(|cause| SshError::Unresolved { host: host.into(), cause: cause.to_string() })?;
    let socket = in_time(first_to_answer(addresses)).await;
    let socket =
        socket.map_err(|cause| SshError::Unreachable { address: address(host, port), cause: cause.to_string() })?;
    let source = socket.local_addr().ok();
    Ok((Box::new(PromptSocket(socket)), source))
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

async fn first_to_answer(mut addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(socket)) => return socket.set_nodelay(true).map(|()| socket),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = sleep(HEAD_START) => {}
        }
    }
}

/// Acknowledges at once. A server that has not set `TCP_NODELAY` yet holds its next packet for that, 40 ms otherwise.
struct PromptSocket(TcpStream);

impl AsyncRead for PromptSocket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(context, buffer);
        // The kernel forgets the setting, so it is renewed whenever we begin to wait.
        #[cfg(target_os = "linux")]
        if read.is_pending() {
            let _ = rustix::net::sockopt::set_tcp_quickack(&self.0, true);
        }
        read
    }
}

impl AsyncWrite for PromptSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
