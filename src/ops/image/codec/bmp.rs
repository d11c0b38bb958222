//! BMP, through the `image` crate.

use std::io::Cursor;
use std::iter::repeat_n;

use image::codecs::bmp::BmpDecoder;
use image::error::{LimitError, LimitErrorKind};
use image::{ColorType, ImageDecoder, ImageError, ImageResult};

use super::Format::Bmp;
use super::little_endian;
use super::raster::{Layout, Raster, palette};
use crate::base::error::{Error, Result};
use crate::ops::memory::zeroed;

const FILE_HEADER: usize = 14;
/// The length of the oldest header, which has 16-bit sides, 3 bytes for a colour and no count of colours.
const CORE_HEADER: usize = 12;
/// Where the later headers count the colours of the palette.
const COLOUR_COUNT: usize = 32;

pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BM") && matches!(little_endian(bytes, FILE_HEADER, 4), Some(12 | 40 | 52 | 56 | 64 | 108 | 124))
}

fn explain(error: ImageError) -> Error {
    match error {
        ImageError::IoError(_) => Bmp.cut_short(),
        ImageError::Limits(limit) if limit.kind() == LimitErrorKind::InsufficientMemory => Error::out_of_memory(),
        other => Bmp.unreadable(other),
    }
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let (width, height) = BmpDecoder::new(Cursor::new(bytes)).map_err(explain)?.dimensions();
    Ok((width as usize, height as usize))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Raster> {
    read(bytes).map_err(explain)
}

fn pixels(decoder: impl ImageDecoder) -> ImageResult<Vec<u8>> {
    let no_memory = |_| ImageError::Limits(LimitError::from_kind(LimitErrorKind::InsufficientMemory));
    let mut samples = zeroed::<u8>(decoder.total_bytes() as usize).map_err(no_memory)?;
    decoder.read_image(&mut samples).map(|()| samples)
}

fn read(bytes: &[u8]) -> ImageResult<Raster> {
    let mut cursor = Cursor::new(bytes);
    let decoder = BmpDecoder::new(&mut cursor)?;
    let field = |at, len| little_endian(bytes, at, len).unwrap_or(0);
    let palette_at = FILE_HEADER + field(FILE_HEADER, 4);
    let is_core = palette_at == FILE_HEADER + CORE_HEADER;
    let bits = field(if is_core { 24 } else { 28 }, 2);
    let Some(colours) = decoder.get_palette().map(|colours| palette(colours.iter().copied())) else {
        let layout = if decoder.color_type() == ColorType::Rgba8 { Layout::Rgba } else { Layout::Rgb };
        let mut samples = pixels(decoder)?;
        // Like Pillow, take alpha only from pixels of 32 bits.
        if matches!(layout, Layout::Rgba) && bits < 32 {
            samples.iter_mut().skip(3).step_by(4).for_each(|alpha| *alpha = 255);
        }
        return Ok(Raster { layout, samples });
    };
    drop(decoder);
    // Some writers leave the palette out of the offset of the pixels.
    let pixels_at = if field(10, 4) <= palette_at { cursor.position() as usize } else { field(10, 4) };
    // The crate gives indices only for plain pixels of 8 bits. With greys for a palette, any kind decodes to them.
    let mut file = bytes[FILE_HEADER..palette_at].to_vec();
    if !is_core {
        file[COLOUR_COUNT..][..4].fill(0);
    }
    file.extend((0..=255_u8).take(1 << bits).flat_map(|index| repeat_n(index, if is_core { 3 } else { 4 })));
    file.extend_from_slice(bytes.get(pixels_at..).unwrap_or_default());
    let greys = pixels(BmpDecoder::new_without_file_header(Cursor::new(file))?)?;
    Ok(Raster { layout: Layout::Indexed(colours), samples: greys.chunks_exact(3).map(|grey| grey[0]).collect() })
}
