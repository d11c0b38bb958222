//! PNG. The `png` crate inflates and unfilters; samples stay as stored, so that masks keep their indices.

use std::io::{Cursor, ErrorKind};

use png::{ColorType, Decoder, DecodingError, Encoder, Limits};

use super::Format::Png;
use super::raster::{Layout, Purpose, Raster, greys, palette, unpack};
use super::{Header, big_endian};
use crate::base::error::{Error, Result};
use crate::ops::memory::zeroed;

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    match chunks(bytes).next().ok_or_else(|| Png.cut_short())? {
        (b"IHDR", body) => big_endian(body, 0, 4).zip(big_endian(body, 4, 4)).ok_or_else(|| Png.cut_short()),
        (b"CgBI", _) => Err(Png.unsupported("Apple's CgBI")),
        _ => Err(Png.damaged("it does not start with a header")),
    }
}

pub(super) fn exif(bytes: &[u8]) -> Option<&[u8]> {
    chunks(bytes).find(|(name, _)| name == b"eXIf").map(|(_, body)| body)
}

fn chunks(bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut at = 8;
    std::iter::from_fn(move || {
        let len = big_endian(bytes, at, 4)?;
        let chunk = bytes.get(at + 4..at + 8 + len)?;
        at += len + 12;
        Some(chunk.split_at(4))
    })
}

pub(super) fn decode(bytes: &[u8], header: &Header, purpose: Purpose) -> Result<Raster> {
    let mut decoder = Decoder::new_with_limits(Cursor::new(bytes), Limits { bytes: usize::MAX });
    // These are compressed, so a small file could inflate without bound.
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().map_err(explain)?;
    let mut stored = zeroed::<u8>(reader.output_buffer_size().ok_or_else(|| Png.damaged("it is too large"))?)?;
    let frame = reader.next_frame(&mut stored).map_err(explain)?;
    let bits = frame.bit_depth as usize;
    // The crate's copy of this chunk has a layout that depends on the depth.
    let transparency = chunks(bytes).take_while(|(name, _)| name != b"IDAT").find(|(name, _)| name == b"tRNS");
    let transparency = transparency.map_or(&[][..], |(_, body)| body);

    let layout = match frame.color_type {
        ColorType::Indexed => {
            let colours = reader.info().palette.as_deref().ok_or_else(|| Png.damaged("it has no palette"))?;
            let mut palette = palette(colours.as_chunks().0.iter().copied());
            palette.iter_mut().zip(transparency).for_each(|(entry, &alpha)| entry[3] = alpha);
            Layout::Indexed(palette)
        }
        ColorType::Grayscale if bits < 8 || bits == 8 && !transparency.is_empty() => {
            let white = (1 << bits) - 1;
            let mut palette = greys(white);
            // The transparent grey is a stored value, of which only the image's bits count.
            if let Some(key) = big_endian(transparency, 0, 2) {
                palette[key & white][3] = 0;
            }
            Layout::Indexed(palette)
        }
        ColorType::Grayscale => Layout::Grey,
        ColorType::GrayscaleAlpha => Layout::GreyAlpha,
        ColorType::Rgb => Layout::Rgb,
        ColorType::Rgba => Layout::Rgba,
    };
    let step = layout.samples();
    if matches!(layout, Layout::Grey | Layout::Rgb) && transparency.len() == step * 2 && purpose == Purpose::Colours {
        return Ok(with_colour_key(&stored, bits / 8, transparency));
    }
    let samples = match (bits, purpose) {
        (8, _) => stored,
        (16, Purpose::Colours) => stored.as_chunks().0.iter().map(|&[high, _]| high).collect(),
        (16, Purpose::Classes) => {
            let values = stored.as_chunks().0.iter().enumerate().map(|(index, &pair)| {
                let is_alpha = step % 2 == 0 && index % step == step - 1;
                if is_alpha { Ok(pair[0]) } else { purpose.narrow(u16::from_be_bytes(pair).into(), 65535) }
            });
            values.collect::<Result<_>>()?
        }
        _ => {
            let mut samples = Vec::with_capacity(header.width * header.height);
            stored.chunks_exact(frame.line_size).for_each(|row| samples.extend(unpack(row, bits).take(header.width)));
            samples
        }
    };
    Ok(Raster { layout, samples })
}

/// Adds alpha to grey or RGB samples of `size` bytes: pixels equal to `key`, which has 16 bits a sample, are clear.
fn with_colour_key(stored: &[u8], size: usize, key: &[u8]) -> Raster {
    let layout = if key.len() == 2 { Layout::GreyAlpha } else { Layout::Rgba };
    let key: Vec<u8> = key.chunks_exact(2).flat_map(|sample| &sample[2 - size..]).copied().collect();
    let mut samples = Vec::with_capacity(stored.len() / key.len() * layout.samples());
    for pixel in stored.chunks_exact(key.len()) {
        samples.extend(pixel.iter().step_by(size));
        samples.push(if pixel == key { 0 } else { 255 });
    }
    Raster { layout, samples }
}

fn explain(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(cause) if cause.kind() == ErrorKind::UnexpectedEof => Png.cut_short(),
        _ => Png.damaged(error),
    }
}

pub(super) fn encode(pixels: &[u8], height: usize, width: usize, channels: usize) -> Result<Vec<u8>> {
    let refuse = || Error::data(format!("PNG cannot hold {width}x{height} pixels of {channels} channels"));
    let colours = [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];
    let colour = colours.into_iter().find(|colour| colour.samples() == channels).ok_or_else(refuse)?;
    let side = |side| u32::try_from(side).ok().filter(|&side| side > 0).ok_or_else(refuse);
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, side(width)?, side(height)?);
    encoder.set_color(colour);
    let mut writer = encoder.write_header().map_err(Error::internal)?;
    writer.write_image_data(pixels).and_then(|()| writer.finish()).map_err(Error::internal)?;
    Ok(file)
}
