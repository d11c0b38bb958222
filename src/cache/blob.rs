//! Indices: byte strings that stay in memory when small and cheap, and are otherwise cached and mapped.
//!
//! A cached one ends in its checksum. A damaged index would name the wrong rows, and nothing else would show it.

use std::fs::File;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::buffer::{Buffer, MutableBuffer};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Cache, Claim, Draft, DraftFile, Entry, Fingerprint};
use crate::base::error::{Error, InFile, Result};
use crate::base::mapping::fault_count;

const FILE: &str = "index";
const LARGE: usize = 1 << 20;
const COSTLY: Duration = Duration::from_millis(100);

pub(crate) struct BlobWriter {
    cache: Cache,
    pending: MutableBuffer,
    file: Option<(Draft, DraftFile)>,
    checksum: Xxh3,
    /// A small blob is stored if building it took this long.
    keep_after: Duration,
}

impl BlobWriter {
    /// Stores the blob even if it is small.
    pub(crate) fn keep(&mut self) {
        self.keep_after = Duration::ZERO;
    }

    /// Stores the blob even if it is small, should building it turn out to be slow.
    pub(crate) fn keep_if_costly(&mut self) {
        self.keep_after = COSTLY;
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        match &mut self.file {
            Some((_, file)) => file.append(bytes)?,
            None => self.pending.extend_from_slice(bytes),
        }
        Ok(())
    }

    pub(crate) fn write_words(&mut self, words: &[u64]) -> Result<()> {
        self.write(arrow::datatypes::ToByteSlice::to_byte_slice(words))
    }
}

/// The blob under `key`, aligned to 8 bytes, made by `build` unless the cache has it.
///
/// `expected_bytes` is an upper estimate. An index is never worth a failure or a wait, so it stays in
/// memory if it would not fit, the cache cannot be written, or somebody else is building it.
pub(crate) fn cached_blob(
    key: Fingerprint,
    expected_bytes: u64,
    build: impl FnOnce(&mut BlobWriter) -> Result<()>,
) -> Result<Buffer> {
    let cache = Cache::from_env()?;
    if let Ok(Some(entry)) = cache.find(key) {
        match map(entry).ok().filter(|(blob, checksum)| xxh3_64(blob) == *checksum) {
            Some((blob, _)) => return Ok(blob),
            None => cache.remove(key),
        }
    }
    let start = |cache: &Cache| match cache.try_claim(key) {
        Ok(Some(Claim::Build(draft))) => draft.create(FILE).ok().map(|file| (draft, file)),
        _ => None,
    };
    let large = expected_bytes >= LARGE as u64;
    let file = (large && expected_bytes <= cache.room()).then(|| start(&cache)).flatten();
    let (pending, began, faults_before) = (MutableBuffer::new(0), Instant::now(), fault_count());
    let mut writer = BlobWriter { cache, pending, file, checksum: Xxh3::new(), keep_after: Duration::MAX };
    build(&mut writer)?;

    let BlobWriter { cache, pending, file, checksum, keep_after } = writer;
    let publish = |(draft, mut file): (Draft, DraftFile)| {
        file.append(&pending)?;
        file.append(&checksum.digest().to_le_bytes())?;
        file.finish()?;
        map(draft.publish()?).map(|(blob, _)| blob)
    };
    if let Some(file) = file {
        return publish(file);
    }
    let is_sound = fault_count() == faults_before;
    let worth_keeping = is_sound && (pending.len() >= LARGE || began.elapsed() >= keep_after);
    let stored = (worth_keeping && pending.len() as u64 <= cache.room()).then(|| start(&cache)).flatten();
    Ok(stored.and_then(|file| publish(file).ok()).unwrap_or_else(|| pending.into()))
}

/// The blob, and the checksum that it was stored with.
fn map(entry: Entry) -> Result<(Buffer, u64)> {
    let path = entry.folder().join(FILE);
    // SAFETY: published files are never written again.
    let map = File::open(&path).and_then(|file| unsafe { memmap2::Mmap::map(&file) }).in_file(&path)?;
    let (blob, checksum) =
        map.split_last_chunk().ok_or_else(|| Error::data("this index is cut short").in_file(&path))?;
    let (start, len, checksum) = (NonNull::from(blob).cast(), blob.len(), u64::from_le_bytes(*checksum));
    // The mapping outlives an eviction. A temporary entry is held, so that this run's workers find it.
    let owner = Arc::new((map, AssertUnwindSafe(entry.is_temporary().then_some(entry))));
    // SAFETY: the owner keeps the `len` bytes at `start` mapped.
    Ok((unsafe { Buffer::from_custom_allocation(start, len, owner) }, checksum))
}
