//! File locks, which the system releases when their holder dies.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::base::error::{InFile, Result};

/// Held by whoever builds or removes an entry.
pub(super) struct Exclusive(File);

impl Exclusive {
    /// `None` if somebody else holds the lock.
    pub(super) fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = File::options().append(true).create(true).open(path).in_file(path)?;
        Ok(settled(file.try_lock(), &file, path)?.then(|| Self(file)))
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        // Closing would leave the lock with any child that was forked meanwhile.
        let _ = self.0.unlock();
    }
}

/// Held by readers, to keep an entry from being evicted.
pub(super) struct Shared {
    /// On Linux a mapping keeps the lock without using up a descriptor.
    #[cfg(target_os = "linux")]
    _holder: memmap2::Mmap,
    #[cfg(not(target_os = "linux"))]
    _holder: File,
}

impl Shared {
    /// `None` if the file is missing or is being removed.
    pub(super) fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            opened => opened.in_file(path)?,
        };
        if !settled(file.try_lock_shared(), &file, path)? {
            return Ok(None);
        }
        // Eviction goes by this time. A cache that we may only read still serves.
        let _ = file.set_modified(std::time::SystemTime::now());
        #[cfg(target_os = "linux")]
        // SAFETY: the mapping is never read.
        let file = unsafe { memmap2::MmapOptions::new().len(1).map(&file) }.in_file(path)?;
        Ok(Some(Self { _holder: file }))
    }
}

/// Whether the lock was taken on the file that `path` still names: its last holder may have removed it.
fn settled(attempt: Result<(), TryLockError>, file: &File, path: &Path) -> Result<bool> {
    match attempt {
        Ok(()) => {
            let locked = file.metadata().in_file(path)?.ino();
            Ok(path.metadata().is_ok_and(|named| named.ino() == locked))
        }
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).in_file(path),
    }
}
