//! The memory of one query.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};

use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use crate::base::error::Result;
use crate::base::interrupt::POLL;
use crate::base::process::return_free_memory;

/// DataFusion's fair pool, with an overdraft for what cannot spill.
///
/// The first thread to merge its spilled runs takes all that is free, and would starve the others and the last merge.
#[derive(Debug)]
pub(super) struct QueryPool {
    fair: FairSpillPool,
    counted: usize,
    limit: usize,
    threads: usize,
}

impl QueryPool {
    /// Operators spill to stay within `counted`. The overdraft ends at `limit`.
    pub(super) fn new(counted: u64, limit: u64, threads: usize) -> Arc<Self> {
        let (counted, limit) = (counted as usize, limit as usize);
        Arc::new(Self { fair: FairSpillPool::new(counted), counted, limit, threads })
    }

    /// glibc keeps what a spill frees, in pieces too scattered to use again. This returns them until it is dropped.
    pub(super) fn trim_while_crowded(self: Arc<Self>) -> Result<SyncSender<()>> {
        let (alive, ended) = sync_channel(0);
        std::thread::Builder::new().name("arrowfeed-trim".into()).spawn(move || {
            let mut is_crowded = false;
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                is_crowded |= self.reserved() > self.counted / 2;
                if is_crowded {
                    return_free_memory();
                }
            }
        })?;
        Ok(alive)
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        "arrowfeed"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> datafusion::error::Result<()> {
        self.fair.try_grow(reservation, additional).or_else(|refusal| {
            let consumer = reservation.consumer();
            // The last merge serves every thread, and has no way to make do with less.
            let is_modest = consumer.name().starts_with("SortPreservingMerge")
                || reservation.size() + additional <= self.counted / (2 * self.threads);
            if consumer.can_spill() || !is_modest || self.reserved() + additional > self.limit {
                return Err(refusal);
            }
            self.fair.grow(reservation, additional);
            Ok(())
        })
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_merge_starves_neither_another_nor_the_last() {
        let pool: Arc<dyn MemoryPool> = QueryPool::new(100, 200, 2);
        let [first, second, last] = ["ExternalSorterMerge[0]", "ExternalSorterMerge[1]", "SortPreservingMergeExec[0]"]
            .map(|name| MemoryConsumer::new(name).register(&pool));
        first.try_grow(100).unwrap();
        assert!(first.try_grow(1).is_err());
        second.try_grow(25).unwrap();
        assert!(second.try_grow(1).is_err());
        last.try_grow(75).unwrap();
        assert!(last.try_grow(1).is_err());
    }
}
