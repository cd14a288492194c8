//! `terminal_open`: the call that lasts as long as the terminal does.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use sshledger_events::{
    self as events, AgentId, CallId, ConnectionId, Finished, LogError, Setting, StopRequested, Stream, TerminalOpen,
};
use sshledger_ledger::{
    Authorization, LedgerGuard,
    hosts::{ChannelUse, Command, InputStream, Progress},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

use super::{ENDED_KEPT, Terminal, TerminalError, TerminalResult, Typing};
use crate::{
    Answer, CallError, Engine, USUAL_WAIT,
    answer::RecordedCall,
    pipeline::Admitted,
    stop,
    tools::{
        CallContext, HostTool, RunningCall, Tool,
        command::{
            recorder::Recorder,
            run::{PACKETS_IN_FLIGHT, ending},
        },
    },
};

const MOST_PER_AGENT: usize = 8;
const MOST_IN_ALL: usize = 64;

pub(crate) struct Open<'a>(pub &'a TerminalOpen);

#[async_trait]
impl Tool for Open<'_> {
    fn check(&self, guard: &LedgerGuard, agent: AgentId, _: Option<ConnectionId>) -> Result<(), CallError> {
        let all: Vec<_> = guard.state().open_calls().filter(|call| call.tool == events::Tool::TerminalOpen).collect();
        if all.iter().filter(|call| call.agent == agent).count() >= MOST_PER_AGENT {
            return Err(TerminalError::TooMany(MOST_PER_AGENT, "for this agent").into());
        }
        if all.len() < MOST_IN_ALL {
            Ok(())
        } else {
            Err(TerminalError::TooMany(MOST_IN_ALL, "at this gateway").into())
        }
    }

    async fn wait(&self, engine: &Arc<Engine>, admitted: Admitted, asked: &CallContext) -> Result<CallId, CallError> {
        let id = admitted.call();
        asked.left.run_until_cancelled(timeout(asked.deadline.for_call(engine, id), engine.wait_for_turn(id))).await;
        // Its agent would never learn of it.
        if asked.caller.cancelled.is_cancelled() && !matches!(admitted, Admitted::Repeat(_)) {
            stop(&mut engine.ledger.lock(), id, StopRequested::Client)?;
            engine.wait_for_end(id, Some(USUAL_WAIT)).await;
        }
        Ok(id)
    }

    fn add_progress(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        if record.timeline.login().is_some() {
            answer.hint = Some("The terminal is open. Use terminal_send and terminal_read with this callId, and cancel_call to end it.".into());
        }
        TerminalResult::add_latest(record, answer)
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        TerminalResult::add_latest(record, answer)
    }
}

#[async_trait]
impl HostTool for Open<'_> {
    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        let (RunningCall { engine, id, live, .. }, TerminalOpen { command, size, term }) = (call, self.0.clone());
        let ((input, stream), now) = (InputStream::new(PACKETS_IN_FLIGHT), Instant::now());
        let (line, given, taken_by, takeovers, seen) = Default::default();
        let terminal = Arc::new(Terminal {
            agent: engine.ledger.lock().open_call(*id).ok_or(CallError::Withdrawn)?.agent,
            target: authorization.target().clone(),
            work_session: call.timeline.request.context.work_session_id.clone(),
            input,
            output: watch::Sender::new((0, true)),
            maskers: watch::Sender::new(call.masker.clone()),
            typing: Mutex::new(Typing { size, line, latest: (0, now), used_at: now, seen, given, taken_by, takeovers }),
        });
        let command = Command {
            text: command.text,
            stream: Some(stream),
            channel: ChannelUse::Terminal { term, size },
            ..Command::default()
        };
        let ((progress, packets), (watcher, recorded)) =
            (mpsc::channel(PACKETS_IN_FLIGHT), mpsc::channel(PACKETS_IN_FLIGHT));
        let limit = call.configuration.settings.number(Setting::ExecStoredOutputLimitBytes);
        let recorder = Recorder::new(call, limit).of_terminal(watcher, terminal.maskers.subscribe());

        let running = engine.hosts.run(authorization.permit(command), progress, live.stop.clone());
        let (exit, recorded, cause) =
            tokio::join!(running, recorder.record(packets), watch_over(call, &terminal, recorded, limit));

        close(engine, *id, &terminal)?;
        let finished = ending(call, exit, &recorded?, None)?;
        Ok(match cause {
            Some(cause) => Finished { result: finished.result, ..CallError::from(cause).into() },
            None => finished,
        })
    }
}

/// Makes the terminal known once it has started, and says why if it has had to stop it.
async fn watch_over(
    call: &RunningCall,
    terminal: &Arc<Terminal>,
    mut recorded: mpsc::Receiver<Progress>,
    limit: u64,
) -> Option<TerminalError> {
    let (idle_time, mut cause) = (call.configuration.settings.duration(Setting::TerminalIdleSec), None);
    loop {
        let time_left = idle_time.saturating_sub(terminal.typing.lock().used_at.elapsed());
        if time_left.is_zero() && !call.live.stop.is_cancelled() {
            cause = Some(TerminalError::Idle(idle_time.as_secs().div_ceil(60)));
            call.live.stop.cancel();
        }
        let Ok(progress) = timeout(time_left.max(Duration::from_secs(1)), recorded.recv()).await else { continue };
        let Some(progress) = progress else { return cause };
        match &progress {
            Progress::Started { .. } => {
                call.engine.terminals.open.lock().insert(call.id, Arc::clone(terminal));
                call.live.changed.send_replace(());
            }
            Progress::Output(Stream::Stdout, bytes) => {
                terminal.output.send_modify(|(all, _)| *all = limit.min(*all + bytes.len() as u64))
            }
            Progress::Output(Stream::Stderr, _) => {}
        }
        if terminal.output.borrow().0 >= limit && !call.live.stop.is_cancelled() {
            cause = Some(TerminalError::Full);
            call.live.stop.cancel();
        }
        if let Some(client) = &call.to_client {
            call.live.stop.run_until_cancelled(client.send(progress)).await;
        }
    }
}

/// What still waits to be typed there is withdrawn.
fn close(engine: &Engine, id: CallId, terminal: &Terminal) -> Result<(), LogError> {
    let seen = terminal.typing.lock().seen;
    let mut ended = engine.terminals.ended.lock();
    ended.push_front((id, seen));
    ended.truncate(ENDED_KEPT);
    drop(ended);
    engine.terminals.open.lock().remove(&id);
    terminal.output.send_modify(|(_, is_open)| *is_open = false);
    let mut guard = engine.ledger.lock();
    let waiting = guard.state().open_calls().filter(|call| call.parent == Some(id) && call.is_pending());
    let waiting: Vec<_> = waiting.map(|call| call.id).collect();
    waiting.into_iter().try_for_each(|send| guard.finish(send, CallError::from(TerminalError::NotOpen).into()))
}
