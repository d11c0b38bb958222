//! JPEG 2000, as a JP2 file or a bare codestream, through the `hayro-jpeg2000` crate.

use hayro_jpeg2000::{ColorSpace, DecodeSettings, DecoderContext, Image};

use super::Format::Jpeg2000;
use super::raster::{Layout, Purpose, Raster};
use super::{Header, big_endian};
use crate::base::error::Result;
use crate::ops::memory::zeroed;

const CODESTREAM: &[u8] = b"\xFF\x4F\xFF\x51";
const START_OF_TILE: usize = 0xFF90;
const END_OF_CODESTREAM: usize = 0xFFD9;

pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\0\0\0\x0CjP  \r\n\x87\n") || bytes.starts_with(CODESTREAM)
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let stream = codestream(bytes).ok_or_else(|| Jpeg2000.cut_short())?;
    let field = |at| big_endian(stream, at, 4).ok_or_else(|| Jpeg2000.cut_short());
    Ok((field(8)?.saturating_sub(field(16)?), field(12)?.saturating_sub(field(20)?)))
}

/// The file from the start of its codestream on.
fn codestream(mut bytes: &[u8]) -> Option<&[u8]> {
    while !bytes.starts_with(CODESTREAM) {
        let (header, len) = match big_endian(bytes, 0, 4)? {
            1 => (16, big_endian(bytes, 8, 8)?),
            len => (8, len),
        };
        if bytes.get(4..8)? == b"jp2c" {
            return bytes.get(header..);
        }
        bytes = bytes.get(len.max(header)..)?;
    }
    Some(bytes)
}

/// Hops over segments and tiles to the end marker. A cut codestream would decode without complaint, but blurred.
fn find_end(stream: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match big_endian(stream, at, 2)? {
            END_OF_CODESTREAM => return Some(at),
            START_OF_TILE => match big_endian(stream, at + 6, 4)? {
                0 => memchr::memmem::rfind(&stream[at..], b"\xFF\xD9")?,
                len => len,
            },
            _ => 2 + big_endian(stream, at + 2, 2)?,
        };
    }
}

pub(super) fn decode(bytes: &[u8], header: &Header, purpose: Purpose) -> Result<Raster> {
    let stream = codestream(bytes).filter(|stream| find_end(stream).is_some()).ok_or_else(|| Jpeg2000.cut_short())?;
    let too_many = |count| Jpeg2000.unsupported(format!("{count}-channel"));
    if let Some(count @ 5..) = big_endian(stream, 40, 2) {
        return Err(too_many(count));
    }
    let settings = DecodeSettings { resolve_palette_indices: purpose == Purpose::Colours, ..Default::default() };
    let image = Image::new(bytes, &settings).map_err(|error| Jpeg2000.damaged(error))?;
    if (image.width() as usize, image.height() as usize) != (header.width, header.height) {
        return Err(Jpeg2000.unsupported("wholly subsampled"));
    }
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(|error| Jpeg2000.damaged(error))?;
    let components = decoded.components();
    let layout = match components.len() {
        1 => Layout::Grey,
        2 => Layout::GreyAlpha,
        3 => Layout::Rgb,
        4 if matches!(image.color_space(), ColorSpace::CMYK) && stream.len() < bytes.len() => Layout::Cmyk,
        4 => Layout::Rgba,
        count => return Err(too_many(count)),
    };
    let mut samples = zeroed::<u8>(header.width * header.height * components.len())?;
    if purpose == Purpose::Colours && components.iter().all(|component| component.bit_depth() == 8) {
        decoded.store_u8_into(&mut samples).map_err(|_| Jpeg2000.damaged("decoding stopped"))?;
        return Ok(Raster { layout, samples });
    }
    for (index, component) in components.iter().enumerate() {
        let white = (1 << component.bit_depth().min(38)) - 1;
        let is_alpha = components.len() % 2 == 0 && index == components.len() - 1;
        let purpose = if is_alpha { Purpose::Colours } else { purpose };
        for (out, value) in samples[index..].iter_mut().step_by(components.len()).zip(component.samples()) {
            *out = purpose.narrow(((value + 0.5) as i64).clamp(0, white), white)?;
        }
    }
    Ok(Raster { layout, samples })
}
