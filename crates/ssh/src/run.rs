//! Getting a shell ready for a command, and sending it exactly once.

use std::sync::Arc;

use bytes::Bytes;
use sshledger_ledger::hosts::{Command, End, Exit, SshError, Target};

use super::{
    call::Call,
    follow,
    follow::{Launch, Manner},
    marks::Mark,
    plain,
    pool::Pool,
    script,
    script::Script,
    shell,
    shell::Shell,
    sudo,
};

pub(super) async fn run(
    pool: &Arc<Pool>,
    target: &Target,
    command: &Command,
    mut call: Call,
) -> Result<Exit, SshError> {
    script::check(command)?;
    let end = if target.connection.plain_exec {
        plain::run(pool, target, command, &mut call).await?
    } else {
        let end = run_in_shell(pool, target, command, &mut call).await;
        match end {
            Ok(End::LinkLost) => pool.discard_ready(),
            Ok(_) => pool.warm(&target.connection),
            Err(_) => {}
        }
        end?
    };
    Ok(Exit { end, stderr_merged: command.sudo.is_some(), duration: call.finish().await })
}

async fn run_in_shell(pool: &Arc<Pool>, target: &Target, command: &Command, call: &mut Call) -> Result<End, SshError> {
    let mut source = Shells { pool, target, fresh_only: false, gave_ready: false };
    loop {
        let stop = call.stop.clone();
        let prepared = stop.run_until_cancelled(prepare(&mut source, command, &call.name)).await;
        let outcome = match prepared.filter(|_| !stop.is_cancelled()) {
            None => return Ok(End::Stopped { confirmed: true }),
            Some(Ok(launch)) if !call.may_start(launch.shell.home.as_ref()) => {
                return Ok(End::Stopped { confirmed: true });
            }
            Some(Ok(launch)) => follow::follow(launch, command, call).await,
            Some(Err(error)) => Err(error),
        };
        // An error is proof that the command did not run. These ones may only mean that the shell died while it waited.
        match outcome {
            Err(SshError::NotStarted { .. } | SshError::InputNotStored { .. } | SshError::Dropped)
                if source.gave_ready =>
            {
                pool.discard_ready();
                source.fresh_only = true;
            }
            outcome => return outcome,
        }
    }
}

/// Where one call gets its shells.
pub(super) struct Shells<'a> {
    pub pool: &'a Arc<Pool>,
    pub target: &'a Target,
    fresh_only: bool,
    gave_ready: bool,
}

impl Shells<'_> {
    pub async fn take(&mut self, terminal: bool) -> Result<Shell, SshError> {
        self.gave_ready = false;
        if terminal || self.fresh_only {
            return self.pool.fresh_shell(self.target, terminal).await;
        }
        let (shell, was_ready) = self.pool.shell(self.target).await?;
        self.gave_ready = was_ready;
        Ok(shell)
    }
}

/// Everything short of sending the command, so it can be abandoned at any point.
async fn prepare(source: &mut Shells<'_>, command: &Command, name: &str) -> Result<Launch, SshError> {
    if let Some(sudo) = &command.sudo {
        return sudo::prepare(source, command, sudo, name).await;
    }
    let mut shell = source.take(false).await?;
    if !shell.link().openssh {
        return supervised(shell, source.target, command, Script::default().cwd(command.cwd.as_deref(), "$HOME")).await;
    }
    let mut script = Script::default().cwd(command.cwd.as_deref(), "$HOME").command(command).code("_sl_begin");
    if let Some(input) = &command.input {
        store_input(&mut shell, input).await?;
        script = script.code("exec <&5 5<&-");
    }
    Ok(Launch { shell, script: script.code("eval \"$_sl_command\"; exit"), manner: Manner::Own, notice: Bytes::new() })
}

/// `script` must set the directory.
pub(super) async fn supervised(
    mut shell: Shell,
    target: &Target,
    command: &Command,
    mut script: Script,
) -> Result<Launch, SshError> {
    match &command.input {
        Some(input) => store_input(&mut shell, input).await?,
        None => script = script.set("_sl_size", ""),
    }
    let script = script.set("_sl_shell", shell::program(&target.connection)?).command(command).code(&script::SUPERVISE);
    Ok(Launch { shell, script, manner: Manner::Supervised, notice: Bytes::new() })
}

async fn store_input(shell: &mut Shell, input: &Bytes) -> Result<(), SshError> {
    shell.send(Script::default().set("_sl_size", &input.len().to_string()).code(&script::INPUT));
    if shell.next_mark().await? == Some(Mark::SendInput) {
        shell.send_bytes(input.clone());
        if shell.await_mark().await? == Some(Mark::InputStored) {
            return Ok(());
        }
    }
    Err(SshError::InputNotStored { said: shell.last_words() })
}
