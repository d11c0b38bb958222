//! The memory that piles are read into. It is used again, as fresh pages are slow to get while the page cache is full.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use arrow::buffer::Buffer;
use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::base::buffers::huge_pages;
use crate::base::error::Result;
use crate::base::memory;

/// One is filled while the other is used.
const MAX_IDLE: usize = 2;

#[derive(Default)]
pub(super) struct PileMemory(Arc<Mutex<Vec<MmapMut>>>);

struct Lent {
    map: Option<MmapMut>,
    idle: Weak<Mutex<Vec<MmapMut>>>,
}

impl PileMemory {
    /// `len` bytes that start at a page, as `fill` leaves them.
    pub(super) fn filled(&self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Buffer> {
        let idle = self.0.lock().pop();
        let mut map = match idle.filter(|map| map.len() >= len) {
            Some(map) => map,
            None => {
                memory::check(len as u64, "a pile of shuffled rows", "lower ARROWFEED_MEMORY_LIMIT")?;
                // Piles differ a little, and pages that are not touched cost nothing.
                huge_pages(len + len / 4)?
            }
        };
        fill(&mut map[..len])?;
        let start = NonNull::from(&*map).cast();
        let owner = AssertUnwindSafe(Lent { map: Some(map), idle: Arc::downgrade(&self.0) });
        // SAFETY: the owner keeps the `len` bytes at `start` mapped, and nothing writes to them until it is dropped.
        Ok(unsafe { Buffer::from_custom_allocation(start, len, Arc::new(owner)) })
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // A fork may have left the lock with a thread that is gone.
        if let Some(idle) = self.idle.upgrade()
            && let Some(mut idle) = idle.try_lock().filter(|idle| idle.len() < MAX_IDLE)
        {
            idle.extend(self.map.take());
        }
    }
}
