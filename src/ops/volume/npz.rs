//! The arrays in an `.npz` file, which is a ZIP archive of `.npy` files. Their names are only ever keys.

use std::io::{Cursor, Read, Write};
use std::ops::Range;

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::npy::{Header, MAX_HEADER_BYTES};
use super::strided::{Bytes, Strided};
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;
use crate::ops::memory::reserve;

/// Deflate cannot shrink anything by more.
const MAX_SHRINKING: usize = 1032;
const PIECE: usize = 1 << 16;

/// An array in a file. An `.npy` file is one without a name.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) name: Option<String>,
    pub(crate) stored: Range<usize>,
    /// Once it is inflated.
    pub(crate) size: usize,
    /// The member's checksum, if it is compressed.
    pub(crate) deflated: Option<u32>,
    /// The member's checksum, if it is in an archive and not compressed.
    pub(crate) plain: Option<u32>,
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::data(format!("this .npz file is damaged or cut short ({why}); restore it, or save it again"))
}

pub(crate) fn members(file: &[u8]) -> Result<Vec<Member>> {
    if !file.starts_with(b"PK") {
        return Ok(vec![Member { name: None, stored: 0..file.len(), size: file.len(), deflated: None, plain: None }]);
    }
    let (mut archive, mut members) = (ZipArchive::new(Cursor::new(file)).map_err(damaged)?, Vec::new());
    for nth in 0..archive.len() {
        let entry = archive.by_index_raw(nth).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?;
        let Some(name) = name.strip_suffix(".npy").filter(|name| !name.starts_with("__MACOSX/")) else { continue };
        let start = entry.data_start().unwrap_or(0) as usize;
        let packed = entry.compressed_size() as usize;
        let size = entry.size() as usize;
        let deflated = match entry.compression() {
            _ if entry.encrypted() => return Err(Error::data("this .npz file is encrypted; unpack it")),
            CompressionMethod::STORE => None,
            CompressionMethod::DEFLATE => Some(entry.crc32()),
            _ => return Err(Error::data("this .npz file is compressed in an unusual way; save it with numpy.savez")),
        };
        let fits = if deflated.is_some() { size / MAX_SHRINKING <= packed } else { size == packed };
        if !fits || start.checked_add(packed).is_none_or(|end| end > file.len()) {
            return Err(damaged(format!("{name:?} has an impossible size")));
        }
        let plain = deflated.is_none().then(|| entry.crc32());
        members.push(Member { name: Some(name.to_owned()), stored: start..start + packed, size, deflated, plain });
    }
    if members.is_empty() {
        Err(Error::data("this archive has no .npy file in it; check the file"))
    } else {
        Ok(members)
    }
}

impl Member {
    pub(crate) fn header(&self, file: &[u8]) -> Result<Header> {
        let stored = &file[self.stored.clone()];
        let mut start = Vec::new();
        if self.deflated.is_some() {
            DeflateDecoder::new(stored).take(MAX_HEADER_BYTES as u64 + 12).read_to_end(&mut start).map_err(damaged)?;
        }
        let header = Header::parse(if self.deflated.is_some() { &start } else { stored }, self.size);
        header.map_err(|error| self.name.iter().fold(error, |error, name| error.noting(&format!("in {name:?}"))))
    }

    /// Reads all of a member that is not compressed. Another is checked as it is inflated.
    pub(crate) fn verify(&self, file: &[u8]) -> Result<()> {
        let Some(checksum) = self.plain else { return Ok(()) };
        let mut sum = flate2::Crc::new();
        for piece in file[self.stored.clone()].chunks(PIECE << 8) {
            check_cancelled()?;
            sum.update(piece);
        }
        if sum.sum() == checksum { Ok(()) } else { Err(damaged("its checksum is wrong")) }
    }

    /// Writes it as an `.npy` file.
    pub(crate) fn unpack(&self, file: &[u8], out: &mut dyn Write) -> Result<()> {
        let stored = &file[self.stored.clone()];
        let Some(checksum) = self.deflated else { return Ok(out.write_all(stored)?) };
        let (mut reader, mut piece) = (CrcReader::new(DeflateDecoder::new(stored)), vec![0; PIECE]);
        for done in (0..self.size).step_by(PIECE) {
            check_cancelled()?;
            let piece = &mut piece[..PIECE.min(self.size - done)];
            reader.read_exact(piece).map_err(damaged)?;
            out.write_all(piece)?;
        }
        if reader.crc().sum() == checksum { Ok(()) } else { Err(damaged("its checksum is wrong")) }
    }

    /// The member's array, which is read in place unless it is compressed.
    pub(crate) fn view<'a>(&self, header: &Header, file: Bytes<'a>) -> Result<Strided<'a>> {
        if self.deflated.is_none() {
            return Ok(header.view(file.slice(self.stored.clone())));
        }
        let mut unpacked = Vec::new();
        reserve(&mut unpacked, self.size)?;
        self.unpack(&file, &mut unpacked)?;
        Ok(header.view(Bytes::Shared(unpacked.into())))
    }
}
