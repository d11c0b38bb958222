//! Compression, recognised by content.

use std::io::{Read, Write};

use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;

/// Twice what gzip can reach. Real data shrinks 3 to 50 times.
const MAX_RATIO: usize = 2000;
/// Output up to this size may have any ratio.
const HARMLESS_BYTES: usize = 512 << 20;
/// The dictionary of `xz -9` is 64 MiB, and that of `zstd --long=31`, which large public dumps use, is this.
const MAX_WINDOW_LOG: u32 = 31;

/// A reader of the content, if the bytes are compressed.
fn decompressor(bytes: &[u8]) -> Result<Option<Box<dyn Read + '_>>> {
    let other = match bytes {
        [0x1f, 0x8b, ..] => return Ok(Some(Box::new(flate2::bufread::MultiGzDecoder::new(bytes)))),
        // A zstd file may start with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            return Ok(Some(Box::new(decoder)));
        }
        // A block follows, or the end of an empty stream.
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, 0x45, ..] => {
            return Ok(Some(Box::new(bzip2::bufread::MultiBzDecoder::new(bytes))));
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            let stream =
                liblzma::stream::Stream::new_stream_decoder(1 << MAX_WINDOW_LOG, liblzma::stream::CONCATENATED);
            return Ok(Some(Box::new(liblzma::bufread::XzDecoder::new_stream(
                bytes,
                stream.map_err(Error::internal)?,
            ))));
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook; save the sheet as CSV",
        [b'7', b'z', 0xbc, 0xaf, ..] | [b'R', b'a', b'r', b'!', 0x1a, ..] => "a 7z or RAR archive; unpack it",
        [4, 0x22, 0x4d, 0x18, ..] => "compressed with LZ4; decompress it, or use zstd",
        _ => return Ok(None),
    };
    Err(Error::data(format!("this is {other}")))
}

pub(crate) fn is_compressed(bytes: &[u8]) -> Result<bool> {
    Ok(decompressor(bytes)?.is_some())
}

/// Writes the content of `bytes`, which may be compressed or not.
pub(crate) fn unpack(bytes: &[u8], out: &mut dyn Write) -> Result<()> {
    let mut reader = decompressor(bytes)?.unwrap_or_else(|| Box::new(bytes));
    let (mut buffer, mut done) = (vec![0; 256 << 10], 0);
    while done <= HARMLESS_BYTES.max(MAX_RATIO * bytes.len()) {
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
    Err(Error::data("this expands more than the limit of 2,000 times; if it is really data, decompress it yourself"))
}

/// Up to `limit` bytes of the content of a file's first bytes, and whether their stream ended there.
pub(super) fn unpack_start(start: &[u8], limit: usize) -> (Vec<u8>, bool) {
    let reader = decompressor(start).ok().flatten().unwrap_or_else(|| Box::new(start));
    let mut content = Vec::new();
    let has_ended = reader.take(limit as u64).read_to_end(&mut content).is_ok_and(|len| len < limit);
    (content, has_ended)
}

/// As much as can be decompressed from the first bytes of a file.
pub(crate) fn head(start: Vec<u8>) -> Vec<u8> {
    unpack_start(&start, start.len().max(4096)).0
}
