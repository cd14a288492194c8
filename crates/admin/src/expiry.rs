//! Expiry, and carrying out erasures. The event that accounts for an erasure is synced before any byte is removed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use sshledger_events::{Actor, Body, Labels, LogError, Ranges, Setting, Time, set_aside_directories};
use sshledger_ledger::Entry;
use sshledger_ledger::{Ledger, Tasks, blocking};
use sshledger_outlets::{OutletStatus, Outlets};
use sshledger_projections::{Kept, Selection};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The wall clock is asked this often, since a timer stands still while the machine sleeps.
const TICK: Duration = Duration::from_secs(60 * 60);
/// Calls examined under one hold of the lock, and so the most that one event erases.
const STRIDE: usize = 2048;
const BODIES_PER_EVENT: usize = 100_000;

/// Counts of calls.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expired {
    pub calls: usize,
    /// Those that lose only their output.
    pub outputs: usize,
    /// Those that are due and under a hold.
    pub held: usize,
    /// Those that are due, and wait for the sinks and archives in `lagging`.
    pub waiting: usize,
    pub lagging: BTreeSet<String>,
    /// Those that would lose something too, if a jump of the clock were believed.
    pub doubted: usize,
}

/// One run of expiry.
#[derive(Default)]
pub(crate) struct Expiry {
    /// Absent for the daily one.
    pub by: Option<Actor>,
    pub dry_run: bool,
    /// For a dry run: the days for calls and for output, in place of those that are set.
    pub days: Option<(u64, u64)>,
    /// For a dry run: as if a person had confirmed the clock.
    pub trusts_clock: bool,
}

pub(crate) struct Retention {
    ledger: Arc<Ledger>,
    outlets: Arc<Outlets>,
    tasks: Tasks,
    /// Held for a purge, so that each erasure is carried out once.
    purging: tokio::sync::Mutex<()>,
}

impl Retention {
    pub fn new(ledger: Arc<Ledger>, outlets: Arc<Outlets>, tasks: Tasks) -> Self {
        Self { ledger, outlets, tasks, purging: Default::default() }
    }

    /// The first round also finishes a purge that the last run of the gateway left.
    pub(crate) async fn expire_daily(self: Arc<Self>) {
        let mut last = Time(0);
        loop {
            let now = Time::now();
            if now < last || now.since(last) >= DAY {
                match self.expire(Expiry::default()).await {
                    Ok(expired) => {
                        // What waits is looked at again in an hour.
                        if expired.waiting == 0 {
                            last = now;
                        }
                        self.report(&expired);
                    }
                    Err(_) if self.tasks.closing.is_cancelled() => return,
                    Err(error) => {
                        tracing::warn!("erased content is still on disk; the next try is in an hour: {error}")
                    }
                }
            }
            if self.tasks.closing.run_until_cancelled(tokio::time::sleep(TICK)).await.is_none() {
                return;
            }
        }
    }

    fn report(&self, Expired { calls, outputs, held, waiting, lagging, doubted }: &Expired) {
        if *doubted > 0 {
            tracing::warn!("{doubted} calls are kept that are due only by a clock that jumped; see `sshledger doctor`");
        }
        for outlet in lagging {
            tracing::warn!("{waiting} calls are past their retention, and are kept because the {outlet} lags");
        }
        if calls + outputs > 0 {
            tracing::info!("expiry erased {calls} calls and the output of {outputs} more; holds keep {held}");
            for directory in set_aside_directories(self.ledger.home.path()) {
                tracing::warn!("{} may still have expired content", directory.display());
            }
        }
    }

    pub(crate) async fn expire(self: &Arc<Self>, expiry: Expiry) -> Result<Expired, LogError> {
        let (mut expired, mut next) = (Expired::default(), Some(0));
        let outlets = self.outlets.status().await?;
        while let Some(from) = next {
            next = self.expire_stride(from, &expiry, &outlets, &mut expired)?;
            self.ledger.room().await?;
            tokio::task::yield_now().await;
        }
        if !expiry.dry_run {
            self.purge().await?;
        }
        Ok(expired)
    }

    /// Chooses and records under one lock, so that no hold comes between. Gives the next place in the history.
    fn expire_stride(
        &self,
        from: usize,
        expiry: &Expiry,
        outlets: &[OutletStatus],
        expired: &mut Expired,
    ) -> Result<Option<usize>, LogError> {
        let mut guard = self.ledger.lock();
        let (now, state) = (guard.now()?, guard.state());
        let (call_days, output_days) = expiry.days.unwrap_or(state.configuration.settings.retention_days());
        let [call_age, output_age] = [call_days, output_days].map(|days| Duration::from_secs(days * DAY.as_secs()));
        let (calls, old) = (state.history.calls(), state.history.period(None, Some(now.minus(output_age))).end);

        let (mut whole, mut output, mut next) = (Selection::default(), Selection::default(), from);
        for call in calls.range(from..old.min(from + STRIDE)) {
            next += 1;
            let claimed = state.clock.age_if_confirmed(call.latest, call.updated_at, now);
            let age = if expiry.trusts_clock { claimed } else { state.clock.age(call.latest, call.updated_at, now) };
            let output_only = age < call_age;
            let would_lose_more = output_only && (claimed >= call_age || (claimed >= output_age && age < output_age));
            if would_lose_more && state.select(&call, claimed < call_age, &mut Selection::default()) {
                expired.doubted += 1;
            }
            let mut due = Selection::default();
            if age >= output_age && state.select(&call, output_only, &mut due) {
                let lacks_it =
                    |outlet: &&OutletStatus| (outlet.output || !output_only) && due.last() >= Some(outlet.next);
                let mut lagging = outlets.iter().filter(lacks_it).peekable();
                match state.why_kept(&call) {
                    None if lagging.peek().is_some() => {
                        expired.waiting += 1;
                        expired.lagging.extend(lagging.map(|outlet| format!("{} {}", outlet.kind, outlet.name)));
                    }
                    None => drop(state.select(&call, output_only, if output_only { &mut output } else { &mut whole })),
                    Some(Kept::Held(_)) => expired.held += 1,
                    Some(Kept::Open | Kept::Needed(_)) => {}
                }
            }
            if whole.bodies() + output.bodies() >= BODIES_PER_EVENT {
                break;
            }
        }
        expired.calls += whole.calls();
        expired.outputs += output.calls();
        let chosen = [(whole, Setting::RetentionDays, call_days), (output, Setting::OutputRetentionDays, output_days)];
        for (selection, setting, days) in
            chosen.into_iter().filter(|(chosen, ..)| chosen.calls() > 0 && !expiry.dry_run)
        {
            let reason = format!("older than {setting} ({days})");
            let erased = selection.into_event(expiry.by.clone(), reason, setting == Setting::OutputRetentionDays);
            guard.record(Labels::default(), Entry::Erased(erased))?;
        }
        Ok((next < old).then_some(next))
    }

    /// Removes the bytes of every recorded erasure that still has some on disk.
    pub(crate) async fn purge(self: &Arc<Self>) -> Result<(), LogError> {
        let _alone = self.purging.lock().await;
        let purged = self.ledger.purged();
        let due: Vec<_> = {
            let guard = self.ledger.lock();
            guard.state().retention.erasures().iter().map(|erasure| erasure.seq).filter(|seq| *seq >= purged).collect()
        };
        let Some(through) = due.last().map(|last| last + 1) else { return Ok(()) };
        // The commit point of an erasure. A crash before it leaves the call whole. After it the call counts as
        // erased, and the next start removes its bytes.
        self.ledger.sync().await?;
        let retention = Arc::clone(self);
        blocking(move || {
            let (log, mut runs) = (&retention.ledger, Vec::new());
            for seq in due {
                if let (_, Body::Erased(erased)) = log.reader().event(seq)? {
                    runs.extend(erased.ranges);
                }
            }
            log.purge(&Ranges::from_iter(runs), through, &|| retention.may_purge())
        })
        .await
    }

    /// A purge may use most of the reserve of free space. The rest is for open calls to end.
    fn may_purge(&self) -> bool {
        let floor = self.ledger.configuration().settings.number(Setting::FreeSpaceReserveBytes).min(256 << 20) / 4;
        !self.tasks.closing.is_cancelled() && self.ledger.home.free_bytes().is_ok_and(|free| free >= floor)
    }
}
