//! Reading ahead along the known order, a window of batches at a time, on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use super::LoaderInner;
use crate::base::error::Result;
use crate::base::interrupt::{CancelToken, check_cancelled};
use crate::base::process::storage_reads;
use crate::base::workers::{STACK_BYTES, Workers, is_worker};
use crate::exec::{self, Staged};
use crate::order::Steps;

/// Bounds the memory for the positions of a shuffle's window.
const MAX_WINDOW_ROWS: u64 = 4 << 20;

/// What was read ahead for the steps up to `end`.
pub(super) struct StagedWindow {
    pub(super) end: u64,
    pub(super) staged: Arc<Staged>,
}

/// `None` if the sources gain nothing from it. The thread ends when `token` is cancelled.
pub(super) fn start(
    loader: &Arc<LoaderInner>,
    steps: Steps,
    epoch: u64,
    workers: Workers,
    token: CancelToken,
) -> Result<Option<Receiver<StagedWindow>>> {
    let cost = loader.node.cost();
    // A loader inside a user's function would wait for the very threads that it occupies.
    let Some(rows) = cost.stage_rows.filter(|_| !is_worker() && loader.remote.get().is_none()) else { return Ok(None) };
    // Decoded windows take memory and remote ones the cache, so only one waits.
    // The others only mark how far the reads have got.
    let (sender, windows) = sync_channel(if cost.stage_decodes || cost.is_remote { 0 } else { 2 });
    let size = loader.buckets.as_ref().map_or(steps.size, |buckets| loader.node.len() / buckets.len().max(1));
    let (loader, count, most) = (Arc::clone(loader), steps.count(), (rows / size.max(1)).max(1));
    let window = cost.window.filter(|_| loader.buckets.is_none());
    let end_of = move |start: u64, size: u64| {
        count.min(match window {
            Some(rows) => steps.until_end_of(start, rows).min(start + (MAX_WINDOW_ROWS / steps.size).max(1)),
            None => start + size,
        })
    };
    let initialize = workers.thread_initializer();
    let run = move || -> Result<()> {
        initialize();
        let slots = |start, end| (start..end).flat_map(|step| loader.slots(&steps, step, epoch).0).collect::<Vec<_>>();
        let prefetch = |start, end| token.run(|| exec::prefetch(&*loader.node, &slots(start, end))).is_ok();
        let overlaps = cost.is_remote && cost.stage_decodes;
        let (mut start, mut size, mut reads_seen) = (0, if cost.stage_decodes { most } else { 1 }, None);
        let mut is_fetched = !overlaps || prefetch(0, end_of(0, size));
        while start < count {
            token.run(check_cancelled)?;
            let end = end_of(start, size);
            let stage = || token.run(|| exec::stage(&*loader.node, &slots(start, end), workers.threads()));
            let reads = Some(storage_reads());
            // While nothing comes from storage, the data is in the page cache and advice is wasted.
            let is_at_hand = !cost.is_remote && std::mem::replace(&mut reads_seen, reads) == reads;
            let is_taken = std::thread::scope(|scope| {
                // The network works on the next window while the processors decode this one.
                let fetch_next = || workers.enter(|| prefetch(end, end_of(end, size)));
                let next = (overlaps && end < count).then(|| thread().spawn_scoped(scope, fetch_next));
                let staged = match cost.stage_decodes {
                    true if is_fetched => workers.install(stage),
                    false if !is_at_hand => stage(),
                    _ => Ok(Staged::default()),
                };
                // After a failure the batches read for themselves, so that only the damaged ones fail.
                let is_taken = sender.send(StagedWindow { end, staged: Arc::new(staged.unwrap_or_default()) }).is_ok();
                is_fetched = next.and_then(std::io::Result::ok).is_none_or(|thread| thread.join().unwrap_or(false));
                is_taken
            });
            if !is_taken {
                break;
            }
            (start, size) = (end, (size * 2).min(most));
        }
        Ok(())
    };
    thread().spawn(run)?;
    Ok(Some(windows))
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("arrowfeed-ahead".into()).stack_size(STACK_BYTES)
}
