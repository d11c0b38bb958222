//! Compression, recognised by content.

use std::io::{Read, Write};

use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;

pub(in crate::format) fn is_compressed(bytes: &[u8]) -> Result<bool> {
    let other = match bytes {
        // A zstd file may start with a frame that is to be skipped.
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => return Ok(true),
        [b'P', b'K', 3, 4, ..] => "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook; save the sheet as CSV",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "compressed with bzip2; decompress it, or use gzip or zstd",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz; decompress it, or use gzip or zstd",
        _ if bytes.starts_with(b"version https://git-lfs") => "a Git LFS pointer; fetch the data with `git lfs pull`",
        _ => return Ok(false),
    };
    Err(Error::data(format!("this is {other}")))
}

fn reader(bytes: &[u8]) -> Result<Box<dyn Read + '_>> {
    if bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(Box::new(flate2::bufread::MultiGzDecoder::new(bytes)));
    }
    let mut decoder = zstd::Decoder::with_buffer(bytes)?;
    // Large public dumps are made with `--long=31`.
    decoder.window_log_max(31)?;
    Ok(Box::new(decoder))
}

pub(in crate::format) fn unpack(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let (mut reader, mut buffer) = (reader(bytes)?, vec![0; 256 << 10]);
    let mut done = 0;
    loop {
        check_cancelled()?;
        let damaged = |error| {
            let place = format!("after byte {done} of its content");
            Error::data(format!("the compressed data is damaged or cut short ({error}, {place}); fetch it again"))
        };
        match reader.read(&mut buffer).map_err(damaged)? {
            0 => return Ok(()),
            count => out.write_all(&buffer[..count]).map(|()| done += count)?,
        }
    }
}

/// As much as can be decompressed from the first bytes of a file.
pub(in crate::format) fn head(start: Vec<u8>) -> Vec<u8> {
    if !is_compressed(&start).unwrap_or(false) {
        return start;
    }
    let mut text = Vec::new();
    // The stream is cut, so it is bound to fail at some point.
    let _ = reader(&start).map(|reader| reader.take(start.len() as u64).read_to_end(&mut text));
    text
}
