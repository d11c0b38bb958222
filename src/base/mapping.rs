//! Mappings of files that others may cut. Reading past the new end gives zeros and sets a flag, instead of `SIGBUS`.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use memmap2::Mmap;
use parking_lot::RwLock;

use super::process::PerProcess;
use super::striped::Striped;

/// Linux allows a process 65,530 mappings.
const MAX_MAPPINGS: usize = 1 << 16;

/// One mapping, in a form that a signal handler can read. A free slot has no flag.
struct MappingSlot {
    has_faulted: AtomicPtr<AtomicBool>,
    start: AtomicUsize,
    end: AtomicUsize,
}

static SLOTS: [MappingSlot; MAX_MAPPINGS] = [const {
    MappingSlot { has_faulted: AtomicPtr::new(null_mut()), start: AtomicUsize::new(0), end: AtomicUsize::new(0) }
}; MAX_MAPPINGS];
static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
static FAULTS: AtomicU64 = AtomicU64::new(0);
static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);
/// The handler that ours replaced, until a signal has been passed on to it.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(null_mut());

/// The end of each mapping by its start, for lookups that are too frequent to go through all slots. Every stripe has
/// all mappings, so that readers share no lock.
static BY_ADDRESS: PerProcess<Striped<RwLock<BTreeMap<usize, usize>>>> = PerProcess::new(|| {
    let ranges = SLOTS.iter().map(|slot| (slot.start.load(SeqCst), slot.end.load(SeqCst)));
    let ends: BTreeMap<_, _> = ranges.filter(|(_, end)| *end > 0).collect();
    let copies = Striped::<RwLock<BTreeMap<_, _>>>::default();
    copies.iter().for_each(|copy| copy.write().clone_from(&ends));
    copies
});

pub(crate) struct GuardedMap {
    map: Mmap,
    slot: &'static MappingSlot,
    _has_faulted: Arc<AtomicBool>,
}

impl GuardedMap {
    /// Whatever was read from the mapping is void once `has_faulted` is set.
    pub(crate) fn new(file: &File, has_faulted: Arc<AtomicBool>) -> std::io::Result<Self> {
        install_handler();
        // SAFETY: readers check every offset that they take from the bytes, and callers discard what was read from a
        // file that has changed.
        let map = unsafe { Mmap::map(file) }?;
        let flag = Arc::as_ptr(&has_faulted).cast_mut();
        let mut candidates = (0..MAX_MAPPINGS).map(|_| &SLOTS[NEXT_SLOT.fetch_add(1, Relaxed) % MAX_MAPPINGS]);
        let slot = candidates.find(|slot| slot.has_faulted.compare_exchange(null_mut(), flag, SeqCst, SeqCst).is_ok());
        let slot = slot.ok_or(std::io::ErrorKind::OutOfMemory)?;
        let start = map.as_ptr() as usize;
        slot.start.store(start, SeqCst);
        slot.end.store(start + map.len(), SeqCst);
        BY_ADDRESS.get().iter().for_each(|ends| _ = ends.write().insert(start, start + map.len()));
        Ok(Self { map, slot, _has_faulted: has_faulted })
    }
}

impl Deref for GuardedMap {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for GuardedMap {
    fn drop(&mut self) {
        self.slot.end.store(0, SeqCst);
        BY_ADDRESS.get().iter().for_each(|ends| _ = ends.write().remove(&(self.map.as_ptr() as usize)));
        self.slot.has_faulted.store(null_mut(), SeqCst);
    }
}

pub(crate) fn is_guarded(address: *const u8) -> bool {
    let address = address as usize;
    BY_ADDRESS.get().local().read().range(..=address).next_back().is_some_and(|(_, &end)| address < end)
}

/// A number that grows whenever zeros stand in for a part of any file.
pub(crate) fn fault_count() -> u64 {
    FAULTS.load(SeqCst)
}

/// Puts our handler first. Others take that place at times, such as `faulthandler` and the workers of PyTorch.
pub(crate) fn install_handler() {
    let ours = on_bus_error as *const () as libc::sighandler_t;
    // SAFETY: `sigaction` is plain data, and the handler calls only functions that are safe in one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, std::ptr::null(), &raw mut current);
        if current.sa_sigaction == ours {
            return;
        }
        PAGE_BYTES.store(libc::sysconf(libc::_SC_PAGESIZE) as usize, SeqCst);
        // Never freed, as a handler on another thread may be reading the last one.
        PREVIOUS.store(Box::into_raw(Box::new(current)), SeqCst);
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(libc::SIGBUS, &raw const action, null_mut());
    }
}

extern "C" fn on_bus_error(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`. The faulting thread is reading the mapping, so its slot and its flag
    // are alive, and only pages of that mapping are replaced.
    unsafe {
        let is_fault = (*info).si_code > 0;
        let address = (*info).si_addr() as usize;
        let holds_address = |slot: &&MappingSlot| address < slot.end.load(SeqCst) && slot.start.load(SeqCst) <= address;
        if is_fault && let Some(slot) = SLOTS.iter().find(holds_address) {
            (*slot.has_faulted.load(SeqCst)).store(true, SeqCst);
            FAULTS.fetch_add(1, SeqCst);
            let first = address - address % PAGE_BYTES.load(SeqCst);
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let len = slot.end.load(SeqCst) - first;
            if libc::mmap(first as _, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                return;
            }
        }
        // A foreign fault recurs under the earlier handler. If that passes it back to ours, the default ends it.
        match PREVIOUS.swap(null_mut(), SeqCst).as_ref() {
            Some(previous) => _ = libc::sigaction(signal, previous, null_mut()),
            None => _ = libc::signal(signal, libc::SIG_DFL),
        }
        if !is_fault {
            libc::raise(signal);
        }
    }
}
