//! Ending the processes of a command or a job.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use sshledger_ledger::hosts::{Command, End, SshError, Sudo, Target};

use super::{
    collect::{collect, in_sh},
    pool::Pool,
    script,
    script::Script,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// What leads to them: see `stop.sh`.
pub(super) struct Processes {
    pub tag: String,
    pub shell: u32,
    pub session: u32,
    pub helpers: Vec<u32>,
    /// Between TERM and KILL.
    pub grace: Duration,
}

impl Processes {
    pub fn script(&self) -> Script {
        let id = |id: &u32| if *id == 0 { String::new() } else { id.to_string() };
        Script::default()
            .set("_sl_tag", &self.tag)
            .set("_sl_root", &id(&self.shell))
            .set("_sl_session", &id(&self.session))
            .set("_sl_helpers", &self.helpers.iter().map(id).collect::<Vec<_>>().join(" "))
            .set("_sl_grace", &self.grace.as_secs().to_string())
            .code(&script::PROCESSES)
            .code(&script::STOP)
    }

    /// Over a channel of its own. True if none is left. It is boxed because a command that is being stopped calls it.
    pub fn stop(
        &self,
        pool: &Arc<Pool>,
        target: &Target,
        sudo: Option<Sudo>,
    ) -> BoxFuture<'static, Result<bool, SshError>> {
        let (script, pool, target) = (in_sh(target, self.script(), TIMEOUT), Arc::clone(pool), target.clone());
        let sudo = sudo.map(|sudo| Sudo { direct: None, ..sudo });
        async move {
            let seen = collect(&pool, &target, &Command { sudo, ..script? }, 4096).await?;
            if matches!(seen.end, End::Exited { .. }) { Ok(seen.succeeded()) } else { Err(seen.unanswered()) }
        }
        .boxed()
    }
}
