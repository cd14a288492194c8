//! Ending the processes of commands or jobs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use sshledger_ledger::hosts::{Command, End, SshError, Sudo, Target};

use super::{
    collect::{collect, in_sh},
    pool::Pool,
    script,
    script::Script,
};

const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_SAID: usize = 1 << 20;

/// What leads to those of one command: see `stop.sh`. An id that is not known is 0.
pub(super) struct Processes {
    pub tag: String,
    pub shell: u32,
    pub session: u32,
    pub helpers: Vec<u32>,
}

/// The ids of the processes that are left after a stop, as far as the host could list them.
pub(super) type Survivors = BTreeSet<u32>;

/// `grace` lies between TERM and KILL. With none, the script sends no signal and only looks.
pub(super) fn script(all: &[Processes], grace: Option<Duration>) -> Script {
    let ids = |of: fn(&Processes) -> &[u32]| {
        all.iter().flat_map(of).filter(|id| **id != 0).map(u32::to_string).collect::<Vec<_>>().join(" ")
    };
    Script::default()
        .set("_sl_tags", &all.iter().map(|each| each.tag.as_str()).collect::<Vec<_>>().join(" "))
        .set("_sl_roots", &ids(|each| std::slice::from_ref(&each.shell)))
        .set("_sl_helped", &ids(|each| if each.helpers.is_empty() { &[] } else { std::slice::from_ref(&each.shell) }))
        .set("_sl_sessions", &ids(|each| std::slice::from_ref(&each.session)))
        .set("_sl_helpers", &ids(|each| &each.helpers))
        .set("_sl_grace", &grace.map(|grace| grace.as_secs().to_string()).unwrap_or_default())
        .code(&script::PROCESSES)
        .code(&script::STOP)
}

/// Over a channel of its own. `None` if nothing is left. It is boxed because a command that is being stopped calls it.
pub(super) fn stop(
    all: &[Processes],
    grace: Option<Duration>,
    pool: &Arc<Pool>,
    target: &Target,
    sudo: Option<Sudo>,
) -> BoxFuture<'static, Result<Option<Survivors>, SshError>> {
    let script = script(all, grace).code("case $? in 0) ;; *) print_survivors; exit 1 ;; esac");
    let (script, pool, target) = (in_sh(target, script, TIMEOUT), Arc::clone(pool), target.clone());
    let sudo = sudo.map(|sudo| Sudo { direct: None, ..sudo });
    async move {
        let seen = collect(&pool, &target, &Command { sudo, ..script? }, MOST_SAID).await?;
        if !matches!(seen.end, End::Exited { .. }) {
            return Err(seen.unanswered());
        }
        let listed = || String::from_utf8_lossy(&seen.stdout).split_whitespace().flat_map(str::parse).collect();
        Ok((!seen.succeeded()).then(listed))
    }
    .boxed()
}
