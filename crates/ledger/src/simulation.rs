//! Lets a simulation on this thread decide the order of tasks. No release build has this.

use std::{cell::Cell, pin::Pin};

use tokio::{
    sync::oneshot,
    task::{JoinHandle, yield_now},
};

#[derive(Clone, Copy)]
pub struct Scheduler {
    pub spawn: fn(Pin<Box<dyn Future<Output = ()>>>),
    /// Called before each use of the ledger's lock, where a thread could give way to another.
    pub before_lock: fn(),
}

thread_local! {
    static SCHEDULER: Cell<Option<Scheduler>> = const { Cell::new(None) };
}

pub fn set_scheduler(scheduler: Option<Scheduler>) {
    SCHEDULER.set(scheduler);
}

pub(crate) fn is_running() -> bool {
    SCHEDULER.get().is_some()
}

pub(crate) fn before_lock() {
    if let Some(scheduler) = SCHEDULER.get() {
        (scheduler.before_lock)();
    }
}

pub(crate) fn spawn<T: Send + 'static>(task: impl Future<Output = T> + 'static) -> JoinHandle<T> {
    let (sender, receiver) = oneshot::channel();
    if let Some(scheduler) = SCHEDULER.get() {
        (scheduler.spawn)(Box::pin(async move { drop(sender.send(task.await)) }));
    }
    tokio::spawn(async move {
        let Ok(output) = receiver.await else { return std::future::pending().await };
        output
    })
}

pub(crate) async fn blocking<T>(work: impl FnOnce() -> T) -> T {
    yield_now().await;
    let output = work();
    yield_now().await;
    output
}
