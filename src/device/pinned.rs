//! The buffers of a batch, side by side in one block of pinned memory.

use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::Buffer;

use super::allocator::PinnedAllocator;
use super::driver::CurrentGpu;
use super::pool::{BlockPool, Lease};
use crate::base::buffers::{Places, Request, is_pooled};
use crate::base::error::{Error, Result};

/// What DLPack and CUDA's own allocations promise.
pub(super) const ALIGNMENT: usize = 256;

pub(super) fn aligned(len: usize) -> usize {
    len.next_multiple_of(ALIGNMENT)
}

/// Lays aligned parts out one after another.
#[derive(Clone, Copy, Default)]
pub(super) struct BumpAllocator {
    pub(super) end: usize,
}

impl BumpAllocator {
    /// The offset of a new part.
    pub(super) fn take(&mut self, len: usize) -> usize {
        let start = self.end;
        self.end = start.saturating_add(aligned(len));
        start
    }
}

/// Smaller batches wait in their thousands, and a pinned block for each would cost more than one more copy.
pub(super) const MIN_PACKED_BYTES: usize = 256 << 10;

/// The sizes of recent batches, from which those of the next are foreseen.
#[derive(Clone, Default)]
pub(super) struct SizeForecast {
    last: Vec<usize>,
    /// The requests that gave the buffers whose sizes the last two batches had in common.
    pub(super) steady: Vec<Request>,
    /// Room for all other buffers.
    rest: usize,
}

impl SizeForecast {
    pub(super) fn learn(&mut self, buffers: &[Buffer], offer: Option<&Offer>) {
        let lens: Vec<_> = buffers.iter().map(Buffer::len).collect();
        let is_steady = |&(nth, &len): &(usize, &usize)| is_pooled(len) && self.last.get(nth) == Some(&len);
        let (steady, rest): (Vec<_>, Vec<_>) = lens.iter().enumerate().partition(is_steady);
        let rest = rest.into_iter().map(|(_, &len)| aligned(len)).sum::<usize>();
        // A kernel's input may have the size of its result, and is asked for first.
        let request = |(nth, &len)| {
            offer.and_then(|offer| offer.places.request_of(&buffers[nth])).unwrap_or(Request { len, nth: 0 })
        };
        let steady = steady.into_iter().map(request).collect();
        *self = Self { steady, rest: rest + rest / 2, last: lens };
    }

    pub(super) fn are_worth_an_offer(&self) -> bool {
        self.steady.iter().map(|request| request.len).sum::<usize>() >= MIN_PACKED_BYTES
    }
}

/// Pinned places for buffers of the sizes that are expected, so that kernels write straight into them.
pub(crate) struct Offer {
    pub(super) places: Arc<Places>,
    /// The block of ours that they lie in, if they do.
    block: Option<OfferedBlock>,
}

struct OfferedBlock {
    lease: Arc<Lease>,
    /// Where the places end.
    end: usize,
}

impl Offer {
    pub(super) fn in_block(pool: &Arc<BlockPool>, gpu: &CurrentGpu, sizes: &SizeForecast) -> Result<Self> {
        let mut layout = BumpAllocator::default();
        let all = sizes.steady.iter().map(|&request| (request, layout.take(request.len))).collect();
        let lease = Arc::new(pool.take(gpu, layout.end + sizes.rest)?);
        // SAFETY: the places are disjoint and lie in the lease's memory, which nothing else uses.
        let places = Arc::new(unsafe { Places::new(Arc::clone(&lease) as _, lease.start(), all) });
        Ok(Self { places, block: Some(OfferedBlock { lease, end: layout.end }) })
    }

    /// Each place is an allocation of its own.
    pub(super) fn from_allocator(allocator: &PinnedAllocator, sizes: &SizeForecast) -> Result<Self> {
        let buffers = sizes.steady.iter().map(|request| allocator.allocate(request.len)).collect::<Result<Vec<_>>>()?;
        let all =
            sizes.steady.iter().zip(&buffers).map(|(&request, buffer)| (request, buffer.as_ptr() as usize)).collect();
        // SAFETY: by the caller of `PinnedAllocator::new`.
        Ok(Self { places: Arc::new(unsafe { Places::new(Arc::new(buffers), 0, all) }), block: None })
    }

    /// Runs `work` so that pooled buffers of the expected sizes lie in the places.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.places.offer(work)
    }

    /// `None` if the buffers do not fit. Only those that are not in their place already are copied.
    fn fill(&self, buffers: &[Buffer]) -> Option<PinnedBatch> {
        let OfferedBlock { lease, end } = self.block.as_ref()?;
        let start = lease.start();
        let mut layout = BumpAllocator { end: *end };
        let mut offsets = Vec::with_capacity(buffers.len());
        let mut copied = 0;
        for buffer in buffers {
            // Two columns may share a buffer, but each must have memory of its own.
            if let Some(offset) = self.places.holding(buffer).filter(|offset| !offsets.contains(offset)) {
                offsets.push(offset);
                continue;
            }
            let offset = self.places.reserve(buffer.len()).unwrap_or_else(|| layout.take(buffer.len()));
            if layout.end > lease.size() {
                return None;
            }
            // SAFETY: that part of the block was just set aside, so nothing else refers to it.
            unsafe { std::ptr::copy_nonoverlapping(buffer.as_ptr(), (start + offset) as *mut u8, buffer.len()) };
            offsets.push(offset);
            copied += buffer.len();
        }
        let parts: Vec<_> = offsets.into_iter().zip(buffers.iter().map(Buffer::len)).collect();
        let len = parts.iter().map(|(offset, len)| offset + len).max().unwrap_or(0);
        Some(PinnedBatch { lease: Arc::clone(lease), parts, len, copied })
    }
}

pub(super) struct PinnedBatch {
    pub(super) lease: Arc<Lease>,
    /// The offset and the length of each buffer.
    pub(super) parts: Vec<(usize, usize)>,
    pub(super) len: usize,
    /// The bytes that were not made in place.
    pub(super) copied: usize,
}

impl PinnedBatch {
    pub(super) fn new(
        pool: &Arc<BlockPool>,
        gpu: &CurrentGpu,
        buffers: &[Buffer],
        offer: Option<&Offer>,
    ) -> Result<Self> {
        if let Some(packed) = offer.and_then(|offer| offer.fill(buffers)) {
            return Ok(packed);
        }
        let room = buffers.iter().map(|buffer| aligned(buffer.len())).sum();
        let block = Offer::in_block(pool, gpu, &SizeForecast { rest: room, ..SizeForecast::default() })?;
        block.fill(buffers).ok_or_else(|| Error::internal("a batch does not fit its block"))
    }

    /// The buffers, for a user who may start copies from them on any stream.
    pub(super) fn lent(&self) -> impl Iterator<Item = Buffer> {
        self.lease.expose();
        self.parts.iter().map(|&(offset, len)| {
            let start = NonNull::new((self.lease.start() + offset) as *mut u8).unwrap_or(NonNull::dangling());
            let owner = Arc::new(std::panic::AssertUnwindSafe(Arc::clone(&self.lease)));
            // SAFETY: the lease keeps those bytes.
            unsafe { Buffer::from_custom_allocation(start, len, owner) }
        })
    }
}
