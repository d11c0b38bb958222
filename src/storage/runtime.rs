//! The I/O runtime, and how threads outside it wait for it.

use std::sync::mpsc::channel;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt;
use crate::base::io_threads::on_threads;
use crate::base::process::PerProcess;

/// Each request holds a socket and a lock, and the usual limit on macOS is 256 descriptors.
const MAX_REQUESTS: usize = if cfg!(target_os = "macos") { 64 } else { 128 };
/// The runtime only moves bytes, so a few threads serve the fastest link.
const MAX_IO_THREADS: usize = 8;
/// Threads that only wait for a request. They leave a quarter of the requests to other work.
const MAX_WAITING_THREADS: usize = 96;

static RUNTIME: PerProcess<std::io::Result<Runtime>> = PerProcess::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_IO_THREADS));
    Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(MAX_IO_THREADS)
        .thread_name("arrowfeed-io")
        .enable_all()
        .build()
});
pub(super) static REQUESTS: PerProcess<Semaphore> = PerProcess::new(|| Semaphore::new(MAX_REQUESTS));

/// Runs `work` on the runtime. If the wait is interrupted, the work is dropped.
pub(super) fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let runtime = RUNTIME.get().as_ref().map_err(|error| Error::new(ErrorKind::Io, error))?;
    let (sender, receiver) = channel();
    let task = runtime.spawn(async move { drop(sender.send(work.await)) });
    let received = interrupt::receive(&receiver).inspect_err(|_| task.abort())?;
    received.unwrap_or_else(|| Err(Error::internal("a request was lost")))
}

/// For what takes the processor or the disk, and so must not hold up the runtime's threads.
pub(super) async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)
}

/// Applies `work`, which mostly waits for a store, to many items at a time. The results are in order.
pub(crate) fn at_once<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> Result<T> + Sync) -> Result<Vec<T>> {
    on_threads(MAX_WAITING_THREADS, items, work)
}
