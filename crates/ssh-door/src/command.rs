//! A command without a terminal. Input that is whole when it starts goes into its request, where it can be judged.

use std::time::Duration;

use russh::{ChannelMsg, ChannelReadHalf};
use sshledger_engine::{Attachment, Update};
use sshledger_events::{Action, Exec, ShellCommand, Stream, StreamedInput};
use sshledger_ledger::hosts::Input;
use sshledger_masking::{REDACTED, masks_in};
use sshledger_policy::{self as policy, ansible};
use tokio::{sync::mpsc, time::timeout};

use crate::session::{Exit, Session};

/// Input from a file or a quick program comes right behind the request.
const FIRST_INPUT: Duration = Duration::from_millis(10);
const FURTHER_INPUT: Duration = Duration::from_millis(100);
const WHOLE_INPUT_BYTES: usize = 256 * 1024;
const PROGRAM_BYTES: usize = 4 << 20;
/// After this long, the client is told what is being waited for.
const SILENT_WAIT: Duration = Duration::from_secs(2);
const PACKETS_QUEUED: usize = 32;

#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    has_ended: bool,
}

impl Gathered {
    /// Until the input ends, passes `most`, or pauses for that long.
    async fn read(&mut self, reader: &mut ChannelReadHalf, most: usize, mut pause: Duration) {
        while !self.has_ended
            && self.bytes.len() <= most
            && let Ok(input) = timeout(pause, next_input(reader)).await
        {
            match input {
                Input::Data(bytes) => self.bytes.extend_from_slice(&bytes),
                _ => self.has_ended = true,
            }
            pause = pause.max(FURTHER_INPUT);
        }
    }

    fn whole_text(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok().filter(|text| self.has_ended && !text.contains('\0'))
    }
}

/// Input that is cut off has not ended: its session is dropped instead.
async fn next_input(reader: &mut ChannelReadHalf) -> Input {
    loop {
        match reader.wait().await {
            Some(ChannelMsg::Data { data }) => return Input::Data(data),
            Some(ChannelMsg::Eof) => return Input::End,
            Some(_) => {}
            None => std::future::pending().await,
        }
    }
}

/// An empty `text` is the login shell, whose input is then the command.
pub(crate) async fn serve(session: &Session, mut reader: ChannelReadHalf, text: String) -> Exit {
    // Ansible would give up while a person decides, and holds its module back until it has this line.
    let marker = ansible::become_marker(&text).map(|marker| format!("{marker}\n"));
    if let Some(marker) = &marker {
        session.write(Stream::Stdout, marker.clone()).await;
    }
    let mut input = Gathered::default();
    if text.is_empty() || policy::runs_its_input(&text) {
        input.read(&mut reader, PROGRAM_BYTES, SILENT_WAIT).await;
        if !input.has_ended && input.bytes.len() <= PROGRAM_BYTES {
            session
                .say("The command runs its input, so it starts once that has ended. For a terminal, use ssh -t.")
                .await;
            input.read(&mut reader, PROGRAM_BYTES, Duration::MAX).await;
        }
        if input.whole_text().is_none() {
            return session
                .refuse("The command runs its input, which must then be UTF-8 text of up to 4 MiB. Upload it first.")
                .await;
        }
    } else if policy::transfer(&text) == Ok(None) {
        input.read(&mut reader, WHOLE_INPUT_BYTES, FIRST_INPUT).await;
    }

    let (text, data, streamed_input) = match input.whole_text() {
        Some(script) if text.is_empty() => (script.into(), None, None),
        Some(data) => (text, (!data.is_empty()).then(|| data.into()), None),
        None => (text, None, Some(if input.bytes.is_empty() { StreamedInput::Open } else { StreamedInput::Begun })),
    };
    let is_masked = policy::transfer(&text) == Ok(None);
    let exec =
        Exec { command: ShellCommand { text, ..ShellCommand::default() }, data, streamed_input, ..Exec::default() };
    let (to_host, from_client) = mpsc::channel(PACKETS_QUEUED);
    let attachment = Attachment { input: streamed_input.map(|_| from_client), ..Attachment::default() };
    let (updates, coming) = mpsc::channel(1);
    let calling = session.call(Action::Exec(exec).into(), attachment, Some(updates));
    let (ending, Seen { has_masks, is_binary }) = tokio::select! {
    ended = async { tokio::join!(calling, send_output(session, coming, marker, is_masked)) } => ended,
    never = send_input(input, reader, to_host) => never,
    };

    let exit = session.exit(&ending).await;
    if has_masks && is_binary {
        session
            .say("Secrets in this binary output were masked, which has damaged it. Copy files with scp or rsync.")
            .await;
        return Exit::FAILED;
    } else if has_masks {
        session.say("Secrets in this output are masked. scp and rsync copy a file as it is.").await;
    }
    exit
}

/// Of standard output.
#[derive(Default)]
struct Seen {
    has_masks: bool,
    is_binary: bool,
}

/// The client has had `marker` already.
async fn send_output(
    session: &Session,
    mut coming: mpsc::Receiver<Update>,
    mut marker: Option<String>,
    is_masked: bool,
) -> Seen {
    let mut seen = Seen::default();
    while let Some(update) = coming.recv().await {
        let Update::Output(stream, mut bytes) = update else { continue };
        if stream == Stream::Stdout && is_masked {
            if let Some(marker) = marker.take().filter(|marker| bytes.starts_with(marker.as_bytes())) {
                bytes = bytes.slice(marker.len()..);
            }
            seen.has_masks |=
                masks_in(&bytes).next().is_some() || memchr::memmem::find(&bytes, REDACTED.as_bytes()).is_some();
            seen.is_binary |= memchr::memchr(0, &bytes).is_some();
        }
        session.write(stream, bytes).await;
    }
    seen
}

async fn send_input<Never>(
    Gathered { bytes, has_ended }: Gathered,
    mut reader: ChannelReadHalf,
    to_host: mpsc::Sender<Input>,
) -> Never {
    let gathered = [(!bytes.is_empty()).then(|| Input::Data(bytes.into())), has_ended.then_some(Input::End)];
    for input in gathered.into_iter().flatten() {
        let _ = to_host.send(input).await;
    }
    while to_host.send(next_input(&mut reader).await).await.is_ok() {}
    std::future::pending().await
}
