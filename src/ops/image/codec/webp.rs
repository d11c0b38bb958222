//! The first frame of a WebP, through the `image-webp` crate.

use std::io::Cursor;

use image_webp::WebPDecoder;

use super::Format::WebP;
use super::raster::{Layout, Raster, paste};
use super::{Header, Rect, little_endian};
use crate::base::error::Result;
use crate::ops::memory::zeroed;

const RIFF_HEADER: usize = 12;
/// The place, size, duration and flags of a frame of an animation, which its chunks follow.
const FRAME_HEADER: usize = 16;
const HAS_ALPHA: u8 = 0x10;

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let (name, body) = bytes.get(RIFF_HEADER..RIFF_HEADER + 4).zip(bytes.get(RIFF_HEADER + 8..)).unwrap_or_default();
    stated_size(name, body).ok_or_else(|| if body.len() < 10 { WebP.cut_short() } else { WebP.damaged("no header") })
}

pub(super) fn exif(bytes: &[u8]) -> Option<&[u8]> {
    find(bytes.get(RIFF_HEADER..)?, b"EXIF")
}

fn stated_size(name: &[u8], body: &[u8]) -> Option<(usize, usize)> {
    match name {
        b"VP8 " => Some((little_endian(body, 6, 2)? & 0x3FFF, little_endian(body, 8, 2)? & 0x3FFF)),
        b"VP8L" => little_endian(body, 1, 4).map(|bits| ((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)),
        b"VP8X" => Some((little_endian(body, 4, 3)? + 1, little_endian(body, 7, 3)? + 1)),
        _ => None,
    }
}

fn chunks(bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let len = little_endian(bytes, at + 4, 4)?;
        let chunk = bytes.get(at..at + 8 + len)?;
        at += 8 + len.next_multiple_of(2);
        Some((&chunk[..4], &chunk[8..]))
    })
}

fn find<'a>(bytes: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    chunks(bytes).find(|(name, _)| *name == wanted).map(|(_, body)| body)
}

pub(super) fn decode(bytes: &[u8], header: &Header) -> Result<Raster> {
    let len = little_endian(bytes, 4, 4).unwrap_or(0);
    let content = bytes.get(RIFF_HEADER..len + 8).ok_or_else(|| WebP.cut_short())?;
    let Some(frame) = find(content, b"ANMF") else {
        return decode_still(content, header.width, header.height);
    };
    // The first frame is not blended with anything, which the crate's own animation would do, and round.
    let (fields, frame) = frame.split_at_checked(FRAME_HEADER).ok_or_else(|| WebP.damaged("a frame is empty"))?;
    let [left, top, width, height] = [0, 3, 6, 9].map(|at| little_endian(fields, at, 3).unwrap_or(0));
    let place = Rect { top: top * 2, left: left * 2, height: height + 1, width: width + 1 };
    if place.left + place.width > header.width || place.top + place.height > header.height {
        return Err(WebP.damaged("a frame lies outside the canvas"));
    }
    let still = decode_still(frame, place.width, place.height)?;
    let has_alpha = find(content, b"VP8X").and_then(<[u8]>::first).is_some_and(|flags| flags & HAS_ALPHA != 0);
    let layout = if has_alpha { Layout::Rgba } else { Layout::Rgb };
    let step = layout.samples();
    let mut pixels = zeroed::<u8>(place.width * place.height * step)?;
    still.layout.convert(&still.samples, step, &mut pixels);
    let mut samples = zeroed::<u8>(header.width * header.height * step)?;
    paste(&pixels, place, step, header.width, &mut samples);
    Ok(Raster { layout, samples })
}

/// Gives the crate a file of just the pixels among `content`, once their own size is known to be the one expected:
/// it allocates for that size before it compares.
fn decode_still(content: &[u8], width: usize, height: usize) -> Result<Raster> {
    let (name, body) = chunks(content)
        .find(|(name, _)| matches!(*name, b"VP8 " | b"VP8L"))
        .filter(|(name, body)| stated_size(name, body) == Some((width, height)))
        .ok_or_else(|| WebP.damaged("it has no frame of the size in its header"))?;
    let mut file = b"RIFF\0\0\0\0WEBP".to_vec();
    let mut append = |name: &[u8], body: &[u8]| {
        for part in [name, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]] {
            file.extend_from_slice(part);
        }
    };
    if let Some(alpha) = find(content, b"ALPH").filter(|_| name == b"VP8 ") {
        let sides = [width, height].map(|side| (side - 1).to_le_bytes());
        append(b"VP8X", &[&[HAS_ALPHA, 0, 0, 0], &sides[0][..3], &sides[1][..3]].concat());
        append(b"ALPH", alpha);
    }
    append(name, body);
    let len = (file.len() - 8) as u32;
    file[4..8].copy_from_slice(&len.to_le_bytes());

    let mut decoder = WebPDecoder::new(Cursor::new(&file[..])).map_err(|error| WebP.damaged(error))?;
    let layout = if decoder.has_alpha() { Layout::Rgba } else { Layout::Rgb };
    let mut samples = zeroed::<u8>(width * height * layout.samples())?;
    decoder.read_image(&mut samples).map_err(|error| WebP.damaged(error))?;
    Ok(Raster { layout, samples })
}
