//! A temporary file on the cache's disk, which counts against its limit.
//!
//! The file has no name, so the system frees it however its process ends. A sparse file in a draft holds its place in
//! the budget.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::Buffer;
use memmap2::{Mmap, MmapMut};
use parking_lot::Mutex;

use super::{Cache, Claim, Draft, Fingerprint, budget};
use crate::base::buffers::huge_pages;
use crate::base::error::{Error, InFile, Result};
use crate::base::process::generation;

/// Reads and writes that bypass the page cache must start and end at a block of the disk, in the file and in memory.
const SPILL_ALIGNMENT: usize = 4096;

pub(crate) struct SpillFile {
    cache: Cache,
    len: Mutex<u64>,
    /// `None` only while this is dropped.
    open: Option<Open>,
    /// The process that made it.
    generation: u64,
}

struct Open {
    file: File,
    placeholder: File,
    _draft: Draft,
}

impl SpillFile {
    pub(crate) fn new() -> Result<Self> {
        let cache = Cache::from_env()?;
        let Claim::Build(draft) = cache.claim(Fingerprint::unique())? else {
            return Err(Error::internal("a new name is taken"));
        };
        let create = || {
            Ok::<_, io::Error>((tempfile::tempfile_in(draft.folder())?, File::create(draft.folder().join("spill"))?))
        };
        let (file, placeholder) = create().in_file(draft.folder())?;
        Ok(Self {
            cache,
            len: Mutex::new(0),
            open: Some(Open { file, placeholder, _draft: draft }),
            generation: generation(),
        })
    }

    /// For bytes that are read once, much later, and would only push others out of the page cache. They are then
    /// written from a [`SpillBlock`]. A file system that refuses works all the same.
    pub(crate) fn bypassing_page_cache(self) -> Self {
        #[cfg(target_os = "linux")]
        if let Some(Open { file, .. }) = &self.open {
            // SAFETY: the call only sets a flag of a descriptor that is open.
            unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_SETFL, libc::O_DIRECT) };
        }
        self
    }

    fn open(&self) -> Result<&Open> {
        self.open.as_ref().ok_or_else(|| Error::internal("a temporary file was lost"))
    }

    /// Writes `bytes` after all that came before, and tells where. Many threads may do so at once.
    pub(crate) fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let (Open { file, placeholder, .. }, mut len) = (self.open()?, self.len.lock());
        let place = *len..*len + bytes.len() as u64;
        budget::spend(&self.cache, bytes.len() as u64)?;
        placeholder.set_len(place.end).in_file(self.cache.root())?;
        *len = place.end;
        drop(len);
        file.write_all_at(bytes, place.start).in_file(self.cache.root()).map(|()| place)
    }

    pub(crate) fn read(&self, start: u64, out: &mut [u8]) -> Result<()> {
        self.open()?.file.read_exact_at(out, start).in_file(self.cache.root())
    }

    /// All that was written, mapped.
    pub(crate) fn into_buffer(self) -> Result<Buffer> {
        // SAFETY: no other process can open the file, and nothing more is written to it.
        let map = unsafe { Mmap::map(&self.open()?.file) }.in_file(self.cache.root())?;
        let (start, len) = (NonNull::from(&*map).cast(), map.len());
        // SAFETY: the owner keeps the `len` bytes at `start` mapped.
        Ok(unsafe { Buffer::from_custom_allocation(start, len, Arc::new(AssertUnwindSafe((map, self)))) })
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        match self.open.take() {
            // Freeing gigabytes takes a second. Closing would not free them while a forked child has the descriptor.
            Some(Open { file, .. }) if self.generation == generation() => {
                let _ = std::thread::Builder::new().name("arrowfeed-free".into()).spawn(move || file.set_len(0));
            }
            of_the_parent => std::mem::forget(of_the_parent),
        }
    }
}

/// Aligned bytes on their way to a [`SpillFile`].
pub(crate) struct SpillBlock {
    memory: MmapMut,
    len: usize,
}

impl SpillBlock {
    pub(crate) fn with_capacity(bytes: usize) -> Result<Self> {
        Ok(Self { memory: huge_pages(bytes.next_multiple_of(SPILL_ALIGNMENT))?, len: 0 })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory[..self.len]
    }

    /// Pads it, so that what comes next can be read by itself.
    pub(crate) fn align(&mut self) {
        self.len = self.len.next_multiple_of(SPILL_ALIGNMENT);
    }

    pub(crate) fn clear(&mut self) {
        self.len = 0;
    }
}

impl Write for SpillBlock {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.len + bytes.len();
        if end > self.memory.len() {
            let mut larger = huge_pages(end.next_power_of_two())?;
            larger[..self.len].copy_from_slice(self.bytes());
            self.memory = larger;
        }
        self.memory[self.len..end].copy_from_slice(bytes);
        self.len = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
