//! The buffers of a batch, side by side in one block of pinned memory.

use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::Buffer;

use super::driver::Current;
use super::pool::{Lease, Pool};
use crate::base::buffers::{Places, Request};
use crate::base::error::{Error, Result};

/// What DLPack and CUDA's own allocations promise.
pub(super) const ALIGNMENT: usize = 256;

pub(super) fn aligned(len: usize) -> usize {
    len.next_multiple_of(ALIGNMENT)
}

/// A block with places for buffers of the sizes that are expected, so that kernels write straight into it.
pub(crate) struct Offer {
    lease: Arc<Lease>,
    pub(super) places: Arc<Places>,
    /// Where the places end.
    end: usize,
}

impl Offer {
    /// `steady` are the requests that gave the columns of earlier batches, and `rest` is the room for all else.
    pub(super) fn new(pool: &Arc<Pool>, gpu: &Current, steady: &[Request], rest: usize) -> Result<Self> {
        let mut end = 0;
        let place = |&request: &Request| {
            end += aligned(request.len);
            (request, end - aligned(request.len))
        };
        let all = steady.iter().map(place).collect();
        let lease = Arc::new(pool.take(gpu, end + rest)?);
        // SAFETY: the places are disjoint and lie in the lease's initialised memory, which nothing else uses.
        let places = Arc::new(unsafe { Places::new(Arc::clone(&lease) as _, lease.start(), all) });
        Ok(Self { lease, places, end })
    }

    /// Runs `work` so that pooled buffers of the expected sizes lie in the block.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.places.offer(work)
    }

    /// `None` if the buffers do not fit. Only those that are not in their place already are copied.
    fn fill(&self, buffers: &[Buffer]) -> Option<Parcel> {
        let (start, mut end) = (self.lease.start(), self.end);
        let (mut offsets, mut copied) = (Vec::with_capacity(buffers.len()), 0);
        for buffer in buffers {
            // Two columns may share a buffer, but each must have memory of its own.
            if let Some(offset) = self.places.holding(buffer).filter(|offset| !offsets.contains(offset)) {
                offsets.push(offset);
                continue;
            }
            let offset = self.places.reserve(buffer.len()).unwrap_or_else(|| {
                end += aligned(buffer.len());
                end - aligned(buffer.len())
            });
            if end > self.lease.size() {
                return None;
            }
            // SAFETY: that part of the block was just set aside, so nothing else refers to it.
            unsafe { std::ptr::copy_nonoverlapping(buffer.as_ptr(), (start + offset) as *mut u8, buffer.len()) };
            offsets.push(offset);
            copied += buffer.len();
        }
        let parts: Vec<_> = offsets.into_iter().zip(buffers.iter().map(Buffer::len)).collect();
        let len = parts.iter().map(|(offset, len)| offset + len).max().unwrap_or(0);
        Some(Parcel { lease: Arc::clone(&self.lease), parts, len, copied })
    }
}

pub(crate) struct Parcel {
    pub(super) lease: Arc<Lease>,
    /// The offset and the length of each buffer.
    pub(super) parts: Vec<(usize, usize)>,
    pub(super) len: usize,
    /// The bytes that were not made in place.
    pub(super) copied: usize,
}

impl Parcel {
    pub(super) fn new(pool: &Arc<Pool>, gpu: &Current, buffers: &[Buffer], offer: Option<&Offer>) -> Result<Self> {
        if let Some(parcel) = offer.and_then(|offer| offer.fill(buffers)) {
            return Ok(parcel);
        }
        let room = buffers.iter().map(|buffer| aligned(buffer.len())).sum();
        Offer::new(pool, gpu, &[], room)?.fill(buffers).ok_or_else(|| Error::internal("a batch does not fit its block"))
    }

    /// One of the buffers, for a user who may start copies from it on any stream.
    pub(crate) fn lent(&self, nth: usize) -> Buffer {
        let (offset, len) = self.parts[nth];
        self.lease.doubt();
        let start = NonNull::new((self.lease.start() + offset) as *mut u8).unwrap_or(NonNull::dangling());
        let owner = Arc::new(std::panic::AssertUnwindSafe(Arc::clone(&self.lease)));
        // SAFETY: the lease keeps those bytes.
        unsafe { Buffer::from_custom_allocation(start, len, owner) }
    }
}
