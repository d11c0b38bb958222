//! Finds an entry in the first directory of a TIFF file or of EXIF data, which has the same structure.
//!
//! The `tiff` crate neither tells where an entry lies nor opens EXIF, which holds no image. The `image` crate misses an
//! orientation that is stored in 32 bits, as some phones store it.

use tiff::tags::{Tag, Type};

use super::{big_endian, little_endian};

pub(super) fn orientation(exif: &[u8]) -> Option<u8> {
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let value = Entry::find(exif, Tag::Orientation)?.value(exif)?;
    u8::try_from(value).ok().filter(|value| (1..=8).contains(value))
}

/// The place of a tag that has one value.
pub(super) struct Entry {
    type_at: usize,
    value_at: usize,
    is_big_endian: bool,
}

fn integer(file: &[u8], at: usize, len: usize) -> Option<usize> {
    if file.starts_with(b"MM") { big_endian(file, at, len) } else { little_endian(file, at, len) }
}

impl Entry {
    pub(super) fn find(file: &[u8], tag: Tag) -> Option<Self> {
        // The bytes of an offset and of the number of entries. BigTIFF has more of both.
        let (word, count_len) = match file {
            [b'I', b'I', 42, 0, ..] | [b'M', b'M', 0, 42, ..] => (4, 2),
            [b'I', b'I', 43, 0, ..] | [b'M', b'M', 0, 43, ..] => (8, 8),
            _ => return None,
        };
        let start = integer(file, word, word)?;
        let count = integer(file, start, count_len)?;
        let mut entries = (start + count_len..file.len()).step_by(4 + 2 * word).take(count);
        let at = entries.find(|&at| integer(file, at, 2) == Some(tag.to_u16().into()))?;
        let entry = Self { type_at: at + 2, value_at: at + 4 + word, is_big_endian: file.starts_with(b"MM") };
        (integer(file, at + 4, word) == Some(1) && entry.value_at + word <= file.len()).then_some(entry)
    }

    fn value(&self, file: &[u8]) -> Option<usize> {
        let len = match Type::from_u16(integer(file, self.type_at, 2)? as u16)? {
            Type::BYTE => 1,
            Type::SHORT | Type::SSHORT => 2,
            Type::LONG | Type::SLONG => 4,
            _ => return None,
        };
        integer(file, self.value_at, len)
    }

    pub(super) fn overwrite(&self, file: &mut [u8], value: u32) {
        let long = Type::LONG.to_u16();
        let (long, value) = match self.is_big_endian {
            true => (long.to_be_bytes(), value.to_be_bytes()),
            false => (long.to_le_bytes(), value.to_le_bytes()),
        };
        file[self.type_at..][..2].copy_from_slice(&long);
        file[self.value_at..][..4].copy_from_slice(&value);
    }
}
