//! Stretches of remote objects, kept for all processes of the machine.
//!
//! An object has a folder, and each stretch is a file in it, named by its range and its checksum. A file appears by a
//! rename and may vanish at any time. Whoever fetches a range holds a lock on that range of the folder's lock file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::budget::{self, DiskUsage};
use super::{Cache, Fingerprint};
use crate::base::launcher::local_ranks;
use crate::base::process::generation;
use crate::base::{notice, size};

const FOLDER: &str = "blocks";
const LOCK: &str = "lock";

/// Every file of every object, and the lock of each that has no other.
pub(crate) fn survey_blocks(cache: &Cache) -> Vec<DiskUsage> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let objects = list(&cache.root().join(FOLDER)).map(|object| object.path());
    let files = objects.filter(|object| budget::is_ours(object)).flat_map(|object| list(&object));
    let stored = |file: fs::DirEntry| {
        let found = file.metadata().ok().filter(|_| file.file_name() != LOCK)?;
        Some(DiskUsage { path: file.path(), bytes: found.len(), used: found.modified().ok() })
    };
    files.filter_map(stored).collect()
}

/// Removes a block, and its object's folder if it was the last one there.
pub(crate) fn remove_block(path: &Path) {
    let _ = fs::remove_file(path);
    let Some(folder) = path.parent().filter(|folder| fs::read_dir(folder).is_ok_and(|all| all.take(2).count() < 2))
    else {
        return;
    };
    // A claim on the old lock is then not seen, which at worst fetches a range twice.
    let _ = (fs::remove_file(folder.join(LOCK)), fs::remove_dir(folder));
}

pub(crate) struct BlockStore {
    cache: Cache,
    allowance: Mutex<Allowance>,
}

/// What may be written before the whole cache is looked at again.
#[derive(Default)]
struct Allowance {
    bytes: u64,
    /// The process that it was granted to. The child of a fork needs one of its own.
    generation: u64,
}

impl BlockStore {
    pub(crate) fn new(cache: Cache) -> Self {
        Self { cache, allowance: Mutex::default() }
    }

    pub(crate) fn of(self: &Arc<Self>, object: Fingerprint) -> Blocks {
        Blocks { store: Arc::clone(self), object, known: Mutex::default() }
    }

    /// Whether so much can be read ahead while as much is being used. If not, the user is told.
    pub(crate) fn could_hold(&self, bytes: u64) -> bool {
        let limit = budget::limit(&self.cache, 0);
        // Two windows are there at once, and eviction frees an eighth of the limit at a time.
        let fits = bytes <= limit / 5 * 2;
        if !fits && limit > 0 {
            notice::warn_once(format!(
                "the cache of {} is too small to read remote data ahead, so this will be slow; \
                 raise ARROWFEED_CACHE_LIMIT to four times the shuffle's window, or make that smaller",
                size::bytes(limit)
            ));
        }
        fits
    }

    fn spend(&self, bytes: u64) -> bool {
        // A lock that was held across a fork is never released.
        let Some(mut allowance) = self.allowance.try_lock_for(std::time::Duration::from_secs(10)) else { return false };
        if allowance.bytes < bytes || allowance.generation != generation() {
            let limit = budget::limit(&self.cache, 0);
            // Room for many writes is made at once, and only a share is taken, as other ranks are writing too.
            let free = if bytes > limit / 2 { 0 } else { budget::make_room(&self.cache, bytes + limit / 8).0 };
            let share = (free / 2 / local_ranks() as u64).min(limit / 16);
            *allowance = Allowance { bytes: share.max(bytes).min(free), generation: generation() };
        }
        allowance.bytes.checked_sub(bytes).map(|left| allowance.bytes = left).is_some()
    }
}

#[derive(Clone, Copy)]
struct Block {
    start: u64,
    end: u64,
    checksum: u64,
    /// Files are not synced, so after a power cut one may hold zeros.
    is_checked: bool,
}

impl Block {
    fn name(&self) -> String {
        format!("{:x}-{:x}-{:x}", self.start, self.end, self.checksum)
    }

    fn named(name: &str) -> Option<Self> {
        let numbers: Vec<_> =
            name.split('-').map(|number| u64::from_str_radix(number, 16).ok()).collect::<Option<_>>()?;
        let [start, end, checksum] = numbers[..] else { return None };
        (start < end).then_some(Self { start, end, checksum, is_checked: false })
    }
}

/// Keeps others from fetching a range.
pub(crate) struct RangeClaim(Option<File>);

fn lock_range(file: &File, kind: libc::c_int, range: Range<u64>) -> std::io::Result<()> {
    // SAFETY: `flock` is plain integers, and the descriptor is open.
    let code = unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, range.start as _, (range.end - range.start) as _);
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw mut lock)
    };
    if code == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

impl Drop for RangeClaim {
    fn drop(&mut self) {
        // Closing would leave the lock with any child that was forked meanwhile. An empty range stands for all.
        self.0.iter().for_each(|file| drop(lock_range(file, libc::F_UNLCK as _, 0..0)));
    }
}

/// The stretches of one object. A failure of the cache only means that something is not there.
pub(crate) struct Blocks {
    store: Arc<BlockStore>,
    object: Fingerprint,
    /// By their ends. None lies within another.
    known: Mutex<BTreeMap<u64, Block>>,
}

impl Blocks {
    fn folder(&self) -> PathBuf {
        self.store.cache.root().join(FOLDER).join(self.object.to_string())
    }

    fn refresh(&self) {
        let files = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let mut found: Vec<_> = files.filter_map(|file| Block::named(file.file_name().to_str()?)).collect();
        found.sort_unstable_by_key(|block| (block.start, u64::MAX - block.end));
        found.dedup_by(|next, last| next.end <= last.end);
        let mut known = self.known.lock();
        let is_checked =
            |block: &Block| known.get(&block.end).is_some_and(|old| old.is_checked && old.checksum == block.checksum);
        *known =
            found.into_iter().map(|block| (block.end, Block { is_checked: is_checked(&block), ..block })).collect();
    }

    /// Shows `serves` each known stretch with its part of `range`, and gives the parts that are left.
    fn cover(&self, mut range: Range<u64>, mut serves: impl FnMut(Block, Range<u64>) -> bool) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        while !range.is_empty() {
            let next = self.known.lock().range(range.start + 1..).next().map(|(_, block)| *block);
            let Some(stretch) = next.filter(|block| block.start < range.end) else { break };
            let part = stretch.start.max(range.start)..stretch.end.min(range.end);
            if !serves(stretch, part.clone()) {
                self.known.lock().remove(&stretch.end);
                continue;
            }
            gaps.extend((range.start < part.start).then_some(range.start..part.start));
            range.start = part.end;
        }
        gaps.extend((!range.is_empty()).then_some(range));
        gaps
    }

    /// Fills what it can of `out`, and gives the ranges of the object that it could not.
    pub(crate) fn read(&self, start: u64, out: &mut [u8]) -> Vec<Range<u64>> {
        self.cover(start..start + out.len() as u64, |stretch, part| {
            let path = self.folder().join(stretch.name());
            if !stretch.is_checked {
                if !fs::read(&path).is_ok_and(|all| xxh3_64(&all) == stretch.checksum) {
                    let _ = fs::remove_file(&path);
                    return false;
                }
                self.known.lock().insert(stretch.end, Block { is_checked: true, ..stretch });
            }
            let out = &mut out[(part.start - start) as usize..(part.end - start) as usize];
            File::open(path).and_then(|file| file.read_exact_at(out, part.start - stretch.start)).is_ok()
        })
    }

    /// The parts of `range` that are missing, and the right to fetch them. `None` while somebody else has that.
    pub(crate) fn claim(&self, range: Range<u64>, insists: bool) -> Option<(RangeClaim, Vec<Range<u64>>)> {
        let folder = self.folder();
        // What is about to be used is the last to be evicted.
        let touch = |stretch: Block, _| {
            File::open(folder.join(stretch.name())).map(|file| drop(file.set_modified(SystemTime::now()))).is_ok()
        };
        if self.cover(range.clone(), touch).is_empty() {
            return Some((RangeClaim(None), Vec::new()));
        }
        let open = || {
            self.store.cache.create_root()?;
            fs::create_dir_all(&folder).and_then(|()| File::options().append(true).create(true).open(folder.join(LOCK)))
        };
        let file = (self.store.cache.limit != Some(0)).then(open).and_then(Result::ok);
        let taken = file.as_ref().map(|file| lock_range(file, libc::F_WRLCK as _, range.clone()));
        if !insists
            && taken.is_some_and(|taken| taken.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock))
        {
            return None;
        }
        self.refresh();
        Some((RangeClaim(file), self.cover(range, touch)))
    }

    pub(crate) fn store(&self, start: u64, parts: &[Bytes]) {
        let (len, mut hasher) = (parts.iter().map(|part| part.len() as u64).sum::<u64>(), Xxh3::new());
        if !self.store.spend(len) {
            return;
        }
        let write = || -> std::io::Result<()> {
            let folder = self.folder();
            self.store.cache.create_root()?;
            fs::create_dir_all(&folder)?;
            // The cache's own folder says who may read.
            let shared = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            let mut draft = tempfile::Builder::new().permissions(shared).tempfile_in(&folder)?;
            for part in parts {
                hasher.update(part);
                draft.write_all(part)?;
            }
            let stretch = Block { start, end: start + len, checksum: hasher.digest(), is_checked: true };
            draft.persist(folder.join(stretch.name()))?;
            self.known.lock().insert(stretch.end, stretch);
            Ok(())
        };
        let _ = { write }();
    }
}
