//! Pinned and device memory, used again only once the GPU has finished with it.
//!
//! Letting go of a tensor does not mean that the GPU has: work on it may still be queued. So a block comes back with an
//! event from each stream that used it. If those streams are not known, it waits until the whole GPU has caught up.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::driver::{Current, Gpu, Handle, Owned, Place};
use super::reaper;
use crate::base::buffers::size_class;
use crate::base::error::Result;

const SMALLEST: usize = 64 << 10;
/// Waiting for the whole GPU is worth it for this many blocks, or for two or more that take this many bytes.
const MANY_DOUBTFUL: (usize, usize) = (16, 64 << 20);
/// Idle blocks are freed while they pass both this number and these bytes.
const MOST_IDLE: (usize, usize) = (8, 1 << 30);
const LEGACY_STREAM: Handle = Handle(1);
const PER_THREAD_STREAM: Handle = Handle(2);

struct Block {
    memory: Owned,
    size: usize,
    /// Follows our own last work on the block.
    ready: Owned,
    /// The first `released` follow the last work of its users.
    releases: Vec<Owned>,
    released: usize,
}

impl Block {
    fn release(&mut self, gpu: &Arc<Gpu>, streams: &[Handle]) -> Result<()> {
        if streams.is_empty() {
            return Ok(());
        }
        gpu.enter(|gpu| {
            for (nth, &stream) in streams.iter().enumerate() {
                if nth == self.releases.len() {
                    self.releases.push(gpu.event()?);
                }
                // This may be another thread by now. The legacy stream waits for the default stream of every thread.
                let stream = if stream == PER_THREAD_STREAM { LEGACY_STREAM } else { stream };
                // SAFETY: by the caller of `lend`.
                unsafe { gpu.record(&self.releases[nth], stream) }?;
            }
            self.released = streams.len();
            Ok(())
        })
    }

    fn free(self, gpu: &Current) -> Result<()> {
        std::iter::once(&self.ready).chain(&self.releases[..self.released]).try_for_each(|event| gpu.wait(event))
    }
}

#[derive(Default)]
struct Shelf {
    /// The oldest comes first, as it is the likeliest to be finished with.
    idle: VecDeque<Block>,
    /// Blocks that any stream may still be using.
    doubtful: Vec<Block>,
}

pub(super) struct Pool {
    pub(super) gpu: Arc<Gpu>,
    /// All our work on the blocks is queued here.
    pub(super) stream: Arc<Owned>,
    place: Place,
    shelf: Mutex<Shelf>,
    is_closed: AtomicBool,
}

fn bytes_of<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> usize {
    blocks.into_iter().map(|block| block.size).sum()
}

impl Pool {
    pub(super) fn new(gpu: &Arc<Gpu>, stream: &Arc<Owned>, place: Place) -> Arc<Self> {
        let (shelf, is_closed) = Default::default();
        Arc::new(Self { gpu: Arc::clone(gpu), stream: Arc::clone(stream), place, shelf, is_closed })
    }

    /// Pinned memory may be written at once. Device memory may be written by work that is queued on the stream.
    pub(super) fn take(self: &Arc<Self>, gpu: &Current, len: usize) -> Result<Lease> {
        let size = size_class(len.max(SMALLEST));
        let mut found = self.reuse(gpu, size)?;
        if found.is_none() && self.has_many_doubtful() {
            self.settle(gpu)?;
            found = self.reuse(gpu, size)?;
        }
        let mut block = found.map_or_else(|| self.grow(gpu, size), Ok)?;
        for event in &block.releases[..block.released] {
            // SAFETY: the stream is our own.
            unsafe { gpu.order(event, self.stream.handle) }?;
        }
        block.released = 0;
        let (pool, block) = (ManuallyDrop::new(Arc::clone(self)), ManuallyDrop::new(block));
        Ok(Lease { pool, block, streams: Mutex::default(), is_doubtful: false.into() })
    }

    fn reuse(&self, gpu: &Current, size: usize) -> Result<Option<Block>> {
        let mut shelf = self.shelf.lock();
        let mut fitting = shelf.idle.iter().position(|block| (size..=2 * size).contains(&block.size));
        if let (Place::Pinned, Some(at)) = (self.place, fitting)
            && !gpu.is_done(&shelf.idle[at].ready)?
        {
            fitting = None;
        }
        let found = fitting.and_then(|at| shelf.idle.remove(at));
        let is_crowded = shelf.idle.len() > MOST_IDLE.0 && bytes_of(&shelf.idle) > MOST_IDLE.1;
        let surplus = is_crowded.then(|| shelf.idle.pop_front()).flatten();
        drop(shelf);
        surplus.map_or(Ok(()), |block| block.free(gpu)).map(|()| found)
    }

    fn has_many_doubtful(&self) -> bool {
        let doubtful = &self.shelf.lock().doubtful;
        doubtful.len() >= MANY_DOUBTFUL.0 || (doubtful.len() > 1 && bytes_of(doubtful) >= MANY_DOUBTFUL.1)
    }

    fn settle(&self, gpu: &Current) -> Result<()> {
        let doubtful = std::mem::take(&mut self.shelf.lock().doubtful);
        if !doubtful.is_empty() {
            gpu.wait_for_all()?;
            // Pinned memory may be copied to any GPU.
            if self.place == Place::Pinned {
                gpu.wait_for_others()?;
            }
            self.shelf.lock().idle.extend(doubtful);
        }
        Ok(())
    }

    fn grow(&self, gpu: &Current, size: usize) -> Result<Block> {
        let memory = match gpu.allocate(self.place, size)? {
            None => self.empty(gpu).and_then(|()| gpu.allocate(self.place, size))?,
            memory => memory,
        };
        let remedy = "use smaller batches or a lower ahead or prefetch, and do not keep old batches";
        let memory = memory.ok_or_else(|| gpu.shortage(self.place, "a batch", size, remedy))?;
        Ok(Block { memory, size, ready: gpu.event()?, releases: Vec::new(), released: 0 })
    }

    fn empty(&self, gpu: &Current) -> Result<()> {
        self.settle(gpu)?;
        let idle = std::mem::take(&mut self.shelf.lock().idle);
        idle.into_iter().try_for_each(|block| block.free(gpu))
    }

    /// Frees what is idle, and from now on whatever comes back.
    pub(super) fn close(&self, gpu: &Current) -> Result<()> {
        self.is_closed.store(true, Ordering::SeqCst);
        self.empty(gpu)
    }
}

/// A block, which returns to its pool with this.
pub(super) struct Lease {
    pub(super) pool: ManuallyDrop<Arc<Pool>>,
    block: ManuallyDrop<Block>,
    streams: Mutex<Vec<Handle>>,
    is_doubtful: AtomicBool,
}

impl Lease {
    pub(super) fn start(&self) -> usize {
        self.block.memory.handle.0
    }

    pub(super) fn size(&self) -> usize {
        self.block.size
    }

    pub(super) fn ready(&self) -> &Owned {
        &self.block.ready
    }

    /// Says that all our work on the block has been queued.
    pub(super) fn mark(&self, gpu: &Current) -> Result<()> {
        // SAFETY: the stream is our own.
        unsafe { gpu.record(self.ready(), self.pool.stream.handle) }
    }

    /// Makes `stream` wait for the contents, and the block's next use wait for `stream`.
    ///
    /// # Safety
    /// `stream` is one of this GPU's primary context, and lives as long as the lease, unless that is doubtful.
    pub(super) unsafe fn lend(&self, stream: Handle) -> Result<()> {
        self.pool.gpu.check_process()?;
        // The columns of a batch share one wait.
        if stream != PER_THREAD_STREAM && self.streams.lock().contains(&stream) {
            return Ok(());
        }
        self.pool.gpu.enter(|gpu| {
            // SAFETY: by the caller.
            unsafe { gpu.order(self.ready(), stream) }?;
            let mut streams = self.streams.lock();
            if !streams.contains(&stream) {
                streams.push(stream);
            }
            Ok(())
        })
    }

    /// Says that streams which we do not know may use the block.
    pub(super) fn doubt(&self) {
        self.is_doubtful.store(true, Ordering::SeqCst);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: neither field is used again. The pool moves on, as its last owner has to call the driver.
        let (mut block, pool) = unsafe { (ManuallyDrop::take(&mut self.block), ManuallyDrop::take(&mut self.pool)) };
        if pool.gpu.check_process().is_err() {
            return;
        }
        match *self.is_doubtful.get_mut() || block.release(&pool.gpu, self.streams.get_mut()).is_err() {
            true => pool.shelf.lock().doubtful.push(block),
            false => pool.shelf.lock().idle.push_back(block),
        }
        if pool.is_closed.load(Ordering::SeqCst) {
            reaper::later(move || drop(pool.gpu.enter(|gpu| pool.empty(gpu))));
        }
    }
}
