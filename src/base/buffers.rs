//! Pooled batch buffers. Fresh memory costs a page fault for every 4 KiB, which is dearer than filling it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayData;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::ArrowNativeType;
use memmap2::MmapMut;
use parking_lot::Mutex;

use super::error::{Error, Result};
use super::hash::keyed;
use super::memory;
use super::process::PerProcess;
use super::striped::{Striped, local_stripe};

/// Below this, the allocator reuses memory well enough by itself.
const MIN_POOLED_BYTES: usize = 32 << 10;
/// A larger buffer is so seldom made twice that keeping it would only hold memory.
const MAX_POOLED_BYTES: usize = 256 << 20;
/// A smaller buffer cannot fill a huge page, and comes from the allocator.
const MIN_MAPPED_BYTES: usize = 2 << 20;
/// As much as a loader prefetches by default, so that one epoch's buffers serve the next.
const MAX_IDLE_BYTES: usize = 64 << 20;
/// A batch of images may pass that limit alone. This many are kept: all that a loader and its trainer hold at once.
const MIN_IDLE_BUFFERS: usize = 4;
const CLASSES: usize = class_index(MAX_POOLED_BYTES) + 1;

/// Four classes to each power of two waste at most a quarter.
pub(crate) fn size_class(len: usize) -> usize {
    len.next_multiple_of(len.next_power_of_two() / 8)
}

/// Numbers the pooled size classes from 0. The two bits after a class's highest tell which of the four it is.
const fn class_index(class: usize) -> usize {
    4 * (class / MIN_POOLED_BYTES).ilog2() as usize + (class >> (class.ilog2() - 2)) % 4
}

pub(crate) fn is_pooled(len: usize) -> bool {
    len >= MIN_POOLED_BYTES
}

/// The idle buffers of one size class. Each waits in the stripe of the thread that last filled it.
#[derive(Default)]
struct FreeList {
    stripes: Striped<Mutex<Vec<Allocation>>>,
    /// A bit for each stripe that has a buffer. It changes only under that stripe's lock.
    occupied: AtomicU32,
}

impl FreeList {
    /// A buffer of `stripe`, which may still be in the processor's cache, else one of the next stripe that has any.
    fn pop(&self, stripe: usize) -> Option<Allocation> {
        loop {
            let occupied = self.occupied.load(Ordering::Relaxed);
            if occupied == 0 {
                return None;
            }
            let nearest = (stripe as u32 + occupied.rotate_right(stripe as u32).trailing_zeros()) % u32::BITS;
            let mut idle = self.stripes.get(nearest as usize).lock();
            if idle.len() == 1 {
                self.occupied.fetch_and(!(1 << nearest), Ordering::Relaxed);
            }
            if let Some(buffer) = idle.pop() {
                return Some(buffer);
            }
        }
    }

    fn push(&self, stripe: usize, buffer: Allocation) {
        let mut idle = self.stripes.get(stripe).lock();
        if idle.is_empty() {
            self.occupied.fetch_or(1 << stripe, Ordering::Relaxed);
        }
        idle.push(buffer);
    }
}

struct BufferPool {
    idle: [OnceLock<FreeList>; CLASSES],
    idle_bytes: AtomicUsize,
    /// Addresses of the buffers that Arrow arrays now hold, all through one counted handle. A hash picks the stripe.
    lent: Striped<Mutex<HashSet<usize>>>,
}

static POOL: PerProcess<BufferPool> = PerProcess::new(BufferPool::new);

impl BufferPool {
    fn new() -> Self {
        Self { idle: [const { OnceLock::new() }; CLASSES], idle_bytes: AtomicUsize::new(0), lent: Striped::default() }
    }

    fn pop(&self, index: usize, stripe: usize) -> Option<Allocation> {
        let mut buffer = self.idle[index].get()?.pop(stripe)?;
        self.idle_bytes.fetch_sub(buffer.bytes().len(), Ordering::Relaxed);
        Some(buffer)
    }

    /// A buffer of at least `len` bytes, which is a pooled size.
    fn take(&self, len: usize, stripe: usize) -> Result<Allocation> {
        if len > MAX_POOLED_BYTES {
            return Allocation::zeroed(len);
        }
        let class = size_class(len);
        self.pop(class_index(class), stripe).map_or_else(|| Allocation::zeroed(class), Ok)
    }

    fn give_back(&self, mut buffer: Allocation, stripe: usize) {
        let class = buffer.bytes().len();
        if class > MAX_POOLED_BYTES {
            return;
        }
        let max_bytes = MAX_IDLE_BYTES.max(MIN_IDLE_BUFFERS * class);
        let has_room = || self.idle_bytes.load(Ordering::Relaxed) + class <= max_bytes;
        // Sizes that are no longer asked for must not keep the ones that are out of the pool.
        if !has_room() {
            for other in (0..CLASSES).filter(|&other| other != class_index(class)) {
                while self.pop(other, stripe).is_some() {}
            }
        }
        if has_room() {
            self.idle_bytes.fetch_add(class, Ordering::Relaxed);
            self.idle[class_index(class)].get_or_init(FreeList::default).push(stripe, buffer);
        }
    }

    /// The set that `address` is in while its buffer is lent.
    fn lent(&self, address: usize) -> parking_lot::MutexGuard<'_, HashSet<usize>> {
        self.lent.get(keyed(0, address as u64) as usize).lock()
    }
}

thread_local! {
    static OFFERED: RefCell<Option<Arc<Places>>> = const { RefCell::new(None) };
    static ASKED_BYTES: Cell<u64> = const { Cell::new(0) };
}

/// The size of all the buffers that this thread has asked for.
pub(crate) fn asked_bytes() -> u64 {
    ASKED_BYTES.get()
}

/// Aligned, initialised bytes.
enum Allocation {
    Heap(MutableBuffer),
    /// The allocator would keep large buffers after they are freed, some for each thread that ever made one.
    Mapped(MmapMut),
}

impl Allocation {
    fn zeroed(len: usize) -> Result<Self> {
        memory::check(len as u64, "one column of a batch", "use smaller batches or rows")?;
        match (len >= MIN_MAPPED_BYTES).then(|| huge_pages(len)) {
            Some(Ok(map)) => Ok(Self::Mapped(map)),
            _ => MutableBuffer::try_from_len_zeroed(len).map(Self::Heap).map_err(|_| Error::out_of_memory()),
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(buffer) => buffer.as_slice_mut(),
            Self::Mapped(map) => map,
        }
    }
}

impl Default for Allocation {
    fn default() -> Self {
        Self::Heap(MutableBuffer::default())
    }
}

/// Zeroed memory, in huge pages as far as the kernel has them. Those take a 512th of the faults.
pub(crate) fn huge_pages(len: usize) -> std::io::Result<MmapMut> {
    let map = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

/// The `nth` pooled buffer of this size that is asked for while a batch is made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Request {
    pub(crate) len: usize,
    pub(crate) nth: usize,
}

/// Places in other memory, each of which answers one request in the pool's stead.
pub(crate) struct Places {
    _owner: AssertUnwindSafe<Arc<dyn Any + Send + Sync>>,
    start: usize,
    /// For each place, the request that it answers, its offset, and whether it is taken.
    all: Vec<(Request, usize, AtomicBool)>,
    /// The size and the address of each buffer so far.
    given: AssertUnwindSafe<Mutex<Vec<(usize, usize)>>>,
}

impl Places {
    /// # Safety
    /// At their offsets from the address `start`, the places are disjoint, aligned and initialised, and `owner` keeps
    /// them for this alone.
    pub(crate) unsafe fn new(owner: Arc<dyn Any + Send + Sync>, start: usize, all: Vec<(Request, usize)>) -> Self {
        let all = all.into_iter().map(|(request, offset)| (request, offset, AtomicBool::new(false))).collect();
        Self { _owner: AssertUnwindSafe(owner), start, all, given: AssertUnwindSafe(Mutex::default()) }
    }

    /// Offers the places to whatever `work` allocates on this thread.
    pub(crate) fn offer<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Places>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                OFFERED.set(self.0.take());
            }
        }
        let _outer = Restore(OFFERED.replace(Some(Arc::clone(self))));
        work()
    }

    fn take(&self, fits: impl Fn(Request) -> bool) -> Option<usize> {
        self.all.iter().position(|(request, _, is_taken)| fits(*request) && !is_taken.swap(true, Ordering::Acquire))
    }

    fn answer(self: &Arc<Self>, len: usize) -> Result<Pooled> {
        let mut given = self.given.lock();
        let asked = Request { len, nth: given.iter().filter(|(earlier, _)| *earlier == len).count() };
        let mut buffer = match self.take(|request| request == asked) {
            Some(place) => {
                Pooled { memory: Allocation::default(), len, origin: BufferOrigin::Place(Arc::clone(self), place) }
            }
            None => Pooled::from_pool(len)?,
        };
        given.push((len, buffer.bytes().as_ptr() as usize));
        Ok(buffer)
    }

    /// The request that `buffer` came from, if it was made during the offer.
    pub(crate) fn request_of(&self, buffer: &Buffer) -> Option<Request> {
        let len = buffer.len();
        let given = self.given.lock();
        let addresses = given.iter().filter(|(size, _)| *size == len).map(|&(_, address)| address).enumerate();
        addresses
            .filter(|&(_, address)| address == buffer.as_ptr() as usize)
            .map(|(nth, _)| Request { len, nth })
            .last()
    }

    /// Takes a free place of this size for good, and gives its offset.
    pub(crate) fn reserve(&self, len: usize) -> Option<usize> {
        self.take(|request| request.len == len).map(|place| self.all[place].1)
    }

    /// The offset of the place that `buffer` starts in, if it does.
    pub(crate) fn holding(&self, buffer: &Buffer) -> Option<usize> {
        self.all.iter().map(|&(_, offset, _)| offset).find(|offset| self.start + offset == buffer.as_ptr() as usize)
    }
}

/// Where the bytes of a [`Pooled`] come from, and go back to.
enum BufferOrigin {
    Allocator,
    /// The pool, and the stripe of the thread that took them.
    Pool(usize),
    /// The place with this index, which stands for the buffer's own memory.
    Place(Arc<Places>, usize),
}

/// An aligned buffer with arbitrary, initialised contents, which returns to the pool after use.
pub(crate) struct Pooled {
    memory: Allocation,
    len: usize,
    origin: BufferOrigin,
}

impl Pooled {
    /// Fails if the memory cannot be had.
    pub(crate) fn new(len: usize) -> Result<Self> {
        ASKED_BYTES.set(ASKED_BYTES.get().wrapping_add(len as u64));
        if !is_pooled(len) {
            return Ok(Self { memory: Allocation::zeroed(len)?, len, origin: BufferOrigin::Allocator });
        }
        OFFERED
            .with_borrow(|offered| offered.as_ref().map_or_else(|| Self::from_pool(len), |places| places.answer(len)))
    }

    fn from_pool(len: usize) -> Result<Self> {
        let stripe = local_stripe();
        Ok(Self { memory: POOL.get().take(len, stripe)?, len, origin: BufferOrigin::Pool(stripe) })
    }

    /// Room for `count` values.
    pub(crate) fn of<T>(count: usize) -> Result<Self> {
        Self::new(count.saturating_mul(size_of::<T>()))
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        match &self.origin {
            // SAFETY: by the caller of `Places::new`, and this alone has taken the place.
            BufferOrigin::Place(places, nth) => unsafe {
                std::slice::from_raw_parts_mut((places.start + places.all[*nth].1) as *mut u8, self.len)
            },
            BufferOrigin::Allocator | BufferOrigin::Pool(_) => &mut self.memory.bytes()[..self.len],
        }
    }

    pub(crate) fn values<T: ArrowNativeType>(&mut self) -> &mut [T] {
        // SAFETY: any bits are a valid Arrow number. The memory is aligned for all of them, so none is left out.
        unsafe { self.bytes().align_to_mut().1 }
    }

    pub(crate) fn finish(mut self) -> Buffer {
        if let (BufferOrigin::Allocator, Allocation::Heap(small)) = (&self.origin, &mut self.memory) {
            return std::mem::take(small).into();
        }
        let start = NonNull::from(self.bytes()).cast::<u8>();
        if let BufferOrigin::Pool(_) = self.origin {
            let address = start.as_ptr() as usize;
            POOL.get().lent(address).insert(address);
        }
        // SAFETY: the owner keeps the `len` bytes at `start` alive, and moving it does not move them.
        unsafe { Buffer::from_custom_allocation(start, self.len, Arc::new(self)) }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        match &self.origin {
            BufferOrigin::Allocator => {}
            BufferOrigin::Place(places, nth) => places.all[*nth].2.store(false, Ordering::Release),
            BufferOrigin::Pool(stripe) => {
                let address = self.memory.bytes().as_ptr() as usize;
                POOL.get().lent(address).remove(&address);
                POOL.get().give_back(std::mem::take(&mut self.memory), *stripe);
            }
        }
    }
}

/// For data that comes in from another language. Memory of the pool that comes back so has handles that no count
/// shows, so it must be copied before anybody may write to it.
pub fn mark_shared(data: &ArrayData) {
    for buffer in data.buffers() {
        let address = buffer.data_ptr().as_ptr() as usize;
        POOL.get().lent(address).remove(&address);
    }
    data.child_data().iter().for_each(mark_shared);
}

/// The bytes of `buffer` in memory that nothing else can see, so that the holder may write to it.
pub(crate) fn exclusive(buffer: Buffer) -> Result<Buffer> {
    let address = buffer.data_ptr().as_ptr() as usize;
    let may_be_lent = is_pooled(buffer.capacity()) && buffer.strong_count() == 1;
    if may_be_lent && POOL.get().lent(address).contains(&address) {
        return Ok(buffer);
    }
    buffer.into_mutable().map(Buffer::from).or_else(|shared| {
        let mut copy = Pooled::new(shared.len())?;
        copy.bytes().copy_from_slice(&shared);
        Ok(copy.finish())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(buffer: &mut Allocation) -> usize {
        buffer.bytes().as_ptr() as usize
    }

    #[test]
    fn size_classes_are_numbered_without_gaps() {
        let mut class = MIN_POOLED_BYTES;
        for index in 0..CLASSES {
            assert_eq!(class_index(class), index);
            class = size_class(class + 1);
        }
        assert!(class > MAX_POOLED_BYTES);
    }

    #[test]
    fn a_thread_gets_its_own_idle_buffer_first_and_then_any_other() {
        let pool = BufferPool::new();
        let mut addresses = Vec::new();
        for (stripe, mut buffer) in [2, 9].map(|stripe| (stripe, pool.take(40_000, stripe).unwrap())) {
            addresses.push(address(&mut buffer));
            pool.give_back(buffer, stripe);
        }
        let mut taken = [9, 9].map(|stripe| pool.take(39_000, stripe).unwrap());
        assert_eq!(taken.each_mut().map(address), [addresses[1], addresses[0]]);
        assert_eq!(pool.idle_bytes.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn idle_bytes_are_bounded_and_a_new_size_displaces_the_old() {
        let pool = BufferPool::new();
        for (class, idle_bytes) in [(4 << 20, MAX_IDLE_BYTES), (20 << 20, MIN_IDLE_BUFFERS * (20 << 20))] {
            let buffers: Vec<_> = (0..20).map(|_| pool.take(class, 0).unwrap()).collect();
            buffers.into_iter().for_each(|buffer| pool.give_back(buffer, 0));
            assert_eq!(pool.idle_bytes.load(Ordering::Relaxed), idle_bytes);
        }
        assert!(pool.pop(class_index(4 << 20), 0).is_none());
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for count in [1 << 50, usize::MAX / 2] {
            assert!(Pooled::of::<u64>(count).is_err_and(|error| error.to_string().contains("not enough memory")));
        }
    }

    #[test]
    fn only_a_buffer_with_another_holder_is_copied() {
        let buffer = Pooled::new(MIN_POOLED_BYTES).unwrap().finish();
        let start = buffer.as_ptr();
        assert_ne!(exclusive(buffer.clone()).unwrap().as_ptr(), start);
        assert_eq!(exclusive(buffer).unwrap().as_ptr(), start);
    }
}
