//! Reading ahead along the known order, a window of batches at a time, on a thread of its own.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::{LoaderInner, dealer};
use crate::base::error::Result;
use crate::base::interrupt::{self, CancelToken, check_cancelled};
use crate::base::process::storage_reads;
use crate::base::workers::{STACK_BYTES, Workers, is_worker};
use crate::exec::nodes::Cost;
use crate::exec::{self, Staged};
use crate::order::{Slot, Steps};

/// Bounds the memory for the positions of a shuffle's window.
const MAX_WINDOW_ROWS: u64 = 4 << 20;

/// What was read ahead for the steps up to `end`.
pub(super) struct StagedWindow {
    pub(super) end: u64,
    pub(super) staged: Arc<Staged>,
}

/// Starts reading ahead, unless the sources gain nothing from it. The thread ends when `token` is cancelled.
pub(super) fn start(
    loader: &Arc<LoaderInner>,
    steps: Steps,
    epoch: u64,
    workers: Workers,
    token: CancelToken,
) -> Result<Option<Receiver<StagedWindow>>> {
    let cost = loader.node.cost();
    // A loader inside a user's function would wait for the very threads that it occupies.
    if is_worker() || loader.remote.get().is_some() {
        return Ok(None);
    }
    let piles =
        cost.is_swept.then(|| dealer::start(loader, steps, epoch, workers.clone(), token.clone())).transpose()?;
    let Some(rows) = cost.stage_rows else { return Ok(piles) };
    // Decoded windows take memory and remote ones the cache, so only one waits.
    // The others only mark how far the reads have got.
    let (sender, windows) = sync_channel(if cost.stage_decodes || cost.is_remote { 0 } else { 2 });
    let max_steps = (rows / loader.batch_rows()).max(1);
    let initialize = workers.thread_initializer();
    let stager = Stager { loader: Arc::clone(loader), cost, steps, epoch, workers, token, max_steps };
    thread().spawn(move || {
        initialize();
        stager.run(&sender, piles.as_ref())
    })?;
    Ok(Some(windows))
}

struct Stager {
    loader: Arc<LoaderInner>,
    cost: Cost,
    steps: Steps,
    epoch: u64,
    workers: Workers,
    token: CancelToken,
    /// The steps of a window, unless the order has windows of its own.
    max_steps: u64,
}

impl Stager {
    /// The steps of the window that begins at `start`: those of the shuffle's window, if any, else `size`.
    fn window_at(&self, start: u64, size: u64) -> Range<u64> {
        let end = match self.cost.window.filter(|_| self.loader.buckets.is_none()) {
            Some(rows) => self.steps.until_end_of(start, rows).min(start + (MAX_WINDOW_ROWS / self.steps.size).max(1)),
            None => start + size,
        };
        start..end.min(self.steps.count())
    }

    fn slots(&self, window: Range<u64>) -> Result<Vec<Slot>> {
        self.loader.check_batch_fits()?;
        Ok(window.flat_map(|step| self.loader.slots(&self.steps, step, self.epoch).0).collect())
    }

    /// Brings the remote bytes of `window` into the cache, and tells whether that worked.
    fn download(&self, window: Range<u64>) -> bool {
        self.token.run(|| exec::prefetch(&*self.loader.node, &self.slots(window)?)).is_ok()
    }

    fn stage(&self, window: Range<u64>) -> Result<Staged> {
        self.token.run(|| exec::stage(&*self.loader.node, &self.slots(window)?, self.workers.threads()))
    }

    /// Sends one window after another, until the epoch ends or nobody wants them.
    ///
    /// `piles` are for the leaves that are swept. A window that has rows of two is sent with each.
    fn run(&self, sender: &SyncSender<StagedWindow>, piles: Option<&Receiver<StagedWindow>>) -> Result<()> {
        let Cost { is_remote, stage_decodes, .. } = self.cost;
        let downloads_ahead = is_remote && stage_decodes;
        // Advice to the disk starts with one step and doubles, so that the first batch comes soon.
        let mut size = if stage_decodes { self.max_steps } else { 1 };
        let mut window = self.window_at(0, size);
        let mut is_downloaded = !downloads_ahead || self.download(window.clone());
        let mut reads_seen = None;
        let mut pile = StagedWindow { end: 0, staged: Arc::default() };
        let mut send = |steps: Range<u64>, staged: Staged| {
            let mut start = steps.start;
            while start < steps.end {
                if start >= pile.end {
                    pile.staged = Arc::default();
                    let next =
                        piles.map(|piles| self.token.run(|| interrupt::receive(piles))).transpose().ok()?.flatten();
                    pile = next.unwrap_or(StagedWindow { end: u64::MAX, staged: Arc::default() });
                }
                start = steps.end.min(pile.end);
                sender.send(StagedWindow { end: start, staged: Arc::new(staged.with_piles_of(&pile.staged)) }).ok()?;
            }
            Some(())
        };
        while !window.is_empty() {
            self.token.run(check_cancelled)?;
            size = (size * 2).min(self.max_steps);
            let next = self.window_at(window.end, size);
            let reads = Some(storage_reads());
            // While nothing comes from storage, the data is in the page cache and advice is wasted.
            let is_in_memory = !is_remote && std::mem::replace(&mut reads_seen, reads) == reads;
            let is_wanted = std::thread::scope(|scope| {
                // The network works on the next window while the processors decode this one.
                let download_next = || self.workers.enter(|| self.download(next.clone()));
                let downloading =
                    (downloads_ahead && !next.is_empty()).then(|| thread().spawn_scoped(scope, download_next));
                let staged = match stage_decodes {
                    true if is_downloaded => self.workers.install(|| self.stage(window.clone())),
                    false if !is_in_memory => self.stage(window.clone()),
                    _ => Ok(Staged::default()),
                };
                // After a failure the batches read for themselves, so that only the damaged ones fail.
                let sent = send(window.clone(), staged.unwrap_or_default());
                is_downloaded =
                    downloading.and_then(std::io::Result::ok).is_none_or(|thread| thread.join().unwrap_or(false));
                sent.is_some()
            });
            if !is_wanted {
                return Ok(());
            }
            window = next;
        }
        // The disk goes on with the next epoch while the trainer finishes this one.
        if !stage_decodes && !is_remote && reads_seen != Some(storage_reads()) {
            let (steps, epoch) = (self.loader.steps, self.epoch.wrapping_add(1));
            let slots =
                (0..self.max_steps.min(steps.count())).flat_map(|step| self.loader.slots(&steps, step, epoch).0);
            self.token.run(|| exec::stage(&*self.loader.node, &slots.collect::<Vec<_>>(), 1))?;
        }
        Ok(())
    }
}

pub(super) fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("arrowfeed-ahead".into()).stack_size(STACK_BYTES)
}
