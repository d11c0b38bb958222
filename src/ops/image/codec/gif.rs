//! The first frame of a GIF, through the `gif` crate.

use std::io::ErrorKind;

use gif::{ColorOutput, DecodeOptions, Decoder, DecodingError, MemoryLimit};

use super::Format::Gif;
use super::raster::{Layout, Raster, greys, palette, paste};
use super::{Header, Rect};
use crate::base::error::{Error, Result};

/// As in Pillow, the screen grows to hold the first frame. That also brings the frame under the pixel limit.
pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let FirstFrame { decoder, place, .. } = first_frame(bytes)?;
    let (width, height) = (usize::from(decoder.width()), usize::from(decoder.height()));
    Ok((width.max(place.left + place.width), height.max(place.top + place.height)))
}

pub(super) fn decode(bytes: &[u8], header: &Header) -> Result<Raster> {
    let FirstFrame { mut decoder, place, transparent } = first_frame(bytes)?;
    let mut palette = match decoder.palette() {
        Ok(colours) if !colours.is_empty() => palette(colours.as_chunks().0.iter().copied()),
        _ => greys(255),
    };
    if let Some(index) = transparent {
        palette[usize::from(index)][3] = 0;
    }
    let mut frame = vec![0; place.width * place.height];
    decoder.read_into_buffer(&mut frame).map_err(explain)?;
    let mut samples = vec![transparent.unwrap_or(0); header.width * header.height];
    paste(&frame, place, 1, header.width, &mut samples);
    Ok(Raster { layout: Layout::Indexed(palette), samples })
}

struct FirstFrame<'a> {
    /// Just before the frame's pixels.
    decoder: Decoder<&'a [u8]>,
    place: Rect,
    transparent: Option<u8>,
}

fn first_frame(bytes: &[u8]) -> Result<FirstFrame<'_>> {
    let mut options = DecodeOptions::new();
    options.set_color_output(ColorOutput::Indexed);
    options.set_memory_limit(MemoryLimit::Unlimited);
    options.allow_unknown_blocks(true);
    let mut decoder = options.read_info(bytes).map_err(explain)?;
    let frame = decoder.next_frame_info().map_err(explain)?.filter(|frame| frame.width > 0 && frame.height > 0);
    let frame = frame.ok_or_else(|| Gif.damaged("it has no frame"))?;
    let [top, left, height, width] = [frame.top, frame.left, frame.height, frame.width].map(usize::from);
    let transparent = frame.transparent;
    Ok(FirstFrame { decoder, place: Rect { top, left, height, width }, transparent })
}

fn explain(error: DecodingError) -> Error {
    match error {
        DecodingError::UnexpectedEof => Gif.cut_short(),
        DecodingError::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof => Gif.cut_short(),
        _ => Gif.damaged(error),
    }
}
