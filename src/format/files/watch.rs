//! Noticing that a local file was rewritten while it is open.
//!
//! Callers check after reading. A file's time changes before its bytes do, so what was read before a check that passes
//! is of the version that was opened.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::{FileState, MAPPED_AT_OPEN, Reach, Stamp, changed};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::mapping::{fault_count, install_handler};

/// A check costs a microsecond or two for each file. Pausing for this many times as long keeps that under 5%.
const PAUSE_PER_COST: u64 = 20;
/// A process is often allowed only 1,024 open files.
const MAX_HELD: usize = 128;
static HELD: AtomicUsize = AtomicUsize::new(0);

/// A file that is kept open, so that an edit still shows after it has been renamed or removed.
struct Held(File);

impl Held {
    fn open(path: &Path, stamp: &Stamp) -> Option<Self> {
        let file = File::open(path)
            .ok()
            .filter(|file| file.metadata().is_ok_and(|now| Stamp::from(now).inode == stamp.inode))?;
        let reserved =
            HELD.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |held| (held < MAX_HELD).then_some(held + 1));
        reserved.ok().map(|_| Self(file))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Watched {
    held: Option<Held>,
    absolute: PathBuf,
    stamp: Stamp,
    has_faulted: Arc<AtomicBool>,
}

pub(crate) struct Watch {
    /// By the names that the user wrote.
    files: BTreeMap<PathBuf, Watched>,
    /// In nanoseconds of [`now`]. It is 0 until a check has passed.
    last_check: AtomicU64,
    /// The least so far, since a thread that was descheduled says nothing of the cost.
    cost: AtomicU64,
    faults_seen: AtomicU64,
}

fn now() -> u64 {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    BEGAN.elapsed().as_nanos() as u64 + 1
}

impl Watched {
    /// A file that was replaced or removed is no change, as a mapping keeps the old one.
    fn check(&self, name: &Path) -> Result<()> {
        let now = self.held.as_ref().map_or_else(|| self.absolute.metadata(), |held| held.0.metadata());
        let now = now.ok().map(Stamp::from).filter(|now| now.inode == self.stamp.inode);
        if now.is_some_and(|now| (now.size, now.modified) != (self.stamp.size, self.stamp.modified)) {
            return Err(changed().in_file(name));
        }
        if self.has_faulted.load(Ordering::SeqCst) {
            let message = "a part of the file could not be read, as it was cut or its disk failed; open it again";
            return Err(Error::new(ErrorKind::Io, message).in_file(name));
        }
        Ok(())
    }
}

impl Watch {
    /// `None` if there is nothing to watch: the cache never changes, and a request to a store names the version.
    pub(super) fn of(members: &[FileState]) -> Option<Arc<Self>> {
        let local = members.iter().filter(|member| matches!(member.reach, Reach::Mapped | Reach::Unmapped));
        let watched = |FileState { name, absolute, stamp, has_faulted, reach, .. }: &FileState| {
            let has_faulted = Arc::clone(has_faulted);
            let is_mapped_at_open = members.len() <= MAPPED_AT_OPEN && matches!(reach, Reach::Mapped);
            let held = is_mapped_at_open.then(|| Held::open(absolute, stamp)).flatten();
            (name.clone(), Watched { held, absolute: absolute.clone(), stamp: stamp.clone(), has_faulted })
        };
        let files: BTreeMap<_, _> = local.map(watched).collect();
        let (last_check, cost, faults_seen) = (0.into(), u64::MAX.into(), 0.into());
        (!files.is_empty()).then(|| Arc::new(Self { files, last_check, cost, faults_seen }))
    }

    /// Whether these together are so many files that their checks are far apart.
    pub(crate) fn are_many(watches: &[Arc<Self>]) -> bool {
        watches.iter().map(|watch| watch.files.len()).sum::<usize>() > MAPPED_AT_OPEN
    }

    pub(crate) fn check_all(&self) -> Result<()> {
        let (start, faults) = (now(), fault_count());
        install_handler();
        let outcome = self.files.iter().try_for_each(|(name, file)| file.check(name));
        self.cost.fetch_min(now() - start, Ordering::Relaxed);
        self.last_check.store(if outcome.is_ok() { start } else { 0 }, Ordering::Relaxed);
        outcome.map(|()| self.faults_seen.store(faults, Ordering::Relaxed))
    }

    /// Like [`check_all`](Self::check_all) of each, unless that has just been done. They share one budget of time.
    pub(crate) fn check_if_due(watches: &[Arc<Self>]) -> Result<()> {
        let costs = watches.iter().map(|watch| watch.cost.load(Ordering::Relaxed));
        let pause = costs.fold(0, u64::saturating_add).saturating_mul(PAUSE_PER_COST);
        let (start, faults) = (now(), fault_count());
        let is_due = |watch: &&Arc<Self>| {
            let last = watch.last_check.load(Ordering::Relaxed);
            last == 0 || start.saturating_sub(last) >= pause || faults != watch.faults_seen.load(Ordering::Relaxed)
        };
        watches.iter().filter(is_due).try_for_each(|watch| watch.check_all())
    }

    pub(crate) fn check_file(&self, name: &Path) -> Result<()> {
        self.files.get(name).map_or(Ok(()), |file| file.check(name))
    }
}
