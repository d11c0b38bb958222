//! Pooled batch buffers. Fresh memory costs a page fault for every 4 KiB, which is dearer than filling it.

use std::collections::{HashMap, HashSet};
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::ArrowNativeType;
use parking_lot::Mutex;

use super::process::PerProcess;

/// Below this, the allocator reuses memory well enough by itself.
const SMALLEST_POOLED: usize = 32 << 10;
const MOST_IDLE_BYTES: usize = 64 << 20;
/// A batch of images may pass that limit alone, and two such buffers are kept.
const LARGEST_POOLED: usize = 256 << 20;

#[derive(Default)]
struct Pool {
    idle: HashMap<usize, Vec<MutableBuffer>>,
    idle_bytes: usize,
    /// Addresses of the buffers that Arrow arrays now hold.
    lent: HashSet<usize>,
}

static POOL: PerProcess<Mutex<Pool>> = PerProcess::new(Mutex::default);

/// An aligned buffer with arbitrary, initialised contents, which returns to the pool after use.
pub(crate) struct Pooled {
    memory: MutableBuffer,
    len: usize,
}

impl Pooled {
    pub(crate) fn new(len: usize) -> Self {
        if len < SMALLEST_POOLED {
            return Self { memory: MutableBuffer::from_len_zeroed(len), len };
        }
        // Four classes to each power of two waste at most a quarter.
        let class = len.next_multiple_of(len.next_power_of_two() / 8);
        let mut pool = POOL.get().lock();
        let reused = pool.idle.get_mut(&class).and_then(Vec::pop);
        pool.idle_bytes -= reused.as_ref().map_or(0, MutableBuffer::len);
        drop(pool);
        Self { memory: reused.unwrap_or_else(|| MutableBuffer::from_len_zeroed(class)), len }
    }

    pub(crate) fn of<T>(count: usize) -> Self {
        Self::new(count * size_of::<T>())
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory.as_slice_mut()[..self.len]
    }

    pub(crate) fn values<T: ArrowNativeType>(&mut self) -> &mut [T] {
        if self.len == 0 { &mut [] } else { &mut self.memory.typed_data_mut()[..self.len / size_of::<T>()] }
    }

    pub(crate) fn finish(mut self) -> Buffer {
        if self.len < SMALLEST_POOLED {
            return std::mem::take(&mut self.memory).into();
        }
        let (start, len) = (NonNull::from(self.memory.as_slice_mut()).cast::<u8>(), self.len);
        POOL.get().lock().lent.insert(start.as_ptr() as usize);
        // SAFETY: the owner keeps the `len` bytes at `start` alive, and moving it does not move them.
        unsafe { Buffer::from_custom_allocation(start, len, Arc::new(self)) }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if self.len < SMALLEST_POOLED {
            return;
        }
        let memory = std::mem::take(&mut self.memory);
        let mut pool = POOL.get().lock();
        pool.lent.remove(&(memory.as_ptr() as usize));
        if memory.len() > LARGEST_POOLED {
            return;
        }
        // Sizes that are no longer asked for must not keep the ones that are out of the pool.
        if pool.idle_bytes + memory.len() > MOST_IDLE_BYTES.max(2 * memory.len()) {
            pool.idle.clear();
            pool.idle_bytes = 0;
        }
        pool.idle_bytes += memory.len();
        pool.idle.entry(memory.len()).or_default().push(memory);
    }
}

/// The same bytes in memory that nothing else can see, so that the holder may write to it.
pub(crate) fn exclusive(buffer: Buffer) -> Buffer {
    if buffer.strong_count() == 1 && POOL.get().lock().lent.contains(&(buffer.data_ptr().as_ptr() as usize)) {
        return buffer;
    }
    buffer.into_mutable().map(Buffer::from).unwrap_or_else(|shared| {
        let mut copy = Pooled::new(shared.len());
        copy.bytes().copy_from_slice(&shared);
        copy.finish()
    })
}
