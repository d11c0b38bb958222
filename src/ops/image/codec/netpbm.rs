//! PBM, PGM and PPM, plain and binary, through the `image` crate.

use std::io::Read;

use image::codecs::pnm::{PnmDecoder, PnmSubtype};
use image::{ImageDecoder, ImageError};

use super::Format::Netpbm;
use super::raster::{Layout, Purpose, Raster, greys, rescale};
use crate::base::error::Result;
use crate::ops::memory::zeroed;

/// Text can start with "P1 " too, so a whole header has to follow.
pub(super) fn has_magic(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'1'..=b'6', space, ..] if space.is_ascii_whitespace()) && size(bytes).is_ok()
}

fn open<R: Read>(file: R) -> Result<PnmDecoder<R>> {
    PnmDecoder::new(file).map_err(|error| Netpbm.damaged(error))
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let (width, height) = open(bytes)?.dimensions();
    Ok((width as usize, height as usize))
}

pub(super) fn decode(bytes: &[u8], purpose: Purpose) -> Result<Raster> {
    let (mut data, header) = open(bytes)?.into_inner();
    let white = header.maximal_sample() as usize;
    let is_bitmap = matches!(header.subtype(), PnmSubtype::Bitmap(_));
    // The crate scales samples to the whole range of their type. Told that they have it, it gives them as stored.
    let range = match white {
        _ if is_bitmap => "",
        ..=255 => "255\n",
        _ => "65535\n",
    };
    let restated = format!("P{} {} {}\n{range}", char::from(bytes[1]), header.width(), header.height());
    let decoder = open(restated.as_bytes().chain(&mut data))?;
    let mut stored = zeroed::<u8>(decoder.total_bytes() as usize)?;
    let outcome = decoder.read_image(&mut stored);
    outcome.map_err(|error| match error {
        ImageError::Decoding(error) if !data.is_empty() => Netpbm.damaged(error),
        _ => Netpbm.cut_short(),
    })?;
    let layout = match header.subtype() {
        PnmSubtype::Pixmap(_) => Layout::Rgb,
        _ if white < 255 => Layout::Indexed(greys(white)),
        _ => Layout::Grey,
    };
    let narrow = |value: u16| match layout {
        Layout::Rgb if purpose == Purpose::Colours => Ok(rescale(value.into(), white)),
        _ => purpose.narrow(value.into(), white.max(255) as i64),
    };
    let samples = match white {
        _ if is_bitmap => stored.iter().map(|value| value & 1).collect(),
        255 => stored,
        ..255 => stored.iter().map(|&value| narrow(value.into())).collect::<Result<_>>()?,
        _ => stored.as_chunks().0.iter().map(|&pair| narrow(u16::from_ne_bytes(pair))).collect::<Result<_>>()?,
    };
    Ok(Raster { layout, samples })
}
