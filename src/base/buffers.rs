//! Pooled batch buffers. Fresh memory costs a page fault for every 4 KiB, which is dearer than filling it.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayData;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::ArrowNativeType;
use memmap2::MmapMut;
use parking_lot::Mutex;

use super::process::PerProcess;

/// Below this, the allocator reuses memory well enough by itself.
const SMALLEST_POOLED: usize = 32 << 10;
const SMALLEST_MAPPED: usize = 2 << 20;
const MOST_IDLE_BYTES: usize = 64 << 20;
/// A batch of images may pass that limit alone. This many are kept: all that a loader and its trainer hold at once.
const FEWEST_IDLE: usize = 4;
const LARGEST_POOLED: usize = 256 << 20;

#[derive(Default)]
struct Pool {
    idle: HashMap<usize, Vec<Memory>>,
    idle_bytes: usize,
    /// Addresses of the buffers that Arrow arrays now hold, all through one counted handle.
    lent: HashSet<usize>,
}

static POOL: PerProcess<Mutex<Pool>> = PerProcess::new(Mutex::default);

thread_local! {
    static OFFERED: RefCell<Option<Arc<Places>>> = const { RefCell::new(None) };
}

/// Aligned, initialised bytes.
enum Memory {
    Heap(MutableBuffer),
    /// The allocator would keep large buffers after they are freed, some for each thread that ever made one.
    Mapped(MmapMut),
}

impl Memory {
    fn zeroed(len: usize) -> Self {
        match (len >= SMALLEST_MAPPED).then(|| huge_pages(len)) {
            Some(Ok(map)) => Self::Mapped(map),
            _ => Self::Heap(MutableBuffer::from_len_zeroed(len)),
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(buffer) => buffer.as_slice_mut(),
            Self::Mapped(map) => map,
        }
    }
}

impl Default for Memory {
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

/// Four classes to each power of two waste at most a quarter.
pub(crate) fn size_class(len: usize) -> usize {
    len.next_multiple_of(len.next_power_of_two() / 8)
}

pub(crate) fn is_pooled(len: usize) -> bool {
    len >= SMALLEST_POOLED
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
    /// Each with its offset, and whether it is taken.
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

    fn answer(self: &Arc<Self>, len: usize) -> Pooled {
        let mut given = self.given.lock();
        let asked = Request { len, nth: given.iter().filter(|(earlier, _)| *earlier == len).count() };
        let mut buffer = match self.take(|request| request == asked) {
            Some(place) => Pooled { memory: Memory::default(), len, place: Some((Arc::clone(self), place)) },
            None => Pooled::from_pool(len),
        };
        given.push((len, buffer.bytes().as_ptr() as usize));
        buffer
    }

    /// The request that `buffer` came from, if it was made during the offer.
    pub(crate) fn request_of(&self, buffer: &Buffer) -> Option<Request> {
        let (len, given) = (buffer.len(), self.given.lock());
        let alike = given.iter().filter(|(own, _)| *own == len).enumerate();
        alike.filter(|(_, own)| own.1 == buffer.as_ptr() as usize).map(|(nth, _)| Request { len, nth }).last()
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

/// An aligned buffer with arbitrary, initialised contents, which returns to the pool after use.
pub(crate) struct Pooled {
    memory: Memory,
    len: usize,
    /// Stands for `memory`.
    place: Option<(Arc<Places>, usize)>,
}

impl Pooled {
    pub(crate) fn new(len: usize) -> Self {
        if len < SMALLEST_POOLED {
            return Self { memory: Memory::zeroed(len), len, place: None };
        }
        OFFERED
            .with_borrow(|offered| offered.as_ref().map_or_else(|| Self::from_pool(len), |places| places.answer(len)))
    }

    fn from_pool(len: usize) -> Self {
        let class = size_class(len);
        let mut pool = POOL.get().lock();
        let reused = pool.idle.get_mut(&class).and_then(Vec::pop);
        pool.idle_bytes -= if reused.is_some() { class } else { 0 };
        drop(pool);
        Self { memory: reused.unwrap_or_else(|| Memory::zeroed(class)), len, place: None }
    }

    pub(crate) fn of<T>(count: usize) -> Self {
        Self::new(count * size_of::<T>())
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        match &self.place {
            // SAFETY: by the caller of `Places::new`, and this alone has taken the place.
            Some((places, nth)) => unsafe {
                std::slice::from_raw_parts_mut((places.start + places.all[*nth].1) as *mut u8, self.len)
            },
            None => &mut self.memory.bytes()[..self.len],
        }
    }

    pub(crate) fn values<T: ArrowNativeType>(&mut self) -> &mut [T] {
        // SAFETY: any bits are a valid Arrow number. The memory is aligned for all of them, so none is left out.
        unsafe { self.bytes().align_to_mut().1 }
    }

    pub(crate) fn finish(mut self) -> Buffer {
        if let (false, Memory::Heap(small)) = (is_pooled(self.len), &mut self.memory) {
            return std::mem::take(small).into();
        }
        let (start, len) = (NonNull::from(self.bytes()).cast::<u8>(), self.len);
        if self.place.is_none() {
            POOL.get().lock().lent.insert(start.as_ptr() as usize);
        }
        // SAFETY: the owner keeps the `len` bytes at `start` alive, and moving it does not move them.
        unsafe { Buffer::from_custom_allocation(start, len, Arc::new(self)) }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some((places, nth)) = &self.place {
            return places.all[*nth].2.store(false, Ordering::Release);
        }
        if self.len < SMALLEST_POOLED {
            return;
        }
        let (mut memory, class) = (std::mem::take(&mut self.memory), size_class(self.len));
        let mut pool = POOL.get().lock();
        pool.lent.remove(&(memory.bytes().as_ptr() as usize));
        if class > LARGEST_POOLED {
            return;
        }
        let has_room = |pool: &Pool| pool.idle_bytes + class <= MOST_IDLE_BYTES.max(FEWEST_IDLE * class);
        // Sizes that are no longer asked for must not keep the ones that are out of the pool.
        if !has_room(&pool) {
            pool.idle.retain(|&size, _| size == class);
            pool.idle_bytes = class * pool.idle.get(&class).map_or(0, Vec::len);
        }
        if has_room(&pool) {
            pool.idle_bytes += class;
            pool.idle.entry(class).or_default().push(memory);
        }
    }
}

/// For data that comes in from another language. Memory of the pool that comes back so has handles that no count
/// shows, so it must be copied before anybody may write to it.
pub fn mark_shared(data: &ArrayData) {
    for buffer in data.buffers() {
        POOL.get().lock().lent.remove(&(buffer.data_ptr().as_ptr() as usize));
    }
    data.child_data().iter().for_each(mark_shared);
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
