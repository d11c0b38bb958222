//! The first directory of tags in a TIFF or BigTIFF file. EXIF has the same structure.

use super::{big_endian, little_endian};

const ORIENTATION: usize = 274;

pub(super) fn orientation(exif: &[u8]) -> Option<u8> {
    let directory = Directory::read(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))?;
    u8::try_from(directory.first(ORIENTATION)?).ok().filter(|value| (1..=8).contains(value))
}

#[derive(Clone, Copy)]
pub(super) struct Directory<'a> {
    file: &'a [u8],
    entries: &'a [u8],
    pub(super) is_big_endian: bool,
    /// The bytes in a count or an offset: 4, or 8 in BigTIFF.
    word: usize,
}

impl<'a> Directory<'a> {
    pub(super) fn read(file: &'a [u8]) -> Option<Self> {
        let (is_big_endian, word) = match file {
            [b'I', b'I', 42, 0, ..] => (false, 4),
            [b'I', b'I', 43, 0, ..] => (false, 8),
            [b'M', b'M', 0, 42, ..] => (true, 4),
            [b'M', b'M', 0, 43, ..] => (true, 8),
            _ => return None,
        };
        let empty = Self { file, entries: &[], is_big_endian, word };
        let start = file.get(empty.integer(file, word, word)?..)?;
        let count_len = if word == 4 { 2 } else { 8 };
        let len = empty.integer(start, 0, count_len)?.checked_mul(4 + 2 * word)?;
        Some(Self { entries: start[count_len..].get(..len)?, ..empty })
    }

    pub(super) fn integer(self, bytes: &[u8], at: usize, len: usize) -> Option<usize> {
        if self.is_big_endian { big_endian(bytes, at, len) } else { little_endian(bytes, at, len) }
    }

    pub(super) fn has(self, tag: usize) -> bool {
        self.entry(tag).is_some()
    }

    fn entry(self, tag: usize) -> Option<&'a [u8]> {
        self.entries.chunks_exact(4 + 2 * self.word).find(|entry| self.integer(entry, 0, 2) == Some(tag))
    }

    /// The values of `tag`, if they are integers and lie within the file.
    pub(super) fn values(self, tag: usize) -> Option<impl ExactSizeIterator<Item = usize>> {
        let entry = self.entry(tag)?;
        let size = match self.integer(entry, 2, 2)? {
            1 | 6 => 1,
            3 | 8 => 2,
            4 | 9 => 4,
            16 | 17 => 8,
            _ => return None,
        };
        let len = self.integer(entry, 4, self.word)?.checked_mul(size)?;
        let inline = &entry[4 + self.word..];
        let data = if len <= self.word { inline } else { self.file.get(self.integer(inline, 0, self.word)?..)? };
        Some(data.get(..len)?.chunks_exact(size).map(move |value| self.integer(value, 0, size).unwrap_or(0)))
    }

    pub(super) fn first(self, tag: usize) -> Option<usize> {
        self.values(tag)?.next()
    }
}
