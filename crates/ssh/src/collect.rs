//! Running one of the gateway's own scripts, and keeping what it prints.

use std::{sync::Arc, time::Duration};

use sshledger_events::Stream;
use sshledger_ledger::hosts::{Command, End, Progress, SshError, Target, excerpt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    call::Call,
    pool::Pool,
    run,
    script::{Script, quote},
};

#[derive(Debug)]
pub(super) struct Collected {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// A stream passed the limit: it is cut there, and the script was stopped.
    pub cut: bool,
}

impl Collected {
    pub fn succeeded(&self) -> bool {
        matches!(self.end, End::Exited { code: Some(0), .. }) && !self.cut
    }

    /// For a script about a job.
    pub fn unanswered(&self) -> SshError {
        let cause = match self.end {
            End::LinkLost => "the connection dropped".into(),
            End::TimedOut { .. } => "it took too long".into(),
            End::Exited { .. } | End::Stopped { .. } => excerpt(&self.stderr),
        };
        SshError::JobUnanswered { cause }
    }
}

/// Keeps at most `limit` bytes of each stream.
pub(super) async fn collect(
    pool: &Arc<Pool>,
    target: &Target,
    script: &Command,
    limit: usize,
) -> Result<Collected, SshError> {
    let (progress, mut output) = mpsc::channel(4);
    let stop = CancellationToken::new();
    let call = Call::new(None, script.timeout, progress, stop.clone());
    let keeping = async {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        while let Some(progress) = output.recv().await {
            let Progress::Output(stream, bytes) = progress else { continue };
            let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
            kept.extend_from_slice(&bytes);
            if kept.len() > limit {
                kept.truncate(limit);
                stop.cancel();
            }
        }
        (stdout, stderr)
    };
    let (exit, (stdout, stderr)) = tokio::join!(run::run(pool, target, script, call), keeping);
    Ok(Collected { end: exit?.end, stdout, stderr, cut: stop.is_cancelled() })
}

/// A plain `sh`, whichever shell the connection names. The script is its argument, so it must hold no secret.
pub(super) fn in_sh(target: &Target, script: Script, timeout: Duration) -> Result<Command, SshError> {
    check_shell(target)?;
    Ok(Command {
        text: format!("exec sh -c {}", quote(&script.finish())),
        timeout: Some(timeout),
        ..Command::default()
    })
}

pub(super) fn check_shell(target: &Target) -> Result<(), SshError> {
    if target.connection.plain_exec {
        let because = "on this connection, which sends plain exec requests";
        return Err(SshError::Unsupported { what: "A background job", because });
    }
    Ok(())
}
