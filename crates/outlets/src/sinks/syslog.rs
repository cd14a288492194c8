//! A connection to a syslog server. The server never speaks, so reading only tells when it is gone.

use std::{io, sync::Arc, time::Duration};

use reqwest::Url;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a server that takes no more bytes, or acknowledges none.
const TIMEOUT: Duration = Duration::from_secs(30);
/// A proxy without a server behind it, and a server that wants another certificate, accept first and then hang up.
const HANG_UP_TIMEOUT: Duration = Duration::from_millis(200);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const PIECE_BYTES: usize = 64 << 10;

pub(super) struct Syslog(Either<TcpStream, TlsStream<TcpStream>>);

impl Syslog {
    pub async fn connect(address: &str, tls: Option<ClientConfig>) -> Result<Self, Failure> {
        let connected = within(CONNECT_TIMEOUT, Self::dial(address, tls)).await;
        let mut syslog = connected.map_err(|error| Failure::broken("cannot connect", &error))?;
        timeout(HANG_UP_TIMEOUT, syslog.broken()).await.map_or(Ok(syslog), Err)
    }

    async fn dial(address: &str, tls: Option<ClientConfig>) -> io::Result<Self> {
        let url = Url::parse(address).map_err(io::Error::other)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, url.port().unwrap_or_default())).await?;
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(&stream, TIMEOUT.as_millis() as u32)?;
        let Some(tls) = tls else { return Ok(Self(Either::Left(stream))) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Self(Either::Right(TlsConnector::from(Arc::new(tls)).connect(name, stream).await?)))
    }

    pub async fn send(&mut self, frames: &[u8]) -> Result<(), Failure> {
        for piece in frames.chunks(PIECE_BYTES) {
            within(TIMEOUT, self.0.write_all(piece)).await.map_err(lost)?;
        }
        within(TIMEOUT, self.0.flush()).await.map_err(lost)
    }

    pub async fn broken(&mut self) -> Failure {
        self.end().await.map_or_else(lost, |()| Failure::Broken("the server closed the connection".into()))
    }

    /// A server that closes in turn has read everything: with bytes unread, it would reset the connection.
    pub async fn close(mut self) -> Result<bool, Failure> {
        within(TIMEOUT, self.0.shutdown()).await.map_err(lost)?;
        timeout(CLOSE_TIMEOUT, self.end()).await.map_or(Ok(false), |end| end.map(|()| true).map_err(lost))
    }

    async fn end(&mut self) -> io::Result<()> {
        loop {
            match self.0.read(&mut [0; 512]).await {
                Ok(1..) => {}
                // Many servers close without TLS's own farewell.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => return Ok(()),
            }
        }
    }
}

fn lost(error: io::Error) -> Failure {
    Failure::broken("the connection broke", &error)
}

async fn within<T>(time_limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(time_limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
