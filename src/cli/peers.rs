//! The open HTTP connections. One that keeps the gateway waiting is closed: when its time is up, or sooner if a new
//! connection needs its place. One that waits for the gateway is never closed.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::Body,
    extract::{ConnectInfo, Request},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use futures::task::AtomicWaker;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

/// For the TLS handshake and the first request's headers together.
const FIRST_REQUEST: Duration = Duration::from_secs(20);
/// Longer than clients keep an idle connection, so that none sends a request as it closes.
const NEXT_REQUEST: Duration = Duration::from_secs(120);
/// For the next part of a request's body, or for room to send more of an answer.
const STALL: Duration = Duration::from_secs(60);
/// A transfer has its own timeout, and may be fed by a slow pipe.
const TRANSFER_STALL: Duration = Duration::from_secs(24 * 3600);
/// No connection gives way before it has had this long to send its request.
const LEAST_WAIT: Duration = Duration::from_millis(100);
const MOST_CONNECTIONS: u64 = 4096;

pub struct Peers {
    places: Arc<Semaphore>,
    open: Mutex<HashMap<u64, Arc<Peer>>>,
}

#[derive(Debug)]
pub struct Peer {
    waits: Mutex<Waits>,
    waker: AtomicWaker,
}

/// What the gateway waits for from the peer, each with since when.
#[derive(Debug)]
struct Waits {
    request: Option<(Instant, Duration)>,
    body: Option<Instant>,
    room: Option<Instant>,
    stall: Duration,
    is_closed: bool,
}

impl Waits {
    fn each(&self) -> impl Iterator<Item = (Instant, Duration)> {
        self.body.into_iter().chain(self.room).map(|since| (since, self.stall)).chain(self.request)
    }
}

impl Peers {
    /// Half of the descriptors are kept back for the log, the hosts and the control socket.
    pub fn new(descriptors: Option<u64>) -> Arc<Self> {
        let places = descriptors.map_or(MOST_CONNECTIONS, |all| (all / 2).clamp(1, MOST_CONNECTIONS));
        Arc::new(Self { places: Arc::new(Semaphore::new(places as usize)), open: Mutex::default() })
    }

    pub async fn close_overdue(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let is_overdue =
                |peer: &&Arc<Peer>| peer.waits.lock().each().any(|(since, limit)| since.elapsed() >= limit);
            self.open.lock().values().filter(is_overdue).for_each(|peer| peer.close());
        }
    }

    /// Waits while every place is taken by a connection that is being served.
    pub async fn admit<T>(self: &Arc<Self>, stream: T) -> Watched<T> {
        let place = loop {
            if let Ok(place) = Arc::clone(&self.places).try_acquire_owned() {
                break place;
            }
            self.close_longest_waited_for();
            if let Ok(Ok(place)) = tokio::time::timeout(LEAST_WAIT, Arc::clone(&self.places).acquire_owned()).await {
                break place;
            }
        };
        let request = Some((Instant::now(), FIRST_REQUEST));
        let waits = Mutex::new(Waits { request, body: None, room: None, stall: STALL, is_closed: false });
        let (id, peer) = (rand::random(), Arc::new(Peer { waits, waker: AtomicWaker::new() }));
        self.open.lock().insert(id, Arc::clone(&peer));
        Watched { stream, peer, id, peers: Arc::clone(self), _place: place }
    }

    /// Idle connections go before those in the middle of a request.
    fn close_longest_waited_for(&self) {
        let open = self.open.lock();
        let waited_for = open.values().filter_map(|peer| {
            let waits = peer.waits.lock();
            let since = waits.each().map(|(since, _)| since).min().filter(|since| since.elapsed() >= LEAST_WAIT)?;
            (!waits.is_closed).then_some(((waits.request.is_none(), since), peer))
        });
        if let Some((_, peer)) = waited_for.min_by_key(|(rank, _)| *rank) {
            peer.close();
        }
    }
}

impl Peer {
    fn close(&self) {
        self.waits.lock().is_closed = true;
        self.waker.wake();
    }

    fn check(&self, context: &Context) -> io::Result<()> {
        self.waker.register(context.waker());
        if self.waits.lock().is_closed { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

fn note<T>(since: &mut Option<Instant>, poll: &Poll<T>) {
    *since = poll.is_pending().then(|| since.unwrap_or_else(Instant::now));
}

pub struct Watched<T> {
    stream: T,
    pub peer: Arc<Peer>,
    id: u64,
    peers: Arc<Peers>,
    _place: OwnedSemaphorePermit,
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        self.peers.open.lock().remove(&self.id);
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.peer.check(context)?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.peer.check(context)?;
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        note(&mut self.peer.waits.lock().room, &written);
        written
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// A connection, as its requests know it.
#[derive(Clone, Debug)]
pub struct Origin {
    pub address: SocketAddr,
    pub peer: Arc<Peer>,
}

/// Follows a request from its headers to the end of its answer, and gives the routes the peer's address.
pub async fn follow(
    ConnectInfo(Origin { address, peer }): ConnectInfo<Origin>,
    mut request: Request,
    next: Next,
) -> Response {
    {
        let mut waits = peer.waits.lock();
        waits.request = None;
        waits.stall =
            if request.uri().path().starts_with(sshledger_engine::TRANSFER_PATH) { TRANSFER_STALL } else { STALL };
    }
    request.extensions_mut().insert(ConnectInfo(address));
    let followed = |body, is_answer| Body::new(Followed { body, peer: Arc::clone(&peer), is_answer });
    let response = next.run(request.map(|body| followed(body, false))).await;
    if response.status() == axum::http::StatusCode::SWITCHING_PROTOCOLS {
        // No further request comes, and SSH has its own way to notice a dead peer.
        peer.waits.lock().stall = TRANSFER_STALL;
        return response;
    }
    response.map(|body| followed(body, true))
}

struct Followed {
    body: Body,
    peer: Arc<Peer>,
    is_answer: bool,
}

impl http_body::Body for Followed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if !self.is_answer {
            note(&mut self.peer.waits.lock().body, &frame);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        let mut waits = self.peer.waits.lock();
        waits.body = None;
        if self.is_answer {
            waits.request = Some((Instant::now(), NEXT_REQUEST));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_sends_nothing_or_reads_nothing_is_closed_in_its_time() {
        let (peers, start) = (Peers::new(None), Instant::now());
        tokio::spawn(Arc::clone(&peers).close_overdue());
        let ((silent, _one), (deaf, _other)) = (duplex(8), duplex(8));
        let (mut silent, mut deaf) = (peers.admit(silent).await, peers.admit(deaf).await);
        deaf.peer.waits.lock().request = None;
        let ends = tokio::join!(async { silent.read_u8().await.map_err(|_| start.elapsed()) }, async {
            deaf.write_all(&[0; 9]).await.map_err(|_| start.elapsed())
        },);
        assert_eq!(ends, (Err(FIRST_REQUEST), Err(STALL)));
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_peer_gives_way_and_one_that_is_served_does_not() {
        let peers = Peers::new(Some(4));
        let ((served, _one), (idle, _other)) = (duplex(8), duplex(8));
        let (served, mut idle) = (peers.admit(served).await, peers.admit(idle).await);
        served.peer.waits.lock().request = None;
        let (read, _newcomer) = tokio::join!(async move { idle.read_u8().await }, peers.admit(()));
        assert!(read.is_err() && !served.peer.waits.lock().is_closed);
    }
}
