//! Pinned memory that belongs to a framework, which alone knows when its copies from there have run.

use std::sync::Arc;

use arrow::buffer::Buffer;

use super::pinned::{MIN_PACKED_BYTES, Offer};
use crate::base::buffers::exclusive;
use crate::base::error::Result;

/// A framework's allocator of pinned memory.
#[derive(Clone)]
pub struct PinnedAllocator(Arc<dyn Fn(usize) -> Result<Buffer> + Send + Sync>);

impl PinnedAllocator {
    /// # Safety
    /// `allocate` gives that many initialised bytes, aligned for any number, which nothing else uses and we may write.
    pub unsafe fn new(allocate: impl Fn(usize) -> Result<Buffer> + Send + Sync + 'static) -> Self {
        Self(Arc::new(allocate))
    }

    pub(super) fn allocate(&self, len: usize) -> Result<Buffer> {
        self.0(len)
    }

    /// Gives each buffer memory of its own, and says how many bytes are not in place yet.
    ///
    /// Small buffers stay in ordinary memory, for the consumer to pin: asking the framework from a worker would cost
    /// more than that copy.
    pub(super) fn place(&self, buffers: &mut [Buffer], offer: Option<&Offer>) -> Result<usize> {
        let mut taken = Vec::new();
        let mut copied = 0;
        for buffer in buffers {
            let place = offer.and_then(|offer| offer.places.holding(buffer));
            if place.is_some() && !taken.contains(&place) {
                taken.push(place);
                continue;
            }
            copied += buffer.len();
            *buffer = if buffer.len() < MIN_PACKED_BYTES {
                exclusive(std::mem::take(buffer))?
            } else {
                let pinned = self.allocate(buffer.len())?;
                // SAFETY: by the caller of `new`.
                unsafe { pinned.data_ptr().as_ptr().copy_from_nonoverlapping(buffer.as_ptr(), buffer.len()) };
                pinned
            };
        }
        Ok(copied)
    }
}
