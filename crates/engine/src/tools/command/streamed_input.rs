//! Standard input that comes while a command runs. It is judged when it begins, and recorded before it is sent.

use sshledger_events::{self as events, Digest, Finished, InputSent, Outcome, Sha256, Streamed};
use sshledger_ledger::{CallStep, hosts::Input};
use sshledger_masking::MaskedStream;
use tokio::sync::mpsc;

use crate::{CallError, rejudge::judge_input, tools::RunningCall};

/// The host confirms each batch, so larger ones are quicker.
const BATCH_BYTES: usize = 1 << 20;
const STORED_BYTES: u64 = 1 << 20;
const STORED_EVENTS: usize = 1000;

pub(crate) struct StreamedInput<'a> {
    call: &'a RunningCall,
    is_judged: bool,
    /// None once the input has turned out to be binary or long.
    masked: Option<MaskedStream>,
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
            if !batch.is_empty() {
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

    async fn record(&mut self, batch: &[u8]) -> Result<(), CallError> {
        let RunningCall { engine, id, timeline, .. } = self.call;
        // People press Enter while they watch output.
        if !self.is_judged && !batch.trim_ascii().is_empty() {
            judge_input(&engine.ledger, *id, timeline)?;
            self.is_judged = true;
        }
        self.masked.take_if(|_| self.bytes >= STORED_BYTES || self.events >= STORED_EVENTS || batch.contains(&0));
        self.bytes += batch.len() as u64;
        self.hasher.update(batch);
        let Some(masked) = &mut self.masked else { return Ok(()) };
        let mut text = Vec::new();
        masked.feed(batch, None, &mut text);
        masked.flush(&mut text);
        self.events += 1;
        let sent = InputSent { text: String::from_utf8_lossy(&text).into_owned() };
        engine.ledger.lock().step(*id, None, CallStep::InputSent(sent))?;
        Ok(engine.ledger.sync().await.map(drop)?)
    }

    /// Where the log has all of it there is no SHA-256, by which a masked secret could be guessed.
    pub fn add_to(self, mut finished: Finished) -> Finished {
        if let Some(Outcome::Command(end)) = finished.result.as_mut().filter(|_| self.bytes > 0) {
            end.sent = Some(Streamed {
                bytes: self.bytes,
                sha256: self.masked.is_none().then(|| Digest(self.hasher.finish())),
            });
        }
        match self.refusal {
            Some(refusal) => Finished { result: finished.result, ..refusal.into_stopped() },
            None => finished,
        }
    }
}
