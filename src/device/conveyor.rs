//! One loader's way to a GPU: a side stream, its pools, and the kernels.

use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::Buffer;
use parking_lot::Mutex;

use super::driver::{Current, Gpu, Handle, Owned, Place};
use super::parcel::{Offer, Parcel, aligned};
use super::pool::{Lease, Pool};
use super::reaper;
use super::tensor::DeviceMemory;
use super::work::{At, Work};
use crate::base::buffers::{Request, is_pooled};
use crate::base::error::{Error, Result};

/// Smaller batches wait in their thousands, and a pinned block for each would cost more than one more copy.
const SMALLEST_PACKED_EARLY: usize = 256 << 10;

/// The sizes of recent batches.
#[derive(Default)]
struct Sizes {
    last: Vec<usize>,
    /// Those that the last two had in common.
    steady: Vec<Request>,
    rest: usize,
}

#[derive(Default)]
struct Queued {
    module: Option<Owned>,
    kernels: HashMap<&'static CStr, Handle>,
    scratch: Option<Lease>,
    preloaded: Vec<Owned>,
    /// An event after each recent copy, oldest first.
    copies: VecDeque<Owned>,
}

pub(crate) struct Conveyor {
    gpu: Arc<Gpu>,
    stream: Arc<Owned>,
    pinned: Arc<Pool>,
    device: Arc<Pool>,
    /// How many copies may be unfinished. It bounds the pinned memory when nothing else waits for the GPU.
    ahead: usize,
    sizes: Mutex<Sizes>,
    queued: Mutex<Queued>,
    pub(crate) sent_bytes: AtomicU64,
    pub(crate) copied_bytes: AtomicU64,
}

/// A batch whose work has been queued.
pub(crate) struct Arrival {
    lease: Arc<Lease>,
    sent: Vec<(usize, usize)>,
    made: usize,
}

impl Arrival {
    pub(crate) fn memory(&self, at: At) -> Result<DeviceMemory> {
        let offset = match at {
            At::Sent(nth) => self.sent[nth].0,
            At::Made(offset) => self.made + offset,
            _ => return Err(Error::internal("a result lies outside its batch")),
        };
        Ok(DeviceMemory { lease: Arc::clone(&self.lease), offset })
    }
}

impl Conveyor {
    /// Without an index, the GPU is this thread's current one.
    pub(crate) fn open(index: Option<usize>, ahead: usize) -> Result<Self> {
        let gpu = Gpu::open(index)?;
        let stream = Arc::new(gpu.enter(|gpu| gpu.stream())?);
        let [pinned, device] = [Place::Pinned, Place::Device].map(|place| Pool::new(&gpu, &stream, place));
        let (sizes, queued, sent_bytes, copied_bytes) = Default::default();
        Ok(Self { gpu, stream, pinned, device, ahead, sizes, queued, sent_bytes, copied_bytes })
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        self.gpu.check_process()
    }

    /// Pinned memory for the next batch to be made in, if batches are large and their sizes steady.
    pub(crate) fn offer(&self) -> Result<Option<Offer>> {
        let sizes = self.sizes.lock();
        let (steady, rest) = (sizes.steady.clone(), sizes.rest);
        drop(sizes);
        let is_worthwhile = steady.iter().map(|request| request.len).sum::<usize>() >= SMALLEST_PACKED_EARLY;
        is_worthwhile.then(|| self.gpu.enter(|gpu| Offer::new(&self.pinned, gpu, &steady, rest))).transpose()
    }

    /// Packs a large batch, on the worker that made it. A small one is left for [`pack`](Self::pack).
    pub(crate) fn pack_early(&self, buffers: &[Buffer], offer: Option<&Offer>) -> Result<Option<Parcel>> {
        if buffers.iter().map(Buffer::len).sum::<usize>() < SMALLEST_PACKED_EARLY {
            return Ok(None);
        }
        let (lens, mut sizes) = (buffers.iter().map(Buffer::len).collect::<Vec<_>>(), self.sizes.lock());
        let is_steady = |&(nth, &len): &(usize, &usize)| is_pooled(len) && sizes.last.get(nth) == Some(&len);
        let (steady, rest): (Vec<_>, Vec<_>) = lens.iter().enumerate().partition(is_steady);
        let rest = rest.into_iter().map(|(_, &len)| aligned(len)).sum::<usize>();
        // A kernel's input may have the size of its result, and is asked for first.
        let request = |(nth, &len)| {
            offer.and_then(|offer| offer.places.request_of(&buffers[nth])).unwrap_or(Request { len, nth: 0 })
        };
        let steady = steady.into_iter().map(request).collect();
        *sizes = Sizes { steady, rest: rest + rest / 2, last: lens };
        drop(sizes);
        self.parcel(buffers, offer).map(Some)
    }

    pub(crate) fn pack(&self, buffers: &[Buffer]) -> Result<Parcel> {
        self.parcel(buffers, None)
    }

    fn parcel(&self, buffers: &[Buffer], offer: Option<&Offer>) -> Result<Parcel> {
        let parcel = self.gpu.enter(|gpu| Parcel::new(&self.pinned, gpu, buffers, offer))?;
        self.sent_bytes.fetch_add(parcel.len as u64, Ordering::Relaxed);
        self.copied_bytes.fetch_add(parcel.copied as u64, Ordering::Relaxed);
        Ok(parcel)
    }

    /// # Safety
    /// `to` has room for the parcel until the stream has passed this point.
    unsafe fn copy(&self, gpu: &Current, queued: &mut Queued, parcel: &Parcel, to: u64) -> Result<()> {
        if parcel.len == 0 {
            return Ok(());
        }
        let oldest = (queued.copies.len() > self.ahead).then(|| queued.copies.pop_front()).flatten();
        let event = oldest.map_or_else(|| gpu.event(), |event| gpu.wait(&event).map(|()| event))?;
        // SAFETY: the block is not written again before the event that `mark` records, and the stream is our own.
        unsafe {
            gpu.upload(parcel.lease.start() as *const u8, parcel.len, to, &self.stream)?;
            parcel.lease.mark(gpu)?;
            gpu.record(&event, self.stream.handle)?;
        }
        queued.copies.push_back(event);
        Ok(())
    }

    /// Queues one copy and the kernels. It waits only if too many earlier copies are unfinished.
    pub(crate) fn run(&self, parcel: Parcel, work: &Work) -> Result<Arrival> {
        self.gpu.enter(|gpu| {
            let (queued, made) = (&mut *self.queued.lock(), aligned(parcel.len));
            if queued.scratch.as_ref().map_or(0, Lease::size) < work.scratch_bytes {
                queued.scratch.take().map_or(Ok(()), |outgrown| outgrown.mark(gpu))?;
                queued.scratch = Some(self.device.take(gpu, work.scratch_bytes)?);
            }
            let lease = self.device.take(gpu, made + work.made_bytes)?;
            let (start, scratch) = (lease.start(), queued.scratch.as_ref().map_or(0, Lease::start));
            let address = |&(at, further): &(At, usize)| match at {
                At::Sent(nth) => (start + parcel.parts[nth].0 + further) as u64,
                At::Made(offset) => (start + made + offset + further) as u64,
                At::Scratch(offset) => (scratch + offset + further) as u64,
                At::Plain(number) => number,
            };
            // SAFETY: the lease is large enough, and `mark` keeps it until the work has run. `Work` has sized every
            // result for its kernel.
            let outcome = unsafe {
                self.copy(gpu, queued, &parcel, start as u64).and_then(|()| {
                    work.launches.iter().try_for_each(|launch| {
                        let mut arguments: Vec<_> = launch.arguments.iter().map(address).collect();
                        gpu.launch(queued.kernel(gpu, launch.kernel)?, &mut arguments, &self.stream)
                    })
                })
            };
            outcome.and(lease.mark(gpu))?;
            Ok(Arrival { lease: Arc::new(lease), sent: parcel.parts, made })
        })
    }

    /// Memory for rows that stay as long as the conveyor does, in parts of these sizes.
    pub(crate) fn reserve(&self, what: &str, sizes: &[usize]) -> Result<Vec<u64>> {
        let total = sizes.iter().fold(0_usize, |total, &size| total.saturating_add(aligned(size.max(1))));
        self.gpu.enter(|gpu| {
            let remedy = "leave out preload, or keep fewer or smaller rows";
            let memory = gpu.allocate(Place::Device, total.max(1))?;
            let memory = memory.ok_or_else(|| gpu.shortage(Place::Device, what, total, remedy))?;
            let starts = sizes
                .iter()
                .scan(memory.handle.0, |end, &size| Some(std::mem::replace(end, *end + aligned(size.max(1))) as u64));
            let starts = starts.collect();
            self.queued.lock().preloaded.push(memory);
            Ok(starts)
        })
    }

    /// # Safety
    /// `values` fit at `to`, in memory from [`reserve`](Self::reserve).
    pub(crate) unsafe fn store(&self, values: Buffer, to: u64) -> Result<()> {
        // SAFETY: by the caller.
        self.gpu.enter(|gpu| unsafe {
            self.copy(gpu, &mut self.queued.lock(), &Parcel::new(&self.pinned, gpu, &[values], None)?, to)
        })
    }
}

impl Queued {
    fn kernel(&mut self, gpu: &Current, name: &'static CStr) -> Result<Handle> {
        if let Some(&known) = self.kernels.get(name) {
            return Ok(known);
        }
        let module = self.module.take().map_or_else(|| gpu.kernels(), Ok)?;
        let kernel = gpu.kernel(self.module.insert(module), name)?;
        Ok(*self.kernels.entry(name).or_insert(kernel))
    }
}

impl Drop for Conveyor {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            return;
        }
        let (queued, pinned, device) =
            (std::mem::take(self.queued.get_mut()), self.pinned.clone(), self.device.clone());
        let close = move || {
            device.gpu.enter(|gpu| {
                let finished = gpu.wait_for_stream(&device.stream);
                drop(queued);
                finished.and(pinned.close(gpu)).and(device.close(gpu))
            })
        };
        // If the GPU has failed, its context is lost with all that is in it.
        reaper::later(|| drop(close()));
    }
}
