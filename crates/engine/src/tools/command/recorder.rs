//! From a running command's packets to chunks in the log: masked, gathered, and kept up to a limit.

use std::{mem, time::Duration};

use bytes::Bytes;
use sshledger_events::{Body, CallId, Chunk, LogError, Sealed, Started, Stream};
use sshledger_ledger::CallStep;
use sshledger_ledger::{Ledger, hosts::Progress};
use sshledger_masking::{MaskedStream, Masker};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{tools::RunningCall, unmasking::Seen};

pub(crate) const CHUNK_BYTES: usize = 256 * 1024;
/// With the log's own lingering, this keeps output off the disk for a tenth of a second at most.
const GATHER_TIME: Duration = Duration::from_millis(40);

/// For a client that watches.
const SHORT_GATHER_TIME: Duration = Duration::from_millis(5);
/// After such a silence, what is held back is taken for a prompt.
const PROMPT_TIME: Duration = Duration::from_millis(150);
const LAST_WORDS_BYTES: usize = 1024;

pub(crate) struct Recorder<'a> {
    ledger: &'a Ledger,
    call: CallId,
    stdout: Track,
    stderr: Track,
    /// Gets what has been appended, and what was past the limit.
    watcher: Option<mpsc::Sender<Progress>>,
    stop: &'a CancellationToken,
    /// Of a terminal, where more secrets can be typed.
    maskers: Option<watch::Receiver<Masker>>,
}

struct Track {
    masked: MaskedStream,
    seen: Option<Seen>,
    gathered: Vec<u8>,
    room: u64,
    dropped: u64,
    last_words: Vec<u8>,
}

pub(crate) struct Recorded {
    /// The bytes of each stream that were past the limit.
    pub dropped: (u64, u64),
    /// The masked end of each stream.
    pub last_words: Vec<u8>,
}

impl<'a> Recorder<'a> {
    pub fn new(call: &'a RunningCall, kept_bytes: u64) -> Self {
        let track = || Track {
            masked: call.masker.stream(),
            seen: call.seen.clone(),
            gathered: Vec::new(),
            room: kept_bytes,
            dropped: 0,
            last_words: Vec::new(),
        };
        Self {
            ledger: &call.engine.ledger,
            call: call.id,
            stdout: track(),
            stderr: track(),
            watcher: call.to_client.clone(),
            stop: &call.live.stop,
            maskers: None,
        }
    }

    pub fn of_terminal(self, watcher: mpsc::Sender<Progress>, maskers: watch::Receiver<Masker>) -> Self {
        Self { watcher: Some(watcher), maskers: Some(maskers), ..self }
    }

    /// If the log fails, the command is stopped.
    pub async fn record(mut self, mut packets: mpsc::Receiver<Progress>) -> Result<Recorded, LogError> {
        let recorded = self.drain(&mut packets).await;
        if recorded.is_err() {
            self.stop.cancel();
            while packets.recv().await.is_some() {}
        }
        let last_words = [self.stdout.last_words, self.stderr.last_words].join(&b'\n');
        recorded.map(|()| Recorded { dropped: (self.stdout.dropped, self.stderr.dropped), last_words })
    }

    async fn drain(&mut self, packets: &mut mpsc::Receiver<Progress>) -> Result<(), LogError> {
        let (mut due, mut heard) = (None, Instant::now());
        let gather_time = if self.watcher.is_some() { SHORT_GATHER_TIME } else { GATHER_TIME };
        loop {
            let packet = match due {
                Some(due) if Instant::now() >= due => None,
                Some(due) => tokio::time::timeout_at(due, packets.recv()).await.ok(),
                None => Some(packets.recv().await),
            };
            match packet {
                Some(Some(Progress::Started { login })) => {
                    self.ledger.lock().step(self.call, None, CallStep::Started(Started { login }))?;
                    self.pass_on(Progress::Started { login }).await;
                }
                Some(Some(Progress::Output(stream, bytes))) => {
                    heard = Instant::now();
                    if let Some(maskers) = self.maskers.as_mut().filter(|it| it.has_changed().unwrap_or(false)) {
                        self.stdout.masked.use_masker(maskers.borrow_and_update().clone());
                    }
                    let track = self.track(stream);
                    track.masked.feed(
                        &bytes,
                        track.seen.as_ref().map(|seen| seen.lock()).as_deref_mut(),
                        &mut track.gathered,
                    );
                    if track.gathered.len() >= CHUNK_BYTES {
                        self.append(stream).await?;
                    }
                    due = Some(due.map_or(heard + gather_time, |due| due.min(heard + gather_time)));
                }
                Some(None) => break,
                None => {
                    if self.maskers.is_some() && heard.elapsed() >= PROMPT_TIME {
                        self.stdout.masked.flush(&mut self.stdout.gathered);
                    }
                    due = (self.maskers.is_some() && self.stdout.masked.holds_back()).then(|| heard + PROMPT_TIME);
                    self.append(Stream::Stdout).await?;
                    self.append(Stream::Stderr).await?;
                }
            }
        }
        for stream in [Stream::Stdout, Stream::Stderr] {
            let track = self.track(stream);
            track.masked.finish(track.seen.as_ref().map(|seen| seen.lock()).as_deref_mut(), &mut track.gathered);
            self.append(stream).await?;
        }
        Ok(())
    }

    /// A watcher that has stalled holds up the command, but not its stop.
    async fn pass_on(&self, progress: Progress) {
        if let Some(watcher) = &self.watcher {
            tokio::select! {
            biased;
            _ = watcher.send(progress) => {}
            () = self.stop.cancelled() => {}
            }
        }
    }

    async fn append(&mut self, stream: Stream) -> Result<(), LogError> {
        let watched = self.watcher.is_some().then(|| Bytes::copy_from_slice(&self.track(stream).gathered));
        self.store(stream).await?;
        if let Some(bytes) = watched.filter(|bytes| !bytes.is_empty()) {
            self.pass_on(Progress::Output(stream, bytes)).await;
        }
        Ok(())
    }

    async fn store(&mut self, stream: Stream) -> Result<(), LogError> {
        let track = self.track(stream);
        let length = u32::try_from(track.room.min(track.gathered.len() as u64)).unwrap_or(u32::MAX);
        track.room -= u64::from(length);
        track.dropped += track.gathered.drain(length as usize..).len() as u64;
        if length == 0 {
            return Ok(());
        }
        track.last_words.extend(track.gathered.iter().skip(track.gathered.len().saturating_sub(LAST_WORDS_BYTES)));
        track.last_words.drain(..track.last_words.len().saturating_sub(LAST_WORDS_BYTES));
        // A stream that filled one chunk will fill the next.
        let next = Vec::with_capacity(if length as usize >= CHUNK_BYTES { track.gathered.capacity() } else { 0 });
        let chunk = Chunk { data: mem::replace(&mut track.gathered, next).into() };
        self.ledger.room().await?;
        let sealed = Sealed::new(&if stream == Stream::Stdout { Body::Stdout(chunk) } else { Body::Stderr(chunk) });
        self.ledger.lock().output(self.call, sealed, length)
    }

    fn track(&mut self, stream: Stream) -> &mut Track {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}
