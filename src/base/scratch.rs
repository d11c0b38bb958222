//! Working arrays that grow with the rows of a dataset. Large ones are mapped files, which the system can page out.

use std::io::Write;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use arrow::datatypes::ArrowNativeType;
use memmap2::MmapMut;

use super::error::Result;
use super::{interrupt, memory};

/// A build has at most five arrays, so this bounds its private memory at 40 MiB. Smaller files are not worth making.
const MIN_FILE_BYTES: usize = 8 << 20;

/// Where large arrays go. The default has no folder, and keeps them in memory.
#[derive(Clone, Default)]
pub(crate) struct ScratchSpace {
    folder: Option<PathBuf>,
}

impl ScratchSpace {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self { folder: Some(folder.to_owned()) }
    }

    /// An array of `len` zeros. It is in memory if the folder cannot take it, and fails if memory cannot either.
    pub(crate) fn zeros<T: ArrowNativeType>(&self, len: usize) -> Result<Scratch<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let in_file = self.folder.as_ref().filter(|_| bytes >= MIN_FILE_BYTES).map(|folder| mapped_file(folder, bytes));
        let map = match in_file.transpose()?.flatten() {
            Some(map) => map,
            None => {
                check_index_fits(bytes)?;
                MmapMut::map_anon(bytes.max(1))?
            }
        };
        Ok(Scratch { map, len, values: PhantomData })
    }
}

/// Fails if `bytes` of an index, which the cache did not take, do not fit in memory either.
pub(crate) fn check_index_fits(bytes: usize) -> Result<()> {
    memory::check(bytes as u64, "an index of these rows", "use fewer rows, give the cache room for it")
}

/// A file without a name, or `None` if the disk refuses. Its zeros are written out, as a full disk would answer a store
/// into a hole with `SIGBUS`.
fn mapped_file(folder: &Path, bytes: usize) -> Result<Option<MmapMut>> {
    let Ok(mut file) = tempfile::tempfile_in(folder) else { return Ok(None) };
    let zeros = vec![0; MIN_FILE_BYTES];
    for start in (0..bytes).step_by(zeros.len()) {
        interrupt::poll()?;
        if file.write_all(&zeros[..zeros.len().min(bytes - start)]).is_err() {
            return Ok(None);
        }
    }
    // SAFETY: no other process can open the file.
    Ok(unsafe { MmapMut::map_mut(&file) }.ok())
}

pub(crate) struct Scratch<T> {
    map: MmapMut,
    len: usize,
    values: PhantomData<T>,
}

impl<T: ArrowNativeType> Scratch<T> {
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The same bits as 64-bit words.
    pub(crate) fn into_words(self) -> Scratch<u64> {
        const { assert!(size_of::<T>() == size_of::<u64>()) };
        Scratch { map: self.map, len: self.len, values: PhantomData }
    }
}

impl<T: ArrowNativeType> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping starts at a page and holds `len` values. Any bits are a valid Arrow number.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.len) }
    }
}

impl<T: ArrowNativeType> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().cast(), self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_start_as_zeros_and_leave_no_file_with_or_without_a_usable_folder() {
        let folder = tempfile::tempdir().unwrap();
        for space in [folder.path(), &folder.path().join("missing")].map(ScratchSpace::in_folder) {
            for len in [0, 5, MIN_FILE_BYTES / 8 + 3] {
                let mut array = space.zeros::<u64>(len).unwrap();
                assert_eq!(&*array, vec![0; len]);
                array.fill(7);
                assert_eq!(folder.path().read_dir().unwrap().count(), 0);
            }
        }
        assert!(ScratchSpace::default().zeros::<u64>(1 << 50).is_err());
    }
}
