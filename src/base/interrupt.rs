//! Cancellation: a waiting thread polls its host, and a working thread polls its job.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::error::{Error, Result};
use super::process::PerProcess;

pub(crate) const POLL: Duration = Duration::from_millis(50);

thread_local! {
    static HOST_WANTS_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
    static JOB: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}
static SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);
static RUNNING: PerProcess<AtomicUsize> = PerProcess::new(AtomicUsize::default);

/// Runs `work` so that its waits end with an error once `wants_stop` says so.
pub fn interruptible<T>(wants_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    let outer = HOST_WANTS_STOP.replace(Some(wants_stop));
    let result = work();
    HOST_WANTS_STOP.set(outer);
    result
}

/// Fails if the job that this thread works for was cancelled. Cheap enough to call for each row.
pub fn check_cancelled() -> Result<()> {
    let cancelled = JOB.with_borrow(|job| job.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)));
    if cancelled || SHUTTING_DOWN.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
}

pub(crate) fn is_shutting_down() -> bool {
    SHUTTING_DOWN.load(Ordering::SeqCst)
}

/// Cancels all work for good, and gives running tasks a moment to leave the host's code.
pub fn shut_down(patience: Duration) {
    SHUTTING_DOWN.store(true, Ordering::SeqCst);
    let began = Instant::now();
    while RUNNING.get().load(Ordering::SeqCst) > 0 && began.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Like [`check_cancelled`], but also asks the host, which may take its lock.
pub(crate) fn poll() -> Result<()> {
    check_cancelled()?;
    if HOST_WANTS_STOP.get().is_some_and(|wants_stop| wants_stop()) { Err(Error::interrupted()) } else { Ok(()) }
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

/// Cancels its tasks when dropped.
#[derive(Default)]
pub(crate) struct Job(Membership);

impl Job {
    pub(crate) fn membership(&self) -> Membership {
        self.0.clone()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

/// Lets work on any thread see a job's cancellation.
#[derive(Clone, Default)]
pub(crate) struct Membership(Arc<AtomicBool>);

impl Membership {
    /// That of the task which this thread is running.
    pub(crate) fn current() -> Self {
        Self(JOB.with_borrow(Option::clone).unwrap_or_default())
    }

    pub(crate) fn run<T>(&self, task: impl FnOnce() -> Result<T>) -> Result<T> {
        RUNNING.get().fetch_add(1, Ordering::SeqCst);
        let outer = JOB.replace(Some(Arc::clone(&self.0)));
        let result = check_cancelled().and_then(|()| super::error::catching(Error::internal, task));
        JOB.set(outer);
        RUNNING.get().fetch_sub(1, Ordering::SeqCst);
        result
    }
}
