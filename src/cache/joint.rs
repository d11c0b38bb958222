//! Entries that several processes build together, a part at a time.
//!
//! The builders share a folder, and hold a shared lock that keeps it from being evicted. Whoever holds a part's lock
//! writes it aside and renames it, so the finished parts outlive a builder that is killed.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use super::budget;
use super::lock::{Exclusive, Shared};
use super::store::{self, LOCK};
use super::{Cache, DraftFile, Entry, Fingerprint};
use crate::base::error::{InFile, Result};
use crate::base::interrupt;

pub(super) const PARTS: &str = "parts";

pub(crate) struct Joint {
    cache: Cache,
    key: Fingerprint,
    folder: PathBuf,
    presence: Option<Shared>,
}

pub(crate) enum Turn {
    Finished,
    /// Somebody else is writing the part.
    Taken,
    Mine(DraftFile, PartLock),
}

pub(crate) struct PartLock {
    path: PathBuf,
    _lock: Exclusive,
}

pub(crate) fn pause() -> Result<()> {
    std::thread::sleep(Duration::from_millis(20));
    interrupt::poll()
}

impl Joint {
    /// `layout` stands for the entry and the way that it is cut, so that parts of two layouts never meet.
    pub(crate) fn new(cache: Cache, key: Fingerprint, layout: Fingerprint) -> Result<Self> {
        cache.create_folder()?;
        let folder = cache.path(layout).with_extension(PARTS);
        let lock = folder.with_extension(LOCK);
        let presence = loop {
            File::options().append(true).create(true).open(&lock).in_file(&lock)?;
            match Shared::try_take(&lock)? {
                None => pause()?,
                taken => break taken,
            }
        };
        Ok(Self { cache, key, folder, presence })
    }

    /// The folder of the parts, which is safe from eviction while this lives.
    pub(crate) fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    /// Keeps others from publishing, which moves the folder, while `work` looks at it.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = self.cache.path(self.key).with_extension("gate");
        loop {
            if let Some(_gate) = Exclusive::try_take(&path)? {
                let outcome = work();
                let _ = fs::remove_file(&path);
                return outcome;
            }
            pause()?;
        }
    }

    pub(crate) fn turn(&self, name: &str) -> Result<Turn> {
        self.guarded(|| {
            let path = self.folder.join(name);
            if path.exists() || self.cache.is_published(self.key) {
                return Ok(Turn::Finished);
            }
            fs::create_dir_all(&self.folder).in_file(&self.folder)?;
            Ok(match Exclusive::try_take(&path.with_extension(LOCK))? {
                None => Turn::Taken,
                Some(_) if path.exists() => Turn::Finished,
                Some(_lock) => {
                    Turn::Mine(DraftFile::create(path.with_extension("aside"), &self.cache)?, PartLock { path, _lock })
                }
            })
        })
    }

    /// Makes the entry, once all its parts are finished. The caller then [trims](Cache::trim) the cache.
    pub(crate) fn publish(&self) -> Result<Entry> {
        self.guarded(|| {
            if let Some(entry) = self.cache.find(self.key)? {
                return Ok(entry);
            }
            let items = self.folder.read_dir().in_file(&self.folder)?.flatten().map(|item| item.path());
            items
                .filter(|path| path.extension().is_some_and(|extension| extension == LOCK))
                .for_each(|path| drop(fs::remove_file(path)));
            // What is there is damaged, or was left by a process that was killed while evicting.
            let _ = fs::remove_dir_all(self.cache.path(self.key));
            store::publish(&self.cache, self.key, &self.folder)
        })
    }

    /// Removes the parts, unless somebody else is still at work on them.
    pub(crate) fn abandon(mut self) {
        self.presence = None;
        budget::remove_unless_used(&self.folder);
    }
}

impl Drop for Joint {
    fn drop(&mut self) {
        self.presence = None;
        let lock = self.folder.with_extension(LOCK);
        if let Ok(Some(_alone)) = Exclusive::try_take(&lock) {
            let _ = fs::remove_file(&lock);
        }
    }
}

impl PartLock {
    pub(crate) fn finish(self, file: DraftFile) -> Result<()> {
        file.finish()?;
        fs::rename(self.path.with_extension("aside"), &self.path).in_file(&self.path)
    }
}
