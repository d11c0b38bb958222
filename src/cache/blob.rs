//! Indices: byte strings that stay in memory when small and cheap, and are otherwise cached and mapped.
//!
//! A cached one ends in its checksum. A damaged index would name the wrong rows, and nothing else would show it.

use std::fs::File;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::buffer::{Buffer, MutableBuffer, ScalarBuffer};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Cache, Claim, Draft, DraftFile, Entry, Fingerprint};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::interrupt;
use crate::base::mapping::fault_count;
use crate::base::scratch::{Scratch, ScratchSpace, check_index_fits};
use crate::base::workers::is_worker;

const FILE: &str = "index";
/// An entry costs some milliseconds to publish, which is about what building this many bytes of an index takes.
const MIN_STORED_BYTES: usize = 1 << 20;
/// A smaller index is worth an entry if later runs save this long.
const MIN_COSTLY_TIME: Duration = Duration::from_millis(100);

pub(crate) struct BlobWriter {
    /// The bytes so far, unless there is a file.
    pending: MutableBuffer,
    file: Option<(Draft, DraftFile)>,
    space: ScratchSpace,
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
        self.keep_after = MIN_COSTLY_TIME;
    }

    /// Where the build should keep working arrays that grow with the rows.
    pub(crate) fn scratch_space(&self) -> &ScratchSpace {
        &self.space
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        if let Some((_, file)) = &mut self.file {
            return file.append(bytes);
        }
        if self.pending.len() + bytes.len() > self.pending.capacity() {
            check_index_fits(self.pending.capacity().max(bytes.len()))?;
        }
        self.pending.try_extend_from_slice(bytes).map_err(|_| Error::out_of_memory())
    }

    pub(crate) fn write_words(&mut self, words: &[u64]) -> Result<()> {
        self.write(arrow::datatypes::ToByteSlice::to_byte_slice(words))
    }
}

/// The blob under `key`, aligned to 8 bytes, made by `build` unless the cache has it.
///
/// `expected_bytes` is an upper estimate. If it is large, the blob is written straight to the cache, and other processes
/// that want it wait and then share it. It stays in memory if the cache has no room for it or cannot be written.
pub(crate) fn cached_blob(
    key: Fingerprint,
    expected_bytes: u64,
    build: impl FnOnce(&mut BlobWriter) -> Result<()>,
) -> Result<Buffer> {
    let cache = Cache::from_env()?;
    if let Ok(Some(entry)) = cache.find(key) {
        match checked(entry) {
            Some(blob) => return Ok(blob),
            None => cache.remove(key),
        }
    }
    let mut file = None;
    if expected_bytes >= MIN_STORED_BYTES as u64 {
        // The builder may be a thread of this process that needs the pool, so a worker does not wait for it.
        match start(&cache, key, expected_bytes, !is_worker())? {
            Start::Found(blob) => return Ok(blob),
            Start::File(started) => file = Some(*started),
            Start::InMemory => {}
        }
    }
    let space = file.as_ref().map_or_else(ScratchSpace::default, |_| ScratchSpace::in_folder(&cache.folder));
    let began = Instant::now();
    let faults_before = fault_count();
    let pending = MutableBuffer::new(0);
    let mut writer = BlobWriter { pending, file, space, checksum: Xxh3::new(), keep_after: Duration::MAX };
    build(&mut writer)?;

    let BlobWriter { pending, file, checksum, keep_after, .. } = writer;
    let publish = |(draft, mut file): (Draft, DraftFile)| {
        file.append(&pending)?;
        file.append(&checksum.digest().to_le_bytes())?;
        file.finish()?;
        map(draft.publish()?).map(|(blob, _)| blob)
    };
    if let Some(file) = file {
        return publish(file);
    }
    let is_intact = fault_count() == faults_before;
    if !is_intact || (pending.len() < MIN_STORED_BYTES && began.elapsed() < keep_after) {
        return Ok(pending.into());
    }
    let stored = match start(&cache, key, pending.len() as u64, false)? {
        Start::Found(blob) => Some(blob),
        Start::File(file) => publish(*file).ok(),
        Start::InMemory => None,
    };
    Ok(stored.unwrap_or_else(|| pending.into()))
}

/// Like [`cached_blob`], for an index that is several arrays of words.
pub(crate) fn cached_arrays<const N: usize>(
    key: Fingerprint,
    expected_bytes: u64,
    build: impl FnOnce(&ScratchSpace) -> Result<[Scratch<u64>; N]>,
) -> Result<[ScalarBuffer<u64>; N]> {
    // The working arrays lie on the same disk, and take up to four times the result. The cache may fill half of a disk.
    let expected_bytes = expected_bytes.saturating_mul(3);
    // The lengths come first, and then the arrays.
    let words = ScalarBuffer::<u64>::from(cached_blob(key, expected_bytes, |blob| {
        blob.keep_if_costly();
        let arrays = build(blob.scratch_space())?;
        blob.write_words(&arrays.each_ref().map(|array| array.len() as u64))?;
        for array in arrays {
            array
                .chunks(MIN_STORED_BYTES)
                .try_for_each(|part| interrupt::poll().and_then(|()| blob.write_words(part)))?;
        }
        Ok(())
    })?);
    let mut start = N;
    Ok(std::array::from_fn(|nth| {
        let array = words.slice(start, words[nth] as usize);
        start += array.len();
        array
    }))
}

/// How a blob that was not in the cache is to be had.
enum Start {
    /// Somebody else has built it meanwhile.
    Found(Buffer),
    File(Box<(Draft, DraftFile)>),
    InMemory,
}

/// Claims an entry of `bytes`. Only an interruption is an error.
fn start(cache: &Cache, key: Fingerprint, bytes: u64, waits: bool) -> Result<Start> {
    let claim = if waits { cache.claim(key).map(Some) } else { cache.try_claim(key) };
    let draft = match claim {
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        Err(_) => return Ok(Start::InMemory),
        Ok(Some(Claim::Ready(entry))) => return Ok(checked(entry).map_or(Start::InMemory, Start::Found)),
        Ok(Some(Claim::Build(draft))) => draft,
        Ok(None) if bytes < MIN_STORED_BYTES as u64 => return Ok(Start::InMemory),
        // A copy under another name is still mapped, and is removed after its use.
        Ok(None) => return start(cache, Fingerprint::unique(), bytes, true),
    };
    let file = (bytes <= cache.room()).then(|| draft.create(FILE).ok()).flatten();
    Ok(file.map_or(Start::InMemory, |file| Start::File(Box::new((draft, file)))))
}

/// The blob of `entry`, unless it is damaged.
fn checked(entry: Entry) -> Option<Buffer> {
    map(entry).ok().filter(|(blob, checksum)| xxh3_64(blob) == *checksum).map(|(blob, _)| blob)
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
