//! Parts of files, for those that are not mapped: remote ones, and local ones that others may cut.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::buffer::Buffer;
use memmap2::{MmapMut, MmapOptions};

use super::{Files, Reach, changed, owned, paging};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, InFile, Result};
use crate::cache::Cache;
use crate::format::Lookahead;
use crate::storage;

/// Sixteen of the longest requests, which together fill a fast link.
const REMOTE_BYTES_AHEAD: u64 = 64 << 20;
/// Keeps a disk's queue full, and is used long before the page cache would evict it.
const LOCAL_BYTES_AHEAD: u64 = 16 << 20;
#[cfg(target_os = "linux")]
/// From eight pages on, one call to map them costs less than their faults.
const MIN_POPULATED_BYTES: u64 = 32 << 10;

/// A file's number, and some of its bytes.
pub(crate) type FileRange = (usize, Range<u64>);

impl Files {
    /// Whether reading only some of a file costs less than all.
    pub(crate) fn is_ranged(&self, file: usize) -> bool {
        !self.members[file].is_mapped() && self.mapped(file).is_none()
    }

    pub(crate) fn are_ranged(&self) -> bool {
        self.has_unmapped && (0..self.len()).any(|file| self.is_ranged(file))
    }

    /// Whether reading has still to fetch from a store.
    pub(crate) fn is_remote(&self) -> bool {
        self.has_objects && (0..self.len()).any(|file| self.object(file).is_some())
    }

    fn object(&self, file: usize) -> Option<&Arc<storage::Object>> {
        if let Reach::Remote(object) = &self.members[file].reach {
            Some(object).filter(|_| self.is_ranged(file))
        } else {
            None
        }
    }

    /// For `explain`.
    pub(crate) fn way(&self) -> &'static str {
        match (self.is_remote(), self.are_ranged()) {
            (true, _) => "fetched in ranges",
            (_, true) => "read in ranges",
            _ => "mapped",
        }
    }

    fn check(&self, file: usize, range: &Range<u64>) -> Result<usize> {
        let outside =
            || Error::data(format!("bytes {range:?} lie outside the file, so it is damaged or cut short; restore it"));
        (range.start <= range.end && range.end <= self.size(file))
            .then(|| (range.end - range.start) as usize)
            .ok_or_else(outside)
            .in_file(self.path(file))
    }

    /// Fills each buffer from its file, starting at its offset.
    fn fill<'a>(&self, jobs: impl Iterator<Item = (usize, u64, &'a mut [u8])>) -> Result<()> {
        let (mut remote, mut last) = (Vec::new(), None);
        for (file, start, out) in jobs {
            if let Some(object) = self.object(file) {
                remote.push((object, start, out));
            } else if self.is_ranged(file) {
                let opened = last
                    .take()
                    .filter(|(held, _)| *held == file)
                    .map_or_else(|| self.members[file].open(), |(_, held)| Ok(held));
                let opened = &last.insert((file, opened.in_file(self.path(file))?)).1;
                let cut = |error: std::io::Error| {
                    if error.kind() == std::io::ErrorKind::UnexpectedEof { changed() } else { error.into() }
                };
                opened.read_exact_at(out, start).map_err(cut).in_file(self.path(file))?;
            } else {
                out.copy_from_slice(&self.bytes(file)?[start as usize..][..out.len()]);
            }
        }
        storage::fill(&mut remote)
    }

    /// Remote ones are fetched side by side.
    pub(crate) fn read_all(&self, ranges: &[FileRange]) -> Result<Vec<Buffer>> {
        let lengths = ranges.iter().map(|(file, range)| self.check(*file, range)).collect::<Result<Vec<_>>>()?;
        let copied = || ranges.iter().zip(&lengths).filter(|((file, _), _)| self.has_unmapped && self.is_ranged(*file));
        let jobs: Vec<_> = copied().map(|((file, range), &len)| (*file, range.start, len)).collect();
        if jobs.len() < ranges.len() {
            // A file that is in memory stays so, but one that was not may have become so meanwhile.
            let one = |((file, range), &len): (&FileRange, _)| match self.is_ranged(*file) {
                true => self.read(*file, range.clone()),
                false => Ok(self.bytes(*file)?.slice_with_length(range.start as usize, len)),
            };
            return ranges.iter().zip(&lengths).map(one).collect();
        }
        let mut all = Pooled::new(lengths.iter().sum())?;
        let mut rest = all.bytes();
        self.fill(
            jobs.into_iter().map(|(file, start, len)| (file, start, rest.split_off_mut(..len).unwrap_or_default())),
        )?;
        let all = all.finish();
        Ok(lengths
            .iter()
            .scan(0, |start, &len| Some(all.slice_with_length(std::mem::replace(start, *start + len), len)))
            .collect())
    }

    pub(crate) fn read(&self, file: usize, range: Range<u64>) -> Result<Buffer> {
        Ok(self.read_all(&[(file, range)])?.remove(0))
    }

    /// How far ahead rows that take `bytes` in all should be shown to [`prefetch`](Self::prefetch).
    pub(crate) fn lookahead(&self, bytes: u64) -> Option<Lookahead> {
        let is_remote = self.is_remote();
        let ahead = match is_remote {
            true => Cache::from_env()
                .ok()?
                .stated_limit()
                .map_or(REMOTE_BYTES_AHEAD, |limit| REMOTE_BYTES_AHEAD.min(limit / 8)),
            false if bytes > 2 * LOCAL_BYTES_AHEAD && self.are_resident() && !self.are_ranged() => LOCAL_BYTES_AHEAD,
            false => return None,
        };
        Some(Lookahead { share: (ahead as f64 / bytes.max(1) as f64).min(1.0), decodes: false, is_remote })
    }

    /// Brings remote bytes into the cache, and starts to bring mapped ones into memory.
    pub(crate) fn prefetch(&self, ranges: Vec<FileRange>) -> Result<()> {
        let (mut remote, mut mapped) = (Vec::new(), Vec::new());
        for (file, range) in
            ranges.into_iter().filter(|(file, range)| range.start < range.end && range.end <= self.size(*file))
        {
            match self.object(file) {
                Some(object) => remote.push((Arc::clone(object), range)),
                None => mapped.extend(self.mapped(file).map(|bytes| &bytes[range.start as usize..range.end as usize])),
            }
        }
        paging::read_ahead(&mapped, 0);
        storage::prefetch(remote)
    }

    /// Waits until these bytes of mapped files are in memory.
    pub(crate) fn load(&self, ranges: Vec<FileRange>) -> Result<paging::Loaded> {
        let mut spans = Vec::new();
        for (file, range) in ranges.into_iter().filter(|_| self.resident) {
            self.bytes(file)?;
            spans.extend(self.mapped(file).and_then(|bytes| bytes.get(range.start as usize..range.end as usize)));
        }
        Ok(paging::load(&spans))
    }

    pub(crate) fn sparse(&self, file: usize) -> Result<Sparse<'_>> {
        let memory = MmapOptions::new().len(self.size(file) as usize).no_reserve_swap().map_anon()?;
        // A huge page would be zeroed for each small part.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::NoHugePage);
        Ok(Sparse { files: self, file, memory })
    }

    /// The file, of which only `ranges` need be right.
    pub(crate) fn partly(&self, file: usize, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<Buffer> {
        if !self.is_ranged(file) {
            return self.bytes(file);
        }
        let mut sparse = self.sparse(file)?;
        sparse.load(ranges).map(|()| sparse.finish())
    }
}

/// A file with only some parts filled in, for readers that work on all of its bytes. The rest is zeros, and takes no
/// memory.
pub(crate) struct Sparse<'a> {
    files: &'a Files,
    file: usize,
    memory: MmapMut,
}

impl Sparse<'_> {
    /// What lies past the end is left out.
    pub(crate) fn load(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let size = self.memory.len() as u64;
        let mut ranges: Vec<_> =
            ranges.into_iter().map(|span| span.start..span.end.min(size)).filter(|span| !span.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| (next.start <= last.end).then(|| last.end = last.end.max(next.end)).is_some());
        // One call costs less than a fault for each page. An old kernel refuses it, which does no harm.
        #[cfg(target_os = "linux")]
        for range in ranges.iter().filter(|range| range.end - range.start >= MIN_POPULATED_BYTES) {
            let len = (range.end - range.start) as usize;
            let _ = self.memory.advise_range(memmap2::Advice::PopulateWrite, range.start as usize, len);
        }
        let mut rest = &mut self.memory[..];
        let jobs = ranges.into_iter().rev().map(|range| {
            let tail = rest.split_off_mut(range.start as usize..).unwrap_or_default();
            (self.file, range.start, &mut tail[..(range.end - range.start) as usize])
        });
        self.files.fill(jobs)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory
    }

    pub(crate) fn finish(self) -> Buffer {
        owned(self.memory)
    }
}
