//! Finding, building and publishing entries.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Fingerprint;
use super::budget;
use super::contents::{self, Contents, MARKER};
use super::lock::{Exclusive, Shared};
use super::unsynced::{self, Unsynced};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::{interrupt, mapping, notice, size};

/// Ranks wait this long for one another in ordinary runs, which is not worth a warning.
const LONG_WAIT: Duration = Duration::from_secs(60);

pub(super) const DRAFT: &str = "draft";
pub(super) const LOCK: &str = "lock";
/// Starts the name of an entry that no other process can find again.
pub(super) const TEMPORARY: &str = "tmp-";

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub(super) folder: PathBuf,
    pub(super) limit: Option<u64>,
    /// The bytes that this handle and its clones may still write without a look at the whole cache.
    pub(super) allowance: Arc<Mutex<u64>>,
}

pub(crate) enum Claim {
    Ready(Entry),
    Build(Draft),
}

fn default_root() -> PathBuf {
    dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("arrowfeed")
}

impl Cache {
    pub(crate) fn from_env() -> Result<Self> {
        let root = std::env::var_os("ARROWFEED_CACHE").filter(|folder| !folder.is_empty());
        let root = root.map_or_else(default_root, PathBuf::from);
        let limit = size::from_env("ARROWFEED_CACHE_LIMIT")?;
        Ok(Self {
            folder: std::path::absolute(&root).in_file(&root)?.join("entries"),
            limit,
            allowance: Arc::default(),
        })
    }

    pub(crate) fn root(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    pub(crate) fn stated_limit(&self) -> Option<u64> {
        self.limit
    }

    /// Whether entries can be made, going by the nearest folder that exists.
    pub(crate) fn is_writable(&self) -> bool {
        let nearest = self.folder.ancestors().find(|path| path.exists()).filter(|path| path.is_dir());
        let Some(Ok(path)) = nearest.map(|path| CString::new(path.as_os_str().as_bytes())) else { return false };
        // SAFETY: `path` ends with a zero byte.
        unsafe { libc::access(path.as_ptr(), libc::W_OK | libc::X_OK) == 0 }
    }

    /// Evicts what is over the limit, and what dead processes have left.
    pub(crate) fn trim(&self) {
        budget::make_room(self, 0);
    }

    /// The cache holds copies of private data, so only its owner may enter it, unless the user made the folder.
    pub(crate) fn create_root(&self) -> io::Result<()> {
        const PRIVATE: u32 = 0o700;
        let root = self.root();
        match root.symlink_metadata() {
            Err(_) => {
                root.parent().map(fs::create_dir_all).transpose()?;
                fs::DirBuilder::new().recursive(true).mode(PRIVATE).create(root)
            }
            // The default folder with a umask's usual mode and our entries in it is not one that the user made.
            Ok(found)
                if [0o775, 0o755, 0o750].contains(&(found.permissions().mode() & 0o7777))
                    && root == default_root()
                    && self.folder.exists() =>
            {
                fs::set_permissions(root, fs::Permissions::from_mode(PRIVATE))
            }
            Ok(_) => Ok(()),
        }
    }

    pub(super) fn create_folder(&self) -> Result<()> {
        self.create_root().and_then(|()| fs::create_dir_all(&self.folder)).map_err(|error| {
            let message = format!("cannot create the cache ({error}); set ARROWFEED_CACHE to a writable folder");
            Error::new(ErrorKind::Io, message).in_file(&self.folder)
        })
    }

    pub(super) fn path(&self, key: Fingerprint) -> PathBuf {
        self.folder.join(format!("{}{key}", if key.is_lasting() { "" } else { TEMPORARY }))
    }

    /// The bytes that a new entry could have, after evicting everything that is not in use.
    pub(crate) fn room(&self) -> u64 {
        budget::room(self)
    }

    /// The bytes that a new entry could have without evicting another.
    pub(crate) fn unused_room(&self) -> u64 {
        budget::unused_room(self)
    }

    /// An entry that lacks a file, or has one that is cut or damaged, is not found, and so is built again.
    pub(crate) fn find(&self, key: Fingerprint) -> Result<Option<Entry>> {
        let path = self.path(key);
        let Some(lock) = Shared::try_take(&path.join(MARKER))? else { return Ok(None) };
        let contents = contents::verified(&path).filter(|_| unsynced::is_whole(&path));
        let temporary = !key.is_lasting();
        Ok(contents.map(|contents| Entry(Arc::new(Lease { path, contents, lock: Some(lock), temporary }))))
    }

    /// Does nothing while somebody uses the entry.
    pub(crate) fn remove(&self, key: Fingerprint) {
        budget::remove_unless_used(&self.path(key));
    }

    /// The entry, or the right to build it. Waits while somebody else builds.
    pub(crate) fn claim(&self, key: Fingerprint) -> Result<Claim> {
        let began = Instant::now();
        loop {
            if let Some(claim) = self.try_claim(key)? {
                return Ok(claim);
            }
            if began.elapsed() > LONG_WAIT {
                notice::warn_once(format!(
                    "waiting for another process to build {}; if that one is suspended, resume or end it",
                    self.path(key).display()
                ));
            }
            interrupt::poll()?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub(super) fn try_claim(&self, key: Fingerprint) -> Result<Option<Claim>> {
        if let Some(entry) = self.find(key)? {
            return Ok(Some(Claim::Ready(entry)));
        }
        self.create_folder()?;
        let path = self.path(key);
        let Some(lock) = Exclusive::try_take(&path.with_extension(LOCK))? else { return Ok(None) };
        let draft = Draft { folder: path.with_extension(DRAFT), cache: self.clone(), key, unsynced: None, _lock: lock };
        if let Some(entry) = self.find(key)? {
            return Ok(Some(Claim::Ready(entry)));
        }
        // What is here is damaged, or was left by a process that was killed while building or evicting.
        let _ = (fs::remove_dir_all(&draft.folder), fs::remove_dir_all(&path));
        fs::create_dir(&draft.folder).in_file(&draft.folder)?;
        Ok(Some(Claim::Build(draft)))
    }
}

/// A published entry. It is safe from eviction while any clone lives.
#[derive(Clone)]
pub(crate) struct Entry(Arc<Lease>);

struct Lease {
    path: PathBuf,
    contents: Contents,
    lock: Option<Shared>,
    temporary: bool,
}

impl Entry {
    pub(crate) fn folder(&self) -> &Path {
        &self.0.path
    }

    /// In sorted order.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = &String> {
        self.0.contents.keys()
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.0.temporary
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lock = None;
        if self.temporary {
            budget::remove_unless_used(&self.path);
        }
    }
}

/// An entry being built. Dropped unpublished, it leaves nothing behind.
pub(crate) struct Draft {
    cache: Cache,
    key: Fingerprint,
    folder: PathBuf,
    unsynced: Option<Arc<Unsynced>>,
    _lock: Exclusive,
}

impl Draft {
    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn create(&self, name: &str) -> Result<DraftFile> {
        let unsynced = self.unsynced.clone().map(|all| (all, Box::new(unsynced::digest())));
        Ok(DraftFile { unsynced, ..DraftFile::create(self.folder.join(name), &self.cache)? })
    }

    /// Lets the files finish without waiting for the disk, for an entry that is made faster than that takes it.
    pub(crate) fn without_waiting(mut self) -> Self {
        self.unsynced = Some(Arc::default());
        self
    }

    /// Moves in a finished file from the cache's own disk.
    pub(crate) fn adopt(&self, file: &Path, name: &str) -> Result<()> {
        budget::spend(&self.cache, file.metadata().in_file(file)?.len())?;
        fs::rename(file, self.folder.join(name)).in_file(file)
    }

    pub(crate) fn publish(&self) -> Result<Entry> {
        self.unsynced.as_ref().map(|unsynced| unsynced.record_in(&self.folder)).transpose().in_file(&self.folder)?;
        publish(&self.cache, self.key, &self.folder).inspect(|_| self.cache.trim())
    }
}

pub(super) fn publish(cache: &Cache, key: Fingerprint, folder: &Path) -> Result<Entry> {
    let marker = folder.join(MARKER);
    let contents = contents::record(folder).in_file(&marker)?;
    // Taken before the rename, so that the entry cannot be evicted before its first use.
    let (lock, path) = (Shared::try_take(&marker)?, cache.path(key));
    fs::rename(folder, &path).in_file(&path)?;
    Ok(Entry(Arc::new(Lease { path, contents, lock, temporary: !key.is_lasting() })))
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = (fs::remove_dir_all(&self.folder), fs::remove_file(self.folder.with_extension(LOCK)));
    }
}

/// Whole, aligned writes of this size leave huge pages in the page cache, which makes shuffled reads faster.
const HUGE_PAGE: usize = 2 << 20;

/// A file of a draft. Every write is counted against the budget.
pub(crate) struct DraftFile {
    file: File,
    path: PathBuf,
    cache: Cache,
    pending: Vec<u8>,
    faults_before: u64,
    unsynced: Option<(Arc<Unsynced>, Box<crc_fast::Digest>)>,
}

impl DraftFile {
    pub(super) fn create(path: PathBuf, cache: &Cache) -> Result<Self> {
        Ok(Self {
            file: File::create(&path).in_file(&path)?,
            path,
            cache: cache.clone(),
            pending: Vec::new(),
            faults_before: mapping::fault_count(),
            unsynced: None,
        })
    }

    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(fitting) = bytes.split_off(..HUGE_PAGE - self.pending.len()) {
            self.pending.extend_from_slice(fitting);
            self.write_pending()?;
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    fn write_pending(&mut self) -> Result<()> {
        budget::spend(&self.cache, self.pending.len() as u64)?;
        self.unsynced.iter_mut().for_each(|(_, digest)| digest.update(&self.pending));
        self.file.write_all(&self.pending).in_file(&self.path)?;
        self.pending.clear();
        Ok(())
    }

    /// Makes the file durable: after a power cut, a published entry must not hold zeros.
    pub(crate) fn finish(mut self) -> Result<()> {
        // A disk that fails leaves the file's fingerprint as it was, so later runs would find the zeros.
        if mapping::fault_count() != self.faults_before {
            return Err(Error::new(ErrorKind::Io, "a source was cut or lost while it was read; open it again"));
        }
        self.write_pending()?;
        match self.unsynced.is_some_and(|(all, digest)| all.add(&self.path, &digest)) {
            true => Ok(()),
            false => self.file.sync_data().in_file(&self.path),
        }
    }
}

impl Write for DraftFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
