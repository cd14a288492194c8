//! Getting a shell ready for a command, and sending it exactly once.

use std::sync::Arc;

use sshledger_ledger::hosts::{ChannelUse, Command, End, Exit, Keeping, SshError, Target};

use super::{
    call::Call, follow, follow::Launch, marks::Mark, plain, pool::Pool, script, script::Script, shell::Shell, sudo,
};

pub(super) async fn run(
    pool: &Arc<Pool>,
    target: &Target,
    command: &Command,
    mut call: Call,
) -> Result<Exit, SshError> {
    script::check(command)?;
    let end = if target.connection.plain_exec || command.channel != ChannelUse::Shell {
        plain::run(pool, target, command, &mut call).await?
    } else {
        let end = run_in_shell(Shells::new(pool, target, None), command, &mut call).await;
        match end {
            Ok(End::LinkLost) => pool.discard_ready(),
            Ok(_) => pool.warm(&target.connection),
            Err(_) => {}
        }
        end?
    };
    Ok(Exit { end, stderr_merged: call.stderr_merged, duration: call.finish().await })
}

/// A job's call ends when the job has started.
pub(super) async fn run_in_shell(mut source: Shells<'_>, command: &Command, call: &mut Call) -> Result<End, SshError> {
    loop {
        let stop = call.stop.clone();
        let prepared = stop.run_until_cancelled(prepare(&mut source, command, &call.name)).await;
        let outcome = match prepared {
            None => return Ok(End::Stopped { confirmed: true }),
            Some(Ok(launch)) => follow::follow(launch, &source, command, call).await,
            Some(Err(error)) => Err(error),
        };
        match outcome {
            Err(error) if source.may_try_again(&error) => {}
            outcome => return outcome,
        }
    }
}

/// Where one call gets its shells.
pub(super) struct Shells<'a> {
    pub pool: &'a Arc<Pool>,
    pub target: &'a Target,
    pub job: Option<&'a Keeping>,
    fresh_only: bool,
    gave_ready: bool,
}

impl<'a> Shells<'a> {
    pub fn new(pool: &'a Arc<Pool>, target: &'a Target, job: Option<&'a Keeping>) -> Self {
        Self { pool, target, job, fresh_only: job.is_some(), gave_ready: false }
    }

    pub async fn take(&mut self, terminal: bool) -> Result<Shell, SshError> {
        self.gave_ready = false;
        if terminal || self.fresh_only {
            let start = |channel| Shell::start_for(channel, &self.target.connection, terminal, self.job);
            return self.pool.start(self.target, start).await;
        }
        let (mut shell, was_ready) = self.pool.shell(self.target).await?;
        self.gave_ready = was_ready;
        // Once it has the command, its silence would not prove that it had died before.
        if was_ready && !shell.writes_directly() {
            shell.send(Script::default().code("_sl_mark 'status 0'")).await?;
            if shell.next_mark().await? != Some(Mark::Status(0)) {
                return Err(SshError::NotStarted { said: shell.last_words() });
            }
        }
        Ok(shell)
    }

    /// An error is proof that the command did not run. These ones may only mean that the shell died while it waited.
    pub fn may_try_again(&mut self, error: &SshError) -> bool {
        let again = self.gave_ready
            && matches!(error, SshError::NotStarted { .. } | SshError::InputNotStored { .. } | SshError::Dropped);
        if again {
            self.pool.discard_ready();
            self.fresh_only = true;
        }
        again
    }
}

/// Everything short of sending the command, so it can be abandoned at any point.
pub(super) async fn prepare(source: &mut Shells<'_>, command: &Command, name: &str) -> Result<Launch, SshError> {
    match (&command.sudo, &command.written_sudo) {
        (Some(sudo), _) => sudo::whole::prepare(source, command, sudo, name).await,
        (None, Some(written)) => sudo::written::prepare(source, command, written, name).await,
        (None, None) => {
            Launch::evaluating(Script::default(), source.take(false).await?, command, source.job.is_some()).await
        }
    }
}
