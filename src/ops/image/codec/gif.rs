//! The first frame of a GIF, through the `gif` crate.

use std::io::ErrorKind;

use gif::{ColorOutput, DecodeOptions, Decoder, DecodingError, MemoryLimit};

use super::Format::Gif;
use super::raster::{Layout, Raster, greys, palette, paste};
use super::{Header, Rect};
use crate::base::error::{Error, Result};
use crate::ops::memory::zeroed;

/// As in Pillow, the screen grows to hold the first frame. That also brings the frame under the pixel limit.
pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let FirstFrame { decoder, place, .. } = first_frame(bytes)?;
    let (width, height) = (usize::from(decoder.width()), usize::from(decoder.height()));
    Ok((width.max(place.left + place.width), height.max(place.top + place.height)))
}

pub(super) fn decode(bytes: &[u8], header: &Header) -> Result<Raster> {
    let FirstFrame { mut decoder, place, transparent, is_interlaced } = first_frame(bytes)?;
    let mut palette = match decoder.palette() {
        Ok(colours) if !colours.is_empty() => palette(colours.as_chunks().0.iter().copied()),
        _ => greys(255),
    };
    if let Some(index) = transparent {
        palette[usize::from(index)][3] = 0;
    }
    let mut frame = zeroed::<u8>(place.width * place.height)?;
    // Read a row at a time, as the crate does if it interlaces, a long code passes for the end of the data.
    if !decoder.fill_buffer(&mut frame).map_err(explain)? {
        return Err(Gif.cut_short());
    }
    if is_interlaced {
        frame = deinterlaced(&frame, place)?;
    }
    let mut samples = zeroed::<u8>(header.width * header.height)?;
    samples.fill(transparent.unwrap_or(0));
    paste(&frame, place, 1, header.width, &mut samples);
    Ok(Raster { layout: Layout::Indexed(palette), samples })
}

fn deinterlaced(stored: &[u8], Rect { width, height, .. }: Rect) -> Result<Vec<u8>> {
    let rows = [(0, 8), (4, 8), (2, 4), (1, 2)].into_iter().flat_map(|(first, step)| (first..height).step_by(step));
    let mut frame = zeroed::<u8>(stored.len())?;
    rows.zip(stored.chunks_exact(width)).for_each(|(row, line)| frame[row * width..][..width].copy_from_slice(line));
    Ok(frame)
}

struct FirstFrame<'a> {
    /// Just before the frame's pixels.
    decoder: Decoder<&'a [u8]>,
    place: Rect,
    transparent: Option<u8>,
    is_interlaced: bool,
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
    let (transparent, is_interlaced) = (frame.transparent, frame.interlaced);
    Ok(FirstFrame { decoder, place: Rect { top, left, height, width }, transparent, is_interlaced })
}

fn explain(error: DecodingError) -> Error {
    match error {
        DecodingError::UnexpectedEof => Gif.cut_short(),
        DecodingError::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof => Gif.cut_short(),
        _ => Gif.damaged(error),
    }
}
