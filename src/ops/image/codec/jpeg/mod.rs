//! JPEG, in two steps: compressed data to [`planes`] of samples, and planes to the pixels of a window.
//!
//! The usual file, with one Huffman-coded scan, is read by [`baseline`], which does only the work that the window
//! needs. The other kinds go through zune-jpeg, in [`general`].

#[cfg(target_arch = "x86_64")]
mod avx2;
mod baseline;
mod general;
mod huffman;
mod kernels;
mod plain;
mod planes;
mod segments;

use std::cell::RefCell;

use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};

use self::kernels::{Kernels, Portable};
pub(super) use self::plain::plain_layout;
use self::planes::Planes;
use self::segments::{APP1, Frame, Preamble, SOS, Segments};
use super::Format::Jpeg;
use super::raster::{Layout, Raster};
use super::{Header, Rect};
use crate::base::error::{Error, Result};
use crate::ops::memory::zeroed;

/// A thread keeps its buffers for the next image, unless a rare large one has grown them past this many bytes.
const MAX_KEPT: usize = 32 << 20;

#[derive(Default)]
struct Scratch {
    planes: Planes,
    baseline: baseline::Decoder,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let segment = Segments::new(bytes).find(|segment| segment.is_frame()).ok_or_else(|| Jpeg.cut_short())?;
    Frame::read(&segment).map(|frame| (frame.width, frame.height))
}

pub(super) fn exif(bytes: &[u8]) -> Option<&[u8]> {
    let segments = Segments::new(bytes).take_while(|segment| segment.marker != SOS);
    segments.filter(|segment| segment.marker == APP1).find_map(|segment| segment.body.strip_prefix(b"Exif\0\0"))
}

pub(super) fn decode(bytes: &[u8], channels: usize, window: Rect, out: &mut [u8]) -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    if let Some(kernels) = avx2::Avx2::detect() {
        return decode_with(kernels, bytes, channels, window, out);
    }
    decode_with(Portable, bytes, channels, window, out)
}

fn decode_with(kernels: impl Kernels, bytes: &[u8], channels: usize, window: Rect, out: &mut [u8]) -> Result<()> {
    let preamble = Preamble::read(bytes)?;
    SCRATCH.with_borrow_mut(|scratch| {
        let Scratch { planes, baseline } = scratch;
        let result = if baseline::can_decode(&preamble) {
            baseline.decode(kernels, &preamble, window, planes)
        } else {
            general::decode(bytes, &preamble.frame, planes)
        };
        if result.is_ok() {
            planes.write_window(kernels, &preamble, channels, window, out);
        }
        if planes.capacity() + baseline.capacity() > MAX_KEPT {
            *scratch = Scratch::default();
        }
        result
    })
}

pub(super) fn raster(bytes: &[u8], header: &Header) -> Result<Raster> {
    let mut samples = zeroed::<u8>(header.width * header.height * 3)?;
    decode(bytes, 3, Rect { top: 0, left: 0, height: header.height, width: header.width }, &mut samples)?;
    Ok(Raster { layout: Layout::Rgb, samples })
}

/// Converts interleaved pixels in place, for JPEG data that another format holds.
pub(super) fn ycbcr_to_rgb(pixels: &mut [u8]) {
    for pixel in pixels.as_chunks_mut::<3>().0 {
        let [luma, blue, red] = *pixel;
        Portable.ycbcr_to_rgb([&[luma], &[blue], &[red]], pixel);
    }
}

pub(super) fn encode(pixels: &[u8], height: usize, width: usize, channels: usize, quality: u8) -> Result<Vec<u8>> {
    let colour = match channels {
        1 => ColorType::Luma,
        3 => ColorType::Rgb,
        _ => return Err(Error::data(format!("JPEG holds 1 or 3 channels, not {channels}; encode as PNG"))),
    };
    let (Ok(columns @ 1..), Ok(rows @ 1..)) = (u16::try_from(width), u16::try_from(height)) else {
        return Err(Error::data(format!("JPEG cannot hold {width}x{height} pixels; resize, or encode as PNG")));
    };
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, quality);
    // As in Pillow, whatever the quality.
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder.encode(pixels, columns, rows, colour).map_err(Error::internal)?;
    Ok(file)
}
