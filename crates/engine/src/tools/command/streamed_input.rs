//! Standard input that comes while a command runs. It is judged when it begins, and recorded before it is sent.

use sshledger_events::{self as events, Digest, Finished, InputSent, LogError, Outcome, Sha256, Streamed};
use sshledger_ledger::{CallStep, hosts::Input};
use sshledger_masking::MaskedStream;
use tokio::sync::mpsc;

use crate::{CallError, rejudge::judge_input, tools::RunningCall};

/// The host confirms each batch, so larger ones are quicker.
const BATCH_BYTES: usize = 1 << 20;
const STORED_BYTES: u64 = 1 << 20;
/// After so many events, text is gathered before it is recorded.
const SMALL_EVENTS: usize = 1000;
const GATHERED_BYTES: usize = 4096;

pub(crate) struct StreamedInput<'a> {
    call: &'a RunningCall,
    is_judged: bool,
    /// None once the input has turned out to be binary or long.
    masked: Option<MaskedStream>,
    /// Masked, and not yet recorded.
    gathered: Vec<u8>,
    events: usize,
    bytes: u64,
    hasher: Sha256,
    refusal: Option<CallError>,
}

impl<'a> StreamedInput<'a> {
    pub fn new(call: &'a RunningCall) -> Self {
        let exec = call.timeline.request.action.exec();
        let is_judged = exec.is_some_and(|exec| exec.streamed_input == Some(events::StreamedInput::Begun));
        Self {
            call,
            is_judged,
            masked: Some(call.masker.stream()),
            gathered: Vec::new(),
            events: 0,
            bytes: 0,
            hasher: Sha256::default(),
            refusal: None,
        }
    }

    pub async fn relay_during<T>(
        &mut self,
        from: Option<mpsc::Receiver<Input>>,
        to: mpsc::Sender<Input>,
        running: impl Future<Output = T>,
    ) -> T {
        let Some(from) = from else { return running.await };
        let relaying = async {
            self.refusal = self.relay(from, to).await.err();
            self.refusal.iter().for_each(|_| self.call.live.stop.cancel());
            std::future::pending().await
        };
        tokio::select! {
            biased;
            ended = running => ended,
            never = relaying => never,
        }
    }

    async fn relay(&mut self, mut from: mpsc::Receiver<Input>, to: mpsc::Sender<Input>) -> Result<(), CallError> {
        // What has come by the time that the host has room makes one batch.
        while let (Ok(room), Some(first)) = (to.reserve().await, from.recv().await) {
            let (mut batch, mut next) = (Vec::new(), Some(first));
            while let Some(Input::Data(bytes)) = &next {
                batch.extend_from_slice(bytes);
                next = if batch.len() < BATCH_BYTES { from.try_recv().ok() } else { None };
            }
            if !batch.is_empty() && self.admits(&batch)? {
                self.record(&batch).await?;
                room.send(Input::Data(batch.into()));
            } else {
                drop(room);
            }
            if next == Some(Input::End) {
                let _ = to.send(Input::End).await;
                break;
            }
        }
        Ok(())
    }

    fn admits(&mut self, batch: &[u8]) -> Result<bool, CallError> {
        let RunningCall { engine, id, timeline, .. } = self.call;
        if !self.is_judged {
            match judge_input(&engine.ledger, *id, timeline) {
                // People press Enter while they watch output.
                Err(CallError::InputNotAllowed) if batch.trim_ascii().is_empty() => {}
                judged => self.is_judged = judged.map(|()| true)?,
            }
        }
        Ok(self.is_judged)
    }

    async fn record(&mut self, batch: &[u8]) -> Result<(), CallError> {
        let is_past = self.bytes >= STORED_BYTES || batch.contains(&0);
        self.bytes += batch.len() as u64;
        self.hasher.update(batch);
        // What may be the start of a secret stays in the stream, until more shows whether it is one.
        match &mut self.masked {
            Some(_) if is_past => self.masked = None,
            Some(masked) => masked.feed(batch, None, &mut self.gathered),
            None => return Ok(()),
        }
        if (is_past || self.events < SMALL_EVENTS || self.gathered.len() >= GATHERED_BYTES) && self.append()? {
            self.call.engine.ledger.sync().await?;
        }
        Ok(())
    }

    /// False if there was nothing to append.
    fn append(&mut self) -> Result<bool, LogError> {
        if self.gathered.is_empty() {
            return Ok(false);
        }
        self.events += 1;
        let sent = InputSent { text: String::from_utf8_lossy(&std::mem::take(&mut self.gathered)).into_owned() };
        self.call.engine.ledger.lock().step(self.call.id, None, CallStep::InputSent(sent))?;
        Ok(true)
    }

    /// Where the log has all of it there is no SHA-256, by which a masked secret could be guessed.
    pub fn add_to(mut self, mut finished: Finished) -> Result<Finished, LogError> {
        self.masked.iter_mut().for_each(|masked| masked.finish(None, &mut self.gathered));
        self.append()?;
        if let Some(Outcome::Command(end)) = finished.result.as_mut().filter(|_| self.bytes > 0) {
            end.sent = Some(Streamed {
                bytes: self.bytes,
                sha256: self.masked.is_none().then(|| Digest(self.hasher.finish())),
            });
        }
        Ok(match self.refusal {
            Some(refusal) => Finished { result: finished.result, ..refusal.into_stopped() },
            None => finished,
        })
    }
}
