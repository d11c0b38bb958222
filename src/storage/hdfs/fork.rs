//! A runtime for reads from DataNodes, which is stopped before each fork.
//!
//! `hdfs-native` keeps idle connections to DataNodes in a global pool. A forked child would share them with its parent,
//! and either could then wait in vain, or get the other's bytes. A connection whose runtime has stopped fails before it
//! sends anything, and the client then opens another.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::base::process::PerProcess;

static RUNTIME: PerProcess<Mutex<Option<Runtime>>> = PerProcess::new(Mutex::default);

/// Stops the runtime, and keeps the lock so that none starts before the fork. The child has a lock of its own.
extern "C" fn before_fork() {
    let mut slot = RUNTIME.get().lock();
    if let Some(runtime) = slot.take() {
        // A kqueue is not inherited, so a child that freed this one would close whatever has its number by then.
        if cfg!(not(target_os = "linux")) {
            std::mem::forget(runtime.handle().clone());
        }
        drop(runtime);
    }
    std::mem::forget(slot);
}

extern "C" fn after_fork_in_parent() {
    // SAFETY: `before_fork` took the lock on this thread, and forgot its guard.
    unsafe { RUNTIME.get().force_unlock() };
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> io::Result<JoinSet<T>> {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    let slot = RUNTIME.get();
    if !WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: both handlers run in the parent, where any call is allowed.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), None) };
    }
    let mut slot = slot.lock();
    let runtime = match slot.take() {
        Some(runtime) => runtime,
        // With a second thread, the client could see one of its tasks cancelled by the stop, and would panic.
        None => Builder::new_multi_thread().worker_threads(1).thread_name("arrowfeed-hdfs").enable_all().build()?,
    };
    // A set cancels its task when the caller stops waiting.
    let mut task = JoinSet::new();
    task.spawn_on(work, slot.insert(runtime).handle());
    Ok(task)
}

/// Runs a read, and starts it again if a fork cuts it short.
pub(super) async fn run<T, F>(read: impl Fn() -> F) -> io::Result<T>
where
    T: Send + 'static,
    F: Future<Output = T> + Send + 'static,
{
    loop {
        let mut task = spawn(read())?;
        match task.join_next().await {
            Some(Ok(outcome)) => return Ok(outcome),
            Some(Err(error)) if error.is_panic() => return Err(io::Error::other(error.to_string())),
            _ => {}
        }
    }
}
