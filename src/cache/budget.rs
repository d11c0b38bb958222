//! Keeping the cache within its limit, by evicting what was used longest ago.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::blocks::{remove_block, survey_blocks};
use super::contents::MARKER;
use super::joint::PARTS;
use super::lock::Exclusive;
use super::store::{Cache, DRAFT, LOCK, TEMPORARY};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::size;

pub(crate) struct DiskUsage {
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    /// `None` for a draft or a temporary entry, which is of no use once its owner is gone.
    pub(crate) used: Option<SystemTime>,
}

fn is_draft(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == DRAFT)
}

/// The user may have had other things in the folder that they named as the cache.
pub(super) fn is_ours(folder: &Path) -> bool {
    let stem = folder.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    let key = stem.strip_prefix(TEMPORARY).unwrap_or(stem);
    key.len() == 32 && key.bytes().all(|digit| digit.is_ascii_hexdigit()) && folder.is_dir()
}

/// Other processes change the cache meanwhile, so whatever cannot be listed counts as gone.
pub(crate) fn survey(cache: &Cache) -> Vec<DiskUsage> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let stored = list(&cache.folder).map(|item| item.path()).filter(|path| is_ours(path)).map(|path| {
        let bytes = list(&path).filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        let temporary = path.file_name().is_some_and(|name| name.as_bytes().starts_with(TEMPORARY.as_bytes()));
        // The finished parts of a build that was stopped are worth keeping.
        let marker =
            if path.extension().is_some_and(|extension| extension == PARTS) { path.clone() } else { path.join(MARKER) };
        let used = marker.metadata().and_then(|marker| marker.modified()).ok();
        DiskUsage { used: used.filter(|_| !temporary && !is_draft(&path)), path, bytes }
    });
    stored.collect()
}

/// The stated limit, else half of the space that the cache could take on its disk.
pub(super) fn limit(cache: &Cache, stored: u64) -> u64 {
    cache.limit.unwrap_or_else(|| (cache.folder.ancestors().find_map(free_bytes).unwrap_or(0) + stored) / 2)
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    // SAFETY: `statvfs` is plain integers, and `path` ends with a zero byte.
    unsafe {
        let mut disk: libc::statvfs = std::mem::zeroed();
        #[allow(clippy::unnecessary_cast, reason = "the fields are 32 bits wide on macOS")]
        (libc::statvfs(path.as_ptr(), &mut disk) == 0).then(|| disk.f_bavail as u64 * disk.f_frsize as u64)
    }
}

/// Locks out builders and readers, if there are none, and runs `act`.
fn while_unused(path: &Path, act: impl FnOnce() -> bool) -> bool {
    let lock_path = path.with_extension(LOCK);
    let Ok(Some(_builders)) = Exclusive::try_take(&lock_path) else { return false };
    let readers = Exclusive::try_take(&path.join(MARKER));
    let done = matches!(readers, Ok(Some(_))) && act();
    // First, or a builder with a new lock file would take the entry for unfinished.
    drop(readers);
    let _ = fs::remove_file(lock_path);
    done
}

pub(crate) fn remove_unless_used(path: &Path) -> bool {
    while_unused(path, || {
        // Out of sight first: a kill halfway through must not leave an entry that lacks some files.
        let aside = path.with_extension(DRAFT);
        (is_draft(path) || fs::rename(path, &aside).is_ok()) && fs::remove_dir_all(aside).is_ok()
    })
}

pub(super) fn room(cache: &Cache) -> u64 {
    let stored = survey(cache);
    let total = stored.iter().map(|entry| entry.bytes).sum();
    let in_use = stored.iter().filter(|entry| !while_unused(&entry.path, || true)).map(|entry| entry.bytes).sum();
    limit(cache, total).saturating_sub(in_use)
}

pub(super) fn unused_room(cache: &Cache) -> u64 {
    let total = survey(cache).iter().map(|entry| entry.bytes).sum();
    limit(cache, total).saturating_sub(total)
}

/// Evicts until `wanted` more bytes fit, as far as possible. Returns the bytes free, and the limit.
///
/// A corpus that streams through must not push out all that took long to compute, so remote blocks give way first,
/// down to half of the limit.
pub(super) fn make_room(cache: &Cache, wanted: u64) -> (u64, u64) {
    let (mut stored, mut blocks) = (survey(cache), survey_blocks(cache));
    let sum = |all: &[DiskUsage]| all.iter().map(|entry| entry.bytes).sum::<u64>();
    let (mut of_entries, mut of_blocks) = (sum(&stored), sum(&blocks));
    let limit = limit(cache, of_entries + of_blocks);
    stored.sort_by_key(|entry| entry.used);
    blocks.sort_by_key(|block| std::cmp::Reverse(block.used));
    let mut shrink_blocks = |max_bytes: u64| {
        while let Some(oldest) = blocks.pop_if(|_| of_blocks > max_bytes) {
            remove_block(&oldest.path);
            of_blocks -= oldest.bytes;
        }
        of_blocks
    };
    let kept = shrink_blocks(limit.saturating_sub(of_entries + wanted).max(limit / 2));
    for entry in stored {
        if (entry.used.is_none() || of_entries + kept + wanted > limit) && remove_unless_used(&entry.path) {
            of_entries -= entry.bytes;
        }
    }
    let kept = shrink_blocks(limit.saturating_sub(of_entries + wanted));
    (limit.saturating_sub(of_entries + kept), limit)
}

/// Counts `bytes` against the limit. The whole cache is looked at only when the allowance of `cache` is used up.
pub(super) fn spend(cache: &Cache, bytes: u64) -> Result<()> {
    let mut allowance = cache.allowance.lock();
    if *allowance < bytes {
        let (free, limit) = make_room(cache, bytes);
        if free < bytes {
            let limit = size::bytes(limit);
            let message = format!(
                "the cache would pass its limit of {limit}; raise ARROWFEED_CACHE_LIMIT, \
                 or point ARROWFEED_CACHE at a larger disk"
            );
            return Err(Error::new(ErrorKind::Io, message).in_file(&cache.folder));
        }
        // A sixteenth of what is free, so that so many builders can spend at once and still keep the limit.
        *allowance = bytes.max(free / 16);
    }
    *allowance -= bytes;
    Ok(())
}
