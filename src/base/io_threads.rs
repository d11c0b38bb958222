//! Threads for work that mostly waits for a disk or a store, and so must not occupy the pool.

use std::sync::mpsc::channel;

use parking_lot::Mutex;

use super::error::Result;
use super::interrupt::{self, CancelGuard};

/// Enough reads at a time for the full speed of an SSD, if each is of a few hundred kilobytes.
pub(crate) const DISK_THREADS: usize = 4;

/// Applies `work` to the items on up to `threads` new threads, which take them in order. The results are in order.
pub(crate) fn on_threads<I: Send, T: Send>(
    threads: usize,
    items: Vec<I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if items.len() <= 1 {
        return items.into_iter().map(work).collect();
    }
    let (count, (sender, receiver)) = (items.len(), channel());
    let waiting = Mutex::new(items.into_iter().enumerate());
    let next = || waiting.lock().next();
    std::thread::scope(|scope| {
        // Leaving early drops the job, which ends the threads' waits.
        let (job, work, next, mut done) = (CancelGuard::default(), &work, &next, Vec::with_capacity(count));
        for sender in std::iter::repeat_n(sender, count.min(threads)) {
            let member = job.token();
            std::thread::Builder::new().name("arrowfeed-wait".into()).spawn_scoped(scope, move || {
                while let Some((nth, item)) = next() {
                    let _ = sender.send((nth, member.run(|| work(item))));
                }
            })?;
        }
        while let Some((nth, result)) = interrupt::receive(&receiver)? {
            interrupt::poll()?;
            done.push((nth, result?));
        }
        done.sort_unstable_by_key(|(nth, _)| *nth);
        Ok(done.into_iter().map(|(_, value)| value).collect())
    })
}
