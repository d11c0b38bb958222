//! The files of one source: their identity, and their mappings.

pub(crate) mod copies;
pub(crate) mod paging;
pub(crate) mod plain;
mod ranges;
mod watch;

use std::fs::{File, Metadata};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;
use memmap2::Mmap;

pub(crate) use ranges::{FileRange, Sparse};
pub(crate) use watch::Watch;

use crate::base::error::{Error, ErrorKind, InFile, Result, catching};
use crate::base::interrupt;
use crate::base::mapping::GuardedMap;
use crate::base::notice::Progress;
use crate::base::size;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, Entry, Fingerprint, Fingerprinter};
use crate::format::OpenOptions;
use crate::format::open::listing::Listed;
use crate::storage::{Object, at_once};

/// Linux allows a process 65,530 mappings. Sources beyond this share map each file only while reading it.
const MAX_RESIDENT_FILES: usize = 16_384;
/// Up to this many files are mapped when they are opened, and so stay readable if they are replaced or removed.
const MAPPED_AT_OPEN: usize = 64;
/// Unmapped files that are wanted whole are held in memory if all are smaller than this, and else in the cache.
const MAX_HELD_BYTES: u64 = 16 << 20;
/// One file for each request that a store is sent at a time. What was read is held until all of them are done.
const REMOTE_FILES_AT_ONCE: usize = 128;
/// Looking up this many files takes a few milliseconds, or a second on a network file system.
const FILES_PER_POLL: usize = 1024;
const COPY: &str = "copy";
static RESIDENT: AtomicUsize = AtomicUsize::new(0);

/// What changes when a file's content does. The change time also catches a copy that keeps the other time.
#[derive(Clone, Default, PartialEq)]
struct Stamp {
    size: u64,
    inode: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { size: file.len(), inode: file.ino(), modified, changed }
    }
}

#[derive(Clone)]
enum Reach {
    /// A file of the cache, which nobody cuts.
    Cached,
    Mapped,
    /// Through reads, which fail where a mapping would crash.
    Unmapped,
    Remote(Arc<Object>),
}

#[derive(Clone)]
struct FileState {
    /// The path as the user wrote it, for messages.
    name: PathBuf,
    absolute: PathBuf,
    stamp: Stamp,
    reach: Reach,
    mapping: OnceLock<Buffer>,
    has_faulted: Arc<AtomicBool>,
}

pub(crate) struct Files {
    members: Vec<FileState>,
    resident: bool,
    has_unmapped: bool,
    has_objects: bool,
    fingerprint: Fingerprint,
    /// Whether the files are being read and mapped in bulk.
    loading: AtomicBool,
    /// Whether they are being moved into huge pages.
    collapsing: AtomicBool,
    /// Keeps cached files from being evicted.
    entries: Vec<Entry>,
    /// The size of the files that the user named, whatever copies are read in their place.
    stored_bytes: u64,
    /// Over the files that the user named, too.
    watch: Option<Arc<Watch>>,
}

impl Files {
    /// Local files that nobody cuts, such as those of the cache.
    pub(crate) fn new(paths: Vec<PathBuf>, entry: Option<Entry>) -> Result<Self> {
        Self::of(paths.into_iter().map(|path| FileState::local(path, Reach::Cached)).collect::<Result<_>>()?, entry)
    }

    pub(crate) fn listed(files: Vec<Listed>, options: &OpenOptions) -> Result<Self> {
        let reach = if options.mmap == Some(false) { Reach::Unmapped } else { Reach::Mapped };
        let mut members = Vec::with_capacity(files.len());
        for file in files {
            members.push(FileState::new(file, reach.clone())?);
            if members.len().is_multiple_of(FILES_PER_POLL) {
                interrupt::poll()?;
            }
        }
        Self::of(members, None)
    }

    fn of(members: Vec<FileState>, entry: Option<Entry>) -> Result<Self> {
        let mut fingerprint = Fingerprinter::new("files");
        members.iter().for_each(|member| _ = member.identify(&mut fingerprint));
        let (stored_bytes, watch) = (members.iter().map(|member| member.stamp.size).sum(), Watch::of(&members));
        let mut fingerprint = fingerprint.finish();
        if entry.as_ref().is_some_and(Entry::is_temporary) {
            fingerprint = fingerprint.temporary();
        }
        Self::assemble(members, fingerprint, Vec::from_iter(entry), stored_bytes, watch)
    }

    /// For files of the cache whose rows came from no file.
    pub(crate) fn standing_for(mut self, stored_bytes: u64) -> Self {
        self.stored_bytes = stored_bytes;
        self
    }

    /// The file at this path from the folder of another, if there is one.
    pub(crate) fn beside(&self, file: usize, path: &str) -> Result<Option<Listed>> {
        match &self.members[file].reach {
            Reach::Remote(object) => Listed::remote(object, false),
            _ => Listed::new(self.path(file).to_owned(), false),
        }
        .beside(path)
    }

    /// For each file, the one with this other extension, and then the files themselves.
    pub(crate) fn after_siblings(&self, extension: &str) -> Result<Self> {
        let sibling = |file: usize| {
            let path = self.path(file).with_extension(extension);
            let found = self.beside(file, &path.file_name().unwrap_or_default().to_string_lossy())?;
            let found = found.ok_or(std::io::Error::from(std::io::ErrorKind::NotFound)).in_file(&path)?;
            FileState::new(found, self.members[file].reach.clone())
        };
        Self::of([at_once((0..self.len()).collect(), sibling)?, self.members.clone()].concat(), None)
    }

    /// The same files, with each of `changed` read from the file of that number in `entry`.
    pub(crate) fn with_copies(&self, changed: &[usize], entry: Entry, fingerprint: Fingerprint) -> Result<Self> {
        let mut members = self.members.clone();
        for &file in changed {
            let absolute = entry.folder().join(file.to_string());
            members[file] =
                FileState { name: members[file].name.clone(), ..FileState::local(absolute, Reach::Cached)? };
        }
        let entries = [&self.entries[..], &[entry]].concat();
        Self::assemble(members, fingerprint, entries, self.stored_bytes, self.watch.clone())
    }

    /// The same files, with other bytes for some of them.
    pub(crate) fn with_contents(&self, contents: Vec<(usize, Buffer)>, fingerprint: Fingerprint) -> Result<Self> {
        let mut members = self.members.clone();
        for (file, bytes) in contents {
            (members[file].stamp.size, members[file].mapping) = (bytes.len() as u64, bytes.into());
        }
        Self::assemble(members, fingerprint, self.entries.clone(), self.stored_bytes, self.watch.clone())
    }

    fn assemble(
        members: Vec<FileState>,
        fingerprint: Fingerprint,
        entries: Vec<Entry>,
        stored_bytes: u64,
        watch: Option<Arc<Watch>>,
    ) -> Result<Self> {
        let reserve = |taken| Some(taken + members.len()).filter(|&sum| sum <= MAX_RESIDENT_FILES);
        let resident = RESIDENT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok();
        let has_unmapped = members.iter().any(|member| !member.is_mapped());
        let has_objects = members.iter().any(|member| matches!(member.reach, Reach::Remote(_)));
        let files = Self {
            members,
            resident,
            has_unmapped,
            has_objects,
            fingerprint,
            loading: false.into(),
            collapsing: false.into(),
            entries,
            stored_bytes,
            watch,
        };
        if files.len() <= MAPPED_AT_OPEN {
            (0..files.len()).filter(|&file| !files.is_ranged(file)).try_for_each(|file| files.bytes(file).map(drop))?;
        }
        Ok(files)
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn path(&self, file: usize) -> &Path {
        &self.members[file].name
    }

    pub(crate) fn size(&self, file: usize) -> u64 {
        self.members[file].stamp.size
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(crate) fn watch(&self) -> Option<&Arc<Watch>> {
        self.watch.as_ref()
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub(crate) fn describe(&self, format: &str) -> String {
        let bytes = size::bytes(self.total_bytes());
        match &self.members[..] {
            [only] => format!("{} ({format}, {bytes})", only.name.display()),
            _ => format!("{} ({format}, {bytes})", size::counted(self.len() as u64, "file")),
        }
    }

    /// Whether a file stays mapped once it has been read.
    pub(crate) fn are_resident(&self) -> bool {
        self.resident
    }

    #[inline]
    pub(crate) fn mapped(&self, file: usize) -> Option<&Buffer> {
        self.members[file].mapping.get()
    }

    /// A file that is not mapped, for a format that needs all of it.
    fn copy(&self, file: usize) -> Result<Buffer> {
        let (member, cache) = (&self.members[file], Cache::from_env()?);
        if self.stored_bytes <= MAX_HELD_BYTES || member.stamp.size == 0 {
            return self.read(file, 0..member.stamp.size);
        }
        let entry = match cache.claim(member.identify(&mut Fingerprinter::new(COPY)).finish())? {
            Claim::Ready(entry) => entry,
            Claim::Build(draft) => {
                let mut out = draft.create(COPY)?;
                match &member.reach {
                    Reach::Remote(object) => object.download(&mut out)?,
                    _ => crate::order::cut(0..member.stamp.size, MAX_HELD_BYTES)
                        .try_for_each(|part| interrupt::poll().and_then(|()| out.append(&self.read(file, part)?)))?,
                }
                out.finish().and_then(|()| draft.publish())?
            }
        };
        // SAFETY: published files are never written again.
        let map = unsafe { Mmap::map(&File::open(entry.folder().join(COPY))?) }?;
        Ok(owned(Cached { map, _held: AssertUnwindSafe(entry) }))
    }

    /// All of a file. A remote one is downloaded.
    pub(crate) fn bytes(&self, file: usize) -> Result<Buffer> {
        let member = &self.members[file];
        if let Some(bytes) = member.mapping.get() {
            return Ok(bytes.clone());
        }
        let bytes = if member.is_mapped() { map(member) } else { self.copy(file) }.in_file(&member.name)?;
        Ok(if self.resident { member.mapping.get_or_init(|| bytes).clone() } else { bytes })
    }

    /// Runs `read` on many files at once, and gives `add` the results in order. Errors and panics name the file.
    pub(crate) fn index_each<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Self, usize) -> Result<T> + Send + Sync + 'static,
        mut add: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        let files = Arc::clone(self);
        let progress = Progress::new("Indexing files", self.len() as u64);
        let read = move |file: usize| {
            let found = catching(Error::data, || read(&files, file)).in_file(files.path(file))?;
            progress.advance(1);
            Ok((file, found))
        };
        let mut add = |(file, found): (usize, T)| catching(Error::data, || add(file, found)).in_file(self.path(file));
        if self.len() > 1 && !self.is_remote() {
            return Workers::current()?.map(0..self.len(), read).try_for_each(|found| add(found?));
        }
        // Remote files wait for the store and not for the processor, so more are read at once than the pool could.
        for first in (0..self.len()).step_by(REMOTE_FILES_AT_ONCE) {
            let some = (first..self.len().min(first + REMOTE_FILES_AT_ONCE)).collect();
            at_once(some, &read)?.into_iter().try_for_each(&mut add)?;
        }
        Ok(())
    }

    /// Whether this call is the first to ask for loading in bulk.
    pub(crate) fn begin_loading(&self) -> bool {
        self.resident && !self.loading.swap(true, Ordering::Relaxed)
    }

    /// Whether this call is the first to ask for huge pages.
    pub(crate) fn begin_collapsing(&self) -> bool {
        self.resident && !self.collapsing.swap(true, Ordering::Relaxed)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if self.resident {
            RESIDENT.fetch_sub(self.members.len(), Ordering::Relaxed);
        }
    }
}

fn changed() -> Error {
    Error::new(ErrorKind::Io, "the file has changed since it was opened; open the dataset again")
}

impl FileState {
    /// `reach` is for a local file.
    fn new(file: Listed, reach: Reach) -> Result<Self> {
        let Some(object) = file.object else { return Self::local(file.path, reach) };
        let (name, stamp) = (file.path, Stamp { size: object.size, ..Stamp::default() });
        let (mapping, has_faulted) = Default::default();
        Ok(Self { absolute: name.clone(), name, stamp, reach: Reach::Remote(object), mapping, has_faulted })
    }

    fn local(name: PathBuf, reach: Reach) -> Result<Self> {
        let (absolute, metadata) = (std::path::absolute(&name).in_file(&name)?, name.metadata().in_file(&name)?);
        if !metadata.is_file() {
            return Err(Error::invalid("this is not a regular file; save the data to one first").in_file(&name));
        }
        Ok(Self {
            name,
            absolute,
            stamp: metadata.into(),
            reach,
            mapping: OnceLock::new(),
            has_faulted: Arc::default(),
        })
    }

    fn is_mapped(&self) -> bool {
        matches!(self.reach, Reach::Cached | Reach::Mapped)
    }

    fn identify<'a>(&self, fingerprint: &'a mut Fingerprinter) -> &'a mut Fingerprinter {
        if let Reach::Remote(object) = &self.reach {
            return fingerprint.part(object.fingerprint);
        }
        let Stamp { size, inode, modified, changed } = self.stamp;
        fingerprint
            .number(size)
            .number(inode)
            .debug((modified, changed))
            .bytes(self.absolute.as_os_str().as_encoded_bytes())
    }

    fn open(&self) -> Result<File> {
        let file = File::open(&self.absolute)?;
        let (now, then) = (Stamp::from(file.metadata()?), &self.stamp);
        if (now.size, now.inode, now.modified) == (then.size, then.inode, then.modified) {
            Ok(file)
        } else {
            Err(changed())
        }
    }
}

struct Cached {
    map: Mmap,
    _held: AssertUnwindSafe<Entry>,
}

impl Deref for Cached {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

fn owned(mapping: impl Deref<Target = [u8]> + Send + Sync + RefUnwindSafe + 'static) -> Buffer {
    let owner = Arc::new(mapping);
    let (start, len) = (NonNull::from(&**owner).cast(), owner.len());
    // SAFETY: the owner keeps the `len` bytes at `start` mapped.
    unsafe { Buffer::from_custom_allocation(start, len, owner) }
}

fn map(member: &FileState) -> Result<Buffer> {
    let file = member.open()?;
    if member.stamp.size == 0 {
        return Ok(Buffer::default());
    }
    match member.reach {
        // SAFETY: published files are never written again.
        Reach::Cached => Ok(owned(unsafe { Mmap::map(&file) }?)),
        _ => Ok(owned(GuardedMap::new(&file, Arc::clone(&member.has_faulted))?)),
    }
}
