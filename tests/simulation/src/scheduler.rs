//! Runs all tasks on one thread, in an order that the seed decides.
//!
//! A task also gives way when it is about to take the ledger's lock, as a thread would to another core. So races
//! between two holds of the lock are tried, and not only those around an `await`.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use sshledger_ledger::simulation;
use tokio::{sync::Notify, task::yield_now};

use super::dice::{chance, pick, roll};

/// How many tasks can be stopped at the lock at once.
const DEEPEST: usize = 3;
/// Far more than any run needs.
const MOST_TURNS: usize = 500_000;

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
}

type Task = (Pin<Box<dyn Future<Output = ()>>>, Waker);

#[derive(Default)]
struct Scheduler {
    /// Without those that are being polled.
    tasks: BTreeMap<u64, Task>,
    spawned: u64,
    woken: Arc<Woken>,
    depth: usize,
    turns: usize,
    preemption_percent: usize,
}

#[derive(Default)]
struct Woken {
    tasks: Mutex<BTreeSet<u64>>,
    bell: Notify,
}

struct TaskWaker(u64, Arc<Woken>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.tasks.lock().insert(self.0);
        self.1.bell.notify_one();
    }
}

fn with<T>(act: impl FnOnce(&mut Scheduler) -> T) -> T {
    SCHEDULER.with_borrow_mut(|scheduler| act(scheduler.as_mut().unwrap()))
}

pub fn start(preemption_percent: usize) {
    SCHEDULER.set(Some(Scheduler { preemption_percent, ..Scheduler::default() }));
    let before_lock = || {
        preempt();
        super::disk::expect_events();
    };
    simulation::set_scheduler(Some(simulation::Scheduler { spawn, before_lock }));
}

pub fn end() {
    simulation::set_scheduler(None);
    drop(SCHEDULER.take());
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    with(|scheduler| {
        scheduler.spawned += 1;
        let waker = Waker::from(Arc::new(TaskWaker(scheduler.spawned, Arc::clone(&scheduler.woken))));
        waker.wake_by_ref();
        scheduler.tasks.insert(scheduler.spawned, (Box::pin(tokio::task::coop::unconstrained(task)), waker));
    });
}

/// No task takes another step.
pub fn kill_all() {
    drop(with(|scheduler| mem::take(&mut scheduler.tasks)));
}

/// Polls one task. False if none is ready.
fn turn() -> bool {
    let chosen = with(|scheduler| {
        scheduler.turns += 1;
        assert!(scheduler.turns < MOST_TURNS, "a task is busy without end");
        let mut woken = scheduler.woken.tasks.lock();
        let id = pick(&woken.iter().copied().filter(|id| scheduler.tasks.contains_key(id)).collect::<Vec<_>>())?;
        woken.remove(&id);
        scheduler.depth += 1;
        scheduler.tasks.remove_entry(&id)
    });
    let Some((id, (mut task, waker))) = chosen else { return false };
    if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        with(|scheduler| scheduler.tasks.insert(id, (task, waker)));
    }
    with(|scheduler| scheduler.depth -= 1);
    true
}

pub fn preempt() {
    let percent = with(|scheduler| if scheduler.depth < DEEPEST { scheduler.preemption_percent } else { 0 });
    if chance(percent) {
        (0..roll(1..8)).for_each(|_| _ = turn());
    }
}

/// Time passes only while no task is ready. False if `time_limit` ran out first.
pub async fn run_until(time_limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let (woken, deadline) = (with(|scheduler| Arc::clone(&scheduler.woken)), tokio::time::Instant::now() + time_limit);
    while !is_done() {
        // Lets tokio pass on what the last turn woke.
        yield_now().await;
        while !turn() {
            if tokio::time::timeout_at(deadline, woken.bell.notified()).await.is_err() {
                return false;
            }
        }
    }
    true
}

pub async fn run_for(span: Duration) {
    run_until(span, || false).await;
}

/// Stops in the middle of whatever goes on.
pub async fn run_turns(mut turns: usize) {
    let is_done = || {
        let left = turns.checked_sub(1);
        turns = left.unwrap_or(0);
        left.is_none()
    };
    run_until(Duration::from_millis(100), is_done).await;
}
