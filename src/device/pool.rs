//! Pinned and device memory, used again only once the GPU has finished with it.
//!
//! Letting go of a tensor does not mean that the GPU has: work on it may still be queued. So a block comes back with an
//! event from each stream that used it. If those streams are not known, the block is *exposed*, and is never used again.
//! It is freed, which the driver puts off until the queued work has run, and which a CUDA graph's capture survives.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::driver::{CurrentGpu, DriverObject, Gpu, Handle, MemoryKind, check_process, failure};
use super::reaper;
use crate::base::buffers::size_class;
use crate::base::error::Result;

/// Allocating calls the driver, so small batches all share one size of block.
const MIN_BLOCK_BYTES: usize = 64 << 10;
/// A free stalls the trainer's launches until the GPU has caught up. So exposed blocks are freed together, once they reach
/// this number or `MAX_SPENT_BYTES`.
const MAX_SPENT_BLOCKS: usize = 16;
const MAX_SPENT_BYTES: usize = 512 << 20;
/// With this many lots waiting to be freed, a new block waits for them.
const MAX_RETIRING: usize = 2;
/// Idle blocks are freed while they pass both this number and `MAX_IDLE_BYTES`.
const MAX_IDLE_BLOCKS: usize = 8;
const MAX_IDLE_BYTES: usize = 1 << 30;
const LEGACY_STREAM: Handle = Handle(1);
const PER_THREAD_STREAM: Handle = Handle(2);

/// The streams of others that use a block.
#[derive(Default)]
struct Users {
    /// The streams that may still queue work on the block.
    streams: Vec<Handle>,
    /// The first `recorded` of these events follow the last work of the streams that have finished with it.
    events: Vec<DriverObject>,
    recorded: usize,
}

struct Block {
    memory: DriverObject,
    size: usize,
    /// Follows our own last work on the block.
    ready: DriverObject,
    users: Mutex<Users>,
}

/// What writes to a pool's blocks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BlockWriter {
    Host,
    /// Work that is queued on the pool's stream.
    Stream,
    /// The hardware JPEG decoder, which on an H100 does not wait for the earlier work of its stream.
    Decoder,
}

pub(super) struct BlockPool {
    pub(super) gpu: Arc<Gpu>,
    /// All our work on the blocks is queued here.
    pub(super) stream: Arc<DriverObject>,
    writer: BlockWriter,
    /// The oldest comes first, as it is the likeliest to be finished with.
    idle: Mutex<VecDeque<Block>>,
    /// Blocks that were exposed.
    spent: Mutex<Vec<Block>>,
    retiring: AtomicUsize,
    is_closed: AtomicBool,
}

fn bytes_of<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> usize {
    blocks.into_iter().map(|block| block.size).sum()
}

impl BlockPool {
    pub(super) fn new(gpu: &Arc<Gpu>, stream: &Arc<DriverObject>, writer: BlockWriter) -> Arc<Self> {
        let (idle, spent, retiring, is_closed) = Default::default();
        Arc::new(Self { gpu: Arc::clone(gpu), stream: Arc::clone(stream), writer, idle, spent, retiring, is_closed })
    }

    /// A block that the pool's writer may write to at once.
    pub(super) fn take(self: &Arc<Self>, gpu: &CurrentGpu, len: usize) -> Result<Lease> {
        let size = size_class(len.max(MIN_BLOCK_BYTES));
        let mut block = self.reuse(gpu, size)?.map_or_else(|| self.grow(gpu, size), Ok)?;
        let users = block.users.get_mut();
        for event in &users.events[..std::mem::take(&mut users.recorded)] {
            // SAFETY: the stream is our own.
            unsafe { gpu.order(event, self.stream.handle) }?;
        }
        let pool = ManuallyDrop::new(Arc::clone(self));
        let block = ManuallyDrop::new(block);
        Ok(Lease { pool, block, is_exposed: false.into(), was_lent: false.into() })
    }

    fn reuse(self: &Arc<Self>, gpu: &CurrentGpu, size: usize) -> Result<Option<Block>> {
        let mut idle = self.idle.lock();
        let mut fitting = idle.iter().position(|block| (size..=2 * size).contains(&block.size));
        if let Some(at) = fitting.filter(|_| self.writer != BlockWriter::Stream)
            && !gpu.is_done(&idle[at].ready)?
        {
            fitting = None;
        }
        let found = fitting.and_then(|at| idle.remove(at));
        if idle.len() > MAX_IDLE_BLOCKS
            && bytes_of(&*idle) > MAX_IDLE_BYTES
            && let Some(oldest) = idle.pop_front()
        {
            self.spend(oldest);
        }
        Ok(found)
    }

    fn grow(self: &Arc<Self>, gpu: &CurrentGpu, size: usize) -> Result<Block> {
        if self.retiring.load(Ordering::Relaxed) >= MAX_RETIRING {
            reaper::catch_up()?;
        }
        let place = if self.writer == BlockWriter::Host { MemoryKind::Pinned } else { MemoryKind::Device };
        let mut memory = gpu.allocate(place, size)?;
        if memory.is_none() {
            self.retire_unused();
            memory = gpu.allocate(place, size)?;
        }
        let remedy = "use smaller batches or a lower ahead or prefetch, and do not keep old batches";
        let memory = memory.ok_or_else(|| gpu.shortage(place, "a batch", size, remedy))?;
        Ok(Block { memory, size, ready: gpu.event()?, users: Mutex::default() })
    }

    /// Sets a block aside to be freed.
    fn spend(self: &Arc<Self>, block: Block) {
        let mut spent = self.spent.lock();
        spent.push(block);
        if spent.len() >= MAX_SPENT_BLOCKS || bytes_of(&*spent) >= MAX_SPENT_BYTES {
            self.retire(std::mem::take(&mut spent));
        }
    }

    fn retire(self: &Arc<Self>, blocks: Vec<Block>) {
        self.retiring.fetch_add(1, Ordering::Relaxed);
        let pool = Arc::clone(self);
        reaper::later(move || {
            drop(blocks);
            pool.retiring.fetch_sub(1, Ordering::Relaxed);
        });
    }

    fn retire_unused(self: &Arc<Self>) {
        let mut blocks = std::mem::take(&mut *self.spent.lock());
        blocks.extend(self.idle.lock().drain(..));
        self.retire(blocks);
    }

    /// Frees what is idle, and from now on whatever comes back.
    pub(super) fn close(self: &Arc<Self>) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.retire_unused();
    }
}

/// A block, which returns to its pool with this.
pub(super) struct Lease {
    pub(super) pool: ManuallyDrop<Arc<BlockPool>>,
    block: ManuallyDrop<Block>,
    is_exposed: AtomicBool,
    was_lent: AtomicBool,
}

impl Lease {
    pub(super) fn start(&self) -> usize {
        self.block.memory.handle.0
    }

    pub(super) fn size(&self) -> usize {
        self.block.size
    }

    pub(super) fn ready(&self) -> &DriverObject {
        &self.block.ready
    }

    /// Says that all our work on the block has been queued.
    pub(super) fn mark(&self, gpu: &CurrentGpu) -> Result<()> {
        // SAFETY: the stream is our own.
        unsafe { gpu.record(self.ready(), self.pool.stream.handle) }
    }

    /// Makes `stream` wait for the contents, and the block's next use wait for `stream`.
    ///
    /// # Safety
    /// `stream` is one of this GPU's primary context. Unless the block is exposed, it lives until the lease is dropped
    /// or [`release`](Self::release) is called.
    pub(super) unsafe fn lend(&self, stream: Handle) -> Result<()> {
        check_process()?;
        self.was_lent.store(true, Ordering::Relaxed);
        let mut users = self.block.users.lock();
        // The columns of a batch share one wait. A handle may have passed to another stream once the block is exposed.
        let is_known = users.streams.contains(&stream);
        if is_known && stream != PER_THREAD_STREAM && !self.is_exposed.load(Ordering::SeqCst) {
            return Ok(());
        }
        // SAFETY: by the caller.
        self.pool.gpu.enter(|gpu| unsafe {
            if gpu.is_capturing(stream) {
                return Err(failure(
                    "a batch cannot be handed to a stream whose CUDA graph is being captured; take it before the \
                     capture, and copy each batch into the graph's input",
                ));
            }
            gpu.order(self.ready(), stream)
        })?;
        users.streams.extend((!is_known).then_some(stream));
        Ok(())
    }

    /// Says that the streams which were lent the block have queued all their work on it.
    pub(super) fn release(&self) {
        let mut users = self.block.users.lock();
        if users.streams.is_empty() || self.is_exposed.load(Ordering::SeqCst) {
            return;
        }
        let recorded = self.pool.gpu.enter(|gpu| {
            while let Some(stream) = users.streams.pop() {
                // This may be another thread by now. The legacy stream waits for the default stream of every thread.
                let stream = if stream == PER_THREAD_STREAM { LEGACY_STREAM } else { stream };
                // SAFETY: by the caller of `lend`.
                if unsafe { gpu.is_capturing(stream) } {
                    // The event would become a part of the graph.
                    return Ok(false);
                }
                if users.recorded == users.events.len() {
                    users.events.push(gpu.event()?);
                }
                // SAFETY: as above.
                unsafe { gpu.record(&users.events[users.recorded], stream) }?;
                users.recorded += 1;
            }
            Ok(true)
        });
        if !recorded.unwrap_or(false) {
            self.expose();
        }
    }

    /// Says that streams which we do not know may use the block.
    pub(super) fn expose(&self) {
        self.is_exposed.store(true, Ordering::SeqCst);
    }

    /// Whether others may have queued work on the block.
    pub(super) fn is_shared(&self) -> bool {
        self.was_lent.load(Ordering::Relaxed) || self.is_exposed.load(Ordering::SeqCst)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if check_process().is_err() {
            return;
        }
        self.release();
        // SAFETY: neither field is used again.
        let (block, pool) = unsafe { (ManuallyDrop::take(&mut self.block), ManuallyDrop::take(&mut self.pool)) };
        if *self.is_exposed.get_mut() {
            pool.spend(block);
        } else {
            pool.idle.lock().push_back(block);
        }
        if pool.is_closed.load(Ordering::SeqCst) {
            pool.retire_unused();
            // The pool's last owner has to call the driver.
            reaper::later(move || drop(pool));
        }
    }
}
