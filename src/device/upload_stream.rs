//! One loader's way to a GPU: a side stream, its pools, and the kernels.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::Buffer;
use parking_lot::Mutex;

use super::allocator::PinnedAllocator;
use super::driver::{CurrentGpu, DriverObject, Gpu, MemoryKind, check_process};
use super::jpeg::JpegDecoders;
use super::launcher::{Launcher, Schedule};
use super::pinned::{BumpAllocator, MIN_PACKED_BYTES, Offer, PinnedBatch, SizeForecast};
use super::pool::{BlockPool, BlockWriter, Lease};
use super::reaper;
use super::tensor::DeviceMemory;
use super::work::{At, Work};
use crate::base::error::{Error, Result};

/// The bytes that went to pinned memory, and how many of them were copied there rather than made there.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) pinned: AtomicU64,
    pub(crate) copied: AtomicU64,
}

impl Traffic {
    fn add(&self, pinned: usize, copied: usize) {
        self.pinned.fetch_add(pinned as u64, Ordering::Relaxed);
        self.copied.fetch_add(copied as u64, Ordering::Relaxed);
    }
}

/// A batch that has only to be queued.
pub(crate) struct Upload {
    /// The work for the GPU. Its buffers are gone if they are `packed`.
    work: Work,
    packed: Option<PinnedBatch>,
}

impl Upload {
    /// The memory that it will take.
    pub(crate) fn bytes(&self) -> usize {
        let Work { sent, made, scratch, .. } = &self.work;
        let packed = self.packed.as_ref().map_or(0, |packed| packed.len);
        packed + total_len(sent) + made.end + scratch.end + self.decoded_bytes()
    }

    pub(crate) fn decoded_bytes(&self) -> usize {
        self.work.decoded.iter().map(Lease::size).sum()
    }
}

fn total_len(buffers: &[Buffer]) -> usize {
    buffers.iter().map(Buffer::len).sum()
}

/// Where the parts of one batch lie in the block of its group.
struct Offsets {
    sent: Vec<usize>,
    made: usize,
    /// In the scratch block.
    scratch: usize,
}

/// Batches whose work has been queued. They share one block.
pub(crate) struct UploadedGroup {
    lease: Arc<Lease>,
    batches: Vec<Offsets>,
}

impl UploadedGroup {
    pub(crate) fn memory(&self, batch: usize, at: At) -> Result<DeviceMemory> {
        let offset = match at {
            At::Sent(nth, offset) => self.batches[batch].sent[nth] + offset,
            At::Made(offset) => self.batches[batch].made + offset,
            _ => return Err(Error::internal("a result lies outside its batch")),
        };
        Ok(DeviceMemory { lease: Arc::clone(&self.lease), offset })
    }
}

#[derive(Default)]
struct Queued {
    launcher: Launcher,
    scratch: Option<Lease>,
    preloaded: Vec<DriverObject>,
    /// An event after each recent upload, oldest first.
    uploads: VecDeque<DriverObject>,
}

pub(crate) struct UploadStream {
    gpu: Arc<Gpu>,
    stream: Arc<DriverObject>,
    pinned: Arc<BlockPool>,
    device: Arc<BlockPool>,
    pub(crate) decoders: JpegDecoders,
    allocator: Option<PinnedAllocator>,
    /// How many uploads may be unfinished. It bounds the pinned memory when nothing else waits for the GPU.
    ahead: usize,
    sizes: Mutex<SizeForecast>,
    queued: Mutex<Queued>,
    traffic: Arc<Traffic>,
}

impl UploadStream {
    /// With an `allocator`, batches only go to its pinned memory.
    pub(crate) fn open(
        index: usize,
        ahead: usize,
        allocator: Option<PinnedAllocator>,
        traffic: Arc<Traffic>,
    ) -> Result<Self> {
        let gpu = Gpu::open(index)?;
        let stream = Arc::new(gpu.enter(|gpu| gpu.stream())?);
        let [pinned, device, decoded] = [BlockWriter::Host, BlockWriter::Stream, BlockWriter::Decoder]
            .map(|writer| BlockPool::new(&gpu, &stream, writer));
        let (sizes, queued) = Default::default();
        let decoders = JpegDecoders::new(decoded);
        Ok(Self { gpu, stream, pinned, device, decoders, allocator, ahead, sizes, queued, traffic })
    }

    pub(crate) fn index(&self) -> usize {
        self.gpu.index
    }

    /// Pinned memory for the next batch to be made in, if batches are large and their sizes steady.
    pub(crate) fn offer(&self) -> Result<Option<Offer>> {
        check_process()?;
        let sizes = Some(self.sizes.lock()).filter(|sizes| sizes.are_worth_an_offer()).map(|sizes| sizes.clone());
        let offer = |sizes| {
            self.gpu.enter(|gpu| match &self.allocator {
                Some(allocator) => Offer::from_allocator(allocator, &sizes),
                None => Offer::in_block(&self.pinned, gpu, &sizes),
            })
        };
        sizes.map(offer).transpose()
    }

    /// Pins a large batch, on the worker that made it. Small ones are pinned together when they are delivered.
    pub(crate) fn prepare(&self, mut work: Work, offer: Option<&Offer>) -> Result<Upload> {
        let is_large = total_len(&work.sent) >= MIN_PACKED_BYTES;
        if is_large {
            self.sizes.lock().learn(&work.sent, offer);
        }
        let mut packed = None;
        if let Some(allocator) = &self.allocator {
            let copied = self.gpu.enter(|_| allocator.place(&mut work.sent, offer))?;
            self.traffic.add(total_len(&work.sent), copied);
        } else if is_large {
            packed = Some(self.gpu.enter(|gpu| self.pack(gpu, &std::mem::take(&mut work.sent), offer))?);
        }
        Ok(Upload { work, packed })
    }

    fn pack(&self, gpu: &CurrentGpu, buffers: &[Buffer], offer: Option<&Offer>) -> Result<PinnedBatch> {
        let packed = PinnedBatch::new(&self.pinned, gpu, buffers, offer)?;
        self.traffic.add(packed.len, packed.copied);
        Ok(packed)
    }

    /// The buffers of each batch, for a user who may start copies from them on any stream.
    pub(crate) fn pin(&self, group: Vec<Upload>) -> Result<Vec<Vec<Buffer>>> {
        if self.allocator.is_some() {
            return Ok(group.into_iter().map(|upload| upload.work.sent).collect());
        }
        let small: Vec<_> = group.iter().flat_map(|upload| &upload.work.sent).cloned().collect();
        let shared = (!small.is_empty()).then(|| self.gpu.enter(|gpu| self.pack(gpu, &small, None))).transpose()?;
        let mut shared = shared.iter().flat_map(PinnedBatch::lent);
        let buffers = |Upload { work, packed }| match packed {
            Some(packed) => packed.lent().collect(),
            None => shared.by_ref().take(work.sent.len()).collect(),
        };
        Ok(group.into_iter().map(buffers).collect())
    }

    /// Queues the copies, which are each to an address. It waits only if too many earlier ones are unfinished.
    ///
    /// # Safety
    /// Each address has room for its batch until the stream has passed this point.
    unsafe fn copy(&self, gpu: &CurrentGpu, queued: &mut Queued, copies: &[(&PinnedBatch, usize)]) -> Result<()> {
        let oldest = (queued.uploads.len() > self.ahead).then(|| queued.uploads.pop_front()).flatten();
        let event = oldest.map_or_else(|| gpu.event(), |event| gpu.wait(&event).map(|()| event))?;
        for &(packed, to) in copies.iter().filter(|(packed, _)| packed.len > 0) {
            // SAFETY: the block is not written again before the event that `mark` records.
            unsafe { gpu.upload(packed.lease.start(), packed.len, to, &self.stream) }?;
            packed.lease.mark(gpu)?;
        }
        // SAFETY: the stream is our own.
        unsafe { gpu.record(&event, self.stream.handle) }?;
        queued.uploads.push_back(event);
        Ok(())
    }

    /// Queues one copy for each large batch, one for all small ones and the kernels' arguments, and then the kernels.
    pub(crate) fn run(&self, group: &[Upload]) -> Result<UploadedGroup> {
        let mut block = BumpAllocator::default();
        let mut scratch = BumpAllocator::default();
        let mut offsets = Vec::with_capacity(group.len());
        for Upload { work, .. } in group {
            let sent = work.sent.iter().map(|buffer| block.take(buffer.len())).collect();
            offsets.push(Offsets { sent, made: 0, scratch: scratch.take(work.scratch.end) });
        }
        let works = || group.iter().map(|upload| &upload.work);
        let arguments = block.take(works().map(|work| work.arguments.len()).sum::<usize>() * size_of::<usize>());
        let has_small = block.end > 0;
        let mut large = Vec::new();
        for (upload, offsets) in group.iter().zip(&mut offsets) {
            if let Some(packed) = &upload.packed {
                let start = block.take(packed.len);
                offsets.sent = packed.parts.iter().map(|(offset, _)| start + offset).collect();
                large.push((packed, start));
            }
            offsets.made = block.take(upload.work.made.end);
        }
        self.gpu
            .enter(|gpu| {
                let queued = &mut *self.queued.lock();
                if queued.scratch.as_ref().map_or(0, Lease::size) < scratch.end {
                    queued.scratch.take().map_or(Ok(()), |outgrown| outgrown.mark(gpu))?;
                    queued.scratch = Some(self.device.take(gpu, scratch.end)?);
                }
                let lease = self.device.take(gpu, block.end)?;
                let (start, scratch) = (lease.start(), queued.scratch.as_ref().map_or(0, Lease::start));
                let schedule = Schedule::new(works(), |batch, at| match at {
                    At::Sent(nth, offset) => start + offsets[batch].sent[nth] + offset,
                    At::Made(offset) => start + offsets[batch].made + offset,
                    At::Scratch(offset) => scratch + offsets[batch].scratch + offset,
                    At::Plain(number) => number,
                });
                let mut small: Vec<_> = works().flat_map(|work| &work.sent).cloned().collect();
                small.push(schedule.arguments.iter().map(|&number| number as u64).collect());
                let small = has_small.then(|| self.pack(gpu, &small, None)).transpose()?;
                let copies = small.iter().map(|small| (small, 0)).chain(large);
                let copies: Vec<_> = copies.map(|(packed, offset)| (packed, start + offset)).collect();
                // SAFETY: the leases are large enough, and `mark` keeps them until the work has run.
                let outcome = unsafe {
                    self.copy(gpu, queued, &copies)
                        .and_then(|()| queued.launcher.run(gpu, &schedule, start + arguments, &self.stream))
                };
                let mut used = works().flat_map(|work| &work.decoded).chain([&lease]);
                outcome.and(used.try_for_each(|lease| lease.mark(gpu)))?;
                drop(used);
                Ok(lease)
            })
            .map(|lease| UploadedGroup { lease: Arc::new(lease), batches: offsets })
    }

    /// Memory for rows that stay as long as this does, in parts of these sizes.
    pub(crate) fn reserve(&self, what: &str, sizes: &[usize]) -> Result<Vec<usize>> {
        let mut layout = BumpAllocator::default();
        let offsets: Vec<_> = sizes.iter().map(|&size| layout.take(size.max(1))).collect();
        self.gpu.enter(|gpu| {
            let remedy = "leave out preload, or keep fewer or smaller rows";
            let memory = gpu.allocate(MemoryKind::Device, layout.end.max(1))?;
            let memory = memory.ok_or_else(|| gpu.shortage(MemoryKind::Device, what, layout.end, remedy))?;
            let starts = offsets.iter().map(|offset| memory.handle.0 + offset).collect();
            self.queued.lock().preloaded.push(memory);
            Ok(starts)
        })
    }

    /// # Safety
    /// `values` fit at `to`, in memory from [`reserve`](Self::reserve).
    pub(crate) unsafe fn store(&self, values: Buffer, to: usize) -> Result<()> {
        self.gpu.enter(|gpu| {
            let packed = PinnedBatch::new(&self.pinned, gpu, &[values], None)?;
            // SAFETY: by the caller.
            unsafe { self.copy(gpu, &mut self.queued.lock(), &[(&packed, to)]) }
        })
    }
}

impl Drop for UploadStream {
    fn drop(&mut self) {
        if check_process().is_err() {
            return;
        }
        let gpu = Arc::clone(&self.gpu);
        let stream = Arc::clone(&self.stream);
        let queued = std::mem::take(self.queued.get_mut());
        reaper::later(move || {
            // If the GPU has failed, its context is lost with all that is in it.
            let _ = gpu.enter(|gpu| gpu.wait_for_stream(&stream));
            drop(queued);
        });
        self.pinned.close();
        self.device.close();
    }
}
