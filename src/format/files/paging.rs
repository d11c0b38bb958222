//! Telling the kernel how mapped files are about to be read.

use std::sync::{Arc, Weak};

use super::Files;
use crate::base::error::Result;
use crate::base::process::memory_limit;
use crate::base::size;

/// One call holds a lock that every other mapping and unmapping in the process waits for.
const POPULATED_AT_ONCE: usize = 4 << 20;

/// How much data can be expected to stay in the page cache.
pub(crate) fn page_cache_bytes() -> Result<u64> {
    Ok(size::from_env("ARROWFEED_PAGE_CACHE")?.unwrap_or_else(|| memory_limit() / 2))
}

fn advise(start: usize, len: usize, advice: libc::c_int) {
    // SAFETY: these kinds of advice change no content, and a range that is not mapped only gives an error.
    unsafe { libc::madvise(start as *mut libc::c_void, len, advice) };
}

/// Runs `work`, which reads a few scattered pages of `file`, without the kernel reading around each.
pub(crate) fn sparsely<T>(file: &[u8], work: impl FnOnce() -> T) -> T {
    advise(file.as_ptr() as usize, file.len(), libc::MADV_RANDOM);
    let result = work();
    advise(file.as_ptr() as usize, file.len(), libc::MADV_NORMAL);
    result
}

/// Keeps the kernel from reading around page faults, for data whose reads are all issued ahead.
pub(crate) fn read_exactly(files: &Files) -> Result<()> {
    (0..files.len()).try_for_each(|file| {
        files.bytes(file).map(|bytes| advise(bytes.as_ptr() as usize, bytes.len(), libc::MADV_RANDOM))
    })
}

/// Reads and maps all of the files in the background, for as long as `owner` lives.
///
/// It is for data that fits in memory and will all be used. Huge pages make the reads long and spare
/// the TLB, and filling the page table in bulk costs a third of what the faults would.
pub(crate) fn load_in_bulk<T: Send + Sync + 'static>(owner: &Arc<T>, files: fn(&T) -> &Files) {
    if !files(owner).begin_loading() {
        return;
    }
    #[cfg(target_os = "linux")]
    let (huge, populate) = (libc::MADV_HUGEPAGE, libc::MADV_POPULATE_READ);
    #[cfg(not(target_os = "linux"))]
    let (huge, populate) = (libc::MADV_NORMAL, libc::MADV_WILLNEED);
    let (count, weak): (usize, Weak<T>) = (files(owner).len(), Arc::downgrade(owner));
    for bytes in (0..count).filter_map(|file| files(owner).mapped(file)) {
        advise(bytes.as_ptr() as usize, bytes.len(), huge);
    }
    let load = move || {
        (0..count).try_for_each(|file| {
            let bytes = files(&*weak.upgrade()?).bytes(file).ok()?;
            advise(bytes.as_ptr() as usize, bytes.len(), huge);
            let pieces = bytes.chunks(POPULATED_AT_ONCE).take_while(|_| weak.strong_count() > 0);
            pieces.for_each(|piece| advise(piece.as_ptr() as usize, piece.len(), populate));
            Some(())
        })
    };
    // Without the thread, the pages are simply faulted in as they are needed.
    let _ = std::thread::Builder::new().name("arrowfeed-load".into()).spawn(load);
}

/// Starts reading mapped `spans` from storage, widened to multiples of `extent`, sorted and merged.
pub(crate) fn read_ahead(spans: &[&[u8]], extent: usize) {
    /// The kernel cuts a longer request down to the device's read-ahead size.
    const MAX_ADVICE_BYTES: usize = 128 << 10;
    // SAFETY: `sysconf` only reads settings.
    let extent = extent.next_power_of_two().max(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
    let widened = spans.iter().filter(|span| !span.is_empty()).map(|span| {
        let start = span.as_ptr() as usize;
        (start / extent * extent, (start + span.len()).next_multiple_of(extent))
    });
    let mut ranges: Vec<_> = widened.collect();
    ranges.sort_unstable();
    ranges.dedup_by(|next, last| (next.0 <= last.1).then(|| last.1 = last.1.max(next.1)).is_some());
    for (start, end) in ranges {
        (start..end)
            .step_by(MAX_ADVICE_BYTES)
            .for_each(|at| advise(at, MAX_ADVICE_BYTES.min(end - at), libc::MADV_WILLNEED));
    }
}
