//! Reading through a file while it is indexed, wherever it lies. No length is believed until it fits the file.

use arrow::buffer::Buffer;

use super::damaged;
use crate::base::error::Result;
use crate::base::interrupt::{check_cancelled, poll};
use crate::base::{notice, size};
use crate::format::files::Files;

/// Shared among the remote files that are indexed at a time.
const REMOTE_BYTES: u64 = 128 << 20;
/// One read of an unmapped file then serves several headers, and brings little of a large record.
const LOCAL_BYTES: u64 = 16 << 10;
/// A single file is indexed on the caller's thread, which must hear Ctrl-C. Even a cold disk reads this in a moment.
const BYTES_PER_POLL: u64 = 64 << 20;
/// However short a read is, it may bring in a page.
const MIN_READ_BYTES: u64 = 4 << 10;
/// Fetching this much takes long enough to be announced.
const LONG_PASS: u64 = 1_000_000_000;

pub(super) struct Scanner<'a> {
    pub(super) files: &'a Files,
    pub(super) file: usize,
    pub(super) size: u64,
    start: u64,
    held: Buffer,
    /// The bytes looked at since the host was last asked about Ctrl-C.
    unpolled: u64,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(files: &'a Files, file: usize) -> Self {
        Self { files, file, size: files.size(file), start: 0, held: Buffer::default(), unpolled: 0 }
    }

    /// Gives the end of these bytes.
    pub(super) fn check(&self, at: u64, len: u64) -> Result<u64> {
        let cut = || {
            damaged(format!(
                "{len} bytes should start at byte {at}, but the file ends at {}: it is cut short or damaged",
                self.size
            ))
        };
        at.checked_add(len).filter(|&end| end <= self.size).ok_or_else(cut)
    }

    pub(super) fn bytes(&mut self, at: u64, len: u64) -> Result<&[u8]> {
        check_cancelled()?;
        self.unpolled = self.unpolled.saturating_add(len.max(MIN_READ_BYTES));
        if self.unpolled >= BYTES_PER_POLL {
            self.unpolled = 0;
            poll()?;
        }
        let (end, files) = (self.check(at, len)?, self.files);
        if at < self.start || end > self.start + self.held.len() as u64 {
            let range = match (files.is_ranged(self.file), files.is_remote()) {
                (false, _) => 0..self.size,
                (true, false) => at..end.max(at + LOCAL_BYTES).min(self.size),
                (true, true) => at..end.max(at + REMOTE_BYTES / files.len().clamp(4, 96) as u64).min(self.size),
            };
            if files.is_remote() && files.total_bytes() >= LONG_PASS && self.held.is_empty() {
                notice::warn_once(format!(
                    "these files have no index, so all {} are fetched once to make one, which stays in the cache",
                    size::bytes(files.total_bytes())
                ));
            }
            (self.start, self.held) = (range.start, files.read(self.file, range)?);
        }
        Ok(&self.held[(at - self.start) as usize..][..len as usize])
    }

    /// These bytes and no others, where the file is not read through.
    pub(super) fn only(&self, at: u64, len: u64) -> Result<Buffer> {
        self.files.read(self.file, at..self.check(at, len)?)
    }
}
