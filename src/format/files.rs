//! The files of one source: their identity, and their mappings. No descriptor stays open.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;
use memmap2::Mmap;

use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::size;
use crate::cache::{Entry, Fingerprint, Fingerprinter};

/// Linux allows a process 65,530 mappings. Sources beyond this share map each file only while reading it.
const MOST_RESIDENT: usize = 16_384;
/// So few files are mapped at once, and then stay readable if they are replaced or removed.
const MAPPED_AT_OPEN: usize = 64;
static RESIDENT: AtomicUsize = AtomicUsize::new(0);

/// What changes when a file's content does. The change time also catches a copy that keeps the other time.
#[derive(Clone, PartialEq)]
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
struct Member {
    /// As the user wrote it, for messages.
    name: PathBuf,
    absolute: PathBuf,
    stamp: Stamp,
    mapping: OnceLock<Buffer>,
}

pub(super) struct Files {
    members: Vec<Member>,
    resident: bool,
    fingerprint: Fingerprint,
    /// Whether the files are being read and mapped in bulk.
    loading: AtomicBool,
    /// Keeps cached files from being evicted.
    entries: Vec<Entry>,
    /// The size of the files that the user named, whatever copies are read in their place.
    stored_bytes: u64,
}

impl Files {
    pub(super) fn new(paths: Vec<PathBuf>, entry: Option<Entry>) -> Result<Self> {
        let mut fingerprint = Fingerprinter::new("files");
        let mut members = Vec::with_capacity(paths.len());
        for name in paths {
            let (absolute, metadata) = (std::path::absolute(&name).in_file(&name)?, name.metadata().in_file(&name)?);
            if !metadata.is_file() {
                return Err(Error::invalid("this is not a regular file; save the data to one first").in_file(&name));
            }
            let stamp = Stamp::from(metadata);
            fingerprint.number(stamp.size).number(stamp.inode).debug((stamp.modified, stamp.changed));
            fingerprint.bytes(absolute.as_os_str().as_encoded_bytes());
            members.push(Member { name, absolute, stamp, mapping: OnceLock::new() });
        }
        let stored_bytes = members.iter().map(|member| member.stamp.size).sum();
        Self::assemble(members, fingerprint.finish(), Vec::from_iter(entry), stored_bytes)
    }

    /// The same files, with each of `changed` read from the file of that number in `entry`.
    pub(super) fn with_copies(&self, changed: &[usize], entry: Entry, fingerprint: Fingerprint) -> Result<Self> {
        let mut members = self.members.clone();
        for &file in changed {
            let absolute = entry.folder().join(file.to_string());
            let (name, stamp) = (members[file].name.clone(), absolute.metadata().in_file(&absolute)?.into());
            members[file] = Member { name, absolute, stamp, mapping: OnceLock::new() };
        }
        Self::assemble(members, fingerprint, [&self.entries[..], &[entry]].concat(), self.stored_bytes)
    }

    /// The same files, with other bytes for some of them.
    pub(super) fn with_contents(&self, contents: Vec<(usize, Buffer)>, fingerprint: Fingerprint) -> Result<Self> {
        let mut members = self.members.clone();
        for (file, bytes) in contents {
            (members[file].stamp.size, members[file].mapping) = (bytes.len() as u64, bytes.into());
        }
        Self::assemble(members, fingerprint, self.entries.clone(), self.stored_bytes)
    }

    fn assemble(
        members: Vec<Member>,
        fingerprint: Fingerprint,
        entries: Vec<Entry>,
        stored_bytes: u64,
    ) -> Result<Self> {
        let reserve = |taken| Some(taken + members.len()).filter(|&sum| sum <= MOST_RESIDENT);
        let resident = RESIDENT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok();
        let files = Self { members, resident, fingerprint, loading: false.into(), entries, stored_bytes };
        if files.len() <= MAPPED_AT_OPEN {
            (0..files.len()).try_for_each(|file| files.bytes(file).map(drop))?;
        }
        Ok(files)
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn path(&self, file: usize) -> &Path {
        &self.members[file].name
    }

    pub(super) fn size(&self, file: usize) -> u64 {
        self.members[file].stamp.size
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub(super) fn total_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub(super) fn describe(&self, format: &str) -> String {
        let bytes = size::bytes(self.total_bytes());
        match &self.members[..] {
            [only] => format!("{} ({format}, {bytes})", only.name.display()),
            _ => format!("{} ({format}, {bytes})", size::counted(self.len() as u64, "file")),
        }
    }

    /// Whether a file stays mapped once it has been read.
    pub(super) fn are_resident(&self) -> bool {
        self.resident
    }

    #[inline]
    pub(super) fn mapped(&self, file: usize) -> Option<&Buffer> {
        self.members[file].mapping.get()
    }

    pub(super) fn bytes(&self, file: usize) -> Result<Buffer> {
        let member = &self.members[file];
        if let Some(bytes) = member.mapping.get() {
            return Ok(bytes.clone());
        }
        let bytes = map(member).in_file(&member.name)?;

        Ok(if self.resident { member.mapping.get_or_init(|| bytes).clone() } else { bytes })
    }

    /// Whether this call is the first to ask for loading in bulk.
    pub(super) fn begin_loading(&self) -> bool {
        self.resident && !self.loading.swap(true, Ordering::Relaxed)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if self.resident {
            RESIDENT.fetch_sub(self.members.len(), Ordering::Relaxed);
        }
    }
}

fn map(member: &Member) -> Result<Buffer> {
    let file = File::open(&member.absolute)?;
    let now = Stamp::from(file.metadata()?);
    if (now.size, now.inode, now.modified) != (member.stamp.size, member.stamp.inode, member.stamp.modified) {
        return Err(Error::new(ErrorKind::Io, "the file has changed since it was opened; open the dataset again"));
    }
    if now.size == 0 {
        return Ok(Buffer::default());
    }
    // SAFETY: the docs require that a file is not written in place while it is open. Our writers rename.
    let map = unsafe { Mmap::map(&file) }?;
    let (start, len) = (NonNull::from(&map[..]).cast(), map.len());
    // SAFETY: the owner keeps the `len` bytes at `start` mapped.
    Ok(unsafe { Buffer::from_custom_allocation(start, len, Arc::new(map)) })
}
