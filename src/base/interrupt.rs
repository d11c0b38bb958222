//! Cancellation: a waiting thread polls its host, and a working thread polls its token.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::error::{Error, Result};
use super::process::PerProcess;
use super::striped::Striped;

/// How often a waiting thread asks its host. A person takes a stop within this time as immediate.
pub(crate) const POLL: Duration = Duration::from_millis(50);

thread_local! {
    static HOST_WANTS_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
    static TOKEN: RefCell<Option<CancelToken>> = const { RefCell::new(None) };
}
static SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);
/// How many tasks are running. Each counts in the stripe of its thread.
static RUNNING: PerProcess<Striped<AtomicUsize>> = PerProcess::new(Striped::default);

/// Runs `work` so that its waits end with an error once `wants_stop` says so.
pub fn interruptible<T>(wants_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    let outer = HOST_WANTS_STOP.replace(Some(wants_stop));
    let result = work();
    HOST_WANTS_STOP.set(outer);
    result
}

/// Fails if the work that this thread does was cancelled. Cheap enough to call for each row.
pub fn check_cancelled() -> Result<()> {
    let cancelled = TOKEN.with_borrow(|token| token.as_ref().is_some_and(|token| token.0.load(Ordering::Relaxed)));
    if cancelled || SHUTTING_DOWN.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
}

pub(crate) fn is_shutting_down() -> bool {
    SHUTTING_DOWN.load(Ordering::SeqCst)
}

/// Cancels all work for good, and gives running tasks a moment to leave the host's code.
pub fn shut_down(patience: Duration) {
    SHUTTING_DOWN.store(true, Ordering::SeqCst);
    let began = Instant::now();
    while RUNNING.get().iter().any(|tasks| tasks.load(Ordering::SeqCst) > 0) && began.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Like [`check_cancelled`], but also asks the host, which may take its lock.
pub(crate) fn poll() -> Result<()> {
    check_cancelled()?;
    if HOST_WANTS_STOP.get().is_some_and(|wants_stop| wants_stop()) { Err(Error::interrupted()) } else { Ok(()) }
}

/// Like [`poll`], for a loop of short steps: it asks the host only once in [`POLL`].
pub(crate) fn poll_if_due() -> Result<()> {
    thread_local! {
        static POLLED: Cell<Instant> = Cell::new(Instant::now());
    }
    if POLLED.get().elapsed() < POLL {
        return Ok(());
    }
    POLLED.set(Instant::now());
    poll()
}

/// Waits for the next message; `None` once the sender is gone.
pub(crate) fn receive<T>(receiver: &Receiver<T>) -> Result<Option<T>> {
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(message) => return Ok(Some(message)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => poll()?,
        }
    }
}

/// Cancels its tokens when it is dropped.
#[derive(Default)]
pub(crate) struct CancelGuard(CancelToken);

impl CancelGuard {
    pub(crate) fn token(&self) -> CancelToken {
        self.0.clone()
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

/// Lets work on any thread see that it is no longer wanted. The default token is never cancelled.
#[derive(Clone, Default)]
pub(crate) struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// The token of the task that this thread is running.
    pub(crate) fn current() -> Self {
        TOKEN.with_borrow(Option::clone).unwrap_or_default()
    }

    /// Has [`check_cancelled`] ask this token for the rest of this thread's life.
    pub(crate) fn bind_thread(&self) {
        TOKEN.set(Some(self.clone()));
    }

    /// Runs `task` unless it is cancelled already. Meanwhile [`check_cancelled`] asks this token, and a panic becomes
    /// an error.
    pub(crate) fn run<T>(&self, task: impl FnOnce() -> Result<T>) -> Result<T> {
        let running = RUNNING.get().local();
        running.fetch_add(1, Ordering::SeqCst);
        let outer = TOKEN.replace(Some(self.clone()));
        let result = check_cancelled().and_then(|()| super::error::catching(Error::internal, task));
        TOKEN.set(outer);
        running.fetch_sub(1, Ordering::SeqCst);
        result
    }
}
