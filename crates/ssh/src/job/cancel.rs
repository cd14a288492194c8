//! Cancelling jobs. A stop reads all of the host's processes several times, so jobs that are cancelled at the same time
//! share one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use sshledger_ledger::hosts::{CancelJob, SshError, Sudo, Target};
use tokio::sync::oneshot;

use super::{SCRIPT_TIMEOUT, about, ask, made_no_sense};
use crate::{
    pool::Pool,
    script::without_comments,
    stop::{Processes, stop},
};

const GRACE: Duration = Duration::from_secs(5);
/// A stop starts when no further job has come for this long, or at the latest after `MOST_PAUSES` of them.
const PAUSE: Duration = Duration::from_millis(25);
const MOST_PAUSES: usize = 20;
/// Their ids are part of one argument, of which Linux allows 128 KiB.
const MOST_AT_ONCE: usize = 256;
const MOST_SAID_OF_ONE: usize = 256;

/// Whether nothing is left of the job.
type Confirmation = Result<bool, SshError>;

/// The jobs of one pool that wait for their stop to start.
#[derive(Default)]
pub(crate) struct Cancels(Mutex<Vec<(CancelJob, oneshot::Sender<Confirmation>)>>);

pub(crate) async fn cancel(pool: Arc<Pool>, target: Target, job: CancelJob) -> Confirmation {
    let (sender, confirmation) = oneshot::channel();
    {
        let mut waiting = pool.cancels.0.lock();
        if waiting.is_empty() {
            tokio::spawn(gather(Arc::clone(&pool), target));
        }
        waiting.push((job, sender));
    }
    confirmation.await.unwrap_or(Ok(false))
}

async fn gather(pool: Arc<Pool>, target: Target) {
    let count = || pool.cancels.0.lock().len();
    for _ in 0..MOST_PAUSES {
        let before = count();
        tokio::time::sleep(PAUSE).await;
        if count() == before {
            break;
        }
    }
    let mut by_rights: HashMap<_, (Vec<_>, Vec<_>)> = HashMap::new();
    for (job, sender) in std::mem::take(&mut *pool.cancels.0.lock()) {
        let rights = job.sudo.as_ref().map(|sudo| (sudo.user.clone(), sudo.group.clone()));
        by_rights.entry(rights).or_default().extend([(job, sender)]);
    }
    let (pool, target) = (&pool, &target);
    join_all(by_rights.into_values().map(|(jobs, senders)| async move {
        let confirmations = join_all(jobs.chunks(MOST_AT_ONCE).map(|jobs| async move {
            cancel_together(pool, target, jobs).await.unwrap_or_else(|error| vec![Err(error); jobs.len()])
        }));
        for (sender, confirmation) in senders.into_iter().zip(confirmations.await.into_iter().flatten()) {
            let _ = sender.send(confirmation);
        }
    }))
    .await;
}

/// For jobs with the same rights. Gives a confirmation for each.
async fn cancel_together(pool: &Arc<Pool>, target: &Target, jobs: &[CancelJob]) -> Result<Vec<Confirmation>, SshError> {
    let ids: Vec<_> = jobs.iter().map(|each| each.job).collect();
    let script = about(&ids).code(&without_comments(include_str!("cancel.sh")));
    let printed = ask(pool, target, script, SCRIPT_TIMEOUT, jobs.len() * MOST_SAID_OF_ONE).await?;
    let printed = String::from_utf8_lossy(&printed);
    if printed.lines().count() != jobs.len() {
        return Err(made_no_sense());
    }
    let (mut confirmations, mut places, mut running) = (vec![Ok(true); jobs.len()], Vec::new(), Vec::new());
    for ((line, job), confirmation) in printed.lines().zip(ids).zip(&mut confirmations) {
        match line.split_whitespace().map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok([]) => {}
            Ok(&[shell, session, ref helpers @ ..]) => {
                running.push(Processes { tag: format!("job{job}"), shell, session, helpers: helpers.to_vec() });
                places.push(confirmation);
            }
            _ => *confirmation = Err(made_no_sense()),
        }
    }
    if !running.is_empty() {
        let sudo = jobs.first().and_then(|first| first.sudo.as_ref());
        for (place, confirmation) in places.into_iter().zip(stop_and_attribute(pool, target, &running, sudo).await?) {
            *place = confirmation;
        }
    }
    Ok(confirmations)
}

/// If processes survive, those of each job are looked for, to learn whose they are. One that no job accounts for could
/// be any job's.
async fn stop_and_attribute(
    pool: &Arc<Pool>,
    target: &Target,
    running: &[Processes],
    sudo: Option<&Sudo>,
) -> Result<Vec<Confirmation>, SshError> {
    let stop_all = |sudo| stop(running, Some(GRACE), pool, target, sudo);
    // sudoers may forbid the shell that this takes.
    let ended_with_sudo = sudo.is_some() && stop_all(sudo.cloned()).await == Ok(None);
    let survivors = if ended_with_sudo { None } else { stop_all(None).await? };
    let Some(survivors) = survivors else { return Ok(vec![Ok(true); running.len()]) };
    if running.len() > 1 && !survivors.is_empty() {
        let alone = join_all(running.chunks(1).map(|one| stop(one, None, pool, target, None))).await;
        if survivors.is_subset(&alone.iter().flatten().flatten().flatten().copied().collect()) {
            return Ok(alone.into_iter().map(|left| Ok(left?.is_none())).collect());
        }
    }
    Ok(vec![Ok(false); running.len()])
}
