//! Telling the kernel how mapped files are about to be read.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Files;
use crate::base::error::Result;
use crate::base::io_threads::{DISK_THREADS, on_threads};
use crate::base::process::{memory_limit, thread_time};
use crate::base::size;

/// Work in the background hears of its end after this many bytes.
const STEP_BYTES: usize = 4 << 20;

#[cfg(target_os = "linux")]
use libc::{MADV_HUGEPAGE as HUGE, MADV_NOHUGEPAGE as NOT_HUGE};
#[cfg(not(target_os = "linux"))]
use libc::{MADV_NORMAL as HUGE, MADV_RANDOM as NOT_HUGE};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// How much data can be expected to stay in the page cache.
pub(crate) fn page_cache_bytes() -> Result<u64> {
    Ok(size::from_env("ARROWFEED_PAGE_CACHE")?.unwrap_or_else(|| memory_limit() / 2))
}

fn advise(start: usize, len: usize, advice: libc::c_int) {
    // SAFETY: these kinds of advice change no content, and a range that is not mapped only gives an error.
    unsafe { libc::madvise(start as *mut libc::c_void, len, advice) };
}

/// Reads and maps `bytes`. A fault maps the 64 KiB around it, in a quarter of the time that `MADV_POPULATE_READ` takes.
fn fault_in(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(64 << 10).chain(bytes.last()).fold(0, |all, byte| all ^ byte));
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
    advise_all(files, &[libc::MADV_RANDOM, NOT_HUGE])
}

fn advise_all(files: &Files, advice: &[libc::c_int]) -> Result<()> {
    (0..files.len()).try_for_each(|file| {
        let bytes = files.bytes(file)?;
        advice.iter().for_each(|&advice| advise(bytes.as_ptr() as usize, bytes.len(), advice));
        Ok(())
    })
}

/// Reads and maps all of the files in the background, for as long as `owner` lives.
///
/// It is for data that fits in memory and will all be used. Huge pages make the reads long.
pub(crate) fn load_in_bulk<T: Send + Sync + 'static>(owner: &Arc<T>, files: fn(&T) -> &Files) {
    if !files(owner).begin_loading() {
        return;
    }
    for bytes in (0..files(owner).len()).filter_map(|file| files(owner).mapped(file)) {
        advise(bytes.as_ptr() as usize, bytes.len(), HUGE);
    }
    load_and_then(owner, files, |_| Some(()));
}

/// Loads all of the files on a new thread, and shows `then` each piece, while that gives `Some` and `owner` lives.
fn load_and_then<T: Send + Sync + 'static>(
    owner: &Arc<T>,
    files: fn(&T) -> &Files,
    mut then: impl FnMut(&[u8]) -> Option<()> + Send + 'static,
) {
    let (count, weak): (usize, Weak<T>) = (files(owner).len(), Arc::downgrade(owner));
    let load = move || {
        (0..count).try_for_each(|file| {
            let bytes = files(&*weak.upgrade()?).bytes(file).ok()?;
            advise(bytes.as_ptr() as usize, bytes.len(), HUGE);
            for piece in bytes.chunks(STEP_BYTES).take_while(|_| weak.strong_count() > 0) {
                fault_in(piece);
                then(piece)?;
            }
            Some(())
        })
    };
    // Without the thread, the pages are simply faulted in as they are needed.
    let _ = std::thread::Builder::new().name("arrowfeed-load".into()).spawn(load);
}

/// Moves files that are in the page cache into huge pages, in the background, for as long as `owner` lives.
///
/// A shuffled row of a file in small pages costs a miss of the TLB, which takes as long as copying it. A kernel or a
/// file system that cannot do this refuses.
pub(crate) fn collapse_into_huge_pages<T: Send + Sync + 'static>(owner: &Arc<T>, files: fn(&T) -> &Files) {
    /// Linux has it from 6.1, and other systems know no such number.
    const MADV_COLLAPSE: libc::c_int = 25;
    /// A step usually takes a quarter of this. Where free pages are scattered, or a host has taken them back, it takes
    /// so long that many epochs would not make up for it.
    const MAX_TIME_PER_STEP: Duration = Duration::from_millis(1);
    const HEAD_START: Duration = Duration::from_millis(30);
    if cfg!(target_os = "linux") && files(owner).begin_collapsing() {
        let mut time_left = HEAD_START;
        load_and_then(owner, files, move |piece| {
            let began = thread_time();
            advise(piece.as_ptr() as usize, piece.len(), MADV_COLLAPSE);
            time_left = (time_left + MAX_TIME_PER_STEP).checked_sub(thread_time() - began)?;
            Some(())
        });
    }
}

/// The addresses of `spans`, widened to multiples of `extent`, sorted and merged.
fn merged(spans: &[&[u8]], extent: usize) -> Vec<Range<usize>> {
    // SAFETY: `sysconf` only reads settings.
    let extent = extent.next_power_of_two().max(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
    let widened = spans.iter().filter(|span| !span.is_empty()).map(|span| {
        let start = span.as_ptr() as usize;
        start / extent * extent..(start + span.len()).next_multiple_of(extent)
    });
    let mut ranges: Vec<_> = widened.collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| (next.start <= last.end).then(|| last.end = last.end.max(next.end)).is_some());
    ranges
}

fn start_reading(ranges: &[Range<usize>]) {
    /// The kernel cuts a longer request down to the device's read-ahead size.
    const MAX_ADVICE_BYTES: usize = 128 << 10;
    for &Range { start, end } in ranges {
        (start..end)
            .step_by(MAX_ADVICE_BYTES)
            .for_each(|at| advise(at, MAX_ADVICE_BYTES.min(end - at), libc::MADV_WILLNEED));
    }
}

/// Starts reading mapped `spans` from storage, widened to multiples of `extent`.
pub(crate) fn read_ahead(spans: &[&[u8]], extent: usize) {
    /// Starting a read takes 5 to 10 µs, and starting a thread 50.
    const MIN_READS_PER_THREAD: usize = 32;
    let ranges = merged(spans, extent);
    let shares = ranges.chunks(ranges.len().div_ceil(DISK_THREADS).max(MIN_READS_PER_THREAD));
    // Without threads, the pages are simply faulted in as they are needed.
    let _ = on_threads(DISK_THREADS, shares.collect(), |ranges| {
        start_reading(ranges);
        Ok(())
    });
}

/// Addresses of mapped files that are in memory. The files must stay mapped while it lives.
#[derive(Default)]
pub(crate) struct Loaded {
    ranges: Vec<Range<usize>>,
    is_evicted: bool,
}

impl Loaded {
    /// Has the pages freed when this is dropped, unless another process has them mapped.
    ///
    /// The next ones then take their place. Otherwise the kernel would search for pages to free, and break up huge ones.
    pub(crate) fn evicted_after_use(mut self, is_evicted: bool) -> Self {
        self.is_evicted = is_evicted;
        self
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        for range in self.ranges.iter().filter(|_| self.is_evicted) {
            // The huge pages at the ends are shared with the neighbours.
            let start = range.start.next_multiple_of(HUGE_PAGE_BYTES);
            advise(start, (range.end / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES).saturating_sub(start), libc::MADV_PAGEOUT);
        }
    }
}

/// Waits until mapped `spans` are in memory.
///
/// The kernel reads long ones by itself, in huge pages, at a tenth of the processor time that advice takes.
pub(super) fn load(spans: &[&[u8]]) -> Loaded {
    /// A longer span is a whole chunk of which little is wanted, and would push the rest out of the page cache.
    const MAX_SPAN_BYTES: usize = 256 << 20;
    let spans: Vec<_> = spans.iter().copied().filter(|span| span.len() <= MAX_SPAN_BYTES).collect();
    let (long, short): (Vec<_>, Vec<_>) = merged(&spans, 0).into_iter().partition(|range| range.len() >= STEP_BYTES);
    start_reading(&short);
    let ranges = [long, short].concat();
    spans.into_iter().for_each(fault_in);
    Loaded { ranges, is_evicted: false }
}

/// For files that will be read in order. If most of their bytes will be, a page fault reads megabytes ahead.
pub(crate) fn read_in_order(files: &Files, is_most: bool) -> Result<()> {
    advise_all(files, if is_most { &[libc::MADV_NORMAL, HUGE] } else { &[libc::MADV_NORMAL] })
}
