//! Telling the ordinary, whole JPEG file, which is left to a GPU, from those that the CPU has to decode or refuse.
//!
//! The GPU's decoder reports no damage, so what shows without decoding is looked for here.

use super::baseline;
use super::segments::{Colours, DHT, EOI, Preamble, SOS, Segments};
use crate::ops::image::gpu::JpegLayout;

/// A smaller image costs the GPU's decoder more than it does the CPU, and is blended by other rules.
const MIN_SIDE: usize = 16;
/// So many zero bytes in a scan are more likely a hole that a download or a disk left than a part of the image.
const HOLE_BYTES: usize = 128;

pub(in crate::ops::image::codec) fn plain_layout(bytes: &[u8]) -> Option<JpegLayout> {
    let preamble = Preamble::read(bytes).ok()?;
    let frame = &preamble.frame;
    let has_usual_colours = match (preamble.colours, frame.components()) {
        // An H100 follows that sampling, and garbles the image.
        (Colours::Grey, _) => !frame.has_idle_sampling,
        (Colours::YCbCr, [luma, chroma @ ..]) => {
            luma.across.max(luma.down) <= 2
                && chroma.iter().all(|component| (component.across, component.down) == (1, 1))
        }
        _ => false,
    };
    // Motion JPEG leaves its tables out.
    let has_tables =
        Segments::new(bytes).take_while(|segment| segment.marker != SOS).any(|segment| segment.marker == DHT);
    let is_plain = frame.is_baseline()
        && frame.width.min(frame.height) >= MIN_SIDE
        && has_usual_colours
        && has_tables
        && baseline::can_decode(&preamble)
        && is_whole(&preamble);
    let is_grey = preamble.colours == Colours::Grey;
    is_plain.then_some(JpegLayout { size: (frame.height, frame.width), stretch: (frame.down, frame.across), is_grey })
}

/// Whether the scan runs up to an end marker, with all its restart markers in order and no hole.
fn is_whole(preamble: &Preamble) -> bool {
    let scan = preamble.scan;
    let (columns, rows) = preamble.frame.grid();
    let intervals =
        if preamble.restart_interval == 0 { 1 } else { (columns * rows).div_ceil(preamble.restart_interval) };
    let mut restarts = (0xD0..=0xD7).cycle().take(intervals - 1);
    for start in (0..scan.len()).step_by(HOLE_BYTES) {
        let part = &scan[start..scan.len().min(start + HOLE_BYTES + 1)];
        let pairs = || part.iter().zip(&part[1..]);
        // One byte in 256 is a stuffed 0xFF. Without an early exit, the look for a real marker is vectorised.
        if pairs().fold(false, |any, (&byte, &next)| any | (byte == 0xFF) & (next != 0)) {
            for (_, &marker) in pairs().filter(|&(&byte, &next)| byte == 0xFF && !matches!(next, 0 | 0xFF)) {
                match restarts.next() {
                    Some(expected) if marker == expected => {}
                    // Every block takes two bits or more.
                    expected => {
                        return expected.is_none() && marker == EOI && (start + part.len()) * 4 >= columns * rows;
                    }
                }
            }
        } else if part.iter().all(|&byte| byte == 0) {
            return false;
        }
    }
    false
}
