//! The host's side of rsync, git or scp. What it and its client say is passed on as it is, and only counted and hashed.

use sshledger_events::{Digest, Finished, Outcome, Setting, Sha256, Stream, Streamed};
use sshledger_ledger::{
    Authorization,
    hosts::{ChannelUse, Command, Input, InputStream, Progress},
};
use sshledger_policy as policy;
use tokio::sync::mpsc;

use super::{
    recorder::Recorder,
    run::{PACKETS_IN_FLIGHT, ending},
};
use crate::{
    CallError,
    tools::{RunningCall, files::TransferError},
};

/// One direction.
struct Count<'a> {
    call: &'a RunningCall,
    bytes: u64,
    hasher: Sha256,
}

impl Count<'_> {
    fn limit(&self) -> u64 {
        self.call.configuration.settings.number(Setting::TransferMaxBytes)
    }

    /// Past the limit it stops the call, and says no.
    fn admits(&mut self, bytes: &[u8]) -> bool {
        self.bytes += bytes.len() as u64;
        self.hasher.update(bytes);
        if self.bytes > self.limit() {
            self.call.live.stop.cancel();
        }
        self.bytes <= self.limit()
    }

    fn streamed(self) -> Option<Streamed> {
        Some(Streamed { bytes: self.bytes, sha256: Some(Digest(self.hasher.finish())) })
    }
}

pub(super) async fn run(call: &RunningCall, authorization: Authorization, text: &str) -> Result<Finished, CallError> {
    let from_client = call.attachment.lock().take().and_then(|attachment| attachment.input);
    let (Ok(Some(transfer)), Some(mut from_client), Some(to_client)) =
        (policy::transfer(text), from_client, &call.to_client)
    else {
        return Err(CallError::Withdrawn);
    };
    let (to_host, stream) = InputStream::new(PACKETS_IN_FLIGHT);
    let channel = ChannelUse::Transfer { sudo: transfer.sudo };
    let command = Command { text: transfer.line, stream: Some(stream), channel, ..Command::default() };
    let [mut sent, mut received] = [(); 2].map(|()| Count { call, bytes: 0, hasher: Sha256::default() });
    let ((progress, mut from_host), (to_record, packets)) =
        (mpsc::channel(PACKETS_IN_FLIGHT), mpsc::channel(PACKETS_IN_FLIGHT));

    let sending = async {
        while let Some(input) = from_client.recv().await {
            if matches!(&input, Input::Data(bytes) if !sent.admits(bytes)) || to_host.send(input).await.is_err() {
                break;
            }
        }
        std::future::pending().await
    };
    let receiving = async {
        while let Some(packet) = from_host.recv().await {
            match &packet {
                Progress::Output(Stream::Stdout, bytes) if !received.admits(bytes) => {}
                Progress::Output(Stream::Stdout, _) => {
                    drop(call.live.stop.run_until_cancelled(to_client.send(packet)).await)
                }
                _ => drop(to_record.send(packet).await),
            }
        }
        drop(to_record);
    };
    let recorder = Recorder::new(call, call.configuration.settings.number(Setting::ExecStoredOutputLimitBytes));
    let running = call.engine.hosts.run(authorization.permit(command), progress, call.live.stop.clone());
    let (exit, (), recorded) = tokio::select! {
        ended = async { tokio::join!(running, receiving, recorder.record(packets)) } => ended,
        never = sending => never,
    };

    let mut finished = ending(call, exit, &recorded?, None)?;
    let (bytes, limit) = (sent.bytes.max(received.bytes), sent.limit());
    if let Some(Outcome::Command(end)) = &mut finished.result {
        (end.sent, end.received) = (sent.streamed(), received.streamed());
    }
    if bytes > limit {
        finished = Finished {
            result: finished.result,
            ..CallError::from(TransferError::TooLarge { bytes, so_far: true, limit }).into()
        };
    }
    Ok(finished)
}
