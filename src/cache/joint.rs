//! Entries that several processes build together, a part at a time.
//!
//! The builders share a folder, and hold a shared lock that keeps it from being evicted. Whoever holds a part's lock
//! writes it aside and renames it, so the finished parts outlive a builder that is killed.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use super::budget;
use super::lock::{Exclusive, Shared};
use super::store::{self, LOCK};
use super::{Cache, DraftFile, Entry, Fingerprint};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::interrupt;

pub(super) const PARTS: &str = "parts";

pub(crate) struct Joint {
    cache: Cache,
    key: Fingerprint,
    folder: PathBuf,
    presence: Option<Shared>,
    /// The entry, once somebody else has published it. It is held, as the parts here are then left unfinished.
    published: OnceLock<Entry>,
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
        Ok(Self { cache, key, folder, presence, published: OnceLock::new() })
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

    fn published(&self) -> Result<Option<&Entry>> {
        if self.published.get().is_none()
            && let Some(entry) = self.cache.find(self.key)?
        {
            self.published.get_or_init(|| entry);
        }
        Ok(self.published.get())
    }

    pub(crate) fn turn(&self, name: &str) -> Result<Turn> {
        self.guarded(|| {
            let path = self.folder.join(name);
            if path.exists() || self.published()?.is_some() {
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

    /// Makes the entry, once the parts of these `names` are finished. The caller then [trims](Cache::trim) the cache.
    pub(crate) fn publish(&self, names: &[String]) -> Result<Entry> {
        self.guarded(|| {
            if let Some(entry) = self.published()? {
                return Ok(entry.clone());
            }
            if !names.iter().all(|name| self.folder.join(name).exists()) {
                let message = "parts of this table were removed while it was being cached; run the program again";
                return Err(Error::new(ErrorKind::Io, message).in_file(&self.folder));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Fingerprinter;

    fn joint(key: Fingerprint, layout: u64) -> Result<Joint> {
        Joint::new(Cache::from_env()?, key, Fingerprinter::new("layout").part(key).number(layout).finish())
    }

    fn write(joint: &Joint, name: &str) -> Result<()> {
        match joint.turn(name)? {
            Turn::Mine(file, lock) => lock.finish(file),
            _ => Ok(()),
        }
    }

    #[test]
    fn a_builder_that_was_overtaken_never_publishes_its_own_few_parts() -> Result<()> {
        let key = Fingerprint::unique();
        let (fast, slow) = (joint(key, 1)?, joint(key, 2)?);
        write(&slow, "first")?;
        write(&fast, "whole")?;
        let entry = fast.publish(&["whole".into()])?;
        write(&slow, "second")?;
        drop(entry);
        Cache::from_env()?.remove(key);
        let entry = slow.publish(&["first".into(), "second".into()])?;
        assert_eq!(Vec::from_iter(entry.file_names()), ["whole"]);
        Ok(())
    }

    #[test]
    fn a_missing_part_fails_the_build() -> Result<()> {
        let joint = joint(Fingerprint::unique(), 1)?;
        write(&joint, "first")?;
        let error = joint.publish(&["first".into(), "second".into()]).err().unwrap();
        assert!(error.to_string().contains("were removed"));
        joint.abandon();
        Ok(())
    }
}
